"""Rewriting a stream's events in place, in one transaction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from sagacity.codec.packing import readable
from sagacity.components.edits import Rewritten
from sagacity.components.handlers import signature_of
from sagacity.components.letters import summarize
from sagacity.components.protocols import Behavior
from sagacity.components.state import Evolver
from sagacity.engine.callers.answers import stored_event
from sagacity.erasure.streams import PART, Audit, Stream
from sagacity.errors import Rejected
from sagacity.journal import inbox
from sagacity.journal.maintenance.removal import Removal
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    REMOVED,
    EventRow,
    InboxRow,
    LetterRow,
    TimerRow,
    encode_message,
)
from sagacity.journal.reports import EventFilter, Reports
from sagacity.journal.writes import Transaction
from sagacity.metadata import packed, unpacked
from sagacity.model import COMMANDS, EVENT, NEVER, TIMER, Message, Metadata, Target

MapMetadata = Callable[[dict[str, str]], Metadata]


@dataclass(frozen=True)
class Rewrite:
    """The result of a rewrite: which stream it was, and how many events the stream has."""

    domain: str
    root: str
    events: int
    caused: list[Target]
    """The other streams that may hold this stream's data, as in `Erasure.caused`."""
    stale_projectors: list[str]
    """The projectors that do not handle the rewrite, and keep the old data until a rebuild."""


@dataclass(frozen=True)
class Masks:
    """The caller's functions that say what becomes of a stream's data."""

    event: Callable[..., Any]
    metadata: MapMetadata
    message: Callable[[Any], object] | None

    def of_metadata(self, stored: str | None) -> str | None:
        if (metadata := self.metadata(unpacked(stored))) is None:
            raise TypeError("mask_metadata= must return the metadata that is to stay")
        return packed(metadata)


def _bare(trace: str | None) -> str | None:
    """Keep a trace's ids, and drop the caller's tracing baggage, which may hold user data."""
    return trace and trace.partition("\n")[0]


class _Draft:
    """The rewritten events so far, held in memory. Each is applied to a state, to check it."""

    def __init__(self, stream: Stream, evolver: Evolver, masks: Masks) -> None:
        self._stream, self._evolver, self._masks = stream, evolver, masks
        parameters = signature_of(masks.event).parameters.values()
        self._arguments = 2 if sum(p.default is p.empty for p in parameters) > 1 else 1
        self._state = evolver.cls(stream.address.key)
        self.rows: list[EventRow] = []
        self.changed: dict[int, EventRow] = {}
        """The events that differ from the stored ones, by sequence."""

    def next_page(self, session: Session) -> list[EventRow]:
        return Reports(session).stream(
            EventFilter(*self._stream.address), len(self.rows) - 1, NEVER, PART
        )

    def add(self, rows: list[EventRow]) -> None:
        """Rewrite the next stored events. Raise `Rejected` if the new events do not replay."""
        for row in rows:
            stored, sequence = stored_event(row, self._stream.registry), len(self.rows)
            if row.sequence != sequence:
                raise Rejected(
                    f"{self._stream} lacks the event of sequence {sequence}", "no_replay"
                )
            event = self._masks.event(*(stored.data, stored)[: self._arguments])
            try:
                type, payload = self._evolver.record(self._state, event)
            except Exception as error:
                why = f"at sequence {sequence}, {summarize(error)}"
                raise Rejected(f"{self._stream} would not replay: {why}", "no_replay") from error
            trace, metadata = _bare(row.trace), self._masks.of_metadata(row.metadata)
            new = replace(row, type=type, payload=payload, trace=trace, metadata=metadata)
            if new != row:
                self.changed[sequence] = new
            self.rows.append(replace(new, checksum=0))


def rewrite(stream: Stream, behavior: Behavior, masks: Masks, audit: Audit) -> Rewrite:
    """Replace each of the stream's events with what `masks.event` returns for it.

    The new events are drafted with no lock held, and then written in one transaction.
    """
    assert behavior.evolver is not None
    store, draft = stream.store, _Draft(stream, behavior.evolver, masks)
    with store.read() as session:
        edition, page = stream.edition(session), draft.next_page(session)
        is_empty = not (page or stream.has_messages(session))
    if edition < 0 or is_empty:
        raise LookupError(f"{stream} has no events{', as it was erased' if edition else ''}")
    while page:
        draft.add(page)
        with store.read() as session:
            page = draft.next_page(session) if len(page) > 10 else []
    commands, versions = stream.commands()
    with store.transaction() as tx:
        tx.session.sql.allow_long_work()
        is_whole = tx.heads.versions == versions and len(commands) <= PART
        if stream.edition(tx.session) != edition:
            raise Rejected(f"{stream} was erased or rewritten meanwhile; try again", "edited")
        while page := draft.next_page(tx.session):  # Events appended since the draft was made.
            draft.add(page)
        Removal(tx).replace_events(draft.rows)
        stream.record(tx, Rewritten, edition + 1, audit)
        _update_messages(stream, behavior, tx, masks, draft.changed, edition + 1)
        stream.remove_copies(tx, commands[:PART], deletes=False)
    if not is_whole:
        commands = stream.remove_copies_in_parts(deletes=False)
    with store.read() as session:
        caused = stream.caused(session, commands)
        stale = stream.stale_projectors(session, Rewritten)
    return Rewrite(*stream.target, len(draft.rows), caused, stale)


def _update_messages(
    stream: Stream,
    behavior: Behavior,
    tx: Transaction,
    masks: Masks,
    changed: dict[int, EventRow],
    edition: int,
) -> None:
    """Rewrite the stream's timers, queued messages and dead letters, and blank their errors.

    Raise `Rejected` if any of them may hold the old data, and cannot be rewritten.
    """
    rows: list[InboxRow | LetterRow | TimerRow] = []
    pending: list[tuple[Any, Message]] = [*stream.messages(tx.session), *stream.timers(tx.session)]
    for row, message in pending:
        source = (
            message.source if message.source and message.source.address == stream.address else None
        )
        event = changed.get(source.sequence) if source else None
        if message.kind == EVENT:
            if source is None or not changed:
                continue
            if event is not None:
                message = replace(
                    message,
                    type=event.type,
                    payload=event.payload,
                    metadata=event.metadata,
                    trace=event.trace,
                    edition=edition,
                )
        elif event is not None:
            why = f"was made of the event of sequence {event.sequence}. Let that end first"
            raise _unfinished(stream, row, message, why)
        elif message.payload == REMOVED or source is not None:
            continue
        elif message.address == stream.address and message.kind in (*COMMANDS, TIMER):
            if changed and masks.message is None and readable(message.payload) != {}:
                why = "may hold the old data. Pass mask_message=, or let that end first"
                raise _unfinished(stream, row, message, why)
            message = _masked(message, behavior, masks, edition)
        elif changed:
            raise _unfinished(stream, row, message, "may hold the old data. Let that end first")
        else:
            continue
        row.body = encode_message(message)
        if isinstance(row, LetterRow):
            row.type, row.error = message.type, "its stream has been rewritten"
            row.traceback, row.site = "", None
        elif isinstance(row, InboxRow):
            inbox.note_rewrite(row, tx.now)
        rows.append(row)
    Removal(tx).replace_messages(rows)


def _masked(message: Message, behavior: Behavior, masks: Masks, edition: int) -> Message:
    """A copy of a command or a timer's message to the stream, as the caller's masks change it."""
    masked = replace(message, metadata=masks.of_metadata(message.metadata))
    masked.trace = _bare(message.trace)
    if masks.message is not None:
        if type(new := masks.message(old := behavior.decode(message))) is not type(old):
            names = type(old).__name__, type(new).__name__
            raise TypeError(
                "mask_message= must keep a message's class: {} became {}".format(*names)
            )
        (masked.type, masked.payload, _), masked.edition = behavior.encode(new), edition
    return masked


def _unfinished(stream: Stream, row: Any, message: Message, why: str) -> Rejected:
    what = stream.describe(row, message)
    return Rejected(f"{stream} has unfinished work: {what}, and {why}", "unfinished")
