"""A process that does steps, one at a time. dbt keeps global state, so steps that run at once cannot be threads."""

import gc
import logging
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from metadag.errors import MetadagError, WarehouseError
from metadag.execution import closed_days, preflight
from metadag.execution.backend import Backend, connect
from metadag.execution.execute import execute
from metadag.execution.run import Run, Written
from metadag.execution.selection import LeftOut
from metadag.planning.batches import Batch
from metadag.planning.steps import Step
from metadag.warehouse.runner import Options
from metadag.warehouse.session import Session

_SECONDS_TO_STOP = 30


class Job(NamedTuple):
    """One task's work: a step, or one batch of a step."""

    step: Step
    batch: Batch | None = None


class Result(NamedTuple):
    """How a job ended."""

    batches: list[Batch]
    error: MetadagError | None = None
    written: Sequence[Written] = ()
    left_out: Sequence[LeftOut] = ()


class Worker:
    """A fork of this process, so it has the parsed project. It opens one connection, and keeps it."""

    def __init__(self, session: Session, make_run: Callable[[Backend], Run], others: Iterable["Worker"]) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        inherited = [self.pipe, *(other.pipe for other in others)]
        self._process = context.Process(target=_serve, args=(theirs, inherited, session, make_run))
        # The collector would otherwise touch, and so copy, every page that the fork shares.
        gc.freeze()
        self._process.start()
        theirs.close()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def start(self, job: Job | None) -> None:
        """None only connects to the warehouse, and checks the request against the ledger."""
        self.pipe.send(job)

    def receive(self) -> Result | None:
        """Waits for one message. Returns the job's result, or passes a log record on."""
        try:
            message = self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            return Result([], WarehouseError(f"The process of this task ended with code {self._process.exitcode}."))
        if isinstance(message, Result):
            return message
        name, level, text = message
        logging.getLogger(name).log(level, "%s", text)
        return None

    def stop(self, interrupt: bool) -> None:
        """An interrupted worker cancels its query, and then gives up its locks."""
        if interrupt and self._process.pid and self.is_alive:
            os.kill(self._process.pid, signal.SIGINT)
        self.pipe.close()

    def wait_until_stopped(self) -> None:
        self._process.join(_SECONDS_TO_STOP)
        self._process.kill()
        self._process.join()


class _Forwarder(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self._pipe.send((record.name, record.levelno, record.getMessage()))


def _interrupt(*_: object) -> None:
    # A terminal's Ctrl-C arrives twice, once through the parent. The second must not cut the clean-up short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _do(run: Run, job: Job | None) -> Result:
    if job:
        return Result(execute(run, *job), written=run.written)
    preflight.check(run)
    return Result([], left_out=closed_days.left_out(run))


def _serve(pipe: Connection, inherited: list[Connection], session: Session, make_run: Callable[[Backend], Run]) -> None:
    for other in inherited:
        other.close()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    # What a macro prints must not reach the command's JSON.
    os.dup2(2, 1)
    log = logging.getLogger("metadag")
    log.handlers, log.propagate = [_Forwarder(pipe)], False
    backend = None
    with suppress(KeyboardInterrupt, EOFError, ConnectionError):
        while True:
            job = pipe.recv()
            try:
                backend = backend or connect(session, Options())
                result = _do(make_run(backend), job)
            except MetadagError as error:
                result = Result([], error)
            except Exception:
                result = Result([], WarehouseError(session.process.scrub(traceback.format_exc())))
            if isinstance(result.error, WarehouseError):
                # The connection may be what failed.
                backend = None
                session.disconnect()
            pipe.send(result)
    session.disconnect()
