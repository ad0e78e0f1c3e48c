"""The `eventsourcing` package, with one durable `save` for each command.

Its aggregate cache is on and unbounded, with fast-forwarding and copying off. That is its fastest
set-up, and is right only while one process writes. SQLite is in WAL mode with full syncs.
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import IntegrityError, Transcoding
from eventsourcing.system import ProcessApplication, SingleThreadedRunner, System

from benchmarks import measure
from benchmarks.measure import Measured, Task, expect, warmed
from benchmarks.orders import TOTAL, Line, new_order, total_of
from benchmarks.ours import ONE, after_transfers
from benchmarks.slices import Server


class Account(Aggregate):
    def __init__(self, number: int, balance: Decimal) -> None:
        self.balance = balance

    @staticmethod
    def create_id(number: int) -> UUID:
        return UUID(int=number + 1)

    @event("Deposited")
    def deposit(self, amount: Decimal) -> None:
        self.balance += amount

    @event("MoneySent")
    def send(self, to: UUID, amount: Decimal) -> None:
        if amount > self.balance:
            raise ValueError("insufficient funds")
        self.balance -= amount


class Customer(Aggregate):
    def __init__(self, number: int) -> None:
        self.spent = Decimal(0)

    create_id = staticmethod(Account.create_id)

    @event("OrderPlaced")
    def place(self, order_id: UUID, at: datetime, note: str | None, lines: list[Line]) -> None:
        self.spent += total_of(lines)


class LineAsList(Transcoding):
    type, name = Line, "line"

    def encode(self, line: Line) -> list[Any]:
        return [line.sku, line.quantity, str(line.price)]

    def decode(self, data: list[Any]) -> Line:
        return Line(data[0], data[1], Decimal(data[2]))


class Shop(Application):
    def register_transcodings(self, transcoder: Any) -> None:
        super().register_transcodings(transcoder)
        transcoder.register(LineAsList())


class DepositOrder(Aggregate):
    def __init__(self, to: UUID, amount: Decimal) -> None:
        pass


def settings(task: Task, *, cache: bool = True) -> dict[str, str]:
    env = {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_LOCK_TIMEOUT": "60"}
    env["SQLITE_DBNAME"] = str(task.folder / "bank.db")
    if task.postgres:
        url = urlsplit(task.postgres)
        env = {
            "PERSISTENCE_MODULE": "eventsourcing.postgres",
            "POSTGRES_DBNAME": url.path[1:],
            "POSTGRES_HOST": unquote(url.netloc.partition("@")[2].rpartition(":")[0]),
            "POSTGRES_PORT": str(url.port or 5432),
            "POSTGRES_USER": url.username or "",
            "POSTGRES_PASSWORD": url.password or "unused",
            "POSTGRES_SCHEMA": _schema(task.postgres, f"bench_{task.folder.name}"),
            "POSTGRES_ENABLE_DB_FUNCTIONS": "y",
        }
    if cache:
        env["AGGREGATE_CACHE_MAXSIZE"] = "0"
        env["AGGREGATE_CACHE_FASTFORWARD"] = env["DEEPCOPY_FROM_AGGREGATE_CACHE"] = "n"
    return env


def _schema(url: str, name: str) -> str:
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA IF NOT EXISTS {name}")
    return name


def get(app: Any, number: int) -> Any:
    return app.repository.get(Account.create_id(number))


def _deposits(app: Any, task: Task, threads: int) -> Measured:
    def deposit(number: int) -> None:
        account = get(app, number)
        account.deposit(ONE)
        app.save(account)

    return warmed(task, measure.in_threads(deposit, threads))


def _stored_balances(task: Task, every: int = 1, kind: Any = Application) -> list[Decimal]:
    reader = kind(env=settings(task, cache=False))
    return [get(reader, number).balance for number in range(0, task.accounts, every)]


def deposits(task: Task, threads: int = 1) -> Measured:
    app = Application(env=settings(task))
    app.save(*(Account(number, Decimal(0)) for number in range(task.accounts)))
    measured = _deposits(app, task, threads)
    expect("a balance", _stored_balances(task), measure.tally(task))
    return measured


def orders(task: Task, threads: int = 1) -> Measured:
    app = Shop(env=settings(task))
    app.save(*map(Customer, range(task.accounts)))

    def place(number: int) -> None:
        customer = get(app, number)
        customer.place(*new_order(number))
        app.save(customer)

    measured = warmed(task, measure.in_threads(place, threads))
    reader = Shop(env=settings(task, cache=False))
    spent = [get(reader, number).spent for number in range(task.accounts)]
    expect("a sum", spent, [count * TOTAL for count in measure.tally(task)])
    return measured


def _customers(task: Task, **changes: str) -> Any:
    app = Shop(env=settings(task) | changes)
    with suppress(IntegrityError):  # Another process has made them.
        app.save(*map(Customer, range(task.accounts)))
    return Shop(env=settings(task) | changes)


def _place_order(app: Any, number: int) -> Decimal:
    """After a conflict the cached customer has an event that was not stored, so it is reloaded."""
    while True:
        customer = get(app, number)
        customer.place(*new_order(number))
        try:
            app.save(customer)
        except IntegrityError:
            app.repository.cache.get(customer.id, evict=True)
        else:
            return customer.spent


def _count_orders(task: Task) -> int:
    reader = Shop(env=settings(task, cache=False))
    return int(sum(get(reader, number).spent for number in range(task.accounts)) / TOTAL)


@contextmanager
def requests(task: Task, *, fast_forward: bool = False) -> Iterator[Server]:
    """With `fast_forward`, it reads a customer's new events before each order."""
    app = _customers(task, AGGREGATE_CACHE_FASTFORWARD="y" if fast_forward else "n")
    yield Server(measure.on_main_thread(partial(_place_order, app)), partial(_count_orders, task))


@contextmanager
def reads_after_writes(task: Task) -> Iterator[Server]:
    """From its cache, fast-forwarded and copied: so a read is current, and safe to change."""
    app = _customers(task, AGGREGATE_CACHE_FASTFORWARD="y", DEEPCOPY_FROM_AGGREGATE_CACHE="y")
    load = measure.after(partial(_place_order, app), lambda number: get(app, number).spent)
    yield Server(load, partial(_count_orders, task))


@contextmanager
def postings(task: Task) -> Iterator[Server]:
    """One `save` of two accounts, from a cache that is right only while one process writes."""
    app = Application(env=settings(task))
    app.save(*(Account(number, Decimal(0)) for number in range(task.accounts)))

    def post(number: int) -> None:
        source, to = get(app, number), get(app, (number - 1) % task.accounts)
        source.deposit(-ONE)
        to.deposit(ONE)
        app.save(source, to)

    def count_stored() -> int:
        expect("the sum of the balances", sum(_stored_balances(task)), 0)
        reader = Application(env=settings(task, cache=False))
        return sum(get(reader, number).version - 1 for number in range(task.accounts)) // 2

    yield Server(measure.on_main_thread(post), count_stored)


def deposits_on_history(task: Task) -> Measured:
    seed, each = task.seeds / "eventsourcing.db", task.history // task.accounts - 1
    if not seed.exists():
        app = Application(env=settings(task, cache=False) | {"SQLITE_DBNAME": str(seed)})
        everyone = [Account(number, Decimal(0)) for number in range(task.accounts)]
        app.save(*everyone)
        for _ in range(each):
            for account in everyone:
                account.deposit(ONE)
            app.save(*everyone)
        app.close()
        del everyone
    shutil.copy(seed, task.folder / "bank.db")
    os.sync()
    measured = _deposits(Application(env=settings(task)), task, 1)
    expect("a balance", _stored_balances(task, 10), measure.tally(task, each)[::10])
    return measured


class Accounts(ProcessApplication):
    def policy(self, domain_event: Any, processing_event: Any) -> None:
        if isinstance(domain_event, Account.MoneySent | DepositOrder.Created):
            account = self.repository.get(domain_event.to)
            account.deposit(domain_event.amount)
            processing_event.collect_events(account)


class Transfers(ProcessApplication):
    def policy(self, domain_event: Any, processing_event: Any) -> None:
        if isinstance(domain_event, Account.MoneySent):
            processing_event.collect_events(DepositOrder(domain_event.to, domain_event.amount))


def transfers(task: Task, *, direct: bool) -> Measured:
    """Through a saga application or, if `direct`, with the accounts following their own events."""
    Accounts.topics = Transfers.topics = [
        f"{__name__}:Account.MoneySent",
        f"{__name__}:DepositOrder.Created",
    ]
    pipe = [Accounts, Accounts] if direct else [Accounts, Transfers, Accounts]
    runner = SingleThreadedRunner(
        System(pipes=[pipe]),
        env=settings(task) | {"TRANSFERS_SQLITE_DBNAME": str(task.folder / "transfers.db")},
    )
    runner.start()
    app = runner.get(Accounts)
    app.save(*(Account(number, Decimal(task.count * 2)) for number in range(task.accounts)))

    def send(number: int) -> None:
        account = get(app, number)
        account.send(Account.create_id((number - 1) % task.accounts), ONE)
        app.save(account)

    measured = warmed(task, measure.in_threads(send, 1))
    runner.stop()
    expect("a balance", _stored_balances(task, kind=Accounts), after_transfers(task))
    return measured


def replay(task: Task) -> Measured:
    account = Account(0, Decimal(0))
    for _ in range(task.count - 1):
        account.deposit(ONE)
    Application(env=settings(task, cache=False)).save(account)
    app = Application(env=settings(task, cache=False))
    started = time.perf_counter()
    balance = get(app, 0).balance
    measured = Measured(task.count, time.perf_counter() - started)
    expect("the balance", balance, task.count - 1)
    return measured
