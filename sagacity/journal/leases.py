"""The SQL of processes' leases, and of the attempts and permits that are held under them."""

from collections.abc import Iterable, Sequence

from sagacity.journal.queries import ADDRESSES, Session
from sagacity.journal.records import HoldRow, LeaseRow
from sagacity.journal.sql import Values, placeholders, select
from sagacity.journal.writes import Transaction
from sagacity.model import SECOND, Address

_HAS_HOLDS = "(SELECT 1 FROM holds h WHERE h.holder = leases.holder LIMIT 1) IS NOT NULL"
_KEPT_IDLE = 3_600 * SECOND
"""How long after its expiry a lease with nothing under it stays in the store."""


def in_use(session: Session) -> list[LeaseRow]:
    """Return the leases under which something is held."""
    sql = f"SELECT {select(LeaseRow, 'leases')} FROM leases WHERE {_HAS_HOLDS} ORDER BY holder"
    return session.sql.fetch(LeaseRow, sql)


def existing(session: Session, holders: Sequence[str]) -> set[str]:
    """Return the ids in `holders` whose leases no other process has taken over."""
    sql = f"SELECT t.holder FROM {session.sql.joined(LeaseRow, 't.holder = v.holder')}"
    return set(session.sql.fetch(str, sql, values=Values("holder text", list(zip(holders)))))


def any_held(session: Session, components: Sequence[str]) -> bool:
    """Whether any process is running an attempt, or holds a permit, for these workflows."""
    sql = f"SELECT 1 FROM holds WHERE component IN ({placeholders(components)}) LIMIT 1"
    return bool(session.sql.fetch(int, sql, components))


def take_over(tx: Transaction, holder: str) -> list[HoldRow]:
    """Delete a lease and all that is held under it. Return the deleted holds."""
    sql, tx.wrote = tx.session.sql, True
    rows = f"SELECT {select(HoldRow, 'h')} FROM holds h WHERE holder = $1"
    holds = sql.fetch(HoldRow, f"{rows} ORDER BY component, key, ticket", [holder])
    sql.run("DELETE FROM holds WHERE holder = $1", [holder])
    sql.run("DELETE FROM leases WHERE holder = $1", [holder])
    return holds


def delete_idle(tx: Transaction, part: int) -> None:
    """Delete a partition's long-expired leases under which nothing is held."""
    test = f"part = $1 AND due < $2 AND NOT {_HAS_HOLDS}"
    tx.session.sql.run(f"DELETE FROM leases WHERE {test}", [part, tx.now - _KEPT_IDLE])


def write_holds(
    tx: Transaction, gone: Sequence[tuple[str, str, str, int]], rows: Sequence[HoldRow]
) -> None:
    """Delete the holds with the keys in `gone`, and then add `rows` or update their counts."""
    tx.wrote = True
    if gone:
        tx.delete("holds", "holder text, component text, key text, ticket int", gone)
    if rows:
        tx.session.sql.put(rows, "attempts = excluded.attempts, beating = excluded.beating")


def holds_of(session: Session, runs: Sequence[Address]) -> list[HoldRow]:
    """Return the holds of these runs' attempts, under any lease."""
    test = "ticket = 0 AND (component, key) IN (SELECT component, key FROM v)"
    sql = f"SELECT {select(HoldRow, 'h')} FROM holds h WHERE {test}"
    return session.sql.fetch(HoldRow, sql, values=Values(ADDRESSES, runs))


def write_stopped(tx: Transaction, rows: Sequence[HoldRow]) -> None:
    if rows:
        tx.wrote = True
        tx.session.sql.put(rows, "stopped = excluded.stopped")


def with_stopped(session: Session, holders: Sequence[str]) -> list[HoldRow]:
    """Return the holds under these leases in which an attempt is withdrawn."""
    holds = session.sql.joined(HoldRow, "t.holder = v.holder")
    sql = f"SELECT {select(HoldRow, 't')} FROM {holds} WHERE t.stopped IS NOT NULL"
    values = Values("holder text", list(zip(holders)))
    return session.sql.fetch(HoldRow, sql, values=values) if holders else []


def as_text(tickets: Iterable[int]) -> str | None:
    """Return tickets in the form of a hold's `stopped` and `beating`."""
    return " ".join(map(str, sorted(tickets))) or None


def tickets_in(text: str | None) -> set[int]:
    return set(map(int, (text or "").split()))


def make_for_holds(tx: Transaction, term: int) -> None:
    """Give the holds that were copied from another store leases, which nobody will renew.

    A lease covers one partition, and the copy may have other partitions than the original. So a
    holder's id is extended by the partition.
    """
    sql = tx.session.sql
    sql.run("UPDATE holds SET holder = holder || '/' || part")
    rows = "SELECT DISTINCT holder, part, $1, $2, 0 FROM holds"
    sql.run(f"INSERT INTO leases (holder, part, due, term, is_overdue) {rows}", [tx.now, term])
