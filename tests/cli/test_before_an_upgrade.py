"""The commands that come before a migration read every released format, and change nothing."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import make_dataclass
from pathlib import Path

import apsw
import pytest

from sagacity import Aggregate, Runtime, StoreUnavailable, applies, handles, step, workflow
from sagacity.domains.bank import Account, OpenAccount
from sagacity.journal.maintenance import backups
from sagacity.journal.opening import is_postgres, open_to_read
from sagacity.journal.sqlite import old_formats
from sagacity.journal.sqlite.connection import connect
from tests.cli.conftest import ROOT, on_sqlite
from tests.journal.test_migrations import depositing
from tests.logbook import PATIENCE, eventually
from tests.released import lending
from tests.released.stores import RELEASES, lay_down

LENDING, BANK = "tests.released.lending:COMPONENTS", "sagacity.domains.bank:COMPONENTS"
Charge, Charged = (make_dataclass(name, [("cents", int)]) for name in ("Charge", "Charged"))


class Bill(Aggregate, domain="bill"):
    @handles
    def charge(self, command: Charge) -> Charged: ...

    @applies
    def charged(self, event: Charged) -> None: ...


CHANGED = [lending.Reader, Bill, workflow("purchase", [step("shelve", lending.shelve)])]

FINISH_THE_WORK = """
import sys
import sagacity
from lending import COMPONENTS, Bill, Desk

assert sagacity.__file__.startswith(sys.argv[2])
desk = Desk()
with sagacity.Runtime(COMPONENTS, store=sys.argv[1], services={"desk": desk}) as runtime:
    print(runtime.run("purchase-1").result(timeout=60).results["shelve"])
    runtime.drain(timeout=60)
    print(sum(runtime.ref(Bill, "ann").state().charges), *desk.books)
"""


@pytest.fixture(params=RELEASES)
def version(request):
    return request.param


def contents(store):
    """Return a SQLite store's files, or a PostgreSQL store's tables and sequences."""
    if not is_postgres(store):
        return {each.name: each.read_bytes() for each in Path(store).parent.glob("store.db*")}
    with closing(open_to_read(store)) as opened, opened.snapshot() as session:
        own = "relnamespace = current_schema::regnamespace AND relkind IN ('r', 'S')"
        names = session.sql.fetch(str, f"SELECT relname::text FROM pg_class WHERE {own}")
        rows = "SELECT row(t.*)::text FROM {} t ORDER BY 1"
        return {name: session.sql.fetch(str, rows.format(name)) for name in names}


def format_of(store):
    with closing(open_to_read(str(store))) as opened:
        return opened.found_format


def findings(sagacity, app, status, *ignored):
    commands = ["check", *(f"--ignore={each}" for each in ignored)], ["runs", "check"], ["verify"]
    return [sagacity.json(*each, f"--app={app}", status=status) for each in commands]


def test_an_old_store_gives_the_findings_that_it_gives_after_a_migration(sagacity, store, version):
    def look():
        changed = findings(sagacity, f"{__name__}:CHANGED", 1, "billing", "fines")
        replayed = sagacity.json("replay", "--domain=reader", "--root=ann")
        return findings(sagacity, LENDING, 0), changed, replayed

    lay_down(version, store)
    before = contents(store)
    found = look()
    assert contents(store) == before
    assert "`sagacity backup` and `sagacity check`" in sagacity("status", status=1).stderr
    sagacity("migrate")

    assert look() == found
    *problems, totals = found[1][0]
    assert {"Charged", "Charge"} <= {each.get("type") for each in problems}
    assert (problems[-1]["id"], totals["misfits"]) == ("purchase-1", 1)


def test_what_format_2_added_is_checked_and_backed_up(sagacity, new_shell, store, tmp_path):
    lay_down("0.2.0", store, "club")
    sagacity("backup", file := tmp_path / "backup.db")
    found = findings(sagacity, "tests.released.club:COMPONENTS", 0)

    assert findings(new_shell(str(file)), "tests.released.club:COMPONENTS", 0) == found
    assert found[0][0]["open"] >= 2


def test_the_old_release_finishes_the_work_in_a_backup(sagacity, store, version, code_of, tmp_path):
    lay_down(version, store)
    before, code = contents(store), code_of(version)

    sagacity("backup", file := tmp_path / "backup.db")

    assert contents(store) == before
    assert sorted(tmp_path.glob("*backup*")) == [file]
    command = [sys.executable, "-c", FINISH_THE_WORK, file, code]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests/released")}
    ran = subprocess.run(command, cwd=code, env=env, capture_output=True, text=True)
    assert ran.stdout.splitlines() == ["Ivanhoe for 12.50", "52.00 Kim"], ran.stderr
    assert format_of(file) == RELEASES[version].format


def test_the_empty_store_of_an_old_format_has_the_released_structure(version, sqlite_store):
    columns = (
        "SELECT concat_ws(' ', s.name, c.name, c.type, c.pk, c.dflt_value, i.seqno, i.name) "
        "FROM sqlite_schema s LEFT JOIN pragma_table_info(s.name) c "
        "LEFT JOIN pragma_index_info(s.name) i WHERE s.name NOT LIKE 'sqlite%' ORDER BY 1"
    )
    lay_down(version, sqlite_store)
    released, new = connect(sqlite_store), connect(":memory:")
    with closing(released.driver), closing(new.driver):
        old_formats.create(new, RELEASES[version].format)

        assert new.fetch(str, columns) == released.fetch(str, columns)


def test_an_old_process_goes_on_writing_while_its_store_is_copied(
    sagacity, new_shell, store, version, code_of, tmp_path, monkeypatch
):
    def deposits():
        with closing(open_to_read(store)) as opened, opened.snapshot() as session:
            events = "events" if opened.found_format == 1 else "stored_events"
            return session.sql.fetch(int, f"SELECT count(*) FROM {events}")[0]

    def copy_after_more_deposits(*arguments, copy=backups._copy, **options):
        counts.append(deposits())
        eventually(lambda: deposits() > counts[-1] + 1)
        copy(*arguments, **options)

    counts, file = [], tmp_path / "backup.db"
    monkeypatch.setattr(backups, "_copy", copy_after_more_deposits)
    with depositing(code_of(version), store) as (process, _):
        sagacity("backup", file)
        (checked,) = sagacity.json("check", f"--app={BANK}")
        assert process.poll() is None
    monkeypatch.undo()

    (verified,) = new_shell(str(file)).json("verify", f"--app={BANK}")
    assert 2 <= verified["events"] <= counts[0] < checked["events"] <= counts[1]
    assert format_of(store) == format_of(file) == RELEASES[version].format


@pytest.mark.parametrize("version", [*RELEASES, "today"])
def test_on_postgres_a_role_that_may_only_read_is_enough(
    new_shell, postgres_server, version, tmp_path
):
    import psycopg

    store = postgres_server.store()
    schema = store.rpartition("=")[2]
    lay_down(version.replace("today", "0.2.0"), store)
    if version == "today":
        new_shell(store)("migrate")
    with psycopg.connect(postgres_server.url, autocommit=True) as admin:
        admin.execute(
            f"CREATE ROLE {schema} LOGIN;"
            f"ALTER ROLE {schema} SET default_transaction_read_only = 1;"
            f"GRANT USAGE ON SCHEMA {schema} TO {schema};"
            f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {schema}"
        )
    guest = new_shell(store.replace("postgres@", f"{schema}@"))

    guest("backup", file := tmp_path / "backup.db")

    assert findings(guest, LENDING, 0) == findings(new_shell(str(file)), LENDING, 0)


@pytest.fixture
def without_the_right_to_write(monkeypatch):
    """Deny the right to write, which file modes alone would not do for the superuser."""
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and access(path, mode))


@on_sqlite
def test_a_read_only_file_is_enough(sagacity, store, without_the_right_to_write, tmp_path):
    lay_down("0.1.0", store)
    os.chmod(store, 0o400)
    before = contents(store)

    sagacity("backup", tmp_path / "backup.db")

    assert findings(sagacity, LENDING, 0)[1] == [{"open": 1, "misfits": 0}]
    assert contents(store) == before


def test_a_read_only_file_that_changes_meanwhile_fails_the_read(
    sqlite_store, without_the_right_to_write
):
    lay_down("0.2.0", sqlite_store)
    with closing(open_to_read(sqlite_store)) as opened:
        with closing(apsw.Connection(sqlite_store)) as other:
            other.execute("CREATE TABLE other AS SELECT zeroblob(100000)")

        with pytest.raises(StoreUnavailable, match="changed while"), opened.snapshot():
            pass


@on_sqlite
def test_the_log_of_a_killed_process_is_read_and_left_as_it_is(sagacity, store, tmp_path):
    with Runtime([Account], store=(live := tmp_path / "live.db")) as runtime:
        runtime.ref(Account, "a").ask(OpenAccount("Ann"), timeout=PATIENCE)
        for suffix in "", "-wal":
            shutil.copyfile(f"{live}{suffix}", f"{store}{suffix}")
    before = contents(store)

    assert sagacity.json("check", f"--app={BANK}")[0]["events"] == 1
    assert contents(store).items() >= before.items()


@on_sqlite
def test_a_temporary_copy_that_does_not_fit_says_where_it_was_made(sagacity, store, monkeypatch):
    def on_a_small_disk(*arguments):
        sql = connect(*arguments)
        sql.execute("PRAGMA max_page_count = 5")
        return sql

    lay_down("0.1.0", store)
    monkeypatch.setattr(backups, "connect", on_a_small_disk)

    error = sagacity("check", f"--app={LENDING}", status=1).stderr

    assert "TMPDIR sets the folder): the disk is full" in error
