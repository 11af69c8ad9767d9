"""`metadag why` and `metadag accept`."""

import getpass
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from metadag.cli import options as o
from metadag.errors import InputError
from metadag.user_input import read_reason

if TYPE_CHECKING:
    from metadag.execution.run import Run
    from metadag.periods import Spans
    from metadag.project.nodes import Node
    from metadag.warehouse.session import Session, Settings

Model = Annotated[list[str], Option("--select", "-s", metavar="MODEL", help="One model, seed, snapshot or source.")]


@contextmanager
def _opened(
    settings: "Settings", select: list[str], exclude: list[str] | None, as_of: str | None = None, **dates: str | None
) -> Iterator[tuple["Session", "Run", "Node", "Spans | None"]]:
    """The one selected node, and the days that the dates name. It need not be batched, nor they due."""
    from metadag.execution.run import open_run

    named = o.request({key: value for key, value in dates.items() if value}).conf
    if any(value is not None and not value.strip() for value in dates.values()):
        raise InputError("A date is empty. Give a day such as 2024-01-31, or leave the flag out to mean every day.")
    with o.session(settings) as session:
        run = open_run(
            session, o.request({"select": select, "exclude": exclude, "as_of": as_of}), session.project.nodes
        )
        node, *others = session.project.in_order(run.selected)
        if others:
            raise InputError(f"--select matches {len(run.selected)} nodes, such as {node.name}. Name one.")
        yield session, run, node, named.days(session.project.calendar(node)) if named.has_dates else None


def why(
    select: Model,
    exclude: o.Exclude = None,
    date: o.OnlyDate = None,
    rows: Annotated[int, Option(min=0, max=1000, help="How many failing rows to show for each cause.")] = 5,
    as_of: o.AsOf = None,
    project_dir: o.ProjectDir = Path(),
    profiles_dir: o.ProfilesDir = None,
    target: o.Target = None,
    vars: o.Vars = None,
    as_json: o.Json = False,
) -> None:
    """Show why a model's days have not passed, however far upstream the cause is. Writes nothing."""
    from metadag.cli import show_causes
    from metadag.execution import explaining
    from metadag.periods import ALL_DAYS

    settings = o.settings(project_dir, profiles_dir, target, vars)
    with _opened(settings, select, exclude, as_of, date=date) as (session, run, node, days):
        report: dict[str, Any] = explaining.why(run, node, days or ALL_DAYS, rows)
    folder = None if project_dir == Path() else project_dir
    given = {"--project-dir": folder, "--profiles-dir": profiles_dir, "--target": target, "--vars": vars}
    flags = [word for flag, value in given.items() if value for word in (flag, str(value))]
    print(json.dumps(report)) if as_json else show_causes.causes(report, node.name, session.project, flags)


def accept(
    select: Model,
    exclude: o.Exclude = None,
    reason: Annotated[str | None, Option(help="Why the failure may flow on. It is recorded and shown.")] = None,
    date: o.OnlyDate = None,
    start_date: o.OnlyFrom = None,
    end_date: o.EndDate = None,
    test: Annotated[str | None, Option(metavar="NAME", help="Only this test, as `metadag why` names it.")] = None,
    revoke: Annotated[bool, Option("--revoke", help="Take an acceptance back.")] = False,
    project_dir: o.ProjectDir = Path(),
    profiles_dir: o.ProfilesDir = None,
    target: o.Target = None,
    vars: o.Vars = None,
) -> None:
    """Let a model's present test failures flow on, keep a shrunk day's old rows, or release a day that is not ready."""
    from metadag.cli import show_causes
    from metadag.execution import accepting

    try:
        reason = "" if revoke else read_reason(reason)
    except ValueError as error:
        raise InputError(f"--reason: {error}.") from None
    settings = o.settings(project_dir, profiles_dir, target, vars)
    with _opened(settings, select, exclude, date=date, start_date=start_date, end_date=end_date) as (
        _,
        run,
        node,
        days,
    ):
        if revoke:
            found = accepting.revoke(run, node, days, test)
        else:
            found = accepting.accept(run, node, days, test, getpass.getuser(), reason)
        show_causes.acceptances([accepting.describe(run.project, *one) for one in found], revoke)
