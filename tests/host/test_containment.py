"""User code that fails, hangs or kills the process in unusual ways stops no other work."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from sagacity import (
    Aggregate,
    DeadLettered,
    ProcessManager,
    Projector,
    Rejected,
    Retry,
    RunContext,
    SagaState,
    applies,
    handles,
    step,
    workflow,
)
from sagacity.components.state import Evolver
from sagacity.engine.guards.poison import ALONE
from sagacity.engine.lanes.lanes import Lanes
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.journal.opening import open_store
from sagacity.journal.records import InboxRow
from sagacity.testing import Plan, Simulation
from tests.forks import exit_code_of
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    answers,
    copier,
    eventually,
    logbook,
    running,
)

ONCE = Retry(attempts=1)


def test_an_error_that_escapes_a_turn_is_traced_to_its_message(store, monkeypatch):
    monkeypatch.setattr(UnitOfWork, "refuse", lambda *_: 1 / 0)
    Log, gate = logbook(bad=Fault(error=Rejected("no"))), Gate()
    Door = logbook("door", gate=gate)
    with running(store, Log, Door, max_crashes=1) as runtime:
        with gate.holding(runtime.ref(Door, "d")):
            sent = [("a", "before"), ("a", "bad"), ("a", "after"), ("b", "beside")]
            first, bad, *rest = [runtime.ref(Log, r).ask(Write(t), block=False) for r, t in sent]

        with pytest.raises(DeadLettered, match="ZeroDivisionError"):
            bad.get(timeout=PATIENCE)
        assert [each.next_sequence for each in answers([first, *rest])] == [1, 2, 1]


class Empty(Exception):
    """An exception that is falsy."""

    def __len__(self):
        return 0


def test_an_exception_that_is_false_is_a_failure_all_the_same():
    Log = logbook(one=Fault(1, Empty()))
    with Simulation([Log]) as sim:
        answers([sim.ref(Log, "a").ask(Write(text), block=False) for text in ("one", "two")])

        assert sim.ref(Log, "a").state().lines == ["one", "two"]


@pytest.mark.parametrize("chance", range(4))
def test_an_error_outside_any_handler_costs_no_message_anything(chance):
    Log, Copy = logbook(), logbook("copy")
    with Simulation(
        [Log, Copy, copier(Log, Copy)], Plan(faults=[("stray_error", chance)]), retry=ONCE
    ) as sim:
        for text in "abc":
            sim.ref(Log, "r").ask(Write(text))
        sim.drain()

        assert "an error outside any handler undoes a batch" in sim.story
        assert (sim.ref(Copy, "r").state().lines, sim.dead_letters.list()) == (list("abc"), [])


@dataclass
class Touchy:
    """A value that cannot be compared, and cannot be rebuilt once its level is negative."""

    level: int = 0

    def __post_init__(self):
        if self.level < 0:
            raise LookupError("too low")

    def __eq__(self, other):
        raise LookupError("no comparison")


class Tank(Aggregate, domain="tank"):
    """An aggregate whose event leaves a `Touchy` in its state that cannot be rebuilt."""

    gauge: Touchy = Touchy()

    @handles
    def drain(self, command: Touchy) -> Written:
        return Written("x")

    @applies
    def drained(self, event: Written) -> None:
        self.gauge.level -= 1


def test_a_validator_that_fails_at_a_snapshot_costs_only_the_snapshot(store):
    with running(store, Tank, snapshot_every=1) as runtime:
        for number in range(3):
            assert (
                runtime.ref(Tank, "t").ask(Touchy(), timeout=PATIENCE).next_sequence == number + 1
            )


def test_a_comparison_that_fails_on_a_repeated_id_is_a_conflict():
    with Simulation([Tank]) as sim:
        sim.ref(Tank, "t").ask(Touchy(1), command_id="same")
        sim.ref(Tank, "t").tell(Touchy(2), command_id="other")
        with pytest.raises(Exception, match="already used"):
            sim.ref(Tank, "t").ask(Touchy(2), command_id="same")


def test_a_step_whose_error_cannot_be_told_is_in_doubt_and_is_undone():
    class Nameless(Exception):
        __notes__ = property(lambda _: 1 / 0)

    def act(context):
        raise Nameless("no")

    undone = []
    flow = workflow("flow", [step("act", act, lambda context, _: undone.append(1))])
    with Simulation([flow]) as sim:
        assert (sim.start(flow, None).result().state, undone) == (SagaState.FAILED, [1])


def deaths(program, store):
    """Run a program again each time that it is killed, and return the number of kills."""
    for count in range(10):
        code = exit_code_of(f"from tests.host.test_containment import *\n{program}", store)
        if code != -signal.SIGKILL:
            assert code == 0
            return count
    pytest.fail("it never stayed up")


def die():
    signal.raise_signal(signal.SIGKILL)


def followers(Log, bad):
    """A process manager and a projector whose key function calls `bad` on one event."""

    def key(event):
        return bad() if event.text == "bad" else "all"

    class Tally(ProcessManager, name="tally", sources=[Log], key=key):
        seen: list[str] = []

        @handles
        def count(self, event: Written) -> Write:
            return Write(event.text)

        @applies
        def counted(self, event: Write) -> None:
            self.seen.append(event.text)

    class View(Projector, name="view", sources=[Log], key=key):
        @handles
        def show(self, event: Written) -> None: ...

    return {"tally": Tally, "view": View}


@pytest.mark.parametrize("name", ["tally", "view"])
def test_a_key_function_that_kills_the_process_has_its_event_dead_lettered(sqlite_store, name):
    Log = logbook()
    follower = followers(Log, None)[name]
    with running(sqlite_store, Log, follower, background=False) as script:
        for text in ("one", "bad", "two"):
            script.ref(Log, "a").ask(Write(text))

    program = f"""
Log = logbook()
with running(sys.argv[1], Log, followers(Log, die)[{name!r}], max_crashes=1) as runtime:
    runtime.drain(PATIENCE)
"""
    assert deaths(program, sqlite_store) <= 3
    with running(sqlite_store, Log, follower, background=False) as script:
        assert [letter.payload for letter in script.dead_letters.list()] == [Written("bad")]
        assert script.status().components[name].lag == 0
        handled = [event.data.text for event in script.events(domain=name)]
        assert handled == (["one", "two"] if name == "tally" else [])


def replaying(hook):
    class Old(Aggregate, domain="old"):
        @handles
        def write(self, command: Write) -> Written:
            return Written(command.text)

        @applies
        def written(self, event: Written) -> None:
            if event.text == "bad":
                hook()

    return Old


def test_a_replay_that_kills_the_process_has_its_roots_message_dead_lettered(sqlite_store):
    Old = replaying(lambda: None)
    with running(sqlite_store, Old, background=False) as script:
        script.ref(Old, "a").ask(Write("bad"))
        for root in "ab":
            script.ref(Old, root).tell(Write("next"))

    program = """
with running(sys.argv[1], replaying(die), max_crashes=1) as runtime:
    runtime.drain(PATIENCE)
"""
    assert deaths(program, sqlite_store) <= 3
    with running(sqlite_store, Old, background=False) as script:
        assert [letter.root for letter in script.dead_letters.list()] == ["a"]
        assert script.ref(Old, "b").state().next_sequence == 1


def test_a_snapshot_that_kills_the_process_is_not_tried_at_every_command(sqlite_store):
    program = """
from sagacity.components.state import Evolver
Evolver.snapshot = lambda *_: die()
Log = logbook()
with running(sys.argv[1], Log, snapshot_every=8) as runtime:
    log = runtime.ref(Log, "a")
    while log.state().next_sequence < 15:
        log.ask(Write("x"))
        runtime.drain(PATIENCE)  # Lone commands could outrun the dispatcher, which takes snapshots.
"""
    assert deaths(program, sqlite_store) == 2


def test_after_one_death_a_backlog_is_read_a_few_times_and_not_once_for_each_message(
    sqlite_store, monkeypatch
):
    Log = logbook()
    with running(sqlite_store, Log, background=False) as script:
        answers([script.ref(Log, str(root)).tell(Write("x"), block=False) for root in range(1000)])
    store = open_store(sqlite_store)
    with store.transaction() as tx:
        (rows,) = tx.session.sql.pages(InboxRow)
        for row in rows:
            row.starts, row.owner = 1, "a process that died"
        tx.session.sql.put(rows)
    store.close()

    read, load = [], Lanes.load_stored
    monkeypatch.setattr(
        Lanes, "load_stored", lambda s, session: read.append(len(s)) or load(s, session)
    )
    with running(sqlite_store, Log) as runtime:
        runtime.drain(PATIENCE)
        assert len(list(runtime.events())) == 1000
    assert sum(read) < 5_000


def count_crashes(runtime, count):
    """Leave the only stored message as a process that died in the message's trial would."""
    with runtime._store.transaction() as tx:
        ((row,),) = tx.session.sql.pages(InboxRow)
        row.starts, row.owner, tx.wrote = count, "a process that died", True
        tx.session.sql.put([row])


def held_rows(runtime):
    with runtime._store.read() as session:
        return [row for page in session.sql.pages(InboxRow) for row in page if row.hold]


def test_a_process_without_the_code_puts_no_suspect_on_trial(store, caplog):
    @workflow("listening")
    async def listening(run: RunContext, _: None) -> list[str]:
        return [await run.receive(str) for _ in range(3)]

    with running(store, listening) as runtime:
        runtime.start(listening, None, id="a")
        runtime.drain(PATIENCE)
    with running(store, background=False) as stranger:
        (run := stranger.run("a", workflow="listening")).send("first")
        count_crashes(stranger, 1)
        run.send("second")
        run.send("third")
        with stranger._store.read() as session:
            assert [row.starts for row in session.lanes([("listening", "a")], 3)] == [1, 0, 0]

    assert "batch_failed" not in caplog.text
    with running(store, listening) as runtime:
        assert runtime.run("a").result(timeout=PATIENCE).value == ["first", "second", "third"]


@pytest.mark.parametrize("count", [0, ALONE, ALONE + 1])
def test_old_code_that_cannot_read_a_message_leaves_its_crash_counter_as_it_was(store, count):
    @dataclass(frozen=True)
    class Rewrite:
        text: str

    class NewLog(Aggregate, domain="log"):
        @handles
        def rewrite(self, command: Rewrite) -> Written:
            return Written(command.text)

        @applies
        def written(self, event: Written) -> None: ...

    with running(store, NewLog, background=False) as sender:
        sender.ref(NewLog, "a").tell(Rewrite("x"))
        count_crashes(sender, count)

    with running(store, logbook()) as old:
        assert [row.starts for row in eventually(lambda: held_rows(old))] == [count]


def test_old_code_that_leaves_a_run_to_newer_code_counts_no_crash(store):
    @workflow("listening")
    async def old(run: RunContext, _: None) -> str:
        return await run.receive(str)

    @workflow("listening")
    async def new(run: RunContext, _: None) -> str:
        return (await run.receive(str)).upper()

    running(store, old).close()
    with running(store, new) as runtime:
        runtime.start(new, None, id="a")
        runtime.drain(PATIENCE)
    with running(store, background=False) as sender:
        sender.run("a", workflow="listening").send("x")
        count_crashes(sender, ALONE)

    with running(store, old) as runtime:
        assert [row.starts for row in eventually(lambda: held_rows(runtime))] == [ALONE]


def test_a_job_that_kills_the_process_gets_no_other_job_dead_lettered(sqlite_store):
    program = """
Log, searching = logbook(), threading.Event()

class Thumbs(Projector, name="thumbs", sources=[Log]):
    @handles
    def make(self, event: Written):
        searching.wait(0.5)
        die()

class Search(Projector, name="search", sources=[Log]):
    @handles
    def index(self, event: Written):
        searching.set()
        time.sleep(0.3)

with running(sys.argv[1], Log, Thumbs, Search, max_crashes=1, claim_time=0.6) as runtime:
    runtime.ref(Log, "a").ask(Write("x"), command_id="once")
    runtime.drain(PATIENCE)
"""
    assert deaths(program, sqlite_store) == 3
    with running(sqlite_store, background=False) as script:
        assert [letter.component for letter in script.dead_letters.list()] == ["thumbs"]


def spin():
    while True:
        pass


@pytest.mark.parametrize("on_callers_thread", [False, True])
@pytest.mark.parametrize("how", ["blocks", "spins"])
def test_a_handler_that_never_returns_fails_and_lets_go_of_the_store(store, how, on_callers_thread):
    gate = Gate()
    Log = logbook(stuck=gate if how == "blocks" else lambda: gate.reached.set() or spin())
    with (
        ThreadPoolExecutor(1) as pool,
        running(store, Log, retry=ONCE, handler_timeout=0.3) as runtime,
        running(store, Log, background=False) as other,
    ):
        log, timeout = runtime.ref(Log, "a"), None if on_callers_thread else PATIENCE
        log.ask(Write("before"))
        stuck = pool.submit(log.ask, Write("stuck"), timeout=timeout)
        gate.wait_until_reached()

        assert other.ref(Log, "a").ask(Write("other"), timeout=PATIENCE).next_sequence == 2
        (letter,) = eventually(runtime.dead_letters.list)
        assert letter.error.startswith("HandlerTimeout")
        assert "logbook.py" in letter.traceback
        gate.open()  # The abandoned handler wakes now, and must have no effect.
        with pytest.raises(DeadLettered):
            stuck.result(PATIENCE)
        log.ask(Write("after"), timeout=PATIENCE)
        assert log.state().lines == ["before", "other", "after"]


def test_a_replay_that_never_returns_fails_its_roots_command(store):
    Old = replaying(lambda: None)
    with running(store, Old) as runtime:
        runtime.ref(Old, "a").ask(Write("bad"))

    Old = replaying(spin)
    with running(store, Old, retry=ONCE, handler_timeout=0.2) as runtime:
        with pytest.raises(DeadLettered, match="HandlerTimeout"):
            runtime.ref(Old, "a").ask(Write("next"), timeout=PATIENCE)
        assert runtime.ref(Old, "b").ask(Write("next"), timeout=PATIENCE).next_sequence == 1


def test_a_key_function_that_never_returns_has_its_event_dead_lettered(store):
    Log = logbook()
    with running(
        store, Log, followers(Log, spin)["tally"], retry=ONCE, handler_timeout=0.2
    ) as runtime:
        runtime.drain(PATIENCE)
        for text in ("one", "bad", "two"):
            runtime.ref(Log, "a").ask(Write(text), timeout=PATIENCE)
        runtime.drain(PATIENCE)

        assert [letter.payload for letter in runtime.dead_letters.list()] == [Written("bad")]
        assert [event.data.text for event in runtime.events(domain="tally")] == ["one", "two"]


def test_replays_that_never_return_are_no_outage(sqlite_store):
    with running(sqlite_store, Old := replaying(lambda: None)) as runtime:
        for root in "ab":
            runtime.ref(Old, root).ask(Write("bad"))

    Old = replaying(spin)
    with running(sqlite_store, Old, retry=ONCE, handler_timeout=0.2, outage_wait=0.01) as runtime:
        *bad, good = [runtime.ref(Old, root).ask(Write("next"), block=False) for root in "abc"]
        assert good.get(timeout=PATIENCE).next_sequence == 1
        for each in bad:
            with pytest.raises(DeadLettered, match="HandlerTimeout"):
                each.get(timeout=PATIENCE)


def test_a_replay_that_is_slow_but_moves_on_is_not_timed_out(sqlite_store):
    with running(sqlite_store, Old := replaying(lambda: None)) as runtime:
        answers([runtime.ref(Old, "a").ask(Write("bad"), block=False) for _ in range(90)])

    Old = replaying(lambda: time.sleep(0.01))
    with running(sqlite_store, Old, retry=ONCE, handler_timeout=0.4) as runtime:
        assert runtime.ref(Old, "a").ask(Write("next"), timeout=PATIENCE).next_sequence == 91


def test_a_replay_that_raises_no_ordinary_exception_fails_only_its_root(sqlite_store):
    with running(sqlite_store, Old := replaying(lambda: None)) as runtime:
        runtime.ref(Old, "a").ask(Write("bad"))

    Old = replaying(Fault(error=asyncio.CancelledError()))
    with running(sqlite_store, Old) as runtime, pytest.raises(DeadLettered, match="Cancelled"):
        runtime.ref(Old, "a").ask(Write("next"), timeout=PATIENCE)


def test_a_default_that_never_returns_fails_its_roots_command():
    class Slow(Aggregate, domain="slow"):
        lines: list[str] = field(default_factory=spin)

        @handles
        def write(self, command: Write) -> None: ...

    with (
        running(":memory:", Slow, retry=ONCE, handler_timeout=0.2) as runtime,
        pytest.raises(DeadLettered, match="HandlerTimeout"),
    ):
        runtime.ref(Slow, "a").ask(Write("x"), timeout=PATIENCE)


def test_a_snapshot_that_never_returns_costs_no_command_an_attempt(monkeypatch, caplog):
    monkeypatch.setattr(Evolver, "snapshot", lambda *_: spin())
    Log = logbook()
    with running(":memory:", Log, retry=ONCE, handler_timeout=0.2, snapshot_every=2) as runtime:
        answers([runtime.ref(Log, "a").ask(Write("x"), block=False) for _ in range(2)])
        eventually(lambda: "snapshot_refused" in caplog.text)

        assert runtime.ref(Log, "a").ask(Write("x"), timeout=PATIENCE).next_sequence == 3


def test_commands_that_keep_hanging_get_no_other_dead_lettered(sqlite_store):
    Log = logbook(stuck=spin)
    with running(sqlite_store, Log, retry=ONCE, handler_timeout=0.1, max_crashes=1) as runtime:
        for number in range(8):
            runtime.ref(Log, "good").tell(Write("x"), timeout=PATIENCE)
            runtime.ref(Log, f"bad-{number}").ask(Write("stuck"), block=False)
        runtime.drain(PATIENCE)

        assert {letter.payload for letter in runtime.dead_letters.list()} == {Write("stuck")}
        assert runtime.ref(Log, "good").state().next_sequence == 8


def test_a_callers_thread_is_not_caught_in_the_handler_of_another(sqlite_store):
    Log = logbook(stuck=(gate := Gate()))

    def ask_behind_it():
        runtime.ref(Log, "a").ask(Write("stuck"), block=False)
        return runtime.ref(Log, "b").ask(Write("x"))

    with (
        ThreadPoolExecutor(1) as pool,
        running(sqlite_store, Log, retry=ONCE, handler_timeout=0.2) as runtime,
    ):
        runtime.drain(PATIENCE)
        assert pool.submit(ask_behind_it).result(PATIENCE / 2).next_sequence == 1
        gate.open()
