"""Cosmos's local operators, with their arguments, running through the ledger."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from airflow.sdk import Asset
from airflow.sdk.exceptions import AirflowFailException
from cosmos.operators.local import (
    DbtRunLocalOperator,
    DbtSeedLocalOperator,
    DbtSnapshotLocalOperator,
    DbtSourceLocalOperator,
    DbtTestLocalOperator,
)

from metadag.airflow import cosmos_private
from metadag.airflow.airflow_private import most_mapped_tasks
from metadag.airflow.conf import read_request
from metadag.errors import GateError, InputError, MetadagError
from metadag.execution import batches, testing, whole
from metadag.execution.run import Run, selection
from metadag.execution.site import connect
from metadag.project.nodes import Kind, Node, Role
from metadag.warehouse.process import interpreter_of
from metadag.warehouse.runner import Options, Result
from metadag.warehouse.session import Session, Settings, open_session

log = logging.getLogger("metadag")

ASSET_ALIAS = "metadag"
_OUTDATED = "The DAG's manifest is older than the dbt project. Run `dbt parse` and deploy the new manifest."


@dataclass(frozen=True)
class Scope:
    """What the tasks of one DAG or task group have in common."""

    nodes: frozenset[str]
    tests_apart: frozenset[str]
    """Tests that have a task of their own."""
    exclude: str
    shadowed_params: frozenset[str]


@dataclass(frozen=True)
class Duty:
    """What one task is for."""

    scope: Scope = field(repr=False)
    node: str | None
    """None for a test without a parent."""
    test: str | None = None
    """Set for the task of a single test."""
    batched: bool = False
    then_test: bool = False
    """The node has no test task, so its build task stands in."""
    announces: bool = False
    arguments: dict[str, Any] = field(default_factory=dict, repr=False)
    """A mapped task's dbt arguments. Airflow would serialize their repr, which differs between parses."""

    def __deepcopy__(self, memo: object) -> "Duty":
        return self


def asset_uri(project: str, model: str) -> str:
    return f"metadag://{project}/{model}"


class Step:
    """Opens the project and the warehouse, and hands them to `perform`."""

    duty: Duty

    def perform(self, run: Run, node: Node, context: Any) -> Any:
        raise NotImplementedError

    def passed_over(self) -> Any:
        return None

    def execute(self: Any, context: Any, **_: Any) -> Any:
        context.update(self.extra_context)
        try:
            with self._open(context) as run:
                if run is None:
                    log.debug("This run does not select %s.", self.duty.node)
                    return self.passed_over()
                result = self.perform(run, run.project.nodes.get(self.duty.node), context)
                if run.warnings and (callback := getattr(self, "on_warning_callback", None)):
                    callback({**context, "test_names": list(run.warnings), "test_results": list(run.warnings.values())})
                return result
        except MetadagError as error:
            log.error("%s", error)
            # Retries are for flaky connections. They cannot mend data or input.
            raise (AirflowFailException(error) if isinstance(error, GateError | InputError) else error) from None

    @contextmanager
    def _open(self: Any, context: Any) -> Iterator[Run | None]:
        scope = self.duty.scope
        request = read_request(context, scope.shadowed_params)
        self.invoke_interceptors(context)
        with self.profile_config.ensure_profile() as (profiles_file, secrets):
            env = {name: os.fsdecode(value) for name, value in {**self.get_env(context), **secrets}.items()}
            settings = Settings(
                project_dir=Path(self.project_dir).resolve(),
                profiles_dir=profiles_file.absolute().parent,
                profile=self.profile_config.profile_name,
                target=self.profile_config.target_name,
                vars=self.vars or {},
                env=env,
                python=interpreter_of(str(self.dbt_executable_path)),
                partial_parse=self.partial_parse,
                install_packages=cosmos_private.installs_packages(self),
            )
            with open_session(settings) as session:
                self._check_shape(session)
                request = replace(request, ignored_tests=_excluded_tests(session, scope))
                selected = selection(session, request, scope.nodes)
                if not self._is_selected(session, selected, request.conf.select):
                    yield None
                else:
                    yield Run(session.project, connect(session, self._options(session, context)), request, selected)

    def _check_shape(self, session: Session) -> None:
        duty, project = self.duty, session.project
        if (duty.node and duty.node not in project.nodes) or (duty.test and duty.test not in project.tests):
            raise InputError(f"The dbt project has no {duty.test or duty.node}. {_OUTDATED}")
        if duty.node and not duty.test and duty.batched != (project.nodes[duty.node].role is Role.BATCHED):
            problems = "".join(f"\n{problem}" for problem in project.problems_for([duty.node]))
            raise InputError(f"{duty.node} is {'no longer' if duty.batched else 'now'} batched. {_OUTDATED}{problems}")

    def _is_selected(self, session: Session, selected: frozenset[str], select: str | None) -> bool:
        if not self.duty.test:
            return self.duty.node in selected
        subjects = session.project.subjects(session.project.tests[self.duty.test])
        return not select or any(subject.id in selected for subject in subjects)

    def _options(self: Any, session: Session, context: Any) -> Options:
        switches = [f"--{name.replace('_', '-')}" for name in self.global_boolean_flags if getattr(self, name)]
        flags = [*switches, *self.dbt_cmd_global_flags, *(flag for flag in self.dbt_cmd_flags if str(flag).strip())]
        if unsafe := [flag for flag in flags if flag.split("=")[0] in ("--empty", "--sample", "--full-refresh", "-f")]:
            raise InputError(f"The dbt flag {unsafe[0]} would lose rows that the ledger counts on. Remove it.")
        lineage = "airflow.providers.openlineage.plugins.listener" in sys.modules

        def after(folder: Path, command: list[str], results: list[Result]) -> None:
            if lineage:
                (folder / "dbt_project.yml").symlink_to(session.settings.project_dir / "dbt_project.yml")
                cosmos_private.report_lineage(self, dict(session.settings.env), folder, command)
            if self.callback:
                # dbt wrote only the nodes that this invocation needed.
                session.dbt.call("write_manifest", str(folder / "target" / "manifest.json"))
            cosmos_private.after_invocation(self, folder, context)
            self.compiled_sql = session.dbt.scrub(self.compiled_sql)

        return Options(flags, self.base_cmd[0], artifacts=lineage or bool(self.callback), after=after)

    def test(self, run: Run, node: Node, context: Any) -> None:
        """Runs every test of the node that has no task of its own, even one that is newer than the DAG."""
        apart = self.duty.scope.tests_apart
        tests = [t for t in run.project.tests_of(node) if t.id not in apart and t.kind is not Kind.SOURCE_FRESHNESS]
        testing.run_tests(run, tests)
        self.announce(run, node, context)

    def announce(self, run: Run, node: Node, context: Any) -> None:
        if self.duty.announces and (days := testing.announce(run, node)) is not None:
            calendar = run.project.calendar(node)
            ranges = [dict(zip(("first", "last"), calendar.first_and_last(span), strict=True)) for span in days]
            events = context["outlet_events"][self.outlets[-1]]  # type: ignore[attr-defined]
            events.add(Asset(asset_uri(run.project.name, node.name)), extra={"model": node.name, "days": ranges})


def _excluded_tests(session: Session, scope: Scope) -> frozenset[str]:
    """Only tests of this DAG's own nodes: those of an excluded model may well be run by another DAG."""
    if not scope.exclude:
        return frozenset()
    project, excluded = session.project, session.select(scope.exclude)
    tests = [t.id for t in project.tests.values() if not t.parents or project.subjects(t)[0].id in scope.nodes]
    return frozenset(excluded.intersection([*tests, *(test.id for test in project.unit_tests)]))


class Whole(Step):
    def perform(self: Any, run: Run, node: Node, context: Any) -> None:
        full_refresh = "--full-refresh" in self.add_cmd_flags()
        whole.build(run, node, full_refresh, if_changed=self.extra_context.get("should_run_if_seed_changed", False))
        if self.duty.then_test:
            self.test(run, node, context)


class MetaRunOperator(Whole, DbtRunLocalOperator):
    def __init__(self, *, duty: Duty, on_warning_callback: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.duty, self.on_warning_callback = duty, on_warning_callback


class MetaSeedOperator(Whole, DbtSeedLocalOperator):
    def __init__(self, *, duty: Duty, on_warning_callback: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.duty, self.on_warning_callback = duty, on_warning_callback


class MetaSnapshotOperator(Whole, DbtSnapshotLocalOperator):
    def __init__(self, *, duty: Duty, on_warning_callback: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.duty, self.on_warning_callback = duty, on_warning_callback


class MetaPlanOperator(Step, DbtRunLocalOperator):
    ui_color = "#DBCDF6"
    ui_fgcolor = "#000"

    def __init__(self, *, duty: Duty, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.duty = duty

    def perform(self, run: Run, node: Node, context: Any) -> list[dict[str, Any]]:
        return [batch.to_json() for batch in batches.plan(run, node, most_mapped_tasks())]

    def passed_over(self) -> list[Any]:
        return []


class MetaBatchOperator(Step, DbtRunLocalOperator):
    def __init__(self, *, duty: Duty, batch: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**duty.arguments, **kwargs)
        self.duty, self.batch = duty, batch

    def perform(self, run: Run, node: Node, context: Any) -> None:
        batches.build(run, node, batches.Batch.from_json(self.batch))


class MetaTestOperator(Step, DbtTestLocalOperator):
    def __init__(self, *, duty: Duty, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.duty = duty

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


class MetaFreshnessOperator(Step, DbtSourceLocalOperator):
    def __init__(self, *, duty: Duty, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.duty = duty

    def perform(self, run: Run, node: Node, context: Any) -> None:
        testing.run_tests(run, [test for test in run.project.tests_of(node) if test.kind is Kind.SOURCE_FRESHNESS])
