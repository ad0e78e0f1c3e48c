"""No run waits for a limit for ever: not after a rollback, a lost service, or its own mistake."""

import signal
from dataclasses import dataclass

from sagacity import Limit, RunContext, SagaState, StepContext, step, workflow
from sagacity.testing import Plan, Simulation
from tests.logbook import PATIENCE, Gate, eventually, run_script, running
from tests.workflows.leftovers import leftovers


def call(ctx: StepContext) -> None:
    pass


def kinds(run):
    return [wait.kind for wait in run.waits()]


def test_runs_go_on_once_the_canary_that_added_their_limit_is_rolled_back(store, monkeypatch):
    # A limit counts as unattended once its timer is overdue, and that timer is set a minute ahead.
    monkeypatch.setattr("sagacity.engine.attempts.permits._SLEEP", 0)
    limit = Limit("provider", rate=1, per=86_400)
    stable = workflow("flow", [step("a", call)])
    limited = workflow("flow", [step("a", call, limit=limit)])
    # The stable process stays up throughout, so it never sees the limit as it opens the store.
    with running(store, stable, claim_time=0.2) as runtime:
        with running(store, limit, limited, claim_time=0.2) as canary:
            # Either process may take a run's turn, and the stable one needs no permit. So start
            # runs until the canary has used the day's only permit, and some runs wait.
            def is_used_up():
                canary.start(limited, None)
                with canary._store.read() as session:
                    spent = session.sql.fetch(int, "SELECT 1 FROM permits WHERE state = 'spent'")
                return spent and canary.status().limits["provider"].waiting >= 3

            eventually(is_used_up)
        results = [run.result(PATIENCE) for run in runtime.runs()]

        assert {result.state for result in results} == {SagaState.COMPLETED}
        assert "queued runs" not in leftovers(runtime)


def orders(*, has_note):
    if has_note:

        @dataclass(frozen=True)
        class Order:
            note: str = ""
    else:

        @dataclass(frozen=True)
        class Order:
            pass

    limit = Limit("provider", concurrency=1)

    @workflow("sync")
    async def sync(run: RunContext, order: Order) -> None:
        await run.step(call, idempotent=True, limit=limit)

    return [sync, limit], Order


def test_a_run_that_waits_for_newer_code_keeps_no_other_run_from_its_limit(sqlite_store):
    (new, NewOrder), (old, OldOrder) = orders(has_note=True), orders(has_note=False)
    gate = Gate()

    def opened(components):
        return running(sqlite_store, *components)

    holder = workflow("holder", [step("a", lambda _: gate(), limit=old[1])])
    with opened([holder, old[1]]) as other_service:
        other_service.start(holder, None)
        gate.wait_until_reached()
        with opened(new) as runtime:
            newer = runtime.start(new[0], NewOrder("the old code lacks this field"), id="newer")
            eventually(lambda: kinds(newer) == ["limit"])
        gate.open()
        other_service.drain(PATIENCE)

    with opened(old) as runtime:
        eventually(lambda: kinds(runtime.run("newer")) == ["code"])
        for _ in range(2):
            assert runtime.start(old[0], OldOrder()).result(PATIENCE).state is SagaState.COMPLETED
    with opened(new) as runtime:
        assert runtime.run("newer").result(PATIENCE).state is SagaState.COMPLETED


def test_the_permit_of_a_service_that_stays_dead_comes_back(store):
    other_service = """
        limit = Limit("provider", concurrency=1)
        exports = workflow("exports", [step("a", lambda _: os.kill(os.getpid(), 9), limit=limit)])
        running(sys.argv[1], limit, exports, claim_time=0.2).start(exports, None).result(PATIENCE)
    """
    assert run_script(other_service, store).returncode == -signal.SIGKILL

    limit = Limit("provider", concurrency=1)
    billing = workflow("billing", [step("a", call, limit=limit)])
    with running(store, limit, billing, claim_time=0.2) as runtime:
        assert runtime.start(billing, None).result(PATIENCE).state is SagaState.COMPLETED
        eventually(lambda: not leftovers(runtime))


def test_a_function_that_outlasts_the_wait_for_its_result_keeps_its_permit():
    limit, calls = Limit("provider", concurrency=1), []
    flow = workflow("flow", [step("a", lambda ctx: calls.append(ctx.input), limit=limit)])
    with Simulation([limit, flow], Plan(faults=[("very_slow_step", 0)])) as sim:
        slow, quick = sim.start(flow, "slow"), sim.start(flow, "quick")

        assert slow.result().error == "a: it timed out"
        assert (calls, kinds(quick)) == ([], ["limit"])
        assert quick.result().state is SagaState.COMPLETED
        assert calls == ["slow", "quick"]


def test_a_step_that_waits_for_a_run_which_needs_its_permit_gets_an_error(sqlite_store):
    limit = Limit("provider", concurrency=1)
    inner = workflow("inner", [step("a", call, limit=limit)])

    def delegate(ctx: StepContext) -> None:
        runtime.start(inner, None, id="inner").result(PATIENCE)

    outer = workflow("outer", [step("a", delegate, limit=limit)])
    with running(sqlite_store, limit, inner, outer) as runtime:
        error = runtime.start(outer, None).result(PATIENCE).error

        assert "UsageError: this step holds a permit of the limit provider" in error
        assert runtime.run("inner").result(PATIENCE).state is SagaState.COMPLETED


def test_drain_does_not_wait_for_a_limit_whose_last_waiting_run_was_cancelled():
    limit = Limit("provider", rate=1, per=86_400)
    with Simulation([limit, flow := workflow("flow", [step("a", call, limit=limit)])]) as sim:
        sim.start(flow, 0).result()
        waiting = sim.start(flow, 1)
        sim.advance(1)
        waiting.cancel()
        cancelled_at = sim.now
        sim.drain()

        assert (sim.now, waiting.state) == (cancelled_at, SagaState.FAILED)


def test_drain_waits_for_all_the_runs_whose_limit_was_rolled_back(store):
    limit = Limit("provider", rate=1, per=86_400)
    with running(store, limit, flow := workflow("flow", [step("a", call, limit=limit)])) as canary:
        for number in range(6):
            canary.start(flow, number)
        eventually(lambda: canary.status().limits["provider"].waiting == 5)
    stable = workflow("flow", [step("a", call)])
    with running(store, stable, batch_size=2, claim_time=1) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.status().runs["flow"] == {"completed": 6}


def test_a_run_goes_on_when_its_retired_limit_is_deployed_again(store):
    limit = Limit("provider", rate=1, per=3600)
    flow = workflow("flow", [step("a", lambda ctx: None, limit=limit)])
    with running(store, limit, flow, claim_time=0.2) as runtime:
        runtime.start(flow, 0).result(PATIENCE)
        runtime.start(flow, 1, id="waits")
        eventually(lambda: runtime.status().limits["provider"].waiting)
    with running(store, workflow("flow", [step("a", lambda ctx: None)]), background=False) as web:
        web.retire("provider", force=True)
    with running(store, limit, flow, claim_time=0.2) as runtime:
        assert runtime.run("waits").result(PATIENCE).state is SagaState.COMPLETED
