"""A PostgreSQL server that restarts, connections that break, and processes that freeze."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from sagacity import DeadLettered, Retry, SagaState, StoreUnavailable, step, workflow
from sagacity.journal.opening import open_store
from tests.journal.rows import events, follow
from tests.logbook import PATIENCE, Write, eventually, logbook, running

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def server(postgres_server):
    postgres_server.checkpoint()
    return postgres_server


@pytest.mark.parametrize("command_path", ["lone", "batch"], indirect=True)
@pytest.mark.parametrize("command_id", [None, "given"])
def test_a_commit_whose_answer_is_lost_takes_effect_once(postgres_store, monkeypatch, command_id):
    from sagacity.journal.postgres.wire import Wire

    Log, exchange, lost = logbook(), Wire._exchange, []

    def is_commit(result):
        is_append = result.nfields and result.fname(0).startswith(b"guarded_append")
        return result.command_status == b"COMMIT" or (is_append and result.get_value(0, 0)[0])

    def lose_the_first_commit(wire, results, *limits):
        exchange(wire, results, *limits)
        if not lost and results and is_commit(results[-1]):
            lost.append(results.pop())
            raise psycopg.OperationalError("server closed the connection unexpectedly")

    with running(postgres_store, Log) as runtime:
        monkeypatch.setattr(Wire, "_exchange", lose_the_first_commit)
        receipt = runtime.ref(Log, "a").ask(Write("once"), command_id=command_id, timeout=PATIENCE)
        assert (len(lost), receipt.next_sequence) == (1, 1)
        assert runtime.ref(Log, "a").state().lines == ["once"]


@pytest.mark.lone_only
def test_lone_commands_lose_and_double_nothing_while_their_connections_are_cut(postgres_server):
    Log, url = logbook(), postgres_server.store(application_name="cut")
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'cut' "
    cuts = 0

    def write(root):
        texts = []
        while cuts < 15:
            texts.append(text := f"{root} {len(texts)}")
            id = text if len(texts) % 2 else None
            runtime.ref(Log, root % 2).ask(Write(text), command_id=id)
        return texts

    with (
        running(url, Log, retry=Retry(attempts=1)) as runtime,
        psycopg.connect(postgres_server.url, autocommit=True) as admin,
        ThreadPoolExecutor(3) as pool,
    ):
        writers = [pool.submit(write, root) for root in range(3)]
        try:
            while cuts < 15:
                cuts += eventually(
                    lambda: admin.execute(f"{cut} AND query LIKE '%guarded_append%'").rowcount
                )
        finally:
            cuts = 15
        sent = [text for each in writers for text in each.result()]
        stored = [*runtime.ref(Log, 0).state().lines, *runtime.ref(Log, 1).state().lines]
    assert sorted(stored) == sorted(sent)


def fail_appends(url, condition, state):
    with closing(open_store(url)) as store, store.transaction() as tx:
        tx.session.sql.run("CREATE SEQUENCE tries")
        tx.session.sql.run(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            f"IF {condition} THEN RAISE SQLSTATE '{state}'; END IF; RETURN NEW; END $$"
        )
        tx.session.sql.run(
            "CREATE TRIGGER t BEFORE INSERT ON stored_events FOR EACH ROW EXECUTE FUNCTION fail()"
        )


def test_a_batch_that_the_server_picks_as_a_deadlocks_victim_uses_no_attempt(postgres_store):
    Log = logbook()
    fail_appends(postgres_store, "nextval('tries') < 3", "40P01")
    with running(postgres_store, Log, retry=Retry(attempts=1)) as runtime:
        assert runtime.ref(Log, "a").ask(Write("x"), timeout=PATIENCE).next_sequence == 1


def test_rows_that_the_server_refuses_fail_their_own_turn_and_no_other(postgres_store):
    Log = logbook()
    fail_appends(postgres_store, "NEW.key = 'bad'", "23514")
    with running(postgres_store, Log) as runtime:
        bad, good = (runtime.ref(Log, r).ask(Write("x"), block=False) for r in ("bad", "good"))
        assert good.get(timeout=PATIENCE).next_sequence == 1
        with pytest.raises(DeadLettered):
            bad.get(timeout=PATIENCE)


def test_a_refusal_that_surfaces_in_a_later_round_is_still_blamed_on_its_turn(postgres_store):
    flow = workflow("flow", [step("only", lambda context: None)])
    fail_appends(postgres_store, "NEW.key = 'bad'", "23514")
    with running(postgres_store, flow) as runtime:
        runtime.drain(PATIENCE)
        with pytest.raises(DeadLettered):
            runtime.start(flow, None, id="bad", timeout=PATIENCE)
        assert runtime.start(flow, None).result(PATIENCE).state is SagaState.COMPLETED


def test_callers_hear_of_a_long_outage_and_the_runtime_outlives_it(server):
    Log = logbook()
    with running(server.store(), Log, outage_wait=0.05) as runtime:
        log = runtime.ref(Log, "a")
        log.ask(Write("before"))
        server.crash()
        try:
            with pytest.raises(StoreUnavailable, match="connection"):
                log.ask(Write("during"), timeout=PATIENCE)
        finally:
            server.start()
        log.ask(Write("after"), timeout=PATIENCE)
        assert log.state().lines == ["before", "after"]


def test_every_run_finishes_when_the_server_restarts_during_recovery(server):
    url, reached, go_on = server.store(), threading.Event(), threading.Event()

    def wait(ctx):
        reached.set()
        assert go_on.wait(PATIENCE)

    flow = workflow("slow", [step(name, wait, idempotent=True) for name in ("one", "two")])
    with running(url, flow, background=False) as script:
        for number in range(20):
            script.start(flow, None, id=str(number))
    with running(url, flow, workers=4, outage_wait=PATIENCE) as runtime:
        assert reached.wait(PATIENCE)
        server.crash()
        go_on.set()
        server.start()
        runtime.drain(PATIENCE)
        assert [run.state for run in runtime.runs()] == [SagaState.COMPLETED] * 20


@contextmanager
def frozen(source, *arguments):
    """Run a script until it calls `freeze()`. The block gets a function that thaws it."""
    prelude = (
        "import os, signal, sys\nfrom sagacity import *\nfrom tests.logbook import *\n"
        "from sagacity.journal.opening import open_store\nfrom tests.journal.rows import *\n"
        "def freeze(): signal.raise_signal(signal.SIGSTOP)\n"
    )
    command = [sys.executable, "-c", prelude + textwrap.dedent(source), *arguments]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:

        def thaw():
            process.send_signal(signal.SIGCONT)
            return process.communicate(timeout=PATIENCE)[0].strip()

        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            yield thaw
        finally:
            process.kill()


@pytest.mark.parametrize(
    "freezing",
    [
        "freeze()",
        "tx.session.sql.wire._wait = lambda *_: "
        "(vars(tx.session.sql.wire).pop('_wait'), freeze()); "
        "tx.session.sql.fetch(str, \"SELECT repeat('x', 30000) FROM generate_series(1, 9999)\")",
    ],
    ids=["between statements", "while the server sends to it"],
)
def test_a_frozen_process_loses_its_locks_and_its_late_write_is_refused(
    new_postgres_store, freezing
):
    url = new_postgres_store(lease=0.5, partitions=1)
    program = f"""
        store = open_store(sys.argv[1])
        try:
            with store.transaction() as tx:
                tx.write(events(store, "late", 0))
                {freezing}
        except StoreUnavailable:
            print("refused")
    """

    def take_over():
        with store.transaction([0]) as tx:
            if tx.parts:
                tx.write(events(store, "other", 0))
            return tx.parts

    with frozen(program, url) as thaw, closing(open_store(url)) as store:
        eventually(take_over)
        assert thaw() == "refused"
        assert [event.key for event in follow(store)[0]] == ["other"]


def test_a_frozen_process_loses_its_job_and_its_late_result_changes_nothing(new_postgres_store):
    url = new_postgres_store(lease=0.5)
    program = """
        def work(ctx) -> str:
            freeze()
            return "late"

        flow = workflow("flow", [step("work", work, idempotent=True)])
        with running(sys.argv[1], flow, claim_time=0.5) as runtime:
            print(runtime.start(flow, None, id="run").result(PATIENCE).results["work"])
    """

    def work(ctx) -> str:
        return "taken over"

    flow = workflow("flow", [step("work", work, idempotent=True)])
    with frozen(program, url) as thaw, running(url, flow) as runtime:
        assert runtime.run("run").result(PATIENCE).results == {"work": "taken over"}
        assert thaw() == "taken over"
        runtime.drain(PATIENCE)
        assert runtime.run("run").result(PATIENCE).results == {"work": "taken over"}
