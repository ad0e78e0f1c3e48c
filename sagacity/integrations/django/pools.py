"""Makes Django's connection pools (`"pool": True`) safe for Sagacity's jobs to use."""

import ctypes
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created

from sagacity.engine.callers.futures import in_job
from sagacity.journal.application.forks import at_each_fork


def pool_size(connection: Any) -> int | None:
    """Read from the settings: asking for the pool would create it, before tests rename NAME."""
    options = connection.settings_dict["OPTIONS"].get("pool")
    if not options:
        return None
    sizes = {} if options is True else options
    return int(sizes.get("max_size") or sizes.get("min_size", 4))


def guard_pools() -> None:
    connection_created.connect(_replace_if_dropped)
    for connection in connections.all():
        if hasattr(connection, "_connection_pools"):
            at_each_fork(type(connection), in_child=_forget_pools)


def _forget_pools(backend: Any) -> None:
    """In a child, leave the parent's pools alone for good. Django then opens new pools."""
    for pool in backend._connection_pools.values():
        # Closing it would end the parent's sessions, and collecting it would wait for its threads.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
    backend._connection_pools.clear()


def _replace_if_dropped(connection: Any, **_: Any) -> None:
    """A pool hands out connections that the server has dropped, unless it has health checks."""
    is_unchecked = pool_size(connection) and not connection.settings_dict["CONN_HEALTH_CHECKS"]
    if in_job.get() and is_unchecked and not connection.is_usable():
        connection.close()  # The pool discards it.
        connection.connect()  # That sends this signal again, for the next connection.
