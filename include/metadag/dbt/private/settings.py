"""A project's and a profile's settings, as dbt resolves them."""

import json
import os
from argparse import Namespace
from collections.abc import Mapping
from typing import Any, TypedDict

from dbt.config import RuntimeConfig
from dbt.flags import get_flags, set_from_args
from dbt_common.context import set_invocation_context
from dbt_common.events.event_manager_client import cleanup_event_logger


class Target(TypedDict):
    """What metadag needs to know of the settings."""

    adapter: str
    database: str | None
    schema: str
    file: Any
    """The database's path, where it is a file."""
    autocommit: bool
    """Whether dbt commits each statement by itself."""
    profile: str
    target: str
    vars: dict[str, Any]
    project_vars: dict[str, Any]
    threads: int
    has_run_hooks: bool
    """Whether the project itself has an on-run-start or on-run-end hook."""
    partial_parse: Any
    packages_dir: str
    packages: list[str | None]
    """For each package, its path if it is a local one."""


def load_config(options: Mapping[str, str | None], vars: Mapping[str, Any]) -> Any:
    """dbt's `RuntimeConfig`, without a parse."""
    cleanup_event_logger()
    set_invocation_context(os.environ)
    set_from_args(Namespace(**options, vars=vars, threads=None, which="run"), None)
    return RuntimeConfig.from_args(get_flags())


def describe(config: Any, vars: Mapping[str, Any]) -> Target:
    """In a form that JSON can carry."""
    return {
        "adapter": config.credentials.type,
        "database": config.credentials.database,
        "schema": config.credentials.schema,
        "file": getattr(config.credentials, "path", None),
        "autocommit": bool(getattr(config.credentials, "autocommit", False)),
        "profile": config.profile_name,
        "target": config.target_name,
        "vars": json.loads(json.dumps({**config.vars.to_dict(), **vars}, default=str)),
        "project_vars": json.loads(json.dumps(config.vars.to_dict(), default=str)),
        "threads": config.threads,
        "has_run_hooks": bool(config.on_run_start or config.on_run_end),
        "partial_parse": (config.flags or {}).get("partial_parse", True),
        "packages_dir": config.packages_install_path,
        "packages": [getattr(package, "local", None) for package in config.packages.packages],
    }
