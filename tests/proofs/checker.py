"""Checks the store of `market.py` by reading its tables, as docs/store-format.md describes."""

import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from types import SimpleNamespace

import apsw
import msgpack
import psycopg

from tests.proofs.market import ACCOUNTS, OPENING, PRICE, task

COLUMNS = "position", "component", "key", "sequence", "type", "payload", "correlation_id"
SIGNS = {"Deposited": 1, "Refunded": 1, "Withdrawn": -1, "MoneySent": -1}
STEPS = {"purchase": {"hold", "charge-once"}, "delivery": {"pack", "send-once"}}


def read_events(store):
    sql = f"SELECT {', '.join(COLUMNS)} FROM stored_events WHERE sequence >= 0 ORDER BY position"
    if store.startswith("postgres"):
        with psycopg.connect(store.partition("?")[0], options="-c search_path=market") as server:
            rows = server.execute(sql).fetchall()
    else:
        with closing(apsw.Connection(store)) as file:
            assert file.pragma("integrity_check") == "ok"
            rows = file.execute(sql).fetchall()
    events = [SimpleNamespace(**dict(zip(COLUMNS, row, strict=True))) for row in rows]
    for event in events:
        event.data = msgpack.unpackb(event.payload)[1]
    return events


def lines(file):
    return [line.split() for line in file.read_text().splitlines()]


def column(folder, table):
    with closing(sqlite3.connect(folder / "application.db")) as database:
        return [row[0] for row in database.execute(f"SELECT * FROM {table}")]


def check(store, folder):
    """Assert that the store is consistent, and return how many tasks and runs ended in each way."""
    events, streams, stories = read_events(store), defaultdict(list), defaultdict(list)
    for event in events:
        streams[event.component, event.key].append(event)
        stories[event.correlation_id] += [event] if event.component == "account" else []
    for stream in streams.values():
        assert [event.sequence for event in stream] == list(range(len(stream)))
    answers = dict(line for file in folder.glob("answers-*") for line in lines(file))
    assert {id for id, story in stories.items() if story} <= {*answers, "opening"}
    ends = {at: _end_of(stream) for at, stream in streams.items() if at[0] in STEPS}

    _check_money(answers, streams, stories, ends)
    _check_outside(folder, ends)
    kinds = {id: task(id)[0] for id in answers}
    transfers = {id for id in answers if kinds[id] == "transfer"}
    reviews = Counter(event.key for event in events if event.component == "reviews")
    assert reviews == Counter(transfers)
    assert {id for (id,) in lines(folder / "statements")} == transfers
    deposits = [
        Decimal(event.data["amount"]) * 100 for event in events if event.type == "Deposited"
    ]
    assert Counter(column(folder, "totals")) == Counter(deposits)
    assert set(column(folder, "gifts")) == {id for id in answers if kinds[id] == "gift"}
    bought = [id for (flow, id), end in ends.items() if (flow, end) == ("purchase", "completed")]
    assert Counter(column(folder, "bookings")) == Counter(bought)
    ticks = [datetime.fromisoformat(id.partition("/")[2]) for flow, id in streams if flow == "beat"]
    assert {(later - tick).total_seconds() for tick, later in pairwise(sorted(ticks))} == {1}
    return Counter([*kinds.values(), *(f"{flow} {end}" for (flow, _), end in ends.items())])


def _end_of(stream):
    """A run's final state. Events may follow its end: an attempt whose process was frozen reports
    late, and is then undone again."""
    ends = [event.data["state"] for event in stream if event.type == "RunEnded"]
    assert ends, f"{stream[0].key} has not ended"
    return ends[-1]


def _check_money(answers, streams, stories, ends):
    planned = dict.fromkeys(ACCOUNTS, OPENING)
    for id, answer in answers.items():
        (kind, account, other, amount), story = task(id), stories[id]
        if kind == "transfer":
            assert story[0].position == int(answer), id
            expected = ["MoneySent", "Refunded" if other == "nobody" else "Deposited"]
            planned[account] -= amount
            planned[account if other == "nobody" else other] += amount
        elif kind == "gift":
            expected = ["Deposited"]
            planned[account] += amount
        elif ends["purchase", id] == "completed":
            assert other, id
            assert ends["delivery", f"{id}+delivery"] == "completed", id
            expected = ["Withdrawn"]
            planned[account] -= PRICE
        else:
            assert ends.get(("delivery", f"{id}+delivery"), "failed") == "failed", id
            expected = ["Withdrawn", "Deposited"]
        assert [event.type for event in story] == expected, id
    for account, balance in planned.items():
        moves = streams["account", account][1:]
        assert OPENING + sum(SIGNS[e.type] * Decimal(e.data["amount"]) for e in moves) == balance


def _check_outside(folder, ends):
    calls, keys = defaultdict(list), defaultdict(set)
    for verb, run, what, key in lines(folder / "outside"):
        calls[run, what].append(verb)
        keys[run, what].add(key)
    assert {len(each) for each in keys.values()} == {1}
    for (flow, run), end in ends.items():
        assert end in ("completed", "failed"), run
        for what in STEPS[flow]:
            verbs = calls[run, what]
            assert verbs.count("do") <= 1 or not what.endswith("-once"), (run, what)
            assert set(verbs) == {"do"} if end == "completed" else verbs[-1:] != ["do"], (run, what)
