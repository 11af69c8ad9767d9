"""One model's days in the compact form that the calendar page reads."""

import base64
import json
import time
import zlib
from datetime import UTC
from typing import Any

from metadag.ledger.history import History
from metadag.periods import Calendar
from metadag.planning import status
from metadag.planning.state import ProjectState
from metadag.project.nodes import Node

XCOM_KEY = "metadag_days"


def snapshot(state: ProjectState, node: Node) -> dict[str, Any]:
    """Spans are half-open, in seconds since 1970 on the model's wall clock, so that the page needs no time zones."""
    calendar = state.project.calendar(node)
    return {
        "id": node.id,
        "model": node.name,
        "batched": bool(node.incrementality),
        "depth": len(state.project.ancestors(node)),
        "grain": calendar.grain,
        "timezone": calendar.timezone,
        "at": time.time(),
        "ranges": [
            [*(_wall(calendar, edge) for edge in days.span), days.state, list(days.flags), days.cause]
            for days in status.status(state, node)
        ],
        "builds": _builds(calendar, state.history(node)),
    }


def publication(run_id: str, snapshots: list[dict[str, Any]]) -> dict[str, Any]:
    """The XCom's value. The builds stand apart, so that the database can leave them out of the overview."""
    models = [{key: value for key, value in model.items() if key != "builds"} for model in snapshots]
    return {"run": run_id, "models": models, "builds": {model["id"]: model["builds"] for model in snapshots}}


def _wall(calendar: Calendar, instant: int) -> int:
    return int(calendar.local(instant).replace(tzinfo=UTC).timestamp())


def _builds(calendar: Calendar, history: History) -> str:
    """Columns of small differences, deflated: the page unpacks only those of the model that is asked about."""
    built = [piece for piece in history.days if piece[2].status == "built"]
    edges = [_wall(calendar, edge) for start, end, _ in built for edge in (start, end)]
    columns = {
        "edges": _differences(edges),
        "at": _differences([day.at for _, _, day in built]),
        "rows": [day.rows for _, _, day in built],
        "run": [day.run for _, _, day in built],
    }
    return base64.b64encode(zlib.compress(json.dumps(columns, separators=(",", ":")).encode())).decode()


def _differences(numbers: list[int]) -> list[int]:
    return [number - before for before, number in zip([0, *numbers], numbers, strict=False)]
