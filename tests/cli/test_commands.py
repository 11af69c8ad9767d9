"""The command line through real processes. The tests that only read share one project."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from metadag.sandbox.postgres import free_port
from support.database import Database
from support.lab import COPY, RAW, Lab, ref
from support.scheduler import until
from support.terminal import COMMAND, PATIENCE, environment, metadag

AS_OF = ("--as-of", "2024-01-11")
COLOUR = re.compile(r"\x1b\[(\d+;)*(3[0-7]|9[0-7])m")


@pytest.fixture(scope="module")
def broken(postgres, tmp_path_factory):
    """A project whose first run met a duplicate on the sixth day, and how that run ended."""
    Database(postgres, "postgres").run("create database commands")
    lab = Lab(tmp_path_factory.mktemp("commands"), Database(postgres, "commands"))
    lab.batched("clean", columns={"id": ["unique"]}, meta={"testing": {"days_max": 3}}, days_max=5)
    lab.batched("daily", reads=ref("clean"))
    lab.model("mart", f"select * from {ref('clean')}")
    lab.batched("other", start_date="2024-01-08")
    lab.load(last="2024-01-02")
    lab.load(first="2024-01-04")
    lab.load("2024-01-06", "2024-01-06")
    return lab, metadag(lab.folder, "run", *AS_OF)


@pytest.fixture
def project(broken):
    return broken[0].folder


def test_a_duplicate_fails_the_run_and_the_summary_says_why(broken):
    _, done = broken

    assert done.returncode == 1
    assert "Failed: clean.test\n  The test unique on id failed on clean for 2024-01-06" in done.stdout
    assert "Not run, behind a failure: mart_run" in done.stdout
    assert re.search(r"✓ clean +batch 2/2 2024-01-\d\d\.\.2024-01-\d\d", done.stderr)
    assert re.search(r"✗ clean +test failed", done.stderr)
    assert [line for line in done.stderr.splitlines() if line[0] not in "✓✗!"] == []


def test_verbose_adds_the_logs_and_leaves_json_alone(project):
    done = metadag(project, "run", *AS_OF, "-s", "clean", "--verbose", "--json")

    assert done.returncode == 1
    (failed,) = [task for task in json.loads(done.stdout)["tasks"] if task["state"] == "failed"]
    assert failed["task"] == "clean.test"
    assert "unique on id" in failed["cause"]
    assert "Testing unique on id of clean" in done.stderr
    assert "incremental model analytics.clean" in done.stderr


def test_status_draws_the_days_and_names_the_causes(project):
    done = metadag(project, "status", *AS_OF)

    assert (done.returncode, done.stderr) == (0, "")
    assert {"clean  ■■o■■X■■■■", "daily  ■■o■■!■■■■", "other         ■■■"} <= set(done.stdout.splitlines())
    assert re.search(r"daily +2024-01-06 +missing +blocked: the test unique on id of clean failed", done.stdout)
    assert "\x1b" not in done.stdout


def test_select_takes_several_words_as_dbt_does(project):
    done = metadag(project, "status", "-s", "other", "daily", *AS_OF, "--json")

    models = {model["model"]: model["ranges"] for model in json.loads(done.stdout)["models"]}
    assert models.keys() == {"other", "daily"}
    assert [(days["first"], days["last"], days["state"]) for days in models["other"]] == [
        ("2024-01-08", "2024-01-10", "passed")
    ]


def test_plan_and_the_summary_of_a_run_name_what_is_left_out(project):
    asked = (*AS_OF, "-s", "other", "daly", "--start-date", "2024-01-07", "--end-date", "2024-01-08")
    said = [
        "Left out: the selector 'daly': it matches no model, seed, snapshot or source. Did you mean daily?",
        "Left out: 2024-01-07..2024-01-07 of other: before the model's start_date.",
    ]

    plan, data, run = (metadag(project, *command, *asked) for command in (["plan"], ["plan", "--json"], ["run"]))

    for done in (plan, run):
        assert (done.returncode, [line for line in done.stdout.splitlines() if "Left out" in line]) == (0, said)
    assert [line for line in run.stderr.splitlines() if "Left out" in line] == [f"! {line}" for line in said]
    assert [(part["selector"], part["model"], part["first"]) for part in json.loads(data.stdout)["left_out"]] == [
        ("daly", None, None),
        (None, "other", "2024-01-07"),
    ]


@pytest.mark.parametrize("arguments", [["status", "-s", "other", "daly"], ["check", "-s", "daly"]])
def test_status_and_check_name_a_selector_that_matches_nothing(project, arguments):
    done = metadag(project, *arguments, "--json")

    assert (done.returncode, bool(json.loads(done.stdout))) == (0, True)
    assert "Left out: the selector 'daly'" in done.stderr


def test_init_names_a_yaml_file_with_an_impossible_date(tmp_path):
    (tmp_path / "dbt_project.yml").write_text("name: p\nvars: {since: 2024-13-45}")

    done = metadag(tmp_path, "init")

    (line,) = done.stderr.splitlines()
    assert (done.returncode, "dbt_project.yml is not valid YAML" in line) == (2, True)


def test_plan_gives_reasons_and_writes_nothing(broken):
    lab, _ = broken
    events = lab.db.value("select count(*) from analytics.metadag_ledger")

    table, data = metadag(lab.folder, "plan", *AS_OF), metadag(lab.folder, "plan", *AS_OF, "--json")

    assert re.search(r"clean +2024-01-06 +failed +a test failed on it", table.stdout)
    batches = {model["model"]: model["batches"] for model in json.loads(data.stdout)["models"]}
    assert batches["daily"] == [{"first": "2024-01-06", "last": "2024-01-06", "reason": "missing"}]
    assert lab.db.value("select count(*) from analytics.metadag_ledger") == events


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_it_says_no(project, no_color):
    ours, theirs = pty.openpty()
    env = environment(TERM="xterm", NO_COLOR=no_color)
    with subprocess.Popen([COMMAND, "status", *AS_OF], cwd=project, env=env, stdout=theirs):
        os.close(theirs)
        shown = b""
        # Linux reports the end of a terminal as an error.
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)

    assert b"unique" in shown
    assert bool(COLOUR.search(shown.decode())) == (not no_color)


def test_help_imports_neither_airflow_nor_dbt(tmp_path):
    done = subprocess.run([sys.executable, "-X", "importtime", COMMAND, "--help"], capture_output=True, text=True)

    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"airflow", "dbt", "cosmos", "pydantic"}
    for command in ("run", "plan", "status", "check", "init", "demo"):
        assert re.search(rf"^\W+{command} ", done.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        (["run", "--start-date", "2024-01-05", "--end-date", "2024-01-02"], "--end-date 2024-01-02 is before"),
        (["plan", "--date", "01/02/2024"], "Write it as YYYY-MM-DD"),
        (["run", "--date", "2019-01-01"], "Choose among the days that are due"),
        (["plan", "--vars", "[1]"], "Write it like"),
        (["run", "--vars", "{e: 2024-13-45}"], "in quotes"),
        (["status", "-s", "nothing"], "matches no model"),
        (["status", "--project-dir", "models"], "Give the dbt project's folder"),
        (["status", "--html", "nowhere/days.html"], "a writable folder"),
        (["check", "--manifest", "absent.json"], "dbt parse"),
    ],
)
def test_bad_input_gets_one_line_with_the_mend(project, arguments, mend):
    done = metadag(project, *arguments, "--json")

    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert mend in line


def test_bad_meta_is_a_finding_for_check_and_bad_input_for_run(tmp_path, db):
    lab = Lab(tmp_path, db)
    lab.batched("clean", day_max=5)

    check, run = metadag(tmp_path, "check", "--json"), metadag(tmp_path, "run")

    (problem,) = json.loads(check.stdout)["problems"]
    assert (check.returncode, problem["code"], problem["model"]) == (1, "unknown-key", "clean")
    assert run.returncode == 2
    assert problem["message"] in run.stderr
    assert len(run.stderr.splitlines()) == 2


def test_an_unreachable_database_gets_one_line_without_the_password(tmp_path, db):
    lab = Lab(tmp_path, db)
    lab.batched("clean")
    output = db.output() | {"port": free_port(), "retries": 0}
    lab.write("profiles.yml", {"lab": {"target": "dev", "outputs": {"dev": output}}})

    done = metadag(tmp_path, "run")

    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "Check that it is up" in line
    assert db.server.password not in line


def test_ctrl_c_stops_the_query_and_the_run_and_the_next_run_finishes(tmp_path, db):
    lab = Lab(tmp_path / "lab", db)
    db.run("create table raw.pause as select 3600 as seconds")
    lab.batched("first")
    lab.batched("slow", sql=COPY.format(f"{ref('first')}, (select pg_sleep(seconds) from raw.pause) as pause"))
    lab.batched("last", sql=f"-- depends_on: {ref('slow')}\n{COPY.format(RAW)}", meta={"wait_for_tests": "none"})
    lab.load()
    (scratch := tmp_path / "scratch").mkdir()
    sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"

    with subprocess.Popen(
        [COMMAND, "run", *AS_OF],
        cwd=lab.folder,
        env=environment(TMPDIR=str(scratch)),
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job would pass on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        until(lambda: db.value(sleeping) or running.poll() is not None, "the slow batch")
        running.send_signal(signal.SIGINT)
        said = running.communicate(timeout=PATIENCE)[1]

    assert running.returncode == 130
    assert said.endswith("the next run does the rest.\n")
    assert db.value(sleeping) == 0
    assert not list(scratch.glob("metadag*"))
    db.run("update raw.pause set seconds = 0")
    again = metadag(lab.folder, "run", *AS_OF)
    assert again.returncode == 0
    assert lab.rows("slow") == lab.rows("last") == lab.source_rows
