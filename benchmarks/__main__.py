"""`make bench`, or `make bench ARGS="batch imports"` for some of it. Prints a Markdown table."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import commands, importing, scheduled, steps
from metadag.sandbox.postgres import find_binaries, private_postgres
from metadag.sandbox.telemetry import TELEMETRY_OFF

_PARTS = (
    *(scheduled.batch, importing.imports, scheduled.daily, steps.shop),
    *(steps.ledger, commands.commands, scheduled.parallel),
)
_HEADINGS = ("Measure", "metadag, CPU / wall s", "Beside", "Its CPU / wall s", "Its over ours", "Target")


def main() -> None:
    parts = {part.__name__: part for part in _PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    binaries = find_binaries() or parser.error("Postgres's server binaries are missing; `make bench` installs them")
    print(f"| {' | '.join(_HEADINGS)} |\n{'|---' * len(_HEADINGS)}|", flush=True)
    for name in chosen:
        with tempfile.TemporaryDirectory(prefix="metadag-bench-") as folder, private_postgres(binaries) as server:
            os.environ.update(TELEMETRY_OFF, XDG_CACHE_HOME=f"{folder}/cache")
            for row in parts[name](Path(folder), server):
                print(f"| {' | '.join(row.cells())} |", flush=True)


main()
