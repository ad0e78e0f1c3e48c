"""The SQLite file: what else may touch it, and what is left alone."""

import os
import sqlite3
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sagacity import DeadLettered, OutcomeUnknown, Runtime, StoreUnavailable
from sagacity.journal.opening import open_store
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    answers,
    break_commits,
    copier,
    logbook,
    outage,
    run_script,
    running,
)

Log = logbook()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_commits_are_synced_to_a_write_ahead_log(path):
    with closing(open_store(path)) as store, store.transaction() as tx:
        pragma = tx.session.sql.driver.pragma
        assert (pragma("journal_mode"), pragma("synchronous"), pragma("fullfsync")) == ("wal", 2, 1)


def test_a_new_store_and_its_log_are_readable_by_their_owner_alone(path):
    umask = os.umask(0)
    try:
        with running(path, Log):
            modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    finally:
        os.umask(umask)
    assert modes == dict.fromkeys(["store.db", "store.db-wal", "store.db-shm"], 0o600)


def test_a_closed_store_is_one_file_and_leaves_no_descriptor_open(path):
    descriptors = len(os.listdir("/dev/fd"))
    with running(path, Log), running(path, Log) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
    assert list(path.parent.iterdir()) == [path]
    assert len(os.listdir("/dev/fd")) <= descriptors


def newer_store(path):
    running(path, Log).close()
    execute(path, "PRAGMA user_version = 999")


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (newer_store, "format 999, from a newer Sagacity"),
        (lambda path: execute(path, "CREATE TABLE events (id)"), "not a Sagacity store"),
        (lambda path: path.write_text("name,balance\n" * 100), "not a Sagacity store"),
        (lambda path: path.write_text("\n"), "not a Sagacity store"),
    ],
    ids=["newer format", "another database", "text", "one byte"],
)
def test_a_file_that_is_not_ours_to_write_is_refused_untouched(path, make, complaint):
    make(path)
    before = path.read_bytes()
    with pytest.raises(StoreUnavailable, match=complaint):
        Runtime([Log], store=path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_store_is_not_created_on_request_or_in_a_missing_folder(path):
    with pytest.raises(StoreUnavailable, match="there is no store at"):
        Runtime([Log], store=path, create=False)
    with pytest.raises(StoreUnavailable, match="missing"):
        Runtime([Log], store=path.parent / "missing" / "store.db")
    assert list(path.parent.iterdir()) == []


def test_a_path_that_is_not_utf_8_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(StoreUnavailable, match="path in UTF-8"):
        open_store(tmp_path / "\udcfe.db")
    assert list(tmp_path.iterdir()) == []


def test_processes_that_create_and_write_one_file_at_once_meet_no_lock_error(path):
    program = """
        Log = logbook()
        children = []
        for child in range(4):
            if not (pid := os.fork()):
                with running(sys.argv[1], Log) as runtime:
                    for number in range(30):
                        runtime.ref(Log, "a").ask(Write(f"{child} {number}"))
                os._exit(0)
            children.append(pid)
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
    """
    result = run_script(program, path)
    assert (result.returncode, result.stderr) == (0, "")
    with running(path, Log) as runtime:
        lines = runtime.ref(Log, "a").state().lines
        assert [event.position for event in runtime.events()] == list(range(1, 121))
    for child in "0123":
        assert [line for line in lines if line[0] == child] == [f"{child} {n}" for n in range(30)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs open file description locks")
def test_nothing_is_lost_when_the_host_looks_into_the_file_and_then_crashes(path):
    program = """
        import sqlite3
        Log = logbook()
        log = running(sys.argv[1], Log, outage_wait=0.1).ref(Log, "a")
        for number in range(5):
            log.ask(Write(str(number)))
            connection = sqlite3.connect(sys.argv[1])
            print(*connection.execute("SELECT count(*) FROM stored_events").fetchone(), flush=True)
            connection.close()
        os.kill(os.getpid(), 9)
    """
    result = run_script(program, path)
    assert result.stdout.split() == list("12345"), result.stderr
    with running(path, Log) as runtime:
        assert runtime.ref(Log, "a").state().lines == list("01234")


@pytest.mark.parametrize("suffix", ["", "-wal"])
@pytest.mark.parametrize("failures", [0, 1], ids=["at once", "after a retry"])
def test_nothing_is_acknowledged_once_a_file_of_the_store_is_deleted(path, suffix, failures):
    fault = Fault(failures)

    def delete():
        fault()
        path.with_name(path.name + suffix).unlink(missing_ok=True)

    Log = logbook(x=delete)
    with (
        running(path, Log, outage_wait=0.02) as runtime,
        pytest.raises(OutcomeUnknown, match="deleted while in use"),
    ):
        runtime.ref(Log, "a").ask(Write("x"))


def test_an_aggregate_whose_rows_are_always_refused_fails_alone(path, caplog):
    gate = Gate()
    Log = logbook(gate=gate)
    running(path, Log).close()
    execute(
        path,
        "CREATE TRIGGER veto BEFORE INSERT ON stored_events WHEN new.key = 'b' "
        "BEGIN SELECT RAISE(ABORT, 'vetoed'); END",
    )
    with running(path, Log) as runtime:
        with gate.holding(runtime.ref(Log, "door")):
            a, b, c = (runtime.ref(Log, root).ask(Write("x"), block=False) for root in "abc")
        assert [receipt.next_sequence for receipt in answers([a, c])] == [1, 1]
        with pytest.raises(DeadLettered, match="vetoed"):
            b.get(timeout=PATIENCE)
        assert [event.root for event in runtime.events()] == ["door", "a", "c"]
    assert len([record for record in caplog.records if record.levelname != "INFO"]) <= 4


def test_a_saga_keeps_moving_past_a_rollback_while_the_host_holds_a_read_open(path):
    Copy = logbook("copy")
    with running(path, Log, Copy, copier(Log, Copy)) as runtime:
        with closing(sqlite3.connect(path)) as host:
            host.execute("BEGIN")
            host.execute("SELECT count(*) FROM stored_events").fetchone()
            break_commits(runtime, outage(1))
            runtime.ref(Log, "a").ask(Write("x"))
            runtime.drain(PATIENCE)
        assert runtime.ref(Copy, "a").state().lines == ["x"]


def test_a_timeout_bounds_the_wait_for_another_writers_lock(path):
    gate = Gate()
    Log = logbook(gate=gate)
    with running(path, Log) as holder, running(path, Log) as runtime:
        log = runtime.ref(Log, "a")
        with gate.holding(holder.ref(Log, "door")):
            with pytest.raises(OutcomeUnknown) as raised:
                log.ask(Write("x"), timeout=0.02)
            assert log.state().lines == []
        assert log.ask(Write("x"), command_id=raised.value.command_id).next_sequence == 1


def test_the_application_can_read_the_open_file_through_sqlite3_but_not_write_it(path):
    with running(path, Log) as runtime, running(path, Log) as twin:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.close()
        with closing(sqlite3.connect(path, isolation_level=None)) as host:
            assert host.execute("SELECT count(*) FROM stored_events").fetchone() == (1,)
            for write in ("CREATE TABLE mine (x)", "BEGIN IMMEDIATE"):
                with pytest.raises(sqlite3.OperationalError, match="readonly"):
                    host.execute(write)
            twin.ref(Log, "a").ask(Write("y"))
            assert host.execute("SELECT count(*) FROM stored_events").fetchone() == (2,)

    execute(path, "CREATE TABLE mine (x)")


def test_a_store_that_sqlite3_could_already_write_is_refused(path):
    with running(path, Log) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
    with closing(sqlite3.connect(path)) as host:
        host.execute("SELECT count(*) FROM stored_events").fetchone()
        with pytest.raises(StoreUnavailable, match="open through sqlite3"):
            running(path, Log)

    with running(path, Log) as runtime:
        assert runtime.ref(Log, "a").state().lines == ["x"]


def test_a_refusal_leaves_the_applications_connection_and_the_log_alone(path):
    running(path, Log).close()
    with closing(sqlite3.connect(path, isolation_level=None)) as host:
        host.execute("CREATE TABLE mine (x)")
        with ThreadPoolExecutor(4) as pool:
            opened = [pool.submit(running, path, Log) for _ in range(4)]
        assert [type(each.exception()) for each in opened] == [StoreUnavailable] * 4
        host.execute("INSERT INTO mine VALUES (zeroblob(20000))")
        program = """
            Log = logbook()
            with running(sys.argv[1], Log) as runtime:
                for number in range(50):
                    runtime.ref(Log, "a").ask(Write("x" * 999))
        """
        assert run_script(program, path).returncode == 0

    with running(path, Log) as runtime:
        assert len(runtime.ref(Log, "a").state().lines) == 50


def test_a_file_that_replaces_an_open_store_is_guarded_too(path):
    with running(path, Log):
        for file in path.parent.iterdir():
            file.unlink()
        with running(path, Log), pytest.raises(sqlite3.OperationalError, match="readonly"):
            execute(path, "CREATE TABLE mine (x)")
