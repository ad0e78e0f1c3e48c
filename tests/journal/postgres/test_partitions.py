"""Processes side by side on one PostgreSQL store."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from unittest.mock import Mock

import pytest

from sagacity.errors import StoreUnavailable
from sagacity.journal.opening import open_store
from tests.journal.rows import append, events, follow, key_in
from tests.logbook import PATIENCE, Gate, Write, copier, eventually, logbook, running

ALL = range(16)


@pytest.fixture
def pair(postgres_store):
    with closing(open_store(postgres_store)) as one, closing(open_store(postgres_store)) as other:
        yield one, other


def test_a_busy_partition_is_passed_over_and_is_not_waited_for_for_ever(pair):
    one, other = pair
    with one.transaction([0, 1]):
        with other.transaction([0, 1, 2]) as tx:
            assert tx.parts == [2]
        with other.transaction([0]) as tx:
            assert tx.parts == []


def test_heads_are_read_once_the_lock_is_had(pair):
    one, other = pair

    def head():
        with other.transaction() as tx:
            return tx.heads.positions[3]

    with ThreadPoolExecutor(1) as pool:
        with one.transaction([3]) as tx:
            tx.write(written := events(one, key_in(one, 3), 0))
            waiting = pool.submit(head)
            sql = "SELECT 1 FROM pg_locks WHERE NOT granted"
            eventually(lambda: tx.session.sql.fetch(int, sql))
        assert waiting.result() == written.events[0].position


def test_two_processes_that_want_everything_overlap_and_each_gets_every_partition(
    pair, monkeypatch
):
    monkeypatch.setattr("sagacity.journal.postgres.locks._PEER_MEMORY", PATIENCE)
    monkeypatch.setattr("sagacity.journal.postgres.locks._PATIENCE", PATIENCE)
    served, held = [set(), set()], [ExitStack(), ExitStack()]
    with held[0], held[1]:
        for turn in range(14):
            me = turn % 2
            held[me].close()
            tx = held[me].enter_context(pair[me].transaction(ALL))
            tx.wrote = True
            if turn < 4:  # The two stores alternate until each has seen the other.
                held[me].close()
            else:
                assert 0 < len(tx.parts) < 8
                served[me].update(tx.parts)
    assert served == [set(ALL), set(ALL)]


def test_a_partition_that_another_keeps_locking_is_had_in_the_end(pair):
    greedy, modest = pair
    stop, started = threading.Event(), threading.Event()

    def hog():
        while not stop.is_set():
            with greedy.transaction([0]):
                started.set()
                stop.wait(0.05)

    def parts():
        with modest.transaction([0, 1]) as tx:
            return tx.parts

    with ThreadPoolExecutor(1) as pool:
        hogging = pool.submit(hog)
        try:
            assert started.wait(PATIENCE)
            for _ in range(2):
                eventually(lambda: 0 in parts())
        finally:
            stop.set()
        hogging.result()


def test_a_transaction_without_locks_does_not_restart_the_wait_for_a_partition(pair, monkeypatch):
    clock = Mock(**{"seconds.return_value": 0.0})
    monkeypatch.setattr("sagacity.journal.postgres.locks.clock", clock)
    holder, waiter = pair
    with holder.transaction([0]):
        with waiter.transaction([0, 1]) as tx:
            assert tx.parts == [1]
        with waiter.transaction([]) as tx:
            assert tx.parts == []
        clock.seconds.return_value = 121.0
        with pytest.raises(StoreUnavailable, match="over 120 seconds"), waiter.transaction([0]):
            pass


def test_no_position_is_reserved_twice(pair):
    def reserve(store):
        with store.transaction([pair.index(store)]) as tx:
            return [position for _ in range(300) for position in tx.reserve_positions(10)]

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(reserve, pair)
    assert (one, other) == (sorted(one), sorted(other))
    assert sorted(one + other) == list(range(1, 6001))


def test_an_append_held_open_while_later_ones_commit_reaches_the_subscriber(pair):
    one, other = pair
    slow, fast = key_in(one, 0), key_in(one, 1)
    with one.transaction([0]) as tx:
        tx.write(events(one, slow, 0))
        append(other, fast, 0)
        early, cursor = follow(other)
    late, _ = follow(other, cursor)
    assert [(event.key, event.position) for event in early + late] == [(fast, 2), (slow, 1)]


def test_subscribers_move_past_a_rollback_and_an_unrelated_open_transaction(postgres_store, pair):
    Log, Copy = logbook(), logbook("copy")
    with running(postgres_store, Log, Copy, copier(Log, Copy)) as runtime:
        with pytest.raises(KeyError), pair[0].transaction() as tx:  # noqa: PT012
            tx.write(events(pair[0], "lost", 0))
            tx.session.heads()
            raise KeyError
        with pair[1].snapshot(), pair[0].transaction([]) as unrelated:
            unrelated.session.sql.fetch(int, "SELECT txid_current()")
            runtime.ref(Log, "a").ask(Write("after"))
            runtime.drain(PATIENCE)
            assert runtime.ref(Copy, "a").state().lines == ["after"]


def test_a_slow_handler_keeps_its_lock_past_the_lease_and_holds_up_no_other_partition(
    new_postgres_store,
):
    gate, url = Gate(), new_postgres_store(lease=0.5)
    Log = logbook(gate=gate)
    with running(url, Log) as slow, running(url, Log) as other:
        store = slow._store
        with gate.holding(slow.ref(Log, key_in(store, 0))) as answer:
            behind = other.ref(Log, key_in(store, 0)).ask(Write("behind"), block=False)
            until = store.now() + 1_000_000
            other.ref(Log, key_in(store, 1)).ask(Write("beside"), timeout=PATIENCE)
            eventually(lambda: store.now() > until)
        assert [each.get(timeout=PATIENCE).next_sequence for each in (answer, behind)] == [1, 2]


def test_a_commit_wakes_the_other_processes(postgres_server):
    url, heard, sequences = postgres_server.store(), threading.Event(), iter(range(10**6))
    with closing(open_store(url)) as one, closing(open_store(url)) as other:
        one.listen(lambda _: None, "one")
        other.listen(lambda _: heard.set(), "other")
        eventually(lambda: append(one, "a", next(sequences)) and heard.is_set())


def test_the_clock_is_the_databases_and_a_slow_answer_does_not_set_it_back(monkeypatch):
    pytest.importorskip("psycopg")
    from sagacity.journal.postgres import connection

    class Machine:
        micros = 100

    machine = Machine()
    monkeypatch.setattr(connection, "ticks", lambda: machine.micros)
    clock = connection.Clock()
    clock.observe(5_000, sent=90)
    assert clock.now() == 5_000
    machine.micros = 900
    clock.observe(5_010, sent=105)
    assert clock.now() == 5_800
    clock.observe(1_000, sent=900)
    assert clock.now() == pytest.approx(1_000, abs=1)
