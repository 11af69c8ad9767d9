"""What `metadag why` and `metadag accept` print."""

import shlex
from textwrap import indent
from typing import Any

from rich.text import Text

from metadag.cli.show import console, print_table, printable, some, table
from metadag.ledger.events import SHRUNK, UNREADY
from metadag.project.graph import Project

_WORDS = {"shrunk": "shrunk", "unready": "not ready", "paused": "paused", "other_project": "held"}


def _place(days: dict[str, Any]) -> str:
    return " ".join([days["model"], "..".join(dict.fromkeys(filter(None, [days["first"], days["last"]])))]).strip()


def causes(report: dict[str, Any], model: str, project: Project, flags: list[str]) -> None:
    """Prints each cause of `explaining.why`, what it holds, and the commands, with `flags`, that end it."""
    out = console()
    for note in report["notes"]:
        out.print(Text(f"{_place(note)} is {note['flag']}", "bold yellow") + f": {note['note']}.", soft_wrap=True)
    if not report["causes"] and report["notes"]:
        out.print("No other cause stands behind that.")
    elif not report["causes"]:
        out.print(f"Nothing that is due of {model} is failed, missing, stale or untested.", soft_wrap=True)
    for cause in report["causes"]:
        test = f": {cause['test']}" if cause["test"] else ""
        rows = f", {cause['failing_rows']:,} failing row(s)" if cause["failing_rows"] else ""
        note = f" ({cause['note']})" if cause["note"] else ""
        style = "bold red" if cause["state"] == "failed" else "bold yellow"
        word = next((_WORDS[flag] for flag in cause["flags"] if flag in _WORDS), cause["state"])
        out.print(Text(f"{_place(cause)} is {word}", style) + f"{test}{rows}{note}", soft_wrap=True)
        if cause["sample"]:
            sample = table(*cause["sample"][0])
            for row in cause["sample"]:
                sample.add_row(*("null" if value is None else printable(str(value)) for value in row.values()))
            print_table(sample)
        if cause["query"]:
            out.print(indent(cause["query"], "    "), style="dim", soft_wrap=True)
        if kept := [_place(days) for days in cause["withheld"]]:
            where = f" They are in {cause['withheld_in']}." if cause["withheld_in"] else ""
            out.print(f"  The new rows of {some(kept)} are withheld.{where}", soft_wrap=True)
        if holds := [_place(hold) for hold in cause["holds"]]:
            out.print(f"  It holds {some(holds)}.", soft_wrap=True)
        out.print(*(f"  {line}" for line in _advice(cause, project, flags)), "", sep="\n", soft_wrap=True)


def _advice(cause: dict[str, Any], project: Project, flags: list[str]) -> list[str]:
    run = shlex.join(["metadag", "run", *flags])
    node = next(node for node in project.nodes.values() if node.name == cause["model"])
    first, last = cause["first"], cause["last"]
    dates = [] if not first else ["--date", first] if first == last else ["--start-date", first, "--end-date", last]
    name = cause["test"] or (SHRUNK if "shrunk" in cause["flags"] else UNREADY)
    accept = shlex.join(["metadag", "accept", *flags, "-s", node.selector, *dates, "--test", name, "--reason"])
    rebuild = shlex.join(["metadag", "run", *flags, "-s", f"{'+' * bool(cause['test'])}{node.selector}+", *dates])
    match cause["flags"]:
        case ["paused"]:
            return [f"Remove meta.paused in {node.file}, and the next run fills its days."]
        case ["other_project"]:
            return ["Each run looks again. It has to be built, mended or accepted in that project."]
        case ["unready"]:
            return ["Each run looks again.", f'If it will never be complete: {accept} "..."']
        case ["shrunk"]:
            return [f'To keep the old rows: {accept} "..."', f"To take the new ones: {rebuild}"]
        case ["closed"]:
            return [
                f"Delete its bad rows. Or, if all that it reads is still there, mend that and then: {rebuild} --reopen",
                f'Or let it flow on: {accept} "..."',
            ]
    if cause["state"] != "failed":
        return [] if cause["note"] else [f"It waits only for a run: {run}"]
    older = (
        ""
        if first or cause["withheld"] or not project.shown_origins(node)
        else ", with --date for any day but the newest"
    )
    what = "it" if first else "all failures of that test"
    return [f"Mend the data, then: {run}{older}", f'Or let {what} flow on: {accept} "..."']


def acceptances(covered: list[str], revoked: bool) -> None:
    """Prints what was accepted, or taken back."""
    out = console()
    for what in covered:
        out.print(f"{'Revoked' if revoked else 'Accepted'}: {what}.", soft_wrap=True)
    then = (
        "What was built from it meanwhile stays as it is."
        if revoked
        else "The next run builds what waited only for this."
    )
    out.print(then)
