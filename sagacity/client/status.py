"""What is waiting in a store, and for how long."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sagacity.client.outbox import OutboxClient
from sagacity.codec.packing import readable
from sagacity.components.protocols import Follower, Subscribes
from sagacity.components.registry import Registry
from sagacity.journal.queries import Session
from sagacity.journal.records import DAMAGED, readable_message
from sagacity.journal.reports import Backlog, Reports
from sagacity.journal.store import Store
from sagacity.model import (
    SECOND,
    Address,
    ComponentStatus,
    CronStatus,
    LimitStatus,
    Status,
    Waiting,
    to_datetime,
)

_OPEN = "pending", "running", "compensating"
_MOST_REQUESTS = 1024
"""How many of a cron's waiting messages are searched for a pause or a resume."""


def cursor_lag(reports: Reports, registry: Registry, subscriber: str, partitions: int) -> int:
    """How many events of its sources a subscriber has yet to read. Without its code, all count."""
    behavior, cursor = registry.get(subscriber), reports.session.cursors().get(subscriber)
    sources = list(behavior.sources) if isinstance(behavior, Subscribes) else None
    return reports.lag(cursor or [0] * partitions, sources)


def _backlogs(reports: Reports) -> list[Backlog]:
    """Each component's backlog. A workflow's attempts are counted under `NAME/steps`."""
    found = {each.component: each for each in reports.backlogs()}
    for attempts in reports.attempt_backlogs():
        attempts.component += "/steps"
        if jobs := found.get(attempts.component):
            attempts.messages += jobs.messages
            attempts.failing += jobs.failing
            attempts.reason = attempts.reason or jobs.reason
        found[attempts.component] = attempts
    return list(found.values())


def read_status(
    store: Store, registry: Registry, followers: Sequence[Follower], outbox: OutboxClient
) -> Status:
    public = registry.public_name
    with store.read() as session:
        reports = Reports(session)
        found = {
            row.stored_name: ComponentStatus(row.kind, row.stored_name in registry.by_stored)
            for row in session.components()
        }
        for backlog in _backlogs(reports):
            each = found[backlog.component]
            each.backlog, each.waiting_for_code = backlog.messages, backlog.waiting_for_code
            each.failing, each.reason = backlog.failing, backlog.reason
        for count in reports.timer_counts(store.now() - SECOND):
            found[count.name].timers, found[count.name].overdue_timers = count.total, count.some
        for stored in session.cursors():
            queued = reports.queued_events(stored) if found[stored].backlog else 0
            found[stored].lag = queued + cursor_lag(reports, registry, stored, store.partitions)
        for follower in followers:
            behavior = follower.behavior
            lag = reports.lag(follower.cursor, list(behavior.sources))
            found[behavior.stored] = ComponentStatus(
                behavior.kind,
                True,
                lag=lag,
                failing=int(bool(follower.error)),
                reason=follower.error,
            )
        missed = {name: row.missed for name, row in session.projectors().items()}
        for name, edit in (missed | {f.behavior.stored: f.missed for f in followers}).items():
            if edit is not None:
                source, _, type = edit.rpartition("/")
                why = f"a stream of {public(source)} was {type.lower()}; rebuild this projector"
                found[name].needs_rebuild, found[name].reason = True, found[name].reason or why
        for name, each in found.items():
            if each.kind == "retention" and (holders := _timer(reports, name).get("held_by")):
                each.reason = each.reason or f"it is held back by {', '.join(holders)}"
        runs: dict[str, dict[str, int]] = {}
        for count in reports.status_counts():
            runs.setdefault(public(count.name), {})[count.label or ""] = count.total
        letters = {public(count.name): count.total for count in reports.letter_counts()}
        limits = {name: LimitStatus() for name, each in found.items() if each.kind == "limit"}
        limits |= {
            each.name: LimitStatus(each.total, each.some) for each in reports.permit_counts()
        }
        crons = {name: _cron(reports, name) for name, each in found.items() if each.kind == "cron"}
        waiting = read_waiting(reports, registry)
    components = {public(stored): each for stored, each in found.items()} | outbox.status()
    return Status(components, letters, runs, limits, crons, waiting)


def read_waiting(
    reports: Reports, registry: Registry, statuses: Sequence[str] = _OPEN
) -> dict[str, dict[str, Waiting]]:
    waiting: dict[str, dict[str, Waiting]] = {}
    for count in reports.wait_counts(statuses):
        since = to_datetime(count.some) if count.some else None
        kinds = waiting.setdefault(registry.public_name(count.name), {})
        kinds[count.label or ""] = Waiting(count.total, since)
    return waiting


def _cron(reports: Reports, name: str) -> CronStatus:
    """A cron's status, counting the pauses and resumes that no process has handled yet."""
    # A request moves from the inbox to the timer, so reading in this order cannot miss it.
    actions: dict[str, str] = {}
    for row in reports.session.lanes([Address(name, "ticks")], _MOST_REQUESTS):
        if (message := readable_message(row.component, row.key, row.body)).type == "Control":
            actions.setdefault(message.id, readable(message.payload).get("action"))
    status = CronStatus(**(timer := _timer(reports, name)))
    is_paused = bool(timer) and status.next_tick is None
    for action in actions.values():
        is_paused = is_paused if action == "trigger" else action == "pause"
    return replace(status, is_paused=is_paused, next_tick=None if is_paused else status.next_tick)


def _timer(reports: Reports, component: str) -> dict[str, Any]:
    """The payload of a cron's or a retention's only timer, which holds that component's status."""
    for timer in reports.timers_of(component):
        message = readable_message(timer.component, timer.key, timer.body)
        return {} if message.type == DAMAGED else dict(readable(message.payload))
    return {}


def unfinished(
    session: Session, registry: Registry, followers: Sequence[Follower], outbox: OutboxClient
) -> str:
    """Say what keeps a `drain` from ending. Backlogs with a known reason come first."""
    backlogs = sorted(_backlogs(Reports(session)), key=lambda each: each.reason is None)
    parts = [f"{each.behavior.name} fails: {each.error}" for each in followers if each.error]
    parts += [
        f"the outbox fails: {each.reason}" for each in outbox.status().values() if each.reason
    ]
    for each in backlogs:
        why = f" ({each.reason})" if each.reason else ""
        parts.append(f"{registry.public_name(each.component)} has {each.messages:,} left{why}")
    return "; ".join(parts[:5]) or "work is still running; status() says where"
