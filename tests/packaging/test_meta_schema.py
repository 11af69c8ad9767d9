import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from metadag.project.schema import meta_schema
from support.deployment import REPO, doc_example

STORED = json.loads((REPO / "docs" / "meta.schema.json").read_text())


def errors(document):
    """Editors read YAML 1.2, which has no dates."""
    return [
        e.json_path for e in Draft202012Validator(STORED).iter_errors(json.loads(json.dumps(document, default=str)))
    ]


def test_the_stored_schema_is_valid_and_current():
    Draft202012Validator.check_schema(STORED)
    assert meta_schema() == STORED, "Run `make schema`."


def test_it_accepts_the_examples():
    files = [file for kind in ("models", "seeds", "snapshots") for file in REPO.glob(f"dbt/*/{kind}/**/*.yml")]
    texts = {file.name: file.read_text() for file in files}
    texts["adopting.md"] = doc_example("adopting.md", "# yaml-language-server")
    assert sum("incrementality" in text for text in texts.values()) > 4
    assert {name: found for name, text in texts.items() if (found := errors(yaml.safe_load(text)))} == {}


@pytest.mark.parametrize(
    "meta",
    [
        "incrementality: {start_date: 2024-01-01, days_max: \"{{ var('batch') }}\"}",
        "incrementality: {days_max: 7}",
        "{owner: {team: sales}, pii_policy: strict, their_own_key: 1}",
        "wait_for_tests: [orders, unique_orders_id]",
    ],
)
def test_it_accepts_jinja_microbatch_blocks_and_a_projects_own_keys(meta):
    assert errors({"models": [{"name": "m", "config": {"meta": yaml.safe_load(meta)}}]}) == []


@pytest.mark.parametrize(
    ("meta", "place"),
    [
        ("incrementality: {start_date: 2024-01-01, day_max: 7}", "incrementality"),
        ("incrementality: {start_date: 01/02/2024}", "incrementality.start_date"),
        ("incrementality: {start_date: 2024-01-01, days_max: 0}", "incrementality.days_max"),
        ("incrementality: {start_date: 2024-01-01, lookback: -1}", "incrementality.lookback"),
        ("incrementality: {start_date: 2024-01-01, grain: week}", "incrementality.grain"),
        ("{incrementality: , start_date: 2024-01-01}", "incrementality"),
        ("testing: {days_max: many}", "testing.days_max"),
        ("testing: {row_conditions: [amount > 0]}", "testing.row_conditions"),
        ("testing: {data_freshness: {unit: week}}", "testing.data_freshness"),
        ("wait_for_tests: 3", "wait_for_tests"),
    ],
)
def test_it_rejects_a_mistake_in_either_place_of_meta(meta, place):
    holder = {"meta": yaml.safe_load(meta)}
    found = errors({"models": [holder, {"config": holder}]})
    assert found == [f"$.models[0].meta.{place}", f"$.models[1].config.meta.{place}"]


def test_a_source_has_a_block_of_its_own():
    def table(block):
        return {"sources": [{"tables": [{"config": {"meta": {"incrementality": block}}}]}]}

    assert errors(table({"loaded_at_column": "loaded_at"})) == []
    assert errors(table({"date_column": "day"}))
    assert errors(table({"loaded_at_column": "loaded_at", "days_max": 7}))
