"""A stream that is being erased or rewritten, and the copies of its data elsewhere in the store."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from sagacity import limits
from sagacity.actors.dead_letters import DeadLetterQueue
from sagacity.codec.packing import pack, unpack_payload
from sagacity.components.edits import EDITS, Erased, Rewritten
from sagacity.components.registry import Registry
from sagacity.components.rejections import NOTIFICATION
from sagacity.components.subscriptions import is_edit
from sagacity.errors import CorruptRecord, SagacityError
from sagacity.journal.maintenance.find_stream_data import Command, Copies, stream_in
from sagacity.journal.maintenance.removal import Removal
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    REJECTED,
    REMOVED,
    Changes,
    EditionRow,
    EventRow,
    InboxRow,
    LetterRow,
    Outcome,
    readable_message,
)
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import COMMANDS, EVENT, REJECTION, SIGNAL, Address, Message, Target
from sagacity.workflows.history.signals import ForgetSteps

PART = 500
"""The commands whose copies one transaction removes."""


@dataclass(frozen=True)
class Audit:
    """What the audit event is to say."""

    id: str
    reason: str
    metadata: str | None


def checked_reason(reason: str) -> str:
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError("reason= takes some text, for the audit event")
    return limits.storable_text(reason)


class Stream:
    def __init__(self, store: Store, registry: Registry, address: Address) -> None:
        self.store, self.registry, self.address = store, registry, address
        self.target = Target(registry.public_name(address.component), address.key)
        self.jobs = registry.stored_name(f"{self.target.domain}/steps")
        with store.read() as session:
            components = session.components()
        self.kinds = {row.stored_name: row.kind for row in components}
        own = [row for row in components if row.stored_name == address.component]
        self._issuers = [row.name for row in own if row.kind == "process manager"]

    def __str__(self) -> str:
        return "/".join(self.target)

    def edition(self, session: Session) -> int:
        return next((row.edition for row in session.editions([self.address])), 0)

    def record(
        self, tx: Transaction, kind: type[Erased | Rewritten], edition: int, audit: Audit
    ) -> None:
        """Write its new edition, by which actors notice, and the audit event."""
        codec, sequence = EDITS.by_class[kind], -max(self.edition(tx.session), 0) - 1
        payload = codec.encode_trusted(kind(*self.target, audit.reason))
        event = EventRow(
            position=0,
            part=self.store.partition(*self.address),
            component=self.address.component,
            key=self.address.key,
            sequence=sequence,
            type=codec.name,
            payload=payload,
            correlation_id=audit.id,
            causation_id=audit.id,
            at=tx.now,
            hops=0,
            trace=None,
            metadata=audit.metadata,
        )
        rows = [EditionRow(self.address.key, self.address.component, edition, None)]
        tx.write(Changes(events=[event], rows=[*rows]))
        Removal(tx).delete_snapshots([self.address])

    # Commands

    def commands(self) -> tuple[list[Command], list[int]]:
        """Its own and those that it caused, and the store's versions before they were read."""
        with self.store.read() as session:
            versions = session.heads().versions
            return Copies(session, self.address).commands(self._issuers), versions

    def caused(self, session: Session, commands: Sequence[Command]) -> list[Target]:
        """The other streams that may have its data in their own events."""
        found = Copies(session, self.address).reactions()
        workflows = [name for name, kind in self.kinds.items() if kind == "workflow"]
        for each in commands:
            if each.next_sequence > each.first_sequence:
                found.add(Address(each.component, each.key))
            if (each.component, each.key) == self.address:  # A run keeps the answer that it gets.
                asker = stream_in(each.cause)
                found |= {
                    Address(w, asker[len(w) + 1 :]) for w in workflows if asker.startswith(f"{w}/")
                }
        gone = {(row.component, row.key) for row in session.editions([*found]) if row.edition < 0}
        others = sorted(found - gone - {self.address})
        return [Target(self.registry.public_name(component), key) for component, key in others]

    def remove_copies(self, tx: Transaction, commands: Sequence[Command], *, deletes: bool) -> None:
        """Empty these commands, and all that tells of their refusals and their dead letters.

        With `deletes` its own go altogether, but for those that a step may yet ask about again.
        """
        copies, removal = Copies(tx.session, self.address), Removal(tx)
        outcomes = tx.session.final_outcomes([(c.id, c.component, c.key) for c in commands])
        refused = [each for each in outcomes if each.status == REJECTED and each.issuer]
        removal.delete_at(copies.notices(refused))
        outcomes += copies.rejections(refused)
        outcomes += self._empty_resolutions(tx, outcomes)
        kept, detached, deleted = (list[Outcome]() for _ in range(3))
        for each in outcomes:
            emptied = replace(each, payload=REMOVED, reason=None, refusal=None, metadata=None)
            if not deletes or (each.component, each.key) != self.address:
                kept.append(emptied)
            else:
                (deleted if each.cause is None or each.issuer else detached).append(emptied)
        removal.replace_outcomes(kept)
        removal.detach_outcomes(detached)
        removal.delete_outcomes(deleted)

    def remove_copies_in_parts(self, *, deletes: bool) -> None:
        commands, _ = self.commands()
        commands.sort(key=lambda each: (each.component, each.key) == self.address)
        for start in range(0, len(commands), PART):
            with self.store.transaction() as tx:
                self.remove_copies(tx, commands[start : start + PART], deletes=deletes)

    def _empty_resolutions(self, tx: Transaction, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Take the error out of the audit events of its dead letters. Return their commands."""
        queues, rows = self.registry.of(DeadLetterQueue).stored, []
        wanted: dict[str, set[str]] = {self.address.component: {self.address.key}}
        for each in outcomes:
            if (each.component, each.key) != self.address:
                wanted.setdefault(each.component, set()).add(each.id)
        for domain, texts in wanted.items():
            for row in Copies(tx.session, self.address).events_with(Address(queues, domain), texts):
                with suppress(CorruptRecord):
                    shape, data = unpack_payload(row.payload)
                    is_own = (domain, data["root"]) == self.address
                    if data["error"] and (is_own or data["message_id"] in texts):
                        rows.append(replace(row, payload=pack((shape, data | {"error": ""}))))
        Removal(tx).replace_events(rows)
        return tx.session.final_outcomes([(row.causation_id, queues, row.key) for row in rows])

    # Messages

    def messages(self, session: Session) -> Iterator[tuple[InboxRow | LetterRow, Message]]:
        """Those to it or from it that are queued or dead. One that holds its lane comes twice."""
        copies = Copies(session, self.address)
        rows: list[Any] = [*copies.queued(), *copies.letters()]
        for row in rows:
            if self._concerns(message := readable_message(row.component, row.key, row.body)):
                yield row, message

    def describe(self, row: InboxRow | LetterRow, message: Message) -> str:
        where = f"the dead letter {row.id}" if isinstance(row, LetterRow) else "queued"
        return f"{message.type} to {self.registry.public_name(row.component)}/{row.key} is {where}"

    def _concerns(self, message: Message) -> bool:
        if message.address == self.address:
            return True
        if message.component == self.jobs:
            is_attempt = message.kind == SIGNAL and message.type != ForgetSteps.__name__
            return is_attempt and message.key.rpartition("/")[0] == self.address.key
        if message.kind == EVENT:
            return bool(
                message.source and message.source.address == self.address and not is_edit(message)
            )
        # An `Answer` to another run belongs to that run's history, and not to this stream.
        if message.kind not in (*COMMANDS, REJECTION):
            return False
        if message.kind == REJECTION:
            with suppress(SagacityError):
                target = NOTIFICATION.decode(message.payload).target
                if (target.domain, target.root) == self.address:
                    return True
        senders = (
            message.source and message.source.address,
            message.origin and message.origin.reply_to,
        )
        return self.address in senders or stream_in(message.cause) == "/".join(self.address)
