"""Spares dbt the work that changes no result."""

import gc
from contextlib import contextmanager

from dbt_common.tests import enable_test_caching


@contextmanager
def thrifty_dbt():
    """Parses each macro once a process, and seldom collects garbage."""
    thresholds = gc.get_threshold()
    enable_test_caching()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
