"""Looking for changes in what models read: in the days of watched sources, and in whole tables."""

import logging
from collections.abc import Iterable

from metadag.execution import verifying
from metadag.execution.links import link_readers
from metadag.execution.run import Run
from metadag.ledger.events import Event, Fingerprinted, Loaded, Scan
from metadag.ledger.history import History
from metadag.periods import ALL_DAYS, MAX_TIME, NO_DAYS, Calendar, Spans
from metadag.planning import corrections
from metadag.project.nodes import Node, Role

log = logging.getLogger("metadag")


def watch(run: Run, nodes: Iterable[Node]) -> None:
    """Looks at each watched source among the nodes, once a run: a busy source would otherwise never let one settle."""
    for source in (node for node in nodes if node.is_watched):
        with run.locked([f"the watch on {source.key}"]):
            state = run.state(source)
            last = state.history(source).look
            if last and (last.run, last.clears) == (run.request.run, run.request.clears):
                continue
            *described, loaded = look(run, source, state.history(source))
            reset = () if last else corrections.reset(state, source, run.records_of_readers(source))
            run.record(source, [*reset, *described, loaded])
        if isinstance(loaded, Loaded) and (days := loaded.days):
            link_readers(run, source)
            log.info("%s has new or changed rows for %s.", source.name, run.project.calendar(source).describe(days))


def look(run: Run, source: Node, history: History) -> list[Event]:
    """The events of one look at a watched source. The last is `Loaded`."""
    assert source.source_days
    request, tables, last, meta = run.request, run.backend.tables, history.look, source.source_days
    scan, days = (
        tables.scan_source(source, last, request.clock) if meta.loaded_at_column else (Scan(mark=None), NO_DAYS)
    )
    scan = scan.but(clears=request.clears)
    if not meta.compare_days:
        return [Loaded(days=days, look=scan)]
    daily = Calendar("day", run.project.calendar(source).timezone)
    today, until = daily.floor(request.present(daily)), last and last.compared_until
    compared = ALL_DAYS
    if until:
        # After an outage, that goes back to the days which were the newest before it.
        compared = Spans.between(daily.shift(min(today, until), -meta.compare_days), MAX_TIME)
        compared |= days | request.named_days(daily)
        compared |= verifying.differing(run, source, history) if request.conf.verify else NO_DAYS
    compared = (daily.widen(compared) & ALL_DAYS) - verifying.purged(run, source)
    found = tables.contents(source, compared)
    # The first look has nothing to compare with.
    days = (days - compared) | found.differing(history, compared, trusts_counts=False) if until else days
    noted = days & compared if until else compared
    scan = scan.but(compared_until=max(today, until or today), undated=found.undated)
    return [
        *found.description(history),
        Loaded(days=days, look=scan, compared=noted, rows=found.counts(noted), **found.stored(noted)),
    ]


def fingerprint(run: Run, nodes: Iterable[Node]) -> None:
    """Fingerprints all rows of these tables, once for each build, and of these sources, once a run."""
    for node in nodes:
        if needs_fingerprint(run, node):
            with run.locked([f"the fingerprint of {node.key}"]):
                if needs_fingerprint(run, node):
                    run.record(node, [fingerprinted(run, node)])


def needs_fingerprint(run: Run, node: Node) -> bool:
    """Whether its rows may have changed since it last got one."""
    history, request = run.stored(node), run.request
    if not (whole := history.whole) or (history.build and whole.build != history.last_write):
        return not history.refusal and (node.role is Role.SOURCE or not run.is_unbuilt(node))
    is_known = history.build and not request.conf.verify
    return not is_known and (whole.run, whole.clears) != (request.run, request.clears)


def fingerprinted(run: Run, node: Node) -> Fingerprinted:
    """The event for its rows as they are."""
    return Fingerprinted(fingerprint=run.backend.tables.fingerprint(node), clears=run.request.clears)
