"""Lives a history through metadag, and finds where the outcome is not plain dbt's.

Every model notes the rows that it reads in `witness.reads`, in the transaction that writes it. So a bad row that
flowed is on record, with its run, even when a later batch has overwritten it.
"""

import random
import re
from collections import Counter
from contextlib import closing
from dataclasses import replace
from enum import Enum

import yaml

from support.differential.driver import Driver
from support.differential.history import PERIODS, Edit, Sql
from support.differential.oracle import Oracle
from support.differential.project import files_for_metadag, write_files
from support.differential.thrift import thrifty_dbt
from support.lab import REPO, SHIM

WITNESS = """
    create schema witness;
    create table witness.run as select 0 as run;
    create table witness.reads (run int, reader text, id int, amount int, label text, batch bigint);
    create function witness.note(text, int, int, text) returns boolean volatile language sql as
        'insert into witness.reads select run, $1, $2, $3, $4, txid_current() from witness.run returning true';
"""
LEFT_IN = "left in "


class Fault(Enum):
    DIFFERS = "A table is not what plain dbt builds"
    FLOWED = "A row that fails a test reached a reader"
    UNNOTICED = "A green routine run left a row that fails a test"
    FAILED = "A task failed for no cause in the history"
    NOT_REFUSED = "A run was not refused with the model and the key"
    REBUILT = "Rows were built again without need"


def load_source(db, history):
    project = history.project
    db.run(f"alter database {db.name} set timezone = '{project.session_zone}'")
    db.run(
        f"""create schema raw;
        create table raw.feed
            (id int, entity int, {project.at} {project.column_type}, kind int, amount int, loaded_at timestamptz);
        create table raw.kinds as select kind, 'kind ' || kind as label from generate_series(-1, {PERIODS}) as kind;
        {history.first_load};
        {WITNESS}"""
    )


def tables(db, schema, project):
    """Each model's rows, as text and with their counts."""
    found = {}
    for model in project.models:
        exists = db.value("select to_regclass(%s) is not null", f"{schema}.{model.name}")
        rows = db.run(f"select t::text from {schema}.{model.name} as t") if exists else [("no such table",)]
        found[model.name] = Counter(row for (row,) in rows)
    return found


class Trial:
    def __init__(self, history, folder, db, before_publish=False):
        self._before_publish = before_publish
        self.history, self._folder, self._db = history, folder, db
        self.findings = []
        """`(fault, detail)`."""
        self._project, self._diary = history.project, []
        self._projects, self._tables = {}, {}
        """As they were in each run, and after it."""

    @property
    def faults(self):
        return {fault for fault, _ in self.findings}

    def live(self):
        load_source(self._db, self.history)
        try:
            with thrifty_dbt():
                self._take_steps()
                self._ask_plain_dbt()
        except Exception as error:
            error.add_note(str(self))
            raise
        return self

    def _take_steps(self):
        folder = self._folder / "metadag"
        scaffold = {
            "dbt_project.yml": yaml.safe_dump({"name": "lab", "profile": "lab"}),
            "profiles.yml": yaml.safe_dump({"lab": {"target": "dev", "outputs": {"dev": self._db.output()}}}),
            "packages.yml": yaml.safe_dump({"packages": [{"local": str(REPO / "dbt" / "metadag")}]}),
            "macros/shim.sql": SHIM,
        }
        write_files(folder, scaffold | files_for_metadag(self._project, self._before_publish))
        (folder / "dbt_packages").mkdir()
        (folder / "dbt_packages" / "metadag").symlink_to(REPO / "dbt" / "metadag")
        with closing(Driver(folder, random.Random(self.history.seed).shuffle)) as driver:
            for step in self.history.steps:
                if isinstance(step, Sql):
                    self._diary.append(step.text)
                    self._db.run(step.text)
                elif isinstance(step, Edit):
                    self._diary.append(f"edit: {step.what}")
                    driver.close()
                    self._project = step.project
                    write_files(folder, files_for_metadag(step.project, self._before_publish))
                else:
                    self._run(driver, step)

    def _run(self, driver, run):
        number = len(self._projects) + 1
        self._projects[number] = self._project
        self._db.run("update witness.run set run = %s", number)
        self._diary.append(f"run {number}: {run.conf}")
        batches, errors = driver.run(run.conf)
        self._diary += [f"    {line}" for line in (*batches, *(f"FAILED: {message}" for _, message in errors))]
        self._judge_errors(number, run, errors)
        self._judge_rebuilds(number, run)
        if run.is_routine and not errors:
            for model in {check.model for check in self._project.checks}:
                label = "label" if model == "enriched" else "null"
                self._db.run(f"select witness.note('{LEFT_IN}{model}', id, amount, {label}) from analytics.{model}")
        if number >= len(self.history.runs) - 1:
            self._tables[number] = tables(self._db, "analytics", self._project)

    def _judge_errors(self, number, run, errors):
        def names(message, *words):
            return any(re.search(rf"\b{word}\b", message) for word in words)

        refusal, is_refused = run.refusal, False
        has_dates = run.conf.keys() & {"date", "start_date"}
        for is_from_gate, message in errors:
            if refusal and names(message, *refusal.models) and names(message, refusal.key):
                is_refused = True
            elif not (is_from_gate and (run.tests_may_fail or (has_dates and "is waiting" in message))):
                self.findings.append((Fault.FAILED, f"run {number}: {message}"))
        if refusal and not is_refused:
            self.findings.append((Fault.NOT_REFUSED, f"run {number}: {refusal}"))

    def _judge_rebuilds(self, number, run):
        events = self._project.model("events")
        if self._project.keys_cross_days or events.extra_days:
            return
        reads = self._db.run(
            "select id, count(distinct batch) filter (where run = %s), min(run) from witness.reads "
            "where reader = 'events' group by id having max(run) = %s order by id",
            *(number, number),
        )
        needed = None if events.lookback else run.may_read_again
        needless = [
            id
            for id, times, first in reads
            if times > 1 or (first < number and needed is not None and id not in needed)
        ]
        if needless:
            self.findings.append((Fault.REBUILT, f"run {number}: events read the ids {needless} again"))

    def _ask_plain_dbt(self):
        runs = {}
        for number, project in self._projects.items():
            for check in project.checks:
                runs.setdefault(replace(check, form="generic"), []).append(str(number))
        judged = {}
        for check, numbers in runs.items():
            readers = ", ".join(f"'{name}'" for name in (*self._project.readers(check.model), LEFT_IN + check.model))
            judged[check] = f"run in ({', '.join(numbers)}) and reader in ({readers})"
        oracle = Oracle(self._folder / "plain", self._db)
        for check, rows in oracle.build(self._project, self._project.start, self.history.today, judged).items():
            for number, reader, id in rows:
                fault = Fault.UNNOTICED if reader.startswith(LEFT_IN) else Fault.FLOWED
                self.findings.append((fault, f"run {number}: {reader}, id {id}, test {check.name} on {check.model}"))
        for name, wanted in tables(self._db, oracle.schema, self._project).items():
            if not wanted:
                raise RuntimeError(f"Plain dbt left {name} empty, so there is nothing to compare.")
            for number, found in self._tables.items():
                if found[name] != wanted:
                    lacks, has = sorted((wanted - found[name]).elements()), sorted((found[name] - wanted).elements())
                    self.findings.append((Fault.DIFFERS, f"after run {number}: {name} lacks {lacks} and has {has}"))
                    break

    def __str__(self):
        history, project = self.history, self.history.project
        settings = {key: value for key, value in vars(project).items() if key not in ("models", "checks")}
        rows = [row for row in history.rows if row.kind <= history.periods_built]
        sections = {
            f"Seed {history.seed}": [f"{fault.value}: {detail}" for fault, detail in self.findings],
            f"Project, in {self._folder}": [
                ", ".join(f"{key}={value}" for key, value in settings.items()),
                *project.models,
                *project.checks,
            ],
            "raw.feed (id, entity, date, kind, amount)": ["  ".join(map(str, vars(row).values())) for row in rows],
            f"History ({', '.join(history.episodes)})": self._diary,
        }
        return "\n".join(f"{title}:\n" + "".join(f"  {line}\n" for line in lines) for title, lines in sections.items())
