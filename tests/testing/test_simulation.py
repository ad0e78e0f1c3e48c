"""`Simulation`: its faults, story, invariants and virtual clock."""

import asyncio
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from hypothesis import given

from sagacity import (
    Config,
    DeadLettered,
    OutcomeUnknown,
    Retry,
    RunContext,
    SagaState,
    UsageError,
    WaitTimeout,
    step,
    workflow,
)
from sagacity.testing import Plan, Simulation, SimulationFailure, schedules
from sagacity.testing.plan import FAULTS
from tests.testing import office
from tests.testing.office import DAY, Desk, Move, Post, SetAlarm, Tray
from tests.testing.search import quick


def simulate(plan=None, *more, outside=None, **options):
    services = [outside or office.Outside()]
    return Simulation([*office.COMPONENTS, *more], plan, services=services, **options)


def told(sim, words):
    return any(words in line for line in sim.story)


@pytest.mark.parametrize("chance", [0, 1])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("crash_before_commit", "crash before commit"),
        ("crash_after_commit", "crash after commit"),
        ("read_error", "store error on a read"),
        ("write_error", "store error before commit"),
        ("unknown_commit", "the commit succeeds, but reports an error"),
        ("eviction", "desk/a is evicted"),
    ],
)
def test_a_caller_needs_no_handling_of_faults(fault, words, chance):
    with simulate(Plan(faults=[(fault, chance)])) as sim:
        desk = sim.ref(Desk, "a")
        assert desk.ask(Move(1, 5), timeout=0.001).next_sequence == 1
        desk.tell(Move(2, 5))
        assert desk.ask(Move(3, 5)).next_sequence == 3
        assert desk.state().moves == [1, 2, 3]
        assert told(sim, words)


def test_the_story_tells_turns_and_faults_and_escapes_control_characters():
    plan = Plan(faults=[("crash_before_commit", 0)])
    with pytest.raises(ZeroDivisionError) as failure, Simulation([Desk], plan) as sim:  # noqa: PT012
        sim.ref(Desk, "a\u202e").ask(Move(1, 5))
        raise ZeroDivisionError
    assert failure.value.__notes__[0].splitlines() == [
        f"With schedule={plan!r}:",
        "  1. desk/a\\u202e handles Move(token=1, amount=5) -> Moved",
        "  2. crash before commit, which undoes the last turn",
        "  3. desk/a\\u202e handles Move(token=1, amount=5) -> Moved",
    ]


def test_many_crashes_dead_letter_no_innocent_message():
    faults = [("crash_before_commit", chance) for chance in range(2, 30, 2)]
    with simulate(Plan(faults=faults), config=Config(max_crashes=1)) as sim:
        sim.ref(Desk, "a").ask(Post(1, "in"))
        sim.drain(timeout=1)
        assert sim.ref(Tray, "in").state().filed == {"a": [1]}
        assert not sim.dead_letters.list()


def test_an_invariant_sees_the_state_between_two_turns_of_one_batch():
    with simulate() as sim:
        seen = []
        sim.invariant(lambda: seen.extend(desk.balance for desk in sim.states(Desk).values()))
        sim.ref(Desk, "a").ask(Move(1, 5), block=False)
        sim.ref(Desk, "a").ask(Move(2, -5))
        assert seen == [5, 0]


def test_a_failed_check_is_not_swallowed_by_the_step_that_set_it_off():
    def careless(context):
        try:
            context.ask(Desk, "a", Move(1, 5))
        except BaseException:
            return

    flow = workflow("careless", [step("ask", careless)])
    with simulate(None, flow) as sim:

        @sim.invariant
        def no_desks():
            assert not sim.states(Desk), "there is one"

        with pytest.raises(SimulationFailure, match="no_desks is broken: there is one"):
            sim.start(flow, None).result()


def test_an_invariant_whose_body_a_call_would_not_run_is_refused():
    async def awaited():
        return False

    def yielding():
        yield False

    with simulate() as sim:
        for check in (awaited, yielding, lambda: (desk.balance > 0 for desk in ())):
            with pytest.raises(TypeError, match="would never be checked"):
                sim.invariant(check)


def test_an_invariant_cannot_send():
    with simulate() as sim:
        sim.invariant(lambda: not sim.states(Desk) or sim.ref(Desk, "b").ask(Move(2, 1)))
        with pytest.raises(UsageError, match="cannot send or wait"):
            sim.ref(Desk, "a").ask(Move(1, 1))


@quick(20)
@given(schedules())
def test_drain_leaves_a_timer_and_advance_fires_it_at_its_time(schedule):
    with simulate(schedule) as sim:
        sim.ref(Desk, "a").tell(SetAlarm(1))
        sim.ref(Desk, "a").ask(Move(2, 1))
        sim.advance(DAY - timedelta(minutes=10))
        sim.drain()
        assert sim.ref(Desk, "a").state().rung == []
        sim.advance(timedelta(minutes=10))
        assert sim.ref(Desk, "a").state().rung == [1]


def test_without_a_schedule_the_clock_is_exact():
    with simulate(retry=Retry(attempts=2, delay=60, max_delay=60)) as sim:
        start = sim.now
        office.broken.add(1)
        with pytest.raises(OutcomeUnknown):
            sim.ref(Desk, "a").ask(Move(1, 5), timeout=10)
        with pytest.raises(WaitTimeout):
            sim.drain(timeout=20)
        assert sim.now - start == timedelta(seconds=30)
        sim.drain()
        assert sim.dead_letters.list()[0].last_failed - start == timedelta(seconds=60)


def test_drain_waits_for_commands_that_wait_for_room():
    with Simulation([Desk], config=Config(mailbox_size=1)) as sim:
        for token in range(3):
            sim.ref(Desk, "a").ask(Move(token, 1), block=False)
        sim.drain()
        assert sim.ref(Desk, "a").state().moves == [0, 1, 2]


def test_a_year_passes_over_a_held_lane():
    with simulate() as sim:
        office.broken.add(1)
        sim.ref(Desk, "a").ask(Post(1, "in"))
        sim.advance(365 * DAY)
        office.broken.clear()
        assert sim.dead_letters.replay(block=False).get() == 1
        sim.drain()
        assert sim.ref(Tray, "in").state().filed == {"a": [1]}


def test_a_wait_that_cannot_end_fails_at_once():
    def fail(context):
        raise RuntimeError

    flow = workflow("parked", [step("fail", fail, on_failure="dead_letter")])
    with simulate(None, flow) as sim, pytest.raises(SimulationFailure, match="nothing is left"):
        sim.start(flow, None).result()


def test_an_async_step_sleeps_and_times_out_on_the_virtual_clock():
    async def nap(context) -> int:
        await asyncio.sleep(context.input)
        return await asyncio.to_thread(threading.get_ident)

    flow = workflow("nap", [step("nap", nap, timeout=timedelta(hours=1))])
    with simulate(None, flow) as sim:
        short, long = sim.start(flow, 600), sim.start(flow, 7_200)
        sim.advance(timedelta(minutes=59))
        assert short.progress().results == {"nap": threading.get_ident()}
        assert long.state is SagaState.RUNNING
        sim.advance(timedelta(minutes=1))
        assert (long.state, long.progress().error) == (SagaState.COMPENSATING, "nap: it timed out")
        sim.advance(10)
        assert long.state is SagaState.FAILED


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("fault", "effects", "letters"),
    [
        ("crash_before_job", ["undo None"], 0),
        ("crash_after_job", ["do", "undo None"], 0),
        ("slow_step", ["do", "undo 7"], 0),
        ("very_slow_step", ["undo None", "do"], 1),
    ],
)
def test_a_step_in_doubt_is_compensated(fault, effects, letters, is_async):
    done = []

    def act(context) -> int:
        done.append("do")
        return 7

    async def act_async(context) -> int:
        return act(context)

    def undo(context, result):
        done.append(f"undo {result}")

    # An async step is cancelled before it has its effect.
    if is_async and fault == "very_slow_step":
        effects, letters = ["undo None"], 0
    flow = workflow("flow", [step("only", act_async if is_async else act, undo)])
    with Simulation([flow], Plan(faults=[(fault, 0)])) as sim:
        end = SagaState.COMPENSATION_FAILED if letters else SagaState.FAILED
        assert sim.start(flow, None).result(timeout=1).state is end
        sim.drain()
        assert (done, len(sim.dead_letters.list())) == (effects, letters)


def test_a_crash_stops_a_step_in_the_middle_of_its_ask():
    attempts = []

    def move(context):
        context.ask(Desk, "a", Move(1, 5))
        attempts.append(context.attempt)

    flow = workflow("flow", [step("move", move, idempotent=True)])
    with Simulation([Desk, flow], Plan(faults=[("crash_after_commit", 1)])) as sim:
        assert sim.start(flow, None).result().state is SagaState.COMPLETED
        assert (attempts, sim.ref(Desk, "a").state().balance) == ([2], 5)


def test_many_runs_whose_steps_wait_all_complete():
    with simulate() as sim:
        starts = [sim.start(office.order, Post(token, "in"), block=False) for token in range(70)]
        assert {start.get().result().state for start in starts} == {SagaState.COMPLETED}


def test_projectors_survive_a_crash_and_rebuild():
    outside = office.Outside()
    with simulate(Plan(faults=[("crash_after_job", 0)]), outside=outside) as sim:
        balances = sim.projector(office.Balances)
        position = sim.ref(Desk, "a").ask(Move(1, 5)).position
        sim.wait_for(office.Archive, position)
        assert outside.seen == {"a": [1, 1]}
        balances.by_root["lost in the crash"] = 1
        sim.crash()
        sim.wait_for(office.Balances, position)
        assert balances.by_root == {"a": 5}
        sim.rebuild(office.Archive)
        assert outside.seen == {"a": [1]}


def test_an_async_test_awaits_the_simulation():
    async def main():
        async with simulate(Plan(order=2, processes=2)) as sim:
            run = await sim.start(office.order, Post(1, "in"), block=False)
            office.broken.add(2)
            with pytest.raises(DeadLettered):
                await sim.ref(Desk, "a").ask(Move(2, 1), block=False)
            return (await run.result(block=False)).state

    assert asyncio.run(main()) is SagaState.COMPLETED


def test_each_simulation_has_a_store_of_its_own_and_no_thread():
    threads = set(threading.enumerate())
    with simulate() as first:
        receipt = first.ref(Desk, "a").ask(Move(1, 5))
        with simulate() as second:
            assert not list(second.events())
    with simulate() as third:
        assert third.ref(Desk, "a").ask(Move(1, 5)) == receipt
        with pytest.raises(UsageError, match="closed"):
            first.ref(Desk, "a").state()
        assert set(threading.enumerate()) <= threads


SWITCHES = {
    "evictions": {"eviction"},
    "crashes": {fault for fault in FAULTS if fault.startswith("crash")},
    "store_errors": {"read_error", "write_error"},
    "unknown_commits": {"unknown_commit"},
    "stray_errors": {"stray_error"},
    "slow_steps": {"slow_step", "very_slow_step", "late_start"},
    "outages": {"outage"},
    "clock_steps": {"clock_forward", "clock_back"},
    "old_code": {"old_code"},
}


@pytest.mark.parametrize("left_on", [*SWITCHES, None])
def test_each_kind_of_fault_has_its_switch(left_on):
    switches, plans = {name: name == left_on for name in SWITCHES}, []
    strategy = schedules(reordering=False, processes=1, partitions=1, **switches)
    quick(15)(given(strategy)(lambda plan: plans.append(plan)))()
    assert {kind for plan in plans for kind, _ in plan.faults} == SWITCHES.get(left_on, set())
    assert {(plan.order, plan.processes, plan.partitions) for plan in plans} == {(0, 1, 1)}


@pytest.mark.parametrize(
    ("misuse", "text"),
    [
        (lambda: Plan(faults=[("flood", 0)]), "'flood' is not a fault"),
        (lambda: Plan(processes=0), "at least one process"),
        (lambda: Plan(partitions=0), "one partition"),
        (lambda: schedules(processes=0), "1 or more"),
        (lambda: Simulation([Desk], schedules()), "draw one with @given"),
        (lambda: Simulation([Desk]).advance(-1), "cannot advance"),
        (lambda: Simulation([Desk]).advance(float("inf")), "cannot advance"),
    ],
)
def test_a_misuse_is_named(misuse, text):
    with pytest.raises((TypeError, ValueError), match=text):
        misuse()


def test_only_schedules_needs_hypothesis():
    program = """
import sys
sys.modules["hypothesis"] = None
from sagacity.domains.bank import *
from sagacity.testing import *
Scenario(Account).when(CloseAccount()).then_rejected()
with Simulation(COMPONENTS, Plan(order=1)) as sim:
    sim.ref(Account, "a").ask(OpenAccount("A"))
schedules()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "schedules() needs the testing extra" in result.stderr.splitlines()[-1]


def test_a_call_behind_a_dead_letter_runs_out_of_time_under_a_schedule():
    @workflow("broken")
    async def broken(run: RunContext, _: None) -> None:
        raise KeyError(await run.receive(int))

    with Simulation([broken], Plan(order=1)) as sim:
        run = sim.start(broken, None)
        with pytest.raises(DeadLettered):
            run.send(1)
        with pytest.raises(OutcomeUnknown):
            run.send(2, timeout=1)
