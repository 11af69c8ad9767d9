"""What a run has built and saved, from what its steps say of themselves."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from metadag.cli.show import some
from metadag.execution.run import Written
from metadag.periods import Spans
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node, Role

_NOTED = {"empty": "Came out empty", "fewer": "Fewer rows than before", "expired": "Deleted under keep_days"}


@dataclass(frozen=True)
class Summary:
    """The end of `metadag run`."""

    days: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each selected batched model, how many days were `built`, came out the `same`, and were `left` alone."""
    notes: list[str] = field(default_factory=list)
    """Which days came out empty or with fewer rows than before, and which were deleted."""
    unchanged: int = 0
    """How many nodes without batches were left as they are."""

    @classmethod
    def of(cls, state: ProjectState, selected: Iterable[str], written: list[Written]) -> "Summary":
        """The state need only tell which days are due."""
        by_node: dict[str, list[Written]] = defaultdict(list)
        for one in written:
            by_node[one.node].append(one)
        batched = {node: by_node[node.id] for node in state.project.in_order(selected) if node.role is Role.BATCHED}
        days = {}
        for node, its in batched.items():
            count, built = node.batching.calendar.count, _days(its, "built")
            # A day that was written twice is the same only if it was both times.
            same = built - Spans.union(one.built - one.same for one in its)
            days[node.name] = {"built": count(built), "same": count(same), "left": count(state.due(node) - built)}
        return cls(days, list(_notes(batched)), sum(one.is_unchanged for one in written))

    def savings(self) -> str:
        """One sentence, or none if there is nothing to count."""
        built, same, left = (sum(counts[key] for counts in self.days.values()) for key in ("built", "same", "left"))
        said = (
            [f"{built:,} day(s) built, of which {same:,} came out the same; {left:,} left alone."] if self.days else []
        )
        said += [f"{self.unchanged:,} table(s) or view(s) were unchanged."] if self.unchanged else []
        return " ".join(said)


def _days(written: list[Written], which: str) -> Spans:
    return Spans.union(getattr(one, which) for one in written)


def _notes(batched: dict[Node, list[Written]]) -> Iterator[str]:
    for which, what in _NOTED.items():
        found = ((node, _days(its, which)) for node, its in batched.items())
        if places := [f"{node.name} {node.batching.calendar.describe(days, 3)}" for node, days in found if days]:
            yield f"{what}: {some(places, '; ')}."
