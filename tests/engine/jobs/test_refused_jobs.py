"""Jobs that must wait: for a worker slot, or while a job suspected of a crash runs alone."""

import asyncio
import threading

import pytest

from sagacity import BY_ROOT, Projector, Retry, RunContext, StepContext, handles, workflow
from sagacity.engine.guards.poison import ALONE
from sagacity.engine.jobs.jobs import Jobs
from sagacity.journal import inbox
from sagacity.journal.records import InboxRow
from sagacity.model import THREAD
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    answers,
    eventually,
    logbook,
    running,
)

HOURLY = Retry(delay=3600)


def lister(name, source, lines, hook=lambda: None):
    class Lister(Projector, name=name, sources=[source]):
        @handles
        def written(self, event: Written) -> None:
            hook()
            lines.append(event.text)

    return Lister


def jobs_of(runtime):
    return runtime._host._dispatcher._jobs


def make_suspect(runtime, name):
    """Leave a projector's failed event as two crashes in its job would."""
    eventually(lambda: runtime.status().components[name].failing)
    with runtime._store.transaction() as tx:
        (row,) = [row for page in tx.session.sql.pages(InboxRow) for row in page if row.attempts]
        row.starts, tx.wrote = ALONE, True
        inbox.make_ready(row, tx.now)
        tx.session.sql.put([row])


def test_the_next_job_starts_if_the_last_ended_during_the_renewal_of_its_lease(store, monkeypatch):
    Log, gate, lines, intact = logbook(), Gate(), [], Jobs.run

    def end_the_job_first(jobs, *arguments):
        """The batch then stores the job's report, while the job still has the only worker slot."""
        if not gate.opened.is_set() and (claims := [*jobs.claims.pending()]):
            gate.open()
            eventually(lambda: claims[0].report)
        intact(jobs, *arguments)

    Lister = lister("lines", Log, lines, gate)
    with running(store, Log, Lister, workers=1, claim_time=1, batch_time=PATIENCE) as runtime:
        runtime.ref(Log, "a").ask(Write("first"))
        gate.wait_until_reached()
        runtime.ref(Log, "a").ask(Write("second"))
        monkeypatch.setattr(Jobs, "run", end_the_job_first)

        eventually(lambda: "second" in lines)


def test_a_job_suspected_of_a_crash_does_not_wait_for_the_end_of_a_long_step(store):
    Log, gate, suspect, other = logbook(), Gate(), [], []

    def long_step(ctx: StepContext) -> None:
        gate.reached.set()
        gate.opened.wait()

    @workflow("long")
    async def long(run: RunContext, nothing: None) -> None:
        await run.step(long_step, timeout=3600)

    listers = lister("suspect", Log, suspect, Fault(times=1)), lister("other", Log, other)
    with running(store, Log, long, *listers, retry=HOURLY, claim_time=0.5) as runtime:
        try:
            runtime.start(long, None)
            gate.wait_until_reached()
            runtime.ref(Log, "a").ask(Write("first"))
            runtime.wait_for(listers[1], timeout=PATIENCE)
            make_suspect(runtime, "suspect")
            runtime.ref(Log, "a").ask(Write("second"))

            eventually(lambda: suspect == other == ["first", "second"])
        finally:
            gate.open()


@pytest.mark.parametrize(
    ("first", "second", "runs", "is_async"),
    [
        ("flow", "view", 30, False),
        ("view", "flow", 30, False),
        ("flow", "view", 6, False),
        ("view", "flow", 30, True),
    ],
)
def test_a_keyed_projector_and_a_workflow_come_to_share_the_workers_evenly(
    sqlite_store, first, second, runs, is_async
):
    Log, busy, ended = logbook(), [], []
    passes = {"view": threading.Semaphore(0), "flow": threading.Semaphore(0)}

    def work(name):
        busy.append(name)
        passes[name].acquire()
        busy.remove(name)
        ended.append(name)

    async def work_on_the_loop(name):
        busy.append(name)
        while not passes[name].acquire(blocking=False):
            await asyncio.sleep(0.005)
        busy.remove(name)
        ended.append(name)

    class View(Projector, name="view", sources=[Log], key=BY_ROOT):
        if is_async:

            @handles
            async def written(self, event: Written) -> None:
                await work_on_the_loop("view")
        else:

            @handles
            def written(self, event: Written) -> None:
                work("view")

    def plain_step(ctx: StepContext) -> None:
        work("flow")

    async def async_step(ctx: StepContext) -> None:
        await work_on_the_loop("flow")

    @workflow("flow")
    async def flow(run: RunContext, number: int) -> None:
        for _ in range(30 // runs):
            await run.step(async_step if is_async else plain_step)

    def load(name):
        if name == "flow":
            return [runtime.start(flow, n, block=False) for n in range(runs)]
        return [runtime.ref(Log, str(n)).ask(Write("x"), block=False) for n in range(30)]

    with running(sqlite_store, Log, View, flow, workers=6, async_jobs=6) as runtime:
        try:
            for name, count in (first, 6), (second, 7):
                answers(load(name))
                eventually(lambda count=count: len(busy) == count)
            for count, name in enumerate([first, first, second] * 4, 1):
                passes[name].release()
                eventually(lambda count=count: len(ended) == count and len(busy) >= 6)

            assert sorted(busy) == ["flow"] * 3 + ["view"] * 3
        finally:
            for each in passes.values():
                each.release(99)


def test_a_suspect_that_has_no_worker_keeps_other_projectors_out_only_once(sqlite_store):
    Log, Other, gate, lines = logbook(), logbook("other"), Gate(), []
    hooks = {"slow": gate, "bad": Fault(times=1)}

    class Keyed(Projector, name="keyed", sources=[Log], key=BY_ROOT):
        @handles
        def written(self, event: Written) -> None:
            hooks[event.text]()

    components = Log, Other, Keyed, lister("lines", Other, lines)
    with running(sqlite_store, *components, retry=HOURLY, workers=1, claim_time=0.5) as runtime:
        try:
            runtime.ref(Log, "a").ask(Write("bad"))
            eventually(lambda: runtime.status().components["keyed"].failing)
            runtime.ref(Log, "b").ask(Write("slow"))
            gate.wait_until_reached()
            make_suspect(runtime, "keyed")
            until = eventually(lambda: jobs_of(runtime)._isolated_until)
            runtime.ref(Other, "a").ask(Write("beside"))
            eventually(lambda: lines)

            assert jobs_of(runtime)._isolated_until == until
        finally:
            gate.open()


def test_no_step_begins_in_the_batch_that_starts_a_suspect(sqlite_store):
    Log, gate, fault = logbook(), Gate(), Fault(times=1)

    def act(ctx: StepContext) -> None:
        gate.opened.wait()

    @workflow("child")
    async def child(run: RunContext, nothing: None) -> None:
        await run.step(act)

    @workflow("parent")
    async def parent(run: RunContext, nothing: None) -> None:
        await run.child(child, None)

    components = Log, child, parent, lister("suspect", Log, [], lambda: (fault(), gate()))
    with running(
        sqlite_store, *components, retry=HOURLY, batch_time=30, claim_time=3600
    ) as runtime:
        try:
            runtime.ref(Log, "a").ask(Write("x"))
            eventually(lambda: runtime.status().components["suspect"].failing)
            with runtime._host._dispatching:  # One batch then finds both the suspect and the run.
                make_suspect(runtime, "suspect")
                started = runtime.start(parent, None, block=False)
                runtime._host._dispatcher._rests.end_all()
                runtime._host._dispatcher.wake()
            started.get(timeout=PATIENCE)
            gate.wait_until_reached()
            eventually(lambda: len([*runtime.events(type="StepStarted")]) == 2)

            assert not jobs_of(runtime).slots.held[THREAD].get("child")
        finally:
            gate.open()


def test_other_jobs_are_not_polled_for_while_a_suspect_waits_for_a_run(sqlite_store):
    Log, fault = logbook(), Fault(times=1)

    @workflow("patient")
    async def patient(run: RunContext, nothing: None) -> None:
        await run.receive(Write)

    def wait_for_a_run():
        fault()
        runtime.start(patient, None, id="patient").result(PATIENCE)

    listers = lister("suspect", Log, [], wait_for_a_run), lister("other", Log, [])
    with running(sqlite_store, Log, patient, *listers, retry=HOURLY, claim_time=3600) as runtime:
        runtime.ref(Log, "a").ask(Write("first"))
        runtime.wait_for(listers[1], timeout=PATIENCE)
        make_suspect(runtime, "suspect")
        slots = jobs_of(runtime).slots
        eventually(lambda: [*runtime.runs()] and slots.is_empty())
        runtime.ref(Log, "a").ask(Write("second"))

        eventually(lambda: "other" in slots.refused)
        runtime.run("patient").send(Write("go on"))
