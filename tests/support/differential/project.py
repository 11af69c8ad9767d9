"""What varies in a project, and the dbt files that it comes to.

raw.feed ─▶ events ─▶ enriched ─▶ totals ─▶ balance     `events`, `totals` and `balance` are batched.
raw.kinds ───────────────┘ └────▶ mart                  Readers may also read `events` directly.
"""

from dataclasses import dataclass, replace
from datetime import date

import yaml


@dataclass(frozen=True)
class Batched:
    name: str
    parent: str
    zone: str
    grain: str
    days_max: int
    strategy: str = "replace_window"
    key: tuple = ()
    lookback: int = 0
    extra_days: int = 0
    """It reads and writes this many days before its window too."""
    keeps_undated: bool = False
    """Its filter lets rows with no date through."""
    says_ordered: bool = False


@dataclass(frozen=True)
class Whole:
    name: str
    parent: str
    materialized: str


@dataclass(frozen=True)
class Check:
    """A dbt test: the column is not NULL or, with a limit, not above that."""

    name: str
    model: str
    column: str
    limit: int | None = None
    form: str = "windowed"
    """`windowed`, `generic` or `singular`."""


@dataclass(frozen=True)
class Project:
    start: date
    session_zone: str
    column: str
    """The date column, as meta spells it."""
    column_type: str
    watched: bool
    keys_cross_days: bool
    models: tuple
    """Parents first."""
    checks: tuple
    tested_days: int | None
    """`testing.days_max`, of every model that has tests."""

    @property
    def at(self):
        """The date column, as SQL spells it."""
        return '"' + self.column.strip('"') + '"'

    @property
    def batched(self):
        return [model for model in self.models if isinstance(model, Batched)]

    def model(self, name):
        return next((model for model in self.models if model.name == name), None)

    def check(self, name):
        return next((check for check in self.checks if check.name == name), None)

    def changed(self, names, **changes):
        return replace(self, models=tuple(replace(m, **changes) if m.name in names else m for m in self.models))

    def without(self, name):
        return replace(self, checks=tuple(check for check in self.checks if check.name != name))

    def readers(self, name):
        """The models that store what they read of this one, directly or through a view."""
        found = []
        for child in (model for model in self.models if model.parent == name):
            is_view = isinstance(child, Whole) and child.materialized == "view"
            found += self.readers(child.name) if is_view else [child.name]
        return found


@dataclass(frozen=True)
class Window:
    """A batch's days, as SQL."""

    condition: str
    start: str
    end: str


def model_sql(project, model, window=None, witness=False):
    """With `witness`, the model notes each row that it reads in `witness.reads`."""
    at, rows = project.at, "true"
    parent = "{{ source('raw', 'feed') }}" if model.parent == "feed" else f"{{{{ ref('{model.parent}') }}}}"
    if isinstance(model, Batched) and model.strategy != "microbatch":
        rows = window.condition
        if model.extra_days:
            rows = f"{at} >= {window.start} - interval '{24 * model.extra_days} hours' and {at} < {window.end}"
        if model.keeps_undated:
            rows = f"({rows}) or {at} is null"
    label = "label" if model.parent == "enriched" else "null"
    is_view = isinstance(model, Whole) and model.materialized == "view"
    noted = f", witness.note('{model.name}', id, amount, {label})" if witness and not is_view else ""
    return f"with input as (select *{noted} from {parent} where {rows})\n{_select(project, model, window, label)}\n"


def _select(project, model, window, label):
    at = project.at
    if model.name == "events" and model.key:
        key = ", ".join(model.key)
        return (
            f"select distinct on ({key}) id, entity, {at}, kind, amount from input order by {key}, {at} desc, id desc"
        )
    if model.name == "events":
        return f"select id, entity, {at}, kind, amount from input"
    if model.name == "enriched":
        return f"select id, {at}, amount, label from input left join {{{{ source('raw', 'kinds') }}}} using (kind)"
    sums = f"count(*) as n, cast(sum(amount) as int) as amount, min({label}) as label"
    if model.name == "totals":
        return f"select min(id) as id, {at}, {sums} from input group by {at}"
    if model.name == "mart":
        return f"select id % 3 as bucket, {sums} from input group by 1"
    return (
        f"select {at}, sum(amount) over (order by {at})\n"
        "{% if is_incremental() %}\n"
        f"+ coalesce((select balance from {{{{ this }}}} where {at} < {window.start} order by {at} desc limit 1), 0)\n"
        "{% endif %}\n"
        "as balance from input"
    )


def dbt_config(project, model):
    """The model's config, but for its meta."""
    if isinstance(model, Whole):
        return {"materialized": model.materialized}
    config = {"materialized": "incremental", "incremental_strategy": model.strategy}
    if model.key:
        config["unique_key"] = list(model.key) if len(model.key) > 1 else model.key[0]
    if model.strategy == "microbatch":
        config |= {"event_time": project.at, "begin": str(project.start)}
        config |= {"batch_size": model.grain, "lookback": model.lookback}
    return config


def source(project, meta=None):
    feed = {"name": "feed", "config": {"event_time": project.at, "meta": meta or {}}}
    return {"name": "raw", "tables": [feed, {"name": "kinds"}]}


def files_for_metadag(project, before_publish=False):
    """`{path: text}` of the models and tests, as a user of metadag would write them."""
    bounds = (f"{{{{ metadag.window_{bound}('{project.column_type}') }}}}" for bound in ("start", "end"))
    window = Window("{{ metadag.incremental_date_condition() }}", *bounds)
    watch = {"incrementality": {"date_column": project.column, "loaded_at_column": "loaded_at"}}
    files = {"models/sources.yml": yaml.safe_dump({"sources": [source(project, project.watched and watch)]})}
    for model in project.models:
        checks = [check for check in project.checks if check.model == model.name]
        meta = {"incrementality": _incrementality(project, model)} if isinstance(model, Batched) else {}
        if checks and project.tested_days:
            meta["testing"] = {"days_max": project.tested_days, "date_column": project.column}
        if checks and before_publish and (isinstance(model, Batched) or model.materialized == "table"):
            meta.setdefault("testing", {})["before_publish"] = True
        columns = {}
        for check in checks:
            files |= _test_files(check)
            if check.form != "singular":
                columns.setdefault(check.column, []).append(_test_entry(check))
        described = {
            "name": model.name,
            "config": {**dbt_config(project, model), "meta": meta},
            "columns": [{"name": column, "data_tests": tests} for column, tests in columns.items()],
        }
        files[f"models/{model.name}.sql"] = model_sql(project, model, window, witness=True)
        files[f"models/{model.name}.yml"] = yaml.safe_dump({"models": [described]})
    return files


def _incrementality(project, model):
    meta = {"days_max": model.days_max}
    if model.grain == "hour" or model.days_max > 28:
        # Most of its units are empty, and each gap between them would be a batch in every run.
        meta["retry_empty_days"] = 0
    if model.strategy != "microbatch":
        meta |= {"start_date": str(project.start), "date_column": project.column, "lookback": model.lookback}
        meta |= {"timezone": model.zone, "grain": model.grain}
    return meta | ({"ordered": True} if model.says_ordered else {})


def _test_entry(check):
    if check.limit is None:
        return {"not_null": {"name": check.name}}
    return {"within_limit": {"name": check.name, "config": {"meta": {"windowed": check.form == "windowed"}}}}


def _test_files(check):
    """The limit stands in the test's SQL, so that a stricter test keeps its id."""
    if check.limit is None:
        return {}
    if check.form == "singular":
        sql = f"select * from {{{{ ref('{check.model}') }}}} where {check.column} > {check.limit}"
        return {f"tests/{check.name}.sql": sql}
    sql = f"select * from {{{{ model }}}} where {{{{ column_name }}}} > {check.limit}"
    return {"tests/generic/within_limit.sql": f"{{% test within_limit(model, column_name) %}}{sql}{{% endtest %}}"}


def write_files(folder, files):
    """Leaves exactly these models and tests in the folder, and touches no file that is right already."""
    for file in (*folder.glob("models/*"), *folder.glob("tests/**/*.sql")):
        if file.relative_to(folder).as_posix() not in files:
            file.unlink()
    for path, text in files.items():
        file = folder / path
        if not file.exists() or file.read_text() != text:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
