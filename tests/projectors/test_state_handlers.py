"""Projectors that are given states, and projectors that an erasure or a rewrite leaves behind."""

import threading
from dataclasses import replace
from functools import reduce
from operator import or_

import pytest
from hypothesis import given

from sagacity import (
    BY_CORRELATION,
    BY_ROOT,
    DefinitionError,
    Erased,
    Projector,
    Retry,
    Rewritten,
    Runtime,
    StoredEvent,
    handles,
)
from sagacity.domains.bank import Account
from sagacity.erasure import erasing
from sagacity.testing import Simulation, schedules
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    break_commits,
    eventually,
    logbook,
    outage,
    running,
)
from tests.testing.search import examples, quick
from tests.workflows.scripted import QUICK

Log = logbook()
KINDS = {"plain": {}, "by root": {"key": BY_ROOT}, "in memory": {"durable": False}, "async": {}}


def listing(kind="plain", hook=lambda: None):
    """A projector that keeps each log's lines in `table`, and every state it gets in `calls`."""

    class Listing(Projector, name="listing", sources=[Log], retry=QUICK, **KINDS[kind]):
        table, calls = {}, []

        def reset(self):
            self.table.clear()

        def store(self, state):
            hook()
            if isinstance(state, Erased):
                self.table.pop(state.root, None)
            else:
                self.table[state.root] = state.lines
                self.calls.append((state.root, state.next_sequence))

        if kind == "async":

            @handles
            async def changed(self, state: Log | Erased) -> None:
                self.store(state)
        else:

            @handles
            def changed(self, state: Log | Erased) -> None:
                self.store(state)

    return Listing


def shout(event):
    return replace(event, text=event.text.upper())


def is_in_order(calls):
    by_root = {root: [at for each, at in calls if each == root] for root, _ in calls}
    return all(sequences == sorted(sequences) for sequences in by_root.values())


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_handler_follows_changes_edits_imports_and_a_rebuild(store, kind):
    Listing = listing(kind)
    with running(store, Log, Listing) as runtime:

        def table():
            runtime.wait_for(Listing, timeout=PATIENCE)
            return Listing.table

        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        runtime.ask_all([(a, Write("x")), (b, Write("y")), (a, Write("z"))])
        assert table() == {"a": ["x", "z"], "b": ["y"]}

        assert runtime.rewrite(Log, "a", shout, reason="louder").stale_projectors == []
        assert table() == {"a": ["X", "Z"], "b": ["y"]}

        assert runtime.erase(Log, "b", reason="asked").stale_projectors == []
        runtime.import_history(
            Log, "c", [(Written("old"), next(iter(runtime.events())).recorded_at)]
        )
        assert table() == {"a": ["X", "Z"], "c": ["old"]}

        Listing.table["stray"] = []
        runtime.rebuild(Listing, timeout=PATIENCE)
        assert Listing.table == {"a": ["X", "Z"], "c": ["old"]}
        assert not runtime.status().components["listing"].needs_rebuild


@pytest.mark.parametrize("kind", ["plain", "by root"])
def test_states_never_go_back_under_writes_and_rewrites_of_another_process(store, kind):
    Listing = listing(kind, Fault(times=2))
    with running(store, Log, Listing) as runtime, running(store, Log, background=False) as other:

        def write():
            for number in range(150):
                other.ref(Log, "ab"[number % 2]).ask(Write("x"))

        other.ref(Log, "a").ask(Write("x"))
        (writer := threading.Thread(target=write)).start()
        for _ in range(5):
            other.rewrite(Log, "a", shout, reason="louder")
        writer.join()
        runtime.wait_for(Listing, timeout=PATIENCE)

        assert Listing.table == {root: log.lines for root, log in runtime.states(Log).items()}
        assert is_in_order(Listing.calls)


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_job_that_lost_its_claim_does_not_hand_over_the_state_it_had_read(sqlite_store, kind):
    Listing, gate, cut_off = listing(kind), Gate(), outage(times=0)
    with running(sqlite_store, Log, Listing, claim_time=0.2) as runtime:
        intact = runtime._host.states.read
        runtime._host.states.read = lambda *given: (intact(*given), gate())[0]
        break_commits(runtime, cut_off)
        runtime.ref(Log, "a").ask(Write("x"))
        gate.wait_until_reached()
        cut_off.times = float("inf")
        with running(sqlite_store, Log, Listing, claim_time=0.2) as other:
            other.ref(Log, "a").ask(Write("y"))
            other.wait_for(Listing, timeout=PATIENCE)
        gate.open()
        cut_off.mend()

    assert Listing.table == {"a": ["x", "y"]}


def test_a_backlog_of_one_root_gives_few_calls_and_a_handler_may_change_its_copy(sqlite_store):
    with running(sqlite_store, Log) as runtime:
        runtime.ask_all([(runtime.ref(Log, "a"), Write("x"))] * 200)
    with running(sqlite_store, Log, Listing := listing()) as runtime:
        runtime.wait_for(Listing, timeout=PATIENCE)
        Listing.table["a"].clear()

        assert Listing.calls == [("a", 200)]
        assert len(runtime.ref(Log, "a").ask(Write("y")).state.lines) == 201


@pytest.mark.parametrize("kind", KINDS)
@quick(examples(25))
@given(schedule=schedules())
def test_under_any_schedule_the_last_state_is_handled_last(kind, schedule):
    Listing = listing(kind)
    with Simulation([Log, Listing], schedule) as sim:
        for text in "xyz":
            for root in "ab":
                sim.ref(Log, root).tell(Write(text), block=False)
        sim.drain()
        sim.rewrite(Log, "a", shout, reason="louder")
        sim.ref(Log, "a").ask(Write("w"))
        sim.wait_for(Listing)

        assert Listing.table == {"a": [*"XYZw"], "b": [*"xyz"]}
        assert is_in_order(Listing.calls)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"sources": [Account]}, "add that to its sources"), ({"key": BY_CORRELATION}, "BY_ROOT")],
)
def test_a_state_handler_that_could_not_be_right_is_refused(options, remedy):
    class Wrong(Projector, name="wrong", **{"sources": [Log], **options}):
        @handles
        def changed(self, state: Log) -> None: ...

    with pytest.raises(DefinitionError, match=remedy):
        Runtime([Log, Account, Wrong], store=":memory:")


def projector(name, *handled, **options):
    """A projector with a handler that does nothing, for the classes `handled`."""

    def handler(self, value): ...

    handler.__annotations__["value"] = reduce(or_, handled)
    body = {"handler": handles(handler)}
    return type(name, (Projector,), body, name=name, sources=[Log], **options)


def needing_rebuild(runtime):
    runtime.drain(PATIENCE)
    return sorted(name for name, each in runtime.status().components.items() if each.needs_rebuild)


def test_an_edit_names_the_projectors_that_do_not_handle_it_until_they_are_rebuilt(store):
    projectors = [
        projector("events", Written),
        projector("feed", StoredEvent),
        projector("memory", Written, durable=False),
        projector("mixed", Log, Written, Erased),
        projector("rewrites", Written, Rewritten),
        projector("states", Log),
    ]
    with running(store, Log, *projectors) as runtime:
        runtime.ask_all([(runtime.ref(Log, root), Write("x")) for root in "ab"])
        assert needing_rebuild(runtime) == []

        named = runtime.rewrite(Log, "a", shout, reason="louder").stale_projectors
        assert named == needing_rebuild(runtime) == ["events", "memory", "mixed"]
        assert "log was rewritten; rebuild" in runtime.status().components["events"].reason

        for each in projectors:
            runtime.rebuild(each, timeout=PATIENCE)
        assert needing_rebuild(runtime) == []

        named = runtime.erase(Log, "b", reason="asked").stale_projectors
        assert named == needing_rebuild(runtime) == ["events", "memory", "rewrites", "states"]


def test_a_process_without_a_projectors_code_marks_it_and_a_new_handler_is_no_rebuild(store):
    with running(store, Log, projector("old", Written), projector("gone", Written)) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.drain(PATIENCE)
    with running(store, Log) as runtime:
        runtime.retire("gone")
        assert runtime.erase(Log, "a", reason="asked").stale_projectors == ["old"]

    mended = projector("old", Written, Erased)
    with running(store, Log, mended, projector("new", Written)) as runtime:
        assert needing_rebuild(runtime) == ["old"]
        runtime.rebuild(mended, timeout=PATIENCE)
        assert needing_rebuild(runtime) == []


def test_a_projector_whose_dead_letter_of_an_edit_is_discarded_needs_a_rebuild(store):
    class Broken(Projector, name="broken", sources=[Log], retry=Retry(attempts=1)):
        @handles
        def erased(self, event: Erased) -> None:
            raise OSError("the table is locked")

    with running(store, Log, Broken) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.erase(Log, "a", reason="asked")
        eventually(runtime.dead_letters.list)
        runtime.dead_letters.discard(component="broken")

        assert needing_rebuild(runtime) == ["broken"]


def test_a_rebuild_in_the_middle_of_an_erasure_does_not_count(store, monkeypatch):
    with running(store, Log, Events := projector("events", Written), claim_time=0.2) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        with monkeypatch.context() as patch:
            patch.setattr(erasing, "PART", 0)
            patch.setattr(erasing, "_delete_events", lambda *_: Fault()())
            with pytest.raises(RuntimeError):
                runtime.erase(Log, "a", reason="asked")
        runtime.rebuild(Events, timeout=PATIENCE)

        runtime.erase(Log, "a", reason="asked")
        assert needing_rebuild(runtime) == ["events"]

        runtime.rebuild(Events, timeout=PATIENCE)
        runtime.erase(Log, "a", reason="asked")
        assert needing_rebuild(runtime) == []


def test_a_projector_that_has_not_opened_a_migrated_store_is_taken_to_miss_every_edit(store):
    with running(store, Log, Events := projector("events", Written)) as runtime:
        runtime.ask_all([(runtime.ref(Log, root), Write("x")) for root in "ab"])
        runtime.drain(PATIENCE)
    with running(store, Log) as runtime:
        with runtime._store.transaction() as tx:
            tx.session.sql.run("DELETE FROM projectors")
        for root in "ab":
            assert runtime.erase(Log, root, reason="asked").stale_projectors == ["events"]

    with running(store, Log, Events) as runtime:
        assert needing_rebuild(runtime) == ["events"]
