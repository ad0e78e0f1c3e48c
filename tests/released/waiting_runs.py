"""An application whose runs are in every kind of wait. Both 0.2.0 and the current code can run it.

As a script, it brings each run to the wait that its id describes, and then kills its own process.
Steps misbehave only in that script. Every call is noted in the file `calls`, with its key.
"""

import asyncio
import json
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

import sagacity
from sagacity import (
    Aggregate,
    Config,
    Limit,
    Rejected,
    Retry,
    RunContext,
    Runtime,
    StepContext,
    applies,
    handles,
    step,
    workflow,
)
from sagacity.integrations.sqlalchemy import Database

IS_OLD = __name__ == "__main__"
HOUR, YEAR = 3600, 365 * 86400
SHIFT = 86400
"""The script's clock is this many seconds behind, so its waits of an hour are over afterwards."""
HANGING_THREADS = 10
"""The number of attempts that hang on a thread in the script, and so its number of workers."""
RETRY = Retry(attempts=3, delay=HOUR if IS_OLD else 0.001, max_delay=HOUR)
"""A retry waits until the script is dead. After that, a lost attempt is repeated at once."""
NEXT_YEAR = Retry(attempts=3, delay=YEAR, max_delay=YEAR)

single = Limit("single", concurrency=1)
hourly = Limit("hourly", rate=1, per=HOUR)
yearly = Limit("yearly", rate=1, per=YEAR)


def calls_in(folder):
    """Return each call so far as [is_old, run id, function, idempotency key, action key]."""
    return [json.loads(line) for line in (folder / "calls").read_text().split("\n")[:-1]]


def note(ctx, name):
    call = [IS_OLD, ctx.run_id, name, ctx.idempotency_key, ctx.action_key]
    with open(ctx.resolve("folder") / "calls", "ab", buffering=0) as calls:
        calls.write(f"{json.dumps(call)}\n".encode())


def misbehave(how):
    if IS_OLD and how == "hangs":
        threading.Event().wait()
    if IS_OLD and how == "raises":
        raise OSError("the service is down")
    if IS_OLD and how == "refuses":
        raise Rejected("the service says no")


def do(ctx: StepContext, name: str, how: str = "", how_undone: str = "") -> str:
    note(ctx, name)
    misbehave(how)
    return name.upper()


def undo(ctx: StepContext, result: str | None, name: str, how: str, how_undone: str) -> None:
    note(ctx, f"undo {name}={result}")
    misbehave(how_undone)


async def hang_on_the_loop(ctx: StepContext) -> str:
    note(ctx, "a")
    await asyncio.sleep(YEAR * IS_OLD)
    return "A"


def book(ctx: StepContext, how: str) -> str:
    ctx.transaction.execute(sa.text("INSERT INTO bookings VALUES (:run)"), {"run": ctx.run_id})
    note(ctx, "book")
    misbehave(how)
    return "BOOKED"


class HangingDatabase(Database):
    """Hangs after the commit of the run "transaction committed", so its run is never told."""

    def __init__(self, engine):
        super().__init__(engine)
        # A step that hangs after its commit holds no lock, so a second step can run beside it.
        self.most_jobs = 2
        self.has_hung = threading.Event()

    @contextmanager
    def _transaction(self):
        with super()._transaction() as transaction:
            yield transaction
            is_chosen = not self.has_hung.is_set() and transaction.handle.scalar(
                sa.text("SELECT count(*) FROM bookings")
            )
        if is_chosen:
            self.has_hung.set()
            misbehave("hangs")


@dataclass(frozen=True)
class Count:
    pass


@dataclass(frozen=True)
class Counted:
    pass


class Tally(Aggregate, domain="tally", retry=RETRY):
    total: int = 0

    @handles
    def count(self, command: Count) -> Counted:
        misbehave("raises")
        return Counted()

    @applies
    def counted(self, event: Counted) -> None:
        self.total += 1


def undoable(run, name, how="", how_undone="", **options):
    options = {"retry": RETRY, "timeout": HOUR, **options}
    return run.step(do, name, how, how_undone, compensate=undo, name=name, **options)


async def wait_in(run, case):
    match case:
        case "worker":
            return await undoable(run, "a")
        case "retry":
            return await undoable(run, "a", "raises", idempotent=True)
        case "distant retry":
            return await undoable(run, "a", "raises", idempotent=True, retry=NEXT_YEAR)
        case "mid-attempt":
            return await undoable(run, "a", "hangs", idempotent=True)
        case "mid-attempt, not idempotent":
            return await undoable(run, "a", "hangs")
        case "mid-attempt, async":
            return await run.step(hang_on_the_loop, idempotent=True, retry=RETRY, timeout=HOUR)
        case "holds a permit":
            return await undoable(run, "a", "hangs", idempotent=True, limit=single)
        case "permit":
            return await undoable(run, "a", limit=single)
        case "used the hourly rate" | "hourly rate":
            return await undoable(run, "a", limit=hourly)
        case "used the yearly rate" | "yearly rate":
            return await undoable(run, "a", limit=yearly)
        case "granted, with no worker":
            return await undoable(run, "a", limit=single.key("spare"))
        case "sleep":
            return await run.sleep(HOUR)
        case "receive" | "compensation queued":
            return await run.receive(str)
        case "receive that times out":
            return await run.receive(str, timeout=HOUR)
        case "receive in time":
            return await run.receive(str, timeout=YEAR)
        case "ask":
            return (await run.ask(Tally, "t", Count())).next_sequence
        case "child":
            return await run.child(function, "retry", id="the child")
        case "gather":
            return await run.gather(
                undoable(run, "a"),
                undoable(run, "b", "hangs", idempotent=True),
                undoable(run, "c", "raises", idempotent=True),
                undoable(run, "d", limit=single),
                run.sleep(HOUR),
            )
        case "parked":
            return await undoable(run, "a", "refuses", on_failure="dead_letter")
        case "transaction committed" | "transaction queued":
            return await run.step(book, "", transactional=True, retry=RETRY, timeout=HOUR)
        case "transaction open":
            return await run.step(book, "hangs", transactional=True, retry=RETRY, timeout=HOUR)
        case "compensation hangs" | "compensation raises" | "compensation refuses":
            await undoable(run, "a", "", case.removeprefix("compensation "))
            raise Rejected("undo it all")


@workflow("function")
async def function(run: RunContext, case: str) -> str:
    await undoable(run, "first")
    if case in NEED_A_WORKER:
        await run.receive(int)
    value = await wait_in(run, case)
    await undoable(run, "last")
    return str(value)


def listed(name, **options):
    """A step of a list, which misbehaves as the run's input says."""

    def action(ctx: StepContext[dict[str, str]]) -> str:
        if ctx.input.get(name) == "fails":
            raise Rejected("undo it all")
        return do(ctx, name, ctx.input.get(name, ""))

    def compensate(ctx: StepContext[dict[str, str]], result: str | None) -> None:
        undo(ctx, result, name, "", ctx.input.get(f"undo {name}", ""))

    return step(name, action, compensate, retry=RETRY, timeout=HOUR, **options)


STEPS = [
    listed("a", idempotent=True),
    listed("b", idempotent=True, limit=single.key("list"), on_failure="dead_letter"),
    listed("c"),
]
steps = workflow("list", STEPS)
NEED_A_WORKER = "worker", "granted, with no worker", "transaction queued"
"""These runs pause after their first step, until the script has filled every worker."""


def open_runtime(store, folder, **settings):
    engine = sa.create_engine(f"sqlite:///{folder}/application.db", poolclass=sa.NullPool)
    database = HangingDatabase(engine) if IS_OLD else Database(engine)
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE IF NOT EXISTS bookings (run)"))
    database.create_tables()
    components = [function, steps, Tally, single, hourly, yearly]
    config = Config(poll_interval=0.01, **settings)
    options = {"services": {"folder": folder}, "database": database, "config": config}
    return Runtime(components, store=store, **options), database


def until(condition, what):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, f"this never happened: {what}"
        time.sleep(0.005)


def put_the_clock_back():
    from sagacity.journal.postgres.connection import Clock

    now, observe = time.time_ns, Clock.observe
    time.time_ns = lambda: now() - SHIFT * 10**9
    Clock.observe = lambda clock, reading, sent: observe(clock, reading - SHIFT * 10**6, sent)


def leave_runs_waiting(store, folder):
    """Bring every run to its wait. Print the path of the library, and the ids of the runs."""
    (folder / "calls").touch()
    runtime, database = open_runtime(store, folder, workers=HANGING_THREADS)
    runs = {}

    def waits(id):
        return sorted(wait.kind for wait in runs[id].waits())

    def reach(id, kinds, input=None, *, calls=None):
        """Start a run, and wait until it has waits of these kinds and has made the given call."""
        if id not in runs:
            runs[id] = runtime.start(function if input is None else steps, input or id, id=id)

        def has_called():
            return calls is None or [id, calls] in [call[1:3] for call in calls_in(folder)]

        until(lambda: has_called() and waits(id) == kinds, id)

    for id in "used the hourly rate", "used the yearly rate":
        reach(id, [], calls="last")
    for id in "hourly rate", "yearly rate":
        reach(id, ["limit"])
    for id in "retry", "distant retry", "compensation raises":
        reach(id, ["retry"])
    for id in "parked", "compensation refuses":
        reach(id, ["dead letter"])
    for id in "receive", "receive that times out", "receive in time", "compensation queued":
        reach(id, ["message"])
    for id in NEED_A_WORKER:
        reach(id, ["message"])
    reach("sleep", ["timer"])
    reach("ask", ["command"])
    until(lambda: runtime.status().components["tally"].failing, "the command's failure")
    reach("child", ["child"])
    runs["the child"] = runtime.start(function, "retry", id="the child")
    reach("the child", ["retry"])
    reach("list: retry", ["retry"], {"a": "raises"})
    reach("list: parked", ["dead letter"], {"b": "refuses"})
    reach("list: compensation raises", ["retry"], {"c": "fails", "undo b": "raises"})
    reach("list: compensation refuses", ["dead letter"], {"c": "fails", "undo b": "refuses"})

    reach("mid-attempt, async", ["step"], calls="a")
    reach("list: compensation hangs", ["step"], {"c": "fails", "undo a": "hangs"}, calls="undo a=A")
    reach("list: holds a permit", ["step"], {"b": "hangs"}, calls="b")
    reach("list: permit", ["limit"], {"b": ""})
    reach("holds a permit", ["step"], calls="a")
    reach("permit", ["limit"])
    reach("gather", ["limit", "retry", "step", "timer"], calls="b")
    reach("compensation hangs", ["step"], calls="undo a=A")
    reach("transaction committed", ["step"], calls="book")
    until(database.has_hung.is_set, "the commit")
    reach("transaction open", ["step"], calls="book")
    for id in "mid-attempt", "mid-attempt, not idempotent":
        reach(id, ["step"], calls="a")
    reach("list: mid-attempt", ["step"], {"a": "hangs"}, calls="a")

    # Every worker now hangs, so the attempts that follow stay in their queues.
    for id in NEED_A_WORKER:
        runs[id].send(0)
        reach(id, ["step"])
    runs["compensation queued"].cancel()
    reach("compensation queued", ["step"])
    reach("list: worker", ["step"], {"a": ""})
    print(json.dumps([sagacity.__file__, sorted(runs)]), flush=True)


if IS_OLD:
    put_the_clock_back()
    leave_runs_waiting(sys.argv[1], Path(sys.argv[2]))
    os.kill(os.getpid(), signal.SIGKILL)
