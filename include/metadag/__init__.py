"""An Airflow DAG factory driven by dbt meta."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metadag.errors import MetadagError

if TYPE_CHECKING:
    from metadag.airflow.callbacks import failure_causes
    from metadag.airflow.factory import MetaDag, MetaTaskGroup, build_dags

__all__ = ["MetaDag", "MetaTaskGroup", "MetadagError", "build_dags", "failure_causes"]


def __getattr__(name: str) -> Any:
    # Airflow takes seconds to import, and `metadag check` or `--help` do not need it.
    if name in __all__:
        return getattr(import_module(f"metadag.airflow.{'callbacks' if name == 'failure_causes' else 'factory'}"), name)
    raise AttributeError(f"module 'metadag' has no attribute {name!r}")
