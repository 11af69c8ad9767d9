import json

from support.lab import ref
from support.scheduler import real_scheduler, until


def test_openlineage_reports_what_a_batch_read_and_wrote(lab, postgres, tmp_path):
    lab.load()
    lab.batched("a")
    lab.batched("b", ref("a"))
    file = tmp_path / "lineage.jsonl"
    transport = json.dumps({"type": "file", "log_file_path": str(file), "append": True})
    settings = {"AIRFLOW__OPENLINEAGE__TRANSPORT": transport, "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120"}

    def completed():
        events = map(json.loads, file.read_text().splitlines())
        return [e for e in events if e["eventType"] == "COMPLETE" and e["job"]["name"].endswith(".b.run")]

    with real_scheduler(postgres, tmp_path / "airflow", settings) as scheduler:
        scheduler.deploy(lab)
        ended = scheduler.run(lab, as_of="2024-01-11")
        assert ended.state == "success", ended.log
        (event,) = until(completed, "the batch's lineage")
    names = [[dataset["name"] for dataset in event[side]] for side in ("inputs", "outputs")]
    assert names == [[f"{lab.db.name}.analytics.a"], [f"{lab.db.name}.analytics.b"]], ended.log
