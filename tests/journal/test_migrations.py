"""Migrating the stores of each release, also beside a process of that release."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from decimal import Decimal
from itertools import count
from pathlib import Path

import apsw
import msgspec
import pytest
from typer.testing import CliRunner

from sagacity import Runtime, StoreUnavailable
from sagacity.cli import app
from sagacity.domains.bank import Account, Deposit
from sagacity.journal import migrations
from sagacity.journal.opening import is_postgres, open_store
from sagacity.journal.records import InboxRow
from sagacity.journal.schema import FORMAT_VERSION
from tests.journal.rows import append
from tests.logbook import PATIENCE, run_script
from tests.released.lending import COMPONENTS, Reader
from tests.released.stores import RELEASES, lay_down

ROOT = Path(__file__).parents[2]

DEPOSITOR = """
import sys
from decimal import Decimal
from sagacity import Config, Runtime, SagacityError
from sagacity.domains.bank import Account, Deposit, OpenAccount

with Runtime([Account], store=sys.argv[1], config=Config(outage_wait=0.2)) as runtime:
    account = runtime.ref(Account, "a")
    account.ask(OpenAccount("Ann"))
    try:
        while True:
            print(account.ask(Deposit(Decimal(1))).next_sequence - 1, flush=True)
    except SagacityError:
        sys.exit(3)
"""


@pytest.fixture(params=RELEASES)
def version(request):
    return request.param


@pytest.fixture
def old(store, version):
    lay_down(version, store)
    return store


@contextmanager
def depositing(code, store):
    """A process of a release, which prints the number of each deposit that is acknowledged."""
    command, env = [sys.executable, "-c", DEPOSITOR, store], {**os.environ, "PYTHONPATH": ""}
    with subprocess.Popen(command, cwd=code, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "1\n"
            with ThreadPoolExecutor(1) as pool:
                try:
                    yield process, pool.submit(process.stdout.read)
                finally:
                    process.kill()
        finally:
            process.kill()


def migrate(store):
    return CliRunner().invoke(app, ["migrate", "--store", store], catch_exceptions=False).output


def structure(store):
    with closing(open_store(store)) as opened, opened.read() as session:
        if is_postgres(store):
            return session.sql.fetch(
                str,
                "SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable) FROM "
                "information_schema.columns WHERE table_schema = current_schema UNION ALL "
                "SELECT tablename || split_part(indexdef, 'USING', 2) FROM pg_indexes "
                "WHERE schemaname = current_schema UNION ALL SELECT prosrc FROM pg_proc "
                "WHERE pronamespace = current_schema::regnamespace",
            )
        return session.sql.fetch(
            str,
            "SELECT concat_ws(' ', s.name, c.name, c.type, c.pk, c.dflt_value) "
            "FROM sqlite_schema s LEFT JOIN pragma_table_info(s.name) c "
            "WHERE s.name NOT LIKE 'sqlite%'",
        )


def books(store):
    with Runtime(COMPONENTS, store=store, background=False) as runtime:
        assert len(runtime.dead_letters.list()) == 1
        return runtime.ref(Reader, "ann").state().books


def test_a_migrated_store_has_the_structure_of_a_new_one(old):
    new = old.replace("schema=", "schema=new_") if is_postgres(old) else f"{old}.new"

    assert sorted(structure(old)) == sorted(structure(new))


def test_a_program_that_creates_nothing_refuses_an_old_store_until_it_is_migrated(old, version):
    format = RELEASES[version].format
    for _ in range(2):
        with pytest.raises(StoreUnavailable, match=rf"format {format}.*`sagacity migrate`"):
            Runtime([], store=old, create=False)

    assert f"from format {format} to {FORMAT_VERSION}" in migrate(old)
    assert "already" in migrate(old)
    Runtime([], store=old, create=False).close()


def test_a_message_with_a_count_out_of_range_stays_damaged_and_stops_no_migration():
    body = msgspec.msgpack.encode(["log", "a", 0, 0, 0, 2**63])
    row = InboxRow(1, 0, "log", "a", None, body, 0)
    migrations._seal_message(row)

    assert (row.body, row.deadline) == (body, 0)


def test_processes_that_start_together_on_an_old_store_all_open_it(old):
    with ThreadPoolExecutor(4) as pool:
        assert all(len(each) == 4 for each in pool.map(books, [old] * 4))


def test_a_migration_that_is_killed_after_any_statement_leaves_a_store_that_opens(store):
    lay_down("0.1.0", old := store)
    program = """
        from sagacity.journal import sql
        from sagacity.journal.opening import open_store
        from sagacity.journal.postgres.connection import PostgresConnection
        from sagacity.journal.sqlite.connection import SqliteConnection

        def dying(run):
            def run_and_die(connection, *arguments, **options):
                global left
                run(connection, *arguments, **options)
                connection.fetch(int, "SELECT 1")  # Only a query flushes the pipeline.
                if not (left := left - 1):
                    os.kill(os.getpid(), 9)
            return run_and_die

        for kind in (SqliteConnection, PostgresConnection):
            kind.run = dying(kind.run)
        for left in range(1, 100):
            if not (child := os.fork()):
                open_store(sys.argv[1], migrate=left % 2 == 0).close()
                os._exit(0)
            if not os.waitpid(child, 0)[1]:
                sys.exit(print(left))
    """
    result = run_script(program, old)

    assert int(result.stdout) > 10, result.stderr
    assert len(books(old)) == 4


def test_one_new_process_does_not_stop_an_old_one(code_of, version, store):
    with depositing(code_of(version), store) as (process, _):
        with pytest.raises(
            StoreUnavailable, match=r"another program has it open.*sagacity migrate"
        ):
            Runtime([Account], store=store)
        assert process.poll() is None

        process.send_signal(signal.SIGKILL)
        process.wait()
    with Runtime([Account], store=store) as runtime:
        assert runtime.ref(Account, "a").ask(Deposit(Decimal(1))).next_sequence > 2


def test_a_migration_beside_an_old_process_stops_it_and_keeps_all_it_acknowledged(
    code_of, version, store
):
    with depositing(code_of(version), store) as (process, printed):
        migrate(store)
        with Runtime([Account], store=store) as runtime:
            migrated = runtime.ref(Account, "a").state().balance
            assert process.wait(PATIENCE) == 3

            acknowledged = max(map(int, ["1", *printed.result().split()]))
            assert runtime.ref(Account, "a").state().balance == migrated == acknowledged


def test_a_process_writes_nothing_once_the_store_has_a_newer_format(store):
    with closing(open_store(store)) as opened:
        sequences = count()
        append(opened, "a", next(sequences))
        if is_postgres(store):
            with opened.transaction() as tx:
                tx.session.sql.run("UPDATE sagacity_format SET version = 99")
        else:
            with closing(apsw.Connection(store)) as other:
                other.pragma("user_version", 99)

        with pytest.raises(StoreUnavailable, match="format 99"):
            append(opened, "a", next(sequences))
