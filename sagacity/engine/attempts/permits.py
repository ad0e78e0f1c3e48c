"""Permits, which enforce concurrency limits and rate limits across processes.

Each key of a limit has a lane, and only that lane's work writes the key's permits. These messages
pass between a run and the limit:

    ASKED     from the run's turn, which queues the attempt
    GRANTED   from the limit. The run's turn then begins the attempt, if a worker is free
    BEGUN     from the attempt's process, if the attempt's function is still running after a while
    RETURNED  from that process once the function has returned, or from a run that needs no permit
    USED      BEGUN and RETURNED at once: for a quick function, or for a lease that is taken over

A run that was started with `limit=` has a permit of its own. It sends BEGUN as it leaves PENDING,
and RETURNED as it ends. Requests are granted by priority, and then in the order of their coming.

So a permit is held until its function has returned or its process is lost, whatever its run does.

A rate limit allows `rate` attempts to start in any period of length `per`. The limit does not know
exactly when an attempt starts: only that it is after the grant, and before the limit is told. So a
permit counts against the rate from its grant until `per` after the limit is told.

An attempt that has not begun within `claim_time` of the grant must ask again. After twice that time
the limit takes the permit back, so a workflow that no process runs cannot keep a permit forever.
"""

from collections import defaultdict
from typing import cast

from sagacity.components.attempts import (
    ASKED,
    BEGUN,
    GRANTED,
    RETURNED,
    USED,
    permit_in,
    permit_message,
    to_limit,
)
from sagacity.components.protocols import GrantsPermits
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.lanes.lanes import Lane
from sagacity.engine.lanes.timers import set_timer
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.journal import inbox, records
from sagacity.journal.permits import Permits, Requester, Usage
from sagacity.journal.records import Queue
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, PERMIT, SECOND, Address, Message

_TIMER = "window"
_SLEEP = 60 * SECOND


def give_back(lane: Lane, grant: Message, work: UnitOfWork) -> None:
    """Give back a permit that was granted to a run which cannot take a turn."""
    work.send(lane, [to_limit(RETURNED, permit_in(grant), lane.address, work.now)])


def give_back_unusable(lane: Lane, work: UnitOfWork) -> None:
    """Give back the permits granted to a run whose lane waits for an operator or for other code.

    Each grant stays in the lane, marked as void, so that the run asks again once it goes on.
    """
    head = lane.entries[lane.done].row
    if head is None or not head.hold or head.due is not None:
        return
    for entry in lane.entries[lane.done :]:
        if entry.message.kind == PERMIT and not (entry.row and inbox.is_void_grant(entry.row)):
            inbox.void_grant(entry.row_to_write())
            give_back(lane, entry.message, work)


def grant(tx: Transaction, lane: Lane, work: UnitOfWork, time: Timekeeper) -> None:
    """Process a limit's messages, and grant permits to the attempts that have waited longest."""
    limit, permits = cast(GrantsPermits, lane.behavior), Permits(tx, lane.address, lane.part)
    config, now, per = limit.setup.config, work.now, limit.per if limit.rate else 0
    heard, ranks = _consume(lane)
    returned = {*heard[RETURNED], *heard[USED]}
    permits.begin([each for each in heard[BEGUN] if each not in returned])
    permits.drop([*heard[RETURNED], *heard[USED]])
    permits.expire(now - per)
    usage, patience = permits.usage(), int(2 * config.claim_time * SECOND)

    # A permit lapses only if nothing can have kept the news of its attempt from the limit.
    is_informed = lane.beyond is None and time.ticks() - time.steady_since >= patience // 2
    if is_informed and usage.first_grant is not None and usage.first_grant <= now - patience:
        permits.lapse(now - patience)
        usage = permits.usage()
    if limit.rate and (starts := len(heard[BEGUN]) + len(heard[USED])):
        permits.count_starts(starts, usage.last_spent)
        usage.last_spent, usage.first_start = usage.last_spent + starts, usage.first_start or now

    free_permits = (limit.concurrency or NEVER) - usage.in_use
    room = min(free_permits, (limit.rate or NEVER) - usage.starts - usage.granted)
    count = max(min(room, config.batch_size), 0)
    earlier, asked = [], [each for each in heard[ASKED] if each not in returned]
    if asked and (usage.last_waiting or ranks or len(asked) > count):
        by_rank = defaultdict(list)
        for each in asked:
            by_rank[ranks.get(each, (0, False))].append(each)
        for (priority, is_repeat), attempts in by_rank.items():
            permits.enqueue(attempts, priority, is_repeat=is_repeat)
        at_once, has_queue = [], True
    else:
        at_once, has_queue = asked, bool(usage.last_waiting)
    if has_queue:
        earlier = permits.longest_waiting(count + 1, _absent(tx, permits, usage, patience // 2))
    permits.grant(earlier[:count])
    permits.add(at_once, records.GRANTED, 0)
    grants = [
        permit_message(GRANTED, Address(component, key), lane.address, ticket, now)
        for component, key, ticket in (*earlier[:count], *at_once)
    ]
    work.send(lane, grants)

    if len(earlier) > count:
        # While attempts wait, wake up regularly even if no permit is expected to come free, so that
        # a deploy that changes the limit takes effect soon.
        wakes = [now + (patience if count or usage.granted else max(_SLEEP, patience))]
        if count < room:
            wakes.append(now)
        if count < free_permits and usage.first_start:
            wakes.append(usage.first_start + per)
        timer = permit_message(_TIMER, lane.address, lane.address, 0, now)
        # `drain` waits for a timer that has a note. It must not wait for runs to return permits.
        is_full = free_permits <= 0 and not usage.granted
        timer.not_before, timer.note = min(wakes), None if is_full else "its attempts wait"
        set_timer(work.changes, lane, _TIMER, timer)
    elif usage.last_waiting or heard[_TIMER] or heard[RETURNED]:
        # RETURNED may have come from the last attempt that waited, whose row is gone already.
        set_timer(work.changes, lane, _TIMER, None)


def _consume(lane: Lane) -> tuple[dict[str, list[Requester]], dict[Requester, tuple[int, bool]]]:
    """Consume a limit's messages, and return their senders by the type of the message.

    Also return the priority of each request that has terms, and whether the request is a repeat.
    """
    heard: dict[str, list[Requester]] = {t: [] for t in (ASKED, BEGUN, USED, RETURNED, _TIMER)}
    ranks = {}
    for entry in lane.runnable():
        message = entry.message
        if (source := message.source) and message.type in heard:
            heard[message.type].append(sender := Requester(*source.address, source.sequence))
            if message.terms is not None:
                ranks[sender] = message.terms.priority, message.terms.is_repeat
        lane.done += 1
    return heard, ranks


def _absent(tx: Transaction, permits: Permits, usage: Usage, patience: int) -> list[str]:
    """The workflows that no process seems to run, which are to get no more permits for now.

    Such a workflow has let a permit lapse, and has a message that has been due for `patience`.
    """
    if usage.first_lapsed is None:
        return []
    parts = range(len(tx.heads.versions))
    firsts = tx.session.earliest([Queue(name, p) for name in permits.with_lapsed() for p in parts])
    return sorted({f.component for f in firsts if (f.message or NEVER) <= tx.now - patience})
