"""Whole runs through metadag's real steps, with no Airflow. Nothing else in this package calls metadag."""

import time
import uuid
from contextlib import ExitStack

from metadag.errors import GateError, MetadagError
from metadag.execution import batches, testing, whole
from metadag.execution.run import open_run
from metadag.planning.request import Request, read_conf
from metadag.project.nodes import Role
from metadag.warehouse.session import Settings, open_session


class Driver:
    """Keeps one session open until `close`, which has to follow any change of the project's files."""

    def __init__(self, folder, shuffle):
        self._folder, self._shuffle = folder, shuffle
        self._stack, self._session = ExitStack(), None

    def close(self):
        self._stack.close()
        self._session = None

    def run(self, conf):
        """Returns the batches in the order that they ran, and `(is from the gate, message)` for each failed task.

        As in the DAG, a failed batch does not stop the model's other batches, but does stop all that comes after.
        """
        self._session = self._session or self._stack.enter_context(open_session(Settings(self._folder, self._folder)))
        now = int(time.time())
        self._request = Request(f"differential/{uuid.uuid4()}", now, now, read_conf(conf))
        self._batches, self._errors = [], []
        project, stopped = self._session.project, set()
        for node in project.in_order(self._task(lambda run: run.selected) or ()):
            errors_before = len(self._errors)
            if not any(ancestor.id in stopped for ancestor in project.ancestors(node)):
                self._build_and_test(node, project.tests_of(node))
            if len(self._errors) > errors_before:
                stopped.add(node.id)
        return self._batches, self._errors

    def _build_and_test(self, node, tests):
        errors_before = len(self._errors)
        if node.role is Role.BATCHED:
            planned = self._task(batches.plan, node, 1024) or []
            self._shuffle(planned)
            for batch in planned:
                self._batches.append(f"{node.name} {batch.label}")
                self._task(batches.build, node, batch)
        elif node.is_built:
            self._task(whole.build, node)
        if tests and len(self._errors) == errors_before:
            self._task(testing.run_tests, tests)

    def _task(self, step, *arguments):
        try:
            return step(open_run(self._session, self._request, self._session.project.nodes), *arguments)
        except MetadagError as error:
            self._errors.append((isinstance(error, GateError), str(error)))
            return None
