"""The SQL that keeps a limit's permits.

An attempt's permit is WAITING in the queue, then GRANTED, then RUNNING once the attempt's function
has begun. Its row is deleted when the permit comes back. A granted permit that is not used in time
becomes LAPSED.

A rate limit also keeps a SPENT row for each start that still counts against the rate. These rows
are numbered in order, so that the first and the last give their count.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from sagacity.journal.queries import Session
from sagacity.journal.records import GRANTED, LAPSED, RUNNING, SPENT, WAITING, PermitRow
from sagacity.journal.sql import Values, placeholders
from sagacity.journal.writes import Transaction
from sagacity.model import Address

_KEY = "component, key, job_component, job_key"
_OF_KEY = "component = $1 AND key = $2"
_BAND = 1 << 48
"""The number of queue positions for each priority. A higher priority has lower positions."""


def _end_of(state: str, column: str, direction: str) -> str:
    rows = f"SELECT {column} FROM permits WHERE {_OF_KEY} AND state = '{state}'"
    return f"({rows} ORDER BY place {direction} LIMIT 1)"


_USAGE = (
    f"SELECT count(*), count(CASE WHEN state = '{GRANTED}' THEN 1 END), "
    f"min(CASE WHEN state = '{GRANTED}' THEN since END), {_end_of(SPENT, 'since', 'ASC')}, "
    f"coalesce({_end_of(SPENT, 'place', 'ASC')}, 1), "
    f"coalesce({_end_of(SPENT, 'place', 'DESC')}, 0), "
    f"coalesce({_end_of(WAITING, 'place', 'DESC')}, 0), {_end_of(LAPSED, 'place', 'ASC')} "
    f"FROM permits WHERE {_OF_KEY} AND state IN ('{GRANTED}', '{RUNNING}')"
)


class Requester(NamedTuple):
    """The attempt that a permit is for: its run, and the ticket under which the run asked."""

    component: str
    key: str
    ticket: int

    def stored(self) -> tuple[str, str]:
        """The values of the columns `job_component` and `job_key`."""
        return self.component, f"{self.key}/{self.ticket}"


class Usage(Struct):
    """How much of one key of a limit is being used."""

    in_use: int
    """How many permits are granted or running."""
    granted: int
    """How many permits are granted to attempts that are not known to have begun."""
    first_grant: int | None
    """When the oldest of the `granted` permits was granted."""
    first_start: int | None
    """When the oldest start happened that still counts against the rate."""
    first_spent: int
    last_spent: int
    last_waiting: int
    """The queue position of the last waiting attempt. It is 0 only if none waits."""
    first_lapsed: int | None
    """None if no permit has lapsed."""

    @property
    def starts(self) -> int:
        """How many starts count against the rate."""
        return self.last_spent - self.first_spent + 1


class Permits:
    """The permits of one key of a limit. The transaction must hold that key's partition lock."""

    def __init__(self, tx: Transaction, address: Address, part: int) -> None:
        self._sql, self._address, self._part = tx.session.sql, address, part
        self._now = tx.now
        tx.wrote = True

    def add(self, attempts: Sequence[Requester], state: str, after: int) -> None:
        """Add the permits of attempts that have just asked, at the queue positions past `after`."""
        self._add([each.stored() for each in attempts], state, after)

    def enqueue(self, attempts: Sequence[Requester], priority: int, *, is_repeat: bool) -> None:
        """Queue attempts behind the others of their priority, or with `is_repeat` ahead of them."""
        start = -priority * _BAND
        if is_repeat:
            for each in attempts:
                self.add([each], WAITING, start)
            return
        of_priority = f"{_OF_KEY} AND state = '{WAITING}' AND place > $3 AND place < $4"
        sql = f"SELECT place FROM permits WHERE {of_priority} ORDER BY place DESC LIMIT 1"
        last = self._sql.fetch(int, sql, [*self._address, start, start + _BAND])
        self.add(attempts, WAITING, max([start + 1, *last]))

    def count_starts(self, count: int, after: int) -> None:
        """Record that `count` attempts have begun. `after` is `Usage.last_spent`."""
        self._add([("", str(after + 1 + index)) for index in range(count)], SPENT, after)

    def _add(self, names: Sequence[tuple[str, str]], state: str, after: int) -> None:
        rows = [
            PermitRow(*self._address, *name, self._part, state, place, self._now)
            for place, name in enumerate(names, after + 1)
        ]
        if rows:
            self._sql.put(rows)

    def grant(self, attempts: Sequence[Requester]) -> None:
        self._change(f"UPDATE permits SET state = '{GRANTED}', since = $1", attempts, self._now)

    def begin(self, attempts: Sequence[Requester]) -> None:
        self._change(f"UPDATE permits SET state = '{RUNNING}'", attempts)

    def drop(self, attempts: Sequence[Requester]) -> None:
        self._change("DELETE FROM permits", attempts)

    def _change(self, statement: str, attempts: Sequence[Requester], *params: int) -> None:
        if attempts:
            columns = ", ".join(f"{name} text" for name in _KEY.split(", "))
            rows = Values(columns, [(*self._address, *each.stored()) for each in attempts])
            self._sql.run(f"{statement} WHERE {self._sql.listed('permits', _KEY)}", params, rows)

    def expire(self, begun_by: int) -> None:
        """Forget the starts that happened by `begun_by`, and so no longer count against the rate.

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

    def usage(self) -> Usage:
        return self._sql.fetch(Usage, _USAGE, self._address)[0]

    def with_lapsed(self) -> list[str]:
        """The workflows that have let a permit lapse, and have not yet given it back."""
        sql = f"SELECT DISTINCT job_component FROM permits WHERE {_OF_KEY} AND state = '{LAPSED}'"
        return self._sql.fetch(str, sql, self._address)

    def longest_waiting(self, count: int, skipped: Sequence[str]) -> list[Requester]:
        """Return the first `count` attempts in the queue that are not of a `skipped` workflow."""
        others = f"AND job_component NOT IN ({placeholders(skipped, 4)})" if skipped else ""
        names = self._sql.fetch(
            tuple[str, str],
            f"SELECT job_component, job_key FROM permits WHERE {_OF_KEY} AND state = '{WAITING}' "
            f"{others} ORDER BY place LIMIT $3",
            [*self._address, count, *skipped],
        )
        parts = ((component, *name.rpartition("/")) for component, name in names)
        return [Requester(component, key, int(ticket)) for component, key, _, ticket in parts]


def waiting_for(tx: Transaction, limit: str) -> list[tuple[Address, Requester]]:
    """Return the attempts that wait for any key of a limit, each with that key's address."""
    test = f"component = $1 AND state = '{WAITING}'"
    sql = f"SELECT key, job_component, job_key FROM permits WHERE {test} ORDER BY place"
    found = []
    for key, component, name in tx.session.sql.fetch(tuple[str, str, str], sql, [limit]):
        run, _, ticket = name.rpartition("/")
        found.append((Address(limit, key), Requester(component, run, int(ticket))))
    return found


def returnable_permits(session: Session, run: Address) -> list[tuple[str, str, int]]:
    """Return the limit, the key and the ticket of each permit that a run holds or has asked for.

    The permit of a running attempt is left out, because the attempt's process gives it back. No
    index finds permits by run, so this reads the whole table.
    """
    of_run = "job_component = $1 AND substr(job_key, 1, length($2)) = $2"
    sql = f"SELECT component, key, job_key FROM permits WHERE {of_run}"
    rows = session.sql.fetch(tuple[str, str, str], sql, [run.component, f"{run.key}/"])
    running = session.sql.fetch(int, f"SELECT ticket FROM holds WHERE {_OF_KEY}", run)
    parts = ((limit, key, *name.rpartition("/")) for limit, key, name in rows)
    return [
        (limit, key, int(ticket))
        for limit, key, id, _, ticket in parts
        if id == run.key and int(ticket) not in running
    ]
