"""Each feature's work runs at a tiny size, and checks its own result. Speed is not asserted."""

from typer.testing import CliRunner

from benchmarks.features import commands
from benchmarks.features.simulation import schedules_a_second
from benchmarks.features.trials import Place
from sagacity.cli import app

# Sides are forked, so they need a parent that has no threads. To save time, only the sides that
# need a process of their own get one.
EVERY_SIDE = """
import pathlib, sys
from benchmarks.features.catalogue import FEATURES
from benchmarks.features.trials import Place, Trial
from benchmarks.features.turns import compare

folder = pathlib.Path(sys.argv[1])
sides = [side._replace(size=2) for sides in FEATURES.values() for side in sides]
apart = [side for side in sides if side.name in ("Django", "DBOS")]
assert min(compare(apart, folder, postgres=None, turns=1)) > 0
for side in set(sides) - set(apart):
    side.work(trial := Trial(Place.make(folder, None), side.size, timed_turns=1))
    assert trial.measured.count > 0
print("checked")
"""


def test_each_side_of_each_feature_does_its_work(tmp_path):
    assert "checked" in commands.python(["-c", EVERY_SIDE, str(tmp_path)])


def test_each_command_prints_what_the_store_holds(tmp_path):
    filled = commands.Filled(Place.make(tmp_path, None), 10)

    for command in commands.commands(filled).values():
        assert commands.seconds(command, lambda words: CliRunner().invoke(app, words).output) > 0


def test_a_start_and_a_simulated_schedule_are_timed():
    assert commands.start_times(["Python alone"], rounds=1)["Python alone"] > 0
    assert schedules_a_second(1, commands=2) > 0
