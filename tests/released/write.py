"""Write this version's stores, with work of every kind left unfinished in them.

    python -m tests.released.write

It replaces the folder named after the version. Add a new one to `VERSIONS` in
tests/test_released_stores.py, and leave it alone once that version is released.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch
from uuid import UUID
from zoneinfo import ZoneInfo

import apsw

from sagacity import Config, Runtime
from sagacity.journal import error_sites
from tests.postgres_server import PostgresServer, binaries
from tests.released import club, studio
from tests.released.lending import (
    BROKEN,
    COMPONENTS,
    Catalogue,
    Desk,
    Lend,
    Order,
    Reader,
    purchase,
)

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


class StuckDesk(Desk):
    def __init__(self):
        super().__init__()
        self.is_stuck = threading.Event()

    def call(self, name, key):
        super().call(name, key)
        if name == "deliver":
            self.is_stuck.set()
            threading.Event().wait()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)


def count(store, rows):
    with closing(apsw.Connection(str(store), flags=apsw.SQLITE_OPEN_READONLY)) as connection:
        return connection.execute(f"SELECT count(*) FROM {rows}").get


def lend(runtime, reader, book, fee):
    return runtime.ref(Reader, reader).ask(Lend(book, Decimal(fee)), command_id=book)


def leave_unfinished(store):
    desk = StuckDesk()
    BROKEN.update(["book Emma", "bill cy"])
    config = Config(snapshot_every=3, close_timeout=0.5)
    with Runtime(COMPONENTS, store=store, services={"desk": desk}, config=config) as runtime:
        # A snapshot, and an event after it.
        for fee, book in enumerate(["Beloved", "Candide", "Dracula", "Évelina"], start=1):
            lend(runtime, "ann", book, f"{fee}.50")
            runtime.drain(timeout=60)
        # A dead letter, and an event that is held behind it.
        lend(runtime, "ben", "Emma", "1.00")
        lend(runtime, "ben", "Faust", "2.00")
        runtime.drain(timeout=60)
        # A command that waits for its retry.
        in_half_an_hour = time.time_ns() // 1000 + 1800 * 10**6
        last = lend(runtime, "cy", "Hamlet", "3.00")
        wait_until(lambda: count(store, f"inbox WHERE key = 'cy' AND due > {in_half_an_hour}"))
        # A run with one step done, one in doubt and one to come.
        runtime.start(purchase, Order("Ivanhoe"), id="purchase-1")
        assert desk.is_stuck.wait(60)
        runtime.wait_for(Catalogue, last.position, timeout=60)
        wait_until(lambda: count(store, "timers") == 3)
    # An event that no subscriber has seen.
    with Runtime(COMPONENTS, store=store, background=False) as runtime:
        lend(runtime, "di", "Kim", "4.00")
    assert count(store, "snapshots WHERE component = 'reader' AND next_sequence = 3") == 1
    return desk.calls


def leave_the_club(store):
    desk = Desk()
    with Runtime(club.COMPONENTS, store=store, services={"desk": desk}) as runtime:
        # Typed values, metadata, and a refusal of the application's own class.
        since = datetime(2019, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
        details = club.Details(tier=club.Tier.GOLD, pays_by=club.Voucher(UUID(int=7)), since=since)
        ann = runtime.ref(club.Member, "ann")
        ann.ask(club.Join(details), command_id="first", metadata={"user": "zoë"})
        with suppress(club.JoinedAlready):
            ann.ask(club.Join(details), command_id="second")
        # Streams that are erased, rewritten and imported, and a run that has expired.
        for name in ("ben", "cy"):
            runtime.ref(club.Member, name).ask(club.Join(club.Details(email=f"{name}@example.com")))
        runtime.erase(club.Member, "ben", reason="asked")
        runtime.rewrite(club.Member, "cy", lambda _: club.Joined(club.Details()), reason="asked")
        runtime.import_history(club.Member, "di", [(club.Owed(Decimal(3)), since)])
        runtime.start(club.greeting, "ann", id="greeting-1")
        wait_until(lambda: count(store, "editions") == 3)
        # Two runs that wait for a child, one of them with a message that it has yet to read.
        for name in ("ann", "cy"):
            runtime.start(club.renewal, name, id=f"renewal-{name}", metadata={"user": "zoë"})
        runtime.run("renewal-ann").send(club.Signed("Ann"))
        runtime.drain(timeout=60)
    return desk.calls


def leave_the_studio(store):
    desk = Desk()
    with Runtime(studio.COMPONENTS, store=store, services={"desk": desk}) as runtime:
        # A group of commands.
        ours, theirs = (runtime.ref(studio.Budget, name) for name in ("ours", "theirs"))
        runtime.ask_all([(ours, studio.Post(-5)), (theirs, studio.Post(5))], command_id="fee")
        # A run that holds a permit, has emitted an item and waits in a race. Three runs queue
        # behind it, and the deadline of one has passed by the time that the store is opened.
        runtime.start(studio.film, "dawn", id="dawn", limit=studio.stages)
        runtime.drain(timeout=60)
        runtime.start(studio.film, "noon", id="noon", limit=studio.stages)
        runtime.start(studio.film, "dusk", id="dusk", limit=studio.stages, priority=5)
        runtime.start(studio.film, "late", id="late", limit=studio.stages, deadline=timedelta(1))
        # A run in its second generation, which has answered a question.
        run = runtime.start(studio.series, 1, id="series")
        run.ask(studio.Approve("Ann"), command_id="pilot", timeout=60)
        # A run that has failed, and its fork.
        (flop := runtime.start(studio.premiere, "gala", id="flop")).result(timeout=60)
        flop.fork(id="hit").result(timeout=60)
        runtime.cron("season").pause()
        runtime.drain(timeout=60)
    # A tell that no process has run.
    with Runtime(studio.COMPONENTS, store=store, background=False) as runtime:
        runtime.ref(studio.Budget, "ours").tell(studio.Post(100))
    return desk.calls


def frame_without_the_root(summary, *, original=error_sites._frame):
    frame = original(summary)
    return replace(frame, path=frame.path.removeprefix(f"{ROOT}/"))


def without_the_root(
    summary, frame, *, original=traceback.StackSummary.format_frame_summary, **how
):
    return original(summary, frame, **how).replace(f"{ROOT}/", "")


def sagacity(*arguments):
    subprocess.run([sys.executable, "-m", "sagacity", *map(str, arguments)], check=True)


def dump(store):
    """SQL that makes the store in whichever schema is first on the search path."""
    with PostgresServer() as server:
        sagacity("copy", store, server.store(schema="released"))
        options = ["--schema=released", "--inserts", "--no-owner", "--encoding=UTF8"]
        command = [binaries() / "pg_dump", *options, server.url]
        sql = subprocess.check_output(command, encoding="utf-8")
    preamble = r"^(--|\\|SET |SELECT pg_catalog.set_config|CREATE SCHEMA ).*\n|^\n"
    return re.sub(preamble, "", sql, flags=re.MULTILINE).replace("released.", "")


def main():
    folder = HERE / version("sagacity")
    # With the clock put back, every timer, retry and claim is due whenever the store is opened.
    # PostgreSQL has a clock of its own, so its store is a copy of the one written here.
    now = time.time_ns
    shift = now() - int(LONG_AGO.timestamp()) * 10**9
    with tempfile.TemporaryDirectory() as scratch:
        new, calls = Path(scratch, "new"), {}
        new.mkdir()
        writers = {"store": leave_unfinished, "club": leave_the_club, "studio": leave_the_studio}
        for name, leave in writers.items():
            store = Path(scratch, f"{name}.db")
            with (
                patch("time.time_ns", lambda: now() - shift),
                patch.object(traceback.StackSummary, "format_frame_summary", without_the_root),
                patch.object(error_sites, "_frame", frame_without_the_root),
            ):
                calls |= leave(store)
            sagacity("backup", new / f"{name}.sqlite", "--store", store)
            (new / f"{name}.sql").write_text(dump(store), encoding="utf-8")
        (new / "calls.json").write_text(json.dumps(calls, indent=2) + "\n")
        for file in new.iterdir():
            for path in map(str, [ROOT, scratch, sys.prefix, sys.base_prefix]):
                content = file.read_bytes()
                assert path.encode() not in content, f"{file.name} holds {path}"
                assert path.encode().hex().encode() not in content, f"{file.name} holds {path}"
        shutil.copytree(new, folder, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
