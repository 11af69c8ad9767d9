"""A warehouse that the released code left: golden/warehouse.sql, made from project/ by `live`.

The command line must find the same states in it, print the same JSON, and build nothing for the upgrade.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from compatibility.released import GOLDEN, RECORDING, assert_as_released, fields_of, released
from support.database import Database
from support.lab import Lab
from support.terminal import metadag

TODAY = ("--as-of", "2024-01-27")
BATCHED = ("hourly", "merged", "clean", "rolling", "running_total", "capped")


def new_lab(postgres, folder):
    Database(postgres, "postgres").run(f"create database {folder.name}")
    lab = Lab(folder, Database(postgres, folder.name))
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    return lab


def live(lab):
    """The history behind the stored warehouse."""

    def run(as_of, *flags, exit_code=0):
        done = metadag(lab.folder, "run", "--as-of", as_of, *flags)
        assert done.returncode == exit_code, done.stdout + done.stderr

    def click(first, last):
        lab.db.run(
            "insert into raw.clicks select extract(epoch from at)::bigint / 3600 %% 1000, at, 1, "
            "at + interval '1 hour' from generate_series(%s::timestamptz, %s::timestamptz, '1 hour') as at",
            *(f"{first} 00:00-05", f"{last} 23:00-05"),
        )

    lab.db.run("create table raw.clicks (id int, clicked_at timestamptz, amount int, loaded_at timestamptz)")
    lab.load(last="2024-01-26")
    click("2024-01-24", "2024-01-24")
    # Enough events for a summary, and a running total whose later days come first.
    run("2024-01-25", "--select", "clean", "--batch-days", "1")
    run("2024-01-25", "--select", "running_total", "--start-date", "2024-01-23")
    run("2024-01-25")

    # A failure that is pinned to the 25th, and one of capped as a whole.
    lab.db.run("update raw.events set amount = null where id = 25")
    click("2024-01-25", "2024-01-25")
    run("2024-01-26", exit_code=1)

    # For the next run: the first is mended, a day is new, and a click comes late on what in UTC is the next day.
    lab.db.run("update raw.events set amount = 2 where id = 25")
    click("2024-01-26", "2024-01-26")
    lab.db.run("insert into raw.clicks values (1000, '2024-01-24 22:30-05', 1, '2024-01-26 12:00-05')")


def dump(db):
    """The schemas and rows as plain SQL."""
    server = db.server
    where = ("-h", server.host, "-p", str(server.port), "-U", server.user, db.name)
    command = [server.binaries / "pg_dump", "--no-owner", "--rows-per-insert=1000", *where]
    text = subprocess.check_output(command, env={"PGPASSWORD": server.password, "PGTZ": "UTC"}, text=True)
    return re.sub(r"(?m)^(--.*|SET .*|SELECT pg_catalog.*|\\.*|)\n", "", text)


@pytest.fixture(scope="module")
def stored(postgres, tmp_path_factory):
    file = GOLDEN / "warehouse.sql"
    if RECORDING:
        lived = new_lab(postgres, tmp_path_factory.mktemp("lived"))
        live(lived)
        file.write_text(dump(lived.db))
    lab = new_lab(postgres, tmp_path_factory.mktemp("upgraded"))
    lab.db.run(f"drop schema raw cascade; {file.read_text()}")
    return lab


@pytest.fixture(scope="module")
def answers(stored):
    """Each command's exit code and JSON. Only the last one writes."""
    found = {}
    for command, flags in (("check", ()), ("status", TODAY), ("plan", TODAY), ("run", TODAY)):
        done = metadag(stored.folder, command, *flags, "--json")
        assert done.stdout, done.stderr
        found[command] = {"exit_code": done.returncode, "output": json.loads(done.stdout)}
    return found


@pytest.mark.parametrize("command", ["status", "plan", "run"])
def test_a_command_answers_as_released(answers, command):
    assert_as_released(command, answers[command])


def test_check_still_passes_and_gives_its_released_warning(answers):
    """It may have learnt to warn of more."""
    new, old = answers["check"], released("check", answers["check"])
    (warning,) = old["output"]["problems"]
    assert new["exit_code"] == old["exit_code"] == 0
    assert fields_of(warning, warning) in [fields_of(warning, problem) for problem in new["output"]["problems"]]


def test_a_routine_run_builds_the_planned_batches_and_writes_no_other_row(stored, answers):
    planned = released("plan")["output"]["models"]
    built = [
        (t["task"], t["batch"]) for t in answers["run"]["output"]["tasks"] if t["batch"] and t["state"] == "success"
    ]
    assert sorted(built) == sorted(
        (f"{m['model']}.run", f"{b['first']}..{b['last']}") for m in planned for b in m["batches"]
    )

    # One transaction loaded the warehouse, and Postgres marks each row with the transaction that wrote it.
    as_loaded = "t.xmin = (select xmin from raw.events limit 1)"
    rows = {
        model: [
            f"{row} {'kept' if is_kept else 'written'}"
            for row, is_kept in stored.db.run(
                f"set timezone = 'UTC'; select t::text, {as_loaded} from analytics.{model} as t order by t"
            )
        ]
        for model in BATCHED
    }
    assert_as_released("rows_after_run", rows)
