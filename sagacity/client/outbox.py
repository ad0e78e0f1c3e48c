"""Sending a message in the application's own transaction, and keeping its sender's order.

Such a message is a row in the outbox until the relay delivers it, while other messages go straight
to the dispatcher. Two rules keep either kind from overtaking the other:

- A direct message is held back while this process may have a committed row for the same address.
  It is sent once the relay has delivered that row.
- A row is written only once this process's direct messages to that address have been answered.
"""

import asyncio
import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from sagacity import limits
from sagacity.client.relay import DeliveryWait, Relay
from sagacity.components.protocols import Behavior
from sagacity.components.registry import Registry
from sagacity.engine.callers.futures import Future
from sagacity.engine.lanes.lanes import Entry
from sagacity.errors import Overloaded, UsageError, WaitTimeout
from sagacity.host.host import Host
from sagacity.interrupts import signal_safe
from sagacity.journal.application.database import OutboxRow, SendersTransaction
from sagacity.journal.queries import Session
from sagacity.journal.records import encode_message
from sagacity.metadata import packed
from sagacity.model import TELL, Address, ComponentStatus, Id, Message, Metadata, RunTerms
from sagacity.observability.telemetry import Telemetry

NAME = "sagacity.outbox"


class OutboxClient:
    """A runtime's use of the outbox. Without `database=` it has no relay, and refuses `put`."""

    def __init__(self, host: Host, registry: Registry, telemetry: Telemetry) -> None:
        self._host, self._telemetry = host, telemetry
        self._database, self._config = registry.setup.database, registry.setup.config
        self.relay: Relay | None = None
        self._lock = signal_safe(threading.Lock())
        self._held: Counter[Address] = Counter()
        """How many messages are held back for each address."""
        self._total_held = 0
        self._last_sent: weakref.WeakValueDictionary[Address, Future[Any]]
        self._last_sent = weakref.WeakValueDictionary()
        """The reply to the last message that was sent to each address with `block=False`."""
        if self._database is not None:
            self.relay = Relay(host, self._database, [*registry.by_stored], telemetry)
            host.hold_back = self._hold_back

    def put(
        self,
        within: object,
        behavior: Behavior,
        key: str,
        encoded: tuple[str, bytes, Any],
        command_id: Id | None = None,
        correlation_id: Id | None = None,
        expected_sequence: int | None = None,
        metadata: Metadata | None = None,
        timeout: object = None,
        terms: RunTerms | None = None,
    ) -> None:
        """Write a message to the outbox, in the transaction of `within`."""
        self._host.check()
        if self._database is None or self.relay is None:
            raise UsageError("within= needs Runtime(database=), whose relay delivers the message")
        new = self._host.new_id()
        id = limits.optional_id(command_id, "command_id") or new
        correlation = limits.optional_id(correlation_id, "correlation_id") or new
        (type, payload, _), now = encoded, self._host.store.now()
        message = Message(behavior.stored, key, TELL, id, type, payload, correlation, now)
        if expected_sequence is not None:
            message.expected_sequence = limits.checked_sequence(expected_sequence)
        message.metadata, message.terms = packed(metadata), terms
        message.revision = behavior.revision.number if behavior.revision else 0
        message.trace = self._telemetry.caller_trace() if self._telemetry.tracing else None
        row = OutboxRow(behavior.stored, key, encode_message(message))
        self._database.add_to_outbox(within, row, self)
        if self.relay.is_simulated:  # A test's own transaction may never commit.
            self.relay.wake()

    # What the integration calls, as an `OutboxObserver`

    def wait_for_earlier(self, address: Address) -> None:
        with suppress(WaitTimeout):
            self._earlier_answered(address).get()

    async def await_earlier(self, address: Address) -> None:
        with suppress(WaitTimeout):
            await self._earlier_answered(address)

    def _earlier_answered(self, address: Address) -> Future[None]:
        """After `outage_wait`, a message with no answer has been stored, or has been given up."""
        answered: Future[None] = Future(self._host, self._config.outage_wait)
        if (reply := self._last_sent.get(address)) is None or reply.is_overdue():
            answered.set()
        else:
            reply.when_done(answered.set)
        return answered

    def written(self, address: Address, transaction: SendersTransaction) -> None:
        assert self.relay is not None
        self.relay.undelivered.add(address, transaction)

    def committing(self) -> None:
        assert self.relay is not None
        self.relay.wake()

    # Waiting for the relay

    def _hold_back(self, entry: Entry, is_blocking: bool) -> bool:
        """Take a message that must wait for the relay, and return whether this one must."""
        relay, addresses, config = self.relay, entry.addresses, self._config
        assert relay is not None
        is_behind = False
        for address in addresses:
            if not is_blocking:
                self._last_sent[address] = entry.reply
            is_behind |= relay.undelivered.includes(address, even_if_open=relay.is_simulated)
            is_behind |= address in self._held
        if not is_behind:
            return False
        has_left: Future[None] = Future(self._host)

        def send(error: Exception | None) -> None:
            try:
                if error is None:
                    self._host.send(entry, may_run=False)
            except Exception as refusal:
                error = refusal
            self._count_held(addresses, -1)
            if error is not None:
                entry.reply.fail(error)
            has_left.set()

        if self._total_held >= config.max_pending:
            raise Overloaded("too many messages wait for the outbox; nothing was stored")
        patience = math.inf if entry.reply.is_patient else config.outage_wait
        held = self._count_held(addresses, 1)
        relay.add_wait(DeliveryWait(addresses, self._host.clock() + patience, send))
        if held > config.mailbox_size and asyncio._get_running_loop() is None:
            self._host.block(has_left, config.overload_wait)  # As a full mailbox slows a sender.
        return True

    def _count_held(self, addresses: Sequence[Address], change: int) -> int:
        """Count a message in or out. Return the most that are held for any of its addresses."""
        with self._lock:
            self._total_held += change
            for address in addresses:
                self._held[address] += change
            for address in filterfalse(self._held.get, addresses):
                self._held.pop(address, None)
            return max(self._held[address] for address in addresses)

    def deliver(self, addresses: Sequence[Address]) -> None:
        """Wait until the store has every row that any process has committed for these addresses."""
        if self.relay is None or not addresses:
            return
        delivered = self._host.future(None, "the outbox has not been delivered")

        def end(error: Exception | None) -> None:
            if error is not None:
                delivered.fail(error)
            delivered.set()

        self.relay.add_wait(DeliveryWait(addresses, give_up_at=-math.inf, then=end))
        delivered.get()

    def idleness(self, is_idle: Callable[[Session], bool]) -> Callable[[Session], bool]:
        """Extend a check that the host has no work, so that it also covers the outbox."""
        if self.relay is None:
            return is_idle
        is_empty = self.relay.emptiness()
        # In this order, a held message that moves to the host meanwhile is not missed.
        return lambda session: not self._held and is_idle(session) and is_empty(session)

    def status(self) -> dict[str, ComponentStatus]:
        return {NAME: self.relay.status()} if self.relay else {}
