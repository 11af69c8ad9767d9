"""Finding the secrets that must not reach a log."""

import os
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

_SECRET_KEY = re.compile("pass|token|secret|private_key|access_key|api_key|key_id|authorization", re.IGNORECASE)
_PASSWORD = re.compile(r"(?:password|token|AccountKey)=([^\s;&]+)|://[^:/@]+:([^@]+)@", re.IGNORECASE)


def secrets_of(credentials: object) -> list[str]:
    """Those of dbt's environment variables, and those in a profile's credentials if there are any yet."""
    values = [value for name, value in os.environ.items() if name.startswith("DBT_ENV_SECRET")]
    values += _secrets_in(vars(credentials)) if credentials else []
    return [value for value in values if value.strip()]


def _secrets_in(value: Any, key: str = "") -> Iterator[str]:
    """At any depth of a profile: the values of keys that name a secret, and the passwords within addresses."""
    if isinstance(value, str):
        yield from [value] if _SECRET_KEY.search(key) else ["".join(found) for found in _PASSWORD.findall(value)]
    elif isinstance(value, list | tuple):
        yield from (secret for item in value for secret in _secrets_in(item, key))
    elif isinstance(value, dict) or is_dataclass(value):
        for name, item in (value if isinstance(value, dict) else vars(value)).items():
            yield from _secrets_in(item, str(name))
