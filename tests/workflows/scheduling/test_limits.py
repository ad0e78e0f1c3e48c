"""A limit is never exceeded, by any number of processes, and every permit is returned."""

import asyncio
import itertools
import os
import random
import sys
import time
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import Config, DefinitionError, Limit, Runtime, SagaState, step, workflow
from sagacity.testing import Plan, Simulation, schedules
from tests.forks import Fork
from tests.logbook import PATIENCE, Gate, abandon_steps, eventually
from tests.sampling import sampled
from tests.testing.search import examples, quick


class Service:
    """A fake service that records when each call began and ended, on the simulation's clock."""

    def __init__(self, seconds=1.0):
        self.seconds, self.calls = seconds, []

    async def call(self, context, *_):
        clock = asyncio.get_running_loop().time
        self.calls.append(call := [clock(), None, context.input])
        try:
            await asyncio.sleep(self.seconds)
        finally:
            call[1] = clock()

    def starts(self):
        return [round(began - self.calls[0][0]) for began, _, _ in self.calls]


def most_at_once(calls):
    changes = sorted(each for began, ended, *_ in calls for each in ((began, 1), (ended, -1)))
    return max(itertools.accumulate(change for _, change in changes), default=0)


def most_in_a_window(calls, per):
    return most_at_once([(began, began + per - 1e-5) for began, *_ in calls])


def calling(service, limit, **options):
    return workflow("calling", [step("call", service.call, limit=limit, **options)])


def is_untouched(runtime):
    return all(each.in_use == each.waiting == 0 for each in runtime.status().limits.values())


def test_those_that_wait_go_in_order_and_their_timeout_has_not_begun():
    limit, service = Limit("provider", concurrency=2), Service(10)
    with Simulation([limit, flow := calling(service, limit, timeout=11)]) as sim:
        runs = [sim.start(flow, number) for number in range(5)]
        sim.advance(1)
        status = sim.status()
        assert (status.limits["provider"].in_use, status.limits["provider"].waiting) == (2, 3)
        assert status.components["calling/steps"].reason == "it waits for the limit provider"

        assert {run.result().state for run in runs} == {SagaState.COMPLETED}
        assert [input for _, _, input in service.calls] == [0, 1, 2, 3, 4]
        assert service.starts() == [0, 0, 10, 10, 20]


def test_a_rate_counts_starts_however_long_the_calls_take():
    limit, service = Limit("provider", rate=2, per=timedelta(minutes=1)), Service(600)
    with Simulation([limit, flow := calling(service, limit, timeout=700)]) as sim:
        for number in range(5):
            sim.start(flow, number)
        sim.drain()

    assert service.starts() == pytest.approx([0, 0, 60, 60, 120], abs=4)
    assert most_in_a_window(service.calls, 60) == 2


def test_a_full_key_delays_no_other():
    limit, service = Limit("provider", concurrency=1), Service(10)
    flow = calling(service, limit.key(lambda context: context.input))
    with Simulation([limit, flow]) as sim:
        for tenant in "aaab":
            sim.start(flow, tenant)
        sim.drain()

    assert [*zip(service.starts(), "abaa", strict=True)] == [
        (round(began - service.calls[0][0]), tenant) for began, _, tenant in service.calls
    ]
    assert service.starts() == [0, 0, 10, 20]


def test_a_cancel_ends_the_wait_and_uses_no_permit():
    limit, service = Limit("provider", rate=1, per=3600), Service()
    with Simulation([limit, flow := calling(service, limit)]) as sim:
        _, cancelled, last = (sim.start(flow, number) for number in range(3))
        sim.advance(5)
        cancelled.cancel()

        assert cancelled.result(timeout=1).state is SagaState.FAILED
        assert last.result(timeout=3610).state is SagaState.COMPLETED
        assert [input for _, _, input in service.calls] == [0, 2]


@pytest.mark.parametrize(("seconds", "next_start"), [(5, 5), (500, 11)])
def test_an_attempt_that_timed_out_has_its_permit_until_it_ends_or_the_wait_does(
    seconds, next_start
):
    limit, service = Limit("provider", concurrency=1), Service(seconds)
    with Simulation([limit, flow := calling(service, limit, timeout=1)]) as sim:
        for number in range(2):
            sim.start(flow, number)
        sim.drain()

        assert (service.starts(), is_untouched(sim)) == ([0, next_start], True)


def test_steps_that_wait_for_a_limit_that_was_removed_go_on(sqlite_store):
    limit, gate = Limit("provider", concurrency=1), Gate()
    old = workflow("flow", [step("a", lambda _: gate(), limit=limit)])
    new = workflow("flow", [step("a", lambda _: None)])
    with Runtime([limit, old], store=sqlite_store) as runtime:
        runtime.start(old, 1)
        gate.wait_until_reached()
        runtime.start(old, 2, id="waiting")
        eventually(lambda: runtime.status().limits["provider"].waiting)
        runtime.close(0)
    with Runtime([new], store=sqlite_store) as runtime:
        assert runtime.run("waiting").result(PATIENCE).state is SagaState.COMPLETED
    gate.open()


def test_a_workflow_that_no_process_runs_keeps_no_permit(store):
    limit, config = Limit("provider", concurrency=1), Config(claim_time=0.2, poll_interval=0.01)
    gone, kept = (workflow(name, [step("a", lambda _: gate(), limit=limit)]) for name in "xy")
    with Runtime([limit, gone, kept], store=store, config=config) as runtime:
        gate = Gate()
        runtime.start(kept, 0)
        gate.wait_until_reached()
        for number in range(3):
            runtime.start(gone, number)
        eventually(lambda: runtime.status().limits["provider"].waiting == 3)
        abandon_steps(runtime)
    with Runtime([limit, kept], store=store, config=config) as runtime:
        gate.open()
        assert runtime.start(kept, 1).result(PATIENCE).state is SagaState.COMPLETED
    with Runtime([limit, gone, kept], store=store, config=config) as runtime:
        runtime.drain(PATIENCE)
        assert (runtime.status().runs["x"], is_untouched(runtime)) == ({"completed": 3}, True)


def test_a_step_that_moves_to_another_limit_gives_back_the_first_ones_permit():
    first, second, service = (
        Limit("first", concurrency=9),
        Limit("second", concurrency=1),
        Service(),
    )
    old, new = calling(service, first), calling(Service(), second)
    plan = Plan(order=1, faults=[("old_code", 0)])
    with Simulation([first, second, new], plan, previous=[first, second, old]) as sim:
        for number in range(4):
            sim.start(new, number, block=False)
        sim.drain()

        assert is_untouched(sim)
    assert most_at_once(new.steps[0].action.__self__.calls) <= 1


def test_a_key_function_that_raises_fails_its_run_with_nothing_done():
    limit, service = Limit("provider", rate=1), Service()
    with Simulation([limit, flow := calling(service, limit.key(lambda _: 1 / 0))]) as sim:
        result = sim.start(flow, 0).result()

    assert (result.error, service.calls) == ("call: ZeroDivisionError: division by zero", [])


@pytest.mark.parametrize("fault", ["clock_back", "clock_forward"])
@pytest.mark.parametrize("chance", [3, 9, 20])
def test_a_step_of_the_clock_moves_a_window_once_however_many_processes_see_it(fault, chance):
    limit, service = Limit("provider", rate=2, per=100), Service()
    plan = Plan(processes=3, faults=[(fault, chance)])
    with Simulation([limit, flow := calling(service, limit)], plan) as sim:
        for number in range(6):
            sim.start(flow, number)
        sim.drain()

    assert (most_in_a_window(service.calls, 100), service.starts()[-1] < 215) == (2, True)


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: Limit("a"), "needs concurrency=, rate= or both"),
        (lambda: Limit("a", rate=0.5), "rate=1, per=2"),
        (lambda: Limit("a", rate=1, per=0), "per="),
        (lambda: step("a", print, limit=5), "takes a Limit"),
        (lambda: Simulation([calling(Service(), Limit("a", rate=1))]), "not among the components"),
    ],
)
def test_a_mistake_is_explained(define, advice):
    with pytest.raises(DefinitionError, match=advice):
        define()


@quick(examples(60))
@given(schedules(), st.lists(st.booleans(), min_size=3, max_size=8))
def test_under_any_schedule_neither_limit_is_passed(schedule, cancels):
    limit, service = Limit("provider", concurrency=2, rate=3, per=5), Service()
    flow = calling(service, limit, compensate=service.call, idempotent=True)
    with Simulation([limit, flow], schedule) as sim:
        runs = [sim.start(flow, number) for number in range(len(cancels))]
        for run in itertools.compress(runs, cancels):
            run.cancel()
        sim.drain()

        assert all(run.state.is_terminal for run in runs)
        assert is_untouched(sim)
    faults = {kind for kind, _ in schedule.faults}
    # Some faults distort the measured rate: a stalled step reaches the service later than its
    # permit was counted, and a clock that jumps ahead ends the limit's window early.
    if not faults & {"slow_step", "very_slow_step", "clock_forward", "clock_back"}:
        assert most_in_a_window(service.calls, 5) <= 3
    if "very_slow_step" not in faults:
        assert most_at_once(service.calls) <= 2


def test_a_permit_is_not_lost_with_its_process():
    limit, service = Limit("provider", concurrency=1), Service()
    flow = calling(service, limit, idempotent=True)
    with Simulation([limit, flow], Plan(faults=[("crash_before_job", 0)])) as sim:
        assert sim.start(flow, 0).result().state is SagaState.COMPLETED
        sim.drain()
        assert is_untouched(sim)


PROVIDER = Limit("provider", concurrency=5, rate=100)


def call_provider(context, *_):
    def note(what):
        with open(os.environ["CALLS"], "a") as log:
            log.write(f"{os.getpid()} {context.idempotency_key}/{context.attempt} {what}\n")

    note(time.monotonic())
    time.sleep(0.01)
    note(time.monotonic())


PAYING = workflow(
    "paying", [step("pay", call_provider, call_provider, idempotent=True, limit=PROVIDER)]
)
CONFIG = Config(claim_time=3, late_result_wait=1)


def work(store):
    with Runtime([PROVIDER, PAYING], store=store, config=CONFIG):
        sys.stdin.read()


@pytest.mark.timeout(240)
def test_three_processes_that_are_killed_keep_to_the_limit(postgres_store, tmp_path, monkeypatch):
    log, chance, deaths, count = tmp_path / "calls", random.Random(1), {}, sampled(2100)
    monkeypatch.setenv("CALLS", str(log))

    def kill(process):
        process.kill()
        process.end()
        deaths[str(process.pid)] = time.monotonic()

    with Runtime([PROVIDER, PAYING], store=postgres_store, background=False) as script:
        starts = [script.start(PAYING, number, block=False) for number in range(count)]
        runs = [each.get() for each in starts]
        workers = [Fork(work, postgres_store) for _ in range(3)]
        try:
            for round in range(1, 6):
                eventually(
                    lambda n=round: (
                        log.exists() and len(log.read_bytes().splitlines()) > sampled(600) * n
                    )
                )
                kill(workers.pop(0))
                workers.append(Fork(work, postgres_store))
                for run in chance.sample(runs, 20):
                    run.cancel()
            script.drain(120)
        finally:
            for process in workers:
                kill(process)
        assert sum(script.status().runs["paying"].values()) == count
        assert script.status().runs["paying"].keys() == {"completed", "failed"}
        assert is_untouched(script)

    times = {}
    for pid, call, at in map(str.split, log.read_text().splitlines()):
        times.setdefault((pid, call), []).append(float(at))
    calls = [[*moments, deaths[pid]][:2] for (pid, _), moments in times.items()]
    assert len(calls) >= count - 100
    assert most_at_once(calls) <= 5
    assert most_in_a_window(calls, 1) <= 100
