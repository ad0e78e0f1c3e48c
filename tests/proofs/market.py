"""An application with every kind of component, and the clerks that give it work."""

import ctypes
import os
import random
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import count

import sqlalchemy as sa
from sqlalchemy.orm import Session

from sagacity import (
    BY_CORRELATION,
    BY_ROOT,
    Config,
    Context,
    Cron,
    Limit,
    ProcessManager,
    Projector,
    Rejected,
    Run,
    RunContext,
    Runtime,
    Schedule,
    StepContext,
    StoreUnavailable,
    applies,
    handles,
    step,
    workflow,
)
from sagacity.domains import bank
from sagacity.domains.bank import Account, Deposit, Deposited, MoneySent, SendMoney, Withdraw
from sagacity.integrations.sqlalchemy import Database
from tests.logbook import break_commits, eventually

ACCOUNTS = [f"account-{number}" for number in range(12)]
OPENING, PRICE, IN_FLIGHT = Decimal(100_000), Decimal(3), 8
CLAIM_TIME = 1
TABLES = "CREATE TABLE totals (cents); CREATE TABLE bookings (run); CREATE TABLE gifts (id UNIQUE)"


def note(file, *words):
    """Append a line to a file in a single write, so that a kill cannot leave half a line."""
    with open(file, "ab", buffering=0) as notes:
        notes.write(f"{' '.join(map(str, words))}\n".encode())


def do(ctx: StepContext, what: str) -> None:
    note(ctx.resolve("folder") / "outside", "do", ctx.run_id, what, ctx.idempotency_key)


def undo(ctx: StepContext, result: None, what: str) -> None:
    note(ctx.resolve("folder") / "outside", "undo", ctx.run_id, what, ctx.action_key)


def book(ctx: StepContext) -> None:
    ctx.transaction.execute(sa.text("INSERT INTO bookings VALUES (:run)"), {"run": ctx.run_id})


def unbook(ctx: StepContext, result: None) -> None:
    ctx.transaction.execute(sa.text("DELETE FROM bookings WHERE run = :run"), {"run": ctx.run_id})


@dataclass(frozen=True)
class Verdict:
    is_good: bool


def listed(name, **options):
    action, compensate = (lambda ctx: do(ctx, name)), (lambda ctx, _: undo(ctx, None, name))
    return step(name, action, compensate, timeout=2, **options)


delivery = workflow("delivery", [listed("pack", idempotent=True), listed("send-once")])
provider = Limit("provider", concurrency=4)


@workflow("purchase")
async def purchase(run: RunContext, account: str) -> None:
    options = {"compensate": undo, "timeout": 2}
    await run.ask(Account, account, Withdraw(PRICE), compensate=Deposit(PRICE))
    await run.gather(
        run.step(do, "hold", idempotent=True, limit=provider, **options),
        run.step(do, "charge-once", **options),
        run.step(book, compensate=unbook, transactional=True, timeout=2),
        run.sleep(0.05),
    )
    if not (await run.receive(Verdict)).is_good:
        raise Rejected("it is bad")
    await run.child(delivery, None, id=f"{run.id}+delivery")


@workflow("beat")
async def beat(run: RunContext, tick: datetime) -> None:
    pass


@dataclass(frozen=True)
class Review:
    pass


@dataclass(frozen=True)
class Reviewed:
    pass


class Reviews(ProcessManager, name="reviews", sources=[Account], key=BY_CORRELATION):
    """A process manager that records a review of each transfer, after a timer."""

    @handles
    def sent(self, event: MoneySent) -> Schedule:
        return Schedule("review", Review(), after=0.05)

    @handles
    def review(self, message: Review) -> Reviewed:
        return Reviewed()

    @applies
    def reviewed(self, event: Reviewed) -> None:
        pass


class Statements(Projector, name="statements", sources=[Account], key=BY_ROOT):
    """A durable projector that notes each transfer in a file."""

    @handles
    def sent(self, event: MoneySent, context: Context) -> None:
        note(self.resolve("folder") / "statements", context.correlation_id)


class Totals(Projector, name="totals", sources=[Account], transactional=True):
    """A transactional projector that stores each deposit in the application's database."""

    @handles
    def deposited(self, event: Deposited) -> None:
        added = {"cents": int(event.amount * 100)}
        self.transaction.execute(sa.text("INSERT INTO totals VALUES (:cents)"), added)


COMPONENTS = [*bank.COMPONENTS, purchase, delivery, provider, beat, Reviews, Statements, Totals]
COMPONENTS.append(Cron("each-second", "* * * * * *", beat, catch_up=True))


def database_of(folder):
    return sa.create_engine(f"sqlite:///{folder}/application.db", connect_args={"timeout": 60})


def open_runtime(store, folder, engine, **options):
    config = Config(claim_time=CLAIM_TIME, late_result_wait=1, outage_wait=600, snapshot_every=20)
    given = {"services": {"folder": folder}, "database": Database(engine), "config": config}

    def try_to_open():
        with suppress(StoreUnavailable):
            return Runtime(COMPONENTS, store=store, **given, **options)

    return eventually(try_to_open, patience=config.outage_wait)


def task(id):
    """Derive a task from its id: a kind, an account, a recipient or a verdict, and an amount."""
    chance = random.Random(id)
    kind = chance.choice(["transfer"] * 7 + ["gift", "purchase", "purchase"])
    other = chance.random() < 0.8 if kind == "purchase" else chance.choice([*ACCOUNTS, "nobody"])
    return kind, chance.choice(ACCOUNTS), other, Decimal(chance.randrange(1, 2_000)) / 100


def send(runtime, engine, id):
    """Start a task, and return a function that waits for the task's answer."""
    kind, account, other, amount = task(id)
    ref, ids = runtime.ref(Account, account), {"command_id": id, "correlation_id": id}
    if kind == "transfer":
        asked = ref.ask(SendMoney(other, amount), block=False, **ids)
        return lambda: asked.get().position
    if kind == "gift":
        with Session(engine) as session, session.begin():
            if session.execute(
                sa.text("INSERT OR IGNORE INTO gifts VALUES (:id)"), {"id": id}
            ).rowcount:
                ref.tell(Deposit(amount), within=session, **ids)
        return lambda: "given"
    started = runtime.start(purchase, account, id=id, correlation_id=id, block=False)
    return lambda: _judge(started.get(), other)


def _judge(run: Run, is_good):
    try:
        run.send(Verdict(is_good), command_id="verdict")
    except Rejected as refusal:  # A kill left a step in doubt, so the run is being undone.
        return refusal.code
    return "judged"


def disturb_commits(runtime, outage):
    """Fail every commit while the file `outage` exists. Also make one commit in a hundred report
    an error although it has succeeded, and note each of those in the file `doubts`."""
    chance = random.Random()

    def refuse():
        if outage.exists():
            raise StoreUnavailable("the store is down")

    def doubt():
        if chance.random() < 0.01:
            note(outage.with_name("doubts"), os.getpid())
            raise StoreUnavailable("the answer to a commit was lost")

    break_commits(runtime, refuse)
    break_commits(runtime, doubt, after=True)


def clerk(store, folder, name, namespace):
    """Do tasks in order, from the first that has no answer, until the file `stop` appears."""
    if namespace and ctypes.CDLL(None).setns(os.open(f"/run/netns/{namespace}", os.O_RDONLY), 0):
        raise OSError(f"cannot enter the namespace {namespace}")
    answers, flying, engine = folder / f"answers-{name}", deque(), database_of(folder)
    first = len(answers.read_bytes().splitlines())
    with open_runtime(store, folder, engine) as runtime:
        disturb_commits(runtime, folder / f"outage-{name}")
        note(folder / "opened", os.getpid())
        for number in count(first):
            is_last = (folder / "stop").exists() and number >= first + IN_FLIGHT
            flying.append((id := f"{name}-{number}", send(runtime, engine, id)))
            while len(flying) >= (1 if is_last else IN_FLIGHT):
                id, answer = flying.popleft()
                note(answers, id, answer())
            if is_last:
                return
            time.sleep(0.02)
