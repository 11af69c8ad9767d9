"""Which days a test has passed, has failed and has yet to see."""

from collections.abc import Iterator

from metadag.ledger.events import Acceptance, Seen, Verdict
from metadag.ledger.history import History
from metadag.periods import ALL_DAYS, MAX_TIME, NO_DAYS, Spans
from metadag.planning import by_day, closing, unchanged
from metadag.planning.state import ProjectState, onwards
from metadag.project.nodes import Assertion, Node, Role


def verdict(state: ProjectState, test: Assertion) -> Verdict | None:
    """How the test last ended, as its first subject's history has it. None if it has never run."""
    return state.history(state.project.subjects(test)[0]).verdicts.get(test.id)


def standing(state: ProjectState, test: Assertion) -> Verdict | None:
    """The same, less the failures that are accepted."""
    return state.history(state.project.subjects(test)[0]).standing(test.id)


def accepted(state: ProjectState, test: Assertion) -> list[tuple[Acceptance, Spans]]:
    """The acceptances in force, each with the days that pass only because of it."""
    last = verdict(state, test)
    if not last or _is_redefined(test, last):
        return []
    covering = state.history(state.project.subjects(test)[0]).covering(test.id, last)
    return [(one, Spans([one.days]) if one.days else ALL_DAYS) for one in covering]


def could_not_run(state: ProjectState, test: Assertion) -> bool:
    """Whether the test ended in an error when it was last tried."""
    return test.id in state.history(state.project.subjects(test)[0]).broken


def applies(state: ProjectState, test: Assertion) -> bool:
    """Whether this run runs the test and waits on it.

    Freshness is a fact about the present, so historical runs and trials neither check nor heed it.
    A test of paused models rests with them, since all of their readers wait anyway.
    """
    project = state.project
    is_of_other_days = state.request.historical or state.request.conf.defer_to
    resting = [node.paused or (not node.incrementality and project.pause_of(node)) for node in project.subjects(test)]
    if resting and all(resting) and test.id not in project.named_tests:
        return False
    return test.id not in state.request.ignored_tests and not (test.is_freshness and is_of_other_days)


def _holders(state: ProjectState, subject: Node) -> list[Node]:
    """The unbatched relations whose rebuild can change any row of the subject."""
    nodes = (*state.project.inputs(subject), subject) if subject.is_live else (subject,)
    return [node for node in nodes if node.role in (Role.STORED, Role.VIEW)]


def showing(state: ProjectState, subject: Node) -> Seen:
    """The writes that a test of the subject would see now: those of its origins, and of unbatched builds."""
    builds = {node.key: state.history(node).last_write for node in _holders(state, subject)}
    heads = {_head_key(origin): state.history(origin).head for origin in state.batched_shown(subject)}
    return {**state.shown(subject), **builds, **heads}


def _head_key(origin: Node) -> str:
    """Under this a verdict has the origin's newest event. A build that comes out the same is no write."""
    return f"head:{origin.key}"


def _built_since(state: ProjectState, origin: Node, seen: Seen) -> Spans:
    return state.history(origin).days.built_after(seen.get(_head_key(origin), seen.get(origin.key, 0)))


def _written_since(state: ProjectState, subject: Node, seen: Seen) -> Spans:
    shown = state.shown(subject)
    origins = state.project.shown_origins(subject)
    days = [state.written(origin, seen.get(origin.key, 0), shown[origin.key]) for origin in origins]
    # What a fingerprint leaves out has to be tested too.
    volatile = [
        origin for origin in state.batched_shown(subject) if origin.volatile_columns and subject.role is not Role.STORED
    ]
    return Spans.union(
        [*days, *(_built_since(state, origin, seen) for origin in volatile if _head_key(origin) in seen)]
    )


def _rewritten(state: ProjectState, test: Assertion, last: Verdict) -> Spans:
    subjects = state.project.subjects(test)
    return Spans.union(_written_since(state, subject, last.saw.get(subject.key, {})) for subject in subjects)


def _is_redefined(test: Assertion, last: Verdict) -> bool:
    """Whether the test has been changed since it last ran."""
    if last.definition:
        return last.definition != test.definition
    return bool(last.code) and last.code.partition(" ")[2] != test.code


def untested(state: ProjectState, test: Assertion) -> Spans:
    """The days that the test has yet to see: those written since it last ran, or all if any may have changed."""
    subjects, last = state.project.subjects(test), verdict(state, test)
    is_broken = could_not_run(state, test)
    if last is None or _is_redefined(test, last) or is_broken:
        # Nothing will ever run the tests of a relation that is built elsewhere, so they cannot be waited for.
        if not is_broken and not any(node.is_built and not state.history(node).outside for node in subjects):
            return NO_DAYS
        never_seen = window(state, test)
        return ALL_DAYS if never_seen is None else never_seen
    for subject in subjects:
        seen = last.saw.get(subject.key, {})
        if any(state.history(node).last_write > seen.get(node.key, 0) for node in _holders(state, subject)):
            return ALL_DAYS
    return _rewritten(state, test, last)


def failed(state: ProjectState, test: Assertion) -> Spans:
    """The days that the test keeps from flowing on."""
    last = standing(state, test)
    if last is None or not last.is_failure:
        return NO_DAYS
    if last.whole:
        return ALL_DAYS
    days, subject = last.failed - _rewritten(state, test, last), state.project.subjects(test)[0]
    return onwards(days) if subject.incrementality and state.is_ordered(subject) else days


def is_pinned(state: ProjectState, test: Assertion) -> bool:
    """Whether every failure of the test that stands belongs to some days."""
    last = standing(state, test)
    return bool(last and not last.whole)


def would_pass_again(state: ProjectState, test: Assertion) -> bool:
    """Whether a routine run may leave the test out: it has passed, and is known to see the same rows."""
    last, request = standing(state, test), state.request
    if not (last and last.inputs and unchanged.may_skip(request)) or last.is_failure or untested(state, test):
        return False
    return last.inputs == unchanged.inputs_of_test(state, test)


def concern(state: ProjectState, test: Assertion) -> Spans:
    """The days on which a failure fails the test's task. A run for certain days goes on past one on other days."""
    request, subject = state.request, state.project.subjects(test)[0]
    if request.routine:
        return ALL_DAYS
    if request.conf.retest:
        return _to_retest(state, subject)
    origins = state.batched_shown(subject)
    written = Spans.union(state.built(origin) & state.history(origin).days.of_run(request.run) for origin in origins)
    return written | request.scope(state.project.calendar(subject))


def _to_retest(state: ProjectState, subject: Node) -> Spans:
    return state.request.named_days(state.project.calendar(subject)) or ALL_DAYS


def suspects(state: ProjectState, test: Assertion, subject: Node, origin: Node) -> Spans:
    """The days of a batched model at or above the subject that a failure is blamed on."""
    last = standing(state, test)
    if last is None or not last.is_failure:
        return NO_DAYS
    blamed = _blamed(state, last if subject.id == test.attached else last.but(failed=NO_DAYS), subject, origin)
    return blamed - state.written(origin, last.saw.get(subject.key, {}).get(origin.key, 0))


def _blamed(state: ProjectState, last: Verdict, subject: Node, origin: Node) -> Spans:
    calendar, built = origin.batching.calendar, state.built(origin)
    blamed = calendar.widen(last.failed)
    if last.whole and built:
        unproven = state.written(origin, last.cleared.get(subject.key, {}).get(origin.key, 0))
        blamed |= unproven or Spans.between(calendar.floor(built.end - 1), built.end)
    return blamed & built


def _left_behind(state: ProjectState, history: History) -> Iterator[tuple[str, Verdict]]:
    """The failures of tests that have since been removed or disabled, by the test's name.

    A verdict without a definition is from an earlier release, under which its days passed long ago.
    """
    for id in history.verdicts:
        if id not in state.project.tests and (last := history.standing(id)) and last.is_failure and last.definition:
            yield id.split(".")[2], last


def dropped_failures(state: ProjectState, origin: Node, subjects: list[Node]) -> dict[str, Spans]:
    """For each test of these subjects that failed and is gone, the origin's days that are still as it saw them."""
    found = {}
    for subject in subjects:
        for name, last in _left_behind(state, state.history(subject)):
            left = state.days(origin, lambda day: not day.adopted) - _built_since(
                state, origin, last.saw.get(subject.key, {})
            )
            if days := (_blamed(state, last, subject, origin) & left) - closing.closed(state, origin):
                found[name] = days
    return found


def softened(state: ProjectState, test: Assertion) -> dict[Node, Spans]:
    """For a test that failed as a whole and has been changed since, the blamed days that were not built again."""
    last = verdict(state, test)
    if not (last and last.whole and _is_redefined(test, last)):
        return {}
    subject = state.project.subjects(test)[0]
    seen = last.saw.get(subject.key, {})
    found = {
        origin: suspects(state, test, subject, origin) - _built_since(state, origin, seen)
        for origin in state.batched_shown(subject)
    }
    return {origin: days for origin, days in found.items() if days}


def dropped_tests(state: ProjectState, node: Node) -> list[str]:
    """The tests that failed on an unbatched node and are gone, until it has been built again."""
    history = state.history(node)
    failures = _left_behind(state, history)
    return [name for name, last in failures if last.saw.get(node.key, {}).get(node.key, 0) >= history.last_write]


def to_rebuild(state: ProjectState, node: Node, batch_days: int) -> Spans:
    """The days of a batched model to build again, so that a mended source heals a failure at or below it."""
    calendar, subjects = node.batching.calendar, state.project.showing(node)
    days = list(dropped_failures(state, node, subjects).values())
    for test, subject in ((its, one) for one in subjects for its in state.project.tests_of(one)):
        last = standing(state, test)
        if last and applies(state, test) and (blamed := suspects(state, test, subject, node)):
            first = min(calendar.ceil(calendar.add_days(blamed.end, -batch_days)), calendar.floor(blamed.end - 1))
            days.append(blamed & (calendar.widen(last.failed) | Spans.between(first, MAX_TIME)))
    return Spans.union(days) - state.days(node, lambda day: day.adopted)


def window(state: ProjectState, test: Assertion) -> Spans | None:
    """The days that the test has to see now, or None if it must see the whole table."""
    project = state.project
    subject = by_day.subject(project, test)
    if not subject or not subject.testing.days_max:
        return None
    calendar, last = project.calendar(subject), verdict(state, test)
    batched = state.batched_shown(subject)
    if built := Spans.union(state.built(origin) for origin in batched):
        newest = built.end
    else:
        # No write is recorded for it, so the days since the last verdict stand in for those written.
        now = state.request.now(calendar)
        newest = calendar.floor(min(now, last.today) if last and last.cleared else now)
    days = Spans.between(calendar.add_days(newest, -subject.testing.days_max), MAX_TIME)
    if _may_differ_anywhere(state, subject, last):
        days = ALL_DAYS
    elif last is None or subject.key not in last.cleared or _is_redefined(test, last):
        days |= ALL_DAYS - _as_adopted(state, subject)
        # It may be a test that has failed under another name.
        days |= Spans.union(old.failed for _, old in _left_behind(state, state.history(subject)))
    else:
        days |= _written_since(state, subject, last.cleared[subject.key])
    if state.request.conf.retest:
        days |= _to_retest(state, subject)
    if not batched:
        days |= state.request.named_days(calendar)
    return calendar.widen(days | (last.failed if last else NO_DAYS)) & ALL_DAYS


def _as_adopted(state: ProjectState, subject: Node) -> Spans:
    adopted = {origin: state.days(origin, lambda day: day.adopted) for origin in state.batched_shown(subject)}
    return Spans.union(days - state.written(origin, 0) for origin, days in adopted.items() if days)


def unseen(state: ProjectState, test: Assertion) -> Spans:
    """The adopted days that the test is not known to have run on. Only a window leaves any."""
    subject, last = by_day.subject(state.project, test), verdict(state, test)
    if not subject or not subject.testing.days_max or not (adopted := _as_adopted(state, subject)):
        return NO_DAYS
    if last and last.unseen is not None and not _is_redefined(test, last):
        return adopted & last.unseen
    return adopted - (window(state, test) or NO_DAYS) if last else adopted


def _may_differ_anywhere(state: ProjectState, subject: Node, last: Verdict | None) -> bool:
    """Whether rows of any day may have changed since the test last saw them, though no write of that day says so."""
    if subject.is_origin:
        return False
    cleared = last.cleared.get(subject.key, {}) if last else {}
    tables = [node for node in _holders(state, subject) if node.role is Role.STORED]
    if any(state.history(table).last_write > cleared.get(table.key, -1) for table in tables):
        return True
    if subject.is_live and state.project.origins(subject) and not by_day.reads_day_for_day(state.project, subject):
        return True
    if not (last and cleared):
        return False
    return last.code.partition(" ")[0] != subject.code or last.views not in ("", _views(state, subject))


def _views(state: ProjectState, subject: Node) -> str:
    """The digests of the views and ephemeral models whose SQL a query of the subject runs, as they were last built."""
    live = [node for node in (*state.project.inputs(subject), subject) if subject.is_live and node.is_live]
    return " ".join(state.history(node).traits.compiled or node.code for node in live)


def judge(state: ProjectState, test: Assertion, pinned: Spans = NO_DAYS, whole: bool = False) -> Verdict:
    """The verdict to record for a test that ran on what `state` shows."""
    subjects, last = state.project.subjects(test), verdict(state, test)
    saw = {subject.key: showing(state, subject) for subject in subjects}
    new = Verdict(saw=saw, cleared={}, code="", today=0, failed=pinned, whole=whole, definition=test.definition)
    new = new.but(inputs=inputs) if (inputs := unchanged.inputs_of_test(state, test)) else new
    new = new.but(unseen=days) if (days := unseen(state, test)) or (last and last.unseen is not None) else new
    if not whole:
        today = state.request.now(state.project.calendar(subjects[0]))
        return new.but(
            cleared=saw, code=f"{subjects[0].code} {test.code}", today=today, views=_views(state, subjects[0])
        )
    if last and not _is_redefined(test, last):
        return new.but(cleared=last.cleared, code=last.code, today=last.today, views=last.views, compiled=last.compiled)
    return new
