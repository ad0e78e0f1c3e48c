"""Rewriting a stream's events in place, in one transaction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from sagacity.components.edits import Rewritten
from sagacity.components.handlers import signature_of
from sagacity.components.letters import describe
from sagacity.components.state import Evolver
from sagacity.engine.callers.answers import stored_event
from sagacity.erasure.streams import PART, Audit, Stream
from sagacity.errors import Rejected
from sagacity.journal import inbox
from sagacity.journal.maintenance.removal import Removal
from sagacity.journal.queries import Session
from sagacity.journal.records import EventRow, LetterRow, encode_message
from sagacity.journal.reports import EventFilter, Reports
from sagacity.journal.writes import Transaction
from sagacity.metadata import packed, unpacked
from sagacity.model import EVENT, NEVER, Metadata, Target

MapMetadata = Callable[[dict[str, str]], Metadata]


@dataclass(frozen=True)
class Rewrite:
    """The result of a rewrite: which stream it was, and how many events the stream has."""

    domain: str
    root: str
    events: int
    caused: list[Target]
    """The other streams in which this stream caused events, or that it shared a group of commands
    with. They are left as they are."""
    stale_projectors: list[str]
    """The projectors that do not handle the rewrite, and keep the old data until a rebuild."""


class _Draft:
    """The rewritten events so far, held in memory. Each is applied to a state, to check it."""

    def __init__(
        self, stream: Stream, evolver: Evolver, function: Callable[..., Any], mask: MapMetadata
    ) -> None:
        self._stream, self._evolver, self._function, self._mask = stream, evolver, function, mask
        parameters = signature_of(function).parameters.values()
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
            event = self._function(*(stored.data, stored)[: self._arguments])
            try:
                type, payload = self._evolver.record(self._state, event)
            except Exception as error:
                why = f"at sequence {sequence}, {describe(error)[0]}"
                raise Rejected(f"{self._stream} would not replay: {why}", "no_replay") from error
            # Keep the trace's ids, and drop the caller's tracing baggage, which may hold user data.
            trace = row.trace and row.trace.partition("\n")[0]
            if (metadata := self._mask(unpacked(row.metadata))) is None:
                raise TypeError("mask_metadata= must return the metadata that is to stay")
            new = replace(row, type=type, payload=payload, trace=trace, metadata=packed(metadata))
            if new != row:
                self.changed[sequence] = new
            self.rows.append(replace(new, checksum=0))


def rewrite(
    stream: Stream, evolver: Evolver, function: Callable[..., Any], mask: MapMetadata, audit: Audit
) -> Rewrite:
    """Replace each of the stream's events with what `function` returns for it.

    The new events are drafted with no lock held, and then written in one transaction.
    """
    store, draft = stream.store, _Draft(stream, evolver, function, mask)
    with store.read() as session:
        edition, page = stream.edition(session), draft.next_page(session)
    if edition < 0 or not page:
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
        _update_messages(stream, tx, draft.changed, edition + 1)
        stream.remove_copies(tx, commands[:PART], deletes=False)
    if not is_whole:
        stream.remove_copies_in_parts(deletes=False)
    with store.read() as session:
        caused = stream.caused(session, commands)
        stale = stream.stale_projectors(session, Rewritten)
    return Rewrite(*stream.target, len(draft.rows), caused, stale)


def _update_messages(
    stream: Stream, tx: Transaction, changed: dict[int, EventRow], edition: int
) -> None:
    """Put the rewritten events into the subscribers' queued messages and dead letters.

    Raise `Rejected` if any other pending message, such as a saga's command, came of a changed
    event.
    """
    queued, letters = [], []
    for row, message in stream.messages(tx.session):
        source = message.source
        if not (
            source and source.address == stream.address and (event := changed.get(source.sequence))
        ):
            continue
        if message.kind != EVENT:
            raise Rejected(
                f"{stream} has unfinished work: {stream.describe(row, message)}, and was made of "
                f"the event of sequence {source.sequence}. Let that end first",
                "unfinished",
            )
        message = replace(
            message,
            type=event.type,
            payload=event.payload,
            metadata=event.metadata,
            trace=event.trace,
            edition=edition,
        )
        row.body = encode_message(message)
        if isinstance(row, LetterRow):
            row.type, row.error, row.traceback = message.type, "its event has been rewritten", ""
            letters.append(row)
        else:
            inbox.note_rewrite(row, tx.now)
            queued.append(row)
    Removal(tx).replace_messages(queued, letters)
