"""Carrying out the supervisor's decision about a message whose turn or job has failed.

The message is retried, becomes a dead letter, is postponed without using an attempt, or is held
until other code is deployed.
"""

from sagacity import limits, supervisor
from sagacity.components.letters import summarize
from sagacity.components.protocols import MakesAttempts
from sagacity.components.refusals import as_refusal
from sagacity.engine.lanes.feeds import ROUTING
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.engine.lanes.timers import set_timer
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.journal import inbox
from sagacity.model import SECOND
from sagacity.observability.reports import ErrorReport


def supervise(work: UnitOfWork, lane: Lane, entry: Entry, error: BaseException) -> None:
    """Ask `supervisor.decide` what to do about a failed message, and record that in `work`."""
    message, row = entry.message, entry.row_to_write()
    if (refusal := as_refusal(error)) is not None:
        error = refusal
    decision = supervisor.decide(error, row.attempts + 1, lane.behavior.retry, message.id)
    if isinstance(decision, supervisor.AwaitCode):
        inbox.hold_for_code(row, work.hold_for_code, limits.storable_text(str(error)))
        work.reports.append(ErrorReport(message, "waiting", error=error, attempts=row.attempts))
        return
    row.starts, row.first_failed = 0, row.first_failed or work.now
    if isinstance(decision, supervisor.Postpone):
        if row.note != (note := limits.storable_text(str(error))):
            work.reports.append(ErrorReport(message, "postponed", error=error))
        delay = decision.delay((work.now - row.first_failed) / SECOND)
        inbox.make_ready(row, limits.later(work.now, delay * SECOND), note)
        return
    row.attempts += 1
    if isinstance(decision, supervisor.Restart):
        note = f"attempt {row.attempts} at {message.type} failed: {summarize(error)}"
        inbox.retry(row, limits.later(work.now, decision.delay * SECOND), note)
        work.reports.append(ErrorReport(message, "retried", error=error, attempts=row.attempts))
        return
    holds = lane.behavior.ordered and message.key != ROUTING
    work.park(
        lane, message, error, attempts=row.attempts, first_failed=row.first_failed, holds=holds
    )
    if holds:
        inbox.hold_as_dead_letter(row)
        deadline, behavior = message.terms and message.terms.deadline, lane.behavior
        if deadline and deadline > work.now and isinstance(behavior, MakesAttempts):
            timer = behavior.timer_at(deadline, message, work.now)
            set_timer(work.changes, lane, behavior.deadline_timer, timer)
        return
    lane.done += 1
    if entry.reply is not None:
        work.unanswered.append(entry)
