"""A run that continues as new begins its body again, and its old history is removed."""

import threading

import pytest
from hypothesis import given
from sqlalchemy import text

from sagacity import (
    CommandIdConflict,
    Limit,
    Projector,
    Rejected,
    RunContext,
    RunRemoved,
    Runtime,
    SagaState,
    StepContext,
    StepFailed,
    StoredEvent,
    handles,
    workflow,
)
from sagacity.inspection import Inspector
from sagacity.inspection.replays import Replayer
from sagacity.inspection.search import find
from sagacity.integrations.sqlalchemy import Database, metadata
from sagacity.journal.maintenance.copy_store import copy_store
from sagacity.testing import Plan, Simulation, schedules
from tests.integrations.conftest import memory_engine
from tests.logbook import PATIENCE, eventually, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import TWICE, Yes, do, letters, undoable
from tests.workflows.leftovers import leftovers
from tests.workflows.scripted import Script, opened


def last(run):
    return run.step(do, "last", name="last", idempotent=True)


@workflow("countdown")
async def countdown(run: RunContext, left: int) -> str:
    await undoable(run, "pay", idempotent=True)
    await run.sleep(0.001)
    return run.continue_as_new(left - 1) if left else await last(run)


def signed(message: Yes) -> str:
    return f"thanks, {message.by}"


@workflow("mailbox")
async def mailbox(run: RunContext, seen: list[str]) -> list[str]:
    by = (await run.answer(Yes, signed)).by
    return seen if by == "end" else run.continue_as_new([*seen, by])


def simulated(*components, script=None, plan=None):
    return Simulation(components, plan or Plan(), services=[script or Script()], retry=TWICE)


def types(runtime, flow, id="r"):
    return [event.type for event in runtime.events(domain=flow, root=id)]


def rows(runtime, table):
    with runtime._store.read() as session:
        return session.sql.fetch(int, f"SELECT count(*) FROM {table}")[0]


@quick(examples(40))
@given(schedules())
def test_each_generation_has_its_own_keys_and_no_earlier_one_is_undone(schedule):
    script = Script(last=[Rejected("no")] * 9)
    with simulated(countdown, script=script, plan=schedule) as sim:
        run = sim.start(countdown, 2, id="r")
        sim.advance(3600)

        assert run.result().state.is_terminal
        undone = {each.action_key for each in script.contexts["undo_pay"]}
        paid = [*dict.fromkeys(script.keys("pay"))]
        assert len(undone) <= 1
        assert not undone & {*paid[:-1]}
        assert len(paid) == 3 or "last" not in script.calls


@quick(examples(40))
@given(schedules())
def test_unread_messages_carry_over_in_order_and_a_repeated_id_counts_once(schedule):
    with simulated(mailbox, plan=schedule) as sim:
        run = sim.start(mailbox, [], id="r")
        for by in ["a", "b", "a", "c", "b", "end"]:
            run.send(Yes(by), command_id=by)

        assert run.result().value == ["a", "b", "c"]
        assert letters(sim) == []


def test_the_store_does_not_grow_with_the_generations(store):
    sizes = []
    with opened(store, countdown, Script(), snapshot_every=2) as runtime:
        for count in (3, 30):
            before = [rows(runtime, table) for table in ("stored_events", "outcomes")]
            result = runtime.start(countdown, count, id=str(count)).result(PATIENCE)
            after = [rows(runtime, table) for table in ("stored_events", "outcomes")]
            sizes.append([b - a for a, b in zip(before, after, strict=True)])

        assert (result.value, result.results) == ("LAST", {"pay": "PAY", "last": "LAST"})
        assert sizes[1][0] <= sizes[0][0] + 2
        assert sizes[1][1] == sizes[0][1] == 1
        assert types(runtime, countdown, "30")[0] == "RunContinued"
        assert [each.problem for each in Replayer(runtime._store, [countdown]).verify()] == [
            None,
            None,
        ]
        assert leftovers(runtime) == {}


def test_two_processes_take_turns_with_a_run_that_keeps_continuing(store):
    with running(store, mailbox) as one, running(store, mailbox) as other:
        one.start(mailbox, [], id="r", metadata={"tenant": "acme"})
        for number, runtime in enumerate([one, other, other, one] * 3):
            assert runtime.run("r").ask(Yes(str(number)), timeout=PATIENCE) == f"thanks, {number}"
        other.run("r").send(Yes("end"))

        assert one.run("r").result(PATIENCE).value == [*map(str, range(12))]
        events = [*one.events(domain=mailbox)]
        assert len({each.correlation_id for each in events}) == 1
        assert [each.id for each in one.runs(metadata={"tenant": "acme"})] == ["r"]


def test_a_repeated_start_or_ask_is_still_recognised(store):
    with running(store, mailbox) as runtime:
        run = runtime.start(mailbox, [], id="r")
        assert run.ask(Yes("first"), command_id="1", timeout=PATIENCE) == "thanks, first"
        run.ask(Yes("second"), timeout=PATIENCE)
    with running(store, mailbox) as runtime:
        run = runtime.start(mailbox, [], id="r")
        assert run.ask(Yes("first"), command_id="1", timeout=PATIENCE) == "thanks, first"
        run.send(Yes("end"))
        assert run.result(PATIENCE).value == ["first", "second"]


def test_the_permit_and_the_deadline_carry_over():
    jobs = Limit("jobs", concurrency=1)
    with simulated(jobs, mailbox) as sim:
        first = sim.start(mailbox, [], id="first", limit=jobs, deadline=60)
        second = sim.start(mailbox, [], id="second", limit=jobs)
        first.ask(Yes("a"))
        sim.advance(59)
        assert (first.state, second.state) == (SagaState.RUNNING, SagaState.PENDING)

        sim.advance(2)
        assert (first.result().is_cancelled, second.state) == (True, SagaState.RUNNING)


def test_a_parent_gets_the_value_of_its_childs_last_generation_and_undoes_only_that():
    @workflow("parent")
    async def parent(run: RunContext, nothing: None) -> None:
        raise Rejected(await run.child(countdown, 2))

    with simulated(parent, countdown, script=(script := Script())) as sim:
        run = sim.start(parent, None)
        sim.advance(1)

        assert run.result().refusal.reason == "LAST"
        assert script.calls == ["pay", "pay", "pay", "last", "undo_pay"]


def test_the_children_of_an_earlier_generation_expire_while_their_parent_goes_on():
    @workflow("child", keep=60)
    async def child(run: RunContext, nothing: None) -> None:
        await undoable(run, "pay")

    @workflow("parent")
    async def parent(run: RunContext, number: int) -> None:
        await run.child(child, None, id=f"child {number}")
        return await run.receive(Yes) if number else run.continue_as_new(1)

    with simulated(parent, child) as sim:
        sim.start(parent, 0)
        sim.advance(3 * 3600)

        assert [each.id for each in sim.runs(workflow=child)] == ["child 1"]


def test_a_cancel_ends_a_run_that_does_nothing_but_continue(store):
    @workflow("spin")
    async def spin(run: RunContext, count: int) -> None:
        return run.continue_as_new(count + 1)

    with running(store, spin, mailbox) as runtime:
        run = runtime.start(spin, 0)
        other = runtime.start(mailbox, [])
        other.send(Yes("end"), timeout=PATIENCE)
        assert other.result(PATIENCE).value == []

        run.cancel(timeout=PATIENCE)
        assert run.result(PATIENCE).is_cancelled


def test_a_body_cleans_up_and_its_races_end_before_it_continues():
    @workflow("flow")
    async def flow(run: RunContext, is_first: bool) -> None:
        if not is_first:
            await run.step(do, "second")
            return None
        try:
            await run.first(undoable(run, "slow", 5), run.sleep(1))
            return run.continue_as_new(False)
        finally:
            await run.step(do, "release")

    with simulated(flow, script=(script := Script())) as sim:
        sim.start(flow, True)
        sim.advance(60)

        assert script.calls == ["release", "slow", "undo_slow", "second"]


def test_a_branch_cannot_continue_its_run():
    @workflow("flow")
    async def flow(run: RunContext, nothing: None) -> None:
        async def branch():
            return run.continue_as_new(None)

        await run.gather(branch())

    with running(":memory:", flow) as runtime, pytest.raises(Exception, match="not in a branch"):
        runtime.start(flow, None, timeout=PATIENCE)


def test_an_attempt_that_succeeds_after_its_generation_becomes_a_dead_letter():
    gate = threading.Event()

    def hang(ctx: StepContext) -> str:
        gate.wait(PATIENCE)
        return "paid"

    @workflow("flow")
    async def flow(run: RunContext, is_first: bool) -> None:
        if not is_first:
            await run.receive(Yes)
            return None
        try:
            await run.step(hang, timeout=0.05, compensate=lambda ctx, result: None)
        except StepFailed:
            return run.continue_as_new(False)

    with running(":memory:", flow, late_result_wait=0.05) as runtime:
        run = runtime.start(flow, True, id="r")
        eventually(lambda: "RunContinued" in types(runtime, flow))
        gate.set()
        eventually(runtime.dead_letters.list)
        (letter,) = runtime.dead_letters.list()
        assert "hang succeeded late; the run has continued as new" in letter.error

        runtime.dead_letters.replay(letter.id)
        eventually(runtime.dead_letters.list)
        (letter,) = runtime.dead_letters.list()
        assert "hang cannot be undone" in letter.error

        runtime.dead_letters.discard(letter.id)
        run.send(Yes())
        assert run.result(PATIENCE).state is SagaState.COMPLETED
        assert runtime.dead_letters.list() == []


def test_a_projector_that_is_behind_still_gets_every_generations_events(store):
    seen = []

    class Log(Projector, name="log", sources=[mailbox], durable=True):
        @handles
        def note(self, event: StoredEvent) -> None:
            seen.append(event.sequence)

    running(store, mailbox, Log).close()
    with running(store, mailbox) as runtime:
        run = runtime.start(mailbox, [], id="r")
        for by in "abc":
            run.ask(Yes(by), timeout=PATIENCE)
        runtime.drain(PATIENCE)
        assert types(runtime, mailbox).count("RunContinued") == 3
        detail = Inspector(runtime).run("r")
        assert (detail.input, [each.name for each in detail.steps]) == ([*"abc"], ["3.answer"])

    with running(store, mailbox, Log) as runtime:
        runtime.wait_for(Log, timeout=PATIENCE)
        runtime.run("r").send(Yes("end"))
        runtime.drain(PATIENCE)

        assert seen == [*range(len(seen))]
        assert types(runtime, mailbox).count("RunContinued") == 1


def test_the_rows_of_earlier_transactional_steps_leave_the_applications_database():
    def book(ctx: StepContext) -> int:
        return 1

    @workflow("flow")
    async def flow(run: RunContext, left: int) -> None:
        await run.step(book, transactional=True)
        return run.continue_as_new(left - 1) if left else await run.receive(Yes) and None

    with memory_engine() as engine, Simulation([flow], database=Database(engine)) as sim:
        metadata.create_all(engine)
        run = sim.start(flow, 5)
        sim.advance(60)
        with engine.connect() as connection:
            assert connection.scalar(text("SELECT count(*) FROM sagacity_steps")) == 1
        run.send(Yes())
        assert (run.result().state, letters(sim)) == (SagaState.COMPLETED, [])


def test_a_run_that_has_continued_is_forked_erased_and_copied(store, tmp_path):
    with opened(store, countdown, script := Script()) as runtime:
        run = runtime.start(countdown, 2, id="r")
        run.result(PATIENCE)
        script.calls.clear()
        assert run.fork("last").result(PATIENCE).value == "LAST"
        assert script.calls == ["last"]
    copy_store(store, copy := str(tmp_path / "copy.db"))
    with Runtime([countdown], store=copy) as runtime:
        assert runtime.run("r").result(PATIENCE).value == "LAST"
        runtime.erase(countdown, "r", reason="asked")
        assert types(runtime, countdown) == ["Erased"]
        with pytest.raises(RunRemoved):
            runtime.run("r")


def test_a_run_that_has_continued_expires():
    @workflow("flow", keep=60)
    async def flow(run: RunContext, left: int) -> None:
        return run.continue_as_new(left - 1) if left else None

    with simulated(flow) as sim:
        run = sim.start(flow, 3, id="r")
        sim.advance(3600)

        assert (types(sim, flow), sim.runs(), run.state) == ([], [], SagaState.COMPLETED)


def test_an_ask_that_reuses_an_id_for_another_message_conflicts_in_a_later_generation():
    with Simulation([mailbox]) as sim:
        run = sim.start(mailbox, [])
        run.ask(Yes("Ann"), command_id="1")
        sim.drain()

        with pytest.raises(CommandIdConflict):
            run.ask(Yes("Bob"), command_id="1")


def test_a_start_with_another_input_conflicts_in_a_later_generation():
    with Simulation([mailbox]) as sim:
        sim.start(mailbox, [], id="r").ask(Yes())
        sim.drain()

        with pytest.raises(CommandIdConflict):
            sim.start(mailbox, ["other"], id="r")


def test_each_of_a_burst_of_askers_gets_its_reply(store):
    with running(store, mailbox) as worker, running(store, mailbox, background=False) as web:
        worker.start(mailbox, [], id="r")
        run = web.run("r")
        asks = [run.ask(Yes(str(n)), block=False, timeout=60) for n in range(150)]

        assert [each.get() for each in asks] == [f"thanks, {n}" for n in range(150)]


def test_a_backlog_of_messages_adds_no_events_to_each_generation():
    def written(count):
        with Simulation([mailbox]) as sim:
            for by in [*map(str, range(count)), "end"]:
                sim.send(mailbox, "r", Yes(by))
            assert len(sim.start(mailbox, [], id="r").result().value) == count
            return max(each.sequence for each in sim.events(domain=mailbox))

    assert written(60) < 2.2 * written(30)


def test_the_commands_and_replies_of_earlier_generations_go_with_their_run():
    @workflow("kept", keep=60)
    async def kept(run: RunContext, is_first: bool) -> None:
        await run.answer(Yes, signed)
        return run.continue_as_new(False) if is_first else None

    with simulated(kept) as sim:
        for id in "erased", "expired":
            run = sim.start(kept, True, id=id)
            assert [run.ask(Yes(id)), run.ask(Yes())] == [f"thanks, {id}", "thanks, "]
        sim.erase(kept, "erased", reason="asked")
        sim.advance(3600)

        with sim._store.read() as session:
            assert find(session, "thanks", lambda _: None) == []
        assert (rows(sim, "past_replies"), rows(sim, "outcomes")) == (0, 0)
