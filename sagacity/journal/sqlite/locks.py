"""Locks on a SQLite store's files that nothing else in the process can drop.

SQLite uses POSIX locks, and a process loses all of them when it closes any descriptor of the
file, as a host does that looks into the store with `sqlite3`. Another connection then takes
itself for the last one and deletes the live log. Open-file-description locks stay put.
"""

import os
import sqlite3
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sagacity.errors import StoreUnavailable

# The bytes that SQLite read-locks to say "in use", in the database and in its shared memory.
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}
# SQLite locks nothing in its log file, so its first two bytes are free for a writers' queue.
_QUEUE, _WRITER = 0, 1

if sys.platform == "linux":
    import fcntl

    def _locker(file: int, kind: int, start: int, length: int = 1) -> Callable[[], object]:
        request = struct.pack("hhqqi4x", kind, 0, start, length, 0)
        return partial(fcntl.fcntl, file, fcntl.F_OFD_SETLKW, request)

    _READ, _WRITE, _FREE = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK
else:

    def _locker(file: int, kind: int, start: int, length: int = 1) -> Callable[[], object]:
        """Other systems have no such locks, and rely on SQLite's own."""
        return lambda: None

    _READ = _WRITE = _FREE = 0


class FileLocks:
    def __init__(self, path: str) -> None:
        self._path = path
        self.guard: sqlite3.Connection | None = None
        """Closing it drops POSIX locks, as closing these files does, so it goes with them."""
        self._log = os.open(f"{path}-wal", os.O_RDWR)
        self._in_use = [os.open(path + suffix, os.O_RDONLY) for suffix in _IN_USE]
        for file, span in zip(self._in_use, _IN_USE.values(), strict=True):
            _locker(file, _READ, *span)()
        self._join_queue = _locker(self._log, _WRITE, _QUEUE)
        self._leave_queue = _locker(self._log, _FREE, _QUEUE)
        self._become_writer = _locker(self._log, _WRITE, _WRITER)
        self.end_writing = _locker(self._log, _FREE, _WRITER)

    def begin_writing(self) -> None:
        """Wait for the other processes. Passing through the queue keeps any from starving."""
        self._join_queue()
        try:
            self._become_writer()
        finally:
            self._leave_queue()

    def check_linked(self) -> None:
        if not (self._has_log() and os.fstat(self._in_use[0]).st_nlink):
            raise StoreUnavailable(
                f"store {self._path}: the file or its -wal file was deleted while in use, "
                "so a commit would not survive a crash"
            )

    def _has_log(self) -> bool:
        """Once its times have been read, Linux writes a file's inode again at its next sync,
        which slows every small commit. Its name can be read without that."""
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{self._log}").endswith("-wal"):
                return True
        return os.fstat(self._log).st_nlink > 0

    def unlock(self) -> None:
        for file in self._in_use:
            _locker(file, _FREE, 0, 0)()

    def close(self) -> None:
        if self.guard:
            self.guard.close()
        for file in (self._log, *self._in_use):
            os.close(file)
