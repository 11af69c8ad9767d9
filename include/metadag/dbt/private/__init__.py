"""Every use of dbt's internals. What `fast_path` imports only saves time, and is left out where it does not fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any


def expect(function: Any, *parameters: str) -> None:
    """Raises ImportError unless a function of dbt has just these parameters."""
    if tuple(signature(function).parameters) != parameters:
        raise ImportError(f"{function.__qualname__} has other parameters")


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Gives an attribute that exists another value, for the length of the block."""
    getattr(owner, name)
    # As it is stored: a class method is not yet bound, and what is inherited is not there.
    own = {name: vars(owner)[name]} if name in vars(owner) else {}
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, own[name]) if own else delattr(owner, name)
