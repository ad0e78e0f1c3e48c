"""A job that could not start gets another chance, with no other work to prompt the dispatcher."""

from sagacity import Projector, Retry, RunContext, StepContext, handles, workflow
from sagacity.engine.guards.poison import ALONE
from sagacity.engine.jobs.jobs import Jobs
from sagacity.journal import inbox
from sagacity.journal.records import InboxRow
from tests.logbook import PATIENCE, Fault, Gate, Write, Written, eventually, logbook, running


def lister(name, source, lines, hook=lambda: None):
    class Lister(Projector, name=name, sources=[source]):
        @handles
        def written(self, event: Written) -> None:
            hook()
            lines.append(event.text)

    return Lister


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
    with running(store, Log, long, *listers, retry=Retry(delay=3600), claim_time=0.5) as runtime:
        try:
            runtime.start(long, None)
            gate.wait_until_reached()
            runtime.ref(Log, "a").ask(Write("first"))
            eventually(lambda: runtime.status().components["suspect"].failing)
            runtime.wait_for(listers[1], timeout=PATIENCE)
            with runtime._store.transaction() as tx:
                ((row,),) = tx.session.sql.pages(InboxRow)
                row.starts, tx.wrote = ALONE, True
                inbox.make_ready(row, tx.now)
                tx.session.sql.put([row])
            runtime.ref(Log, "a").ask(Write("second"))

            eventually(lambda: suspect == other == ["first", "second"])
        finally:
            gate.open()
