"""Faults that fall between the rounds of a batch, or just after its commit."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
from msgspec.structs import replace

from sagacity import SagaState, StoreUnavailable
from sagacity.journal.opening import open_store
from sagacity.journal.records import decode_message, encode_message
from tests.journal.rows import append, events, key_in
from tests.logbook import PATIENCE, Fault, Gate, Write, copier, eventually, logbook, running
from tests.workflows.scripted import ROME, Script, opened, trip


def test_a_step_is_not_run_again_because_a_read_failed_after_its_claim(sqlite_store):
    flow, gate = trip("a", a={"timeout": 0.3}), Gate()
    script, fault = Script(a=[gate]), Fault(1, StoreUnavailable("the store is down"))
    with opened(sqlite_store, flow, script, late_result_wait=0.01) as runtime:
        dispatcher = runtime._host._dispatcher
        tidy = dispatcher._tidy
        dispatcher._tidy = lambda *a, **k: (dispatcher.has_jobs() and fault(), tidy(*a, **k))
        result = runtime.start(flow, ROME).result(PATIENCE)
        gate.open()

    assert fault.calls
    assert (result.state, script.calls) == (SagaState.COMPENSATION_FAILED, ["a", "undo_a"])


def test_a_step_that_gets_no_thread_runs_once_there_is_one(sqlite_store):
    flow, script, fault = trip("a"), Script(), Fault(1, RuntimeError("can't start new thread"))
    with opened(sqlite_store, flow, script, claim_time=1) as runtime:
        pool = runtime._host._workers._pool
        submit = pool.submit
        pool.submit = lambda task: (fault(), submit(task))

        assert runtime.start(flow, ROME).result(PATIENCE).state is SagaState.COMPLETED
    assert (fault.calls, script.calls) == (2, ["a"])


def test_a_damaged_signal_can_be_discarded_and_other_runs_go_on(sqlite_store):
    flow, script = trip("a"), Script()
    with opened(sqlite_store, flow, script, background=False) as runtime:
        runtime.start(flow, ROME).cancel()
    with closing(apsw.Connection(sqlite_store)) as database:
        job = decode_message(database.execute("SELECT body FROM inbox").get)
        database.execute("UPDATE inbox SET body = ?", [encode_message(replace(job, payload=b"?"))])

    with opened(sqlite_store, flow, script) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.dead_letters.discard(domain="trip") == 1
        runtime.drain(PATIENCE)

        assert runtime.start(flow, ROME).result(PATIENCE).state is SagaState.COMPLETED


def test_a_refused_write_two_causes_after_a_stored_message_is_dead_lettered(sqlite_store):
    Log, Copy = logbook(), logbook("copy")
    with running(sqlite_store, Log, Copy, copier(Log, Copy)) as runtime:
        with closing(apsw.Connection(sqlite_store)) as database:
            database.set_busy_timeout(PATIENCE * 1000)
            database.execute(
                "CREATE TRIGGER refuse BEFORE INSERT ON stored_events WHEN NEW.component = 'copy' "
                "BEGIN SELECT RAISE(ABORT, 'refused'); END"
            )
        runtime.drain(PATIENCE)
        runtime.ref(Log, "a").tell(Write("x"))
        runtime.drain(PATIENCE)

        assert runtime.ref(Log, "a").state().lines == ["x"]
        assert [letter.domain for letter in runtime.dead_letters.list()] == ["copy"]


def test_a_later_round_feeds_a_cause_that_was_committed_after_its_batch_began(postgres_store):
    with (
        closing(open_store(postgres_store)) as one,
        closing(open_store(postgres_store)) as other,
        one.transaction([0]) as tx,
    ):
        cause = append(other, key_in(other, 1), 0)
        effect = events(one, key_in(one, 0), 0)
        tx.write(effect)
        tx.see_causes()

        start, names = [0] * one.partitions, [effect.events[0].component]
        fed, _ = tx.session.feed(start, tx.heads.positions, names, 10)
        assert [event.position for event in fed] == [cause, effect.events[0].position]


def test_a_run_that_has_ended_leaves_no_actor_in_memory(sqlite_store):
    flow = trip("ab")
    with opened(sqlite_store, flow, Script()) as runtime:
        assert runtime.start(flow, ROME).result(PATIENCE).state is SagaState.COMPLETED

        assert len(runtime._host._dispatcher._cache) == 0


def test_a_close_that_begins_between_two_turns_keeps_their_messages_in_order(sqlite_store):
    Log, Copy, gate = logbook(), logbook("copy"), Gate()
    components = Log, Copy, copier(Log, Copy, second=gate)
    with running(sqlite_store, *components, background=False) as runtime:
        for line in ("first", "second"):
            runtime.ref(Log, "a").ask(Write(line))

    with running(sqlite_store, *components) as runtime, ThreadPoolExecutor(1) as pool:
        gate.wait_until_reached()
        pool.submit(runtime.close)
        eventually(lambda: not runtime._host._dispatcher._runs_stored_work)
        gate.open()

    with running(sqlite_store, *components) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.ref(Copy, "a").state().lines == ["first", "second"]
