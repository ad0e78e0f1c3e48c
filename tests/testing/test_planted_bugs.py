"""The simulation finds each bug of `planted.py`, and shrinks it to a short story."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given

from sagacity.testing import Plan, schedules
from tests.testing import planted
from tests.testing.search import examples, quick

BUGS = {
    planted.check_then_act: "invariant <lambda> is broken",
    planted.missing_compensation: "money is lost",
    planted.order_across_roots: "a member is lost",
    planted.mutating_handler: "Meddling.pay changed state",
    planted.applies_reads_clock: "not its replayed state: state['last_paid']",
}


def search(domain, count, *, fixed):
    @quick(count)
    @given(schedules(), planted.payments)
    def run(schedule, payments):
        domain(fixed, schedule, payments)

    run()


def story_of(error):
    return next(note for note in error.__notes__ if note.startswith("With schedule="))


@pytest.mark.parametrize("domain", BUGS)
def test_a_planted_bug_is_found_in_200_examples_and_shrinks_to_ten_steps(domain):
    with pytest.raises(AssertionError, match=re.escape(BUGS[domain])) as failure:
        search(domain, 200, fixed=False)
    assert 1 <= len(story_of(failure.value).splitlines()[1:]) <= 10


@pytest.mark.parametrize("domain", BUGS)
def test_a_corrected_domain_passes(domain):
    search(domain, examples(25), fixed=True)


@pytest.mark.parametrize("domain", [planted.check_then_act, planted.order_across_roots])
def test_the_races_do_not_show_in_the_plain_order(domain):
    domain(False, Plan(), [("alice", planted.Pay("bob", 60)), ("bob", planted.Pay("bob", 60))])


def test_a_failure_is_told_the_same_in_another_process():
    payments = [(name, planted.Pay("bob", 40)) for name in planted.NAMES * 3]
    faults = [("crash_after_commit", 1), ("unknown_commit", 2), ("eviction", 0)]

    def failure(plan):
        try:
            planted.check_then_act(False, plan, payments)
        except AssertionError as error:
            return story_of(error)

    story = next(filter(None, (failure(Plan(order, 2, faults)) for order in range(2, 200))))
    assert "crash after commit" in story
    schedule = story.splitlines()[0].removeprefix("With schedule=").removesuffix(":")
    program = f"""
from sagacity.testing import Plan
from tests.testing.planted import Pay, check_then_act
try:
    check_then_act(False, {schedule}, {payments!r})
except AssertionError as error:
    print(error.__notes__[0])
"""
    again = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
    )
    assert again.stdout.strip() == story, again.stderr
