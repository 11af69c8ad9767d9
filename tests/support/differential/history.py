"""A seed's project, source rows and history.

A history is a few episodes. In each something happens, the user does what the manual says, and a routine run ends it.
Rows leave the source only where every strategy can remove them, and a broken dimension gets its old values back.
"""

import random
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from support.differential.project import Batched, Check, Project, Whole

# Each zone with its first days. Where clocks change, they do so on the third.
ZONES = {
    "CET": ["2023-07-01"],
    "EET": ["2023-07-01"],
    "Europe/Berlin": ["2023-03-24", "2023-10-27"],
    "America/New_York": ["2023-03-10", "2023-11-03"],
    "Asia/Kolkata": ["2023-02-26"],
    "Australia/Lord_Howe": ["2023-03-31", "2023-09-29"],
    "UTC": ["2023-12-29"],
}
SESSION_ZONES = ["UTC", "Asia/Tokyo", "America/Los_Angeles", "Pacific/Chatham"]
COLUMNS = ["date", "happened_at", "end", "order", '"EventDate"']
STRATEGIES = ["replace_window", "merge", "delete+insert", "microbatch"]
FIRST_PERIODS, PERIODS = 4, 10
LOOSE_LIMIT, LARGE_AMOUNT, STRICT_LIMIT = 1000, 500, 100
NO_ROWS = frozenset()


@dataclass(frozen=True)
class Row:
    id: int
    entity: int | None
    at: date | datetime | None
    kind: int
    amount: int


@dataclass(frozen=True)
class Sql:
    text: str


@dataclass(frozen=True)
class Edit:
    what: str
    project: Project


@dataclass(frozen=True)
class Refusal:
    models: tuple
    key: str


@dataclass(frozen=True)
class Run:
    conf: dict
    tests_may_fail: bool = False
    refusal: Refusal | None = None
    """What the run has to refuse."""
    may_read_again: frozenset | None = None
    """The source rows that `events` has a reason to read once more. None sets no bound."""

    @property
    def is_routine(self):
        return self.conf.keys() == {"as_of"}


class History:
    """`project` and `rows` are as they begin, and `steps` follow. A period is a day, or for some seeds a month."""

    def __init__(self, seed):
        self.seed, self._random = seed, random.Random(seed)
        self._monthly = self._chance(0.12)
        self.project = self._now = self._draw_project()
        self._rows, self.periods_built, self._loads, self._ids = {}, 0, 0, 100
        self.rows = self._draw_rows()
        self.first_load = self._insert(self.rows)
        self.steps, self.episodes = [], []
        self._live(self._openings())
        self._live(self._happenings())
        if len(self.runs) < 3:
            self._live(self._happenings())
        self._run(may_read_again=NO_ROWS)

    @property
    def runs(self):
        return [step for step in self.steps if isinstance(step, Run)]

    @property
    def today(self):
        return self.period(self.periods_built)

    def period(self, number):
        """Its first day."""
        start = self.project.start
        if not self._monthly:
            return start + timedelta(days=number)
        year, month = divmod(start.year * 12 + start.month - 1 + number, 12)
        return date(year, month + 1, 1)

    def _insert(self, rows):
        values = (
            f"({row.id}, {row.entity or 'null'}, {_literal(row.at)}, {row.kind}, {row.amount}, {self._load_time()})"
            for row in rows
        )
        return f"insert into raw.feed values {', '.join(values)}"

    # The project and its rows

    def _chance(self, share):
        return self._random.random() < share

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _grains(self, column_type):
        if self._monthly:
            return ["month", "day"]
        return ["day"] if column_type == "date" else ["day", "day", "hour"]

    def _days_max(self, *periods):
        return self._pick(*periods) * (31 if self._monthly else 1)

    def _draw_project(self):
        pick, strategy = self._pick, self._random.choices(STRATEGIES, [3, 3, 2, 1])[0]
        zone = "UTC" if strategy == "microbatch" else pick(*ZONES)
        start = date.fromisoformat(pick(*ZONES[zone]))
        column, column_type = pick(*COLUMNS), pick("date", "timestamp", "timestamptz", "timestamptz")
        start = start.replace(day=1) if self._monthly else start
        project = Project(start, pick(*SESSION_ZONES), column, column_type, self._chance(0.4), False, (), (), None)
        grains = self._grains(column_type)

        events = Batched("events", "feed", zone, grains[0], self._days_max(2, 2, 3), strategy)
        if strategy != "microbatch":
            events = replace(events, grain=pick(*grains), keeps_undated=self._chance(0.3))
        keys = "none" if strategy == "replace_window" else pick("cross", "cross", "own", "dated")
        events = replace(events, key={"none": (), "dated": (project.at, "entity")}.get(keys, ("entity",)))
        events = replace(events, lookback=pick(0, 0, 0, 0, 1))
        if strategy in ("merge", "delete+insert"):
            events = replace(events, extra_days=pick(0, 0, 2))

        models = [events]
        if materialized := pick("table", "table", "view", None):
            models.append(Whole("enriched", "events", materialized))
        above = models[-1].name
        # Only instants mean the same in two zones.
        zone = pick(*ZONES) if column_type == "timestamptz" and self._chance(0.25) else zone
        totals = Batched("totals", pick(above, above, "events"), zone, pick(*grains), self._days_max(3, 30))
        if keys != "cross" and self._chance(0.25):
            totals = replace(totals, strategy=pick("merge", "delete+insert"), key=(project.at,))
        models.append(totals)
        if self._chance(0.3):
            days_max, says = self._days_max(2, 3), self._chance(0.5)
            models.append(Batched("balance", "totals", zone, totals.grain, days_max, says_ordered=says))
        if self._chance(0.7 if materialized else 0.3):
            models.append(Whole("mart", above, "table"))

        checks = [Check("present", pick("events", "events", above), "amount")]
        checks += [Check("labelled", "enriched", "label")] if materialized else []
        checks += [self._limit(above, LOOSE_LIMIT)] if self._chance(0.35) else []
        changes = {"models": tuple(models), "checks": tuple(checks), "tested_days": pick(None, 1, 1, 2)}
        return replace(project, keys_cross_days=keys == "cross", **changes)

    def _limit(self, above, limit):
        form = self._pick("windowed", "windowed", "generic", "singular")
        return Check("small", self._pick("events", above), "amount", limit, form)

    def _draw_rows(self):
        """Three in each period, two of them at its edges. Some lie before the start, and some never come due."""
        for number in range(-1, PERIODS):
            first, last = self.period(number), self.period(number + 1) - timedelta(days=1)
            self._add(number, first, self._pick(time(0), time(0, 30), time(0, 30)), self._shared_entity())
            self._add(number, first + (last - first) / 2, self._pick(time(1, 45), time(2, 30), time(12)))
            self._add(number, last, self._pick(time(23, 30), time(23, 59, 59)), self._shared_entity())
        self._large = self._add(1, self.period(1), time(13), amount=LARGE_AMOUNT)
        return list(self._rows.values())

    def _shared_entity(self):
        is_shared = self._now.keys_cross_days or len(self._events.key) > 1
        return self._pick(1, 1, 2, None) if is_shared else None

    def _add(self, period, day, clock, entity=None, amount=None):
        at = datetime.combine(day, clock)
        if self._now.column_type == "timestamptz":
            at = at.replace(tzinfo=ZoneInfo(self._events.zone), fold=self._pick(0, 1))
        self._ids += 1
        at = day if self._now.column_type == "date" else at
        row = Row(self._ids, entity or self._ids, at, period, amount or self._random.randint(1, 50))
        self._rows[row.id] = row
        return row

    @property
    def _events(self):
        return self._now.model("events")

    def _wall_clock(self, row):
        if not isinstance(row.at, datetime):
            return datetime.combine(row.at, time(0))
        if not row.at.tzinfo:
            return row.at
        return datetime.fromtimestamp(row.at.timestamp(), ZoneInfo(self._events.zone)).replace(tzinfo=None)

    def _row_in(self, first, end):
        """One of the rows of these periods."""
        days = self.period(first), self.period(end)
        rows = [row for row in self._rows.values() if days[0] <= self._wall_clock(row).date() < days[1]]
        return self._pick(*(row for row in rows if row != self._large))

    # Steps

    def _load_time(self):
        return f"'{datetime(2025, 1, 1) + timedelta(hours=7 * self._loads)}+00'"

    def _sql(self, text):
        self.steps.append(Sql(text))

    def _load(self, row):
        self._loads += 1
        self._sql(self._insert([row]))

    def _update(self, row, column, value):
        self._loads += 1
        self._sql(f"update raw.feed set {column} = {value}, loaded_at = {self._load_time()} where id = {row.id}")

    def _edit(self, what, project):
        self._now = project
        self.steps.append(Edit(what, project))

    def _advance(self):
        self.periods_built = self.periods_built + 1 if self.periods_built else FIRST_PERIODS

    def _run(self, conf=None, **expected):
        self.steps.append(Run({"as_of": str(self.today), **(conf or {})}, **expected))

    def _restate(self, row, conf=None, **expected):
        """A run with the row's date."""
        at = self._wall_clock(row)
        named = f"{at:%Y-%m-%d %H}:00" if self._events.grain == "hour" and self._chance(0.5) else str(at.date())
        self._run({"date": named, **(conf or {})}, **expected)

    def _rows_beside(self, row):
        """The ids of its day, or of its month."""
        unit = "%Y-%m" if self._events.grain == "month" else "%Y-%m-%d"
        units = {id: self._wall_clock(other).strftime(unit) for id, other in self._rows.items()}
        return frozenset(id for id in units if units[id] == self._wall_clock(row).strftime(unit))

    def _announce(self, row):
        """Gets a change to an old row into the tables."""
        if self._now.watched:
            self._run()
        else:
            self._restate(row, self._pick({}, {"select": "events"}), may_read_again=self._rows_beside(row))
            self._run(may_read_again=NO_ROWS)

    def _try_the_readers(self):
        """Perhaps a run that starts below a failed test."""
        if self._chance(0.4):
            readers = [model.name for model in self._now.models if model.name in ("totals", "mart")]
            self._run({"select": " ".join(readers)}, tests_may_fail=True)

    def _heal(self, row, is_pinned):
        """The runs that the manual asks for once a row that failed is mended."""
        if not is_pinned and not self._now.watched:
            self._restate(row)
        self._run()

    def _is_pinned(self, name):
        return bool(self._now.tested_days) and self._now.check(name).form == "windowed"

    # Episodes

    def _live(self, episodes):
        episode = self._pick(*(episode for episode in episodes if episode.__name__[1:] not in self.episodes))
        self.episodes.append(episode.__name__[1:])
        episode()

    def _refusable(self):
        return [self._null_key] * bool(self._events.key) + [self._null_date] * 2 * self._events.keeps_undated

    def _openings(self):
        openings = [self._new_days] * 4 + [self._dates_first] * 3
        return [*openings, self._selected_first, self._bad_row, *self._refusable()]

    def _happenings(self):
        now = self._now
        episodes = [self._new_days, self._late_row, self._late_row, self._changed_row, self._changed_row]
        episodes += [self._full_refresh, self._new_zone, self._new_grain, *self._refusable()]
        episodes += [self._stricter_test] * 3 if now.check("small") else [self._new_test]
        episodes += [self._bad_row, self._bad_row, self._removed_test] if now.check("present") else []
        episodes += [self._broken_dimension] * 3 if now.check("labelled") else []
        episodes += [self._deleted_row] * 2 if not any(model.key for model in now.batched) else []
        return episodes

    def _new_days(self):
        self._advance()
        self._run(may_read_again=NO_ROWS)

    def _dates_first(self):
        self._advance()
        first = self._pick(1, 2, 3)
        last = self.period(self._pick(first + 1, FIRST_PERIODS)) - timedelta(days=1)
        self._run({"start_date": str(self.period(first)), "end_date": str(last)})
        self._run(may_read_again=NO_ROWS)

    def _selected_first(self):
        self._advance()
        self._run({"select": self._pick("events", "events totals", "+totals")})
        self._run(may_read_again=NO_ROWS)

    def _late_row(self):
        number = self._random.randrange(self.periods_built)
        row = self._add(number, self.period(number), self._pick(time(0, 15), time(2, 15)), self._shared_entity())
        self._load(row)
        self._announce(row)

    def _changed_row(self):
        row = self._row_in(0, self.periods_built)
        self._update(row, "amount", self._random.randint(51, 99))
        self._announce(row)

    def _deleted_row(self):
        row = self._row_in(0, self.periods_built)
        self._sql(f"delete from raw.feed where id = {row.id}")
        del self._rows[row.id]
        self._restate(row)
        self._run()

    def _full_refresh(self):
        self._update(self._row_in(0, self.periods_built), "amount", self._random.randint(51, 99))
        self._run({"full_refresh": True, **self._pick({}, {"select": "events"})})
        self._run(may_read_again=NO_ROWS)

    def _spoil(self):
        """Returns a row whose amount is now NULL, after a run that may have read it."""
        built = self.periods_built
        if built and self._events.extra_days and not self._now.watched:
            first, end = built - 1, built
        else:
            first, end = (0, built) if built and self._chance(0.6) else (built, max(built + 1, FIRST_PERIODS))
        row = self._row_in(first, end)
        self._update(row, "amount", "null")
        if end == built and not self._now.watched and not self._events.extra_days:
            self._restate(row, tests_may_fail=True)
        else:
            self._advance()
            self._run(tests_may_fail=True)
        return row

    def _bad_row(self):
        row, is_pinned = self._spoil(), self._is_pinned("present")
        self._try_the_readers()
        self._update(row, "amount", row.amount)
        if self._chance(0.25):
            days = self._pick(*(days for days in (None, 1, 3) if days != self._now.tested_days))
            self._edit(f"testing.days_max becomes {days}", replace(self._now, tested_days=days))
        self._heal(row, is_pinned)

    def _removed_test(self):
        row, is_pinned = self._spoil(), self._is_pinned("present")
        self._update(row, "amount", row.amount)
        self._edit("the test present is removed", self._now.without("present"))
        self._heal(row, is_pinned)

    def _stricter_test(self):
        self._fail_the_large_row("is made stricter", replace(self._now.check("small"), limit=STRICT_LIMIT))

    def _new_test(self):
        above = "enriched" if self._now.model("enriched") else "events"
        self._fail_the_large_row("is added", self._limit(above, STRICT_LIMIT))

    def _fail_the_large_row(self, what, check):
        others = self._now.without(check.name)
        self._edit(f"{check} {what}", replace(others, checks=(*others.checks, check)))
        if self._chance(0.4):
            # The readers come first, while the old pass is all that the ledger holds.
            self._run({"select": "totals mart" if self._now.model("mart") else "totals"}, tests_may_fail=True)
        self._run(tests_may_fail=True)
        self._update(self._large, "amount", STRICT_LIMIT)
        self._heal(self._large, self._is_pinned(check.name))

    def _broken_dimension(self):
        kind = self._pick(0, 1)
        self._sql(f"update raw.kinds set label = null where kind = {kind}")
        self._advance()
        self._run(tests_may_fail=True)
        self._try_the_readers()
        self._sql(f"update raw.kinds set label = 'kind {kind}' where kind = {kind}")
        self._run()

    def _null_key(self):
        self._advance()
        row = self._add(self.periods_built - 1, self.period(self.periods_built - 1), time(14))
        self._load(replace(row, entity=None))
        self._run(refusal=Refusal(("events",), "entity"))
        self._update(row, "entity", row.entity)
        self._run()

    def _null_date(self):
        self._advance()
        self._load(Row(99, 99, None, 0, 1))
        self._run(refusal=Refusal(("events",), self._now.column.strip('"')))
        self._sql("delete from raw.feed where id = 99")
        self._run()

    def _new_zone(self):
        names = [model.name for model in self._now.batched if model.strategy != "microbatch"]
        can_differ = self._now.column_type == "timestamptz"
        if can_differ:
            names = [self._pick(*names)]
        zones = {self._now.model(name).zone for name in names}
        zone = self._pick(*(zone for zone in ("UTC", "America/New_York", "Asia/Kolkata") if zone not in zones))
        can_stay = can_differ or self._events.strategy != "microbatch"
        self._change_calendar(names, "timezone", can_stay, zone=zone)

    def _new_grain(self):
        model = self._pick(*(model for model in self._now.batched if model.strategy != "microbatch"))
        others = [grain for grain in self._grains(self._now.column_type) if grain != model.grain]
        self._change_calendar([model.name], "grain", bool(others), grain=others[0] if others else "month")

    def _change_calendar(self, names, key, can_stay, **change):
        before = self._now
        self._edit(
            f"{key} of {', '.join(names)} becomes {next(iter(change.values()))}", before.changed(names, **change)
        )
        self._advance()
        self._run(refusal=Refusal(tuple(names), key))
        if can_stay and self._chance(0.6):
            self._run({"full_refresh": True, "select": " ".join(f"{name}+" for name in names)})
        else:
            self._edit(f"{key} is put back", before)
        self._run()


def _literal(at):
    return f"'{at}'" if at else "null"
