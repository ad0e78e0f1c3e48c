"""The behaviour that the SQLite and PostgreSQL stores share."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

from sagacity.errors import StoreUnavailable, WriteRefused
from sagacity.journal.opening import open_store
from sagacity.journal.records import ACCEPTED, Changes, Outcome, StatusRow
from sagacity.journal.reports import Reports
from tests.journal.rows import append, events, follow, queued, timer, write

AWKWARD = [
    "NULL",
    "null",
    'a"b',
    "a\\b",
    "{x,y}",
    " pad ",
    "?",
    "$1",
    "%s",
    "'; --",
    "\n\x01",
    "é🂡",
]


@pytest.fixture
def opened(store):
    with closing(open_store(store)) as opened:
        yield opened


def test_a_commit_is_seen_by_others_and_not_before(store, opened):
    with closing(open_store(store, create=False)) as other:
        with opened.transaction() as tx:
            tx.write(events(opened, "a", 0, 1))
            assert tx.session.histories([("log", "a", 0, 9, 99)])
            assert follow(other)[0] == []
        assert [(event.position, event.sequence) for event in follow(other)[0]] == [(1, 0), (2, 1)]


@pytest.mark.parametrize("count", [63, 64, 65, 1_300])
def test_any_number_of_rows_is_written_whole_and_in_order(opened, count):
    with opened.transaction() as tx:
        tx.write(changes := events(opened, "a", *range(count), payload=b"\x00\xff"))

    assert follow(opened, limit=500)[0] == changes.events
    assert [event.position for event in changes.events] == list(range(1, count + 1))


def test_an_exception_rolls_back_and_only_writes_raise_the_versions(opened):
    def versions():
        with opened.read() as session:
            return session.heads().versions

    def fail():
        with opened.transaction() as tx:
            tx.write(events(opened, "a", 0))
            tx.session.heads()
            raise KeyError

    before = versions()
    with pytest.raises(KeyError):
        fail()
    with opened.transaction():
        pass
    assert (versions(), follow(opened)[0]) == (before, [])
    append(opened, "a", 0)
    part = opened.partition("log", "a")
    assert versions()[part] > before[part]


def test_a_second_event_at_one_sequence_is_refused_and_its_turn_can_be_told(opened):
    append(opened, "a", 0)
    with pytest.raises(WriteRefused):
        append(opened, "a", 0)
    changes = events(opened, "a", 0)
    changes.events += events(opened, "b", 0).events
    with opened.transaction() as tx:
        assert list(tx.refused(changes)) == [("log", "a", "m")]
    assert [event.key for event in follow(opened)[0]] == ["a"]


def test_text_and_bytes_come_back_as_they_went_in_and_keys_sort_bytewise(opened):
    blob = bytes(range(256))
    for keys in (AWKWARD, ["NULL", "null", "{x,y}", " pad "], ["B", "a", "_"]):
        rows = [Outcome(k, "log", k, "T", blob, k, None, 2**62, ACCEPTED, 0, 0, k) for k in keys]
        for row in rows:
            row.id += str(len(keys))
        write(opened, outcomes=rows, rows=[StatusRow(key, "log", "new") for key in keys])
        with opened.read() as session:
            found = session.outcomes([(row.id, "log", row.key) for row in rows])
        assert sorted(found, key=repr) == sorted(rows, key=repr)
    with opened.read() as session:
        statuses = Reports(session).statuses
        listed = [row.key for row in statuses(None, None, None, 100)]
        assert listed == sorted([*AWKWARD, "B", "a", "_"], key=str.encode)
        assert all(statuses(key, None, None, 9)[0].key == key for key in AWKWARD)


def test_a_history_is_in_order_within_its_span_and_has_no_notices(opened):
    for sequence in (0, 1, None, 2, 3):
        append(opened, "a", sequence, payload=bytes([sequence or 0]))
    with opened.read() as session:
        (history,) = session.histories([("log", "a", 1, 3, 99), ("log", "unknown", 0, 9, 99)])
    assert (history.span, history.last, history.checked) == (0, 3, 2)
    assert (history.types, history.payloads) == ("Written,Written", b"\1\2")


@pytest.mark.parametrize("limit", [1, 7, 1000])
def test_the_feed_gives_each_event_once_in_the_order_of_commits(opened, limit):
    chance, expected, found, cursor = random.Random(limit), [], [], None
    for sequence in range(40):
        key, component = str(chance.randrange(12)), chance.choice(["log", "log", "other"])
        append(opened, key, sequence, None, component=component)
        expected += [(key, sequence)] * (component == "log")
        if chance.random() < 0.15 or sequence == 39:
            page, cursor = follow(opened, cursor, limit)
            found += page
    assert [(event.key, event.sequence) for event in found] == expected


def test_the_feed_stops_at_the_heads_that_it_is_given(opened):
    append(opened, "a", 0)
    with opened.read() as session:
        heads = session.heads().positions
        append(opened, "a", 1)
        append(opened, "b", 0)
        page, cursor = session.feed([0] * opened.partitions, heads, ["log"], 100)
    assert (len(page), cursor) == (1, heads)


def test_a_page_of_large_events_is_cut_short_and_the_rest_follow(opened):
    append(opened, "a", *range(11), payload=b"x" * 2**20)
    with opened.read() as session:
        page, cursor = session.feed([0] * opened.partitions, session.heads().positions, ["log"], 99)
    assert len(page) < 11
    page += follow(opened, cursor)[0]
    assert [(e.sequence, len(e.payload)) for e in page] == [(n, 2**20) for n in range(11)]


def test_lanes_keep_their_order_and_only_due_messages_are_offered(opened):
    rows = [queued(opened, "a", b"1", 5), queued(opened, "b", b"2", 50)]
    write(opened, queued=[*rows, queued(opened, "a", b"3", None), queued(opened, "a", b"4", None)])
    queues = [("log", part) for part in range(opened.partitions)]
    with opened.read() as session:
        assert session.heads().backlog
        assert [row.key for row in session.due_messages(queues, 10, 9)] == ["a"]
        assert min(row.message for row in session.earliest(queues) if row.message) == 5
        first, other, second = session.lanes([("log", "a"), ("log", "b")], 2)
    assert [first.body, other.body, second.body] == [b"1", b"2", b"3"]
    amended = [replace(second, due=7, owner="me", body=b"")]
    write(opened, consumed=[first.id], quieted=[other.id], amended=amended)
    with opened.read() as session:
        assert [row.id for row in session.due_messages(queues, 99, 9)] == [second.id]
        lane = session.lanes([("log", "a")], 9)
    assert [(row.body, row.owner) for row in lane] == [(b"3", "me"), (b"4", None)]


def test_a_timer_is_replaced_and_cancelled_by_its_name(opened):
    part = opened.partition("log", "a")
    for name in "xyz":
        write(opened, timers=timer(opened, "a", name, 5, b"old"))
    write(opened, timers={**timer(opened, "a", "x", 9, b"new"), ("log", "a", "y"): None})
    with opened.read() as session:
        due = session.due_timers([("log", part)], 10, 9)
    assert [(row.id, row.body) for row in due] == [("z5", b"old"), ("x9", b"new")]


def test_openers_of_an_empty_store_all_succeed_and_then_write_one_at_a_time(store):
    together = threading.Barrier(4)

    def count_up(_):
        together.wait()
        with closing(open_store(store)) as opened:
            for _ in range(15):
                while True:
                    with opened.transaction([opened.partition("log", "a")]) as tx:
                        if tx.parts:
                            history = tx.session.histories([("log", "a", 0, 999, 99)])
                            tx.write(events(opened, "a", history[0].last + 1 if history else 0))
                            break

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(4)))
    with closing(open_store(store)) as opened:
        assert [event.sequence for event in follow(opened)[0]] == list(range(60))


def test_the_clock_tells_the_time_in_microseconds(opened):
    with opened.transaction() as tx:
        tx.write(Changes())
    assert tx.now <= opened.now() == pytest.approx(time.time() * 1e6, abs=60e6)


def test_a_store_that_must_exist_is_not_created(store):
    for _ in range(2):
        with pytest.raises(StoreUnavailable, match="there is no store at"):
            open_store(store, create=False)
