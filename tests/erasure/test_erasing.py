"""Erasing a stream removes its data and the copies of it, and other work carries on."""

import unicodedata
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import (
    BY_CORRELATION,
    Context,
    Erased,
    EventRouter,
    Limit,
    Projector,
    Rejected,
    Retry,
    Rewritten,
    RunContext,
    RunRemoved,
    Send,
    StepContext,
    StepFailed,
    handles,
    workflow,
)
from sagacity.domains import bank
from sagacity.domains.bank import Account, OpenAccount, RequestMoneyTransfer, SendMoney
from sagacity.erasure import erasing
from sagacity.testing import Simulation, schedules
from tests.erasure.conftest import on_sqlite
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    answers,
    copier,
    eventually,
    logbook,
    running,
)
from tests.testing.search import examples, quick
from tests.workflows.bodies import Yes, flow, undoable
from tests.workflows.scripted import Script

Log, Copy = logbook(), logbook("copy")
WHY = {"reason": "a request"}


def write(runtime, *texts, root="a"):
    return answers([runtime.ref(Log, root).ask(Write(text), block=False) for text in texts])


def test_every_process_refuses_an_erased_root_and_keeps_nothing_that_it_is_sent(store, sagacity):
    with running(store, Log, snapshot_every=1) as first, running(store, Log) as second:
        (receipt,) = write(second, "secret")
        write(first, "secret too")
        write(second, "another's", root="a/1")

        erased = first.erase(Log, "a", **WHY, metadata={"user": "dpo"})

        assert (erased.events, erased.commands, erased.caused) == (2, 2, [])
        for runtime in first, second:
            ref = runtime.ref(Log, "a")
            for id in None, receipt.command_id:
                with pytest.raises(Rejected) as refusal:
                    ref.ask(Write("secret"), command_id=id, metadata={"user": "secret"})
                assert refusal.value.code == "erased"
            ref.tell(Write("secret"))
            assert (ref.state().lines, runtime.ref(Log, "a/1").state().next_sequence) == ([], 1)
        first.drain(PATIENCE)
        (audit,) = second.events(root="a")

    assert (audit.data, audit.metadata) == (Erased("log", "a", "a request"), {"user": "dpo"})
    assert sagacity.json("find", "secret") == []


def test_a_long_stream_goes_in_parts_and_a_repeat_ends_what_a_crash_left(
    store, sagacity, monkeypatch
):
    monkeypatch.setattr(erasing, "_EVENTS", 300)
    with running(store, Log) as runtime:
        write(runtime, *["secret"] * 700)
        with monkeypatch.context() as patch:
            patch.setattr(erasing, "_delete_events", lambda *_: Fault()())
            with pytest.raises(RuntimeError):
                runtime.erase(Log, "a", **WHY)
        assert runtime.ref(Log, "a").state().lines == []

        runtime.erase(Log, "a", **WHY)

        assert [each.type for each in runtime.events()] == ["Erased"]
    assert sagacity.json("find", "secret") == []


@on_sqlite
def test_a_snapshot_that_was_taken_before_is_not_written_after(store, sagacity):
    with running(store, Log, snapshot_every=1) as runtime:
        snapshots = runtime._host._dispatcher._snapshots
        intact, snapshots.hand_over = snapshots.hand_over, lambda tx: []
        write(runtime, "secret")
        eventually(lambda: snapshots._unwritten)
        runtime.erase(Log, "a", **WHY)
        snapshots.hand_over = intact
        eventually(lambda: not snapshots)

    assert sagacity.json("find", "secret") == []


def test_unfinished_work_is_named_and_only_force_drops_it(store, sagacity):
    fault = Fault()
    saga = copier(Log, Broken := logbook("copy", dead=fault), stuck=fault)
    with running(store, Log, Broken, saga) as runtime:
        for root in "dead", "stuck":
            write(runtime, root, "secret", root=root)
        runtime.drain(PATIENCE)
    with running(store, Log, Broken, saga, background=False) as runtime:
        write(runtime, "secret", root="unread")
        causes = {
            "dead": "Write to copy/dead is the dead letter",
            "stuck": "Written to copier/stuck is queued",
            "unread": "copier has yet to handle Written",
        }
        for root, cause in causes.items():
            with pytest.raises(Rejected, match=cause):
                runtime.erase(Log, root, **WHY)
            assert runtime.ref(Log, root).state().lines
            assert cause in str(runtime.erase(Log, root, **WHY, force=True).dropped)
    fault.mend()
    with running(store, Log, Broken, saga) as runtime:
        runtime.drain(PATIENCE)

        assert [each.root for each in runtime.events(domain="copy")] == ["dead"]
        assert runtime.dead_letters.list() == []
        assert {each.backlog + each.lag for each in runtime.status().components.values()} == {0}
    assert {(f["domain"], f["place"]) for f in sagacity.json("find", "secret")} == {
        ("copy", "event")
    }


@pytest.mark.parametrize(
    "options", [{}, {"durable": False}, {"key": BY_CORRELATION}, {"key": "text"}]
)
def test_a_projector_hears_of_edits_after_the_streams_other_events(store, options):
    gate, heard = Gate(), []

    class Lines(Projector, name="lines", sources=[Log], **options):
        @handles
        def written(self, event: Written) -> None:
            gate()
            heard.append(event.text)

        @handles
        def edited(self, event: Erased | Rewritten, context: Context) -> None:
            heard.append((type(event), context.source.root))

    with running(store, Log, Copy, Lines) as runtime:
        (receipt,) = write(runtime, "x")
        gate.wait_until_reached()
        runtime.rewrite(Log, "a", lambda event: event, **WHY)
        runtime.erase(Log, "a", **WHY)
        with suppress(TimeoutError):
            runtime.drain(0.1)
        gate.open()
        runtime.drain(PATIENCE)
        runtime.wait_for(Lines, receipt.position, PATIENCE)

    assert heard == ["x", (Rewritten, "a"), (Erased, "a")]


def test_a_projector_that_is_stalled_on_an_erased_event_goes_on(store):
    heard = []

    class Lines(Projector, name="lines", sources=[Log]):
        @handles
        def written(self, event: Written) -> None:
            heard.append({"other": "other"}[event.text])

    with running(store, Log, Lines) as runtime:
        write(runtime, "secret")
        write(runtime, "other", root="b")
        runtime.drain(PATIENCE)
        runtime.erase(Log, "a", **WHY)
        runtime.drain(PATIENCE)

        assert (heard, runtime.dead_letters.list()) == (["other"], [])


def test_another_streams_event_is_left_alone_whatever_caused_it():
    fault, heard = Fault(), []

    class Lines(Projector, name="lines", sources=[Log]):
        @handles
        def written(self, event: Written) -> None:
            fault()
            heard.append(event.text)

    with Simulation([Log, Lines], retry=Retry(attempts=1)) as sim:
        sim.ref(Log, "b").ask(Write("stays"), command_id="log/a/0")
        sim.ref(Log, "a").ask(Write("goes"))
        sim.drain()
        sim.erase(Log, "a", **WHY)
        fault.mend()
        sim.dead_letters.replay()
        sim.drain()

    assert heard == ["stays"]


@on_sqlite
@pytest.mark.parametrize("edit", ["erase", "rewrite"])
def test_a_handler_that_fails_after_an_edit_does_not_store_the_data_again(store, sagacity, edit):
    gate = Gate()

    class Lines(Projector, name="lines", sources=[Log]):
        @handles
        def written(self, event: Written) -> None:
            gate()
            assert event.text == "masked", event.text

    with running(store, Log, Lines, retry=Retry(attempts=1)) as runtime:
        write(runtime, "secret")
        gate.wait_until_reached()
        getattr(runtime, edit)(
            Log, "a", *[lambda _: Written("masked")] * (edit == "rewrite"), **WHY
        )
        gate.open()
        runtime.drain(PATIENCE)

    assert sagacity.json("find", "secret") == []


@on_sqlite
def test_a_run_goes_on_when_a_message_to_it_is_dropped(store):
    async def body(run):
        by = (await run.receive(Yes)).by
        assert by != "secret"
        return by

    waiting = flow(body)
    saga = EventRouter("s", source=Log).on(Written, lambda e: Send(waiting, "r", Yes(e.text)))
    with running(store, Log, saga, waiting) as runtime:
        runtime.start(waiting, None, id="r")
        write(runtime, "secret")
        runtime.drain(PATIENCE)
        assert "RunMessage" in runtime.erase(Log, "a", **WHY, force=True).dropped[0]
        runtime.run("r").send(Yes("cfo"))

        assert runtime.run("r").result(PATIENCE).value == "cfo"


api = Limit("api", concurrency=1)


@workflow("part")
async def part(run: RunContext, input: None) -> None:
    await run.gather(
        *(undoable(run, name, 5, limit=api) for name in "ab"), run.receive(Yes, timeout=60)
    )


def test_a_run_that_is_erased_by_force_lets_go_of_its_parent_and_its_permits():
    async def body(run):
        try:
            await run.child(part, None, id="c")
        except StepFailed as failure:
            return [failure.error, await undoable(run, "own", limit=api)]

    definition = flow(body)
    with Simulation([definition, part, api], services=[Script()]) as sim:
        parent = sim.start(definition, None)
        sim.advance(1)
        child = sim.run("c")
        with pytest.raises(Rejected, match="the run is running"):
            sim.erase(part, "c", **WHY)
        sim.erase(part, "c", **WHY, force=True)
        sim.advance(100)

        assert parent.result().value == ["it was erased", "OWN"]
        assert (sim.status().limits["api"].in_use, sim.dead_letters.list()) == (0, [])
        for call in child.result, child.progress, lambda: sim.run("c"), lambda: child.state:
            with pytest.raises(RunRemoved, match="was erased"):
                call()
        with pytest.raises(Rejected, match="was erased"):
            sim.start(part, None, id="c")


def test_a_step_that_asks_again_gets_the_answer_that_it_had():
    def pay(ctx: StepContext) -> int:
        receipt = ctx.ask(Log, "a", Write("x"))
        if ctx.attempt == 1:
            sim.erase(Log, "a", **WHY)
            raise OSError
        return receipt.next_sequence

    definition = flow(lambda run: run.step(pay, idempotent=True))
    with Simulation([definition, Log]) as sim:
        assert sim.start(definition, None).result().value == 1


ROOTS = st.sampled_from("abc")


@quick(examples(150))
@given(
    schedules(),
    st.lists(st.tuples(st.sampled_from(["send", "request", "erase"]), ROOTS, ROOTS), max_size=12),
)
def test_under_any_schedule_erasures_create_and_lose_no_money(schedule, acts):
    with Simulation(bank.COMPONENTS, schedule) as sim:
        for root in "abc":
            sim.ref(Account, root).ask(OpenAccount(root, Decimal(100)))
        erased = 0
        for number, (act, root, other) in enumerate(acts):
            with suppress(Rejected):
                if act == "erase":
                    balance = sim.ref(Account, root).state().balance
                    sim.erase(Account, root, **WHY)
                    erased += balance
                else:
                    to = other, Decimal(30)
                    command = (
                        SendMoney(*to) if act == "send" else RequestMoneyTransfer(str(number), *to)
                    )
                    sim.ref(Account, root).ask(command)
        sim.drain()

        assert erased + sum(each.balance for each in sim.states(Account).values()) == 300
        assert sim.dead_letters.list() == []


@on_sqlite
def test_the_command_shows_what_it_would_remove_and_asks(store, sagacity):
    with running(store, Log) as runtime:
        write(runtime, "x", "y")

    (plan,) = sagacity.json("erase", "log", "a", "--dry-run")
    assert (plan["events"], plan["commands"]) == (2, 2)
    for answer in "n\n", "":
        sagacity("erase", "log", "a", "--reason=r", input=answer, status=1)
    assert "--reason" in sagacity("erase", "log", "a", "--yes", status=2).stderr
    assert "nothing of log/b" in sagacity("erase", "log", "b", "--reason=r", status=1).stderr
    assert len(sagacity.json("events")) == 2
    sagacity("erase", "log", "a", "--reason=r", "--yes")
    assert [each["type"] for each in sagacity.json("events")] == ["Erased"]


@on_sqlite
@pytest.mark.parametrize("text", ["Zoë@example.org", 'a "b" \\ c', "o'hara"])
def test_find_sees_a_text_however_it_is_typed_or_quoted(store, sagacity, text):
    with running(store, Log) as runtime:
        runtime.ref(Log, "a").ask(Write("x"), metadata={"user": text})
        runtime.ref(Log, "b").ask(Write(text))

    typed = unicodedata.normalize("NFD", f" {text.upper()}\n")
    assert [each["root"] for each in sagacity.json("find", typed)] == [*"abb"]
