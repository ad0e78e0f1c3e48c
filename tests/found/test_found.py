"""Faults that a fresh reader reproduced in forks, generations and queues. Each test fails."""

from contextlib import suppress

import pytest

from sagacity import (
    CommandIdConflict,
    Limit,
    Rejected,
    RunContext,
    SagaState,
    UsageError,
    workflow,
)
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, running
from tests.workflows.bodies import Yes, do, flow, started, undoable
from tests.workflows.scripted import Script

DAY = 24 * 3600


def plain(run, name, seconds=0):
    return run.step(do, name, seconds, name=name)


def test_a_fork_without_a_key_tries_again_a_step_that_failed_in_a_gather():
    async def body(run):
        return [*await run.gather(plain(run, "a"), plain(run, "b", 1))]

    with started(flow(body), Script(b=[Rejected("no")])) as (sim, run):
        sim.advance(60)
        fork = run.fork()
        sim.advance(60)

        assert fork.result().value == ["A", "B"]


def test_a_fork_has_the_id_that_a_branch_made_for_a_reused_step():
    async def body(run):
        async def prepare():
            await plain(run, "quote")
            return run.new_id()

        payment, _ = await run.gather(prepare(), plain(run, "check"))
        authorized = await run.step(do, payment, name="authorize")
        return [authorized, await run.step(do, payment, name="capture")]

    with started(flow(body)) as (_sim, run):
        authorized, captured = run.fork("capture").result().value

        assert captured == authorized


@workflow("paying")
async def paying(run: RunContext, name: str) -> str:
    return await plain(run, name, 1)


def test_a_child_that_a_fork_runs_again_beside_a_reused_one_gets_its_whole_deadline():
    async def body(run):
        return [*await run.gather(*(run.child(paying, each, deadline=3600) for each in "ab"))]

    with started(flow(body), Script(b=[Rejected("no")]), paying) as (sim, run):
        sim.advance(DAY)
        fork = run.fork("gather.1/child")
        sim.advance(60)

        assert (fork.result().error, fork.result().value) == (None, ["A", "B"])


def test_a_fork_waits_its_whole_timeout_after_a_race_whose_loser_cleaned_up():
    async def body(run):
        async def slow():
            try:
                await plain(run, "quote", 20)
            finally:
                await plain(run, "release")

        await run.first(slow(), run.sleep(10))
        return "approved" if await run.receive(Yes, timeout=3600) else "timed out"

    with started(flow(body)) as (sim, run):
        sim.advance(DAY)
        fork = run.fork("receive")
        sim.advance(60)

        assert fork.state is SagaState.RUNNING


def test_a_fork_tries_again_a_failed_child_that_has_an_id_of_its_own():
    async def body(run):
        return await run.child(paying, "wire", id="wire-17")

    with started(flow(body), Script(wire=[Rejected("no")]), paying) as (sim, run):
        sim.advance(60)
        fork = run.fork()
        sim.advance(60)

        assert fork.result().error is None


def test_a_fork_is_refused_the_id_of_a_run_that_is_not_that_fork():
    with Simulation([paying], services=[Script()]) as sim:
        one, _other = (sim.start(paying, "wire", id=id) for id in ("one", "other"))
        sim.advance(60)

        with pytest.raises(CommandIdConflict):
            one.fork("wire", id="other")


def thank(message: Yes) -> str:
    return f"thanks, {message.by}"


@workflow("mailbox")
async def mailbox(run: RunContext, count: int) -> int:
    by = (await run.answer(Yes, thank)).by
    return count if by == "end" else run.continue_as_new(count + 1)


def test_an_ask_that_reuses_an_id_for_another_message_conflicts_in_a_later_generation():
    with Simulation([mailbox]) as sim:
        run = sim.start(mailbox, 0)
        run.ask(Yes("Ann"), command_id="1")
        sim.drain()

        with pytest.raises(CommandIdConflict):
            run.ask(Yes("Bob"), command_id="1")


def test_a_start_with_another_input_conflicts_in_a_later_generation():
    with Simulation([mailbox]) as sim:
        sim.start(mailbox, 0, id="r").ask(Yes())
        sim.drain()

        with pytest.raises(CommandIdConflict):
            sim.start(mailbox, 500, id="r")


def test_each_of_a_burst_of_askers_gets_its_reply(store):
    with running(store, mailbox) as worker, running(store, mailbox, background=False) as web:
        worker.start(mailbox, 0, id="r")
        run = web.run("r")
        asks = [run.ask(Yes(str(n)), block=False, timeout=60) for n in range(300)]

        assert [each.get() for each in asks] == [f"thanks, {n}" for n in range(300)]


def test_a_backlog_of_messages_is_not_stored_again_by_each_generation():
    def written(count):
        with Simulation([mailbox]) as sim:
            for by in [*map(str, range(count)), "end"]:
                sim.send(mailbox, "r", Yes(by))
            assert sim.start(mailbox, 0, id="r").result().value == count
            return max(each.sequence for each in sim.events(domain=mailbox))

    assert written(200) < 3 * written(100)


def test_a_fork_gives_a_branch_the_originals_answer_to_patched():
    deployed = []

    async def body(run):
        async def choose():
            await plain(run, "quote")
            return "bank_b" if deployed and run.patched("bank b") else "bank_a"

        bank, _ = await run.gather(choose(), plain(run, "check"))
        await plain(run, bank)
        return await plain(run, "last")

    with started(flow(body), Script(last=[Rejected("no")])) as (_sim, run):
        deployed.append("the patch")

        assert run.fork().result().value == "LAST"


def test_a_fork_without_a_key_is_not_misled_by_a_later_failure_with_the_same_text():
    async def body(run):
        try:
            await plain(run, "charge")
        finally:
            with suppress(Rejected):
                await plain(run, "notify")

    script = Script(charge=[Rejected("bank closed")], notify=[Rejected("bank closed")])
    with started(flow(body), script) as (_sim, run):
        assert run.fork().result().error is None


@workflow("transfer")
async def transfer(run: RunContext, _: None) -> None:
    await undoable(run, "debit")
    await undoable(run, "credit")


def test_a_fork_does_not_rest_on_a_child_that_was_undone():
    async def body(run):
        await run.child(transfer, None)
        await plain(run, "ship")

    script = Script(ship=[Rejected("no")], undo_credit=[OSError(), OSError()])
    with started(flow(body), script, transfer) as (sim, run):
        sim.advance(60)
        # The operator mends the child, and drops the parent's letter about the same failure.
        for letter in sim.dead_letters.list():
            (sim.dead_letters.discard if letter.root == "r" else sim.dead_letters.replay)(letter.id)
        sim.advance(60)
        assert sorted(name for name, _ in script.undone) == ["credit", "debit"]
        script.calls.clear()
        with suppress(UsageError):
            run.fork().result()

        assert script.calls in ([], ["debit", "credit", "ship"])


def test_a_fork_does_not_charge_again_what_was_never_refunded():
    async def body(run):
        await undoable(run, "reserve")
        await undoable(run, "charge")
        await plain(run, "ship")

    script = Script(ship=[Rejected("no")], undo_charge=[OSError(), OSError()])
    with started(flow(body), script) as (sim, run):
        sim.advance(60)
        sim.dead_letters.discard(sim.dead_letters.list()[0].id)
        sim.advance(60)
        with suppress(UsageError):
            run.fork().result()

        assert len(set(script.keys("charge"))) == 1


def test_a_fork_does_not_repeat_a_step_in_doubt_under_a_new_idempotency_key():
    async def body(run):
        await run.step(do, "wire", idempotent=True)

    lost = TimeoutError("the bank's answer was lost")
    with started(flow(body), script := Script(wire=[lost, lost])) as (sim, run):
        sim.advance(60)
        with suppress(UsageError):
            run.fork().result()

        assert len(set(script.keys("wire"))) == 1


jobs = Limit("jobs", concurrency=1)


@workflow("job")
async def job(run: RunContext, _: None) -> None:
    pass


def test_a_fork_does_not_wait_for_a_limit_that_was_retired(store):
    with running(store, job, jobs) as runtime:
        runtime.start(job, None, id="r", limit=jobs).result(PATIENCE)
    with running(store, job) as runtime:
        runtime.retire("jobs", force=True)

        assert runtime.run("r").fork().result(3).state is SagaState.COMPLETED


@workflow("parent")
async def parent(run: RunContext, _: None) -> None:
    await run.child(job, None, limit=jobs)


def queue_a_child(store):
    with running(store, jobs, job, parent, mailbox) as runtime:
        runtime.start(mailbox, 0, limit=jobs)
        runtime.drain(PATIENCE)
        runtime.start(parent, None, id="p")
        runtime.drain(PATIENCE)


def test_a_workflow_with_queued_runs_is_not_retired_without_force(store):
    queue_a_child(store)
    with running(store) as operator, pytest.raises(UsageError, match="would be lost"):
        operator.retire("job")


def test_a_parent_is_told_that_its_queued_childs_workflow_was_retired(store):
    queue_a_child(store)
    with running(store) as operator:
        operator.retire("job", force=True)
    with running(store, jobs, job, parent, mailbox) as runtime:
        assert "retired" in runtime.run("p").result(3).error
