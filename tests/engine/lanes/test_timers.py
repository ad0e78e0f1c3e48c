"""Timers fire once, at their time, and survive a restart.

SAGACITY_FULL=1 sets 100,000 timers, and with `-s` prints what they cost while they wait.
"""

import os
import threading
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from sagacity import Aggregate, Cancel, Context, Rejected, Runtime, Schedule, applies, handles
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, eventually

IS_FULL = bool(os.environ.get("SAGACITY_FULL"))
HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Set:
    name: str = "alarm"
    note: str = ""
    after: timedelta | None = None
    at: datetime | None = None


@dataclass(frozen=True)
class Unset:
    name: str = "alarm"


@dataclass(frozen=True)
class Ring:
    note: str


@dataclass(frozen=True)
class Rang:
    note: str
    at: datetime


class Clock(Aggregate, domain="clock"):
    """An aggregate that sets and cancels timers, and records those that ring."""

    rung: list[str] = []

    @handles
    def set(self, command: Set):
        yield Schedule(command.name, Ring(command.note), after=command.after, at=command.at)
        if command.note == "refuse":
            raise Rejected("no")

    @handles
    def unset(self, command: Unset) -> Cancel:
        return Cancel(command.name)

    @handles
    def ring(self, command: Ring, context: Context):
        if command.note == "poison":
            raise ValueError("cannot ring")
        yield Rang(command.note, context.now)
        if command.note == "silence":
            yield Cancel("alarm")
        if command.note == "repeat":
            yield Schedule("alarm", command, after=HOUR)

    @applies
    def rang(self, event: Rang) -> None:
        self.rung.append(event.note)


@pytest.fixture
def sim():
    with Simulation([Clock]) as simulation:
        yield simulation


def test_timers_fire_at_their_times_in_the_correlation_that_set_them(sim):
    clock, start = sim.ref(Clock, "c"), sim.now
    clock.ask(Set("second", "b", at=start + 2 * HOUR), correlation_id="visit")
    clock.ask(Set("first", "a", after=HOUR), correlation_id="visit")
    clock.ask(Set("past", "now", at=start - HOUR), correlation_id="visit")
    sim.advance(3 * HOUR)
    rung = [event.data for event in sim.events(correlation_id="visit")]
    assert rung == [Rang("now", start), Rang("a", start + HOUR), Rang("b", start + 2 * HOUR)]


def test_a_name_holds_one_timer_for_each_instance(sim):
    one, other = sim.ref(Clock, "one"), sim.ref(Clock, "other")
    for clock in (one, other):
        clock.ask(Set(note="old", after=HOUR))
    one.ask(Set(note="new", after=2 * HOUR))
    one.ask(Unset("never set"))
    sim.advance(3 * HOUR)
    assert (one.state().rung, other.state().rung) == (["new"], ["old"])


def test_a_refused_command_sets_no_timer(sim):
    with pytest.raises(Rejected):
        sim.ref(Clock, "c").ask(Set(note="refuse", after=HOUR))
    assert sim.status().components["clock"].timers == 0


def test_a_timer_can_set_itself_again(sim):
    clock = sim.ref(Clock, "c")
    clock.ask(Set(note="repeat", after=HOUR))
    sim.advance(24 * HOUR)
    clock.ask(Unset())
    sim.advance(24 * HOUR)
    assert len(clock.state().rung) == 24


def test_a_timer_that_fails_is_a_dead_letter_which_a_cancel_disarms(sim):
    clock = sim.ref(Clock, "c")
    clock.ask(Set(note="poison", after=HOUR))
    sim.advance(2 * HOUR)
    (letter,) = sim.dead_letters.list()
    assert (letter.payload, letter.attempts) == (Ring("poison"), 3)
    clock.ask(Unset())
    sim.dead_letters.replay()
    sim.drain()
    assert (sim.dead_letters.list(), clock.state().rung) == ([], [])


def test_a_timer_that_is_already_due_does_nothing_once_it_is_cancelled(store):
    past = datetime.now(UTC) - HOUR
    with Runtime([Clock], store=store, background=False) as runtime:
        for root in ("by a command", "by a timer"):
            runtime.ref(Clock, root).ask(Set(note="cancelled", at=past))
        runtime.ref(Clock, "by a command").tell(Unset())
        runtime.ref(Clock, "by a timer").ask(Set("earlier", "silence", at=past - HOUR))
        assert runtime.status().components["clock"].overdue_timers == 3
    with Runtime([Clock], store=store) as runtime:
        runtime.drain(PATIENCE)
        assert [event.data.note for event in runtime.events(type=Rang)] == ["silence"]
        assert runtime.status().components["clock"].timers == 0


@pytest.mark.timeout(600)
def test_many_timers_survive_a_restart_hold_no_threads_and_fire_once(store):
    count, lead = (100_000, 120) if IS_FULL else (500, 0.3)
    due = datetime.now(UTC) + timedelta(seconds=lead)
    roots = [f"c-{number}" for number in range(count)]
    with Runtime([Clock], store=store, background=False) as runtime:
        for receipt in [runtime.ref(Clock, root).ask(Set(at=due), block=False) for root in roots]:
            receipt.get()
        assert runtime.status().components["clock"].timers == count
    before = threading.active_count()
    with Runtime([Clock], store=store) as runtime:
        if IS_FULL:
            used = time.process_time()
            time.sleep(10)
            used, threads = time.process_time() - used, threading.active_count() - before
            assert runtime.status().components["clock"].timers == count
            print(f"\n{count:,} pending timers: {threads} threads, {used:.3f} s of CPU in 10 s")
            time.sleep((due - datetime.now(UTC)).total_seconds())
        # A second runtime competes for the same timers.
        with Runtime([Clock], store=store) as other:
            eventually(lambda: datetime.now(UTC) > due + timedelta(seconds=0.05))
            other.drain(PATIENCE * 10)
            eventually(lambda: other.status().components["clock"].timers == 0)
            assert threading.active_count() <= before + 10
        rung = list(runtime.events(type=Rang))
    assert Counter(event.root for event in rung) == Counter(roots)
    assert min(event.data.at for event in rung) >= due
