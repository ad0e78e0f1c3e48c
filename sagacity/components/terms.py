"""Checks the options with which a caller, a saga or a parent starts a run."""

from datetime import datetime
from typing import Any

from sagacity import limits
from sagacity.components.protocols import Components, GrantsPermits
from sagacity.model import SECOND, RunTerms, Seconds, to_micros, to_seconds

Deadline = Seconds | datetime | None


def terms_of(
    registry: Components, now: int, *, deadline: Deadline = None, limit: Any, priority: int
) -> RunTerms | None:
    """Return a start's options as they are stored, or None if it has none.

    `limit` is a `Limit`, or what its `key` method returned. A span as `deadline` counts from `now`.
    """
    if deadline is None and limit is None and priority == 0:
        return None
    if type(priority) is not int or abs(priority) > limits.PRIORITY:
        most = f"{limits.PRIORITY:,}"
        raise ValueError(f"priority= is a whole number from -{most} to {most}, not {priority!r}")
    terms = RunTerms(priority=priority)
    if isinstance(deadline, datetime):
        terms.deadline = to_micros(deadline)
    elif deadline is not None:
        seconds = to_seconds(deadline)
        terms.deadline = limits.later(now, seconds * SECOND) if seconds > 0 else now
    if limit is None:
        if priority:
            raise ValueError("priority= orders the runs that wait for a limit; give limit= too")
        return terms
    whole = getattr(limit, "limit", limit)
    if not isinstance(behavior := registry.of(whole), GrantsPermits):
        raise TypeError(f"limit= takes a Limit or its .key(...), and {behavior.name} is no Limit")
    if whole is not limit and callable(limit.key):
        raise TypeError("the key of a run's limit is an id, and cannot be a function")
    terms.limit, terms.key = behavior.stored, "" if whole is limit else limit.key
    return terms
