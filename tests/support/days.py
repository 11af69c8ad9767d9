"""Shorthand for tests about the lab's days, which lie in January 2024."""

from metadag.periods import Calendar
from support.lab import COPY, RAW

# A copy of the source whose query fails on a row with an amount of 0.
FRAGILE = COPY.format(RAW).replace("amount", "amount * amount / amount as amount")


def days(first, last=None):
    """The label of these days."""
    return f"2024-01-{first:02}..2024-01-{last or first:02}"


def spoil(lab, day, amount=None):
    lab.db.run("update raw.events set amount = %s where id = %s", amount, day)


def built_windows(lab, model):
    """Every window that dbt has written for the model, in order."""
    return [Calendar().label(span) for event in lab.events(model) for span in event["days"]]
