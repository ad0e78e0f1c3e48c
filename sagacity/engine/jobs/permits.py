"""Permits, which enforce concurrency limits and rate limits across processes.

Each key of a limit has a lane, and only that lane's work writes the key's permits. A job sends a
request to the limit's lane, and is held until a permit message arrives in the job's own lane. The
permit stays there until the job's message is consumed, or longer if the job's process gives the job
up while its function is still running. The permit is then given back to the limit, so it is never
lost or taken twice.

A rate limit allows `rate` jobs to start in any period of length `per`. The limit does not know
exactly when a job starts: only that it is after the grant, and before the limit is told that the
job has begun. So a permit counts against the rate from its grant until `per` after the limit is
told.

A job that has not started within `claim_time` of the grant must ask again. After twice that time
the limit takes the permit back, so a workflow that no process runs cannot keep a permit forever.
"""

from typing import cast

from sagacity.components.protocols import GrantsPermits
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.engine.lanes.timers import set_timer
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.journal import inbox
from sagacity.journal.permits import Permits
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, NOTE, PERMIT, SECOND, URGENT, Address, Message, SourceEvent
from sagacity.observability.reports import TurnReport

_ASKED, _GRANTED, _BEGUN, _ENDED, _UNUSED = "asked", "granted", "begun", "ended", "unused"
_TIMER = "window"
_SLEEP = 60 * SECOND


def _message(to: Address, type: str, sender: Address, now: int) -> Message:
    return Message(
        *to,
        PERMIT,
        "",
        type,
        b"\xc0",
        "",
        now,
        source=SourceEvent(sender.component, sender.key, sequence=0, at=now),
        not_before=URGENT,
    )


def _tell(lane: Lane, work: UnitOfWork, limit: Address, type: str) -> None:
    work.send(lane, [_message(limit, type, lane.address, work.now)])


def _other_end(message: Message) -> Address:
    """The sender of a permit message: the limit for a job, or the job for a limit."""
    return message.source.address if message.source else Address("", "")


# In a job's lane


def has_or_asks(lane: Lane, work: UnitOfWork, limit: Address) -> bool:
    """Return whether the lane's job has a permit from `limit`. If not, ask and hold the job.

    A permit that is too old, or is from a limit that the step no longer has, is given back unused.
    """
    oldest = work.now - lane.behavior.setup.config.claim_time * SECOND
    for entry in [each for each in lane.entries[1:] if each.message.kind == PERMIT]:
        if _other_end(entry.message) == limit and entry.message.at > oldest:
            return True
        _tell(lane, work, _other_end(entry.message), _UNUSED)
        lane.drop(entry, work.changes)
    inbox.hold_for_permit(lane.entries[0].row_to_write(), limit)
    _tell(lane, work, limit, _ASKED)
    work.reports.append(TurnReport(lane.entries[0].message, "limited"))
    return False


def is_waiting(entry: Entry) -> bool:
    return bool(entry.row and inbox.awaited_limit(entry.row))


def is_granted(lane: Lane) -> bool:
    return any(entry.message.kind == PERMIT for entry in lane.entries[1:])


def is_due(lane: Lane, now: int) -> bool:
    """Whether the lane's job may start: it has the permit it waited for, or its time has come."""
    head = lane.entries[0]
    return is_granted(lane) if is_waiting(head) else head.is_due(now)


def window(lane: Lane, limit: Address) -> int:
    """The length of a rate limit's window, or 0 if the limit has no rate."""
    behavior = lane.behavior.registry.get(limit.component)
    return behavior.per if isinstance(behavior, GrantsPermits) and behavior.rate else 0


def begun(lane: Lane, work: UnitOfWork, limit: Address) -> None:
    _tell(lane, work, limit, _BEGUN)


def withdraw(lane: Lane, work: UnitOfWork) -> None:
    """Cancel the job's request for a permit, if the job is waiting for one."""
    if (row := lane.entries[0].row) and (limit := inbox.awaited_limit(row)):
        _tell(lane, work, limit, _UNUSED)


def keep(lane: Lane, until: int) -> None:
    """Have a lost job's permit go back to its limit at `until`, and not before.

    The job's function may still be running until then. This does nothing if the job's message is
    still in the lane, to run again.
    """
    rest = lane.runnable()[lane.done :]
    if all(entry.message.kind in (PERMIT, NOTE) for entry in rest):
        for entry in rest:
            inbox.keep_permit(entry.row_to_write(), until)


def give_back(lane: Lane, work: UnitOfWork, permit: Entry, has_run: bool) -> None:
    """Return a permit to its limit, and say whether the job used it."""
    was_kept = bool(permit.row and permit.row.deadline)
    _tell(lane, work, _other_end(permit.message), _ENDED if has_run or was_kept else _UNUSED)


# In a limit's lane


def grant(tx: Transaction, lane: Lane, work: UnitOfWork, time: Timekeeper) -> None:
    """Process a limit's messages, and grant permits to the jobs that have waited longest."""
    limit, permits = cast(GrantsPermits, lane.behavior), Permits(tx, lane.address, lane.part)
    jobs: dict[str, list[Address]] = {_ASKED: [], _BEGUN: [], _ENDED: [], _UNUSED: []}
    for entry in lane.runnable():
        jobs.get(entry.message.type, []).append(_other_end(entry.message))
        lane.done += 1
    config, per = limit.setup.config, limit.per if limit.rate else 0
    patience = int(2 * config.claim_time * SECOND)
    permits.drop(jobs[_UNUSED])
    permits.add(jobs[_ASKED])
    permits.begin(jobs[_BEGUN])
    permits.end(jobs[_ENDED])
    permits.expire(work.now - per)
    if time.ticks() - time.steady_since >= patience // 2:
        permits.lapse(work.now - patience)
    usage = permits.usage(work.now - per)
    free_permits = (limit.concurrency or NEVER) - usage.in_use
    room = min(free_permits, (limit.rate or NEVER) - usage.counted)
    count = max(min(room, config.batch_size), 0)
    waiting = permits.longest_waiting(count + 1)
    permits.grant(waiting[:count])
    work.send(lane, [_message(job, _GRANTED, lane.address, work.now) for job in waiting[:count]])
    timer = _message(lane.address, _TIMER, lane.address, work.now)
    # While jobs wait, wake up regularly even if no permit is expected to come free, so that a
    # deploy that changes the limit takes effect soon.
    wakes = [work.now + (patience if count or usage.first_grant else max(_SLEEP, patience))]
    if count < room:
        wakes.append(work.now)
    if count < free_permits and usage.first_start:
        wakes.append(usage.first_start + per)
    timer.not_before, timer.note = min(wakes), "its jobs wait"
    set_timer(work.changes, lane, _TIMER, timer if len(waiting) > count else None)
