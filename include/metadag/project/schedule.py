"""The values of `meta.schedule`."""

import re

from croniter import croniter

from metadag.user_input import near_miss

PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
}


def read_schedule(typed: object) -> str:
    """A preset or a cron string of five fields, in lower case. Else raises ValueError with the mend."""
    text = " ".join(str(typed).lower().split())
    if text in PRESETS or (text.count(" ") == 4 and re.fullmatch(r"[\w */,#?-]+", text) and croniter.is_valid(text)):
        return text
    near = near_miss(text, PRESETS)
    mend = f"Did you mean {near}?" if near else f"Write five cron fields, or one of {', '.join(PRESETS)}."
    raise ValueError(f"{typed!r} is not a schedule. {mend}")
