"""The SQL of the queues in which runs wait while they have attempts that cannot begin yet."""

from collections.abc import Collection, Sequence

from sagacity.journal.queries import ADDRESSES, Session
from sagacity.journal.records import QueuedRunRow
from sagacity.journal.sql import Values, select
from sagacity.journal.writes import Transaction

_QUEUES = "component text, queue text, revision int"
_SAME_QUEUE = "t.component = v.component AND t.queue = v.queue AND t.attempts > 0"


def first_runs(
    session: Session, queues: Collection[tuple[str, str, int]], most: int
) -> list[QueuedRunRow]:
    """Return up to `most` runs from the front of each queue, longest waiting first.

    A queue is given as (workflow, queue, the highest revision number of the runs to return).
    """
    match = f"{_SAME_QUEUE} AND t.revision <= v.revision"
    rows = session.sql.first_rows(QueuedRunRow, match, "t.place", most)
    sql = f"SELECT {select(QueuedRunRow, 'i')} FROM {rows} ORDER BY i.place, i.key"
    return session.sql.fetch(QueuedRunRow, sql, values=Values(_QUEUES, list(queues)))


def write(
    tx: Transaction, gone: Sequence[tuple[str, str, str]], rows: Sequence[QueuedRunRow]
) -> None:
    """Take each (workflow, run, queue) in `gone` out of its queue, and then add or update `rows`.

    A run that is in a queue already never moves back in it.
    """
    tx.wrote = True
    if gone:
        tx.delete("queued_runs", f"{ADDRESSES}, queue text", gone)
    if rows:
        is_earlier = "excluded.place < queued_runs.place"
        place = f"CASE WHEN {is_earlier} THEN excluded.place ELSE queued_runs.place END"
        latest = "attempts = excluded.attempts, note = excluded.note, revision = excluded.revision"
        tx.session.sql.put(rows, f"{latest}, place = {place}")
