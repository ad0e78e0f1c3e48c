"""A stream that is being erased or rewritten, and the copies of its data elsewhere in the store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from sagacity import limits
from sagacity.components.edits import EDITS, Erased, Rewritten, edit_name, missing
from sagacity.components.protocols import Subscribes
from sagacity.components.registry import Registry
from sagacity.components.rejections import NOTIFICATION
from sagacity.components.subscriptions import is_edit
from sagacity.engine.cache.replays import load
from sagacity.errors import CorruptRecord, SagacityError
from sagacity.journal.maintenance.find_stream_data import (
    Command,
    StreamDataFinder,
    commands_to,
    rejections,
    stream_in,
)
from sagacity.journal.maintenance.removal import Removal
from sagacity.journal.maintenance.remove_commands import remove_commands
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    ACCEPTED,
    REJECTED,
    Changes,
    EditionRow,
    EventRow,
    InboxRow,
    LetterRow,
    Outcome,
    TimerRow,
    readable_message,
)
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import COMMANDS, EVENT, REJECTION, Address, Message, Target
from sagacity.observability.telemetry import Telemetry
from sagacity.workflows.history.loading import without_code
from sagacity.workflows.history.state import RunState

PART = 500
"""How many commands one transaction cleans up, and how many events a rewrite reads at a time."""


@dataclass(frozen=True)
class Audit:
    """The id, reason and metadata for the audit event that records an erasure or a rewrite."""

    id: str
    reason: str
    metadata: str | None


def checked_reason(reason: str) -> str:
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError("reason= takes some text, for the audit event")
    return limits.storable_text(reason)


class Stream:
    """One stream to erase or rewrite, with the queries and writes that both jobs share."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        telemetry: Telemetry,
        address: Address,
        caller: Address | None = None,
    ) -> None:
        self.store, self.registry, self.address = store, registry, address
        self._telemetry = telemetry
        self.caller = caller
        """The run whose step is making this edit, if there is one."""
        self.target = Target(registry.public_name(address.component), address.key)
        self.jobs = registry.stored_name(f"{self.target.domain}/steps")
        """The stored name of the component `NAME/steps`, if the stream is a run."""
        with store.read() as session:
            components = session.components()
        self.kinds = {row.stored_name: row.kind for row in components}

    def __str__(self) -> str:
        return "/".join(self.target)

    def edition(self, session: Session) -> int:
        """How many times the stream was rewritten. Negative if it was erased or has expired."""
        return next((row.edition for row in session.editions([self.address])), 0)

    def load_run(self, session: Session) -> RunState:
        """Return the state of the run whose stream this is."""
        flow = without_code(self.address.component)
        run: RunState = load(lambda: nullcontext(session), flow, self.address.key, self._telemetry)
        return run

    def is_undoing(self, session: Session) -> bool:
        """Whether the run has a compensation under way. A run that has ended can have one, after an
        operator has replayed a dead letter. A run whose history is damaged cannot."""
        try:
            return bool(self.load_run(session).to_undo)
        except CorruptRecord:
            return False

    def record(
        self, tx: Transaction, kind: type[Erased | Rewritten], edition: int, audit: Audit
    ) -> None:
        """Write the audit event and the stream's new edition, and delete the stream's snapshot.

        The new edition is how an actor in any process notices that its cached state is stale.
        """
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
        self.mark_stale_projectors(tx, kind)
        Removal(tx).delete_snapshots([self.address])

    def mark_stale_projectors(self, tx: Transaction, kind: type[Erased | Rewritten]) -> None:
        """Record that the durable projectors with no handler for this edit need a rebuild."""
        edit = edit_name(self.address.component, kind.__name__)
        tx.write(Changes(rows=[*missing(tx.session, edit)]))

    def stale_projectors(self, session: Session, kind: type[Erased | Rewritten]) -> list[str]:
        """The projectors that follow the stream, and have no handler for this kind of edit."""
        edit = edit_name(self.address.component, kind.__name__)
        found = {row.component for row in missing(session, edit)}
        found |= {
            each.stored
            for each in self.registry.behaviors
            if isinstance(each, Subscribes) and edit in each.unhandled_edits
        }
        return sorted(map(self.registry.public_name, found))

    # Commands

    def commands(self) -> tuple[list[Command], list[int]]:
        """Return the commands sent to the stream or caused by it, and the partitions' versions.

        The versions are read first, so the list is complete for as long as they have not changed.
        """
        with self.store.read() as session:
            versions = session.heads().versions
            return StreamDataFinder(session, self.address).commands(), versions

    def caused(self, session: Session, commands: Sequence[Command]) -> list[Target]:
        """The other streams that may hold this stream's data, in their events or their timers."""
        finder, name = StreamDataFinder(session, self.address), "/".join(self.address)
        found = finder.reactions() | finder.partners() | set(self.askers(commands))
        found |= {Address(each.component, each.key) for each in commands if each.status == ACCEPTED}
        refused = [each for each in commands if each.status == REJECTED and each.issuer]
        told = {Address(each.component, each.key) for each in rejections(session, refused)}
        found |= {each for each in told if self.kinds[each.component] == "process manager"}
        timers = (readable_message(row.component, row.key, row.body) for row in finder.timers())
        found |= {timer.address for timer in timers if stream_in(timer.cause) == name}
        gone = {(row.component, row.key) for row in session.editions([*found]) if row.edition < 0}
        others = sorted(found - gone - {self.address})
        return [Target(self.registry.public_name(component), key) for component, key in others]

    def askers(self, commands: Sequence[Command]) -> dict[Address, list[Command]]:
        """The runs that sent some of these commands to the stream, and so have its answers."""
        workflows = [f"{name}/" for name, kind in self.kinds.items() if kind == "workflow"]
        found = defaultdict(list)
        for each in commands:
            if (each.component, each.key) == self.address and (run := stream_in(each.cause)):
                for prefix in filter(run.startswith, workflows):
                    found[Address(prefix[:-1], run.removeprefix(prefix))].append(each)
        return found

    def remove_copies(self, tx: Transaction, commands: Sequence[Command], *, deletes: bool) -> None:
        """Remove the data of these commands. With `deletes`, delete those sent to this stream.

        A command with a cause keeps its bare outcome, because a step's next attempt may repeat the
        command, and a trace of the cause would else seem to have lost it.
        """
        is_run = self.kinds[self.address.component] == "workflow"

        def has_cause(outcome: Outcome) -> bool:
            return not (is_run or outcome.cause is None)

        remove_commands(tx, [self.address], commands, deletes=deletes, spares=has_cause)

    def remove_copies_in_parts(self, *, deletes: bool) -> list[Command]:
        """List the stream's commands again, do `remove_copies` for `PART` of them in each
        transaction, and return them."""
        commands, _ = self.commands()
        commands.sort(key=lambda each: (each.component, each.key) == self.address)
        for start in range(0, len(commands), PART):
            with self.store.transaction() as tx:
                self.remove_copies(tx, commands[start : start + PART], deletes=deletes)
        return commands

    # Messages

    def messages(self, session: Session) -> Iterator[tuple[InboxRow | LetterRow, Message]]:
        """Yield the queued messages and dead letters that are to or from the stream.

        A dead letter that blocks its lane is yielded twice: as an inbox row, and as a letter.
        """
        finder = StreamDataFinder(session, self.address)
        rows: list[Any] = [*finder.queued(), *finder.letters()]
        for row in rows:
            if self._concerns(message := readable_message(row.component, row.key, row.body)):
                yield row, message

    def has_messages(self, session: Session) -> bool:
        """Whether the stream has a timer, a pending message or a stored command."""
        pending = chain(self.timers(session), self.messages(session))
        return any(pending) or bool(commands_to(session, [self.address]))

    def timers(self, session: Session) -> Iterator[tuple[TimerRow, Message]]:
        """Yield the stream's own timers."""
        for row in StreamDataFinder(session, self.address).timers():
            if (row.component, row.key) == self.address:
                yield row, readable_message(row.component, row.key, row.body)

    def describe(self, row: InboxRow | LetterRow | TimerRow, message: Message) -> str:
        if isinstance(row, TimerRow):
            return f"its timer {row.name!r} is to send {message.type}"
        where = f"the dead letter {row.id}" if isinstance(row, LetterRow) else "queued"
        return f"{message.type} to {self.registry.public_name(row.component)}/{row.key} is {where}"

    def _concerns(self, message: Message) -> bool:
        """Whether a message is to or from the stream."""
        if message.address == self.address:
            return True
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
