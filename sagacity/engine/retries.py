"""What follows a failed turn or job: a retry, a dead letter, or a wait for other code.

`supervisor.decide` chooses among them, and this writes its choice down.
"""

from sagacity import limits, supervisor
from sagacity.engine.lanes import Entry, Lane
from sagacity.engine.unit_of_work import UnitOfWork
from sagacity.journal.records import DEAD
from sagacity.model import SECOND
from sagacity.observability.reports import ErrorReport


def supervise(work: UnitOfWork, lane: Lane, entry: Entry, error: BaseException) -> None:
    message = entry.message
    message.starts = 0
    decision = supervisor.decide(error, message.attempts + 1, lane.behavior.retry)
    if isinstance(decision, supervisor.AwaitCode):
        entry.stay(None, hold=work.hold_for_code, note=limits.storable_text(str(error)))
        work.reports.append(ErrorReport(message, "waiting", error=error))
        return
    message.attempts += 1
    message.first_failed = message.first_failed or work.now
    if isinstance(decision, supervisor.Restart):
        entry.stay(limits.later(work.now, decision.delay * SECOND))
        work.reports.append(ErrorReport(message, "retried", error=error))
        return
    work.park(lane, message, error, holds=lane.behavior.ordered)
    if lane.behavior.ordered:
        entry.stay(None, hold=DEAD)
        return
    lane.done += 1
    if entry.reply is not None and entry.row is None:
        work.unanswered.append(entry)
