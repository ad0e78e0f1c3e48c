"""`result()` answers from memory only for a run whose result nothing can change."""

from sagacity import Rejected, RunContext, Runtime, SagaState, StepContext, workflow


def reserve(ctx: StepContext) -> None: ...


def release(ctx: StepContext, result: None) -> None:
    if ctx.resolve("outages"):
        raise Rejected("down", "down")


@workflow("order")
async def order(run: RunContext, _: int) -> None:
    await run.step(reserve, compensate=release)
    raise Rejected("no", "no")


def test_result_waits_for_a_replay_that_another_process_has_stored(tmp_path):
    outages = ["down"]
    options = {"store": tmp_path / "store.db", "services": {"outages": outages}}
    with (
        Runtime([order], **options) as worker,
        Runtime([order], background=False, **options) as operator,
    ):
        run = worker.start(order, 0)
        worker.drain()
        outages.clear()
        assert operator.dead_letters.replay(domain="order") == 1
        assert run.result().state is SagaState.FAILED
