"""A fork runs an ended run's input again, and reuses its first results."""

import sqlite3
from contextlib import closing, suppress

import pytest
from hypothesis import given

from sagacity import (
    CommandIdConflict,
    Limit,
    Rejected,
    RunContext,
    Runtime,
    SagaState,
    UsageError,
    workflow,
)
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import Yes, do, flow, letters, started, undoable
from tests.workflows.running.test_cancelling import plain
from tests.workflows.scripted import ROME, Script, opened, trip


async def body(run):
    first = await run.step(do, run.new_id(), name="think")
    await run.sleep(60)
    by = (await run.receive(Yes)).by
    both = await run.gather(plain(run, "a"), plain(run, "b"))
    return [first, by, *both, await undoable(run, "pay"), await plain(run, "last")]


def ended(sim, run):
    run.send(Yes("Cy"))
    sim.advance(600)
    return run.result()


@quick(examples(25))
@given(schedules(crashes=False, slow_steps=False))
def test_a_fork_goes_on_from_the_last_step_that_was_not_undone(schedule):
    with started(flow(body), script := Script(last=[Rejected("no")]), plan=schedule) as (sim, run):
        think = ended(sim, run).results["think"]
        script.calls.clear()
        fork = run.fork(id="again")

        assert fork.result().value == [think, "Cy", "A", "B", "PAY", "LAST"]
        assert (script.calls, run.state) == (["pay", "last"], SagaState.FAILED)
        assert len(set(script.keys("pay"))) == 2


@pytest.mark.parametrize(
    ("at", "calls"), [("last", ["last"]), ("gather.1/b", ["b", "pay", "last", "undo_pay"])]
)
def test_a_fork_runs_again_from_a_key_and_never_undoes_what_it_reused(at, calls):
    with started(flow(body), script := Script(last=[None, Rejected("no")])) as (sim, run):
        ended(sim, run)
        script.calls.clear()
        fork = run.fork(at)

        assert (fork.result().state, script.calls, letters(sim)) == (SagaState.FAILED, calls, [])


def test_a_list_of_steps_is_forked_by_a_process_without_its_code(store):
    script = Script(c=[None, Rejected("no")])
    with opened(store, definition := trip(), script) as worker, running(store) as operator:
        worker.start(definition, ROME, id="t", metadata={"user": "Ann"}).result(PATIENCE)
        fork = operator.run("t").fork("b")

        assert fork.result(PATIENCE).state is SagaState.FAILED
        assert script.calls[3:] == ["b", "c", "undo_b"]
        assert script.contexts["c"][1].metadata == {"user": "Ann"}
        assert script.contexts["c"][1].results == {"a": "A", "b": "B"}


def test_a_wrong_fork_is_refused_and_stores_nothing():
    with started(flow(body)) as (sim, run):
        with pytest.raises(UsageError, match="has ended"):
            run.fork()
        ended(sim, run)
        with pytest.raises(LookupError, match=r"no operation .pai.*pay"):
            run.fork("pai")
        with pytest.raises(ValueError, match="another id"):
            run.fork(id="r")

        assert sim.runs() == [run]


jobs = Limit("jobs", concurrency=1)


def test_a_fork_keeps_the_winner_of_a_race():
    async def body(run):
        quote = await run.first(plain(run, "quote", 20), run.sleep(10))
        await run.step(do, "accept" if quote else "decline", name="decide")
        await run.sleep(60)
        await plain(run, "last")
        return "accepted" if quote else "declined"

    with started(flow(body)) as (sim, run):
        sim.advance(600)
        fork = run.fork("last")
        sim.advance(600)

        assert fork.result().results["decide"] == "DECLINE"
        assert fork.result().value == run.result().value == "declined"


def test_a_fork_after_a_race_does_not_pay_again():
    async def body(run):
        await run.first(undoable(run, "bank_a", 20), undoable(run, "bank_b", 5))
        await plain(run, "receipt")

    with started(flow(body), script := Script()) as (sim, run):
        sim.advance(600)
        script.calls.clear()
        run.fork("receipt")
        sim.advance(600)

        assert script.calls == ["receipt"]


def test_a_fork_does_not_run_a_step_before_its_key_whose_failure_the_body_caught():
    async def body(run):
        try:
            await undoable(run, "charge_card")
        except Rejected:
            await undoable(run, "charge_wallet")
        await plain(run, "receipt")

    with started(flow(body), script := Script(charge_card=[Rejected("no")])) as (_sim, run):
        script.calls.clear()
        run.fork("receipt").result()

        assert script.calls == ["receipt"]


def test_a_fork_without_a_key_reuses_nothing_after_the_operation_that_failed():
    async def body(run):
        try:
            await plain(run, "charge")
        except Rejected:
            await run.step(do, "declined", name="notify")
            raise
        return await run.step(do, "paid", name="notify")

    with started(flow(body), script := Script(charge=[Rejected("no")])) as (_sim, run):
        script.calls.clear()

        assert (run.fork().result().value, script.calls) == ("PAID", ["charge", "paid"])


def test_a_fork_has_the_ids_that_its_reused_steps_were_given():
    async def body(run):
        payment = run.new_id()
        authorized = await run.step(do, payment, name="authorize")
        return [authorized, await run.step(do, payment, name="capture")]

    with started(flow(body)) as (_sim, run):
        authorized, captured = run.fork("capture").result().value

        assert captured == authorized


@workflow("sending")
async def sending(run: RunContext, _: None) -> str:
    return await plain(run, "wire_money")


def test_a_fork_reuses_a_child_that_had_nothing_to_undo():
    async def body(run):
        await run.child(sending, None, id="wire")
        await plain(run, "last")

    with started(flow(body), script := Script(last=[Rejected("no")]), sending) as (sim, run):
        assert (run.state, sim.run("wire").state) == (SagaState.FAILED, SagaState.COMPLETED)

        assert run.fork().result().error is None
        assert script.calls == ["wire_money", "last", "last"]


def test_a_fork_does_not_send_again_what_a_child_could_not_undo():
    async def body(run):
        await run.child(sending, None)
        await plain(run, "last")

    with started(flow(body), script := Script(last=[Rejected("no")]), sending) as (_sim, run):
        run.fork().result()

        assert script.calls == ["wire_money", "last", "last"]


def test_a_fork_does_not_rest_on_a_step_whose_compensation_waits_as_a_dead_letter():
    async def body(run):
        await undoable(run, "charge")
        await plain(run, "ship")

    script = Script(ship=[Rejected("no")], undo_charge=[OSError(), OSError()])
    with started(flow(body), script) as (sim, run):
        assert run.result().state is SagaState.COMPENSATION_FAILED
        with pytest.raises(UsageError, match="not wholly undone"):
            run.fork()
        sim.dead_letters.replay(sim.dead_letters.list()[0].id)
        sim.drain()

        assert run.fork().result().state is SagaState.COMPLETED
        assert script.calls[-3:] == ["undo_charge", "charge", "ship"]


@workflow("job")
async def job(run: RunContext, _: None) -> None:
    await run.receive(Yes)


def test_a_fork_waits_for_the_limit_of_its_original():
    with Simulation([job, jobs]) as sim:
        first = sim.start(job, None, limit=jobs)
        first.send(Yes())
        first.result()
        sim.start(job, None, limit=jobs)
        fork = first.fork("receive")
        sim.drain()

        assert fork.state is SagaState.PENDING


def test_erasing_a_run_names_the_fork_that_has_a_copy_of_its_data():
    with Simulation([sending], services=[Script()]) as sim:
        run = sim.start(sending, None, id="r")
        run.result()
        run.fork(id="copy").result()

        assert [each.root for each in sim.erase(sending, "r", reason="asked").caused] == ["copy"]


def test_erasing_a_fork_that_has_not_begun_removes_the_results_that_it_was_to_reuse(sqlite_store):
    with Runtime([sending], store=sqlite_store, services=[Script()]) as runtime:
        runtime.start(sending, None, id="r").result(PATIENCE)
    with running(sqlite_store) as operator:
        operator.run("r").fork(id="copy")
    with running(sqlite_store, sending, background=False) as runtime:
        runtime.erase(sending, "copy", reason="asked", force=True)

    with closing(sqlite3.connect(sqlite_store)) as connection:
        assert "WIRE_MONEY" not in repr(connection.execute("SELECT * FROM inbox").fetchall())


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
        sim.advance(86_400)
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
        sim.advance(86_400)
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
        with pytest.raises(UsageError, match="fork at 'child' to run it again"):
            run.fork()
        run.fork("child").result()

        assert script.calls == ["debit", "credit", "ship"]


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
        for at in None, "ship":
            with pytest.raises(UsageError, match=r"undoing charge .* failed"):
                run.fork(at)

        assert sim.runs() == [run]


def test_a_fork_does_not_repeat_a_step_in_doubt_under_a_new_idempotency_key():
    async def body(run):
        await run.step(do, "wire", idempotent=True)

    lost = TimeoutError("the bank's answer was lost")
    with started(flow(body), script := Script(wire=[lost, lost])) as (sim, run):
        sim.advance(60)
        assert run.fork().result().state is SagaState.COMPLETED

        assert (len(script.keys("wire")), len(set(script.keys("wire")))) == (3, 1)


def test_a_fork_begins_once_its_retired_limit_is_retired_again(store):
    with running(store, job, jobs) as runtime:
        (run := runtime.start(job, None, id="r", limit=jobs)).send(Yes())
        run.result(PATIENCE)
    with running(store, job) as runtime:
        runtime.retire("jobs", force=True)
        fork = runtime.run("r").fork()
        runtime.retire("jobs", force=True)

        assert fork.result(PATIENCE).state is SagaState.COMPLETED
