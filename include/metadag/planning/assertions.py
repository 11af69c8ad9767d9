"""Which days a test has passed, has failed and has yet to see."""

from metadag.periods import ALWAYS, DUSK, NEVER, Spans
from metadag.planning.facts import Facts, onwards
from metadag.planning.history import Seen, Verdict
from metadag.project.nodes import Assertion, Kind, Node, Role

_WINDOWED = (Kind.ROW_BY_ROW, Kind.UNIQUE, Kind.OWN)


def verdict(facts: Facts, test: Assertion) -> Verdict | None:
    return facts.history(facts.project.subjects(test)[0]).verdicts.get(test.id)


def applies(facts: Facts, test: Assertion) -> bool:
    """Freshness is a fact about the present, so historical runs neither check nor heed it."""
    return test.id not in facts.request.ignored_tests and not (test.is_freshness and facts.request.historical)


def _holders(facts: Facts, subject: Node) -> list[Node]:
    """The unbatched relations whose rebuild can change any row of the subject."""
    nodes = (*facts.project.inputs(subject), subject) if subject.is_live else (subject,)
    return [node for node in nodes if node.role in (Role.STORED, Role.VIEW)]


def showing(facts: Facts, subject: Node) -> Seen:
    return {**facts.shown(subject), **{node.key: facts.history(node).last_write for node in _holders(facts, subject)}}


def _written_since(facts: Facts, subject: Node, seen: Seen) -> Spans:
    shown = facts.shown(subject)
    origins = facts.project.shown_origins(subject)
    return Spans.union(facts.written(origin, seen.get(origin.key, 0), shown[origin.key]) for origin in origins)


def _rewritten(facts: Facts, test: Assertion, last: Verdict) -> Spans:
    subjects = facts.project.subjects(test)
    return Spans.union(_written_since(facts, subject, last.saw.get(subject.key, {})) for subject in subjects)


def untested(facts: Facts, test: Assertion) -> Spans:
    subjects, last = facts.project.subjects(test), verdict(facts, test)
    if last is None:
        # Nothing will ever run the tests of a relation that is built elsewhere, so they cannot be waited for.
        if not any(node.is_built and not facts.history(node).outside for node in subjects):
            return NEVER
        never_seen = window(facts, test)
        return ALWAYS if never_seen is None else never_seen
    for subject in subjects:
        seen = last.saw.get(subject.key, {})
        if any(facts.history(node).last_write > seen.get(node.key, 0) for node in _holders(facts, subject)):
            return ALWAYS
    return _rewritten(facts, test, last)


def failed(facts: Facts, test: Assertion) -> Spans:
    """The days that the test keeps from flowing on."""
    last = verdict(facts, test)
    if last is None or not (last.whole or last.failed):
        return NEVER
    if last.whole:
        return ALWAYS
    days, meta = last.failed - _rewritten(facts, test, last), facts.project.subjects(test)[0].incrementality
    return onwards(days) if meta and meta.ordered else days


def suspects(facts: Facts, test: Assertion, subject: Node, origin: Node) -> Spans:
    """The days of a batched model at or above the subject that a failure is blamed on."""
    last = verdict(facts, test)
    if last is None or not (last.whole or last.failed):
        return NEVER
    calendar, built = origin.batching.calendar, facts.built(origin)
    blamed = calendar.widen(last.failed) if subject.id == test.attached else NEVER
    if last.whole and built:
        unproven = facts.written(origin, last.cleared.get(subject.key, {}).get(origin.key, 0))
        blamed |= unproven or Spans.between(calendar.floor(built.end - 1), built.end)
    return (blamed & built) - facts.written(origin, last.saw.get(subject.key, {}).get(origin.key, 0))


def to_rebuild(facts: Facts, node: Node, batch_days: int) -> Spans:
    """The days of a batched model to build again, so that a mended source heals a failure at or below it."""
    calendar, days = node.batching.calendar, []
    for test, subject in facts.project.tests_below(node):
        last = verdict(facts, test)
        if last and applies(facts, test) and (blamed := suspects(facts, test, subject, node)):
            first = min(calendar.ceil(calendar.add_days(blamed.end, -batch_days)), calendar.floor(blamed.end - 1))
            days.append(blamed & (calendar.widen(last.failed) | Spans.between(first, DUSK)))
    return Spans.union(days) - facts.days(node, lambda day: day.adopted)


def window(facts: Facts, test: Assertion) -> Spans | None:
    """The days that the test has to see now, or None if it must see the whole table."""
    project = facts.project
    subject = project.subjects(test)[0] if test.parents else None
    if not subject or subject.id != test.attached or test.kind not in _WINDOWED or test.has_threshold:
        return None
    if not subject.testing.days_max or subject.role is Role.EPHEMERAL:
        return None
    calendar, last = project.calendar(subject), verdict(facts, test)
    batched = facts.batched_shown(subject)
    if built := Spans.union(facts.built(origin) for origin in batched):
        newest = built.end
    else:
        # No write is recorded for it, so the days since the last verdict stand in for those written.
        now = facts.request.now(calendar)
        newest = calendar.floor(min(now, last.today) if last and last.cleared else now)
    days = Spans.between(calendar.add_days(newest, -subject.testing.days_max), DUSK)
    subject_code, _, test_code = (last.code if last else "").partition(" ")
    if last is None or subject.key not in last.cleared or test_code != test.code:
        days |= ALWAYS - Spans.union(facts.days(origin, lambda day: day.adopted) for origin in batched)
    elif subject_code != subject.code and subject.role is not Role.BATCHED:
        days = ALWAYS
    else:
        days |= _written_since(facts, subject, last.cleared[subject.key])
    if not batched:
        days |= facts.request.named_days(calendar)
    return calendar.widen(days | (last.failed if last else NEVER)) & ALWAYS


def judge(facts: Facts, test: Assertion, pinned: Spans = NEVER, whole: bool = False) -> Verdict:
    """The verdict to record for a test that ran on what `facts` show."""
    subjects, last = facts.project.subjects(test), verdict(facts, test)
    saw = {subject.key: showing(facts, subject) for subject in subjects}
    if whole:
        return (last or Verdict({}, {}, "", 0))._replace(saw=saw, failed=pinned, whole=True)
    code = f"{subjects[0].code} {test.code}"
    return Verdict(saw, saw, code, facts.request.now(facts.project.calendar(subjects[0])), pinned)
