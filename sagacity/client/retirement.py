"""Retires a component that the code no longer has, by deleting its pending work from the store."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sagacity.codec.packing import readable
from sagacity.components.attempts import AFTER_RETIREMENT, ASKED, GRANTED, permit_message
from sagacity.components.registry import Registry
from sagacity.components.replies import Answer, Refusal, reply
from sagacity.errors import UsageError
from sagacity.journal.permits import Requester, waiting_for
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes, InboxRow, LetterRow, readable_message
from sagacity.journal.reports import EventFilter, Reports
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import COMMANDS, SIGNAL, Address, Message

_PAGE = 1_000


@dataclass(frozen=True)
class Retired:
    """How much pending work a component had when it was retired."""

    messages: int
    timers: int
    dead_letters: int
    open_runs: int
    """The workflow's unfinished runs. They stay in the store, but never continue."""


def retire(store: Store, registry: Registry, name: str, force: bool) -> Retired:
    """Delete the pending work of the component `name`, and return how much there was.

    Unless `force` is set, refuse if work would be lost. The runs and crons that wait for the lost
    work are told.
    """
    with store.transaction() as tx:
        tx.session.sql.allow_long_work()
        known = {row.name: row for row in tx.session.components()}
        if name not in known:
            raise LookupError(f"the store has no component {name!r}")
        stored, kind = known[name].stored_name, known[name].kind
        if stored in registry.by_stored:
            raise UsageError(f"{name} is among this runtime's components; remove it first")
        names = [stored, f"{stored}/steps"] if kind == "workflow" else [stored]
        messages, timers, dead_letters, open_runs = Reports(tx.session).work_of(names)
        dropped = Retired(messages, timers, dead_letters, open_runs)
        # Nothing is lost with these kinds: a projector's messages are copies of events, and the
        # timers of a cron or retention component only wake that component.
        if not (
            force or kind in ("projector", "cron", "retention") or dropped == Retired(0, 0, 0, 0)
        ):
            raise UsageError(
                f"{name} has work that would be lost: {dropped.messages:,} messages, "
                f"{dropped.timers:,} timers, {dropped.dead_letters:,} dead letters and "
                f"{dropped.open_runs:,} open runs. Let its code finish that, or pass force=True"
            )
        _answer_awaiters(store, tx, stored, name)
        tx.retire([*names, f"{stored}/expiry"] if kind == "workflow" else names)
    return dropped


def _answer_awaiters(store: Store, tx: Transaction, stored: str, name: str) -> None:
    """Queue an answer for each run and cron that waits for the component's work."""
    why, answers = f"{name} was retired", {}
    for to, token, cause in _unanswered_requests(tx.session, stored):
        answers[to, token] = cause, Answer(token, refusal=Refusal("retired", why))
    for to, token, cause in _awaited_runs(tx.session, stored):
        answers[to, token] = cause, Answer(token, error=why, in_doubt=True)
    messages = [reply(cause, tx.now, to, answer) for (to, _), (cause, answer) in answers.items()]
    # A grant that is too old to use makes a step ask again, if its code still has the limit.
    messages += [
        permit_message(
            GRANTED, Address(each.component, each.key), limit, each.ticket, AFTER_RETIREMENT
        )
        for limit, each in _unanswered_asks(tx, stored)
    ]
    rows = [InboxRow.of(each, store.partition(*each.address), tx.now) for each in messages]
    tx.write(Changes(queued=rows))


def _unanswered_requests(session: Session, stored: str) -> Iterator[tuple[Address, str, Message]]:
    """Yield the awaiter, token and message of each awaited command or start that has not run."""
    kinds: list[Any] = [InboxRow, LetterRow]
    for row in (row for kind in kinds for page in session.rows(kind) for row in page):
        if row.component == stored:
            message = readable_message(row.component, row.key, row.body)
            if message.kind in COMMANDS and (origin := message.origin) and origin.token is not None:
                yield origin.reply_to, origin.token, message


def _unanswered_asks(tx: Transaction, limit: str) -> Iterator[tuple[Address, Requester]]:
    """Yield each attempt that has asked a limit for a permit and has none, with the limit's key."""
    yield from waiting_for(tx, limit)
    for row in (row for page in tx.session.rows(InboxRow) for row in page):
        if row.component == limit:
            message = readable_message(row.component, row.key, row.body)
            if message.type == ASKED and (source := message.source):
                yield message.address, Requester(*source.address, source.sequence)


def _awaited_runs(session: Session, stored: str) -> Iterator[tuple[Address, str, Message]]:
    """Yield the awaiter and token of each open run that has an awaiter, and a cause for its answer.

    The workflow's code is gone, so the events are read as plain data.
    """
    reports = Reports(session)
    for status in ("pending", "running", "compensating"):
        after = None
        while page := reports.statuses(None, stored, status, _PAGE, after):
            for key in (row.key for row in page):
                awaited = EventFilter(stored, key, type="RunAwaited")
                for event in reports.stream(awaited, backwards=True):
                    awaiter, id = readable(event.payload), f"retired {event.position}"
                    cause = Message(stored, key, SIGNAL, id, "", b"", event.correlation_id, at=0)
                    cause.metadata = event.metadata
                    yield Address(awaiter["component"], awaiter["key"]), awaiter["token"], cause
            after = page[-1].key, stored
