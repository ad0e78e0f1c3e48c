"""`ask_all` commits every command of a group or none, once, and in each sender's order."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given

from sagacity import (
    Aggregate,
    CommandIdConflict,
    Config,
    LimitExceeded,
    OutcomeUnknown,
    Overloaded,
    Rejected,
    Retry,
    RunContext,
    Schedule,
    SequenceMismatch,
    StepContext,
    UsageError,
    applies,
    handles,
    workflow,
)
from sagacity.domains.bank import COMPONENTS, Account, Deposit, OpenAccount, SendMoney, Withdraw
from sagacity.errors import HandlerTimeout
from sagacity.inspection import Inspector
from sagacity.testing import Simulation, schedules
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    answers,
    break_commits,
    copier,
    eventually,
    in_batches,
    logbook,
    outage,
    running,
)
from tests.testing.search import examples, quick

ONE, TEN = Decimal(1), Decimal(10)
HOURLY = Retry(delay=3600, max_delay=3600)


def opened(runtime, *roots):
    refs = [runtime.ref(Account, root) for root in roots]
    runtime.ask_all([(ref, OpenAccount(ref.root, TEN)) for ref in refs])
    return refs


def posting(source, to, amount=ONE):
    return [(source, Withdraw(amount)), (to, Deposit(amount))]


def balances(*refs):
    return [ref.state().balance for ref in refs]


def test_a_group_gives_a_receipt_for_each_command_with_the_state_after_it(store):
    Log = logbook()
    with running(store, Account, Log) as runtime:
        (ann, bob), log = opened(runtime, "ann", "bob"), runtime.ref(Log, "audit")
        commands = [*posting(ann, bob), (log, Write("paid")), (ann, Withdraw(ONE))]
        debit, credit, note, fee = runtime.ask_all(commands, metadata={"user": "clerk"})

        assert [each.state.balance for each in (debit, credit, fee)] == [9, 11, 8]
        assert note.state.lines == ["paid"]
        assert debit.position < credit.position < note.position < fee.position
        events = [*runtime.events(correlation_id=debit.correlation_id)]
        assert [(e.root, e.metadata["user"]) for e in events] == [
            (root, "clerk") for root in ("ann", "bob", "audit", "ann")
        ]


def test_a_refusal_undoes_the_earlier_commands_and_is_final_for_the_id(store):
    with running(store, Account) as runtime, running(store, Account) as other:
        ann, bob = opened(runtime, "ann", "bob")
        for each in runtime, other, runtime:
            mine, theirs = each.ref(Account, "ann"), each.ref(Account, "bob")
            with pytest.raises(Rejected, match="command 1, Withdraw to account/ann") as refused:
                each.ask_all(posting(mine, theirs, Decimal(15))[::-1], command_id="big")
            assert (refused.value.code, refused.value.command_index) == ("insufficient_funds", 1)
            ann.ask(Deposit(TEN))
        assert balances(ann, bob) == [40, 10]
        with pytest.raises(Rejected, match="another command of its group") as dropped:
            bob.ask(Deposit(Decimal(15)), command_id="big")
        assert dropped.value.code == "group_refused"


def test_a_repeat_gets_the_first_receipts_in_any_order_and_other_commands_conflict(store):
    with running(store, Account) as runtime:
        ann, bob, cy = opened(runtime, "ann", "bob", "cy")
        commands = [*posting(ann, bob), (ann, Withdraw(ONE))]
        first = runtime.ask_all(commands, command_id="9")
        assert runtime.ask_all(commands, command_id="9") == first
        assert runtime.ask_all(posting(ann, bob)[::-1], command_id="9") == first[1::-1]
        for others in posting(ann, cy), posting(ann, bob, TEN):
            with pytest.raises(CommandIdConflict):
                runtime.ask_all(others, command_id="9")
        assert balances(ann, bob, cy) == [8, 11, 10]


def test_repeats_in_flight_together_take_effect_once(store):
    with running(store, Account) as runtime:
        ann, bob = opened(runtime, "ann", "bob")
        sent = [
            runtime.ask_all(posting(ann, bob), command_id=n % 3, block=False) for n in range(30)
        ]
        assert answers(sent)[3:6] == answers(sent)[:3]
        assert balances(ann, bob) == [7, 13]


@dataclass(frozen=True)
class Note:
    command_id: str


def test_a_command_that_brings_its_own_id_keeps_it(store):
    class Notes(logbook(), domain="notes"):
        @handles
        def note(self, command: Note) -> Written:
            return Written(command.command_id)

    with running(store, Notes) as runtime:
        a, b = runtime.ref(Notes, "a"), runtime.ref(Notes, "b")
        for _ in range(2):
            runtime.ask_all([(a, Note("x")), (b, Note("y"))])
            b.ask(Note("y"))
        assert (a.state().lines, b.state().lines) == (["x"], ["y"])
        with pytest.raises(ValueError, match="same command_id"):
            runtime.ask_all([(a, Note("z")), (a, Note("z"))])


def test_a_failing_handler_stores_nothing_and_its_error_reaches_the_caller(store):
    Log = logbook(x=(broken := Fault(error=ZeroDivisionError)))
    with running(store, Log) as runtime:
        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        commands = [(a, Write("fine")), (b, Write("x"))]
        with pytest.raises(ZeroDivisionError, match="command 1, Write to log/b"):
            runtime.ask_all(commands, command_id="1")
        assert ([*runtime.events()], runtime.dead_letters.list()) == ([], [])

        broken.times = 0
        assert runtime.ask_all(commands, command_id="1")[0].state.lines == ["fine"]


def test_a_handler_that_hangs_fails_its_group(store):
    def spin():
        while True:
            pass

    Log = logbook(spin=spin)
    with running(store, Log, handler_timeout=0.2) as runtime:
        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        with pytest.raises(HandlerTimeout):
            runtime.ask_all([(a, Write("x")), (b, Write("spin"))])
        assert a.ask(Write("y")).state.lines == ["y"]


def test_a_bad_group_is_refused_before_anything_is_stored(sqlite_store):
    with running(sqlite_store, Account) as runtime, running(sqlite_store, Account) as other:
        ann, good = runtime.ref(Account, "ann"), OpenAccount("Ann")
        for kind, text, commands in (
            (ValueError, "at least one", []),
            (LimitExceeded, "at most 1,000", [(ann, good)] * 1001),
            (UsageError, "another runtime", [(ann, good), (other.ref(Account, "bob"), good)]),
            (TypeError, r"\(ref, command\)", [ann, good]),
            (TypeError, "refs of aggregates", [(Account, good)]),
            (TypeError, "no handler for str", [(ann, good), (ann, "deposit")]),
        ):
            with pytest.raises(kind, match=text):
                runtime.ask_all(commands)
        with pytest.raises(TypeError, match="for each command"):
            runtime.ask_all([(ann, good)], expected_sequence=0)
        assert [*runtime.events()] == []


def test_a_thousand_commands_commit_together(store):
    Log = logbook()
    with running(store, Log) as runtime:
        receipts = runtime.ask_all((runtime.ref(Log, n % 700), Write(str(n))) for n in range(1000))
        assert receipts[-1].state.lines == ["299", "999"]
        assert len({event.recorded_at for event in runtime.events()}) == 1


def test_each_command_may_expect_a_sequence(store):
    with running(store, Account) as runtime:
        ann, bob = opened(runtime, "ann", "bob")
        runtime.ask_all(posting(ann, bob), expected_sequence=[1, None])
        with pytest.raises(SequenceMismatch, match="command 1"):
            runtime.ask_all(posting(ann, bob), expected_sequence=[2, 1])
        assert balances(ann, bob) == [9, 11]


def test_one_senders_asks_tells_and_groups_keep_their_order_at_every_root(store):
    Log, chance = logbook(retry=Retry(delay=0.01), x=Fault(1)), random.Random(1)
    with running(store, Log) as runtime:
        refs, expected, sent = [runtime.ref(Log, n) for n in range(4)], [[], [], [], []], []
        refs[0].tell(Write("x"))  # It fails once, so all that follows it has to wait.
        expected[0].append("x")
        for number in range(150):
            roots, command = (
                chance.sample(range(4), chance.choice([1, 1, 2, 3])),
                Write(str(number)),
            )
            if len(roots) > 1:
                sent.append(runtime.ask_all([(refs[n], command) for n in roots], block=False))
            else:
                sent.append(
                    chance.choice([refs[roots[0]].ask, refs[roots[0]].tell])(command, block=False)
                )
            for root in roots:
                expected[root].append(command.text)
        answers(sent)
        runtime.drain(PATIENCE)
        assert [ref.state().lines for ref in refs] == expected


def test_a_process_that_runs_no_stored_work_still_runs_what_is_ahead_of_its_group(store):
    Log = logbook()
    with running(store, Log, background=False) as runtime:
        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        for number in range(20):
            a.tell(Write(str(number)))
        first, _ = runtime.ask_all([(a, Write("last")), (b, Write("last"))], timeout=PATIENCE)
        assert first.next_sequence == 21


def test_a_group_that_times_out_behind_a_retry_frees_its_other_roots(store):
    Log = logbook(retry=HOURLY, x=Fault())
    with running(store, Log) as runtime:
        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        a.tell(Write("x"))
        with pytest.raises(OutcomeUnknown):
            runtime.ask_all([(a, Write("late")), (b, Write("late"))], timeout=0.05)
        assert b.ask(Write("free"), timeout=PATIENCE).state.lines == ["free"]


def test_a_group_that_times_out_behind_other_waiters_frees_its_other_roots(store):
    Log = logbook(retry=HOURLY, x=Fault())
    with running(store, Log, close_timeout=0.1) as runtime:
        a, b, c, d, e = (runtime.ref(Log, root) for root in "abcde")
        a.tell(Write("x"))
        runtime.ask_all([(a, Write("waits")), (b, Write("waits"))], block=False)
        d.ask(Write("x"), block=False)
        for stuck, other in (b, c), (d, e):
            with pytest.raises(OutcomeUnknown):
                runtime.ask_all([(stuck, Write("late")), (other, Write("late"))], timeout=0.05)
            assert other.ask(Write("free"), timeout=PATIENCE).state.lines == ["free"]


def test_groups_that_wait_behind_retries_leave_room_in_the_batch_for_others(sqlite_store):
    Log = logbook(retry=HOURLY, x=Fault())
    with running(sqlite_store, Log, batch_size=2, close_timeout=0.1) as runtime:
        for root in "abc":
            (ref := runtime.ref(Log, root)).tell(Write("x"))
            waiting = [runtime.ask_all([(ref, Write("waits"))], block=False) for _ in range(3)]
        with in_batches(runtime):
            assert runtime.ask_all([(runtime.ref(Log, "d"), Write("free"))], timeout=PATIENCE)
        eventually(lambda: not runtime._host._dispatcher._mailbox.is_ready())
    with pytest.raises(UsageError, match="closed first"):
        waiting[0].get()


def test_a_root_whose_loading_hung_once_takes_the_next_group(store):
    hangs = []

    class Slow(Aggregate, domain="log"):
        @handles
        def write(self, command: Write) -> Written:
            return Written(command.text)

        @applies
        def written(self, event: Written) -> None:
            while hangs:
                pass

    with running(store, Slow) as runtime:
        runtime.ref(Slow, "a").ask(Write("x"))
    with running(store, Slow, handler_timeout=0.2) as runtime:
        commands = [(runtime.ref(Slow, root), Write("y")) for root in "ab"]
        hangs.append(True)
        with pytest.raises(HandlerTimeout):
            runtime.ask_all(commands)
        hangs.clear()
        assert runtime.ask_all(commands)[0].next_sequence == 2


def test_a_group_with_more_roots_than_the_cache_holds_commits(sqlite_store):
    class Counter(Aggregate, domain="counter"):
        @handles
        def write(self, command: Write) -> list[Written]:
            return [Written("x")] * int(command.text)

        @applies
        def written(self, event: Written) -> None:
            pass

    with running(sqlite_store, Counter, snapshot_every=10**6) as runtime:
        runtime.ask_all((runtime.ref(Counter, n), Write(str(300 * (n % 4)))) for n in range(12))
    with running(sqlite_store, Counter, max_actors=2, batch_size=4, batch_time=0.0001) as runtime:
        commands = [(runtime.ref(Counter, n), Write("1")) for n in range(12)]
        assert runtime.ask_all(commands, timeout=PATIENCE)[-1].next_sequence == 901


def test_an_error_that_is_raised_again_names_only_its_latest_command(sqlite_store):
    Log = logbook(x=Fault(error=Rejected("never")))
    with running(sqlite_store, Log) as runtime:
        for root in "ab":
            with pytest.raises(Rejected) as refused:
                runtime.ask_all([(runtime.ref(Log, root), Write("x"))])
        assert refused.value.__notes__ == ["From the group's command 0, Write to log/b"]


@pytest.mark.lone_only
def test_a_small_group_is_refused_too_while_the_queue_of_groups_is_full(sqlite_store):
    Log = logbook(retry=HOURLY, x=Fault())
    with running(
        sqlite_store, Log, max_pending=4, overload_wait=0.01, close_timeout=0.1
    ) as runtime:
        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        a.tell(Write("x"))
        runtime.ask_all([(a, Write("waits"))] * 9, block=False)
        with pytest.raises(Overloaded):
            runtime.ask_all([(b, Write("x"))], timeout=PATIENCE)


@pytest.mark.lone_only
def test_a_reading_of_the_journal_does_not_end_inside_a_group(postgres_store):
    Log = logbook()
    with running(postgres_store, Log) as runtime:
        store, (a, b) = runtime._store, (runtime.ref(Log, root) for root in "ab")
        taken = {store.partition("log", root) for root in "ab"}
        c = next(root for root in "cdefghij" if store.partition("log", root) not in taken)
        # The group stops between its two events, and another commit takes the position between.
        with store.read() as session:
            session.sql.run(
                "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS "
                "'BEGIN PERFORM pg_sleep(0.5); RETURN NEW; END'"
            )
            session.sql.run(
                "CREATE TRIGGER pause AFTER INSERT ON stored_events FOR EACH ROW "
                "WHEN (NEW.key = 'a') EXECUTE FUNCTION pause()"
            )
            runtime.ask_all([(a, Write("x")), (b, Write("x"))], block=False)
            eventually(lambda: session.sql.fetch(bool, "SELECT is_called FROM positions")[0])
        runtime.ref(Log, c).ask(Write("between"))

        assert sorted(event.root for event in runtime.events()) == ["a", "b", c]


def test_a_group_whose_payloads_are_gone_still_gets_its_answer():
    with Simulation([Account], config=Config(keep_commands=60)) as sim:
        ann, bob = opened(sim, "ann", "bob")
        commands = [*posting(ann, bob), (ann, Withdraw(ONE))]

        def send():
            with pytest.raises(Rejected, match="command 1, Withdraw to account/ann") as refused:
                sim.ask_all(posting(ann, bob, Decimal(99))[::-1], command_id="no")
            assert refused.value.code == "insufficient_funds"
            return sim.ask_all(commands, command_id="yes")

        receipts = send()
        sim.advance(120)
        nodes = Inspector(sim).trace(receipts[0].correlation_id).nodes
        assert [node.data for node in nodes if node.kind == "command"] == [{"removed": True}] * 3

        assert (send(), balances(ann, bob)) == (receipts, [8, 11])
        with pytest.raises(CommandIdConflict):
            sim.ask_all(posting(bob, ann), command_id="yes")


@dataclass(frozen=True)
class Arm:
    pass


def test_a_groups_events_reach_sagas_and_its_timers_fire(store):
    class Alarm(logbook(), domain="log"):
        @handles
        def arm(self, command: Arm) -> Schedule:
            return Schedule("bell", Write("rang"), after=timedelta(milliseconds=1))

    Copy = logbook("copy")
    with running(store, Alarm, Copy, copier(Alarm, Copy)) as runtime:
        a, b = runtime.ref(Alarm, "a"), runtime.ref(Alarm, "b")
        runtime.ask_all([(a, Write("x")), (b, Arm())])
        copies = runtime.ref(Copy, "a"), runtime.ref(Copy, "b")
        eventually(lambda: [each.state().lines for each in copies] == [["x"], ["rang"]])


@pytest.mark.parametrize("after", [False, True], ids=["before the commit", "after the commit"])
def test_a_commit_that_fails_leaves_the_group_with_one_effect(store, after):
    with running(store, Account) as runtime:
        ann, bob = opened(runtime, "ann", "bob")
        break_commits(runtime, outage(2), after=after)
        debit, _ = runtime.ask_all(posting(ann, bob), timeout=PATIENCE)
        assert (debit.next_sequence, balances(ann, bob)) == (2, [9, 11])


def test_an_erased_root_refuses_its_group_and_keeps_none_of_the_command(store):
    Log = logbook()
    with running(store, Log) as runtime:
        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        runtime.ask_all([(a, Write("mine")), (b, Write("theirs"))], command_id="1")
        assert runtime.erase(Log, "a", reason="asked").caused == [("log", "b")]

        with pytest.raises(CommandIdConflict, match="erased"):
            runtime.ask_all([(a, Write("mine")), (b, Write("theirs"))], command_id="1")
        with pytest.raises(Rejected, match="log/a was erased"):
            runtime.ask_all([(b, Write("y")), (a, Write("secret"))], command_id="2")
        assert b.state().lines == ["theirs"]
        with runtime._store.read() as session:
            assert b"secret" not in session.outcomes([("2", "log", "a")])[0].payload


def test_an_erasure_names_a_groups_other_roots_if_its_id_is_also_its_correlation_id(store):
    Log = logbook()
    with running(store, Log) as runtime:
        commands = [(runtime.ref(Log, root), Write("x")) for root in "ab"]
        runtime.ask_all(commands, command_id="1", correlation_id="1")
        runtime.ref(Log, "c").ask(Write("x"), correlation_id="1")

        assert runtime.erase(Log, "a", reason="asked").caused == [("log", "b")]


def test_a_full_queue_of_groups_refuses_more_and_stores_none_of_those(sqlite_store):
    Log = logbook(gate=(gate := Gate()))
    with running(sqlite_store, Log, max_pending=4, overload_wait=0.01) as runtime:
        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        with gate.holding(runtime.ref(Log, "other")):
            sent = [runtime.ask_all([(a, Write(n)), (b, Write(n))], block=False) for n in "12"]
            with pytest.raises(Overloaded):
                runtime.ask_all([(a, Write("3")), (b, Write("3"))])
        assert answers(sent)[-1][0].state.lines == a.state().lines == ["1", "2"]


def test_a_group_is_awaited_without_blocking_the_loop(store):
    async def post():
        sent = [runtime.ask_all(posting(ann, bob), block=False) for _ in range(5)]
        return [debit.state.balance for debit, _ in await asyncio.gather(*sent)]

    with running(store, Account) as runtime:
        ann, bob = opened(runtime, "ann", "bob")
        assert asyncio.run(post()) == [9, 8, 7, 6, 5]


def test_processes_that_post_in_opposite_orders_never_deadlock(store):
    def post(number):
        with running(store, Account) as runtime:
            refs = [runtime.ref(Account, root) for root in "abc"]
            for _ in range(40):
                source, to = refs[number], refs[number - 1]
                runtime.ask_all([(to, Deposit(ONE)), (source, Deposit(ONE))], timeout=PATIENCE)

    with running(store, Account) as runtime, ThreadPoolExecutor(3) as pool:
        refs = opened(runtime, *"abc")
        [*pool.map(post, range(3))]
        assert balances(*refs) == [90, 90, 90]


def test_a_steady_stream_of_tells_does_not_hold_a_group_up(store):
    Log, is_over = logbook(), False

    def flood():
        while not is_over:
            answers([other.ref(Log, "a").tell(Write("x"), block=False) for _ in range(30)])

    with (
        running(store, Log, background=False) as other,
        running(store, Log, background=False) as runtime,
        in_batches(runtime),
        ThreadPoolExecutor(1) as pool,
    ):
        flooding, a, b = pool.submit(flood), runtime.ref(Log, "a"), runtime.ref(Log, "b")
        try:
            eventually(lambda: runtime.status().components["log"].backlog)
            assert runtime.ask_all([(a, Write("y")), (b, Write("y"))], timeout=PATIENCE)
        finally:
            is_over = True
        flooding.result()


def test_a_steps_groups_take_effect_once_although_its_next_attempt_skips_one(store):
    def pay(ctx: StepContext) -> int:
        for to in ["bob", "cy"][ctx.attempt - 1 :]:
            debit, _ = ctx.ask_all([(Account, "ann", Withdraw(ONE)), (Account, to, Deposit(ONE))])
        if ctx.attempt == 1:
            raise ConnectionError
        return int(debit.state.balance)

    @workflow("payroll")
    async def payroll(run: RunContext, _: None) -> int:
        return await run.step(pay, idempotent=True)

    with running(store, Account, payroll) as runtime:
        refs = opened(runtime, "ann", "bob", "cy")
        assert runtime.start(payroll, None).result(PATIENCE).value == 8
        assert balances(*refs) == [8, 11, 11]


@quick(examples(60))
@given(schedules())
def test_under_any_schedule_no_invariant_sees_half_a_posting(schedule):
    Log = logbook()
    with Simulation([*COMPONENTS, Log], schedule) as sim:
        a, b, c, d, e = opened(sim, *"abcde")
        log = sim.ref(Log, "order")

        @sim.invariant
        def postings_are_whole():
            return sum(sim.states(Account)[root].balance for root in "abc") == 30

        sent = []
        for number, (source, to) in enumerate([(a, b), (b, a), (c, a), (a, c), (a, b), (a, b)]):
            commands = [*posting(source, to, Decimal(6))[::-1], (log, Write(f"group {number}"))]
            sent.append(sim.ask_all(commands, block=False))
            log.tell(Write(f"tell {number}"), block=False)
            d.ask(SendMoney(e.root, ONE), block=False)
        sim.drain()

        assert [isinstance(each.error, Rejected) for each in sent] == [False] * 5 + [True]
        assert balances(a, b, c, d, e) == [4, 16, 10, 4, 16]
        lines = [f"{kind} {number}" for number in range(6) for kind in ("group", "tell")]
        assert log.state().lines == [line for line in lines if line != "group 5"]
