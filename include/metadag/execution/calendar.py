"""One model's days in the compact form that the calendar page reads."""

import json
import time
from datetime import UTC
from itertools import compress
from typing import Any

from metadag.ledger.checkpoints import differences, pack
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
    days = history.days
    is_built = [day.status == "built" for day in days.conditions]
    spans = compress(zip(days.starts, days.ends, strict=True), is_built)
    columns = {
        "edges": differences([_wall(calendar, edge) for span in spans for edge in span]),
        "at": differences(list(compress(days.times, is_built))),
        "rows": list(compress(days.rows, is_built)),
        "run": list(compress(days.runs, is_built)),
    }
    return pack(json.dumps(columns, separators=(",", ":")))
