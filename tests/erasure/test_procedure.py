"""The procedure of docs/personal-data.md, on a store that release 0.1.0 created."""

import os
import pty
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from starlette.testclient import TestClient

from sagacity import RunContext, Runtime, StepContext, workflow
from sagacity.web import Token, create_app
from tests.erasure import crm
from tests.erasure.crm import Greet, Mailbox, Onboarding, Person, checking
from tests.logbook import PATIENCE, Fault, Write, logbook, running
from tests.postgres_server import binaries

MARKER, KEPT = "zq.marker@example.org", "bo@example.org"


def echo(ctx: StepContext, email: str) -> str:
    return email


@workflow("function")
async def function(run: RunContext, input: None) -> str:
    email = await run.step(echo, await run.receive(str))
    await run.ask(Mailbox, "shared", Greet(email))
    return email


COMPONENTS = [*crm.COMPONENTS, function]
APP = f"--app={__name__}:COMPONENTS"


def stored_bytes(store):
    if not store.startswith("postgres"):
        return b"".join(file.read_bytes() for file in Path(store).parent.glob("store.db*"))
    [schema] = parse_qs(urlsplit(store).query)["schema"]
    url = store.replace(f"schema={schema}", "").rstrip("?&")
    command = [binaries() / "pg_dump", f"--schema={schema}", url]
    return subprocess.run(command, capture_output=True, check=True).stdout


def holds(store, text):
    stored = stored_bytes(store).lower()
    return any(
        f.encode() in stored for t in (text, text.upper()) for f in (t.lower(), t.encode().hex())
    )


def begin_with_the_release(release, store):
    script = (
        "import sys; from tests.erasure.crm import *\n"
        f"with opened(sys.argv[1]) as r: fill(r, 'old', {MARKER!r}); fill(r, 'bo', {KEPT!r})"
    )
    path = os.pathsep.join([str(release), str(Path(__file__).parents[2])])
    command = [sys.executable, "-c", script, store]
    subprocess.run(command, cwd=release, env=os.environ | {"PYTHONPATH": path}, check=True)


def mask(event):
    return replace(event, email="(erased)") if event.email == MARKER else event


def test_the_migration_links_what_a_process_manager_sent(code_of, store):
    begin_with_the_release(code_of("0.2.0"), store)
    with crm.opened(store) as runtime:
        erased = runtime.erase(Onboarding, "all", reason="a request", force=True)

    assert erased.commands == 4  # For each person, a greeting and the notice of its refusal.


def test_no_trace_of_a_marker_is_left(code_of, store, sagacity, tmp_path_factory):
    begin_with_the_release(code_of("0.1.0"), store)
    with crm.opened(store, function) as runtime:
        crm.fill(runtime, "new", MARKER, metadata={"user": MARKER})
        run = runtime.start(function, None, id="f", metadata={"user": MARKER})
        run.send(MARKER)
        run.result(PATIENCE)
        runtime.drain(PATIENCE)
        correlations = {each.correlation_id for each in runtime.events()}

        found = sagacity.json("find", MARKER.title())
        row_kinds = (
            "command",
            "dead letter",
            "event",
            "message",
            "resolved letter",
            "run",
            "snapshot",
            "timer",
        )
        assert {each["place"] for each in found} == set(row_kinds)
        assert holds(store, MARKER)

        refused = sagacity("erase", "person", "old", "--reason=a request", "--yes", status=1)
        assert "is the dead letter" in refused.stderr
        shown = sagacity("erase", "person", "old", "--reason=a request", "--force", input="y\n")
        assert "mailbox/shared" in shown.stdout
        erased = runtime.erase(Person, "new", reason="a request", force=True)
        assert erased.caused == [("mailbox", "shared"), ("onboarding", "all")]
        for flow, id in (checking, "old"), (checking, "new"), (function, "f"):
            assert runtime.erase(flow, id, reason="a request").caused == [("mailbox", "shared")]
        for stream in (Mailbox, "shared"), (Onboarding, "all"):
            runtime.rewrite(*stream, mask, reason="a request", mask_metadata=lambda _: {})
        runtime.drain(PATIENCE)
        sagacity("compact")

        assert sagacity.json("find", MARKER) == []
        assert sagacity.json("find", "person")
        assert sorted({*runtime.ref(Mailbox, "shared").state().greeted}) == ["(erased)", KEPT]
        assert runtime.ref(Person, "bo").state().email == KEPT
    assert (holds(store, MARKER), holds(store, KEPT)) == (False, True)

    folder = tmp_path_factory.mktemp("copies")
    sagacity("backup", folder / "backup.db")
    sagacity("copy", store, folder / "copy.db")
    for each in store, folder / "backup.db", folder / "copy.db":
        assert sagacity.json("verify", APP, f"--store={each}")[-1]["problems"] == 0
        sagacity("check", APP, f"--store={each}")
        gone = sagacity("replay", "--domain=person", "--root=old", f"--store={each}", status=1)
        assert "was erased" in gone.stderr
    for correlation in correlations:
        assert "damaged" not in str(sagacity.json("events", f"--correlation-id={correlation}"))
    with Runtime([], store=store, background=False) as reader:
        token = "t" * 32
        headers = {"Authorization": f"Bearer {token}"}
        client = TestClient(
            create_app(reader, authorize=Token(token)), "http://localhost", headers=headers
        )
        pages = ["/", "/events", "/runs", "/dead-letters", "/history?domain=person&root=old"]
        pages += [f"/trace?correlation_id={each.correlation_id}" for each in reader.events()]
        for page in pages:
            text = client.get(page).raise_for_status().text
            assert ("damaged" in text, "unreadable" in text) == (False, False), page
        assert "was erased" in client.get("/run?id=f").text


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("verify --domain=sagacity.dlq", "Verifying"),
        ("copy store.db copy.db", "Copying"),
        ("backup backup.db", "Backing up"),
        ("migrate", "Migrating"),
        ("compact", "Compacting"),
        ("find example", "Searching"),
    ],
)
def test_a_long_command_shows_its_progress_on_a_terminal(sqlite_store, command, shown):
    with crm.opened(sqlite_store) as runtime:
        runtime.ref(Person, "a").ask(crm.Register(KEPT))
    screen, terminal = pty.openpty()
    ran = subprocess.run(
        [sys.executable, "-m", "sagacity", *command.split()],
        cwd=Path(sqlite_store).parent,
        env=os.environ | {"SAGACITY_STORE": sqlite_store, "TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
    )
    os.close(terminal)
    with open(screen, "rb", buffering=0) as drawn:
        assert (ran.returncode, shown.encode() in drawn.read(4096)) == (0, True)
    assert (b"\x1b" in ran.stdout, b"person" in ran.stdout) == (False, "find" in command)


def test_on_postgres_compact_leaves_no_sample_and_says_what_would_keep_the_rows(
    postgres_server, new_shell, monkeypatch
):
    import psycopg

    monkeypatch.setattr("sagacity.journal.postgres.compaction.PATIENCE", 0.1)
    Log, store = logbook(secret=Fault(error=KeyError(MARKER))), postgres_server.store()
    sagacity, schema = new_shell(store), store.rpartition("=")[2]
    samples = (
        f"SELECT count(*) FROM pg_stats s WHERE schemaname = '{schema}' AND s::text LIKE '%zq.%'"
    )
    with (
        running(store, Log) as runtime,
        psycopg.connect(postgres_server.url, autocommit=True) as sql,
    ):
        for _ in range(2):
            runtime.ref(Log, "a").tell(Write("secret"))
        runtime.drain(PATIENCE)
        assert sql.execute(f"ANALYZE {schema}.letters").execute(samples).fetchone() == (0,)
        # A store that an earlier release created has samples of its data.
        sql.execute(f"ALTER TABLE {schema}.letters ALTER error SET STATISTICS -1")
        assert sql.execute(f"ANALYZE {schema}.letters").execute(samples).fetchone() != (0,)
        sql.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        runtime.erase(Log, "a", reason="a request", force=True)
        runtime.drain(PATIENCE)

        assert str(sql.info.backend_pid) in sagacity("compact", status=1).stderr
        sql.execute("ROLLBACK")
        monkeypatch.undo()
        sagacity("compact")
        assert sql.execute(samples).fetchone() == (0,)
        sql.execute(f"CREATE ROLE {schema} LOGIN IN ROLE pg_read_all_data, pg_write_all_data")
    guest = new_shell(store.replace("postgres@", f"{schema}@"))
    assert "only its owner" in guest("compact", status=1).stderr
