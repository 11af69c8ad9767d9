"""The examples of docs/adopting.md that `metadag init` does not cover."""

import shutil
from datetime import date

from support.deployment import doc_example


def side(diff, sign):
    return "\n".join(line[1:] for line in diff.splitlines() if line[:1] in (sign, " "))


def test_a_cosmos_dag_with_a_window_of_its_own_is_adopted_by_one_import(lab):
    for name in ("packages.yml", "macros/shim.sql"):
        (lab.folder / name).unlink()
    shutil.rmtree(lab.folder / "dbt_packages")
    lab.write(
        "profiles.yml", {name: {"target": "dev", "outputs": {"dev": lab.db.output()}} for name in ("lab", "firm")}
    )
    lab.model("stg_orders", "select date as order_date from {{ source('raw', 'events') }}", "view")
    lab.write("models/daily.sql", doc_example("adopting.md", "{{ config("))
    lab.write(
        "models/daily.yml", {"models": [{"name": "daily", "columns": [{"name": "orders", "data_tests": ["not_null"]}]}]}
    )
    lab.load()
    diff = doc_example("adopting.md", "-from cosmos").replace("target/", "").replace('"sales"', "dag_id")
    head = f"import pathlib\nPROJECT = pathlib.Path({str(lab.folder)!r})\n"
    before = lab.dag(body=head + side(diff, "-"))
    after = lab.dag(body=head + side(diff, "+"))
    assert set(after.task_ids) == {*before.task_ids, "daily.plan", "metadag_announce", "metadag_alerts"}

    ended = lab.run("2024-01-04", dag=after)
    assert ended.built == {"daily": ["2024-01-01..2024-01-02", "2024-01-03..2024-01-03"]}
    assert lab.rows("daily", "order_date, orders") == [(date(2024, 1, day), 1) for day in (1, 2, 3)]
