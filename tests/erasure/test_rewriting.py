"""Rewriting a stream's events changes only their data, for every process and subscriber."""

from dataclasses import replace

import pytest

from sagacity import ProcessManager, Rejected, Retry, Rewritten, applies, handles
from sagacity.domains.bank import Account, Deposit, Deposited, OpenAccount, Withdraw
from sagacity.inspection import Inspector
from sagacity.testing import Simulation
from tests.erasure.conftest import on_sqlite
from tests.erasure.crm import Complain, Person, Register
from tests.erasure.test_generated_histories import findings, masked
from tests.erasure.test_procedure import MARKER
from tests.logbook import Fault, Write, Written, answers, copier, logbook, running

Log, Copy = logbook(), logbook("copy")
WHY = {"reason": "a mistake"}


def shout(event):
    return Written(event.text.upper())


def test_only_the_data_changes_and_every_process_sees_that(store):
    with running(store, Log, snapshot_every=1) as first, running(store, Log) as second:
        ref = second.ref(Log, "a")
        receipts = [ref.ask(Write(t), command_id=t, metadata={"user": "ann"}) for t in "xy"]
        first.ref(Log, "a").ask(Write("z"))
        before = list(first.events())

        assert first.rewrite(Log, "a", shout, **WHY).events == 3

        *after, audit = second.events(root="a")
        assert after == [replace(each, data=shout(each.data)) for each in before]
        assert audit.data == Rewritten("log", "a", "a mistake")
        assert ref.ask(Write("x"), command_id="x") == receipts[0]
        assert ref.ask(Write("w"), expected_sequence=3).next_sequence == 4
        assert ref.state().lines == first.ref(Log, "a").state().lines == [*"XYZw"]


def test_a_cached_actor_decides_on_the_new_events(store):
    with running(store, Account) as first, running(store, Account) as second:
        account = second.ref(Account, "a")
        answers(
            [
                account.ask(each, block=False)
                for each in (OpenAccount("A"), Deposit(500), Deposit(500))
            ]
        )

        def mend(event, stored):
            return Deposited(5) if stored.sequence == 2 else event

        for _ in range(2):
            first.rewrite(Account, "a", mend, **WHY)

        with pytest.raises(Rejected, match="insufficient"):
            account.ask(Withdraw(506))
        assert [each.sequence for each in first.events(type=Rewritten)] == [-1, -2]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda event: None, Rejected),
        (lambda event: Written(7), Rejected),
        (lambda event: 1 / 0, ZeroDivisionError),
    ],
)
def test_one_that_would_not_replay_changes_nothing(function, error):
    with Simulation([Log]) as sim:
        sim.ref(Log, "a").ask(Write("x"))
        with pytest.raises(error):
            sim.rewrite(Log, "a", function, **WHY)
        with pytest.raises(LookupError):
            sim.rewrite(Log, "b", shout, **WHY)

        assert [each.data for each in sim.events()] == [Written("x")]


@on_sqlite
def test_events_that_come_meanwhile_are_rewritten_too(store):
    def shout_and_write(event):
        if event.text == "x":
            runtime.ref(Log, "a").ask(Write("late"))
        return shout(event)

    with running(store, Log) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.rewrite(Log, "a", shout_and_write, **WHY)

        assert runtime.ref(Log, "a").state().lines == ["X", "LATE"]


def test_a_saga_that_failed_on_a_bad_event_is_replayed_with_the_mended_one():
    with Simulation([Log, Copy, copier(Log, Copy, bad=Fault())]) as sim:
        for text in "bad", "next":
            sim.ref(Log, "a").ask(Write(text))
        sim.drain()
        sim.rewrite(Log, "a", shout, **WHY)
        sim.dead_letters.replay()
        sim.ref(Log, "a").ask(Write("new"))
        sim.drain()

        assert sim.states(Copy)["a"].lines == sim.states(Log)["a"].lines == ["BAD", "NEXT", "new"]


def test_one_that_a_dead_command_was_made_of_is_refused():
    with Simulation([Log, Broken := logbook("copy", bad=Fault()), copier(Log, Broken)]) as sim:
        for text in "bad", "other":
            sim.ref(Log, "a").ask(Write(text))
        sim.drain()
        with pytest.raises(Rejected, match="Write to copy/a is the dead letter"):
            sim.rewrite(Log, "a", shout, **WHY)
        with pytest.raises(TypeError, match="mask_metadata="):
            sim.rewrite(Log, "a", lambda event: event, mask_metadata=dict.clear, **WHY)
        sim.rewrite(Log, "a", lambda event: shout(event) if event.text != "bad" else event, **WHY)

        assert sim.states(Log)["a"].lines == ["bad", "OTHER"]


def test_a_queued_event_whose_key_is_mended_goes_to_its_new_instance():
    class Counting(ProcessManager, name="counting", sources=[Log], key="text"):
        @handles
        def written(self, event: Written) -> Write:
            assert event.text.isupper()
            return Write(event.text)

        @applies
        def counted(self, event: Write) -> None:
            pass

    with Simulation([Log, Counting]) as sim:
        sim.ref(Log, "a").ask(Write("x"))
        sim.drain()
        sim.rewrite(Log, "a", shout, **WHY)
        sim.dead_letters.replay()
        sim.drain()

        assert [*sim.states(Counting)] == ["X"]


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_timers_and_dead_commands_are_masked_or_else_the_rewrite_is_refused(store):
    with running(store, Person, retry=Retry(attempts=1)) as runtime:
        person = runtime.ref(Person, "a")
        person.ask(Register(MARKER), metadata={"user": MARKER})
        with pytest.raises(
            Rejected, match=r"its timer 'reminder' is to send Complain.*mask_message="
        ):
            runtime.rewrite(Person, "a", masked, **WHY)
        for is_fatal in (True, False):
            person.tell(Complain(MARKER, is_fatal), metadata={"user": MARKER})
        runtime.drain(30)
        with pytest.raises(Rejected, match="Complain to person/a is"):
            runtime.rewrite(Person, "a", masked, **WHY)
        with pytest.raises(TypeError, match="int"):
            runtime.rewrite(Person, "a", masked, mask_message=lambda _: 7, **WHY)
        assert person.state().email == MARKER
        assert any(each.frames for each in Inspector(runtime).scan_letters())

        runtime.rewrite(Person, "a", masked, mask_message=masked, mask_metadata=lambda _: {}, **WHY)

        assert findings(runtime) == []
        assert [each.payload.email for each in runtime.dead_letters.list()] == ["(erased)"] * 2
        assert not any(each.traceback or each.frames for each in Inspector(runtime).scan_letters())
        assert runtime.status().components["person"].timers == 1


@on_sqlite
def test_a_sender_of_a_command_that_was_masked_in_the_queue_gets_its_receipt(store):
    with running(store, Log, background=False) as runtime:
        ref = runtime.ref(Log, "a")
        ref.ask(Write("x"))
        ref.tell(Write("y"), command_id="y")
        runtime.rewrite(Log, "a", shout, mask_message=lambda each: Write(each.text.upper()), **WHY)

        assert [each.data for each in ref.ask(Write("y"), command_id="y").events] == [Written("Y")]
