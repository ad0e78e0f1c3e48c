"""Filling an empty root with the history that another system recorded."""

from collections.abc import Iterable
from datetime import datetime

from sagacity.components.letters import describe
from sagacity.components.protocols import Behavior
from sagacity.components.state import Evolver
from sagacity.errors import Rejected, SagacityError
from sagacity.journal.queries import Session
from sagacity.journal.records import IMPORTED, Changes, EventRow
from sagacity.journal.reports import EventFilter, Reports
from sagacity.journal.store import Store
from sagacity.model import NEVER, Address, to_datetime, to_micros

History = Iterable[tuple[object, datetime]]


def import_history(store: Store, aggregate: Behavior, key: str, history: History, id: str) -> None:
    """Store `history` as the events of an empty root. Repeating the same import does nothing."""
    assert aggregate.evolver is not None
    address, name = Address(aggregate.stored, key), f"{aggregate.name}/{key}"
    rows = _rows(store, aggregate.evolver, address, history, id)
    while True:
        with store.transaction({part := store.partition(*address)}) as tx:
            if part not in tx.parts:
                continue
            tx.session.sql.allow_long_work()
            if any(row.edition < 0 for row in tx.session.editions([address])):
                raise Rejected(f"{name} was erased", "erased")
            if not (stored := _stored(tx.session, address, len(rows) + 1)):
                tx.write(Changes(events=rows))
                return
        imported = [row for row in stored if row.hops == IMPORTED]
        if not (rows and _are_alike(aggregate.evolver, imported, rows)):
            raise Rejected(f"{name} has other events already", "not_empty")
        return


def _rows(
    store: Store, evolver: Evolver, address: Address, history: History, id: str
) -> list[EventRow]:
    """Make a history's event rows, checking that its times are in order and that it replays."""
    state, rows, earliest = evolver.cls(address.key), [], -NEVER
    for sequence, (event, time) in enumerate(history):
        if not isinstance(time, datetime):
            raise TypeError(f"a history has pairs of an event and a datetime, not of {time!r:.40}")
        if not earliest <= (at := to_micros(time)) <= store.now():
            why = f"is before {to_datetime(earliest)}" if at < earliest else "lies ahead"
            raise ValueError(f"the time of event {sequence}, {time}, {why}")
        try:
            type, payload = evolver.record(state, event)
        except SagacityError:
            raise
        except Exception as error:
            why = f"at sequence {sequence}, {describe(error)[0]}"
            raise Rejected(f"the history would not replay: {why}", "no_replay") from error
        row = EventRow(
            position=0,
            part=store.partition(*address),
            component=address.component,
            key=address.key,
            sequence=sequence,
            type=type,
            payload=payload,
            correlation_id=id,
            causation_id=id,
            at=at,
            hops=IMPORTED,
            trace=None,
        )
        rows.append(row)
        earliest = at
    return rows


def _stored(session: Session, address: Address, most: int) -> list[EventRow]:
    rows: list[EventRow] = []
    while page := Reports(session).stream(EventFilter(*address), len(rows) - 1, most, NEVER):
        rows += page
    return rows


def _are_alike(evolver: Evolver, stored: list[EventRow], given: list[EventRow]) -> bool:
    """Whether two lists of events have the same times and the same decoded values."""

    def is_alike(a: EventRow, b: EventRow) -> bool:
        read = evolver.events.decode
        is_same = (a.type, a.payload) == (b.type, b.payload)
        return a.at == b.at and (is_same or read(a.type, a.payload) == read(b.type, b.payload))

    return len(stored) == len(given) and all(map(is_alike, stored, given))
