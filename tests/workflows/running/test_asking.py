"""A caller asks a run, and the run's body answers."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given
from pydantic import BaseModel
from sqlalchemy.orm import Session

from sagacity import (
    Rejected,
    RunContext,
    RunNotFound,
    SagaState,
    UnknownShape,
    UsageError,
    WaitTimeout,
    workflow,
)
from sagacity.integrations.sqlalchemy import Database, metadata
from sagacity.testing import Simulation, schedules
from tests.integrations.conftest import memory_engine
from tests.logbook import PATIENCE, eventually, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import No, Yes, flow, letters, started


@dataclass(frozen=True)
class Approve:
    cents: int


class Verdict(BaseModel):
    id: UUID
    at: datetime


VERDICT = Verdict(id=UUID(int=7), at=datetime(2030, 1, 1, tzinfo=UTC))


class TooMuch(Rejected):
    code = "too_much"


def check(message: Approve) -> Verdict:
    if message.cents > 100:
        raise TooMuch("that is too much")
    return VERDICT


@workflow("approval")
async def approval(run: RunContext, waits_first: bool) -> int | None:
    if waits_first:
        await run.receive(Yes)
    approved = await run.answer(Approve, check, timeout=3600)
    return approved and approved.cents


@quick(examples(30))
@given(schedules())
def test_the_asker_gets_the_verdict_and_a_refusal_leaves_the_run_waiting(schedule):
    with Simulation([approval], schedule) as sim:
        run = sim.start(approval, False)
        for _ in range(2):
            with pytest.raises(TooMuch):
                run.ask(Approve(500), command_id="first")
        verdicts = [run.ask(Approve(50), command_id="second") for _ in range(2)]

        assert (verdicts, run.result().value, letters(sim)) == ([VERDICT] * 2, 50, [])


def test_an_early_ask_is_answered_later_and_in_another_process(store):
    async def main(web, worker):
        asked = web.run("r").ask(Approve(5), block=False, timeout=PATIENCE)
        with pytest.raises(WaitTimeout, match="command_id='slow'"):
            await web.run("r").ask(Approve(6), block=False, timeout=0.3, command_id="slow")
        await worker.run("r").send(Yes(), block=False)
        assert await asked == VERDICT
        with pytest.raises(Rejected, match="ended without an answer"):
            await web.run("r").ask(Approve(6), block=False, command_id="slow")

    with running(store, approval, background=False) as web, running(store, approval) as worker:
        worker.start(approval, True, id="r")
        asyncio.run(main(web, worker))

        assert letters(worker) == []


def test_a_process_without_the_code_gets_the_reply_as_plain_data(sqlite_store):
    with running(sqlite_store, approval) as worker, running(sqlite_store) as other:
        worker.start(approval, False, id="r")

        assert other.run("r").ask(Approve(5), timeout=PATIENCE)["at"] == VERDICT.at


def test_refusals_do_not_put_off_the_timeout():
    with Simulation([approval]) as sim:
        run = sim.start(approval, False)
        sim.advance(3000)
        with pytest.raises(TooMuch):
            run.ask(Approve(500))
        sim.advance(601)

        assert (run.state, run.result().value) == (SagaState.COMPLETED, None)


def test_a_function_may_keep_count_in_the_body_through_a_restart():
    async def body(run):
        seen = []

        def count(message: Yes) -> int:
            seen.append(message.by)
            return len(seen)

        for _ in range(3):
            await run.answer(Yes, count)
        await run.receive(No)

    with started(flow(body)) as (sim, run):
        counts = [(run.ask(Yes()), sim.crash())[0] for _ in range(3)]

        assert (counts, run.ask(No())) == ([1, 2, 3], None)


def test_an_ask_of_a_class_that_the_body_cannot_take_stores_nothing():
    @dataclass(frozen=True)
    class Stray: ...

    with Simulation([approval]) as sim:
        run = sim.start(approval, False)
        before = len(list(sim.events()))
        with pytest.raises(TypeError, match="names no class Stray"):
            run.ask(Stray())

        assert len(list(sim.events())) == before


@pytest.mark.parametrize("commits", [True, False])
def test_a_message_can_be_sent_before_the_start_and_with_a_transaction(commits):
    with memory_engine() as engine:
        metadata.create_all(engine)
        with Simulation([approval], database=Database(engine)) as sim:
            sim.send(approval, "r", Yes(), command_id="once")
            with Session(engine) as session:
                sim.send(approval, "r", Approve(5), within=session)
                session.commit() if commits else session.rollback()
            run = sim.start(approval, True, id="r")
            sim.advance(3601)

            assert run.result().value == (5 if commits else None)


@dataclass(frozen=True)
class Line:
    amount: Decimal


def lines(_: Yes) -> list[Line]:
    return [Line(Decimal("1.10"))]


def maybe(_: Yes) -> Line | None:
    return Line(Decimal("1.10"))


@pytest.mark.parametrize("decide", [lines, maybe])
def test_a_repeated_ask_gets_the_same_reply_after_a_restart(sqlite_store, decide):
    async def body(run):
        await run.answer(Yes, decide)

    with running(sqlite_store, definition := flow(body)) as runtime:
        first = runtime.start(definition, None, id="r").ask(Yes(), command_id="c", timeout=PATIENCE)
    with running(sqlite_store, definition) as runtime:
        assert runtime.run("r").ask(Yes(), command_id="c", timeout=PATIENCE) == first


def test_only_the_winner_of_two_raced_answers_says_yes():
    async def body(run):
        await run.sleep(10)
        await run.first(run.answer(Yes, lambda _: "paid"), run.answer(No, lambda _: "withdrawn"))

    with started(flow(body)) as (sim, run):
        pay, withdraw = run.ask(Yes(), block=False), run.ask(No(), block=False)
        sim.advance(60)

        assert pay.get() == "paid"
        with pytest.raises(Rejected, match="ended"):
            withdraw.get()


def test_an_ask_after_the_deadline_is_not_approved(sqlite_store):
    async def body(run):
        await run.answer(Yes, lambda _: "approved")

    with running(sqlite_store, definition := flow(body), background=False) as web:
        run = web.start(definition, None, deadline=0.2)
        now = web._host.store.now
        began = now()
        eventually(lambda: now() > began + 200000)
        with pytest.raises(Rejected, match="ended"):
            run.ask(Yes(), timeout=PATIENCE)


def test_an_ask_with_text_is_refused_unless_the_body_names_str():
    @workflow("texts")
    async def texts(run: RunContext, nothing: None) -> None:
        await run.answer(str, lambda text: text.upper())

    with Simulation([approval, texts]) as sim:
        with pytest.raises(TypeError, match="names no class str"):
            sim.start(approval, False).ask("yes")
        assert sim.start(texts, None).ask("yes") == "YES"


def test_a_reply_has_the_type_that_its_asker_names_even_without_the_workflows_code(store):
    with running(store, approval) as worker, running(store) as web:
        worker.start(approval, False, id="r")

        assert web.run("r").ask(Approve(5), Verdict, command_id="once") == VERDICT
        assert worker.run("r").ask(Approve(5), Verdict | None, command_id="once") == VERDICT
        with pytest.raises(UnknownShape, match="Verdict"):
            worker.run("r").ask(Approve(5), Approve, command_id="once")


def test_every_read_of_a_run_can_be_awaited(store, monkeypatch):
    monkeypatch.setattr("sagacity.workflows.handles.listings._PAGE", 2)

    async def main(runtime):
        run = await runtime.run("a", block=False)
        assert [wait.kind for wait in await run.waits(block=False)] == ["message"]
        with pytest.raises(UsageError, match="only a run that has ended"):
            await run.fork(block=False)
        await run.ask(Approve(5), Verdict, block=False)
        assert (await run.progress(block=False)).value == 5
        assert (await run.fork("answer", id="f", block=False)).id == "f"
        assert [each.id async for each in await runtime.runs(block=False)] == [*"abcdef"]
        with pytest.raises(RunNotFound):
            await runtime.run("z", block=False)

    with running(store, approval) as runtime:
        for id in "abcde":
            runtime.start(approval, False, id=id)
        asyncio.run(main(runtime))
