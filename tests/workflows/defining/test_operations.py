"""Deploys, outages and clock jumps do not make healthy work fail."""

import asyncio
import threading
import time
from dataclasses import make_dataclass

import freezegun
import pytest
from hypothesis import given

from sagacity import (
    Aggregate,
    Config,
    DeadLettered,
    EventRouter,
    Retry,
    Runtime,
    SagaState,
    Start,
    WaitTimeout,
    applies,
    handles,
    step,
    upcasts,
    workflow,
)
from sagacity.testing import Plan, Simulation, schedules
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    abandon_steps,
    break_commits,
    eventually,
    logbook,
    outage,
    running,
)
from tests.testing.search import examples, quick
from tests.workflows.scripted import ROME, Script, opened, simulated, trip

Log = logbook()


async def charge(context) -> int:
    await asyncio.sleep(8)
    await context.ask(Log, context.run_id, Write("charged"), block=False)
    await asyncio.sleep(8)
    return context.attempt


@quick(examples(80))
@given(schedules(crashes=False, slow_steps=False, max_faults=20))
def test_no_outage_and_no_step_of_the_clock_costs_an_attempt(schedule):
    flow = workflow("pay", [step(name, charge, timeout=20) for name in "ab"])
    with Simulation([Log, flow], schedule) as sim:
        for run in [sim.start(flow, number) for number in range(3)]:
            assert run.result().results == {"a": 1, "b": 1}
            assert sim.ref(Log, run.id).state().lines == ["charged"] * 2


def test_a_steps_own_calls_sit_out_an_outage(sqlite_store):
    fault = outage(0)

    def act(context):
        fault.times = fault.calls + 6
        context.ask(Log, "a", Write("one"))
        fault.times = fault.calls + 6
        runtime.ref(Log, "a").ask(Write("two"))

    flow = workflow("flow", [step("a", act, timeout=0.5)])
    with running(sqlite_store, Log, flow, outage_wait=0.01) as runtime:
        break_commits(runtime, fault)
        run = runtime.start(flow, None)

        eventually(lambda: run.state.is_terminal)
        assert (run.state, runtime.ref(Log, "a").state().lines) == ("completed", ["one", "two"])


def test_retries_come_under_a_frozen_clock_which_events_still_show(sqlite_store):
    Broken = logbook(bad=Fault())
    with freezegun.freeze_time("2020-01-01"), Runtime([Broken], store=sqlite_store) as runtime:
        with pytest.raises(DeadLettered):
            runtime.ref(Broken, "a").ask(Write("bad"), timeout=PATIENCE)
        assert runtime.ref(Broken, "a").ask(Write("x")).events[0].recorded_at.year == 2020


def test_a_clock_that_went_back_while_nothing_ran_holds_no_message_up(sqlite_store, monkeypatch):
    with running(sqlite_store, Log, background=False) as script:
        script.ref(Log, "a").tell(Write("x"))
    monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() - 3600 * 10**9)

    with running(sqlite_store, Log) as runtime:
        assert runtime.ref(Log, "a").ask(Write("y"), timeout=PATIENCE).next_sequence == 2


def test_a_step_that_outlives_close_is_waited_for_and_its_result_is_undone(store):
    flow, script = trip("ab"), Script(b=[gate := Gate()])
    with opened(store, flow, script) as old:
        old.start(flow, ROME, id="t")
        gate.wait_until_reached()
        abandon_steps(old)
    with opened(store, flow, script, late_result_wait=0.001) as new:
        with pytest.raises(WaitTimeout):
            new.run("t").result(0.3)
        gate.open()

        assert new.run("t").result(PATIENCE).state is SagaState.FAILED
        assert (script.undone, new.dead_letters.list()) == ([("b", "B"), ("a", "A")], [])


def test_an_attempt_that_comes_too_late_does_not_begin():
    flow, script = trip("ab"), Script()
    with simulated(flow, script, ("late_start", 1)) as sim:
        sim.start(flow, ROME)
        sim.drain()

        assert (script.calls, sim.dead_letters.list()) == (["a", "undo_b", "undo_a"], [])


HOURLY = {"idempotent": True, "retry": Retry(5, delay=3600, max_delay=3600)}


@pytest.mark.parametrize("plan", [Plan(), Plan(order=3, processes=2, partitions=4)])
def test_a_cancel_ends_a_retrys_pause_at_once(plan):
    flow, script = trip("a", a=HOURLY), Script(a=[OSError()])
    with Simulation([flow], plan, services=[script]) as sim:
        run = sim.start(flow, ROME)
        until_it_has_failed = sim.drain(block=False)
        while not script.calls:
            sim._world._move()
        began = sim.now
        run.cancel()

        assert run.result().state is SagaState.FAILED
        until_it_has_failed.get()
        assert ((sim.now - began).total_seconds() < 60, script.calls) == (True, ["a", "undo_a"])


def test_a_cancel_that_was_stored_while_nothing_ran_is_heard_before_an_attempt_begins(store):
    flow, script = trip("a"), Script()
    with opened(store, flow, script, background=False) as runtime:
        runtime.start(flow, ROME, id="t").cancel()
    with opened(store, flow, script) as runtime:
        assert (runtime.run("t").result(PATIENCE).state, script.calls) == (SagaState.FAILED, [])


def test_by_default_a_job_is_tried_for_a_quarter_of_an_hour_and_says_why():
    flow, script = trip("a", a={"idempotent": True}), Script(a=[OSError("no route")] * 99)
    with simulated(flow, script) as sim:
        began, run = sim.now, sim.start(flow, ROME)
        with pytest.raises(
            WaitTimeout, match=r"trip/steps has 1 left \(attempt \d at a failed: OS"
        ):
            sim.drain(timeout=10)
        status = sim.status().components["trip/steps"]
        assert (status.failing, status.reason.endswith("OSError: no route")) == (1, True)

        assert run.result().state is SagaState.FAILED
        assert 13 * 60 < (sim.now - began).total_seconds() < 17 * 60


def test_jitter_spreads_pauses_and_is_the_same_each_time():
    retry = Retry(delay=10, jitter=0.25)
    pauses = [retry.delay_after(1, str(id)) for id in range(100)]

    assert pauses == [retry.delay_after(1, str(id)) for id in range(100)]
    assert 7.5 <= min(pauses) < 8 < 12 < max(pauses) <= 12.5


def test_a_retry_that_does_nothing_is_warned_of():
    with pytest.warns(UserWarning, match="retry= of step a in flow does nothing"):
        Runtime([workflow("flow", [step("a", print, retry=Retry())])], store=":memory:").close()


Deposit, Credit = (make_dataclass(name, [("amount", int)]) for name in ("Deposit", "Credit"))


def paying(command, fails):
    class Purse(Aggregate, domain="purse"):
        @handles
        def add(self, message: command) -> Written:
            return Written("paid")

        @applies
        def added(self, event: Written) -> None: ...

    def pay(context):
        context.ask(Purse, "p", command(100))
        if fails:
            raise OSError("the mail server is down")

    return Purse, workflow("pay", [step("pay", pay, on_failure="dead_letter")])


@pytest.mark.parametrize("has_upcaster", [True, False])
def test_a_steps_command_takes_effect_once_though_its_class_is_renamed(store, has_upcaster):
    purse, flow = paying(Deposit, fails=True)
    with running(store, purse, flow) as runtime:
        runtime.start(flow, None, id="r")
        runtime.drain(PATIENCE)
    upcasters = [upcasts("Deposit", to=Credit)(dict)] * has_upcaster
    with running(store, *paying(Credit, fails=False), *upcasters) as runtime:
        runtime.dead_letters.replay()
        runtime.drain(PATIENCE)

        assert len(list(runtime.events(domain="purse"))) == 1
        assert (runtime.run("r").state is SagaState.COMPLETED) == has_upcaster


@quick(examples(80))
@given(schedules(crashes=False, slow_steps=False))
def test_old_code_finishes_no_run_that_new_code_has_started(schedule):
    old, new = trip("ab"), trip("abc")
    saga = EventRouter("saga", source=Log).on(Written, lambda event: Start(new, ROME))
    plan = Plan(**{**vars(schedule), "faults": [*schedule.faults, ("old_code", 0)]})
    with Simulation([Log, saga, new], plan, previous=[old], services=[Script()]) as sim:
        sim.ref(Log, "a").ask(Write("x"))
        for _ in range(3):
            sim.start(new, ROME)
        sim.drain()

        assert [list(run.result().results) for run in sim.runs()] == [list("abc")] * 4


def test_old_code_waits_while_newer_is_alive_and_goes_on_after_a_rollback(store):
    old, new, script = trip("a"), trip("ab"), Script(a=[gate := Gate()])
    opened(store, old, script).close()
    with opened(store, new, script, claim_time=0.8, workers=1) as newer:
        newer.start(new, ROME, id="busy")
        gate.wait_until_reached()
        with opened(store, old, script, claim_time=0.8) as runtime:
            newer.start(new, ROME, id="t")
            status = eventually(lambda: runtime.status().components["trip"].reason)
            with pytest.raises(WaitTimeout):
                runtime.run("t").result(2)
            assert ("a newer definition" in status, script.calls) == (True, ["a"])

            abandon_steps(newer)
            assert runtime.run("t").result(PATIENCE).results == {"a": "A"}
            gate.open()


def test_newer_code_that_runs_no_steps_does_not_keep_the_workers_from_its_runs(store):
    old, new, script = trip("a"), trip("ab"), Script()
    with (
        opened(store, old, script, claim_time=0.4),
        opened(store, new, script, background=False, claim_time=0.4) as web,
    ):
        assert web.start(new, ROME).result(PATIENCE).results == {"a": "A"}


def test_a_run_that_newer_code_has_advanced_stays_with_it(sqlite_store):
    old, new = trip("ab", a={"on_failure": "dead_letter"}), trip("abc")
    script, config = Script(a=[OSError(), gate := Gate()]), Config(poll_interval=0.01)
    with opened(sqlite_store, old, script) as runtime:
        runtime.start(old, ROME, id="t")
        runtime.drain(PATIENCE)
    with Runtime([new], store=sqlite_store, services=[script], config=config) as newer:
        newer.dead_letters.replay()
        gate.wait_until_reached()
        with opened(sqlite_store, old, script) as runtime:
            # The newer runtime will report the attempt's end, but not take the run's next turn.
            newer._host._dispatcher.stop_working()
            gate.open()
            eventually(lambda: runtime.status().components["trip"].waiting_for_code)
    assert script.calls == ["a", "a"]


def test_old_code_that_took_the_newer_for_dead_leaves_runs_to_it_again_once_it_is_back(store):
    old, new, script = trip("a"), trip("ab"), Script()
    with opened(store, old, script, claim_time=0.8) as runtime:
        with opened(store, new, script, background=False) as newer:
            newer.start(new, ROME, id="first")
        runtime.run("first").result(PATIENCE)
        with opened(store, new, script, claim_time=0.8) as newer:
            runs = [newer.start(new, ROME) for _ in range(30)]
            assert all("b" in run.result(PATIENCE).results for run in runs)


def test_an_attempt_that_is_overtaken_by_one_with_a_renamed_command_does_not_repeat_it(store):
    gate, once = Gate(), {"idempotent": True, "timeout": 0.2}

    def version(command, wait):
        def pay(context):
            wait()
            context.ask(purse, "p", command(100))

        purse, _ = paying(command, fails=False)
        return purse, workflow("pay", [step("pay", pay, retry=Retry(2, delay=0.5), **once)])

    with running(store, *(old := version(Deposit, gate))) as runtime:
        runtime.start(old[1], None, id="r")
        gate.wait_until_reached()
        runtime._host._dispatcher.stop_working()
        with running(store, *version(Credit, int), upcasts("Deposit", to=Credit)(dict)) as newer:
            assert newer.run("r").result(PATIENCE).state is SagaState.COMPLETED
            gate.open()
            eventually(lambda: not runtime._host._dispatcher.has_jobs())
            assert len(list(newer.events(domain="purse"))) == 1


def test_a_backlog_holds_up_neither_a_cancel_nor_an_async_step_of_its_workflow(store):
    released, calls = threading.Event(), []

    def plain(context):
        calls.append(context.input)
        if context.input == "fails":
            raise OSError
        return context.input == "quick" or released.wait(PATIENCE)

    async def later(context):
        await asyncio.sleep(0)

    flow = workflow("flow", [step("a", plain, **HOURLY), step("b", later)])
    with running(store, flow, workers=2) as runtime:
        pausing = runtime.start(flow, "fails")
        eventually(lambda: runtime.status().components["flow/steps"].failing)
        quick, *_ = (runtime.start(flow, name) for name in ["quick", *"x" * 40])
        pausing.cancel()

        assert pausing.result(PATIENCE / 2).state is SagaState.FAILED
        assert quick.result(PATIENCE / 2).state is SagaState.COMPLETED
        released.set()


def test_a_late_success_that_an_outage_holds_up_still_reaches_the_compensation():
    for chance in range(8):
        flow, script = trip("a"), Script()
        with simulated(flow, script, ("slow_step", 0), ("outage", chance)) as sim:
            sim.start(flow, ROME)
            sim.drain()
            assert sim.dead_letters.list() == []
