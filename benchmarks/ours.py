"""Sagacity's side: the example bank, with default settings unless a trial says otherwise."""

import logging
import multiprocessing
import os
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from benchmarks import measure
from benchmarks.measure import Load, Measured, Task, expect, warmed
from benchmarks.orders import TOTAL, Line, new_order, total_of
from sagacity import (
    Aggregate,
    AggregateRef,
    Config,
    EventRouter,
    Runtime,
    applies,
    handles,
)
from sagacity.config import LoggingConfig, ObservabilityConfig
from sagacity.domains.bank import Account, Deposit, OpenAccount, SendMoney, Transfer, Withdrawn

ONE = Decimal(1)
Refs = list[AggregateRef[Account]]


def location(task: Task) -> str:
    if task.postgres:
        return f"{task.postgres}?schema=bench_{task.folder.name}"
    return str(task.folder / "bank.db")


def accounts(runtime: Runtime, count: int) -> Refs:
    return [runtime.ref(Account, f"account-{n}") for n in range(count)]


def open_all(refs: Refs, balance: int = 0) -> None:
    opening = OpenAccount("owner", Decimal(balance))
    measure.in_flight(lambda n: refs[n].ask(opening, block=False))(range(len(refs)))


def depositing(refs: Refs) -> Load:
    return measure.in_flight(lambda n: refs[n].ask(Deposit(ONE), block=False))


@contextmanager
def bank(task: Task, **options: Any) -> Iterator[Refs]:
    """Open accounts, and afterwards check that each got its deposits."""
    with Runtime([Account], store=location(task), **options) as runtime:
        refs = accounts(runtime, task.accounts)
        open_all(refs)
        yield refs
        expect("a balance", [ref.state().balance for ref in refs], measure.tally(task))


def deposits(task: Task, *, busy: bool = False, **options: Any) -> Measured:
    with bank(task, **options) as refs, measure.busy_thread() if busy else nullcontext():
        measured = warmed(task, depositing(refs))
    if not task.postgres:
        commands = task.accounts + sum(map(len, task.picks()))
        measured.bytes_each = os.path.getsize(location(task)) / commands
    return measured


def deposits_with_given_ids(task: Task) -> Measured:
    with bank(task) as refs:

        def send(n: int) -> object:
            return refs[n].ask(Deposit(ONE), block=False, command_id=str(uuid.uuid4()))

        return warmed(task, measure.in_flight(send))


def deposits_logged(task: Task) -> Measured:
    """Two JSON lines for each command, written to a file."""
    with open(task.folder / "log", "w") as log:
        os.dup2(log.fileno(), 2)
    config = Config(
        observability=ObservabilityConfig(logging=LoggingConfig(format="json", level="info"))
    )
    measured = deposits(task, config=config)
    logging.shutdown()
    with open(task.folder / "log") as lines:
        expect("whether every command was logged", sum(1 for _ in lines) >= task.count, True)
    return measured


def deposits_traced(task: Task) -> Measured:
    """Every command is sampled, and its spans are counted where an exporter would take them."""
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    spans: Counter[str] = Counter()

    class Counting(SpanProcessor):
        def on_end(self, span: Any) -> None:
            spans[span.name] += 1

    provider = TracerProvider()
    provider.add_span_processor(Counting())
    measured = deposits(task, tracer_provider=provider)
    expect("whether every command was traced", spans.total() >= task.count, True)
    return measured


def deposits_in_threads(task: Task, threads: int) -> Measured:
    with bank(task) as refs:
        return warmed(task, measure.in_threads(lambda n: refs[n].ask(Deposit(ONE)), threads))


def deposits_on_main_thread(task: Task) -> Measured:
    with bank(task) as refs:
        return warmed(task, measure.on_main_thread(lambda n: refs[n].ask(Deposit(ONE))))


def deposits_in_tasks(task: Task, tasks: int) -> Measured:
    with bank(task) as refs:
        return warmed(
            task, measure.in_tasks(lambda n: refs[n].ask(Deposit(ONE), block=False), tasks)
        )


def deposits_on_history(task: Task) -> Measured:
    seed, each = task.seeds / "sagacity.db", task.history // task.accounts - 1
    if not seed.exists():
        with Runtime([Account], store=seed) as runtime:
            refs = accounts(runtime, task.accounts)
            open_all(refs)
            depositing(refs)(list(range(task.accounts)) * each)
    shutil.copy(seed, location(task))
    os.sync()
    with Runtime([Account], store=location(task)) as runtime:
        refs = accounts(runtime, task.accounts)
        measured = warmed(task, depositing(refs))
        wanted = measure.tally(task, each)
        expect("a balance", [ref.state().balance for ref in refs[::10]], wanted[::10])
    return measured


def deposits_with_subscribers(task: Task, subscribers: int) -> Measured:
    """One blocking caller. The sagas follow the accounts, and have no use for a deposit."""
    sagas = [
        EventRouter(f"saga-{n}", source=Account).on(Withdrawn, lambda event: None)
        for n in range(subscribers)
    ]
    with Runtime([Account, *sagas], store=location(task)) as runtime:
        open_all(refs := accounts(runtime, task.accounts))
        measured = warmed(task, measure.in_threads(lambda n: refs[n].ask(Deposit(ONE)), 1))
        expect("a balance", [ref.state().balance for ref in refs], measure.tally(task))
    return measured


@dataclass(frozen=True)
class PlaceOrder:
    order_id: uuid.UUID
    at: datetime
    note: str | None
    lines: list[Line]


@dataclass(frozen=True)
class OrderPlaced:
    order_id: uuid.UUID
    at: datetime
    note: str | None
    lines: list[Line]


class Customer(Aggregate, domain="customer"):
    spent: Decimal = Decimal(0)

    @handles
    def place(self, command: PlaceOrder) -> OrderPlaced:
        return OrderPlaced(command.order_id, command.at, command.note, command.lines)

    @applies
    def placed(self, event: OrderPlaced) -> None:
        self.spent += total_of(event.lines)


def orders(task: Task) -> Measured:
    with Runtime([Customer], store=location(task)) as runtime:
        refs = [runtime.ref(Customer, f"customer-{n}") for n in range(task.accounts)]

        def send(n: int) -> object:
            return refs[n].ask(PlaceOrder(*new_order(n)), block=False, command_id=str(uuid.uuid4()))

        measured = warmed(task, measure.in_flight(send))
        expect(
            "a sum", [ref.state().spent for ref in refs], [n * TOTAL for n in measure.tally(task)]
        )
    return measured


def transfers(task: Task) -> Measured:
    with Runtime([Account, Transfer], store=location(task)) as runtime:
        refs = accounts(runtime, task.accounts)
        open_all(refs, task.count * 2)

        def send(n: int) -> object:
            return refs[n].ask(SendMoney(refs[n - 1].root, ONE), block=False)

        measured = warmed(task, measure.in_flight(send, finish=runtime.drain))
        expect("a balance", [ref.state().balance for ref in refs], after_transfers(task))
    measured.latencies = []  # They end at the first event, and not at the deposit.
    return measured


def after_transfers(task: Task) -> list[int]:
    sent = measure.tally(task)
    return [task.count * 2 - sent[n] + sent[(n + 1) % len(sent)] for n in range(len(sent))]


def replay(task: Task) -> Measured:
    config = Config(snapshot_every=2 * task.count)
    with Runtime([Account], store=location(task), config=config) as runtime:
        refs = accounts(runtime, 1)
        open_all(refs)
        depositing(refs)([0] * (task.count - 1))
    with Runtime([Account], store=location(task), config=config) as runtime:
        started = time.perf_counter()
        state = accounts(runtime, 1)[0].state()
        measured = Measured(task.count, time.perf_counter() - started)
    expect("the balance", state.balance, task.count - 1)
    return measured


@dataclass(frozen=True)
class Compute:
    seconds: float


@dataclass(frozen=True)
class Computed:
    pass


class Calculator(Aggregate, domain="calculator"):
    @handles
    def compute(self, command: Compute) -> Computed:
        until = time.thread_time() + command.seconds
        while time.thread_time() < until:
            pass
        return Computed()

    @applies
    def computed(self, event: Computed) -> None:
        pass


def _compute(task: Task, share: list[int], gate: Any) -> None:
    with Runtime([Calculator], store=location(task)) as runtime:
        refs = [runtime.ref(Calculator, str(n)) for n in range(task.accounts)]
        gate.wait()
        measure.in_flight(lambda n: refs[n].ask(Compute(0.001), block=False))(share)
        gate.wait()


def computing(task: Task, processes: int) -> Measured:
    """Every process sends to every aggregate."""
    spawn, picks = multiprocessing.get_context("spawn"), task.picks()[1]
    gate = spawn.Barrier(processes + 1, timeout=300)
    workers = [
        spawn.Process(target=_compute, args=[task, picks[n::processes], gate])
        for n in range(processes)
    ]
    for worker in workers:
        worker.start()
    gate.wait()
    started = time.perf_counter()
    gate.wait()
    measured = Measured(task.count, time.perf_counter() - started)
    for worker in workers:
        worker.join()
    with Runtime([Calculator], store=location(task)) as runtime:
        expect("the number of events", sum(1 for _ in runtime.events()), task.count)
    return measured
