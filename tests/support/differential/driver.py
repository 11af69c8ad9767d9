"""Whole runs through metadag's real steps, with no Airflow. Nothing else in this package calls metadag."""

from contextlib import ExitStack

from metadag.cli import options
from metadag.errors import GateError, MetadagError
from metadag.warehouse.session import Settings, open_session
from support import steps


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
        try:
            ended = steps.in_session(self._session, options.request(conf), self._shuffled)
        except MetadagError as error:
            ended = [{"batch": None, "cause": str(error), "error": error}]
        batches = [f"{task['task'].removesuffix('.run')} {task['batch']}" for task in ended if task["batch"]]
        return batches, [(isinstance(task["error"], GateError), task["cause"]) for task in ended if task["cause"]]

    def _shuffled(self, batches):
        self._shuffle(batches)
        return batches
