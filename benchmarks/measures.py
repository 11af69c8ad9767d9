"""Costs, and the rows that compare them."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import psutil

from metadag.sandbox.postgres import Postgres

# A command inherits the peak memory of the process that starts it, so a small one has to stand between.
_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    megabytes: float = 0

    @classmethod
    def typical(cls, costs: Iterable["Cost"]) -> "Cost":
        return cls(*map(median, zip(*((cost.cpu, cost.wall, cost.megabytes) for cost in costs), strict=True)))

    def __str__(self) -> str:
        return f"{self.cpu:.2f} / {self.wall:.2f}" + (f", {self.megabytes:.0f} MB" if self.megabytes else "")


@dataclass(frozen=True)
class Row:
    measure: str
    ours: Cost
    peer: str
    theirs: Cost

    def cells(self) -> list[str]:
        ratios = f"{self.theirs.cpu / self.ours.cpu:.2f} / {self.theirs.wall / self.ours.wall:.2f}"
        return [self.measure, str(self.ours), self.peer, str(self.theirs), ratios]


def cost_of(work: Callable[[], object], server: Postgres, only_database: bool = False) -> Cost:
    """The CPU time counts the database, and unless `only_database` this process and the commands that it runs."""

    def cpu() -> float:
        postmaster = psutil.Process(int((server.home / "data" / "postmaster.pid").read_text().split()[0]))
        total = 0 if only_database else sum(os.times()[:4])
        for process in (postmaster, *postmaster.children()):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    before, began = cpu(), time.perf_counter()
    work()
    wall = time.perf_counter() - began
    return Cost(cpu() - before, wall)


def cost_of_command(command: list[str | Path], folder: Path, server: Postgres) -> tuple[Cost, str]:
    """Its cost with its peak memory, and what it printed."""
    lines: list[str] = []

    def work() -> None:
        done = subprocess.run(
            [sys.executable, "-c", _PEAK_MEMORY, *command], cwd=folder, capture_output=True, text=True
        )
        assert not done.returncode, f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        lines.extend(done.stdout.splitlines())

    cost = cost_of(work, server)
    return replace(cost, megabytes=float(lines[-1])), "\n".join(lines[:-1])
