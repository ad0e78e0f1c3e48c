"""Limits across processes. Each key of a limit has a lane, whose turns alone write its permits.

A job asks that lane, and is held until a permit arrives behind it in its own. The permit stays
there for as long as the job's message does, and then goes back. So it is never lost or taken twice.

A permit counts against a rate from its grant until `per` after the limit hears that its job has
begun. That covers the moment at which it did begin, however late any message is.
"""

from typing import cast

from sagacity import limits
from sagacity.actors.protocols import GrantsPermits
from sagacity.engine.lanes import Entry, Lane
from sagacity.engine.timers import set_timer
from sagacity.engine.unit_of_work import UnitOfWork
from sagacity.journal.permits import Permits
from sagacity.journal.records import FOR_LIMIT
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, NOTE, PERMIT, Address, Message

_ASKED, _GRANTED, _BEGUN, _ENDED, _UNUSED = "asked", "granted", "begun", "ended", "unused"
_TIMER = "window"


def _message(to: Address, type: str, about: Address, now: int) -> Message:
    return Message(*to, PERMIT, "", type, b"\xc0", "", now, source=(*about, 0, now))


def _tell(lane: Lane, work: UnitOfWork, limit: Address, type: str) -> None:
    work.send(lane, [_message(limit, type, lane.address, work.now)])


def _other_end(message: Message) -> Address:
    return message.source[:2] if message.source else ("", "")


# In a job's lane


def ask(lane: Lane, work: UnitOfWork, limit: Address) -> None:
    lane.entries[0].stay(None, hold=FOR_LIMIT + limit[0], note=limit[1])
    _tell(lane, work, limit, _ASKED)


def is_waiting(entry: Entry) -> bool:
    return bool(entry.row and entry.row.hold and entry.row.hold.startswith(FOR_LIMIT))


def granted(lane: Lane) -> Address | None:
    """The limit whose permit is in the lane."""
    found = (_other_end(e.message) for e in lane.entries[1:] if e.message.kind == PERMIT)
    return next(found, None)


def is_due(lane: Lane, now: int) -> bool:
    head = lane.entries[0]
    return granted(lane) is not None if is_waiting(head) else head.is_due(now)


def window(lane: Lane, limit: Address) -> int:
    """The span over which a limit counts starts, or 0 if it has no rate."""
    behavior = lane.behavior.registry.get(limit[0])
    return behavior.per if isinstance(behavior, GrantsPermits) and behavior.rate else 0


def begun(lane: Lane, work: UnitOfWork, limit: Address) -> None:
    _tell(lane, work, limit, _BEGUN)


def withdraw(lane: Lane, work: UnitOfWork) -> None:
    if is_waiting(head := lane.entries[0]):
        row = head.stored()
        _tell(lane, work, ((row.hold or "").removeprefix(FOR_LIMIT), row.note or ""), _UNUSED)


def keep(lane: Lane, until: int) -> None:
    """If the job's message is gone, keep its permit all the same: its function may still run."""
    rest = lane.runnable()[lane.done :]
    if all(entry.message.kind in (PERMIT, NOTE) for entry in rest):
        for entry in rest:
            entry.stay(until)
            entry.stored().deadline = until


def give_back(lane: Lane, work: UnitOfWork, permit: Entry, has_run: bool) -> None:
    was_kept = bool(permit.row and permit.row.deadline)
    _tell(lane, work, _other_end(permit.message), _ENDED if has_run or was_kept else _UNUSED)


# In a limit's lane


def grant(tx: Transaction, lane: Lane, work: UnitOfWork) -> None:
    """Take in the lane's messages, and give permits to those who have waited longest."""
    limit, permits = cast(GrantsPermits, lane.behavior), Permits(tx, lane.address, lane.part)
    jobs: dict[str, list[Address]] = {_ASKED: [], _BEGUN: [], _ENDED: [], _UNUSED: []}
    for entry in lane.runnable():
        jobs.get(entry.message.type, []).append(_other_end(entry.message))
        lane.done += 1
    free_at = limits.later(work.now, limit.per if limit.rate else 0)
    permits.drop(jobs[_UNUSED])
    permits.add(jobs[_ASKED])
    permits.note_starts(jobs[_BEGUN] + jobs[_ENDED], free_at)
    permits.end(jobs[_ENDED])
    running, counted, next_free = permits.usage()
    room = (limit.concurrency or NEVER) - running, (limit.rate or NEVER) - counted
    count = max(min(*room, limit.setup.config.batch_size), 0)
    waiting = permits.longest_waiting(count + 1)
    permits.grant(waiting[:count])
    work.send(lane, [_message(job, _GRANTED, lane.address, work.now) for job in waiting[:count]])
    # Short of concurrency it waits for a job's end. Short of rate, it waits for a time.
    wake = work.now if count < room[1] else next_free
    timer = _message(lane.address, _TIMER, lane.address, work.now)
    timer.not_before, is_needed = wake, wake and count < min(len(waiting), room[0])
    set_timer(work.changes, lane, _TIMER, timer if is_needed else None)
