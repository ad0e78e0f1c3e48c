"""Removing the history of a run's earlier generations, after `continue_as_new`.

A cron whose runs expire trims its own history in the same way.

A run's sequences go on rising from one generation to the next, so that an id which names an event
or an attempt never has two meanings. The run's `EditionRow` says where a replay begins.
"""

import re
from collections.abc import Sequence

from sagacity.journal.queries import ADDRESSES, SAME_ADDRESS, Session
from sagacity.journal.records import EXPIRED, EditionRow, GenerationRow, ReplyRow
from sagacity.journal.sql import Values
from sagacity.model import Address, SourceEvent

_OF_RUN = "component = $1 AND key = $2"
_MOST_DELETED = 100_000
_TICK = "____-__-__T__:__:__Z"
_CHILD = "/" + "_" * 16
_CRON_RUN = re.compile(f"(.+?/){_TICK}(?:{_CHILD}){{0,2}}".replace("_", "."))
"""Matches the id of a cron's run, or of its child or grandchild. The group is the cron's prefix."""


def begin_generation(session: Session, row: GenerationRow) -> None:
    """Make a run's replays begin at a generation, and delete the run's earlier events.

    An event that a subscriber has yet to read stays, and a later call deletes it. The outcomes of
    the run's commands stay, so that a repeated id is still recognised and gets the same reply.
    """
    sql, run, first = session.sql, (row.component, row.key), row.first_sequence
    sql.put([EditionRow(row.key, row.component, row.generation, None, first)])
    sql.run(f"DELETE FROM snapshots WHERE {_OF_RUN} AND next_sequence <= $3", [*run, first])
    if row.replies:  # An ask's first reply is its only reply.
        replies = [ReplyRow(*run, id, reply) for id, reply in row.replies.items()]
        sql.put(replies, "reply = past_replies.reply")
    if row.tombstones:
        _delete_tombstones(session, *row.tombstones)

    earlier = f"stored_events WHERE {_OF_RUN} AND sequence >= 0 AND sequence < $3"
    cursors = [at for name, at in session.cursors().items() if name not in row.other_subscribers]
    read = [
        (sequence, cause)
        for sequence, cause, part, position in sql.fetch(
            tuple[int, str, int, int],
            f"SELECT sequence, causation_id, part, position FROM {earlier} "
            f"ORDER BY sequence LIMIT {_MOST_DELETED}",
            [*run, first],
        )
        if all(cursor and cursor[part] >= position for cursor in cursors)
    ]
    if not read:
        return
    found = session.final_outcomes([*{(cause, *run) for _, cause in read}])
    sql.run(f"DELETE FROM {earlier}", [*run, max(read)[0] + 1])
    _delete_outcomes(session, [(each.id, *run) for each in found])
    sql.add([each for each in found if each.type not in row.own_signals])


def _delete_tombstones(session: Session, workflow: str, prefix: str, stop: str) -> None:
    """Delete the tombstones of a cron's runs before the id `stop`, if nothing else of them is left.

    The tombstones of the runs' children are deleted too. A child that was started with an explicit
    id keeps its tombstone, because a caller might use that id again. The last run before `stop`
    keeps its tombstone until the next call, for `has_lost_its_tombstone`.
    """
    if (kept := _last_tombstone(session, prefix, prefix, stop, f"= {EXPIRED}")) is None:
        return
    has_status = "SELECT 1 FROM statuses s WHERE s.key = editions.key"
    rest = f"substr(key, {len(prefix) + 1})"
    session.sql.run(
        f"DELETE FROM editions WHERE key > $2 AND key < $3 AND edition = {EXPIRED} "
        f"AND (component = $1 AND {rest} LIKE $4 OR {rest} LIKE $5 OR {rest} LIKE $6) "
        f"AND NOT EXISTS ({has_status})",
        [workflow, prefix, kept, _TICK, _TICK + _CHILD, _TICK + 2 * _CHILD],
    )


def _last_tombstone(session: Session, prefix: str, after: str, stop: str, test: str) -> str | None:
    """Return the highest run id of a cron that has a tombstone and lies between `after` and `stop`.

    `prefix` begins each of the cron's run ids. `test` is an SQL comparison with the edition, which
    chooses the kind of tombstone: that of an expired run, or also that of an erased run.
    """
    sql = (
        f"SELECT key FROM editions WHERE key > $1 AND key < $2 AND edition {test} "
        f"AND substr(key, {len(prefix) + 1}) LIKE $3 ORDER BY key DESC LIMIT 1"
    )
    return next(iter(session.sql.fetch(str, sql, [after, stop, _TICK])), None)


def has_lost_its_tombstone(session: Session, event: SourceEvent) -> bool:
    """Whether an event is missing because its run expired, and a cron then deleted the tombstone.

    Then a later run of the cron has a tombstone, and any run with this id began after the event.
    """
    if (match := _CRON_RUN.fullmatch(event.key)) is None:
        return False
    prefix, kinds = match[1], {row.stored_name: row.kind for row in session.components()}
    if (kinds.get(prefix[:-1]), kinds.get(event.component)) != ("cron", "workflow"):
        return False
    sql = f"SELECT 1 FROM statuses WHERE {_OF_RUN} AND started <= $3"
    if session.sql.fetch(int, sql, [*event.address, event.at]):
        return False
    # ":" sorts after every digit. The later run may have been erased since it expired.
    return _last_tombstone(session, prefix, event.key, f"{prefix}:", "< 0") is not None


def _delete_outcomes(session: Session, names: Sequence[tuple[str, ...]]) -> None:
    if names:
        is_listed = session.sql.listed("outcomes", "id, component, key")
        values = Values("id text, component text, key text", names)
        session.sql.run(f"DELETE FROM outcomes WHERE {is_listed}", values=values)


def past_reply(session: Session, run: Address, ask_id: str) -> bytes:
    """Return the encoded reply that an earlier generation gave to an ask, or else nothing."""
    sql = f"SELECT reply FROM past_replies WHERE {_OF_RUN} AND id = $3"
    return session.sql.blob(sql, [*run, ask_id])


def forget_generations(session: Session, runs: Sequence[Address]) -> None:
    """Delete the replies of the earlier generations of runs that are removed."""
    sql = f"SELECT DISTINCT t.component, t.key FROM {session.sql.joined(ReplyRow, SAME_ADDRESS)}"
    for run in session.sql.fetch(tuple[str, str], sql, values=Values(ADDRESSES, runs)):
        session.sql.run(f"DELETE FROM past_replies WHERE {_OF_RUN}", run)
