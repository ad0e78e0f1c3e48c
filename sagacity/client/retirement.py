"""Dropping what the store keeps waiting for a component that the code no longer has."""

from dataclasses import dataclass

from sagacity.components.registry import Registry
from sagacity.errors import UsageError
from sagacity.journal.reports import Reports
from sagacity.journal.store import Store


@dataclass(frozen=True)
class Retired:
    """What was dropped."""

    messages: int
    timers: int
    dead_letters: int
    open_runs: int
    """These stay, but go no further."""


def retire(store: Store, registry: Registry, name: str, force: bool) -> Retired:
    with store.transaction() as tx:
        known = {row.name: row for row in tx.session.components()}
        if name not in known:
            raise LookupError(f"the store has no component {name!r}")
        stored, kind = known[name].stored_name, known[name].kind
        if stored in registry.by_stored:
            raise UsageError(f"{name} is among this runtime's components; remove it first")
        names = [stored, f"{stored}/steps"] if kind == "workflow" else [stored]
        dropped = Retired(*Reports(tx.session).work_of(names))
        # A projector's messages are copies of events, and the others' timers only wake them.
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
