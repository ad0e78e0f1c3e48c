"""A cron starts one run for each tick, across restarts, processes and changes of schedule."""

from datetime import UTC, datetime, timedelta

import freezegun
import pytest
from hypothesis import given

from sagacity import Cron, DefinitionError, Rejected, RunContext, workflow
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE, eventually, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import Yes

DAY = timedelta(days=1)


@workflow("report")
async def report(run: RunContext, tick: datetime) -> datetime:
    return tick


@workflow("attended")
async def attended(run: RunContext, tick: datetime) -> datetime:
    await run.receive(Yes)
    return tick


def ticks(runtime):
    return [run.id.partition("/")[2] for run in runtime.runs()]


def skipped(runtime):
    return [each.data.count for each in runtime.events(domain="c", type="TicksSkipped")]


@quick(examples(40))
@given(schedules(clock_steps=False))
def test_each_tick_starts_one_run_however_many_processes_run(schedule):
    with Simulation([report, Cron("c", "0 3 * * *", report)], schedule) as sim:
        sim.advance(3 * DAY)
        sim.drain()
        times = [datetime(2030, 1, day, 3, tzinfo=UTC) for day in (1, 2, 3, 4)]

        assert [run.result().value for run in sim.runs()] == times[:3]
        status = sim.status().crons["c"]
        assert [status.last_tick, status.next_tick] == times[2:]


def test_a_failed_run_does_not_stop_the_next():
    @workflow("failing")
    async def failing(run: RunContext, tick: datetime) -> None:
        raise Rejected("no")

    with Simulation([failing, Cron("c", "0 3 * * *", failing)]) as sim:
        sim.advance(2 * DAY)

        assert len(ticks(sim)) == 2


@pytest.mark.parametrize(
    ("catch_up", "hours", "counts"), [(False, [1, 4], [2]), (True, [1, 2, 3, 4], [])]
)
def test_ticks_that_come_while_a_run_goes_on_wait_for_it(catch_up, hours, counts):
    with Simulation([attended, Cron("c", "0 * * * *", attended, catch_up=catch_up)]) as sim:
        sim.advance(timedelta(hours=4, minutes=30))
        assert sim.status().crons["c"].running == "c/2030-01-01T01:00:00Z"
        while open_runs := sim.runs(state="running"):
            (run,) = open_runs
            run.send(Yes())
            sim.drain()

        assert [run.result().value.hour for run in sim.runs()] == hours
        assert skipped(sim) == counts


@pytest.mark.parametrize(("catch_up", "days"), [(False, [3]), (True, [1, 2, 3])])
def test_ticks_that_were_missed_while_nothing_ran_are_made_up_for(sqlite_store, catch_up, days):
    cron = Cron("c", "0 3 * * *", report, catch_up=catch_up)
    for now in "2030-01-01", "2030-01-04":
        with freezegun.freeze_time(now, tick=True), running(sqlite_store, report, cron) as runtime:
            runtime.drain(PATIENCE)
            found = ticks(runtime)

    assert found == [f"2030-01-0{day}T03:00:00Z" for day in days]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2030-03-30", ["2030-03-30T01:30", "2030-03-31T01:00", "2030-04-01T00:30"]),
        ("2030-10-26", ["2030-10-26T00:30", "2030-10-27T00:30", "2030-10-28T01:30"]),
    ],
)
@pytest.mark.parametrize("expression", ["30 2 * * *", "5 30 2 * * *"])
def test_a_daily_time_that_summer_time_skips_or_repeats_fires_once(start, expected, expression):
    now = datetime.fromisoformat(start).replace(tzinfo=UTC)
    with Simulation([report, Cron("c", expression, report, tz="Europe/Oslo")], now=now) as sim:
        for _ in range(3 * 24 * 2):
            sim.advance(timedelta(minutes=30))
            sim.crash()

        assert [tick[:16] for tick in ticks(sim)] == expected
        assert str(sim.runs()[0].result().value.tzinfo) == "Europe/Oslo"


def test_an_hourly_tick_fires_every_hour_while_summer_time_ends():
    now = datetime(2030, 10, 26, 22, 30, tzinfo=UTC)
    with Simulation([report, Cron("c", "0 * * * *", report, tz="Europe/Oslo")], now=now) as sim:
        sim.advance(timedelta(hours=5))

        assert [int(tick[11:13]) for tick in ticks(sim)] == [23, 0, 1, 2, 3]


def test_a_new_schedule_counts_from_its_deploy(sqlite_store):
    for now, expression in ("2030-01-01", "0 3 1 6 *"), ("2030-01-04", "0 3 * * *"):
        cron = Cron("c", expression, report)
        with freezegun.freeze_time(now, tick=True), running(sqlite_store, report, cron) as runtime:
            runtime.drain(PATIENCE)
            found = ticks(runtime), runtime.status().crons["c"].next_tick.isoformat()

    assert found == ([], "2030-01-04T03:00:00+00:00")


def test_ticks_that_were_owed_under_the_old_schedule_still_run(sqlite_store):
    for now, expression in ("2030-01-01", "0 3 * * *"), ("2030-01-03", "0 4 * * *"):
        cron = Cron("c", expression, report, catch_up=True)
        with freezegun.freeze_time(now, tick=True), running(sqlite_store, report, cron) as runtime:
            runtime.drain(PATIENCE)
            found = ticks(runtime)

    assert found == ["2030-01-01T03:00:00Z", "2030-01-02T03:00:00Z"]


def test_a_long_pause_becomes_the_run_of_the_latest_tick(sqlite_store):
    for now in "2030-01-01T00:00:01", "2031-01-01T00:00:31":
        cron = Cron("c", "0,30 * * * * *", report)
        with freezegun.freeze_time(now, tick=True), running(sqlite_store, report, cron) as runtime:
            runtime.drain(PATIENCE)
            found = ticks(runtime)

    assert found == ["2031-01-01T00:00:30Z"]


def test_a_cron_goes_on_after_a_canary_with_another_schedule_is_withdrawn(store, monkeypatch):
    monkeypatch.setattr("sagacity.workflows.scheduling.cron._RECHECK", 100_000)
    with running(store, report, Cron("c", "* * * * * *", report), claim_time=0.3) as old:
        with running(store, report, Cron("c", "0 3 29 2 *", report), claim_time=0.3):
            eventually(lambda: len(list(old.events(domain="c", type="Scheduled"))) == 2)
        before = len(ticks(old))

        eventually(lambda: len(ticks(old)) > before + 1)


def test_two_real_processes_share_the_ticks(store):
    components = report, Cron("c", "* * * * * *", report, catch_up=True)
    with running(store, *components) as first, running(store, *components):
        eventually(lambda: len(first.runs(state="completed")) >= 2)
        one, two = (run.result().value for run in first.runs()[:2])

    assert two - one == timedelta(seconds=1)


@workflow("counted")
async def counted(run: RunContext, count: int) -> None:
    pass


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        (Cron("c", "0 25 * * *", report), "no schedule"),
        (Cron("c", "every day", report), "no schedule"),
        (Cron("c", None, report), "no schedule"),
        (Cron("c", "@reboot", report), "no start-up; call runtime.start"),
        (Cron("c", "@dayly", report), "the shorthands are @hourly, @daily"),
        (Cron("c", "0 9 * * SAT-SUN/0", report), "day-of-week"),
        (Cron("c", "0 0 30 2 *", report), "no schedule"),
        (Cron("c", "0 3 * * *", report, tz="Mars/Olympus"), "no time zone"),
        (Cron("c", "0 3 * * *", counted), "must be a datetime"),
        (Cron("c", "0 3 * * *", attended), "components"),
    ],
)
def test_a_bad_cron_is_refused_at_open(cron, cause):
    with pytest.raises(DefinitionError, match=cause):
        running(":memory:", report, counted, cron)


@pytest.mark.parametrize(
    ("expression", "first"),
    [
        ("@hourly", "2030-01-01T01"),
        ("@daily", "2030-01-02T00"),
        (" @MIDNIGHT\n", "2030-01-02T00"),
        ("@weekly", "2030-01-06T00"),
        ("@monthly", "2030-02-01T00"),
        ("@yearly", "2031-01-01T00"),
        ("@annually", "2031-01-01T00"),
    ],
)
def test_a_shorthand_means_what_it_does_in_debians_cron(expression, first):
    with Simulation([report, Cron("c", expression, report)]) as sim:
        sim.drain()
        assert sim.status().crons["c"].next_tick.isoformat() == f"{first}:00:00+00:00"


@pytest.mark.parametrize(
    ("weekdays", "expected"),
    [
        ("SAT-SUN", "Sat Sun"),
        ("wed,6-0 ", "Wed Sat Sun"),
        ("Fri-Mon", "Fri Sat Sun Mon"),
        ("THU-MON/2", "Thu Sat Mon"),
        ("7-1", "Sun Mon"),
        ("SUN-SUN", "Sun"),
        ("MON-SUN", "Tue Wed Thu Fri Sat Sun Mon"),
    ],
)
def test_a_range_of_weekdays_may_pass_the_end_of_the_week(weekdays, expected):
    with Simulation([report, Cron("c", f"0 9 * * {weekdays}", report)]) as sim:
        sim.advance(7 * DAY)
        assert [f"{run.result().value:%a}" for run in sim.runs()] == expected.split()
