"""A `tell` with few others beside it is stored by one guarded append, and keeps every guarantee."""

import asyncio

import pytest

from sagacity import CommandIdConflict
from sagacity.engine.lanes.batch_policy import BatchPolicy
from tests.engine.test_lone_commands import Alarm, Arm, count_appends, lone_only
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    break_commits,
    eventually,
    logbook,
    outage,
    refuse,
    running,
)


@lone_only
def test_every_way_to_tell_takes_the_short_path_even_behind_stored_commands(store):
    async def awaited():
        await log.tell(Write("awaited"), block=False)

    with running(store, Log := logbook(), background=False) as runtime:
        log, appended = runtime.ref(Log, "a"), count_appends(runtime)
        log.tell(Write("plain"))
        log.tell(Write("timed"), timeout=PATIENCE, command_id="given", metadata={"user": "ann"})
        asyncio.run(awaited())

        assert len(appended) == 3
        assert log.ask(Write("asked")).state.lines == ["plain", "timed", "awaited", "asked"]
        assert [*runtime.events()][1].metadata == {"user": "ann"}


def test_tells_run_in_order_with_no_poll_and_no_wait(store):
    with running(store, Log := logbook(), poll_interval=3600) as runtime:
        for text in (texts := [*map(str, range(200))]):
            runtime.ref(Log, "a").tell(Write(text))

        eventually(lambda: runtime.ref(Log, "a").state().lines == texts)


@lone_only
@pytest.mark.parametrize("wait", ["ask", "drain"])
def test_a_caller_who_waits_for_tells_ends_the_dispatchers_rest(store, wait, monkeypatch):
    monkeypatch.setattr(BatchPolicy, "rest", 3600 * 10**6)
    with running(store, Log := logbook()) as runtime:
        log, rests = runtime.ref(Log, "a"), runtime._host._dispatcher._rests
        while not rests.components:
            log.tell(Write("early"))
        for text in (texts := [*map(str, range(50))]):
            log.tell(Write(text))

        if wait == "ask":
            log.ask(Write("last"), timeout=PATIENCE)
        else:
            runtime.drain(PATIENCE)

        assert [each for each in log.state().lines if each.isdigit()] == texts


@lone_only
def test_a_tell_on_its_way_to_the_store_does_not_hold_up_its_roots_stored_commands(store):
    Log, gate = logbook(), Gate()
    with running(store, Log) as runtime, running(store, Log, background=False) as other:
        break_commits(runtime, lambda: gate.reached.is_set() or gate())
        slow = runtime.ref(Log, "a").tell(Write("slow"), block=False)
        gate.wait_until_reached()

        other.ref(Log, "a").tell(Write("stored"))

        eventually(lambda: other.ref(Log, "a").state().lines == ["stored"])
        gate.open()
        slow.get(timeout=PATIENCE)


@lone_only
def test_another_command_cannot_take_the_id_of_a_tell_that_has_yet_to_run(store):
    with running(store, Log := logbook(), background=False) as runtime:
        runtime.ref(Log, "a").tell(Write("x"), command_id="id")

        with pytest.raises(CommandIdConflict):
            runtime.ref(Log, "a").tell(Write("y"), command_id="id")


@lone_only
def test_a_long_lane_of_tells_does_not_keep_another_root_waiting(store):
    with running(store, Log := logbook(), background=False) as runtime:
        for _ in range(200):
            runtime.ref(Log, "long").tell(Write("x"))
        runtime.ref(Log, "short").tell(Write("x"))

    with running(store, Log, batch_size=10) as runtime:
        runtime.drain(PATIENCE)

        assert [event.root for event in runtime.events()].index("short") < 40


@lone_only
def test_a_backlog_is_run_without_a_rest_while_tells_keep_coming(store, monkeypatch):
    monkeypatch.setattr(BatchPolicy, "rest", 3600 * 10**6)
    with running(store, Log := logbook(), background=False) as runtime:
        for _ in range(200):
            runtime.ref(Log, "long").tell(Write("x"))

    with running(store, Log, batch_size=10) as runtime:
        for _ in range(100):
            runtime.ref(Log, "other").tell(Write("x"))

        eventually(lambda: len(runtime.ref(Log, "long").state().lines) == 200)


@lone_only
def test_a_process_that_closes_during_a_rest_wakes_another_for_its_tells(
    postgres_store, monkeypatch
):
    monkeypatch.setattr(BatchPolicy, "rest", 3600 * 10**6)
    with running(postgres_store, Log := logbook(), poll_interval=3600) as other:
        with running(postgres_store, Log, poll_interval=3600) as runtime:
            while not runtime._host._dispatcher._rests.components:
                runtime.ref(Log, "early").tell(Write("x"))
            runtime.ref(Log, "a").tell(Write("x"))
            eventually(lambda: not runtime._store._listener._has_appends)

        eventually(lambda: other.ref(Log, "a").state().lines)


def test_a_repeated_tell_takes_effect_once_and_another_command_cannot_take_its_id(store):
    with running(store, Log := logbook()) as runtime:
        log = runtime.ref(Log, "a")
        log.tell(Write("x"), command_id="id")
        log.tell(Write("x"), command_id="id")
        runtime.drain(PATIENCE)
        log.tell(Write("x"), command_id="id")

        with pytest.raises(CommandIdConflict):
            log.tell(Write("y"), command_id="id")
        assert log.ask(Write("z")).state.lines == ["x", "z"]


@pytest.mark.parametrize(
    ("text", "lines", "letters"), [("x", ["x"], 0), ("refused", [], 1), ("broken", [], 1)]
)
def test_a_tell_whose_commit_is_in_doubt_is_handled_once(store, text, lines, letters):
    with running(store, Log := logbook(refused=refuse, broken=Fault())) as runtime:
        break_commits(runtime, outage(times=1), after=True)

        runtime.ref(Log, "a").tell(Write(text))
        runtime.drain(PATIENCE)

        assert runtime.ref(Log, "a").state().lines == lines
        assert len(runtime.dead_letters.list()) == letters


def test_a_tell_does_not_overtake_a_timer_that_came_due_while_no_process_ran(store):
    with running(store, Alarm, background=False) as runtime:
        runtime.ref(Alarm, "a").ask(Arm(0))
    with running(store, Alarm) as runtime:
        runtime.ref(Alarm, "a").tell(Write("x"))
        runtime.drain(PATIENCE)

        assert runtime.ref(Alarm, "a").state().lines == ["rang", "x"]
