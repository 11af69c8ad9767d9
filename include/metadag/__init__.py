"""An Airflow DAG factory driven by dbt meta."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metadag.errors import MetadagError

if TYPE_CHECKING:
    from metadag.airflow.factory import MetaDag, MetaTaskGroup, build_dags

__all__ = ["MetaDag", "MetaTaskGroup", "MetadagError", "build_dags"]


def __getattr__(name: str) -> Any:
    # Airflow takes seconds to import, and `metadag check` or `--help` do not need it.
    if name in __all__:
        return getattr(import_module("metadag.airflow.factory"), name)
    raise AttributeError(f"module 'metadag' has no attribute {name!r}")
