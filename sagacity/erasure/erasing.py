"""Erasing a stream.

The first transaction writes the tombstone, and removes all of a short stream's data too. The rest
of a long stream is removed in further transactions. After a crash, erasing again finishes the job.
"""

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from sagacity.components.edits import Erased
from sagacity.erasure.erased_runs import end_run
from sagacity.erasure.streams import PART, Audit, Stream
from sagacity.erasure.unfinished import unfinished_work
from sagacity.errors import Rejected
from sagacity.journal import inbox
from sagacity.journal.maintenance.find_stream_data import Command, StreamDataFinder, commands_to
from sagacity.journal.maintenance.removal import Removal
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    DEAD,
    ERASED,
    REMOVED,
    Changes,
    LetterRow,
    ResolutionRow,
    encode_message,
)
from sagacity.journal.reports import EventFilter, Reports
from sagacity.journal.writes import Transaction
from sagacity.model import COMMANDS, NEVER, SIGNAL, Message, Target

KINDS = "aggregate", "process manager", "workflow"
"""The kinds of component whose streams can be erased."""
_EVENTS = 10 * PART
"""The most events that one transaction deletes."""
_MOST_NAMED = 5
"""The most pieces of unfinished work that a refusal lists."""


@dataclass(frozen=True)
class Erasure:
    """What an erasure has removed or, in a dry run, would remove."""

    domain: str
    root: str
    events: int
    commands: int
    """How many commands were sent to the stream, or caused by it."""
    timers: int
    caused: list[Target]
    """The other streams that may hold this stream's data, because its messages reached them or
    it shared a group of commands with them. They are left as they are."""
    dropped: list[str]
    """A description of each piece of unfinished work, which only `force` drops."""
    stale_projectors: list[str]
    """The projectors with no handler for `Erased`, which keep the data until a rebuild."""


def plan_erasure(stream: Stream) -> Erasure:
    """Report what erasing the stream would remove, without changing anything."""
    commands, _ = stream.commands()
    with stream.store.snapshot() as session:
        return _plan(stream, session, commands)


def erase(stream: Stream, audit: Audit, *, force: bool) -> Erasure:
    """Erase the stream. Without `force`, raise `Rejected` if it has unfinished work."""
    commands, versions = stream.commands()
    with stream.store.transaction() as tx:
        tx.session.sql.allow_long_work()
        if not (is_whole := tx.heads.versions == versions):
            own = commands_to(tx.session, [stream.address])
            commands = [*{each.name: each for each in (*commands, *own)}.values()]
        refuse_if_unfinished(plan := _plan(stream, tx.session, commands), force)
        if stream.edition(tx.session) != ERASED:
            if stream.kinds[stream.address.component] == "workflow":
                end_run(stream, tx, audit)
            stream.record(tx, Erased, ERASED, audit)
        stream.remove_copies(tx, _drop_messages(stream, tx), deletes=True)
        if len(commands) <= PART:
            stream.remove_copies(tx, commands, deletes=True)
            is_whole &= _delete_events(stream, tx)
        else:
            is_whole = False
    if not is_whole:
        # Commands that were handled just before the lock was taken may have reached more streams.
        later = stream.remove_copies_in_parts(deletes=True)
        with stream.store.read() as session:
            caused = sorted({*plan.caused, *stream.caused(session, later)})
        count = len({each.name for each in (*commands, *later)})
        plan = dataclasses.replace(plan, caused=caused, commands=count)
    while not is_whole:
        with stream.store.transaction() as tx:
            is_whole = _delete_events(stream, tx)
    return plan


def refuse_if_unfinished(plan: Erasure, force: bool) -> None:
    if plan.dropped and not force:
        more = len(plan.dropped) - _MOST_NAMED
        causes = [*plan.dropped[:_MOST_NAMED], *([f"{more:,} more"] if more > 0 else [])]
        raise Rejected(
            f"{plan.domain}/{plan.root} has unfinished work: {'; '.join(causes)}. Let that end, "
            "or drop it with force=True",
            "unfinished",
        )


def _plan(stream: Stream, session: Session, commands: list[Command]) -> Erasure:
    finder = StreamDataFinder(session, stream.address)
    events, timers = finder.count("stored_events"), finder.count("timers")
    unfinished = unfinished_work(stream, session)
    if not (events or commands or timers or unfinished or stream.edition(session)):
        raise LookupError(f"the store has nothing of {stream}")
    return Erasure(
        domain=stream.target.domain,
        root=stream.target.root,
        events=events,
        commands=len(commands),
        timers=timers,
        caused=stream.caused(session, commands),
        dropped=unfinished,
        stale_projectors=stream.stale_projectors(session, Erased),
    )


def _drop_messages(stream: Stream, tx: Transaction) -> list[Command]:
    """Empty and discard the stream's messages and dead letters. Delete its timers, its status and,
    if it is a run, the items that it emitted. Return the messages, as commands with no outcome.

    Inbox rows are flagged as discarded and not deleted, because only a round that runs a lane may
    remove the lane's rows.
    """
    queued, letters, dropped = [], [], []
    for row, message in stream.messages(tx.session):
        dropped.append(Command(message.id, *message.address, "", None, None, DEAD))
        row.body = encode_message(_emptied(stream, message))
        if isinstance(row, LetterRow):
            letters.append(row)
            continue
        inbox.discard(row, tx.now)
        queued.append(row)
    removal = Removal(tx)
    removal.replace_messages([*queued, *letters])
    tx.write(Changes(rows=[ResolutionRow(each.id, discarded=1) for each in letters]))
    removal.delete_waits(stream.address)
    removal.delete_statuses([stream.address])
    removal.delete_run_data([stream.address])
    return dropped


def _emptied(stream: Stream, message: Message) -> Message:
    """A copy of a message without the erased stream's data."""
    is_to_it = message.address == stream.address
    if is_to_it and message.kind in COMMANDS and message.origin is not None:
        return message  # This command's data is its issuer's, who gets it back with the refusal.
    kind = SIGNAL if message.kind in COMMANDS and not is_to_it else message.kind
    return replace(
        message, kind=kind, payload=REMOVED, origin=None, metadata=None, trace=None, terms=None
    )


def _delete_events(stream: Stream, tx: Transaction) -> bool:
    """Delete up to `_EVENTS` of the stream's events, and return whether none is left.

    The newest events go first, so that a projector that reads meanwhile finds no gap in the stream.
    """
    reports, removal, its = Reports(tx.session), Removal(tx), EventFilter(*stream.address)
    last = reports.stream(its, backwards=True)
    first = max((last[0].sequence or 0) + 1 - _EVENTS, 0) if last else 0
    if last and not first:
        # A projector that was rebuilt since the tombstone may have read the remaining events again.
        stream.mark_stale_projectors(tx, Erased)
    removal.link_shared_correlations(stream.address, first)
    removal.delete_events([(*stream.address, first, NEVER)])
    removal.delete_at(reports.notices(its, with_edits=False))
    return not first
