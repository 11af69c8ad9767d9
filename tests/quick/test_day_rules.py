"""What `check` finds in the keys that say when days arrive, close, expire and pause."""

import pytest

from metadag.errors import InputError
from metadag.planning.request import read_conf
from metadag.project.manifest import read_project
from support.manifests import batched, data_test, manifest, node


def source(**keys):
    return node("raw.events", resource="source", meta={"incrementality": keys})


def codes(*nodes):
    return [(problem.level, problem.code) for problem in read_project(manifest(*nodes)).problems]


@pytest.mark.parametrize(
    ("reader", "fewest"),
    [
        ({}, 1),
        ({"reads_days_before": 6}, 7),
        ({"lookback": 5}, 5),
        ({"days_back_from_today": 3}, 3),
        ({"reads_days_after": 2}, 3),
        ({"grain": "month"}, 31),
        ({"grain": "hour", "lookback": 48}, 2),
    ],
)
def test_keep_days_has_to_cover_what_a_reader_reads(reader, fewest):
    def found(days):
        return codes(
            raw := source(keep_days=days), view := node("v", [raw], materialized="view"), batched("m", [view], **reader)
        )

    assert found(fewest) == []
    assert found(fewest - 1) == [("error", "keep-days" if fewest > 1 else "bad-value")]


@pytest.mark.parametrize("condition", ["amount > 0", "true", "a > 1 and (b or c)", "id in (1, 2)"])
def test_a_ready_when_that_calls_no_function_is_refused(condition):
    raw = source(ready_when=condition)
    assert codes(raw, batched("m", [raw])) == [("error", "bad-value")]


def test_a_source_has_to_ask_for_something_and_ready_when_for_a_batched_reader():
    assert codes(source(date_column="day")) == [("error", "missing-key")]
    assert codes(source(ready_when="count(*) > 1")) == [("warning", "ready-when")]


@pytest.mark.parametrize(("typed", "share"), [(0, 0), ("0.25", 0.25), (".5", 0.5), (1.0, 1), ("30 %", 0.3)])
def test_max_shrink_is_read_as_typed(typed, share):
    assert read_project(manifest(batched("m", max_shrink=typed))).nodes["model.p.m"].batching.max_shrink == share


@pytest.mark.parametrize("typed", [50, -0.1, "0,5", True, "nan"])
def test_any_other_max_shrink_is_refused(typed):
    assert codes(batched("m", max_shrink=typed)) == [("error", "bad-value")]


@pytest.mark.parametrize(
    ("typed", "reason"),
    [("Down.\r\n", "Down"), (True, "no reason is given"), (False, ""), (" NO ", ""), (None, ""), ({"by": "x"}, "")],
)
def test_paused_is_read_as_typed(typed, reason):
    assert read_project(manifest(node("m", meta={"paused": typed}))).nodes["model.p.m"].paused == reason


def test_a_key_in_the_wrong_place_is_reported():
    assert codes(batched("m", ready_when="count(*) > 1")) == [("error", "misplaced-key")]
    assert codes(batched("m", meta={"closed_before": "2024-01-01"})) == [("warning", "misplaced-key")]
    assert codes(node("raw.events", resource="source", meta={"keep_days": 9})) == [("warning", "misplaced-key")]
    assert codes(node("m", meta={"Pause": "Down."})) == [("warning", "unknown-key")]
    assert codes(batched("m", paused="Down.")) == [("error", "misplaced-key")]
    assert codes(node("raw.events", resource="source", meta={"paused": "Down."})) == [("warning", "misplaced-key")]


@pytest.mark.parametrize(
    ("parent", "child", "warns"),
    [
        ({"end_date": "2024-02-01"}, {}, True),
        ({"start_date": "2024-02-01"}, {}, True),
        ({"end_date": "2024-02-01"}, {"end_date": "2024-02-07", "reads_days_before": 6}, False),
        ({"start_date": "2024-01-15"}, {"grain": "month"}, False),
        ({}, {"timezone": "Europe/Berlin"}, False),
    ],
)
def test_a_range_that_is_longer_than_an_upstreams_gets_a_warning(parent, child, warns):
    up = batched("up", **parent)
    assert codes(up, batched("m", [up], **child)) == [("warning", "longer-range")] * warns


@pytest.mark.parametrize("conf", [{"retest": "yes", "full_refresh": True}, {"expire": True, "date": "2024-01-01"}])
def test_flags_that_contradict_each_other_are_refused(conf):
    with pytest.raises(InputError, match="cannot go with"):
        read_conf(conf)


def test_a_relationship_to_days_that_expire_gets_a_warning():
    parent = batched("up", keep_days=9)
    child = batched("m", [parent])
    assert codes(parent, child, data_test("t", [child, parent], "relationships")) == [("warning", "keep-days")]
