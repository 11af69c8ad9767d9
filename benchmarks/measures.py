"""Costs, and the rows that compare them."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Literal

import psutil

from metadag.sandbox.postgres import Postgres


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
    target: float | None = None
    """The least that their cost over ours must be."""
    by: Literal["cpu", "wall", "megabytes"] = "cpu"

    def cells(self) -> list[str]:
        ratio = getattr(self.theirs, self.by) / getattr(self.ours, self.by)
        verdict = "" if self.target is None else f"{self.target:.2g}: {'met' if ratio >= self.target else 'missed'}"
        unit = {"cpu": "CPU", "megabytes": "memory"}.get(self.by, self.by)
        return [self.measure, str(self.ours), self.peer, str(self.theirs), f"{ratio:.2f} ({unit})", verdict]


def cost_of(work: Callable[[], object], server: Postgres) -> Cost:
    """The CPU time counts this process, the commands that it runs and the database."""

    def cpu() -> float:
        postmaster = psutil.Process(int((server.home / "data" / "postmaster.pid").read_text().split()[0]))
        total = sum(os.times()[:4])
        for process in (postmaster, *postmaster.children()):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    before, began = cpu(), time.perf_counter()
    work()
    wall = time.perf_counter() - began
    return Cost(cpu() - before, wall)
