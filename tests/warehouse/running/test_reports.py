from metadag.cli import options, show_status
from metadag.execution import reports
from metadag.execution.run import open_run
from support.lab import ref


def test_status_shows_the_failed_test_of_a_model_without_days(lab, capsys):
    lab.load(last="2024-01-02")
    lab.batched("a")
    lab.model("mart", f"select amount from {ref('a')}", columns={"amount": ["unique"]})
    assert lab.run("2024-01-03").failed == ["mart.test"]
    with lab.session() as session:
        run = open_run(session, options.request({"as_of": "2024-01-03"}), session.project.nodes)
        report, page = reports.status(run), reports.page(run)
    assert report["other_failures"] == [{"model": "mart", "test": "unique_mart_amount", "label": "unique on amount"}]
    assert len(page["models"]) == 2
    show_status.status(report)
    assert "failed: the test unique on amount of mart." in capsys.readouterr().out
