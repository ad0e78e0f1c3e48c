"""`compact` leaves no removed bytes in any table, or fails and names what keeps them."""

import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest

from sagacity import StoreUnavailable
from sagacity.journal.opening import is_postgres, open_store
from sagacity.journal.records import WHOLE_ROWS
from sagacity.journal.sql import columns_of
from tests.logbook import PATIENCE, Gate, eventually
from tests.postgres_server import PostgresServer

psycopg = pytest.importorskip("psycopg")

MARKER = "zq.marker@example.org"
VALUES = {"int": 0, "text": MARKER, "blob": MARKER.encode()}


@pytest.fixture(scope="module")
def server(postgres_server):
    """A server of this module's own, because what these tests leave open holds back all of it."""
    with PostgresServer(autovacuum="off", max_prepared_transactions=1) as server:
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute("CREATE DATABASE other")
            admin.execute("CREATE ROLE owner LOGIN; GRANT CREATE ON DATABASE postgres TO owner")
        yield server


@pytest.fixture
def postgres_store(server):
    """A store whose role is no superuser, and so sees little of other roles' sessions."""
    return server.store().replace("postgres@", "owner@")


@pytest.fixture
def opened(postgres_store, monkeypatch):
    monkeypatch.setattr("sagacity.journal.postgres.compaction.PATIENCE", 0)
    with closing(open_store(postgres_store)) as store:
        yield store


def write_and_remove(opened):
    """Put a row in every table, with the marker in each column of text or bytes, and delete it."""
    with opened.transaction() as tx:
        for kind in WHOLE_ROWS:
            types = [column.split()[1] for column in columns_of(kind).split(", ")]
            tx.session.sql.add([kind(*map(VALUES.get, types))])
    with opened.transaction() as tx:
        for table in WHOLE_ROWS.values():
            tx.session.sql.run(f"DELETE FROM {table}")


def files_with_the_marker(location, server=None):
    if not is_postgres(location):
        files = list(Path(location).parent.iterdir())
    else:
        server.checkpoint()
        with psycopg.connect(server.url) as admin:
            paths = admin.execute(
                "SELECT pg_relation_filepath(oid) FROM pg_class "
                "WHERE relnamespace = %s::regnamespace AND relkind IN ('r', 'i')",
                [location.rpartition("=")[2]],
            )
            files = [server.folder / "data" / path for (path,) in paths]
    return sum(MARKER.encode() in file.read_bytes() for file in files)


def test_no_table_or_index_keeps_removed_bytes(store, request):
    server = request.getfixturevalue("server") if is_postgres(store) else None
    with closing(open_store(store)) as opened:
        write_and_remove(opened)
        assert files_with_the_marker(store, server)

        opened.compact()

        assert not files_with_the_marker(store, server)


@pytest.mark.parametrize(
    ("database", "begin", "end", "cause"),
    [
        ("other", "BEGIN; CREATE TABLE t ()", "ROLLBACK", "open write .* in the database other"),
        ("postgres", "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT", "END", "snapshot of the"),
        (
            "other",
            "BEGIN; CREATE TABLE t (); PREPARE TRANSACTION 'p'",
            "ROLLBACK PREPARED 'p'",
            "prepared transaction 'p' in the database other",
        ),
    ],
    ids=["write", "snapshot", "prepared"],
)
def test_on_postgres_an_older_transaction_of_another_role_is_named(
    server, opened, database, begin, end, cause
):
    with psycopg.connect(server.url, dbname=database, autocommit=True) as holder:
        holder.execute(begin)
        write_and_remove(opened)
        try:
            with pytest.raises(StoreUnavailable, match=cause):
                opened.compact()
        finally:
            holder.execute(end)


def test_on_postgres_it_waits_for_a_write_but_not_for_a_reader_of_another_database(
    server, opened, monkeypatch
):
    monkeypatch.undo()
    with (
        ThreadPoolExecutor(1) as pool,
        psycopg.connect(server.url, dbname="other", autocommit=True) as reader,
        psycopg.connect(server.url, dbname="other") as writer,
    ):
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        writer.execute("CREATE TABLE t ()")
        write_and_remove(opened)
        gate = Gate()
        with patch("sagacity.journal.postgres.compaction.time", sleep=lambda _: gate()):
            compacting = pool.submit(opened.compact)
            gate.wait_until_reached()
            writer.rollback()
            gate.open()
            compacting.result(PATIENCE)

        assert not files_with_the_marker(opened.location, server)


def test_on_postgres_a_holder_that_no_view_shows_still_fails_it(server, opened, monkeypatch):
    monkeypatch.setattr("sagacity.journal.postgres.compaction._HOLDERS", "SELECT $1 WHERE false")
    with psycopg.connect(server.url, dbname="other") as writer:
        writer.execute("SELECT txid_current()")
        write_and_remove(opened)

        with pytest.raises(StoreUnavailable, match="does not list"):
            opened.compact()


@pytest.mark.parametrize(
    ("slot", "cause"), [(None, "hot_standby_feedback"), ("kept", "replication slot kept")]
)
def test_on_postgres_a_standby_that_reads_old_rows_is_named(server, opened, slot, cause):
    """The standby is a replication connection that sends one message of feedback."""
    with (
        psycopg.connect(server.url, autocommit=True) as admin,
        closing(psycopg.connect(server.url, replication="true", autocommit=True)) as standby,
    ):
        query = "SELECT pg_current_wal_flush_lsn()::text, txid_current()"
        start, oldest = admin.execute(query).fetchone()
        wire = standby.pgconn
        if slot:
            wire.exec_(f"CREATE_REPLICATION_SLOT {slot} TEMPORARY PHYSICAL".encode())
        wire.exec_(f"START_REPLICATION {f'SLOT {slot}' if slot else ''} {start}".encode())
        wire.put_copy_data(struct.pack("!cqIIII", b"h", 0, oldest, 0, 0, 0))
        wire.flush()
        heard = (
            "SELECT 1 FROM pg_stat_replication WHERE backend_xmin IS NOT NULL "
            "UNION SELECT 1 FROM pg_replication_slots WHERE xmin IS NOT NULL"
        )
        eventually(lambda: admin.execute(heard).fetchone())
        write_and_remove(opened)

        with pytest.raises(StoreUnavailable, match=cause):
            opened.compact()
        standby.close()
        eventually(lambda: not admin.execute(heard).fetchone())
