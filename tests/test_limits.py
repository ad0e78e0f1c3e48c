"""The stated limits, and stores that are full, read-only, cut short or damaged."""

import os
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pytest

from sagacity import (
    Aggregate,
    CorruptRecord,
    DeadLettered,
    LimitExceeded,
    OutcomeUnknown,
    StoreUnavailable,
    applies,
    handles,
    limits,
)
from tests.logbook import PATIENCE, Write, answers, copier, logbook, run_script, running

Log = logbook()


@dataclass(frozen=True)
class Put:
    value: Any
    events: int = 1
    last_bytes: int = 0


@dataclass(frozen=True)
class Kept:
    value: Any


class Box(Aggregate, domain="box"):
    """An aggregate that records as many events, of such sizes, as a command asks for."""

    count: int = 0

    @handles
    def put(self, command: Put):
        yield from (Kept(command.value) for _ in range(command.events))
        if command.last_bytes:
            yield Kept(b"x" * command.last_bytes)

    @applies
    def kept(self, event: Kept) -> None:
        self.count += 1


@pytest.fixture
def runtime():
    with running(":memory:", Box) as runtime:
        yield runtime


@pytest.fixture
def path(tmp_path):
    """A SQLite store in which the logbooks a and b have three lines each."""
    with running(tmp_path / "store.db", Log) as runtime:
        answers([runtime.ref(Log, r).ask(Write(t), block=False) for r in "ab" for t in "xyz"])
    return tmp_path / "store.db"


def assert_nothing_stored(runtime):
    assert list(runtime.events()) == runtime.dead_letters.list() == []
    assert runtime.status().components["box"].backlog == 0


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_values_up_to_the_limits_are_kept(store):
    id = "é" * (limits.ID_BYTES // 2)
    values = [b"x" * (limits.PAYLOAD_BYTES - 100), nested(limits.NESTING)]
    with running(store, Box) as runtime:
        box = runtime.ref(Box, id)
        for value in values:
            box.tell(Put(value), correlation_id=id)
        box.ask(Put(0, events=limits.OUTPUTS_PER_TURN), command_id=id)
        assert [event.data.value for event in runtime.events(correlation_id=id)] == values
        assert box.state().count == limits.OUTPUTS_PER_TURN + 2


def test_a_command_that_is_too_large_or_too_deep_is_refused_at_the_call(runtime):
    loop = []
    loop.append(loop)
    box = runtime.ref(Box, "a")
    for send in box.ask, box.tell:
        with pytest.raises(LimitExceeded, match=r"Put takes .* the limit is 1,048,576"):
            send(Put(b"x" * limits.PAYLOAD_BYTES), block=False)
        for value in nested(limits.NESTING + 1), nested(600), nested(5_000), loop:
            with pytest.raises(LimitExceeded, match="more than 64 levels deep"):
                send(Put(value), block=False)
    assert_nothing_stored(runtime)


@pytest.mark.parametrize(
    ("id", "error", "complaint"),
    [
        ("é" * 257, LimitExceeded, "514 bytes long; the limit is 512"),
        ("", ValueError, "must not be empty"),
        ("a\0b", ValueError, "NUL"),
        ("\ud800", ValueError, "lone surrogate"),
        (True, TypeError, "must be a str, an int or a UUID, not bool"),
    ],
    ids=["long", "empty", "nul", "surrogate", "bool"],
)
def test_a_bad_id_is_refused_at_the_call(runtime, id, error, complaint):
    with pytest.raises(error, match=f"root.*{complaint}"):
        runtime.ref(Box, id)
    for option in "command_id", "correlation_id":
        with pytest.raises(error, match=f"{option}.*{complaint}"):
            runtime.ref(Box, "a").ask(Put(0), block=False, **{option: id})
    assert_nothing_stored(runtime)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (Put(0, events=limits.OUTPUTS_PER_TURN + 1), "10,000 outputs"),
        (Put(0, events=10**15), "10,000 outputs"),
        (Put(0, last_bytes=limits.PAYLOAD_BYTES), "Kept takes"),
    ],
)
def test_a_turn_past_a_limit_is_refused_whole(runtime, command, complaint):
    box = runtime.ref(Box, "a")
    for _ in range(2):
        with pytest.raises(LimitExceeded, match=complaint):
            box.ask(command, command_id="1")
    assert_nothing_stored(runtime)
    assert box.ask(Put(0)).next_sequence == 1


def test_a_full_disk_is_named_and_writing_resumes_when_there_is_room(path):
    def allow_pages(count):
        with runtime._store.transaction() as tx:
            tx.session.sql.driver.pragma("max_page_count", count)

    with running(path, Log, outage_wait=0.03) as runtime:
        log, command = runtime.ref(Log, "a"), Write("x" * 100_000)
        allow_pages(1)
        with pytest.raises((StoreUnavailable, OutcomeUnknown), match="the disk is full"):
            log.ask(command, command_id="1")
        assert log.state().next_sequence == 3
        allow_pages(10**6)
        assert log.ask(command, command_id="1").next_sequence == 4
        assert runtime.dead_letters.list() == []


def test_writes_that_the_system_cuts_short_lose_nothing_acknowledged(path):
    program = """
        import resource
        Log = logbook()
        log = running(sys.argv[1], Log, outage_wait=0.03).ref(Log, "a")
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        try:
            while True:
                acknowledged = log.ask(Write("x" * 10_000)).next_sequence
        except (StoreUnavailable, OutcomeUnknown):
            print(acknowledged, flush=True)
        os._exit(0)
    """
    result = run_script(program, path)
    with running(path, Log) as runtime:
        assert runtime.ref(Log, "a").state().next_sequence == int(result.stdout) > 3


def test_a_read_only_folder_or_file_is_named_at_open():
    program = """
        Log = logbook()
        running(":memory:", Log).close()  # Imports all that another user may be unable to read.
        if os.getuid() == 0:
            os.chown(sys.argv[1], 65534, 65534)
            os.setuid(65534)
        os.chdir(sys.argv[1])
        running("old.db", Log).close()
        def attempt(name):
            try:
                running(name, Log).close()
            except StoreUnavailable as error:
                print(error)
        os.chmod(".", 0o500)
        attempt("new.db")
        attempt("old.db")
        os.chmod(".", 0o700)
        os.chmod("old.db", 0o400)
        attempt("old.db")
        os.chmod("old.db", 0o600)
        attempt("old.db")
    """
    with tempfile.TemporaryDirectory() as folder:  # Other users cannot enter pytest's folders.
        result = run_script(program, folder)
        errors = result.stdout.splitlines()
        assert len(errors) == 3, result.stdout + result.stderr
        assert all(os.path.realpath(folder) in error for error in errors)
        assert all("must be writable" in error for error in errors), errors


@pytest.mark.parametrize("kept", [0.0005, 0.5, 0.99])
def test_a_store_that_was_cut_short_is_refused_untouched(path, kept):
    content = path.read_bytes()
    path.write_bytes(cut := content[: int(len(content) * kept)])
    with pytest.raises(StoreUnavailable, match=r"cut short|not a Sagacity store"):
        running(path, Log)
    assert path.read_bytes() == cut


def damage(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        assert connection.execute(sql).rowcount


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE stored_events SET payload = x'c1'",
        "UPDATE stored_events SET payload = x''",
        "UPDATE stored_events SET payload = substr(payload, 1, 9)",
        "UPDATE stored_events SET payload = x'01'",
        "DELETE FROM stored_events",
    ],
)
def test_a_corrupt_event_stops_only_its_own_aggregate(path, change):
    damage(path, f"{change} WHERE key = 'a' AND sequence = 1")
    with running(path, Log, outage_wait=0.1, close_timeout=0.1) as runtime:
        a, b = (runtime.ref(Log, root).ask(Write("more"), block=False) for root in "ab")
        assert b.get().next_sequence == 4
        with pytest.raises(DeadLettered, match="CorruptRecord"):
            a.get()
        with pytest.raises(CorruptRecord):
            runtime.ref(Log, "a").state()
        assert len(list(runtime.events(root="b"))) == 4


def test_a_type_that_is_not_text_stops_only_its_own_aggregate(path):
    damage(
        path, "UPDATE stored_events SET type = CAST(x'ff' AS TEXT) WHERE key = 'a' AND sequence = 1"
    )
    with running(path, Log, outage_wait=0.1, close_timeout=0.1) as runtime:
        a, b = (runtime.ref(Log, root).ask(Write("more"), block=False) for root in "ab")
        assert b.get().next_sequence == 4
        with pytest.raises((DeadLettered, OutcomeUnknown)):
            a.get()
        assert len(list(runtime.events())) == 7


def test_a_corrupt_event_is_listed_as_such_and_holds_only_its_own_lane_of_a_saga(path):
    Copy = logbook("copy")
    components = Log, Copy, copier(Log, Copy)
    with running(path, *components, background=False) as script:
        for root in "ab":
            script.ref(Log, root).ask(Write("new"))
    damage(path, "UPDATE stored_events SET payload = x'c1' WHERE key = 'a' AND sequence = 3")
    with running(path, *components) as runtime:
        runtime.drain(PATIENCE)
        assert "unreadable" in list(runtime.events(root="a"))[3].data
        assert [letter.root for letter in runtime.dead_letters.list()] == ["a"]
        assert runtime.ref(Copy, "b").state().lines == ["new"]


def test_a_corrupt_snapshot_is_replaced_by_a_replay(path):
    with running(path, Log, snapshot_every=1) as runtime:
        runtime.ref(Log, "a").ask(Write("!"))
    damage(path, "UPDATE snapshots SET state = x'c1'")
    with running(path, Log) as runtime:
        assert runtime.ref(Log, "a").state().lines == list("xyz!")


def test_a_corrupt_stored_message_is_a_dead_letter_and_its_lane_goes_on(path):
    with running(path, Log, background=False) as script:
        script.ref(Log, "a").tell(Write("lost"))
    damage(path, "UPDATE inbox SET body = x'c1'")
    with running(path, Log) as runtime:
        assert runtime.ref(Log, "a").ask(Write("next")).next_sequence == 4
        [letter] = runtime.dead_letters.list()
        assert "damaged" in letter.error
        assert runtime.dead_letters.discard(letter.id) == 1
        runtime.drain(PATIENCE)
        assert runtime.dead_letters.list() == []
