"""`sagacity verify` tests every checksum in the store, and names each row that fails."""

from contextlib import closing

import pytest

from sagacity import Config, Rejected, Runtime, Schedule, handles
from sagacity.journal import sql
from sagacity.journal.opening import open_store
from tests.cli.conftest import on_sqlite
from tests.cli.test_replaying import tamper
from tests.logbook import PATIENCE, QUICKLY, Fault, Write, eventually, logbook, refuse


class Later(Write):
    pass


class Diary(logbook(broken=Fault(), no=refuse), domain="diary", retry=QUICKLY):
    @handles
    def later(self, command: Later) -> Schedule:
        return Schedule("later", Write(command.text), after=3600)


Other = logbook("other")
COMPONENTS = [Diary, Other]
VERIFY = "verify", f"--app={__name__}:COMPONENTS"
OTHER_BODY = "body = substr(body, 1, length(body) - 1)"

DAMAGE = [
    ("stored_events", "event", "at = at + 1", "event 0"),
    ("stored_events", "command", "command_issuer = 'x'", "the command of event 0"),
    ("stored_events", "count", "command_events = NULL", "a row"),
    ("outcomes", "refused", "code = 'other'", "the outcome of a command"),
    ("inbox", "queued", OTHER_BODY, "a queued message"),
    ("timers", "timer", OTHER_BODY, "a timer"),
    ("letters", "letter", OTHER_BODY, "a dead letter"),
    ("snapshots", "snapshot", "fingerprint = 'other'", "the snapshot"),
]


def has_snapshot(store):
    with closing(open_store(store)) as opened, opened.read() as session:
        return session.sql.fetch(int, "SELECT 1 FROM snapshots")


@pytest.fixture(autouse=True)
def rows_of_every_kind(store):
    with Runtime(COMPONENTS, store=store, config=Config(snapshot_every=2)) as runtime:
        for root in "event", "command", "count", "snapshot", "snapshot":
            runtime.ref(Diary, root).ask(Write("x" * 10_000))
        with pytest.raises(Rejected):
            runtime.ref(Diary, "refused").ask(Write("no"), command_id="c1", metadata={"a": "b"})
        runtime.ref(Diary, "timer").ask(Later("x"))
        runtime.ref(Diary, "letter").tell(Write("broken"))
        runtime.drain(PATIENCE)
        eventually(lambda: has_snapshot(store))
    with Runtime(COMPONENTS, store=store, background=False) as runtime:
        runtime.ref(Diary, "queued").tell(Write("x"))


def test_each_damaged_row_of_each_table_is_named(sagacity, store, monkeypatch):
    monkeypatch.setattr(sql, "PAGE_ROWS", 2)
    assert sagacity.json(*VERIFY)[0]["damaged_rows"] == 0
    for table, root, change, _ in DAMAGE:
        tamper(store, f"UPDATE {table} SET {change} WHERE key = '{root}'")

    *found, totals = sagacity.json(*VERIFY, status=1)

    assert [(e["table"], e["root"], e["problem"].partition(" does not")[0]) for e in found] == [
        (table, root, what) for table, root, _, what in DAMAGE
    ]
    assert found[3]["row"] == {"id": "c1", "component": "diary", "key": "refused"}
    assert (totals["damaged_rows"], totals["problems"]) == (len(DAMAGE), len(DAMAGE))
    assert "(outcomes: id=c1, component=diary, key=refused)" in sagacity("verify", status=1).stdout
    assert sagacity.json(*VERIFY, "--domain=other")[0]["problems"] == 0


@on_sqlite
def test_a_row_whose_text_has_turned_into_bytes_is_named(sagacity, store):
    tamper(store, "UPDATE outcomes SET id = CAST(id AS BLOB) WHERE key = 'refused'")
    tamper(store, "UPDATE stored_events SET trace = x'ff' WHERE position = 1")

    *found, _ = sagacity.json(*VERIFY, status=1)

    assert [each["row"] for each in found] == [
        {"position": 1},
        {"id": "c1", "component": "diary", "key": "refused"},
    ]


def test_rows_that_were_erased_or_rewritten_are_not_damaged(sagacity, store):
    with Runtime(COMPONENTS, store=store, background=False) as runtime:
        runtime.rewrite(Diary, "snapshot", lambda event: type(event)("y"), reason="a request")
        for root in "event", "refused", "letter":
            runtime.erase(Diary, root, reason="a request", force=True)

    assert sagacity.json(*VERIFY)[0]["problems"] == 0
