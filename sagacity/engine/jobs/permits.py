"""Limits across processes. Each key of a limit has a lane, whose turns alone write its permits.

A job asks that lane, and is held until a permit arrives behind it in its own. The permit stays
there for as long as the job's message does, and then goes back. So it is never lost or taken twice.

A permit counts against a rate from its grant until `per` after the limit hears that its job has
begun. That covers the moment at which it did begin, however late any message is.

A permit must be used within `claim_time`, and lapses after twice that. So one is not lost to a
workflow that no process runs.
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


def _message(to: Address, type: str, about: Address, now: int) -> Message:
    return Message(
        *to,
        PERMIT,
        "",
        type,
        b"\xc0",
        "",
        now,
        source=SourceEvent(*about, 0, now),
        not_before=URGENT,
    )


def _tell(lane: Lane, work: UnitOfWork, limit: Address, type: str) -> None:
    work.send(lane, [_message(limit, type, lane.address, work.now)])


def _other_end(message: Message) -> Address:
    return message.source.address if message.source else Address("", "")


# In a job's lane


def has_or_asks(lane: Lane, work: UnitOfWork, limit: Address) -> bool:
    """A permit that is too old, or is of a limit that the step no longer has, goes back."""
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
    head = lane.entries[0]
    return is_granted(lane) if is_waiting(head) else head.is_due(now)


def window(lane: Lane, limit: Address) -> int:
    """The span over which a limit counts starts, or 0 if it has no rate."""
    behavior = lane.behavior.registry.get(limit.component)
    return behavior.per if isinstance(behavior, GrantsPermits) and behavior.rate else 0


def begun(lane: Lane, work: UnitOfWork, limit: Address) -> None:
    _tell(lane, work, limit, _BEGUN)


def withdraw(lane: Lane, work: UnitOfWork) -> None:
    if (row := lane.entries[0].row) and (limit := inbox.awaited_limit(row)):
        _tell(lane, work, limit, _UNUSED)


def keep(lane: Lane, until: int) -> None:
    """If the job's message is gone, keep its permit all the same: its function may still run."""
    rest = lane.runnable()[lane.done :]
    if all(entry.message.kind in (PERMIT, NOTE) for entry in rest):
        for entry in rest:
            inbox.keep_permit(entry.row_to_write(), until)


def give_back(lane: Lane, work: UnitOfWork, permit: Entry, has_run: bool) -> None:
    was_kept = bool(permit.row and permit.row.deadline)
    _tell(lane, work, _other_end(permit.message), _ENDED if has_run or was_kept else _UNUSED)


# In a limit's lane


def grant(tx: Transaction, lane: Lane, work: UnitOfWork, time: Timekeeper) -> None:
    """Take in the lane's messages, and give permits to those who have waited longest."""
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
    room = (limit.concurrency or NEVER) - usage.in_use, (limit.rate or NEVER) - usage.counted
    count = max(min(*room, config.batch_size), 0)
    waiting = permits.longest_waiting(count + 1)
    permits.grant(waiting[:count])
    work.send(lane, [_message(job, _GRANTED, lane.address, work.now) for job in waiting[:count]])
    timer = _message(lane.address, _TIMER, lane.address, work.now)
    # The longest sleep bounds how soon a deploy's new numbers count.
    wakes = [work.now + (patience if count or usage.first_grant else max(_SLEEP, patience))]
    if count < min(room):
        wakes.append(work.now)
    if count < room[0] and usage.first_start:
        wakes.append(usage.first_start + per)
    timer.not_before, timer.note = min(wakes), "its jobs wait"
    set_timer(work.changes, lane, _TIMER, timer if len(waiting) > count else None)
