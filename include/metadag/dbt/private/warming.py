"""What the process that forks Airflow's tasks does for all of them."""

from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from dbt.adapters.factory import FACTORY
from dbt.contracts import project
from dbt.contracts.graph import nodes
from dbt.contracts.graph.manifest import Manifest
from dbt.parser.manifest import extended_mashumaro_encoder as pack
from dbt.parser.manifest import extended_mashumuro_decoder as unpack

from metadag.dialects import ADAPTERS


def warm_up() -> None:
    """Does what dbt does once in a process, whatever the project: late imports, and schemas built from its classes."""
    import_module("metadag.dbt.api")
    import_module("metadag.dbt.private.fast_path")
    for module in ("task.run", "task.test", "task.seed", "task.snapshot"):
        import_module(f"dbt.{module}")
    adapters = [
        name for name, dialect in ADAPTERS.items() if dialect.is_preloaded and find_spec(f"dbt.adapters.{name}")
    ]
    for name in adapters:
        import_module(f"dbt.adapters.{name}.__version__")
    import_module("metadag.dbt.private.shortcuts").find_plugins()
    configs = (project.Project, project.ProjectFlags, project.PackageConfig, project.ProfileConfig)
    for kind in (*configs, project.Configuration, *map(FACTORY.load_plugin, adapters)):
        kind.json_schema()
    # A class compiles its readers and writers on their first call, even one that then fails.
    for kind in (*configs, nodes.ModelNode, nodes.GenericTestNode, nodes.SourceDefinition):
        for call in (partial(kind.from_dict, {}), partial(kind.to_dict, object.__new__(kind))):
            with suppress(Exception):
                call()
    Manifest.from_msgpack(Manifest().to_msgpack(pack), decoder=unpack)
