"""The calls that control a run have their stated outcomes under generated schedules with crashes.

The stories are those that `tests/proofs/test_control_kills.py` plays against real processes.
SAGACITY_EXAMPLES sets the number of schedules for each story.
"""

import random
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import DefinitionError
from sagacity.integrations.sqlalchemy import Database
from sagacity.testing import Simulation, schedules
from tests.integrations.conftest import memory_engine
from tests.proofs import controls as app
from tests.testing.search import examples, quick

CRASHES = "crash_before_commit", "crash_after_commit", "crash_before_job", "crash_after_job"


def under_schedules(count=None, **switches):
    """Give a test a schedule and a seed, which stands for the choices of its story."""
    drawn = given(schedules(**switches), st.integers(0, 9999))
    return lambda test: quick(count or examples(6))(drawn(test))


def play(story, components, schedule, seed, background=(), engine=None, **options):
    """Play a story under a schedule, to which this adds some early crashes. Return the stage."""
    outside, chance = app.Outside(), random.Random(seed)
    crashes = [(chance.choice(CRASHES), int(2 ** chance.uniform(0, 4.5)) - 1) for _ in range(3)]
    schedule = replace(schedule, faults=[*schedule.faults, *crashes])
    setup = {"services": [outside], "retry": app.RETRY, "config": app.CONFIG}
    setup |= {"background": background, "database": engine and Database(engine)}
    with outside.noting_logs(), Simulation(components, schedule, **setup) as sim:
        outside.now = lambda: sim.now
        stage = app.Stage(sim, sim, outside, lambda s: sim.advance(s, settle=False), patience=300)
        stage.engine = engine
        next(checks := story(stage, "run", chance, **options))
        sim.advance(120)  # Any stalled attempt ends meanwhile.
        stage.come_to_rest()
        next(checks, None)
    return stage


@under_schedules()
def test_a_race_has_one_winner_and_its_losers_are_undone(schedule, seed):
    play(app.a_race_has_one_winner_and_its_losers_are_undone, [app.race], schedule, seed)


@under_schedules(clock_steps=False, slow_steps=False, outages=False)
def test_a_cancel_stops_a_running_step_within_a_second(schedule, seed):
    ways = "cancellable", "flag"  # A simulation has no thread on which a plain step could wait.
    stage = play(app.a_cancel_stops_a_running_step, [app.endless], schedule, seed, ways=ways)

    assert max(stage.cancel_delays, default=0) <= 1


@under_schedules(clock_steps=False)
def test_an_attempt_times_out_only_when_its_heartbeats_stop(schedule, seed):
    play(app.an_attempt_times_out_only_when_its_heartbeats_stop, [app.copying], schedule, seed)


@under_schedules(clock_steps=False)
def test_a_deadline_cancels_a_run_whatever_it_waits_for(schedule, seed):
    components = [app.endless, app.guardian, app.job, app.single]
    play(app.a_deadline_cancels_a_run_whatever_it_waits_for, components, schedule, seed)


@under_schedules()
def test_queued_runs_begin_by_priority_and_age_within_their_limit(schedule, seed):
    components = [app.job, app.foreman, app.Orders, app.dispatch, app.pair]
    story = app.queued_runs_begin_by_priority_and_age_within_their_limit

    assert not play(story, components, schedule, seed).figures["queues reordered by a lapse"]


@under_schedules()
def test_an_ask_has_one_answer_however_often_it_is_repeated(schedule, seed):
    play(app.an_ask_has_one_answer_however_often_it_is_repeated, [app.auction], schedule, seed)


@under_schedules()
def test_messages_and_the_permit_carry_over_to_each_generation(schedule, seed):
    components = [app.mailbox, app.job, app.single]
    play(app.messages_and_the_permit_carry_over_to_each_generation, components, schedule, seed)


@under_schedules()
def test_a_fork_neither_repeats_nor_undoes_what_it_reused(schedule, seed):
    play(app.a_fork_neither_repeats_nor_undoes_what_it_reused, [app.order], schedule, seed)


@under_schedules()
def test_listings_and_results_tell_how_each_run_ended(schedule, seed):
    play(app.listings_and_results_tell_how_each_run_ended, [app.review], schedule, seed)


@under_schedules()
def test_a_replay_logs_nothing_again(schedule, seed):
    play(app.a_replay_logs_nothing_again, [app.review], schedule, seed)


@under_schedules(count=2 + examples(0) // 25)  # An example costs as much as 25 of another test's.
def test_a_value_of_several_mebibytes_comes_back_whole(schedule, seed):
    play(app.a_value_of_several_mebibytes_comes_back_whole, [app.mirror], schedule, seed)


@under_schedules()
def test_steps_run_only_in_the_processes_that_list_their_workflow(schedule, seed):
    def story(stage, id, chance):
        stage.end(stage.runtime.start(app.film, None, id=id)).raise_for_failure()
        yield
        lines = "\n".join(stage.runtime.story)
        ran = re.findall(r"(\d+)\W+locate of (\w+)/\S+ runs", lines)
        assert {(int(process) % 2, name) for process, name in ran} == {(1, "film"), (0, "render")}

    play(story, [app.film, app.render], schedule, seed, background=[[app.film], ["render"]])


@pytest.mark.parametrize("background", [[app.film], ["film"], [[]], [["flim"]]])
def test_a_wrong_placement_is_refused(background):
    with pytest.raises(DefinitionError, match=r"for each kind of process|not among"):
        Simulation([app.film, app.render], background=background)


@under_schedules()
def test_a_message_sent_within_a_transaction_arrives_once_if_it_commits(schedule, seed):
    with memory_engine() as engine:
        story = app.a_message_sent_within_a_transaction_arrives_once_if_it_commits
        play(story, [app.mailbox], schedule, seed, engine=engine)


@under_schedules(clock_steps=False)
def test_a_paused_cron_runs_only_what_is_triggered(schedule, seed):
    def story(stage, id, chance):
        next(checks := app.a_paused_cron_runs_only_what_is_triggered(stage, id, chance))
        stage.runtime.cron("clock").pause()
        yield
        next(checks, None)

    play(story, [app.chime, app.clock], schedule, seed)
