"""Retires a component that the code no longer has, by deleting its pending work from the store."""

from dataclasses import dataclass

from sagacity.components.registry import Registry
from sagacity.errors import UsageError
from sagacity.journal.reports import Reports
from sagacity.journal.store import Store


@dataclass(frozen=True)
class Retired:
    """How much pending work a component had when it was retired."""

    messages: int
    timers: int
    dead_letters: int
    open_runs: int
    """The workflow's unfinished runs. They stay in the store, but never continue."""


def retire(store: Store, registry: Registry, name: str, force: bool) -> Retired:
    """Delete the pending work of the component `name`, and return how much there was.

    Unless `force` is set, refuse if work would be lost.
    """
    with store.transaction() as tx:
        known = {row.name: row for row in tx.session.components()}
        if name not in known:
            raise LookupError(f"the store has no component {name!r}")
        stored, kind = known[name].stored_name, known[name].kind
        if stored in registry.by_stored:
            raise UsageError(f"{name} is among this runtime's components; remove it first")
        names = [stored, f"{stored}/steps"] if kind == "workflow" else [stored]
        messages, timers, dead_letters, open_runs = Reports(tx.session).work_of(names)
        dropped = Retired(messages, timers, dead_letters, open_runs)
        # Nothing is lost with these kinds: a projector's messages are copies of events, and the
        # timers of a cron or retention component only wake that component.
        if not (
            force or kind in ("projector", "cron", "retention") or dropped == Retired(0, 0, 0, 0)
        ):
            raise UsageError(
                f"{name} has work that would be lost: {dropped.messages:,} messages, "
                f"{dropped.timers:,} timers, {dropped.dead_letters:,} dead letters and "
                f"{dropped.open_runs:,} open runs. Let its code finish that, or pass force=True"
            )
        tx.retire([*names, f"{stored}/expiry"] if kind == "workflow" else names)
    return dropped
