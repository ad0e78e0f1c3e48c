"""Loading a long history or a large state neither holds the lock long nor uses much memory."""

import threading
import time
from dataclasses import dataclass

import pytest

from sagacity import Aggregate, Config, EventRouter, Send, applies, handles
from sagacity.components.state import Evolver
from sagacity.journal.postgres.queries import PostgresSession
from sagacity.journal.sqlite.queries import SqliteSession
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, Gate, Write, Written, answers, logbook, running


@dataclass(frozen=True)
class Fill:
    events: int
    size: int = 0
    items: int = 0


@dataclass(frozen=True)
class Filled:
    data: bytes
    items: int


def archive(applying=lambda state: None):
    class Archive(Aggregate, domain="archive"):
        size: int = 0
        items: list[int] = []

        @handles
        def fill(self, command: Fill) -> list[Filled]:
            return [Filled(b"x" * command.size, command.items)] * command.events

        @applies
        def filled(self, event: Filled) -> None:
            self.size += len(event.data)
            self.items += range(event.items)
            applying(self)

    return Archive


def test_a_history_of_mixed_sizes_is_read_whole_in_pages_of_a_few_megabytes(store, monkeypatch):
    Archive, fills = (
        archive(),
        [Fill(300, 1), Fill(7, 10**6), Fill(3000, 5), Fill(7, 10**6), Fill(1)],
    )
    with running(store, Archive, snapshot_every=10**6) as runtime:
        for fill in fills:
            runtime.ref(Archive, "a").ask(fill)
        runtime.ref(Archive, "a").stop()
        pages = []
        for kind in (SqliteSession, PostgresSession):

            def histories(session, spans, read=kind.histories):
                pages.append(sum(len(each.payloads) for each in read(session, spans)))
                return read(session, spans)

            monkeypatch.setattr(kind, "histories", histories)

        assert runtime.ref(Archive, "a").state().size == sum(f.events * f.size for f in fills)
    assert max(pages) < 5 * 2**20
    assert len(pages) < 30


@pytest.mark.parametrize("need", ["ask", "send", "destination"])
def test_other_roots_and_processes_go_on_while_a_long_history_loads(store, need):
    Log, gate, slow = logbook(), Gate(), threading.Event()

    def applying(state):
        if slow.is_set() and state.next_sequence in (0, 200):
            time.sleep(0.01)  # Longer than a batch's time slice.
        if slow.is_set() and state.next_sequence == 2_000:
            gate()

    Archive = archive(applying)
    saga = EventRouter("saga", source=Log)
    if need == "destination":
        send = lambda event, destination: Send(Archive, "copy", Fill(1, destination.size))  # noqa: E731
        saga.on(Written, send, prepares=lambda event: (Archive, "long"))
    else:
        saga.on(Written, lambda event: Send(Archive, "long", Fill(1)))
    with running(store, Archive, snapshot_every=10**6) as runtime:
        runtime.ref(Archive, "long").ask(Fill(3_000, 1))

    slow.set()
    with (
        running(store, Archive, Log, saga, batch_time=0.005, batch_size=5) as runtime,
        running(store, Archive, background=False) as other,
    ):
        runtime.drain(PATIENCE)
        if need == "ask":
            runtime.ref(Archive, "long").ask(Fill(1), block=False)
            runtime.ref(Archive, "short").ask(Fill(1), timeout=PATIENCE)
        else:
            runtime.ref(Log, "a").ask(Write("x"), timeout=PATIENCE)
        gate.wait_until_reached()
        # On PostgreSQL these roots cover every partition, which shows that none is locked.
        answers([other.ref(Archive, str(root)).ask(Fill(1), block=False) for root in range(100)])
        slow.clear()
        gate.open()
        runtime.drain(PATIENCE)

        if need == "destination":
            assert runtime.ref(Archive, "copy").state().size == 3_000
        else:
            assert runtime.ref(Archive, "long").state().next_sequence == 3_001
        assert runtime.dead_letters.list() == []


def test_a_snapshot_is_taken_with_no_lock_held(store, monkeypatch):
    Log, gate, snapshot = logbook(), Gate(), Evolver.snapshot
    monkeypatch.setattr(Evolver, "snapshot", lambda *arguments: gate() or snapshot(*arguments))
    with running(store, Log, snapshot_every=1) as runtime, running(store, Log) as other:
        runtime.ref(Log, "a").ask(Write("one"), timeout=PATIENCE)
        gate.wait_until_reached()

        assert other.ref(Log, "a").ask(Write("two"), timeout=PATIENCE).next_sequence == 2
        gate.open()


def test_a_large_state_waits_for_more_events_between_its_snapshots(monkeypatch):
    taken, snapshot = [], Evolver.snapshot
    monkeypatch.setattr(Evolver, "snapshot", lambda e, s: taken.append(s.root) or snapshot(e, s))
    Archive = archive()
    with Simulation([Archive], config=Config()) as sim:
        for root, items in (("small", 50), ("large", 3_000)):
            sim.ref(Archive, root).ask(Fill(1, items=items))
            for _ in range(20):
                sim.ref(Archive, root).ask(Fill(100))
        sim.drain()

    assert (taken.count("small"), taken.count("large")) == (20, 1)


def test_a_sagas_destinations_stay_loaded_until_the_last_of_them_is(sqlite_store, monkeypatch):
    monkeypatch.setattr("sagacity.engine.cache.actor_cache._GRACE", 200_000)
    with running(sqlite_store, Archive := archive(), snapshot_every=10**6) as runtime:
        for root in "abcde":
            runtime.ref(Archive, root).ask(Fill(200))

    Log, applied = logbook(), []
    Archive = archive(lambda state: applied.append(time.sleep(0.0005)))
    saga = EventRouter("saga", source=Log).on(
        Written,
        lambda event, destinations: None,
        prepares=lambda event: [(Archive, root) for root in "abcde"],
    )
    with running(sqlite_store, Archive, Log, saga, max_actors=2, batch_time=0.005) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.drain(PATIENCE)
    assert len(applied) < 3_000
