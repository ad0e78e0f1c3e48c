"""Locks on a SQLite store's files that nothing else in the process can drop.

SQLite uses POSIX locks, and a process loses all of those when it closes any descriptor of the file,
as happens when the application looks into the store with `sqlite3`. Another connection then
believes that it is the last one open, and deletes the write-ahead log while it is in use. Linux's
open-file-description locks, which this module takes, survive such a close.
"""

import ctypes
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
_AT_EMPTY_PATH, _STATX_NLINK, _NLINK_WORD = 0x1000, 0x4, 4

if sys.platform == "linux":
    import fcntl

    def _locker(file: int, kind: int, start: int, length: int = 1) -> Callable[[], object]:
        request = struct.pack("hhqqi4x", kind, 0, start, length, 0)
        return partial(fcntl.fcntl, file, fcntl.F_OFD_SETLKW, request)

    _READ, _WRITE, _FREE = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK
    # `PyDLL` keeps the GIL during a call, so two threads never fill one answer at the same time.
    _statx = getattr(ctypes.PyDLL(None), "statx", None)
else:

    def _locker(file: int, kind: int, start: int, length: int = 1) -> Callable[[], object]:
        """Other systems have no such locks, and rely on SQLite's own."""
        return lambda: None

    _READ = _WRITE = _FREE = 0
    _statx = None


def _link_test(file: int) -> Callable[[], bool]:
    """Return a function that tells whether an open file still has a name.

    It asks `statx` for the number of links alone if it can, and avoids `fstat`. Once a file's times
    have been read, Linux writes its inode again at the next sync, which slows small commits.
    """
    # A `struct statx` as 32-bit words. The first is the mask of the fields that were filled in.
    answer = (ctypes.c_uint32 * 64)()

    def has_name() -> bool:
        is_filled = _statx and _statx(file, b"", _AT_EMPTY_PATH, _STATX_NLINK, answer) == 0
        if is_filled and answer[0] & _STATX_NLINK:
            return bool(answer[_NLINK_WORD])
        return os.fstat(file).st_nlink > 0

    return has_name


class FileLocks:
    """Marks a store's files as in use, and makes writing processes take turns fairly."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.guard: sqlite3.Connection | None = None
        """The connection from `bar_other_writers`. Closing it drops the process's POSIX locks, as
        closing the lock files does, so it is closed together with them."""
        self._log = os.open(f"{path}-wal", os.O_RDWR)
        self._in_use = [os.open(path + suffix, os.O_RDONLY) for suffix in _IN_USE]
        for file, span in zip(self._in_use, _IN_USE.values(), strict=True):
            _locker(file, _READ, *span)()
        self._has_file, self._has_log = _link_test(self._in_use[0]), _link_test(self._log)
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
        if not (self._has_log() and self._has_file()):
            raise StoreUnavailable(
                f"store {self._path}: the file or its -wal file was deleted while in use, "
                "so a commit would not survive a crash"
            )

    def unlock(self) -> None:
        for file in self._in_use:
            _locker(file, _FREE, 0, 0)()

    def close(self) -> None:
        if self.guard:
            self.guard.close()
        for file in (self._log, *self._in_use):
            os.close(file)
