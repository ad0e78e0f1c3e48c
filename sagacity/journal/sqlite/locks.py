"""Locks on a SQLite store's files that nothing else in the process can drop.

SQLite uses POSIX locks, and a process loses all of those when it closes any descriptor of the file,
as happens when the application looks into the store with `sqlite3`. Another connection then
believes that it is the last one open, and deletes the write-ahead log while it is in use. Linux's
open-file-description locks, which this module takes, survive such a close.
"""

import os
import sqlite3
import struct
import sys
from collections.abc import Callable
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
    """Marks a store's files as in use, and makes writing processes take turns fairly."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.guard: sqlite3.Connection | None = None
        """The connection from `bar_other_writers`. Closing it drops the process's POSIX locks, as
        closing the lock files does, so it is closed together with them."""
        self._log = os.open(f"{path}-wal", os.O_RDWR)
        link = b"/proc/%d/fd/%d" % (os.getpid(), self._log)
        self._log_link = link if os.path.realpath(link) == os.fsencode(f"{path}-wal") else None
        self._in_use = [os.open(path + suffix, os.O_RDONLY) for suffix in _IN_USE]
        for file, span in zip(self._in_use, _IN_USE.values(), strict=True):
            _locker(file, _READ, *span)()
        self._join_queue = _locker(self._log, _WRITE, _QUEUE)
        self._leave_queue = _locker(self._log, _FREE, _QUEUE)
        self._become_writer = _locker(self._log, _WRITE, _WRITER)
        self.end_writing = _locker(self._log, _FREE, _QUEUE, 2)
        """Releases the queue lock too, in case a signal has interrupted `begin_writing`."""

    def begin_writing(self) -> None:
        """Wait for the write lock. Taking the queue lock first keeps any process from starving.

        Call `end_writing` afterwards, even if this raises.
        """
        self._join_queue()
        self._become_writer()
        self._leave_queue()

    def check_linked(self) -> None:
        """Raise `StoreUnavailable` if the database file or its write-ahead log was deleted."""
        if not (self._has_log() and os.fstat(self._in_use[0]).st_nlink):
            raise StoreUnavailable(
                f"store {self._path}: the file or its -wal file was deleted while in use, "
                "so a commit would not survive a crash"
            )

    def _has_log(self) -> bool:
        """Whether the -wal file still exists.

        This reads the file's name from /proc if it can, and avoids `fstat`. Once a file's times
        have been read, Linux writes its inode again at the next sync, which slows small commits.
        """
        if self._log_link and os.readlink(self._log_link).endswith(b"-wal"):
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
