"""Reads YAML that people typed. PyYAML lets Python's own errors through for a value such as 2024-13-45."""

import json
from typing import Any

import yaml

from metadag.errors import InputError

_QUOTE = "If it is meant as text, put it in quotes."


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError) as error:
            kind = node.tag.rpartition(":")[2]
            # Other errors quote the value, which may be a secret.
            why = f" ({error})" if kind == "timestamp" and isinstance(error, ValueError) else ""
            raise _BadValueError(problem=f"not a valid {kind}{why}", problem_mark=node.start_mark) from None


class _BadValueError(yaml.MarkedYAMLError):
    """Well-formed YAML that holds an impossible value."""


def load(text: str | bytes) -> Any:
    """As `yaml.safe_load`, but every mistake in the text is a YAMLError."""
    return yaml.load(text, _Loader)


def read_vars(text: str) -> dict[str, Any]:
    """The value of --vars. A refusal names the var, and never shows its value."""
    try:
        parsed = load(text)
    except _BadValueError as error:
        parsed, root = None, yaml.compose(text, _Loader)
        if isinstance(root, yaml.MappingNode) and error.problem_mark:
            name = [key.value for key, _ in root.value if key.start_mark.index <= error.problem_mark.index][-1:]
            raise InputError(f"--vars: the value of {''.join(map(str, name))} is {error.problem}. {_QUOTE}") from None
    except yaml.YAMLError:
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError("--vars is not a YAML mapping. Write it like '{key: value}'.")
    if not _fits_json(parsed):
        if names := [name for name, value in parsed.items() if not _fits_json(value)]:
            raise InputError(f"--vars: the value of {names[0]} holds itself, or a key that is not text. {_QUOTE}")
        raise InputError(f"--vars has a name that YAML reads as a date, number or switch. {_QUOTE}")
    return parsed


def _fits_json(value: object) -> bool:
    """Vars reach dbt, and the name of its cache, as JSON."""
    try:
        json.dumps(value, default=str, sort_keys=True)
    except (TypeError, ValueError):
        return False
    return True
