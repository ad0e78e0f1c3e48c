"""Positions that commit out of order or were copied in, and a server that stops answering."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from sagacity import OutcomeUnknown, StoreUnavailable
from sagacity.journal.maintenance.copy_store import copy_store
from sagacity.journal.opening import open_store
from sagacity.journal.postgres import queries
from tests.journal.rows import append, events, key_in
from tests.logbook import PATIENCE, Write, eventually, logbook, running

psycopg = pytest.importorskip("psycopg")

Log = logbook()


def test_a_loop_over_events_misses_none_that_commits_late(postgres_store, monkeypatch):
    pauses, sleep = [], queries.time.sleep
    with (
        closing(open_store(postgres_store)) as store,
        running(postgres_store, background=False) as reader,
        ThreadPoolExecutor(1) as pool,
    ):
        monkeypatch.setattr(queries, "time", type("Time", (), dict(vars(queries.time))))
        queries.time.sleep = lambda seconds: pauses.append(seconds) or sleep(seconds)
        with store.transaction([0]) as slow:
            slow.write(events(store, key_in(store, 0), 0))
            # No later position has committed, so the reader need not wait.
            assert list(reader.events()) == []
            append(store, key_in(store, 1), 0)
            listed = pool.submit(lambda: [event.position for event in reader.events()])
            eventually(lambda: pauses or listed.done())

        assert listed.result(PATIENCE) == [1, 2]


def test_sequences_that_were_left_behind_by_a_move_are_mended_at_open(postgres_store):
    with running(postgres_store, Log, background=False) as script:
        script.ref(Log, "a").ask(Write("one"))
        script.ref(Log, "a").tell(Write("two"))
        script.ref(Log, "a").tell(Write("three"))
    with closing(open_store(postgres_store)) as store, store.transaction() as tx:
        tx.session.sql.run("ALTER SEQUENCE positions RESTART")
        tx.session.sql.run("ALTER TABLE inbox ALTER id RESTART")

    with running(postgres_store, Log, background=False) as script:
        script.ref(Log, "a").tell(Write("four"))
    with running(postgres_store, Log) as runtime:
        runtime.drain(PATIENCE)
        assert [e.data.text for e in runtime.events()] == ["one", "two", "three", "four"]


@contextmanager
def silenced(server, application):
    """Pause an application's sessions, and the process that would accept new ones."""
    with psycopg.connect(server.url) as admin:
        sql = "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
        pids = [server._process.pid, *(pid for (pid,) in admin.execute(sql, [application]))]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_a_server_that_goes_silent_is_an_outage_and_no_endless_wait(postgres_server):
    url = postgres_server.store(timeout=0.5, lease=0.5, application_name="silenced")
    # A read that the server has begun gets ten minutes, so no poll may be under way.
    with running(url, Log, outage_wait=0.1, poll_interval=3600) as runtime:
        log = runtime.ref(Log, "a")
        log.ask(Write("before"))
        runtime.drain(PATIENCE)
        with silenced(postgres_server, "silenced"):
            with pytest.raises((StoreUnavailable, OutcomeUnknown), match=r"silent|timeout") as lost:
                log.ask(Write("during"))
            with pytest.raises(StoreUnavailable, match=r"silent|timeout"):
                runtime.status()

        eventually(lambda: not isinstance(attempt(log), StoreUnavailable))
        lines = log.state().lines
        if lost.type is OutcomeUnknown and "during" in lines:
            lines.remove("during")
        assert lines == ["before", "after"]


def attempt(log):
    try:
        return log.ask(Write("after"), command_id="after")
    except StoreUnavailable as error:
        return error


def test_a_partition_that_another_session_keeps_locked_ends_the_wait(postgres_store, monkeypatch):
    monkeypatch.setattr("sagacity.journal.postgres.locks._LONGEST_WAIT", 0.3)
    with (
        running(postgres_store, Log, outage_wait=0.1) as runtime,
        closing(open_store(postgres_store)) as other,
        other.transaction(),
    ):
        with pytest.raises(StoreUnavailable, match="another session"):
            runtime.ref(Log, "a").ask(Write("x"))
        with pytest.raises(StoreUnavailable, match="another session"):
            running(postgres_store, logbook("new"))


def test_a_copy_is_given_time_for_a_slow_commit(postgres_server, tmp_path):
    source, target = str(tmp_path / "log.db"), postgres_server.store(timeout=0.2, lease=0.2)
    with running(source, Log) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
    with closing(open_store(target)) as store, store.transaction() as tx:
        tx.session.sql.run(
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END'"
        )
        tx.session.sql.run(
            "CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON stored_events "
            "DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()"
        )

    assert copy_store(source, target)["stored_events"] == 1
