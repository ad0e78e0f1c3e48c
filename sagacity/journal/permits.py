"""The SQL that keeps a limit's permits.

A job's permit is WAITING in the queue, then GRANTED, then RUNNING once the job begins. It is SPENT
once the job ends, and is kept while it still counts against the limit's rate. A granted permit that
is not used in time becomes LAPSED.
"""

from collections.abc import Sequence

from msgspec import Struct

from sagacity.journal.records import GRANTED, LAPSED, RUNNING, SPENT, WAITING, PermitRow
from sagacity.journal.sql import Values, columns_of, names
from sagacity.journal.writes import Transaction
from sagacity.model import Address

_KEY = "component, key, job_component, job_key"
_OF_KEY = "component = $1 AND key = $2"


class Usage(Struct):
    """How much of one key of a limit is being used."""

    in_use: int
    """How many permits are granted or running."""
    counted: int
    """How many permits count against the rate: those granted, and those begun within its period."""
    first_start: int | None
    """When the first job began that is still within the rate's period."""
    first_grant: int | None
    """When the oldest permit was granted whose job has not yet begun."""


class Permits:
    """The permits of one key of a limit. The transaction must hold that key's partition lock."""

    def __init__(self, tx: Transaction, address: Address, part: int) -> None:
        self._sql, self._address, self._part = tx.session.sql, address, part
        self._now = tx.now
        tx.wrote = True

    def add(self, jobs: Sequence[Address]) -> None:
        """Add jobs to the end of the queue. A job that already has a row keeps it unchanged."""
        if jobs:
            last = f"SELECT place FROM permits WHERE {_OF_KEY} AND state = '{WAITING}'"
            highest = self._sql.fetch(int, f"{last} ORDER BY place DESC LIMIT 1", self._address)
            rows = [
                PermitRow(*self._address, *job, self._part, WAITING, queue_position, self._now)
                for queue_position, job in enumerate(dict.fromkeys(jobs), sum(highest) + 1)
            ]
            columns = names(columns_of(PermitRow))
            insert = f"INSERT INTO permits ({columns}) SELECT {columns} FROM v WHERE true"
            self._sql.run(f"{insert} ON CONFLICT DO NOTHING", values=Values.of(rows))

    def grant(self, jobs: Sequence[Address]) -> None:
        self._change(f"UPDATE permits SET state = '{GRANTED}', since = $1", jobs, self._now)

    def begin(self, jobs: Sequence[Address]) -> None:
        self._begun(RUNNING, jobs)

    def end(self, jobs: Sequence[Address]) -> None:
        self._begun(SPENT, jobs)

    def _begun(self, state: str, jobs: Sequence[Address]) -> None:
        since = f"CASE WHEN state IN ('{RUNNING}', '{SPENT}') THEN since ELSE $1 END"
        self._change(f"UPDATE permits SET state = '{state}', since = {since}", jobs, self._now)

    def drop(self, jobs: Sequence[Address]) -> None:
        self._change("DELETE FROM permits", jobs)

    def _change(self, statement: str, jobs: Sequence[Address], *params: int) -> None:
        if jobs:
            columns = ", ".join(f"{name} text" for name in _KEY.split(", "))
            rows = Values(columns, [(*self._address, *job) for job in jobs])
            self._sql.run(f"{statement} WHERE {self._sql.listed('permits', _KEY)}", params, rows)

    def expire(self, begun_by: int) -> None:
        """Delete the spent permits whose jobs began by `begun_by`, and so no longer count.

        This covers all the limit's keys in the partition, because a key may never be used again.
        """
        of_limit = f"component = $1 AND part = $2 AND state = '{SPENT}'"
        params = self._address.component, self._part, begun_by
        self._sql.run(f"DELETE FROM permits WHERE {of_limit} AND since <= $3", params)

    def lapse(self, granted_by: int) -> None:
        """Take back the permits that were granted by `granted_by` and are still unused."""
        unused = f"{_OF_KEY} AND state = '{GRANTED}' AND since <= $3"
        params = *self._address, granted_by
        self._sql.run(f"UPDATE permits SET state = '{LAPSED}' WHERE {unused}", params)

    def usage(self, begun_after: int) -> Usage:
        is_granted = f"state = '{GRANTED}'"
        return self._sql.fetch(
            Usage,
            f"SELECT count(CASE WHEN state <> '{SPENT}' THEN 1 END), "
            f"count(CASE WHEN {is_granted} OR since > $3 THEN 1 END), "
            f"min(CASE WHEN NOT {is_granted} AND since > $3 THEN since END), "
            f"min(CASE WHEN {is_granted} THEN since END) "
            f"FROM permits WHERE {_OF_KEY} AND state IN ('{GRANTED}', '{RUNNING}', '{SPENT}')",
            [*self._address, begun_after],
        )[0]

    def longest_waiting(self, count: int) -> list[Address]:
        """Return the first `count` jobs in the queue.

        A component that has let a permit lapse is skipped until it has given that permit back.
        """
        absent = f"SELECT job_component FROM permits WHERE {_OF_KEY} AND state = '{LAPSED}'"
        jobs = self._sql.fetch(
            tuple[str, str],
            f"SELECT job_component, job_key FROM permits WHERE {_OF_KEY} AND state = '{WAITING}' "
            f"AND job_component NOT IN ({absent}) ORDER BY place LIMIT $3",
            [*self._address, count],
        )
        return list(map(Address._make, jobs))
