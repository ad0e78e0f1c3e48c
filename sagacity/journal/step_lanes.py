"""Migrates the attempts that formats 1 and 2 kept as messages, in lanes of `NAME/steps`.

A run now keeps track of its own attempts. The start events of older formats name no holder and no
queue, so a run leaves such an attempt alone until it gets one of the signals that are made here.
"""

from typing import Any

from msgspec.structs import replace

from sagacity.codec.packing import pack, unpack_payload
from sagacity.errors import CorruptRecord
from sagacity.journal.records import (
    DAMAGED,
    REMOVED,
    RUNNING,
    SPENT,
    InboxRow,
    LetterRow,
    PermitRow,
    encode_message,
    readable_message,
)
from sagacity.journal.sql import Connection, Values
from sagacity.journal.store import partition_of
from sagacity.model import SIGNAL, Message

_OF_KIND = "SELECT stored_name FROM components WHERE kind = '{}'"


def return_attempts_to_runs(sql: Connection) -> None:
    """Replace each stored attempt with a signal to its run, and take every permit back."""
    steps = set(sql.fetch(str, _OF_KIND.format("steps")))
    (partitions,) = sql.fetch(int, "SELECT count(*) FROM partition_heads")
    for page in sql.pages(InboxRow):
        old = [row for row in page if row.component in steps and not _is_forgetting(row)]
        signals = filter(None, (_signal_for(row) for row in old))
        new = [
            InboxRow.of(each, partition_of(*each.address, partitions), each.at) for each in signals
        ]
        if old:
            ids = Values("id int", [(row.id,) for row in old])
            sql.run(f"DELETE FROM inbox WHERE {sql.listed('inbox', 'id')}", values=ids)
        if new:
            rows = [(row.part, row.component, row.key, row.due, row.body) for row in new]
            sql.insert("inbox", "part int, component text, key text, due int, body blob", rows)
    for letters in sql.pages(LetterRow):
        for row in (each for each in letters if each.component in steps):
            if signal := _signal_for(row):
                row.component, row.key, row.type = signal.component, signal.key, signal.type
                row.part = partition_of(*signal.address, partitions)
                row.body = encode_message(signal)
                sql.put([row])
    _take_permits_back(sql)


def _is_forgetting(row: InboxRow) -> bool:
    return readable_message(row.component, row.key, row.body).type == "ForgetSteps"


def _signal_for(row: InboxRow | LetterRow) -> Message | None:
    """Return the signal that tells a run where an attempt stands, or None if the row is no attempt.

    The attempt of a damaged row is reported as damaged, which gives its run a dead letter.
    """
    message = readable_message(row.component, row.key, row.body)
    if message.type not in ("Attempt", DAMAGED) or message.payload == REMOVED:
        return None
    run_id, _, ticket = row.key.rpartition("/")
    to_run = replace(message, component=row.component.removesuffix("/steps"), key=run_id)
    try:
        step = unpack_payload(message.payload)[1]["step"]
    except (CorruptRecord, LookupError, TypeError):
        return replace(to_run, type=DAMAGED, at=1)
    data: dict[str, Any] = {"step": step, "ticket": int(ticket)}
    type = "AttemptEnded"
    if isinstance(row, InboxRow) and row.owner:
        data |= {"ending": "lost", "error": "its process stopped", "deadline": row.deadline}
    elif isinstance(row, InboxRow) and row.discarded:
        data |= {"ending": "rejected", "error": "discarded"}
    else:
        type = "AttemptPutBack"
        data |= {"holder": "", "until": message.not_before, "why": message.note or ""}
    payload = pack((0, data))
    return replace(to_run, kind=SIGNAL, type=type, payload=payload, not_before=0, note=None)


def _take_permits_back(sql: Connection) -> None:
    """Empty the limits' lanes and queues, as each run will ask again. Past starts still count."""
    for table in ("inbox", "timers"):
        sql.run(f"DELETE FROM {table} WHERE component IN ({_OF_KIND.format('limit')})")
    starts = [row for page in sql.pages(PermitRow) for row in page if row.state in (RUNNING, SPENT)]
    sql.run("DELETE FROM permits")
    starts.sort(key=lambda row: (row.component, row.key, row.since))
    for number, row in enumerate(starts, 1):
        row.job_component, row.job_key, row.state, row.place = "", str(number), SPENT, number
    sql.add(starts)
