"""What changes a fingerprint and what does not, on seeded tables of all common column types."""

import random

import pytest

from metadag.periods import ALL_DAYS
from metadag.warehouse.tables import Tables
from support.duck import Duck

TEXTS = ["", " ", "a", "A", "a,b", "NULL", "-", "1:a", '"', "é", "e\u0301"]
VALUES = {
    "boolean": ["true", "false"],
    "smallint": ["0", "1", "-1"],
    "integer": ["0", "1", "2147483647"],
    "bigint": ["0", "1", "4294967296", "4294967297", "-1", "-4294967296", "-9223372036854775807"],
    "decimal(38, 10)": [
        "0",
        "1",
        "1.0000000001",
        "1234567890123456789012345678.0000000001",
        "1234567890123456789012345678",
    ],
    "real": ["0", "1.5", "1.5000001", "NaN"],
    "double precision": ["0", "0.1", "0.10000000000000002", "1e300", "Infinity"],
    "varchar": TEXTS,
    "date": ["2024-01-02", "2024-02-01", "0001-01-01"],
    "time": ["00:00", "00:00:00.000001"],
    "timestamp": ["2024-01-02 03:04", "2024-01-02 03:04:00.000001", "infinity"],
    "timestamptz": ["2024-10-27 00:30:00+00", "2024-10-27 01:30:00+00", "2024-10-27 00:30:00.000001+00", "infinity"],
    "interval": ["1 day", "24 hours", "1 month", "30 days"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "00000000-0000-0000-0000-000000000001"],
    "bytea": ["", "a", "aa"],
    "json": ['{"a": 1}', '{"a": "1"}', "null", "[1, 2]", "[2, 1]"],
}
OWN = {
    "postgres": {
        "jsonb": VALUES["json"],
        "text[]": ["{}", "{NULL}", '{"NULL"}', '{""}', "{a,b}", '{"a,b"}'],
        "money": ["1", "1.01"],
        "inet": ["10.0.0.1", "10.0.0.2"],
    },
    "duckdb": {
        "hugeint": ["0", "18446744073709551616"],
        "varchar[]": ["[]", "[NULL]", "[''NULL'']", "[a, b]", "[''a, b'']"],
        "struct(x int, y int)": ["{x: 1, y: 2}", "{x: 2, y: 1}", "{x: NULL, y: NULL}"],
    },
}
SETTINGS = {
    "postgres": (
        "set timezone = 'Asia/Kolkata'; set datestyle = 'ISO, DMY'; set intervalstyle = 'iso_8601'; "
        "set extra_float_digits = -15; set bytea_output = 'escape'"
    ),
    "duckdb": "set timezone = 'Asia/Kolkata'",
}


@pytest.fixture(params=list(OWN))
def table(request, step_lab, tmp_path):
    lab = step_lab if request.param == "postgres" else Duck(tmp_path / "duck")
    lab.batched("t", volatile_columns=["Built_At"])
    with lab.session() as session:
        session.connect()
        session.query("create schema analytics")
        yield Table(session, request.param)


class Table:
    def __init__(self, session, warehouse):
        self.session, self.warehouse, self.values = session, warehouse, VALUES | OWN[warehouse]
        self.node = session.project.nodes["model.lab.t"]

    def fingerprint(self, types, rows, names=None):
        """Of one day with these rows."""
        names = names or [f"c{index}" for index in range(len(types))]
        selects = [
            "select date '2024-01-01' as date, random() as built_at, "
            + ", ".join(
                f"cast({'null' if value is None else f'{chr(39)}{value}{chr(39)}'} as {kind}) as {name}"
                for value, kind, name in zip(row, types, names, strict=True)
            )
            for row in rows
        ]
        self.session.query(
            f"drop table if exists analytics.t; create table analytics.t as {' union all '.join(selects)}"
        )
        return self.again()

    def again(self):
        self.session.forget()
        (found,) = Tables(self.session).contents(self.node, ALL_DAYS).fingerprints.values()
        return found


def test_every_value_of_every_type_has_a_fingerprint_of_its_own(table):
    for kind, values in table.values.items():
        found = {table.fingerprint([kind], [[value]]) for value in [*values, None]}
        assert len(found) == len(values) + 1, kind


def test_order_volatile_columns_and_settings_do_not_count_and_any_edit_does(table):
    seen = []
    for seed in range(25):
        rng = random.Random(seed)
        types = rng.sample(sorted(table.values), rng.randint(2, 8))
        types.append(types[0])
        rows = [[rng.choice([*table.values[kind], None]) for kind in types] for _ in range(rng.randint(2, 6))]
        # Two values that can be swapped, between rows and between columns.
        rows[0][0], rows[1][0] = rows[1][-1], rows[0][-1] = table.values[types[0]][:2]
        rows[0][1], rows[1][1] = table.values[types[1]][:2]
        first, second, *rest = rows
        original = table.fingerprint(types, rows)
        seen.append((types, rows, original))

        assert table.fingerprint(types, rows[::-1]) == original
        edits = {
            "a repeated row": [*rows, first],
            "a row repeated twice": [*rows, first, first],
            "a missing row": rows[1:],
            "a swap between rows": [[second[0], *first[1:]], [first[0], *second[1:]], *rest],
            "a swap between columns": [[first[-1], *first[1:-1], first[0]], second, *rest],
        }
        for what, edited in edits.items():
            assert table.fingerprint(types, edited) != original, (seed, what)
        assert table.fingerprint([*types, "integer"], [[*row, None] for row in rows]) != original
        assert table.fingerprint(types, rows, [f"d{index}" for index in range(len(types))]) != original

    table.session.query(SETTINGS[table.warehouse])
    assert [table.fingerprint(types, rows) for types, rows, _ in seen] == [original for *_, original in seen]


def test_text_cannot_move_from_one_column_to_the_next_unseen(table):
    pairs = [("ab", "c"), ("a", "bc"), ("abc", ""), ("abc", None), (None, "abc"), ("1:a", "-"), ("1:a-", None)]
    assert len({table.fingerprint(["varchar"] * 2, [pair]) for pair in pairs}) == len(pairs)


def test_a_type_that_cannot_be_hashed_costs_a_rebuild_and_no_error(step_lab):
    lab = step_lab
    sql = "select id, date, amount, makeaclitem(0, 0, 'select', false) as grant_ from {{ source('raw', 'events') }}"
    lab.batched("a", sql=sql + " where {{ metadag.incremental_date_condition() }}", lookback=1)
    lab.batched("b", "{{ ref('a') }}")
    lab.load()
    lab.run()

    ended = lab.run()

    assert (ended.state, sorted(ended.built)) == ("success", ["a", "b"])
