"""Plain dbt, in a project of its own that has neither metadag's macros nor its meta. Days come from `zoneinfo`."""

from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import yaml
from dbt.cli.main import dbtRunner

from support.differential.project import Batched, Window, dbt_config, model_sql, source, write_files

ABOVE = """{% test above(model, column_name, most) %}
select * from {{ model }} where {{ column_name }} > {{ most }}
{% endtest %}"""
QUIET = ["--log-level=none", "--log-level-file=none", "--no-send-anonymous-usage-stats", "--no-write-json"]


class Oracle:
    def __init__(self, folder, db, schema="plain"):
        self._folder, self._db, self.schema = folder, db, schema

    def build(self, project, first, today, judged=None, only=()):
        """Builds the days from `first` that are due `today`, as one batch, and returns the rows that fail a test.

        `judged` maps a check to a filter on `witness.reads`. The result maps it to its failing rows, if it has any.
        `only` names the models to build, instead of all.
        """
        judged = judged or {}
        files = {
            "dbt_project.yml": yaml.safe_dump({"name": "plain", "profile": "plain"}),
            "profiles.yml": yaml.safe_dump({"plain": {"target": "t", "outputs": {"t": self._db.output(self.schema)}}}),
            "tests/generic/above.sql": ABOVE,
        }
        models, flags = [], [f"--select={name}" for name in only]
        for model in project.models:
            config, window = dbt_config(project, model), None
            if isinstance(model, Batched):
                window = _window(project, model, first, today)
                if model.strategy == "replace_window":
                    config["incremental_strategy"] = "append"
                if model.strategy == "microbatch":
                    flags += [f"--event-time-start={first}", f"--event-time-end={today}"]
            files[f"models/{model.name}.sql"] = model_sql(project, model, window)
            models.append({"name": model.name, "config": config})
        names = {f"check_{number}": check for number, check in enumerate(judged)}
        reads = {"name": "reads", "data_tests": [_test(name, check, judged[check]) for name, check in names.items()]}
        sources = [source(project), {"name": "witness", "tables": [reads]}]
        files["models/properties.yml"] = yaml.safe_dump({"models": models, "sources": sources})
        write_files(self._folder, files)

        folders = [f"--project-dir={self._folder}", f"--profiles-dir={self._folder}"]
        outcome = dbtRunner().invoke(["build", *flags, *folders, *QUIET, "--no-partial-parse"])
        if outcome.exception:
            raise outcome.exception
        results = {result.node.name: result for result in outcome.result.results}
        broken = {name: r.message for name, r in results.items() if r.status not in ("success", "pass", "fail")}
        if broken or results.keys() != {*names, *(only or (model.name for model in project.models))}:
            raise RuntimeError(f"Plain dbt ran {list(results)}, and broke on {broken}.")
        return {
            check: self._db.run(
                f"select distinct run, reader, id from {results[name].node.relation_name} order by 1, 2, 3"
            )
            for name, check in names.items()
            if results[name].status == "fail"
        }


def _test(name, check, where):
    arguments = {"column_name": check.column} | ({} if check.limit is None else {"most": check.limit})
    test = {"name": name, "arguments": arguments, "config": {"where": where, "store_failures": True}}
    return {"not_null" if check.limit is None else "above": test}


def _window(project, model, first, today):
    start = _midnight(first, model) if first == project.start else _due_end(project, model, first)
    start, end = (_literal(project, model, at) for at in (start, _due_end(project, model, today)))
    return Window(f"{project.at} >= {start} and {project.at} < {end}", start, end)


def _midnight(day, model):
    return datetime.combine(day, time(0), ZoneInfo(model.zone)).astimezone(UTC)


def _due_end(project, model, today):
    """The end of the last unit that is over, both in the model and in the batched models above it."""
    parent = project.model(model.parent)
    if not isinstance(model, Batched):
        return _due_end(project, parent, today)
    end = min(_midnight(today, model), _due_end(project, parent, today)) if parent else _midnight(today, model)
    floor = {"hour": {}, "day": {"hour": 0}, "month": {"hour": 0, "day": 1}}[model.grain]
    return end.astimezone(ZoneInfo(model.zone)).replace(minute=0, **floor).astimezone(UTC)


def _literal(project, model, instant):
    if project.column_type == "timestamptz":
        return f"timestamptz '{instant}'"
    return f"timestamp '{instant.astimezone(ZoneInfo(model.zone)).replace(tzinfo=None)}'"
