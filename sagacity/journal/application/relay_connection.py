"""The connection on which a relay reads the outbox."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sagacity.journal.application.database import Database, Reader, Result
from sagacity.journal.application.forks import at_each_fork, holding_off_forks


class RelayConnection:
    """Connects on demand, reconnects after a failure, and closes before a fork."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._reader: Reader | None = None
        self._in_use = threading.Lock()
        at_each_fork(self, before=RelayConnection.close)

    def run(self, sql: str, parameters: Sequence[Any]) -> Result:
        """Run a query. If an older connection fails, it may have broken while idle: try anew."""
        with holding_off_forks(), self._in_use:
            while True:
                is_new = self._reader is None
                try:
                    self._reader = self._reader or self._database.open_reader()
                    return self._reader.run(sql, parameters)
                except Exception:
                    self._drop()
                    if is_new:
                        raise

    def close(self) -> None:
        """Close the connection, unless another thread is stuck in a query on it."""
        if self._in_use.acquire(blocking=False):
            try:
                self._drop()
            finally:
                self._in_use.release()

    def _drop(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            with suppress(Exception):
                reader.close()
