"""An Airflow DAG for the shop project: orders, payments and web sessions, with snapshots and unit tests."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cosmos import ProfileConfig, ProjectConfig
from cosmos.profiles import PostgresUserPasswordProfileMapping

from metadag import MetaDag

PROJECT = Path(os.environ.get("METADAG_DBT_DIR") or Path(__file__).resolve().parents[1] / "dbt", "shop")

dag = MetaDag(
    dag_id="shop",
    project_config=ProjectConfig(PROJECT, manifest_path=PROJECT / "target" / "manifest.json"),
    profile_config=ProfileConfig(
        profile_name="shop",
        target_name="postgres",
        profile_mapping=PostgresUserPasswordProfileMapping("warehouse", profile_args={"schema": "shop"}),
    ),
    operator_args={"pool": "warehouse"},
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    schedule="@daily",
    start_date=datetime(2024, 1, 1, tzinfo=UTC),
    # One run builds every missing day, so there is nothing to catch up on.
    catchup=False,
    tags=["dbt", "example"],
    doc_md=__doc__,
)
