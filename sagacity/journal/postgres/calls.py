"""Calling the store's functions, each in one round trip that is a transaction of its own."""

import queue
import threading

from sagacity.errors import StoreUnavailable
from sagacity.interrupts import borrow
from sagacity.journal.appends import NotAppended
from sagacity.journal.postgres.connection import settings
from sagacity.journal.postgres.url import Target
from sagacity.journal.postgres.wire import LockTimeout, Silence, Statement, Wire

_MOST_WIRES = 4
_LOCK_WAIT = 0.25
"""After this many seconds' wait for a lock, a command goes to the dispatcher, which can evict the
lock's holder."""
_READ_COMMITTED = Statement(b"SET transaction_isolation = 'read committed'")
_ALWAYS_READ_COMMITTED = Statement(b"SET default_transaction_isolation = 'read committed'")


class Calls:
    """A few connections for guarded appends and reads of news. They are opened when needed.

    A direct connection gets Sagacity's settings once. Behind a pooler the session is not ours to
    change, so the settings are sent before each call, in the same round trip.
    """

    def __init__(self, target: Target, closed: threading.Event) -> None:
        self._target, self._closed = target, closed
        self._for_transaction = settings(target, writing=True, lock_wait=_LOCK_WAIT)
        self._for_session = settings(target, writing=True, lock_wait=_LOCK_WAIT, is_local=False)
        self._idle: list[Wire] = []
        self._permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(_MOST_WIRES):
            self._permits.put(None)

    def call(self, call: Statement, *, only_reads: bool) -> bytes:
        """Return the call's one value.

        A read is repeated if its connection broke while idle, or if a table stays locked, as by
        `compact`. Waiting for that lock in one long call would hide a server that has gone silent.
        """
        permit: list[None] = []
        try:
            borrow(self._permits, permit)
            while True:
                try:
                    wire, is_new = self._idle.pop(), False
                except IndexError:
                    wire, is_new = self._open(only_reads), True
                # An append that is sent on a broken connection would be in doubt for nothing.
                if not (is_new or only_reads) and wire.was_hung_up():
                    wire.close()
                    continue
                try:
                    return self._send(wire, call)
                except StoreUnavailable as error:
                    if wire.is_open and not only_reads:  # The server has said that the call failed.
                        raise NotAppended(str(error)) from None
                    broke_idle = not (is_new or wire.is_open or isinstance(error, Silence))
                    is_locked_out = isinstance(error, LockTimeout) and not self._closed.is_set()
                    if not (only_reads and (broke_idle or is_locked_out)):
                        raise
                finally:
                    if wire.is_open:
                        self._idle.append(wire)
                    if self._closed.is_set():
                        self.close()
        finally:
            if permit:
                self._permits.put(None)

    def _open(self, only_reads: bool) -> Wire:
        try:
            wire = Wire(self._target)
            if wire.is_direct:
                wire.send([self._for_session, _ALWAYS_READ_COMMITTED])
        except StoreUnavailable as error:
            raise error if only_reads else NotAppended(str(error)) from None
        return wire

    def _send(self, wire: Wire, call: Statement) -> bytes:
        statements = [call] if wire.is_direct else [_READ_COMMITTED, self._for_transaction, call]
        return wire.send(statements, self._target.lease + _LOCK_WAIT)[-1].get_value(0, 0) or b""

    def close(self) -> None:
        """Close the idle connections. A connection in use is closed when its call returns."""
        idle, self._idle = self._idle, []
        for wire in idle:
            wire.close()
