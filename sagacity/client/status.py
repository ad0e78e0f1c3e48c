"""What is waiting in a store, and for how long."""

from dataclasses import dataclass

from sagacity.engine.host import Host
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
        found = {
            stored: ComponentStatus(kind, stored in registry.by_stored)
            for _, stored, kind, _ in session.components()
        }
        for stored, backlog, held, reason in session.backlogs():
            each = found[stored]
            each.backlog, each.waiting_for_code, each.reason = backlog, held, reason
        for stored, timers, overdue in session.timer_counts(host.store.now() - SECOND):
            found[stored].timers, found[stored].overdue_timers = timers, overdue
        for stored, (cursor, note) in session.cursors().items():
            sources = list(registry.get(stored).sources) or None
            found[stored].lag = session.lag(cursor or [0] * host.store.partitions, sources)
            found[stored].reason = found[stored].reason or note
        for follower in host.followers:
            behavior = follower.behavior
            lag = session.lag(follower.cursor, list(behavior.sources))
            found[behavior.stored] = ComponentStatus(
                behavior.kind, True, lag=lag, reason=follower.error
            )
        runs: dict[str, dict[str, int]] = {}
        for stored, state, count in session.status_counts():
            runs.setdefault(public(stored), {})[state] = count
        letters = {public(domain): count for domain, count in session.letter_counts().items()}
    return Status({public(stored): each for stored, each in found.items()}, letters, runs)
