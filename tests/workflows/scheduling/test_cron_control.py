"""A cron can be paused, resumed and triggered, from any process."""

import asyncio
from datetime import UTC, datetime, timedelta

import freezegun
import pytest
from hypothesis import given

from sagacity import CommandIdConflict, Cron, RunContext, workflow
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE, running
from tests.testing.search import examples, quick

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


@workflow("report")
async def report(run: RunContext, tick: datetime) -> datetime:
    return tick


@workflow("slow")
async def slow(run: RunContext, tick: datetime) -> None:
    await run.sleep(2 * HOUR)


YEARLY = Cron("c", "@yearly", report)


def started(runtime):
    """The runs' ids in the order in which they began, without the cron's name and a tick's hour."""
    return [e.root[2:].partition("T")[0] for e in runtime.events(type="RunStarted")]


@pytest.mark.parametrize(("catch_up", "days"), [(False, [1, 4]), (True, [1, 2, 3, 4])])
@quick(examples(10))
@given(schedules(clock_steps=False))
def test_ticks_missed_while_paused_run_only_with_catch_up(catch_up, days, schedule):
    with Simulation([report, Cron("c", "0 3 * * *", report, catch_up=catch_up)], schedule) as sim:
        sim.advance(DAY)
        sim.cron("c").pause()
        sim.advance(2 * DAY)
        status = sim.status().crons["c"]
        assert (status.is_paused, status.next_tick) == (True, None)
        assert started(sim) == ["2030-01-01"]

        sim.cron("c").resume()
        sim.advance(DAY)

        assert started(sim) == [f"2030-01-0{day}" for day in days]
        assert not sim.status().crons["c"].is_paused
        skipped = [each.data.count for each in sim.events(type="TicksSkipped")]
        assert skipped == ([] if catch_up else [2])


@quick(examples(15))
@given(schedules(clock_steps=False))
def test_each_trigger_gets_one_run_and_no_runs_overlap(schedule):
    with Simulation([slow, Cron("c", "0 3 * * *", slow)], schedule) as sim:
        sim.advance(4 * HOUR)
        ids = [sim.cron("c").trigger(command_id=id) for id in ("a", "b", "a")]
        sim.advance(DAY + 2 * HOUR)

        assert ids == ["c/triggered/a", "c/triggered/b", "c/triggered/a"]
        assert started(sim) == ["2030-01-01", "triggered/a", "triggered/b", "2030-01-02"]
        bounds = [e.type for e in sim.events(domain="slow") if e.type in ("RunStarted", "RunEnded")]
        assert bounds == ["RunStarted", "RunEnded"] * 4


def test_a_paused_cron_runs_a_trigger_with_the_time_of_the_call():
    with Simulation([report, Cron("c", "0 3 * * *", report, tz="Europe/Oslo")]) as sim:
        sim.cron("c").pause()
        sim.advance(DAY)
        called, id = sim.now, sim.cron("c").trigger()
        sim.drain()

        value = sim.run(id).result().value
        assert (value, str(value.tzinfo)) == (called, "Europe/Oslo")
        assert sim.status().crons["c"].is_paused
        assert len(sim.runs()) == 1


def test_a_process_without_the_code_controls_a_cron_that_no_process_runs(store):
    with running(store, report, YEARLY, background=False), running(store) as operator:

        async def control():
            await operator.cron("c").pause(block=False, command_id="p")
            await operator.cron("c").resume(block=False)
            assert not operator.status().crons["c"].is_paused
            await operator.cron("c").pause(block=False)
            return await operator.cron("c").trigger(block=False, command_id="t")

        id = asyncio.run(control())
        assert operator.status().crons["c"].is_paused

        with running(store, report, YEARLY) as worker:
            worker.drain(PATIENCE)
            assert operator.cron("c").trigger(command_id="t") == id
            with pytest.raises(CommandIdConflict):
                operator.cron("c").trigger(command_id="p")
            worker.drain(PATIENCE)

        assert [run.id for run in operator.runs()] == [id]
        assert operator.status().crons["c"].is_paused


def test_a_pause_outlasts_a_deploy_of_another_schedule(store):
    with running(store, report, YEARLY) as runtime:
        runtime.cron(YEARLY).pause()
    with running(store, report, Cron("c", "0 0 29 2 *", report)) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.status().crons["c"].is_paused

        runtime.cron("c").resume()
        runtime.drain(PATIENCE)
        assert runtime.status().crons["c"].next_tick.day == 29


@pytest.mark.parametrize(("pauses", "expected"), [(True, []), (False, ["2030-01-03"])])
def test_a_pause_that_waits_behind_another_message_stops_later_ticks(
    sqlite_store, pauses, expected
):
    components = report, Cron("c", "0 3 * * *", report)
    with freezegun.freeze_time(datetime(2030, 1, 1, tzinfo=UTC), tick=True) as clock:
        with running(sqlite_store, *components) as runtime:
            runtime.drain(PATIENCE)
        with running(sqlite_store) as operator:
            operator.cron("c").resume()
            if pauses:
                operator.cron("c").pause()
        clock.move_to(datetime(2030, 1, 4, tzinfo=UTC))
        with running(sqlite_store, *components) as runtime:
            runtime.drain(PATIENCE)
            assert started(runtime) == expected


def test_an_unknown_name_is_refused():
    with Simulation([report, YEARLY]) as sim:
        for name in "d", "report":
            with pytest.raises(LookupError, match=f"no cron '{name}'; its crons are: c"):
                sim.cron(name)
