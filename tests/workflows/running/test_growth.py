"""The work and the memory that runs take stay in proportion. Work is counted, and never timed."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from sagacity import Config, Limit, Rejected, RunContext, SagaState, StepContext, workflow
from sagacity.testing import Simulation
from tests.logbook import Write, logbook
from tests.workflows.bodies import No, Yes, flow, undoable
from tests.workflows.scripted import Script

MONTH = 30 * 86400


@dataclass
class Work:
    calls: int = 0
    """The calls of the library's functions, apart from the simulation's own."""
    instructions: int = 0
    """The instructions that SQLite has run, in tens."""

    def is_within(self, factor, other):
        return self.calls < factor * other.calls and self.instructions < factor * other.instructions


@contextmanager
def counted(sim):
    work = Work()

    def note_call(frame, event, _):
        if event == "call":
            file = frame.f_code.co_filename
            work.calls += "/sagacity/" in file and "/sagacity/testing/" not in file

    def note_instructions():
        work.instructions += 1
        return False  # True would interrupt the statement.

    with sim._store.read() as session:
        driver = session.sql.driver
    # The simulation's audit replays the whole run after each turn, which a runtime does not do.
    sim._world.audit.check = lambda *_: None
    driver.set_progress_handler(note_instructions, 10)
    sys.setprofile(note_call)
    try:
        yield work
    finally:
        sys.setprofile(None)
        driver.set_progress_handler(None)


def call(ctx: StepContext) -> None:
    pass


def refuse(ctx: StepContext) -> None:
    raise Rejected("no")


def test_cancelling_a_run_costs_in_proportion_to_its_parked_steps():
    def cancelling(count):
        async def body(run):
            await run.gather(*(run.step(refuse, on_failure="dead_letter") for _ in range(count)))

        with Simulation([definition := flow(body)], config=Config()) as sim:
            run = sim.start(definition, None)
            sim.drain()
            assert len(sim.dead_letters.list()) == count
            with counted(sim) as work:
                run.cancel()
                sim.drain()
            assert (run.state, sim.dead_letters.list()) == (SagaState.FAILED, [])
        return work

    assert cancelling(80).is_within(4.5, cancelling(20))


def test_replaying_failed_compensations_costs_in_proportion_to_their_number():
    def replaying(count):
        async def body(run):
            await run.gather(*(undoable(run, "a") for _ in range(count)))
            raise Rejected("no")

        script = Script(undo_a=[Rejected("not now")] * count)
        with Simulation([definition := flow(body)], services=[script], config=Config()) as sim:
            run = sim.start(definition, None)
            sim.drain()
            with counted(sim) as work:
                assert sim.dead_letters.replay() == count
                sim.drain()
            assert (run.state, len(script.undone)) == (SagaState.FAILED, count)
        return work

    assert replaying(60).is_within(4.5, replaying(15))


def test_a_step_under_a_daily_quota_costs_the_same_later_in_the_day():
    quota = Limit("quota", rate=100_000, per=86_400)

    @workflow("calls")
    async def calls(run: RunContext, count: int) -> None:
        await run.gather(*(run.step(call, limit=quota) for _ in range(count)))

    with Simulation([quota, calls], config=Config()) as sim:
        sim.start(calls, 1).result()
        with counted(sim) as early:
            sim.start(calls, 1).result()
        sim.start(calls, 300).result()
        with counted(sim) as late:
            assert sim.start(calls, 1).result().state is SagaState.COMPLETED
    assert late.is_within(1.2, early)


def test_a_message_costs_the_same_however_many_receives_wait_for_another_class():
    def sending(receives):
        async def body(run):
            await run.gather(*(run.receive(Yes) for _ in range(receives)))

        with Simulation([definition := flow(body)], config=Config(snapshot_every=10**6)) as sim:
            run = sim.start(definition, None)
            run.send(No())
            with counted(sim) as work:
                for _ in range(10):
                    run.send(No())
            assert len(run.waits()) == receives
        return work

    assert sending(200).is_within(1.2, sending(2))


def in_memory(sim):
    """The roots of the actors that the simulation's only process has in memory."""
    (process,) = sim._world.processes
    return sorted(address.key for address in process.dispatcher._cache._actors)


@pytest.mark.parametrize(
    "wait",
    [
        lambda run: run.receive(Yes),
        lambda run: run.receive(Yes, timeout=MONTH),
        lambda run: run.sleep(MONTH),
    ],
    ids=["receive", "receive with a timeout", "sleep"],
)
def test_a_run_that_only_waits_leaves_memory_and_goes_on_later(wait):
    async def body(run):
        before = await undoable(run, "a", 2)
        await wait(run)
        return before + await undoable(run, "b")

    with Simulation([definition := flow(body)], services=[script := Script()]) as sim:
        run = sim.start(definition, None, id="r")
        sim.advance(1)
        assert in_memory(sim) == ["r"]
        sim.advance(2)
        assert in_memory(sim) == []

        if run.waits()[0].until is None:
            run.send(Yes())
        sim.advance(MONTH)
        assert (run.result().value, script.calls) == ("AB", ["a", "b"])


def test_the_least_recently_used_actors_leave_memory_beyond_max_actor_bytes():
    Log, text, roots = logbook(), "x" * 10_000, [f"{number:02}" for number in range(40)]
    with Simulation([Log], config=Config(max_actor_bytes=10 * len(text))) as sim:
        for root in roots:
            sim.ref(Log, root).ask(Write(text))
        sim.advance(1)
        kept = in_memory(sim)

        # The bound is checked each time that the actors have grown by an eighth of it.
        assert 5 <= len(kept) <= 12
        assert kept == roots[-len(kept) :]
        assert sim.ref(Log, roots[0]).ask(Write("more")).next_sequence == 2


def test_runs_with_large_inputs_count_against_max_actor_bytes():
    @workflow("review")
    async def review(run: RunContext, document: str) -> int:
        await run.sleep(3)  # A run stays in memory for a wait this short, if there is room.
        return len(document)

    def runs_in_memory(**settings):
        with Simulation([review], config=Config(**settings)) as sim:
            runs = [sim.start(review, "x" * 100_000) for _ in range(30)]
            sim.advance(1)
            count = len(in_memory(sim))
            sim.advance(2)
            assert {run.result().value for run in runs} == {100_000}
        return count

    assert runs_in_memory() == 30
    assert runs_in_memory(max_actor_bytes=1_000_000) <= 12
