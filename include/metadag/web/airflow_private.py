"""Every use of the API server's internals: who may do what, and what tasks have published."""

from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import get_user, requires_access_dag
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import and_, func, select

from metadag.execution.calendar import XCOM_KEY

__all__ = ["get_user", "is_paused", "may_read_dag", "publications", "published_dags"]

may_read_dag = requires_access_dag("GET")


def published_dags(user: Any) -> list[str]:
    """Those that the user may read."""
    has_published = select(XComModel.key).where(XComModel.key == XCOM_KEY, XComModel.dag_id == DagModel.dag_id)
    with create_session() as session:
        found = set(session.scalars(select(DagModel.dag_id).where(~DagModel.is_stale, has_published.exists())))
    return sorted(found & get_auth_manager().get_authorized_dag_ids(user=user))


def is_paused(dag_id: str) -> bool:
    with create_session() as session:
        return bool(session.scalar(select(DagModel.is_paused).where(DagModel.dag_id == dag_id)))


def publications(dag_id: str, task_id: str | None = None) -> list[tuple[str, Any]]:
    """The newest of each task that the DAG's latest run has."""
    latest_run = select(DagRun.run_id).where(DagRun.dag_id == dag_id).order_by(DagRun.id.desc()).limit(1)
    tasks = select(TaskInstance.task_id).where(
        TaskInstance.dag_id == dag_id, TaskInstance.run_id == latest_run.scalar_subquery()
    )
    ours = and_(XComModel.key == XCOM_KEY, XComModel.dag_id == dag_id)
    newest = (
        select(XComModel.task_id, func.max(XComModel.timestamp).label("timestamp"))
        .where(ours, XComModel.task_id == task_id if task_id else XComModel.task_id.in_(tasks))
        .group_by(XComModel.task_id)
        .subquery()
    )
    query = select(XComModel.task_id, XComModel.value).join(
        newest, and_(ours, XComModel.task_id == newest.c.task_id, XComModel.timestamp == newest.c.timestamp)
    )
    with create_session() as session:
        return [(task, value) for task, value in session.execute(query)]
