"""`incrementality.reads`: which days of a model a change in each of its inputs makes stale."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

from metadag.user_input import MOST_DAYS, read_count, read_word

EVERY_DAY = 1_000_000


@dataclass(frozen=True)
class Rule:
    """How a model reads one input."""

    before: int = 0
    after: int = 0
    newest: int | None = None
    """If set, each day reads all of the input, and a change makes this many of the newest days stale."""


NONE = Rule(newest=0)


def _read_rule(typed: object) -> Rule:
    if isinstance(typed, Rule):
        return typed
    if (word := read_word(typed)) in ("all", "none"):
        return Rule(newest=EVERY_DAY) if word == "all" else NONE
    numbers = (
        {str(read_word(key)): read_count(value) for key, value in typed.items()} if isinstance(typed, Mapping) else {}
    )
    if not numbers or not (numbers.keys() <= {"before", "after"} or numbers.keys() == {"newest"}):
        raise ValueError(f"{typed!r} is no rule. Write all, none, {{newest: 30}} or {{before: 6, after: 0}}")
    if not all(0 <= number <= MOST_DAYS for number in numbers.values()):
        raise ValueError(f"{typed!r} has a number outside 0 to {MOST_DAYS:,}. Correct it")
    return Rule(**numbers)


_COUNT = {"type": "integer", "minimum": 0, "maximum": MOST_DAYS}
_BLOCK = {
    "type": "object",
    "properties": dict.fromkeys(("before", "after", "newest"), _COUNT),
    "additionalProperties": False,
}
TypedRule = Annotated[Rule, PlainValidator(_read_rule), WithJsonSchema({"anyOf": [{"enum": ["all", "none"]}, _BLOCK]})]
