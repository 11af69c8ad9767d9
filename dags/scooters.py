"""An Airflow DAG for the scooters project: events are cleaned, tested and summed up day by day."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cosmos import ProfileConfig, ProjectConfig
from cosmos.profiles import PostgresUserPasswordProfileMapping

from metadag import MetaDag

PROJECT = Path(os.environ.get("METADAG_DBT_DIR") or Path(__file__).resolve().parents[1] / "dbt", "scooters")

dag = MetaDag(
    dag_id="scooters",
    project_config=ProjectConfig(PROJECT, manifest_path=PROJECT / "target" / "manifest.json"),
    profile_config=ProfileConfig(
        profile_name="scooters",
        target_name="postgres",
        profile_mapping=PostgresUserPasswordProfileMapping("warehouse", profile_args={"schema": "scooters"}),
    ),
    operator_args={"pool": "warehouse"},
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    schedule="@daily",
    start_date=datetime(2023, 6, 1, tzinfo=UTC),
    # One run builds every missing day, so there is nothing to catch up on.
    catchup=False,
    tags=["dbt", "example"],
    doc_md=__doc__,
)
