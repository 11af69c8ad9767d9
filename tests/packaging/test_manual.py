"""The examples of the README and the reference pages."""

import re

import pytest
import yaml

from metadag.project import meta
from support.deployment import doc_example
from support.lab import RAW, REPO

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]


def test_the_readmes_model_is_built_in_batches(lab):
    lab.load("2023-06-01", "2023-08-30")
    lab.write("models/events_clean.sql", f"select * from {RAW} where {{{{ metadag.incremental_date_condition() }}}}")
    lab.write("models/events_clean.yml", doc_example("../README.md", "models:"))
    assert lab.run("2023-08-31").built == {"events_clean": ["2023-06-01..2023-07-30", "2023-07-31..2023-08-30"]}
    assert lab.rows("events_clean") == lab.source_rows


def blocks(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        if key in ("incrementality", "testing"):
            own = (
                meta.SourceDays
                if value.keys() & {"loaded_at_column", "compare_days", "ready_when", "ledger"}
                else meta.Incrementality
            )
            yield meta.Testing if key == "testing" else own, value
        yield from blocks(value)


def test_all_meta_in_the_manual_is_valid():
    examples = [text for page in PAGES for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    found = [block for text in examples for block in blocks(yaml.safe_load(text))]
    assert len(found) > 8
    for kind, typed in found:
        assert typed.keys() <= kind.model_fields.keys()
        assert meta.read_block(kind, "meta", typed, lambda *problem: pytest.fail(str(problem)))


def test_every_link_in_the_manual_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", file.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], page.name
