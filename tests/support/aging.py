"""A warehouse in memory whose source is purged and half loaded, and whose models close, expire and pause."""

from dataclasses import replace

from metadag.periods import ALL_DAYS, Spans
from metadag.project.graph import Project
from metadag.project.meta import Incrementality, SourceDays, Testing
from metadag.project.nodes import Assertion, Kind, Role
from support.world import DAY, START, World, day_name, node, read_by, within

PURGED_AFTER = 12
HALF_LOADED = "A half-loaded day was built"
BUILT_WHILE_PAUSED = "A paused model was built"


def random_project(rng):
    keys = {"keep_days": rng.choice([None, PURGED_AFTER]), "ready_when": rng.choice([None, "count(*) = 3"])}
    nodes, tests = [node("watched", Role.SOURCE, source_days=SourceDays(loaded_at_column="at", **keys))], []
    for index in range(rng.randint(2, 5)):
        name, role = f"m{index}", rng.choice([Role.BATCHED] * 4 + [Role.VIEW, Role.STORED])
        is_aside = role is not Role.VIEW and rng.random() < 0.25
        fields = {"testing": Testing(days_max=3, before_publish=is_aside)}
        if role is Role.BATCHED:
            # Fewer or smaller batches could not keep up with what a lookback above it makes stale in each run.
            most = rng.choice([None, None, None, 3])
            fields["incrementality"] = Incrementality(
                start_date=day_name(START),
                days_max=rng.randint(4 if most else 1, 6),
                lookback=rng.choice([0, 0, 2]),
                reads_days_before=rng.choice([0, 0, 2]),
                ordered=rng.random() < 0.15,
                batches_per_run=most,
                closed_before=rng.choice([None] * 5 + [day_name(START + 2 * DAY)]),
                close_after_days=rng.choice([None] * 4 + [6]),
                keep_days=rng.choice([None] * 3 + [5, 15]),
            )
        nodes.append(node(name, role, [rng.choice(nodes[-2:]).id], **fields))
        if rng.random() < 0.5:
            tests.append(Assertion(f"t{index}", f"t{index}", Kind.ROW_BY_ROW, (name,), name))
    return Project("aging", nodes, tests)


class AgingWorld(World):
    """A day of a batched model has as many rows as it has read."""

    def __init__(self, project, rng):
        super().__init__(project, rng)
        self.sizes = {}
        self.source = self.sources["watched"]

    @property
    def today(self):
        return self.clock - self.clock % DAY

    def advance(self, days):
        super().advance(days)
        for at in [at for at in self.source if at < self.today - PURGED_AFTER * DAY]:
            del self.source[at]

    def add_late_row(self, at):
        self.source[at] = self.source.get(at, 0) + 1
        self.loads.append(at)

    def half_load_today(self):
        self._toggle("watched", {self.today + 8 * 3600, self.today + 16 * 3600})

    def pause(self, names):
        nodes = [replace(its, paused="Wait." * (its.id in names)) for its in self.project.nodes.values()]
        self.project = Project("aging", nodes, self.project.tests.values())

    def size(self, row):
        return self.sizes.get(row.value, 1)

    def _row(self, start, end, read, earlier):
        row = super()._row(start, end, read, earlier)
        self.sizes[row.value] = len(read)
        return row

    def delete_days(self, node, days):
        self._may_crash()
        self.tables[node.id] = within(self.tables[node.id], ALL_DAYS - days)

    def unready_days(self, source, days):
        rows = self.rows(source)
        return Spans(day for day in self.project.calendar(source).units(days) if len(within(rows, [day])) < 3)

    def _build_into(self, tables, node, window, full_refresh):
        assert not node.paused, f"{BUILT_WHILE_PAUSED}: {node.id}"
        low, high = read_by(node.batching, *window)
        if self.project.nodes["watched"].ready_when and self.project.sources(node):
            lacking = [at for at in self.withheld["watched"] if low <= at < high]
            accepted = Spans(span for id, span in self.accepted if id == "ready_when")
            assert all(Spans.between(at, at + 1) & accepted for at in lacking), f"{HALF_LOADED}: {node.id}"
        super()._build_into(tables, node, window, full_refresh)
