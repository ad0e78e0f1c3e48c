"""What follows a failed turn or job: a retry, a dead letter, or a wait.

`supervisor.decide` chooses among them, and this writes its choice down.
"""

from sagacity import limits, supervisor
from sagacity.components.letters import describe
from sagacity.engine.lanes.feeds import ROUTING
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.journal.records import DEAD
from sagacity.model import SECOND
from sagacity.observability.reports import ErrorReport


def supervise(work: UnitOfWork, lane: Lane, entry: Entry, error: BaseException) -> None:
    message, row = entry.message, entry.stored()
    row.starts = 0
    decision = supervisor.decide(error, row.attempts + 1, lane.behavior.retry, message.id)
    if isinstance(decision, supervisor.AwaitCode):
        entry.stay(None, hold=work.hold_for_code, note=limits.storable_text(str(error)))
        work.reports.append(ErrorReport(message, "waiting", error=error, attempts=row.attempts))
        return
    row.first_failed = row.first_failed or work.now
    if isinstance(decision, supervisor.Postpone):
        if row.note != (note := limits.storable_text(str(error))):
            work.reports.append(ErrorReport(message, "postponed", error=error))
        delay = decision.delay((work.now - row.first_failed) / SECOND)
        entry.stay(limits.later(work.now, delay * SECOND), note=note)
        return
    row.attempts += 1
    if isinstance(decision, supervisor.Restart):
        note = f"attempt {row.attempts} at {message.type} failed: {describe(error)[0]}"
        entry.stay(limits.later(work.now, decision.delay * SECOND), note=note)
        work.reports.append(ErrorReport(message, "retried", error=error, attempts=row.attempts))
        return
    holds = lane.behavior.ordered and message.key != ROUTING
    work.park(lane, message, error, row.attempts, row.first_failed, holds=holds)
    if holds:
        entry.stay(None, hold=DEAD)
        return
    lane.done += 1
    if entry.reply is not None:
        work.unanswered.append(entry)
