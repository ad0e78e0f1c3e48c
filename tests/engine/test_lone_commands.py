"""A command with few others beside it commits by one guarded append, and keeps every guarantee."""

import asyncio
import gc
import random
import signal
import threading
import time
import weakref
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest

from sagacity import (
    Aggregate,
    CommandIdConflict,
    DeadLettered,
    OutcomeUnknown,
    Projector,
    Rejected,
    Retry,
    RunContext,
    Runtime,
    Schedule,
    StepContext,
    UsageError,
    applies,
    handles,
    workflow,
)
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw
from sagacity.engine.cache import states
from sagacity.journal.postgres.wire import Wire
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    answers,
    copier,
    eventually,
    in_batches,
    logbook,
    running,
)
from tests.pgbouncer import pgbouncer

ONE = Decimal(1)
lone_only = pytest.mark.lone_only


def count_appends(runtime):
    """Gives a list that gains an item for each guarded append that commits."""
    store, appended = runtime._store, []

    def append(guards, changes, intact=store.append):
        if (news := intact(guards, changes)) is None and changes:
            appended.append(guards[0].command_id)
        return news

    store.append = append
    return appended


@lone_only
def test_every_way_to_send_one_command_takes_the_short_path(store):
    Log = logbook()

    def write(ctx: StepContext) -> int:
        return len(ctx.ask(Log, "a", Write("step")).state.lines)

    @workflow("writing")
    async def writing(run: RunContext, _: None) -> int:
        return await run.step(write)

    async def awaited():
        return await log.ask(Write("awaited"), block=False)

    with running(store, Log, writing) as runtime:
        log, appended = runtime.ref(Log, "a"), count_appends(runtime)
        log.ask(Write("plain"))
        log.ask(Write("timed"), timeout=PATIENCE, command_id="given", metadata={"user": "ann"})
        assert asyncio.run(awaited()).state.lines == ["plain", "timed", "awaited"]
        assert runtime.start(writing, None).result().value == 4
        assert len(appended) == 4


@lone_only
@pytest.mark.parametrize("is_pooled", [False, True], ids=["direct", "behind PgBouncer"])
def test_a_request_is_one_round_trip_on_postgres(postgres_server, is_pooled, monkeypatch):
    trips, send = [], Wire.send

    def counting(wire, *arguments):
        trips.append(threading.get_ident())
        return send(wire, *arguments)

    with pgbouncer(postgres_server) as pooler:
        url = postgres_server.store()
        with running(url.replace(postgres_server.url, pooler) if is_pooled else url, Account) as rt:
            (account := rt.ref(Account, "a")).ask(OpenAccount("Ann"))
            monkeypatch.setattr(Wire, "send", counting)
            for count in range(1, 21):
                assert account.ask(Deposit(ONE), command_id=count).state.balance == count
            assert trips.count(threading.get_ident()) == 20


@lone_only
def test_an_append_waits_for_the_disk_whatever_the_sessions_default(postgres_server):
    import psycopg

    url = postgres_server.store(schema="lazy", options="-csynchronous_commit%3Doff")
    with running(url, Account) as runtime, psycopg.connect(postgres_server.url) as admin:
        admin.execute(
            "CREATE FUNCTION lazy.check() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            "ASSERT current_setting('synchronous_commit') = 'on'; RETURN NULL; END $$;"
            "CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON lazy.stored_events "
            "INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION lazy.check(); COMMIT"
        )
        account, appended = runtime.ref(Account, "a"), count_appends(runtime)
        account.ask(OpenAccount("Ann"), command_id="open")
        account.ask(OpenAccount("Ann"), command_id="open")  # A miss, which need not wait.
        account.ask(Deposit(ONE))
        assert len(appended) == 2


def test_a_refusal_and_an_acceptance_rest_on_what_another_process_has_committed(store):
    with running(store, Account) as one, running(store, Account) as other:
        mine, theirs = one.ref(Account, "a"), other.ref(Account, "a")
        mine.ask(OpenAccount("Ann"))
        theirs.ask(Deposit(ONE))
        assert mine.ask(Withdraw(ONE)).state.balance == 0
        with pytest.raises(Rejected):
            theirs.ask(Withdraw(ONE))


def test_a_handler_that_fails_only_on_an_outdated_state_uses_no_attempt(store):
    class Strict(logbook(), domain="log", retry=Retry(attempts=1)):
        @handles
        def write(self, command: Write) -> Written:
            assert len(self.lines) == int(command.text)
            return Written(command.text)

    with running(store, Strict) as one, running(store, Strict) as other:
        for number, runtime in enumerate([one, other, one, other]):
            runtime.ref(Strict, "a").ask(Write(str(number)))
        one.ref(Strict, "a").tell(Write("4"))
        assert one.ref(Strict, "a").ask(Write("5")).next_sequence == 6


def test_a_failing_handler_is_called_once_for_each_attempt(store):
    Log = logbook(retry=Retry(attempts=3, delay=0), x=(broken := Fault()))
    with running(store, Log) as runtime:
        with pytest.raises(DeadLettered):
            runtime.ref(Log, "a").ask(Write("x"))
        assert (broken.calls, runtime.dead_letters.list()[0].attempts) == (3, 3)


@pytest.mark.parametrize("is_generated", [False, True])
def test_a_repeated_id_gets_its_first_answer_from_any_process(store, is_generated):
    Log = logbook()
    with running(store, Log) as one, running(store, Log) as other:
        first = one.ref(Log, "a").ask(Write("x"), command_id=None if is_generated else "id")
        one.ref(Log, "a").ask(Write("y"))
        for runtime in one, other:
            again = runtime.ref(Log, "a").ask(Write("x"), command_id=first.command_id)
            assert (again, again.state.lines) == (first, ["x"])
            with pytest.raises(CommandIdConflict):
                runtime.ref(Log, "a").ask(Write("z"), command_id=first.command_id)


@dataclass(frozen=True)
class Arm:
    seconds: float


class Alarm(logbook(), domain="alarm"):
    @handles
    def arm(self, command: Arm) -> Schedule:
        return Schedule("bell", Write("rang"), after=timedelta(seconds=command.seconds))


def test_a_timer_is_set_replaced_and_fired_without_a_poll(store):
    with running(store, Alarm, poll_interval=3600) as runtime:
        alarm = runtime.ref(Alarm, "a")
        alarm.ask(Arm(3600))
        alarm.ask(Arm(0.01))
        eventually(lambda: alarm.state().lines == ["rang"])
        assert runtime.status().components["alarm"].timers == 0


def test_a_command_does_not_overtake_a_timer_that_came_due_while_no_process_ran(store):
    with running(store, Alarm, background=False) as runtime:
        runtime.ref(Alarm, "a").ask(Arm(0))
    with running(store, Alarm) as runtime:
        assert runtime.ref(Alarm, "a").ask(Write("x")).state.lines == ["rang", "x"]


@lone_only
def test_a_handler_that_hangs_holds_up_only_its_own_root_and_keeps_its_order(store):
    Log = logbook(gate=(gate := Gate()))
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        sent = [log.ask(Write("gate"), block=False)]
        gate.wait_until_reached()
        sent += [log.ask(Write(str(number)), block=False) for number in range(10)]
        runtime.ref(Log, "b").tell(Write("x"))
        assert runtime.ref(Log, "b").ask(Write("y")).state.lines == ["x", "y"]
        assert not any(each.done for each in sent)
        gate.open()
        assert answers(sent)[-1].state.lines == ["gate", *"0123456789"]


@lone_only
def test_a_sagas_command_waits_for_a_lone_turn_of_its_target(store):
    gate, copied = Gate(), Fault(0)
    Log, Copy = logbook(), logbook("copy", gate=gate, x=copied)
    with running(store, Log, Copy, copier(Log, Copy)) as runtime:
        held = runtime.ref(Copy, "a").ask(Write("gate"), block=False)
        gate.wait_until_reached()
        for root in "a", "b":
            runtime.ref(Log, root).ask(Write("x"))
        eventually(lambda: runtime.ref(Copy, "b").state().lines)
        assert copied.calls == 1
        gate.open()
        held.get()
        runtime.drain(PATIENCE)
        assert sorted(runtime.ref(Copy, "a").state().lines) == ["gate", "x"]


@lone_only
def test_a_handler_that_loops_on_its_callers_thread_is_timed_out(store):
    def spin():
        while True:
            pass

    Log = logbook(retry=Retry(attempts=1), spin=spin)
    with running(store, Log, handler_timeout=0.2) as runtime:
        with pytest.raises(DeadLettered, match="HandlerTimeout"):
            runtime.ref(Log, "a").ask(Write("spin"))
        assert runtime.ref(Log, "a").ask(Write("x")).next_sequence == 1


@lone_only
def test_a_timeout_and_a_close_are_on_time_while_a_handler_hangs(store):
    Log = logbook(gate=(gate := Gate()))
    runtime = running(store, Log)
    with pytest.raises(OutcomeUnknown):
        runtime.ref(Log, "a").ask(Write("gate"), timeout=0.01)
    held = runtime.ref(Log, "b").ask(Write("gate"), block=False)
    runtime.close(timeout=0.01)
    with pytest.raises(OutcomeUnknown):
        held.get(timeout=0)
    gate.open()


class TimeLimit(Exception):
    """As a task queue raises from a signal's handler."""


@lone_only
@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit, TimeLimit])
def test_interrupts_at_random_moments_reach_the_program_and_lose_or_double_nothing(store, kind):
    chance, is_armed, raised, caught = random.Random(1), False, 0, 0

    def interrupt(*_):
        nonlocal is_armed, raised
        if is_armed:
            is_armed, raised = False, raised + 1
            raise kind

    before = signal.signal(signal.SIGALRM, interrupt)
    left = signal.setitimer(signal.ITIMER_REAL, 0)  # That of pytest-timeout.
    try:
        with running(store, Account, snapshot_every=10**6) as runtime:
            (account := runtime.ref(Account, "a")).ask(OpenAccount("Ann"))
            for number in range(300):
                deposit, began = Deposit(ONE), time.perf_counter()
                account.ask(deposit, command_id=f"timed {number}")
                seconds = chance.uniform(0, time.perf_counter() - began)
                try:
                    is_armed = True
                    signal.setitimer(signal.ITIMER_REAL, seconds)
                    account.ask(deposit, command_id=number)
                    is_armed = False
                except kind:
                    caught += 1
                account.ask(deposit, command_id=number, timeout=PATIENCE)
            assert account.state().balance == 600
            assert caught == raised > 0
            assert runtime.dead_letters.list() == []
    finally:
        signal.setitimer(signal.ITIMER_REAL, *left)
        signal.signal(signal.SIGALRM, before)


@lone_only
def test_many_callers_share_batches_and_a_quiet_spell_brings_the_short_path_back(store):
    Log = logbook()
    with running(store, Log) as runtime:
        appended = count_appends(runtime)
        answers([runtime.ref(Log, n % 100).ask(Write("x"), block=False) for n in range(1000)])
        assert len(appended) < 500
        for number in range(30):
            runtime.ref(Log, "a").ask(Write("x"), command_id=number)
        assert "29" in appended


@lone_only
def test_lone_commands_take_snapshots(store):
    applied = []

    class Log(logbook(), domain="log"):
        @applies
        def written(self, event: Written) -> None:
            applied.append(event)

    with running(store, Log, snapshot_every=10) as runtime:
        for _ in range(45):
            runtime.ref(Log, "a").ask(Write("x"))
    applied.clear()
    with running(store, Log, snapshot_every=10) as runtime:
        assert runtime.ref(Log, "a").state().next_sequence == 45
    assert len(applied) < 20


@lone_only
def test_remembered_states_are_bounded_in_number_and_in_bytes(store, monkeypatch):
    Log = logbook()
    monkeypatch.setattr(states, "MOST_BYTES", 500_000)
    with running(store, Log, max_actors=20) as runtime:
        remembered = runtime._host.states
        for root in range(30):
            runtime.ref(Log, root).ask(Write("x"))
        assert len(remembered) == 20
        for root in range(30):
            runtime.ref(Log, root).ask(Write("x" * 20_000))
        assert len(remembered) < 5
        for _ in range(3):
            receipt = runtime.ref(Log, "large").ask(Write("x" * 40_000))
        assert (len(receipt.state.lines), remembered.get(("log", "large")).state) == (3, None)


def test_another_process_hears_of_a_lone_command_without_a_poll(postgres_store):
    Log, Copy = logbook(), logbook("copy")

    class Seen(Projector, name="seen", sources=[Log], durable=False):
        count = 0

        @handles
        def see(self, event: Written) -> None:
            self.count += 1

    never = {"poll_interval": 3600}
    with (
        running(postgres_store, Log, Copy, copier(Log, Copy), **never) as worker,
        running(postgres_store, Log, Seen, background=False, **never) as follower,
        running(postgres_store, Log, background=False, **never) as web,
    ):
        log, copy, seen = web.ref(Log, "a"), worker.ref(Copy, "a"), follower.projector(Seen)
        # A notification is lost if it comes before the others have begun to listen.
        eventually(lambda: log.ask(Write("x")) and copy.state().lines and seen.count)
        for _ in range(5):
            count = log.ask(Write("x")).next_sequence
        eventually(lambda: len(copy.state().lines) == seen.count == count)


def test_a_receipts_state_is_a_copy_of_the_state_just_after_its_command(store):
    Log = logbook()
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        receipts = answers([log.ask(Write(text), block=False) for text in "abc"])
        receipts[1].state.lines.append("mine")
        log.ask(Write("d"))
        assert ["".join(each.state.lines) for each in receipts[::-1]] == ["abc", "ab", "a"]
        assert log.state().lines == list("abcd")
    with pytest.raises(UsageError, match="closed"):
        receipts[0].state  # noqa: B018


def test_the_state_after_a_batchs_command_usually_needs_no_read(sqlite_store):
    Log = logbook()
    with running(sqlite_store, Log) as runtime, in_batches(runtime):
        runtime._store.news = Fault()
        for count in range(1, 4):
            assert len(runtime.ref(Log, "a").ask(Write("x")).state.lines) == count


def test_a_state_that_must_be_read_is_not_made_up_after_an_erasure(sqlite_store):
    Log = logbook()
    with running(sqlite_store, Log) as runtime, in_batches(runtime):
        receipts = [runtime.ref(Log, "a").ask(Write("x")) for _ in range(2)]
        runtime.erase(Log, "a", reason="asked")
        with pytest.raises(LookupError, match="erased"):
            receipts[1].state  # noqa: B018


def test_a_workflows_body_cannot_use_a_receipts_state(sqlite_store):
    Log = logbook()

    @workflow("peeking")
    async def peeking(run: RunContext, _: None) -> str:
        receipt = await run.ask(Log, "a", Write("x"))
        with pytest.raises(UsageError) as raised:
            receipt.state  # noqa: B018
        return str(raised.value)

    with running(sqlite_store, Log, peeking) as runtime:
        assert "read the state in a step" in runtime.start(peeking, None).result(PATIENCE).value


def test_a_service_that_keeps_a_receipt_does_not_keep_a_closed_runtime_alive():
    class Service:
        pass

    class Plain(Aggregate, domain="plain"):
        @handles
        def write(self, command: Write) -> None:
            pass

    service = Service()
    with Runtime([Plain], store=":memory:", services=[service]) as runtime:
        service.receipt = runtime.ref(Plain, "a").ask(Write("x"))
    alive = weakref.ref(service)
    del service, runtime
    eventually(lambda: gc.collect() >= 0 and alive() is None)
