"""Sending messages to a run, and receiving them in its body."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from typing import TypedDict

import pytest
from hypothesis import given

from sagacity import (
    DeadLettered,
    EventRouter,
    OutcomeUnknown,
    Rejected,
    Run,
    SagaState,
    Send,
    Start,
    step,
    workflow,
)
from sagacity.testing import Scenario, Simulation, SimulationFailure, schedules
from tests.logbook import PATIENCE, Write, Written, answers, break_commits, logbook, outage, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import No, Yes, flow, letters, started, undoable
from tests.workflows.scripted import Script

Log = logbook()


@dataclass(frozen=True)
class Certainly(Yes):
    """A subclass of a message, which a `receive` of its base class takes too."""


async def first_answer(run):
    return repr(await run.receive(Yes | No, timeout=timedelta(days=2)))


def test_messages_that_come_early_are_kept_and_read_oldest_first_by_class():
    async def body(run):
        await run.sleep(3600)
        return [repr(await run.receive(kind)) for kind in (No, Yes | No, Yes)]

    with started(flow(body)) as (sim, run):
        for message in Yes("a"), Certainly("b"), No():
            run.send(message)
        sim.advance(3600)

        assert run.result().value == ["No()", "Yes(by='a')", "Certainly(by='b')"]


def test_messages_that_are_not_waited_for_keep_their_order_and_take_the_runs_correlation(store):
    names = [str(number) for number in range(200)]

    async def body(run):
        return [(await run.receive(Yes)).by for _ in names]

    with running(store, definition := flow(body)) as runtime:
        runs = {id: runtime.start(definition, None, correlation_id=id) for id in "ab"}
        for name in names:
            for run in runs.values():
                run.send(Yes(name), block=False)

        for id, run in runs.items():
            assert run.result(PATIENCE).value == names
            assert {e.correlation_id for e in runtime.events() if e.root == run.id} == {id}


def test_a_cancel_that_is_not_waited_for_stays_behind_earlier_messages(sqlite_store):
    async def body(run):
        while True:
            await run.receive(Yes)

    with running(sqlite_store, definition := flow(body)) as runtime:
        run = runtime.start(definition, None)
        sent = [run.send(Yes("a"), block=False) for _ in range(100)] + [run.cancel(block=False)]

        assert answers(sent) == [None] * 101


@pytest.mark.parametrize(
    ("call", "end"), [(lambda run: run.send(No()), "completed"), (Run.cancel, "failed")]
)
def test_a_message_or_a_cancel_sits_out_an_outage(sqlite_store, monkeypatch, call, end):
    with running(sqlite_store, definition := flow(first_answer)) as runtime:
        run, fault = runtime.start(definition, None), outage(4)
        for name in "read", "transaction":
            intact = getattr(runtime._store, name)
            monkeypatch.setattr(runtime._store, name, lambda *a, f=intact: fault() or f(*a))
        call(run)

        assert fault.calls > 4
        assert run.result(PATIENCE).state == end


def test_a_message_or_a_cancel_whose_time_runs_out_says_how_to_resend_it(sqlite_store):
    with running(sqlite_store, definition := flow(first_answer)) as runtime:
        run, fault = runtime.start(definition, None, id="r"), outage()
        break_commits(runtime, fault)
        with pytest.raises(OutcomeUnknown, match=r"command m is .* with that command_id"):
            run.send(No(), command_id="m", timeout=0.01)
        with pytest.raises(OutcomeUnknown, match=r"safe to cancel Run\(.flow., .r.\) again"):
            run.cancel(timeout=0.01)
        fault.mend()


@pytest.mark.parametrize("damage", ["CAST(correlation_id AS BLOB)", "x'1331'", "x'ff00'"])
def test_a_runs_damaged_correlation_id_stops_neither_its_cancel_nor_other_actors(
    sqlite_store, damage
):
    with running(sqlite_store, definition := flow(first_answer)) as runtime:
        runtime.start(definition, None, id="r", correlation_id="order-12345")
    with closing(sqlite3.connect(sqlite_store)) as database, database:
        database.execute(f"UPDATE stored_events SET correlation_id = {damage} WHERE sequence = 0")

    with running(sqlite_store, definition, Log, outage_wait=0.01) as runtime:
        cancelled = runtime.run("r").cancel(block=False)
        written = runtime.ref(Log, "a").tell(Write("a"), block=False)

        assert answers([cancelled, written]) == [None, None]
        assert runtime.run("r").result(PATIENCE).state is SagaState.FAILED


def test_a_receive_gives_none_at_its_timeout():
    with started(flow(first_answer)) as (sim, run):
        (wait,) = run.waits()
        assert (wait.kind, wait.detail, wait.since) == ("message", "No | Yes", sim.now)
        assert wait.until == sim.now + timedelta(days=2)
        sim.advance(timedelta(days=2))

        assert run.result().value == "None"


def test_a_message_that_is_read_leaves_no_timer():
    with started(flow(first_answer)) as (sim, run):
        run.send(No())

        assert (run.result().value, sim.status().components["flow"].timers) == ("No()", 0)


@quick(examples(40))
@given(schedules())
def test_a_message_is_delivered_once_for_its_id_also_after_the_end(schedule):
    async def body(run):
        return [(await run.receive(Yes)).by for _ in range(2)]

    with started(flow(body), plan=schedule) as (sim, run):
        for by in "aabb":
            run.send(Yes(by), command_id=by)

        assert (run.result().value, letters(sim)) == (["a", "b"], [])


def test_a_message_to_a_run_that_has_ended_is_refused():
    with started(flow(first_answer)) as (sim, run):
        run.send(No())
        with pytest.raises(Rejected) as refusal:
            run.send(Yes())

        assert (refusal.value.code, letters(sim)) == ("run_ended", [])


@pytest.mark.parametrize("ending", ["return", "cancel"])
def test_a_message_that_is_unread_at_the_end_is_a_dead_letter(ending):
    async def body(run):
        await run.receive(No)

    with started(flow(body)) as (sim, run):
        run.send(Yes("late"))
        run.send(No()) if ending == "return" else run.cancel()
        sim.drain()
        (letter,) = sim.dead_letters.list()

        assert (letter.payload, "without reading" in letter.error) == (Yes("late"), True)
        sim.dead_letters.discard(letter.id)
        sim.drain()
        assert letters(sim) == []


def answering(definition):
    def route(event):
        if event.text == "start":
            return Start(definition, None, "r")
        return Send(definition, "r", Yes(event.text))

    return EventRouter("saga", source=Log).on(Written, route)


def test_a_saga_can_send_a_message_even_before_the_run_starts():
    definition = flow(first_answer)
    with Simulation([Log, definition, answering(definition)]) as sim:
        sim.ref(Log, "a").ask(Write("early"))
        sim.drain()
        assert sim.run("r").state is SagaState.PENDING
        sim.ref(Log, "a").ask(Write("start"))

        assert sim.run("r").result().value == "Yes(by='early')"


def test_a_scenario_shows_a_message_to_a_run():
    definition = flow(first_answer)
    Scenario(answering(definition)).when(Written("x")).then(Send(definition, "r", Yes("x")))


def test_a_process_without_the_workflow_can_send(store):
    with running(store, definition := flow(first_answer)) as worker, running(store) as web:
        run = worker.start(definition, None, id="r")
        web.run("r").send(Yes("web"))

        assert run.result(PATIENCE).value == "Yes(by='web')"


def test_a_message_can_be_sent_from_async_code(sqlite_store):
    async def main():
        async with running(sqlite_store, definition := flow(first_answer)) as runtime:
            run = await runtime.start(definition, None, block=False)
            sent = await run.send(No(), block=False)
            return sent, (await run.result(PATIENCE, block=False)).value

    assert asyncio.run(main()) == (None, "No()")


def test_a_list_of_steps_takes_no_message():
    listed = workflow("listed", [step("a", lambda ctx: None)])
    with Simulation([listed]) as sim, pytest.raises(TypeError, match="receives no messages"):
        sim.start(listed, None).send(Yes())


def test_discarding_a_message_on_which_the_body_raised_undoes_the_run():
    async def body(run):
        await undoable(run, "reserve")
        await run.receive(Yes)
        raise ZeroDivisionError

    with started(flow(body), script := Script()) as (sim, run):
        with pytest.raises(DeadLettered):
            run.send(Yes())
        sim.dead_letters.discard(sim.dead_letters.list()[0].id)

        assert (run.result().error, script.calls) == ("cancelled", ["reserve", "undo_reserve"])


def test_a_subclass_with_slots_is_received_as_itself():
    @dataclass(frozen=True, slots=True)
    class Decision:
        pass

    class Granted(Decision):
        pass

    first, Granted = Granted, dataclass(frozen=True, slots=True)(Granted)

    async def body(run):
        return str(type(await run.receive(Decision)) is Granted is not first)

    with started(flow(body)) as (_, run):
        run.send(Granted())

        assert run.result().value == "True"


class Plain(TypedDict):
    """A message class that `receive` refuses, because it is sent as a plain dict."""

    by: str


@pytest.mark.parametrize(
    ("kind", "cause"), [(Plain, "TypedDict"), (Yes | dataclass(type("Yes", (), {})), "two classes")]
)
def test_a_receive_that_could_not_tell_its_messages_is_refused(kind, cause):
    with (
        pytest.raises(SimulationFailure, match=cause),
        started(flow(lambda run: run.receive(kind))),
    ):
        pass
