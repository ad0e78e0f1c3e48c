"""A command's metadata is stored, and passed on to everything that the command causes."""

from uuid import UUID

import pytest

from sagacity import (
    Aggregate,
    Context,
    EventRouter,
    LimitExceeded,
    Projector,
    RunContext,
    Schedule,
    Start,
    StepContext,
    handles,
    workflow,
)
from sagacity.domains.bank import Account, Deposit, OpenAccount
from sagacity.testing import Simulation
from tests.cli.conftest import new_shell  # noqa: F401
from tests.logbook import PATIENCE, Write, Written, copier, logbook, refuse, running

WHO = {"user": "Zoë <zoe@example.org>", "tenant": "7"}


def test_it_passes_to_all_that_a_command_causes(store):
    First, Second, seen = logbook("first"), logbook("second"), []

    def deposit(ctx: StepContext) -> None:
        seen.append(ctx.metadata)
        ctx.ask(Account, "a", Deposit(1))

    @workflow("child")
    async def child(run: RunContext, input: None) -> None:
        await run.sleep(0)
        await run.step(deposit)

    @workflow("parent")
    async def parent(run: RunContext, input: None) -> None:
        receipt = await run.ask(Account, "a", OpenAccount("Ann"))
        assert run.metadata == receipt.events[0].metadata == WHO
        await run.child(child, None)

    class Watcher(Projector, name="watcher", sources=[Second]):
        @handles
        def written(self, event: Written, context: Context) -> None:
            seen.append(context.metadata)

    starter = EventRouter("starter", source=Second).on(Written, lambda _: Start(parent, None))
    components = First, Second, copier(First, Second), starter, parent, child, Account, Watcher
    with running(store, *components) as runtime:
        runtime.ref(First, "a").tell(Write("x"), metadata=WHO | {"tenant": 7})
        runtime.drain(PATIENCE)
        runtime.runs(workflow="parent")[0].result(PATIENCE)

        assert seen == [WHO, WHO]
        assert [each for each in runtime.events() if each.metadata != WHO] == []
        assert runtime.ref(First, "a").ask(Write("y")).events[0].metadata == {}


def test_a_timer_has_that_of_the_command_which_set_it():
    seen = []

    class Clock(Aggregate, domain="clock"):
        @handles
        def write(self, command: Write, context: Context) -> Schedule | None:
            seen.append(context.metadata)
            return Schedule("alarm", Write("ring"), after=60) if command.text == "set" else None

    with Simulation([Clock]) as sim:
        sim.ref(Clock, "a").ask(Write("set"), metadata={"user": UUID(int=1)})
        sim.advance(60)

    assert seen == [{"user": str(UUID(int=1))}] * 2


def test_a_repeat_gives_the_first_call_its_due(store):
    with running(store, Log := logbook()) as runtime:
        for user in "ann", "bo":
            receipt = runtime.ref(Log, "a").ask(Write("x"), command_id="1", metadata={"user": user})

        assert receipt.events[0].metadata == {"user": "ann"}


def test_letters_and_tools_show_it(store, new_shell):  # noqa: F811
    with running(store, Log := logbook(no=refuse)) as runtime:
        for text in "yes", "no":
            runtime.ref(Log, "a").tell(Write(text), metadata=WHO, correlation_id="c")
        runtime.drain(PATIENCE)
        (letter,) = runtime.dead_letters.list()

    sagacity = new_shell(store)
    assert letter.metadata == sagacity.json("events", "--domain=log")[0]["metadata"] == WHO
    for command in ("dlq", "show", letter.id), ("trace", "c"), ("events", "--domain=log"):
        assert WHO["user"] in sagacity(*command).stdout


@pytest.mark.parametrize(
    ("metadata", "error"),
    [
        ({"user": "x" * 2_040}, LimitExceeded),
        ({"user": "\ud800"}, LimitExceeded),
        ({"user": None}, TypeError),
        ({"user": object()}, TypeError),
        ({1: "a"}, TypeError),
        ("ann", TypeError),
    ],
)
def test_what_is_not_a_small_map_of_text_is_refused(metadata, error):
    with running(":memory:", Log := logbook()) as runtime:
        with pytest.raises(error, match="metadata="):
            runtime.ref(Log, "a").ask(Write("x"), metadata=metadata)

        assert list(runtime.events()) == []


def test_any_text_is_kept(store):
    odd = {"\0": "a\0b", "": "'; --\n"}
    with running(store, Log := logbook()) as runtime:
        runtime.ref(Log, "a").ask(Write("x"), metadata=odd)

        assert next(runtime.events()).metadata == odd
