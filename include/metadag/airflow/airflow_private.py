"""Every use of Airflow's internals."""

from datetime import datetime
from typing import Any

from airflow.configuration import conf
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import DataInterval, TimeRestriction
from pendulum import instance


def most_mapped_tasks() -> int:
    return int(conf.getint("core", "max_map_length"))


def previous_firing(dag: Any, moment: datetime) -> datetime | None:
    """None for a timetable that cannot tell."""
    timetable = coerce_to_core_timetable(dag.timetable)
    parts = [part for part in getattr(timetable, "_timetables", [timetable]) if hasattr(part, "_get_prev")]
    # Asset-or-time schedules wrap the timetable that has the times.
    parts += [inner for inner in [getattr(timetable, "timetable", None)] if hasattr(inner, "_get_prev")]
    return max((part._get_prev(instance(moment)) for part in parts), default=None)


def next_firing(dag: Any, start: datetime, end: datetime) -> datetime | None:
    """When the run after the one with this interval is due."""
    info = coerce_to_core_timetable(dag.timetable).next_dagrun_info(
        last_automated_data_interval=DataInterval(instance(start), instance(end)),
        restriction=TimeRestriction(instance(start), dag.end_date, catchup=True),
    )
    return info.run_after if info else None
