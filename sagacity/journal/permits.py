"""The permits of one key of a limit. Only the holder of that key's lock uses this."""

from collections.abc import Sequence

from sagacity.journal.records import RUNNING, SPENT, WAITING, PermitRow
from sagacity.journal.sql import Values
from sagacity.journal.writes import Transaction
from sagacity.model import Address

_KEY = "component, key, job_component, job_key"
_OF_KEY = "component = $1 AND key = $2"


class Permits:
    def __init__(self, tx: Transaction, address: Address, part: int) -> None:
        self._sql, self._address, self._part = tx.session.sql, address, part
        self._now = tx.now
        tx.wrote = True

    def add(self, jobs: Sequence[Address]) -> None:
        """They wait, behind those that do already."""
        if jobs:
            last = f"SELECT place FROM permits WHERE {_OF_KEY} AND state = '{WAITING}'"
            places = self._sql.fetch(int, f"{last} ORDER BY place DESC LIMIT 1", self._address)
            numbered = enumerate(jobs, sum(places) + 1)
            self._sql.put(
                [PermitRow(*self._address, *job, self._part, WAITING, n) for n, job in numbered]
            )

    def note_starts(self, jobs: Sequence[Address], free_at: int) -> None:
        self._change("UPDATE permits SET free_at = coalesce(free_at, $1)", jobs, free_at)

    def end(self, jobs: Sequence[Address]) -> None:
        """Also drop those that no longer count, of any key: one may never be used again."""
        self._change(f"UPDATE permits SET state = '{SPENT}'", jobs)
        self._sql.run(
            f"DELETE FROM permits WHERE part = $1 AND state = '{SPENT}' AND free_at <= $2",
            [self._part, self._now],
        )

    def grant(self, jobs: Sequence[Address]) -> None:
        self._change(f"UPDATE permits SET state = '{RUNNING}'", jobs)

    def drop(self, jobs: Sequence[Address]) -> None:
        self._change("DELETE FROM permits", jobs)

    def _change(self, statement: str, jobs: Sequence[Address], *params: int) -> None:
        if jobs:
            columns = ", ".join(f"{name} text" for name in _KEY.split(", "))
            rows = Values(columns, [(*self._address, *job) for job in jobs])
            self._sql.run(f"{statement} WHERE {self._sql.listed('permits', _KEY)}", params, rows)

    def usage(self) -> tuple[int, int, int]:
        """How many are running, how many count against a rate, and when the first ceases to."""
        counts = "free_at IS NULL OR free_at > $3"
        return self._sql.fetch(
            tuple[int, int, int],
            f"SELECT count(CASE WHEN state = '{RUNNING}' THEN 1 END), "
            f"count(CASE WHEN {counts} THEN 1 END), "
            f"coalesce(min(CASE WHEN {counts} THEN free_at END), 0) "
            f"FROM permits WHERE {_OF_KEY} AND state IN ('{RUNNING}', '{SPENT}')",
            [*self._address, self._now],
        )[0]

    def longest_waiting(self, count: int) -> list[Address]:
        return self._sql.fetch(
            tuple[str, str],
            f"SELECT job_component, job_key FROM permits WHERE {_OF_KEY} AND state = '{WAITING}' "
            "ORDER BY place LIMIT $3",
            [*self._address, count],
        )
