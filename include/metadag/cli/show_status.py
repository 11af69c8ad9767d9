"""What `metadag status` prints."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

from metadag.cli import strips
from metadag.cli.show import console, label, print_table, some, styled, table

_LISTED = {"code_changed", "accepted", "withheld"}
"""The flags for which a passed day gets a row in the table."""
_MOST_RANGES = 3


def status(report: dict[str, Any]) -> None:
    """Prints `reports.status`: a strip for each model, the days that need attention, and what a pass does not say."""
    out, caveats = console(), list(_caveats(report))
    if any(model["ranges"] for model in report["models"]):
        _days(report, ", but:" if caveats else ".")
    else:
        out.print("No model has a day that is due.")
    for failure in report["other_failures"]:
        out.print(styled("failed") + f": the test {failure['label']} of {failure['model']}.", soft_wrap=True)
    for word, text in caveats:
        out.print(styled(word) + f": {text}", soft_wrap=True)
    if inputs := [
        f"{', '.join(model['unfollowed'])} for {model['model']}" for model in report["models"] if model["unfollowed"]
    ]:
        out.print(f"Changes are not followed in {some(inputs, '; ')}.", style="dim", soft_wrap=True)


def _days(report: dict[str, Any], ending: str) -> None:
    out = console()
    for line in strips.draw(report["models"], out.width):
        out.print(line, soft_wrap=True)
    rows = table("Model", "Days", "State", "Notes")
    for model in report["models"]:
        for days in model["ranges"]:
            if (
                days["state"] != "passed"
                or _LISTED & set(days["flags"])
                or ("empty" in days["flags"] and days["cause"])
            ):
                notes = ": ".join(filter(None, [", ".join(days["flags"]), days["cause"]]))
                rows.add_row(model["model"], label(days), styled(days["state"]), notes)
    if rows.row_count:
        print_table(rows)
    else:
        out.print(f"\nEvery due day has passed{ending}")


def _caveats(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for paused in report["paused"]:
        yield "paused", f"{paused['model']} ({paused['reason']})."
    for flag in ("empty", "adopted", "closed", "expired"):
        if places := _places(report, partial(_flagged, flag=flag)):
            yield flag, f"{places}."
    if places := _places(report, lambda model: model["never_tested"]):
        yield "never tested", f"{places}. `metadag run --retest` tests them."
    if report["unread"]:
        names, cause = some([one["model"] for one in report["unread"]]), report["unread"][0]["cause"]
        yield "not looked at", f"{names}, so new rows and changes from outside are not shown. {cause}"


def _flagged(model: dict[str, Any], flag: str) -> list[dict[str, str]]:
    """A model's ranges follow each other without a gap, so neighbours are joined."""
    runs = groupby(
        model["ranges"], lambda days: flag in days["flags"] and (flag != "closed" or "expired" not in days["flags"])
    )
    return [{"first": run[0]["first"], "last": run[-1]["last"]} for run in (list(its) for has, its in runs if has)]


def _places(report: dict[str, Any], ranges_of: Callable[[dict[str, Any]], list[dict[str, str]]]) -> str:
    places = []
    for model in report["models"]:
        if ranges := ranges_of(model):
            more = f" and {len(ranges) - _MOST_RANGES} earlier" if len(ranges) > _MOST_RANGES else ""
            places.append(f"{model['model']} {', '.join(map(label, ranges[-_MOST_RANGES:]))}{more}")
    return some(places, "; ")
