"""Removing the history of a run's earlier generations, after `continue_as_new`.

A run's sequences go on rising from one generation to the next, so that an id which names an event
or an attempt never has two meanings. The run's `EditionRow` says where a replay begins.
"""

from msgspec.structs import replace

from sagacity.journal import checksums
from sagacity.journal.queries import Session
from sagacity.journal.records import REMOVED, EditionRow, GenerationRow
from sagacity.journal.sql import Values

_OF_RUN = "component = $1 AND key = $2"


def begin_generation(session: Session, row: GenerationRow) -> None:
    """Make a run's replays begin at a generation, and delete the run's earlier events.

    An event that a subscriber has yet to read stays, and a later call deletes it. The outcomes of
    the run's commands stay without their payloads, so that a repeated id is still recognised.
    """
    sql, run, first = session.sql, (row.component, row.key), row.first_sequence
    sql.put([EditionRow(row.key, row.component, row.generation, None, first)])
    sql.run(f"DELETE FROM snapshots WHERE {_OF_RUN} AND next_sequence <= $3", [*run, first])

    earlier = f"stored_events WHERE {_OF_RUN} AND sequence >= 0 AND sequence < $3"
    cursors = [at for name, at in session.cursors().items() if name not in row.other_subscribers]
    read = [
        (sequence, cause)
        for sequence, cause, part, position in sql.fetch(
            tuple[int, str, int, int],
            f"SELECT sequence, causation_id, part, position FROM {earlier}",
            [*run, first],
        )
        if all(cursor and cursor[part] >= position for cursor in cursors)
    ]
    if not read:
        return
    found = session.final_outcomes([*{(cause, *run) for _, cause in read}])
    sql.run(f"DELETE FROM {earlier}", [*run, max(read)[0] + 1])
    if found:
        names = Values("id text, component text, key text", [(each.id, *run) for each in found])
        is_listed = sql.listed("outcomes", "id, component, key")
        sql.run(f"DELETE FROM outcomes WHERE {is_listed}", values=names)
    kept = [
        replace(each, payload=REMOVED, metadata=None, checksum=None)
        for each in found
        if each.type not in row.own_signals
    ]
    for each in kept:
        each.checksum = checksums.of_outcome(each)
    sql.add(kept)
