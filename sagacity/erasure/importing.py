"""Filling an empty root with the history that another system recorded, and with its timers."""

import hashlib
import warnings
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from sagacity.actors.aggregate import AggregateBehavior
from sagacity.components.letters import summarize
from sagacity.components.outputs import effects_of, listed
from sagacity.components.protocols import Behavior
from sagacity.components.state import Evolver
from sagacity.components.turn import Turn
from sagacity.errors import Rejected, SagacityError
from sagacity.journal.queries import Session
from sagacity.journal.records import IMPORTED, Changes, EventRow, TimerRow, encode_message
from sagacity.journal.reports import EventFilter, Reports
from sagacity.journal.store import Store
from sagacity.metadata import packed, unpacked
from sagacity.model import (
    NEVER,
    TIMER,
    Address,
    Message,
    Metadata,
    Schedule,
    to_datetime,
    to_micros,
    to_seconds,
)

History = Iterable[tuple[object, datetime] | tuple[object, datetime, Metadata | None]]


def checked_timers(aggregate: Behavior, timers: Iterable[Schedule] | None) -> Sequence[Schedule]:
    """Check an import's `timers=`. Warn if it was left out, although the aggregate sets timers."""
    if timers is None:
        if _sets_timers(aggregate):
            warnings.warn(
                f"the handlers of {aggregate.name} set timers, but an import runs no handler; give "
                "import_history the pending timers as timers=[Schedule(...)], or timers=[] if none",
                stacklevel=3,
            )
        return []
    if not isinstance(timers, Iterable):
        raise TypeError(f"timers= takes a list of Schedule, not a {type(timers).__name__}")
    by_name: dict[str, Schedule] = {}
    for timer in listed(each for each in timers):
        if type(timer) is not Schedule:
            raise TypeError(f"timers= takes a list of Schedule, not of {type(timer).__name__}")
        if not isinstance(timer.at, datetime | None):
            raise TypeError(f"the timer {timer.name!r} takes a datetime as at=")
        if not isinstance(timer.after, timedelta | int | float | None):
            raise TypeError(f"the timer {timer.name!r} takes a timedelta or seconds as after=")
        if str(timer.name) in by_name:
            raise ValueError(f"two timers are named {timer.name!r}; one would replace the other")
        by_name[str(timer.name)] = timer
    return [by_name[name] for name in sorted(by_name)]


def _sets_timers(aggregate: Behavior) -> bool:
    """Whether any of an aggregate's handlers names `Schedule`, in its annotation or its body."""
    assert isinstance(aggregate, AggregateBehavior)
    return any(
        Schedule in each.returns
        or "Schedule" in getattr(getattr(each.function, "__code__", None), "co_names", ())
        for each in aggregate.handlers.values()
    )


def import_history(
    store: Store,
    aggregate: Behavior,
    key: str,
    history: History,
    timers: Sequence[Schedule],
    metadata: str | None,
    id: str,
) -> None:
    """Store an empty root's events and timers in one commit. A repeat does nothing."""
    assert aggregate.evolver is not None
    address, name = Address(aggregate.stored, key), f"{aggregate.name}/{key}"
    part = store.partition(*address)
    # This message is not stored. It stands for the import as the cause of the events and timers.
    cause = Message(*address, TIMER, id + _tag(timers), "", b"", id, store.now(), metadata=metadata)
    changes = Changes(events=_event_rows(store, aggregate.evolver, cause, history))
    if timers and not changes.events:
        raise ValueError(f"the history of {name} is empty; an import sets timers only with events")
    for timer, message in effects_of(aggregate, Turn(cause, cause.at), timers).timers:
        assert message is not None
        changes.timers[*address, timer] = TimerRow(
            *address, timer, part, message.not_before, message.id, encode_message(message)
        )
    while True:
        with store.transaction({part}) as tx:
            if part not in tx.parts:
                continue
            tx.session.sql.allow_long_work()
            if any(row.edition < 0 for row in tx.session.editions([address])):
                raise Rejected(f"{name} was erased", "erased")
            if not (stored := _stored(tx.session, address, len(changes.events) + 1)):
                tx.write(changes)
                return
        imported = [row for row in stored if row.hops == IMPORTED]
        if difference := _difference(aggregate.evolver, imported, changes.events):
            raise Rejected(f"{name} {difference}", "not_empty")
        return


def _tag(timers: Sequence[Schedule]) -> str:
    """Return a digest of the timers' names, classes and times, as a suffix for the import's id.

    A timer leaves the store when it fires or is cancelled. The suffix stays with the events, and
    shows whether a repeat has the same timers. It leaves out the messages' data, which may be
    personal.
    """
    terms = [
        f"{each.name} {type(each.message).__name__} "
        + (f"at {to_micros(each.at)}" if each.at else f"after {to_seconds(each.after or 0):f}")
        for each in timers
    ]
    return f"/{hashlib.blake2b(ascii(terms).encode(), digest_size=6).hexdigest()}" if terms else ""


def _event_rows(store: Store, evolver: Evolver, cause: Message, history: History) -> list[EventRow]:
    """Make a history's event rows, checking that its times are in order and that it replays."""
    state, rows, earliest = evolver.cls(cause.key), [], -NEVER
    for sequence, entry in enumerate(history):
        event, time, metadata = _parts(entry, cause.metadata)
        if not earliest <= (at := to_micros(time)) <= store.now():
            why = f"is before {to_datetime(earliest)}" if at < earliest else "lies ahead"
            raise ValueError(f"the time of event {sequence}, {time}, {why}")
        try:
            type, payload = evolver.record(state, event)
        except SagacityError:
            raise
        except Exception as error:
            why = f"at sequence {sequence}, {summarize(error)}"
            raise Rejected(f"the history would not replay: {why}", "no_replay") from error
        row = EventRow(
            position=0,
            part=store.partition(*cause.address),
            component=cause.component,
            key=cause.key,
            sequence=sequence,
            type=type,
            payload=payload,
            correlation_id=cause.correlation_id,
            causation_id=cause.id,
            at=at,
            hops=IMPORTED,
            trace=None,
            metadata=metadata,
        )
        rows.append(row)
        earliest = at
    return rows


def _parts(entry: object, shared: str | None) -> tuple[object, datetime, str | None]:
    """Return an entry's event, its time, and its own metadata added to the import's `shared`."""
    match tuple(entry) if isinstance(entry, Iterable) else None:
        case (event, datetime() as time):
            return event, time, shared
        case (event, datetime() as time, own):
            return event, time, packed(unpacked(shared) | unpacked(packed(own)))
        case (_, time) | (_, time, _):
            raise TypeError(f"a history has pairs of an event and a datetime, not of {time!r:.40}")
    raise TypeError(
        "each entry of a history is (event, datetime) or (event, datetime, metadata), "
        f"and this {type(entry).__name__} is neither"
    )


def _stored(session: Session, address: Address, most: int) -> list[EventRow]:
    rows: list[EventRow] = []
    while page := Reports(session).stream(EventFilter(*address), len(rows) - 1, most, NEVER):
        rows += page
    return rows


def _difference(evolver: Evolver, stored: list[EventRow], given: list[EventRow]) -> str | None:
    """Say how a root's imported events differ from those given, or return None for a repeat."""

    def is_alike(a: EventRow, b: EventRow) -> bool:
        read = evolver.events.decode
        is_same = (a.type, a.payload) == (b.type, b.payload)
        return a.at == b.at and (is_same or read(a.type, a.payload) == read(b.type, b.payload))

    def tag(row: EventRow) -> str:
        return row.causation_id.removeprefix(row.correlation_id)

    if not (given and len(stored) == len(given) and all(map(is_alike, stored, given))):
        return "has other events already"
    if tag(stored[0]) != tag(given[0]):
        had = "other" if tag(stored[0]) else "no"
        return f"was imported with {had} timers; to set a timer now, send it a command"
    if [unpacked(row.metadata) for row in stored] != [unpacked(row.metadata) for row in given]:
        return "was imported with other metadata"
    return None
