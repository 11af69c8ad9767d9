"""The tasks. Each takes the arguments of the Cosmos operator that it stands for, and runs through the ledger."""

import logging
from collections.abc import Sequence
from typing import Any, ClassVar

from airflow.sdk import Asset, AssetAlias, BaseOperator, BaseSensorOperator
from airflow.sdk.exceptions import AirflowFailException

from metadag.airflow import cosmos_private, schedules
from metadag.airflow.airflow_private import SavesFieldsAfterRunning, most_mapped_tasks
from metadag.airflow.duties import Duty
from metadag.airflow.opening import open_task
from metadag.airflow.published import publishing
from metadag.errors import GateError, InputError, MetadagError
from metadag.execution import batches, selection, testing, waiting, whole
from metadag.execution.run import Run
from metadag.project.nodes import Kind, Node

log = logging.getLogger("metadag")

ASSET_ALIAS = "metadag"
_TEMPLATED = ("env", "vars", "dbt_cmd_flags", "full_refresh")


def asset_uri(project: str, model: str) -> str:
    return f"metadag://{project}/{model}"


class Step(SavesFieldsAfterRunning, BaseOperator):
    """Cosmos's operators take ten times as long to construct as Airflow's, so one is made only when the task runs."""

    stands_for: ClassVar[str] = "DbtRunLocalOperator"
    template_fields: Sequence[str] = (*_TEMPLATED, "compiled_sql")
    template_fields_renderers: ClassVar[dict[str, str]] = {"compiled_sql": "sql"}
    ui_color, ui_fgcolor = "#7352BA", "#F4F2FC"
    env = vars = dbt_cmd_flags = full_refresh = compiled_sql = on_warning_callback = None
    stock: Any = None
    _is_working = False

    def __init__(self, *, duty: Duty, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.__dict__.update(duty.arguments, duty=duty)

    def perform(self, run: Run, node: Node, context: Any) -> Any:
        raise NotImplementedError

    def passed_over(self) -> Any:
        return None

    def execute(self, context: Any) -> Any:
        return self.work(context)

    def work(self, context: Any) -> Any:
        given = {name: self.__dict__[name] for name in (*self.duty.arguments, *_TEMPLATED) if name in self.__dict__}
        # No template field, since every task has one and Airflow is slow to serialize those.
        given["install_deps"] = self.render_template(given.get("install_deps", True), context)
        self.stock = cosmos_private.operator(self.stands_for, self.task_id, given)
        context.update(cosmos_private.added_context(self.stock))
        self._is_working = True
        try:
            with open_task(self.duty, self.stock, context) as run:
                if run is None:
                    log.debug("This run does not select %s.", self.duty.node)
                    return self.passed_over()
                node: Any = run.project.nodes.get(self.duty.node)
                with publishing(run, node if self.duty.node in run.selected else None, context, self.duty.scope.nodes):
                    result = self.perform(run, node, context)
                if run.warnings and (callback := self.on_warning_callback):
                    callback({**context, "test_names": list(run.warnings), "test_results": list(run.warnings.values())})
                return result
        except MetadagError as error:
            log.error("%s", error)
            # Retries are for flaky connections. They cannot mend data or input.
            raise (AirflowFailException(error) if isinstance(error, GateError | InputError) else error) from None
        finally:
            self._is_working, self.compiled_sql = False, self.stock.compiled_sql

    def on_kill(self) -> None:
        """Airflow calls it from its signal handler. dbt cancels its query on the way out, before the locks go."""
        if self._is_working:
            raise SystemExit("The task was told to stop.")

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        return self.stock and self.stock.get_openlineage_facets_on_complete(task_instance)

    def test(self, run: Run, node: Node, context: Any) -> None:
        """Runs every test of the node that has no task of its own, even one that is newer than the DAG."""
        apart = self.duty.scope.tests_apart
        tests = [t for t in run.project.tests_of(node) if t.id not in apart and t.kind is not Kind.SOURCE_FRESHNESS]
        testing.run_tests(run, tests)
        self.announce(run, node, context)

    def announce(self, run: Run, node: Node, context: Any) -> None:
        is_retry = context["ti"].try_number > 1
        if self.duty.announces and (days := testing.announce(run, node, is_retry)) is not None:
            calendar = run.project.calendar(node)
            ranges = [dict(zip(("first", "last"), calendar.first_and_last(span), strict=True)) for span in days]
            events = context["outlet_events"][AssetAlias(ASSET_ALIAS)]
            events.add(Asset(asset_uri(run.project.name, node.name)), extra={"model": node.name, "days": ranges})


class MetaRunOperator(Step):
    def perform(self, run: Run, node: Node, context: Any) -> None:
        full_refresh = cosmos_private.refreshes_fully(self.stock)
        if_changed = cosmos_private.loads_seed_only_if_changed(self.stock)
        whole.build(run, node, full_refresh, if_changed)
        if self.duty.then_test:
            self.test(run, node, context)


class MetaSeedOperator(MetaRunOperator):
    stands_for = "DbtSeedLocalOperator"
    ui_color, ui_fgcolor = "#F58D7E", "#000"


class MetaSnapshotOperator(MetaRunOperator):
    stands_for = "DbtSnapshotLocalOperator"
    ui_color = "#964B00"


class MetaPlanOperator(Step):
    ui_color, ui_fgcolor = "#DBCDF6", "#000"

    def perform(self, run: Run, node: Node, context: Any) -> list[dict[str, Any]]:
        for line in selection.describe(selection.days_left_out(run.project, run.request, [node.id])):
            log.warning("%s", line)
        return [batch.to_json() for batch in batches.plan(run, node, most_mapped_tasks())]

    def passed_over(self) -> list[Any]:
        return []


class MetaBatchOperator(Step):
    def __init__(self, *, duty: Duty, batch: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(duty=duty, **kwargs)
        self.batch = batch

    def perform(self, run: Run, node: Node, context: Any) -> None:
        batches.build(run, node, batches.Batch.from_json(self.batch))


class MetaTestOperator(Step):
    stands_for = "DbtTestLocalOperator"
    ui_color, ui_fgcolor = "#8194E0", "#000"

    def perform(self, run: Run, node: Node, context: Any) -> None:
        if not self.duty.test:
            self.test(run, node, context)
            return
        test = run.project.tests[self.duty.test]
        testing.run_tests(run, [test])
        # Whichever of a model's test tasks finishes last sends its asset event.
        for subject in run.project.subjects(test):
            if subject.id in run.selected:
                self.announce(run, subject, context)


class MetaFreshnessOperator(Step):
    stands_for = "DbtSourceLocalOperator"
    ui_color, ui_fgcolor = "#34CCEB", "#000"

    def perform(self, run: Run, node: Node, context: Any) -> None:
        testing.run_tests(run, [test for test in run.project.tests_of(node) if test.kind is Kind.SOURCE_FRESHNESS])


class MetaWaitSensor(BaseSensorOperator, Step):
    """Stands for a node that another DAG builds. Between looks it gives its worker slot back."""

    ui_color, ui_fgcolor = "#E6F1F2", "#000"

    def poke(self, context: Any) -> bool:
        return bool(self.work(context))

    def passed_over(self) -> bool:
        return True

    def perform(self, run: Run, node: Node, context: Any) -> bool:
        deadline, horizon = schedules.patience(context["dag"], self.duty.schedule, run.request.asked_at)
        return waiting.is_over(run, node, horizon, deadline)
