"""Which `receive` gets a message after an undone gather, a deadline or a deploy."""

from contextlib import suppress
from dataclasses import dataclass

import pytest
from django.utils.html import format_html

from sagacity import Rejected, RunContext, SagaState, upcasts, workflow
from sagacity.testing import Simulation
from sagacity.workflows.history.signals import encode_message
from tests.logbook import PATIENCE, eventually, running
from tests.workflows.bodies import No, Yes, flow, letters, started, undoable
from tests.workflows.scripted import Script, history


async def failing(run):
    await run.receive(No)
    raise Rejected("no")


def test_the_messages_of_an_undone_gather_are_received_again_in_order():
    async def body(run):
        with suppress(Rejected):
            await run.gather(run.gather(run.receive(Yes), run.receive(Yes)), failing(run))
        await run.receive(No)
        return [(await run.receive(Yes)).by for _ in range(3)]

    with started(flow(body)) as (sim, run):
        for message in Yes("a"), Yes("b"), Yes("c"), No():
            run.send(message)

        assert (run.result().value, letters(sim)) == (["a", "b", "c"], [])


def test_a_returned_message_goes_to_a_receive_that_waits_in_another_branch():
    async def body(run):
        async def attempt():
            with suppress(Rejected):
                await run.gather(run.receive(Yes), run.sleep(1), undoable(run, "a", 5))

        async def other():
            await run.sleep(1)
            return (await run.receive(Yes)).by

        return (await run.gather(attempt(), other()))[1]

    with Simulation([definition := flow(body)], services=[Script(a=[Rejected("no")])]) as sim:
        (run := sim.start(definition, None)).send(Yes("Cy"))
        sim.advance(10)

        assert run.result().value == "Cy"


def test_a_returned_message_that_nothing_receives_is_a_dead_letter():
    async def body(run):
        await run.gather(run.receive(Yes), undoable(run, "a", 5))

    with Simulation([definition := flow(body)], services=[Script(a=[Rejected("no")])]) as sim:
        (run := sim.start(definition, None)).send(Yes())

        assert (run.result().state, letters(sim)) == (SagaState.FAILED, ["RunMessage"])


@workflow("offer")
async def offer(run: RunContext, seconds: float) -> str:
    return "accepted" if await run.receive(Yes, timeout=seconds) else "expired"


def wait_past_deadline(runtime, run):
    (wait,) = run.waits()
    eventually(lambda: runtime._host.store.now() > wait.until.timestamp() * 1e6)


@pytest.mark.parametrize("components", [[offer], []], ids=["with-code", "without-code"])
@pytest.mark.parametrize("value", ["accepted", "expired"])
def test_a_deadline_goes_by_when_a_message_was_stored(store, components, value):
    web, sender = (running(store, *each, background=False) for each in ([offer], components))
    with web, sender:
        run = web.start(offer, 0.01 if value == "expired" else 60 if components else 1.5, id="r")
        if value == "expired":
            wait_past_deadline(web, run)
        sender.run("r").send(Yes())
        if not components:
            wait_past_deadline(web, run)
    with running(store, offer) as worker:
        assert worker.run("r").result(PATIENCE).value == value


@dataclass(frozen=True)
class Approval:
    by: str


def old_payout(timeout):
    @workflow("payout")
    async def payout(run: RunContext, _: None) -> str:
        return "paid" if await run.receive(Yes, timeout=timeout) else "expired"

    return payout


@pytest.mark.parametrize("timeout", [None, 1, 3600])
def test_a_message_of_a_newer_class_is_received_once_its_code_is_deployed(
    sqlite_store, monkeypatch, timeout
):
    @upcasts("Yes", to=Approval)
    def renamed(data: dict) -> dict:
        return data

    @workflow("payout")
    async def new(run: RunContext, _: None) -> str:
        return "paid" if await run.receive(Approval, timeout=timeout) else "expired"

    monkeypatch.setattr("sagacity.workflows.recording.receiver._FIRST_LOOK", 50_000)
    web = running(sqlite_store, background=False)
    with web, running(sqlite_store, old := old_payout(timeout)) as worker:
        run = worker.start(old, None, id="r")
        web.run("r").send(Approval("Cy"))
        eventually(lambda: "MessageArrived" in history(worker, run))
        if timeout == 1:
            wait_past_deadline(worker, run)
    with running(sqlite_store, new, renamed) as worker:
        assert worker.run("r").result(PATIENCE).value == "paid"


def test_a_message_that_no_code_knows_puts_off_a_timeout_only_for_a_while():
    with Simulation([old := old_payout(3)]) as sim:
        run = sim.start(old, None)
        run.send(encode_message(Approval("Cy"), ())[2])
        sim.advance(15 * 60 + 1)

        assert (run.result().value, letters(sim)) == ("expired", ["RunMessage"])


def test_only_the_arrival_of_a_message_has_its_senders_metadata():
    @workflow("inner")
    async def inner(run: RunContext, _: None) -> None:
        await run.receive(Yes)

    async def body(run):
        await run.child(inner, None, id="c")
        await undoable(run, "a")

    with Simulation([definition := flow(body), inner], services=[Script()]) as sim:
        run = sim.start(definition, None, metadata={"user": "Ann"})
        sim.drain()
        sim.run("c").send(Yes(), metadata={"user": "Bo"})
        run.result()

        others = [event.type for event in sim.events() if event.metadata != {"user": "Ann"}]
        assert others == ["MessageArrived"]


def test_djangos_safe_string_is_received_as_text():
    async def body(run):
        return await run.receive(str)

    with started(flow(body)) as (_, run):
        run.send(format_html("<p>{}</p>", "Ann"))

        assert run.result().value == "<p>Ann</p>"
