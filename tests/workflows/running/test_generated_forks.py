"""Generated bodies, forked at each key: a fork ends, and never repeats or undoes what it reused.

SAGACITY_EXAMPLES sets the number of seeds.
"""

import random

import pytest

from sagacity import Config, UsageError
from sagacity.testing import Plan, Simulation
from tests.testing.search import examples
from tests.workflows.leftovers import leftovers
from tests.workflows.running.test_generated_bodies import (
    Outside,
    a_script,
    disturb,
    finish,
    scripted,
)

EXPECTED = {"FailedCompensation", "FailedCleanUp", "RunMessage"}
"""The dead letters that the scripts themselves cause."""


def stepped(sim, run):
    events = sim.events(domain=scripted, root=run.id)
    return [(each.type, each.data.step) for each in events if hasattr(each.data, "step")]


def check_fork(sim, outside, run, key, pick):
    for letter in sim.dead_letters.list():
        sim.dead_letters.discard(letter.id)
    sim.drain()
    before = {*outside.effects}
    try:
        fork = run.fork(key)
    except UsageError as refusal:
        # Only a step that may be half undone is a reason to refuse, and a fork at that step works.
        failed = [step for type, step in stepped(sim, run) if type == "CompensationFailed"]
        (key,) = {step for step in failed if f"fork at {step!r}" in str(refusal)}
        fork = run.fork(key)
    if pick.random() < 0.3:
        disturb(sim, fork, pick)
    letters = finish(sim, fork)

    assert [each.error for each in letters if each.event_type not in EXPECTED] == [], key
    events = stepped(sim, fork)
    reused = {step for type, step in events if type == "Reused"}
    assert key not in reused
    assert not reused & {step for type, step in events if type != "Reused"}, key
    assert before <= outside.effects, key
    kept = {each for each in fork.result().value or () if not each.startswith("message")}
    assert kept <= outside.effects, key
    return fork


# With seed 83 a compensation fails.
@pytest.mark.parametrize("seed", sorted({83, *range(examples(20))}))
def test_a_fork_at_any_key_ends_and_neither_repeats_nor_undoes_what_it_reused(seed):
    pick, outside = random.Random(seed), Outside()
    config = Config(snapshot_every=pick.choice([3, 100]))
    with Simulation([scripted], Plan(order=seed), config=config, services=[outside]) as sim:
        run = sim.start(scripted, a_script(pick, 1), id="run")
        disturb(sim, run, pick)
        finish(sim, run)

        for key in [None, *dict.fromkeys(step for _, step in stepped(sim, run))]:
            fork = check_fork(sim, outside, run, key, pick)
            if pick.random() < 0.2:
                keys = [None, *(step for _, step in stepped(sim, fork))]
                check_fork(sim, outside, fork, pick.choice(keys), pick)
        assert leftovers(sim) == {}
