"""A JSON Schema of our meta in dbt's YAML files, for editors. Run as a program, it writes the named file."""

import json
import sys
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from metadag.project.meta import Freshness, Incrementality, SourceDays, Testing

_JINJA = {"type": "string", "pattern": r"\{[{%]"}
_YEAR_FIRST = r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])([T ].+)?$"


class _Shared(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    testing: Testing | None = None
    # A project may use these in a shape of its own, so they are described and not typed.
    owner: Any = None
    """Becomes the owner of the node's tasks."""
    maturity: Any = None
    """Shown in the documentation of the node's tasks."""
    deprecated: Any = None
    """True if nothing new should read this node."""
    revisit_after: Any = None
    """A date after which `metadag check` asks for a review."""
    pii_policy: Any = None
    """`has_pii`, and the columns that hold it as `pii_fields`."""


class ModelMeta(_Shared):
    """The meta of a model, seed or snapshot."""

    incrementality: Incrementality | None = None
    wait_for_tests: Literal["all", "none"] | list[str] | None = None
    """Whose tests this model waits on: all its upstreams', none, or those of the named upstreams and tests."""
    unique_key: str | list[str] | None = None
    """The columns that the test unique_key_meta checks. Defaults to the model's unique_key."""
    rebuild: Literal["always", "on_change"] | None = None
    """With on_change, a routine run neither builds nor tests the node while its code and inputs are unchanged."""
    paused: Any = None
    """Why the model is not to be built for now. Its readers wait."""
    schedule: Any = None
    """A cron string or preset. `build_dags` makes one DAG for each."""


class SourceMeta(_Shared):
    """The meta of a source or one of its tables."""

    incrementality: SourceDays | None = None


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return {key: value for key, value in super().default_schema(schema).items() if value is not None}

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        # A key without a value is most often a wrong indent, so editors should mark it.
        return self.generate_inner(schema["schema"])


def meta_schema() -> dict[str, Any]:
    """The content of docs/meta.schema.json, made from the classes that read meta."""
    _, generated = models_json_schema(
        [(ModelMeta, "validation"), (SourceMeta, "validation")], schema_generator=_Generator
    )
    # Dates are typed as strings, so nothing refers to the class that holds them.
    definitions = {name: definition for name, definition in generated["$defs"].items() if name != "Moment"}
    for block in (Incrementality, SourceDays, Testing, Freshness):
        definition = definitions[block.__name__]
        definition["additionalProperties"] = False
        definition["properties"] = {key: _as_typed(key, rule) for key, rule in definition["properties"].items()}
    # A microbatch model takes it from dbt's `begin`, which may stand in another file.
    del definitions["Incrementality"]["required"]
    asked = [key for key in SourceDays.model_fields if key not in ("date_column", "volatile_columns", "recorded_as")]
    definitions["SourceDays"]["anyOf"] = [{"required": [key]} for key in asked]
    table = _holder("SourceMeta")
    source = {"properties": {**table["properties"], "tables": {"items": table}}}
    return {
        "$schema": _Generator.schema_dialect,
        "title": "metadag's meta in a dbt properties file",
        "properties": {
            **{kind: {"items": _holder("ModelMeta")} for kind in ("models", "seeds", "snapshots")},
            "sources": {"items": source},
        },
        "$defs": definitions,
    }


def _as_typed(key: str, rule: dict[str, Any]) -> dict[str, Any]:
    """An editor sees the file before dbt renders it, so any value may still be Jinja."""
    notes = {name: rule[name] for name in ("description", "default", "examples") if name in rule}
    limits = {name: value for name, value in rule.items() if name not in notes}
    return {
        **notes,
        "anyOf": [
            limits | ({"pattern": _YEAR_FIRST} if key.endswith(("_date", "_before")) and "examples" in rule else {}),
            _JINJA,
        ],
    }


def _holder(definition: str) -> dict[str, Any]:
    meta = {"meta": {"$ref": f"#/$defs/{definition}"}}
    return {"properties": {**meta, "config": {"properties": meta}}}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(meta_schema(), indent=2) + "\n")
