"""What is waiting in a store, and for how long."""

from dataclasses import dataclass

from sagacity.engine.host import Host
from sagacity.journal.reports import Reports
from sagacity.model import SECOND


@dataclass
class ComponentStatus:
    kind: str
    registered: bool
    """Whether this runtime has its code. A backlog that no process has the code for stays."""
    backlog: int = 0
    lag: int = 0
    """Events that a subscriber has not yet taken in."""
    timers: int = 0
    overdue_timers: int = 0
    waiting_for_code: int = 0
    """Lanes that hold a type or field that the code does not know."""
    reason: str | None = None


@dataclass(frozen=True)
class Status:
    components: dict[str, ComponentStatus]
    dead_letters: dict[str, int]
    """By domain."""
    runs: dict[str, dict[str, int]]
    """By workflow, then by state."""


def read_status(host: Host) -> Status:
    registry, public = host.registry, host.registry.public_name
    with host.store.read() as session:
        reports = Reports(session)
        found = {
            row.stored_name: ComponentStatus(row.kind, row.stored_name in registry.by_stored)
            for row in session.components()
        }
        for count in reports.backlogs():
            each = found[count.name]
            each.backlog, each.waiting_for_code, each.reason = count.total, count.some, count.label
        for count in reports.timer_counts(host.store.now() - SECOND):
            found[count.name].timers, found[count.name].overdue_timers = count.total, count.some
        for stored, cursor in session.cursors().items():
            each, sources = found[stored], list(registry.get(stored).sources) or None
            each.lag = reports.lag(cursor.positions or [0] * host.store.partitions, sources)
            each.reason = each.reason or cursor.note
        for follower in host.followers:
            behavior = follower.behavior
            lag = reports.lag(follower.cursor, list(behavior.sources))
            found[behavior.stored] = ComponentStatus(
                behavior.kind, True, lag=lag, reason=follower.error
            )
        runs: dict[str, dict[str, int]] = {}
        for count in reports.status_counts():
            runs.setdefault(public(count.name), {})[count.label or ""] = count.total
        letters = {public(count.name): count.total for count in reports.letter_counts()}
    return Status({public(stored): each for stored, each in found.items()}, letters, runs)
