"""Spares dbt the work that changes no result."""

import gc
from contextlib import contextmanager
from unittest.mock import patch

from dbt_common.events.base_types import EventLevel
from dbt_common.events.event_manager import EventManager
from dbt_common.tests import enable_test_caching


@contextmanager
def thrifty_dbt():
    """Parses each macro once a process, formats no debug event, and seldom collects garbage."""
    fire_event, thresholds = EventManager.fire_event, gc.get_threshold()

    def fire_unless_debug(manager, e, level=None, *arguments, **options):
        if (level or e.level_tag()) != EventLevel.DEBUG:
            fire_event(manager, e, level, *arguments, **options)

    enable_test_caching()
    gc.set_threshold(200_000)
    try:
        with patch.object(EventManager, "fire_event", fire_unless_debug):
            yield
    finally:
        gc.set_threshold(*thresholds)
