"""Which nodes a run was asked for, and whether its request can be met."""

from collections.abc import Iterable

from metadag.errors import InputError
from metadag.periods import Calendar
from metadag.planning.facts import Facts
from metadag.planning.history import History
from metadag.planning.request import Request
from metadag.project.nodes import Node, Role
from metadag.project.problems import raise_errors
from metadag.warehouse.session import Session

MOST_UNITS = 200_000


def selection(session: Session, request: Request, rendered: Iterable[str]) -> frozenset[str]:
    """Checks the project and the request, without touching the warehouse, and returns the ids to run."""
    project = session.project
    selected = frozenset(id for id in rendered if id in project.nodes)
    raise_errors(project.problems_for(selected))
    if request.conf.select:
        selected &= session.select(request.conf.select)
        if not selected:
            raise InputError(f"select {request.conf.select!r} matches no model, seed, snapshot or source to run.")
    check_request(Facts(project, lambda _: History(), request), project.in_order(selected))
    return selected


def check_request(facts: Facts, selected: Iterable[Node]) -> None:
    """Refuses a run that cannot mean what was asked, before anything is written."""
    request = facts.request
    batched = [node for node in selected if node.role is Role.BATCHED]
    if as_of := request.conf.as_of:
        calendars = {node.batching.calendar for node in batched} or {Calendar()}
        if all(calendar.instant(as_of.value) > request.clock for calendar in calendars):
            raise InputError(f"as_of {as_of} is in the future. Give today or an earlier day, or leave it out.")
    if request.conf.has_dates and not any(request.conf.days(n.batching.calendar) & facts.due(n) for n in batched):
        ranges = "; ".join(f"{n.name}: {n.batching.calendar.describe(facts.due(n)) or 'none yet'}" for n in batched[:5])
        mend = f"Choose among the days that are due ({ranges})." if batched else "Select a batched model."
        raise InputError(f"No selected model can build {Calendar().describe(request.conf.days(Calendar()))}. {mend}")
    for node in batched:
        if node.batching.grain == "hour" and (due := facts.due(node)) and (due.end - due.start) / 3600 > MOST_UNITS:
            raise InputError(
                f"{node.name} spans more than {MOST_UNITS:,} hours. Move meta.incrementality.start_date in "
                f"{node.file} forward, or use a coarser grain."
            )
