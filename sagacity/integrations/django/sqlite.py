"""Keeps Sagacity's writes from locking a project out of its SQLite database.

A deferred transaction that has read cannot wait for the write lock, so transactions take that lock
as they begin. With `ATOMIC_REQUESTS` that would run all requests one at a time, so there a request
whose method only reads stays deferred.
"""

from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.core.signals import request_finished, request_started
from django.db import connections
from django.db.backends.signals import connection_created

from sagacity.journal.application.forks import holding_off_forks

_READING_METHODS = "GET", "HEAD", "OPTIONS", "TRACE"


def make_writers_wait(alias: str) -> None:
    """Do nothing unless the alias is SQLite, and the project has left `transaction_mode` unset."""
    database: Any = settings.DATABASES[alias]
    if not str(database.get("ENGINE")).endswith(("sqlite3", "spatialite")):
        return
    if "transaction_mode" in (options := database.setdefault("OPTIONS", {})):
        return
    options["transaction_mode"] = "IMMEDIATE"
    if not database.get("ATOMIC_REQUESTS"):
        return

    def set_mode(mode: str) -> None:
        connection: Any = connections[alias]  # This thread's, which also runs the view.
        connection.transaction_mode = connection._sagacity_mode = mode

    def begin_request(environ: Any = None, scope: Any = None, **_: Any) -> None:
        method = (environ or {}).get("REQUEST_METHOD") or (scope or {}).get("method")
        set_mode("DEFERRED" if method in _READING_METHODS else "IMMEDIATE")

    def end_request(**_: Any) -> None:
        set_mode("IMMEDIATE")

    def restore_mode(connection: Any, **_: Any) -> None:
        """Connecting has reset the mode to the setting's."""
        if mode := getattr(connection, "_sagacity_mode", None):
            connection.transaction_mode = mode

    request_started.connect(begin_request, weak=False)
    request_finished.connect(end_request, weak=False)
    connection_created.connect(restore_mode, weak=False)


def hold_off_forks_while_connected() -> None:
    """Make a fork wait while this thread has a connection to an SQLite file.

    SQLite records in the process's memory which locks the process holds. A child inherits that
    record without the thread that would release the locks, and so is locked out for good.
    """
    for connection in connections.all():
        if connection.vendor == "sqlite" and not hasattr(connection, "_sagacity_fork_hold"):
            _hold_from_connect_to_close(connection)


def _hold_from_connect_to_close(connection: Any) -> None:
    hold = connection._sagacity_fork_hold = ExitStack()
    plain_connect, plain_close = connection.connect, connection._close

    def connect() -> None:
        with ExitStack() as unless_failed:
            unless_failed.enter_context(holding_off_forks())
            plain_connect()
            hold.push(unless_failed.pop_all())

    def close() -> None:
        with hold:
            plain_close()

    if not connection.is_in_memory_db():  # Django never closes a database that is in memory.
        connection.connect, connection._close = connect, close
