"""The cost of a batch does not grow with the tables, whatever their statistics say."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from sagacity.journal.opening import open_store
from sagacity.journal.records import ACCEPTED, Changes, Outcome, SnapshotRow, StatusRow
from sagacity.model import with_generated_tag
from tests.journal.rows import events, queued, timer, write
from tests.logbook import eventually

psycopg = pytest.importorskip("psycopg")

ROWS = 2_000
MADE = with_generated_tag("0" * 32)
ROWS_READ = (
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class "
    "WHERE relnamespace = current_schema::regnamespace"
)


def grow(store, keys):
    outcomes = [
        Outcome(k, "log", k, "T", b"", correlation_id, None, 0, ACCEPTED, 0, 1)
        for k in keys
        for correlation_id in (k, "other")
    ]
    write(
        store,
        events=[events(store, key, 0).events[0] for key in keys],
        rows=[StatusRow(key, "log", "ended") for key in keys],
        outcomes=outcomes,
        queued=[queued(store, key, due=9) for key in keys],
        timers={name: row for key in keys for name, row in timer(store, key, "t", 9).items()},
    )
    story = [
        replace(events(store, f"told-{key}", 0).events[0], correlation_id=MADE) for key in keys
    ]
    for first in story[:1] if len(keys) == ROWS else ():
        first.causation_id = MADE
        began = Outcome(MADE, "log", first.key, "T", b"", MADE, None, 0, ACCEPTED, 0, 1)
        write(store, events=story, outcomes=[began], new_ids={MADE})
    write(store, rows=[SnapshotRow("log", key, 1, "f", b"s") for key in keys])


def batch(store, key):
    """Run each statement of the dispatcher, and return how many rows each read."""
    queues, changes, read = [("log", 0)], Changes(), {}
    outcome = Outcome(key, "log", key, "T", b"", key, None, 0, ACCEPTED, 0, 1)
    with store.transaction() as tx:
        session, head = tx.session, tx.heads.positions[0]
        lane = session.lanes([("log", key)], 9)
        changes.quieted = changes.consumed = [lane[0].id if lane else 0]
        changes.amended = [queued(store, key)]
        changes.timers["log", key, "t"] = None
        steps = {
            "heads": session.heads,
            "lanes": lambda: session.lanes([("log", key)], 9),
            "earliest": lambda: session.earliest(queues),
            "due": lambda: session.due_messages(queues, 10, 5),
            "due_timers": lambda: session.due_timers(queues, 10, 5),
            "timer_ids": lambda: session.timer_ids([("log", key, "t")]),
            "outcomes": lambda: session.outcomes([(key, "log", key), (MADE, "log", key)]),
            "events_of": lambda: session.events_of([outcome]),
            "snapshots": lambda: session.snapshots([("log", key, "f")]),
            "histories": lambda: session.histories([("log", key, 0, 9, 99)]),
            "feed": lambda: session.feed([head // 2], [head], ["log"], 5),
            "has_settled": lambda: session.has_settled(("log", key), ["ended"]),
            "has_in_hand": lambda: session.has_in_hand("log", 1, 5),
            "held": lambda: session.held_for_other_code(["log"], "code:1"),
            "write": lambda: tx.write(changes),
        }
        for name, step in steps.items():
            before = session.sql.fetch(int, ROWS_READ)[0]
            step()
            read[name] = session.sql.fetch(int, ROWS_READ)[0] - before
    return read


@pytest.mark.parametrize("rows_when_analyzed", [None, 0, 1])
def test_plans_made_for_tiny_tables_read_few_rows_of_large_ones(
    postgres_server, rows_when_analyzed
):
    schema = f"plans_{rows_when_analyzed}".lower()
    with closing(open_store(postgres_server.store(schema=schema, partitions=1))) as store:
        if rows_when_analyzed is not None:
            grow(store, ["first"] * rows_when_analyzed)
            names = (
                "stored_events",
                "outcomes",
                "inbox",
                "timers",
                "snapshots",
                "letters",
                "statuses",
            )
            with psycopg.connect(postgres_server.url, autocommit=True) as admin:
                admin.execute(f"VACUUM ANALYZE {', '.join(f'{schema}.{n}' for n in names)}")
        batch(store, "none")
        grow(store, [f"k{number:05}" for number in range(ROWS)])
        read = batch(store, f"k{ROWS - 1:05}")
    assert {name: rows for name, rows in read.items() if rows > 50} == {}
    assert read["due"] >= 5


def test_consumed_messages_are_swept_without_waiting_for_autovacuum(postgres_server, monkeypatch):
    monkeypatch.setattr("sagacity.journal.postgres.listener._SWEEP_AFTER_ROWS", 100)
    with closing(open_store(postgres_server.store())) as store:
        store.listen(lambda _: None, "role")
        write(store, queued=[queued(store, "a")] * 100)
        write(store, consumed=list(range(1, 101)))
        with store.read() as session:
            sql = "SELECT pg_stat_get_vacuum_count('inbox'::regclass)"
            eventually(lambda: session.sql.fetch(int, sql)[0])
