"""A process that stops, or that runs no steps, leaves its runs to others and gets none blamed."""

import asyncio
import threading

from sagacity import Limit, Retry, RunContext, SagaState, StepContext, step, workflow
from tests.logbook import PATIENCE, Gate, Write, logbook, run_script, running
from tests.workflows.leftovers import leftovers

LONG = 3600
"""A `claim_time` after which no test could wait for a takeover."""


def test_clean_restarts_do_not_count_as_crashes_of_a_long_step(sqlite_store):
    began, attempts = threading.Semaphore(0), []

    async def export(ctx: StepContext) -> None:
        attempts.append(ctx.attempt)
        began.release()
        await asyncio.sleep(LONG if len(attempts) <= 3 else 0)

    options = {"idempotent": True, "timeout": LONG, "retry": Retry(attempts=9, delay=0.001)}
    report = workflow("report", [step("export", export, **options)])
    for _ in range(3):
        with running(sqlite_store, report, max_crashes=2, close_timeout=0.2) as runtime:
            runtime.start(report, None, id="r")
            assert began.acquire(timeout=PATIENCE)
    with running(sqlite_store, report, max_crashes=2) as runtime:
        assert runtime.run("r").result(PATIENCE).state is SagaState.COMPLETED
    assert len(attempts) == 4


def test_a_process_that_exits_without_close_hands_its_attempts_back(store):
    program = f"""
        gate = Gate()
        flow = workflow("flow", [step("a", lambda _: gate(), idempotent=True, timeout={LONG})])
        running(sys.argv[1], flow, claim_time={LONG}).start(flow, None, id="r")
        gate.wait_until_reached()
    """
    exited = run_script(program, store)
    assert exited.returncode == 0, exited.stderr

    flow = workflow("flow", [step("a", lambda ctx: ctx.attempt, idempotent=True, timeout=LONG)])
    with running(store, flow, claim_time=LONG, max_crashes=1) as runtime:
        assert runtime.run("r").result(PATIENCE).results == {"a": 2}
        assert leftovers(runtime) == {}


def test_an_application_that_fails_at_start_up_gets_no_healthy_message_blamed(sqlite_store):
    program = """
        import threading, time
        began = threading.Event()

        def last_until_the_exit():
            began.set()
            threading.main_thread().join()
            time.sleep(0.1)

        running(sys.argv[1], logbook(slow=last_until_the_exit), max_crashes=1)
        assert began.wait(PATIENCE)
        raise OSError("the port is in use")
    """
    with running(sqlite_store, Log := logbook(), background=False) as runtime:
        runtime.ref(Log, "a").tell(Write("slow"))
    assert "the port is in use" in run_script(program, sqlite_store).stderr

    # The exit let the turn finish. So no mark of a crash is left to count against the message.
    with running(sqlite_store, Log, background=False) as runtime:
        assert runtime.ref(Log, "a").state().lines == ["slow"]
        assert runtime.dead_letters.list() == []


def mail(ctx: StepContext) -> None:
    pass


def test_a_newer_process_that_runs_no_steps_keeps_no_run_from_the_workers(store):
    @workflow("welcome")
    async def old(run: RunContext, _: None) -> None:
        await run.step(mail)

    @workflow("welcome")
    async def new(run: RunContext, _: None) -> None:
        await run.step(mail, idempotent=True)

    with (
        running(store, old, claim_time=0.2),
        running(store, new, claim_time=0.2, background=False) as web,
    ):
        assert web.start(new, None).result(PATIENCE).state is SagaState.COMPLETED


def test_a_closed_newer_runtime_whose_step_hangs_keeps_no_run_from_older_code(store):
    limit, gate = Limit("provider", concurrency=5), Gate()
    export = workflow("export", [step("a", lambda _: gate(), limit=limit)])

    @workflow("welcome")
    async def old(run: RunContext, _: None) -> None:
        await run.receive(int)

    @workflow("welcome")
    async def new(run: RunContext, _: None) -> None:
        await run.receive(int)
        await run.sleep(0)

    with running(store, old, limit, claim_time=0.6) as older:
        with running(store, new, limit, export, claim_time=0.6, close_timeout=0.1) as newer:
            newer.start(new, None, id="r")
            newer.start(export, None)
            gate.wait_until_reached()
        # The closed runtime goes on renewing the lease under which the step holds its permit.
        try:
            older.run("r").cancel()
            assert older.run("r").result(PATIENCE / 3).state is SagaState.FAILED
        finally:
            gate.open()
        older.drain(PATIENCE)
