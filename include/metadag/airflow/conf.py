"""From an Airflow run to a Request, and the trigger form."""

import time
from datetime import timedelta
from typing import Any

from airflow.sdk import Param

from metadag.airflow.airflow_private import next_firing, previous_firing
from metadag.errors import InputError
from metadag.planning.request import Conf, Request, read_conf

_SECTIONS = {"Days to build (none: whatever is due)": ("date", "start_date", "end_date", "days_max")}


def trigger_form() -> dict[str, Param]:
    """Types are loose on purpose: `read_conf` takes more spellings than a JSON schema, and explains its refusals."""
    form = {}
    for name, field in Conf.model_fields.items():
        section = next((title for title, names in _SECTIONS.items() if name in names), "How to run")
        if name == "full_refresh":
            kinds = ["boolean", "string", "null"]
        else:
            kinds = ["string", "array" if name == "select" else "integer", "null"]
        form[name] = Param(field.default, field.description, type=kinds, section=section)
    return form


def read_request(context: Any, shadowed: frozenset[str]) -> Request:
    """`shadowed` are conf keys that the surrounding DAG declared as params of its own, and so are not ours."""
    run, dag = context["dag_run"], context["dag"]
    backfill = run.run_type == "backfill"
    typed = {key: value for key, value in (run.conf or {}).items() if key not in shadowed}
    conf = read_conf(typed, dag.params.keys(), backfill)
    clock, asked_at, interval, historical = time.time(), run.run_after, None, False
    if (backfill or run.run_type == "scheduled") and run.data_interval_end:
        start, asked_at = run.data_interval_start, run.data_interval_end
        # A cron string gives an interval of no length. Its run stands for the time since the firing before.
        since = start if start < asked_at else previous_firing(dag, asked_at)
        if since == asked_at:
            # A firing in the hour that the clocks skip is given as its own predecessor.
            since = previous_firing(dag, asked_at - timedelta(seconds=1))
        interval = (int(since.timestamp()), int(asked_at.timestamp())) if since else None
        following = next_firing(dag, start, asked_at)
        historical = backfill or bool(following and following.timestamp() <= clock)
    if backfill and not interval:
        raise InputError("This DAG's timetable gives a backfill run no interval. Trigger a run with dates instead.")
    return Request(
        run=f"{run.dag_id}/{run.run_id}",
        asked_at=int(asked_at.timestamp()),
        clock=int(clock),
        conf=conf,
        interval=interval,
        backfill=backfill,
        historical=historical,
        clears=run.clear_number or 0,
    )
