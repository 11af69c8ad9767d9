"""The flags that commands share, and what they open."""

import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Option

from metadag.errors import InputError
from metadag.user_input import near_miss

if TYPE_CHECKING:
    from metadag.planning.request import Request
    from metadag.warehouse.session import Session, Settings

ProjectDir = Annotated[Path, Option(envvar="DBT_PROJECT_DIR", help="The dbt project's folder.")]
ProfilesDir = Annotated[
    Path | None,
    Option(envvar="DBT_PROFILES_DIR", help="The folder of profiles.yml. Default: this one, the project's, or ~/.dbt."),
]
Target = Annotated[str | None, Option("--target", "-t", envvar="DBT_TARGET", help="The profile's target.")]
Select = Annotated[list[str] | None, Option("--select", "-s", help="dbt selectors, one or several.")]
Exclude = Annotated[list[str] | None, Option(help="dbt selectors of nodes to leave out.")]
DeferTo = Annotated[str | None, Option(metavar="TARGET", help="Read the nodes outside the selection from this target.")]
Vars = Annotated[str | None, Option(help="dbt vars, as YAML.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]

Date = Annotated[str | None, Option(metavar="DAY", help="Build this one day.")]
StartDate = Annotated[str | None, Option(metavar="DAY", help="Build from this day; alone, to the last due day.")]
OnlyDate = Annotated[str | None, Option(metavar="DAY", help="Only this day.")]
OnlyFrom = Annotated[str | None, Option(metavar="DAY", help="Only from this day on.")]
EndDate = Annotated[str | None, Option(metavar="DAY", help="With --start-date: the last day, inclusive.")]
DaysMax = Annotated[str | None, Option(metavar="N", help="With --start-date: how many days.")]
BatchDays = Annotated[str | None, Option(metavar="N", help="Days in one batch, instead of each model's days_max.")]
AsOf = Annotated[str | None, Option(metavar="DAY", help="Take this as today.")]
FullRefresh = Annotated[bool, Option("--full-refresh", help="Recreate the tables and rebuild their history.")]
Reopen = Annotated[bool, Option("--reopen", help="Let this run write closed days.")]
Verify = Annotated[bool, Option("--verify", help="Also build days that differ from their record. Dates narrow it.")]
Changed = Annotated[bool, Option("--changed", help="Also build the days whose code has changed. Dates narrow it.")]
Expire = Annotated[bool, Option("--expire", help="Let this run delete more than 31 days that are past keep_days.")]


def settings(
    project_dir: Path, profiles_dir: Path | None, target: str | None, vars: str | None, defer_to: str | None = None
) -> "Settings":
    """From the flags that name a project. Profiles are looked for where dbt looks."""
    from metadag.cli.typed_yaml import read_vars
    from metadag.sandbox.telemetry import TELEMETRY_OFF
    from metadag.warehouse.session import Settings

    parsed = read_vars(vars or "{}")
    near = (folder for folder in (Path(), project_dir) if (folder / "profiles.yml").is_file())
    profiles_dir = profiles_dir or next(near, Path("~/.dbt").expanduser())
    env = {**os.environ, **TELEMETRY_OFF}
    return Settings(
        project_dir.resolve(), profiles_dir.resolve(), None, target, parsed, env, defer_to=defer_to and defer_to.strip()
    )


@contextmanager
def session(settings: "Settings") -> Iterator["Session"]:
    """The open project. Where the profile's adapter is not installed beside metadag, the dbt on PATH runs it."""
    from metadag.dbt.process import interpreter_of
    from metadag.warehouse.session import open_session

    with ExitStack() as stack:
        try:
            opened = stack.enter_context(open_session(settings))
        except InputError as error:
            if "Could not find adapter type" not in str(error) or not (python := interpreter_of("dbt")):
                raise
            opened = stack.enter_context(open_session(replace(settings, python=python)))
        yield opened


def terminal() -> TextIO:
    """Standard error, also while that is sent elsewhere."""
    return os.fdopen(os.dup(2), "w", errors="replace")


def request(conf: dict[str, Any]) -> "Request":
    """A run that starts now, with the flags as its conf. Raises InputError in the flags' own names."""
    from metadag.planning.request import Conf, Request, read_conf

    now = int(time.time())
    try:
        return Request(f"metadag_run/{uuid.uuid4()}", now, now, read_conf(conf))
    except InputError as error:
        # The message names conf keys, and here they were typed as flags.
        keys = rf"\b({'|'.join(Conf.model_fields.keys() - {'date', 'accept'})}|^date)\b"
        message = str(error).removeprefix("Bad conf. ")
        raise InputError(re.sub(keys, lambda key: f"--{key[0].replace('_', '-')}", message)) from None


def states_or_flags(typed: list[str]) -> set[str]:
    """The words of `--fail-on`, which commas or spaces may part."""
    from metadag.planning.status import FLAGS, STATES

    words, known = set(re.findall(r"[^,\s]+", ",".join(typed).lower().replace("-", "_"))), (*STATES, *FLAGS)
    if unknown := sorted(words - set(known)) or ([""] if typed and not words else []):
        near = near_miss(unknown[0], known)
        mend = f"Did you mean {near}?" if near else f"Choose among {', '.join(known)}."
        raise InputError(f"--fail-on: {unknown[0]!r} is no state or flag. {mend}")
    return words
