"""Sagacity's side of a web request: one order with a command id, then a use of the new state."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from benchmarks import measure
from benchmarks.measure import Measured, Task
from benchmarks.orders import PRICE, TOTAL, Line, new_order, total_of
from benchmarks.ours import Customer, OrderPlaced, PlaceOrder, location
from benchmarks.slices import Server
from sagacity import (
    Aggregate,
    Context,
    Projector,
    RunContext,
    Runtime,
    Saga,
    Schedule,
    Send,
    StepContext,
    applies,
    handles,
    workflow,
)

Order = Callable[[int], Any]


def _place(number: int) -> PlaceOrder:
    return PlaceOrder(*new_order(number))


@contextmanager
def _shop(task: Task, *components: Any, **options: Any) -> Iterator[tuple[Runtime, list[Any]]]:
    """A runtime, and a ref to each root of its first component."""
    with Runtime(components, store=location(task), **options) as runtime:
        yield runtime, [runtime.ref(components[0], f"customer-{n}") for n in range(task.accounts)]


def _server(refs: list[Any], load: Callable[[Iterable[int]], Measured]) -> Server:
    return Server(load, lambda: int(sum(ref.state().spent for ref in refs) / TOTAL))


def _requesting(refs: list[Any], order: Order = _place, **options: Any) -> Server:
    def request(number: int) -> Decimal:
        return refs[number].ask(order(number), command_id=uuid.uuid4().hex, **options).state.spent

    return _server(refs, measure.on_main_thread(request))


@contextmanager
def blocking(task: Task, **options: Any) -> Iterator[Server]:
    with _shop(task, Customer) as (_, refs):
        yield _requesting(refs, **options)


@contextmanager
def awaited(task: Task) -> Iterator[Server]:
    with _shop(task, Customer) as (_, refs), asyncio.Runner() as runner:

        async def serve(picks: Iterable[int]) -> Measured:
            latencies = []
            for number in picks:
                sent, id = time.perf_counter(), uuid.uuid4().hex
                receipt = await refs[number].ask(_place(number), command_id=id, block=False)
                assert receipt.state.spent
                latencies.append(time.perf_counter() - sent)
            return Measured(len(latencies), sum(latencies), latencies)

        yield _server(refs, lambda picks: runner.run(serve(picks)))


@contextmanager
def from_a_step(task: Task) -> Iterator[Server]:
    """One step serves a whole slice, so only its `ctx.ask` is timed."""
    waiting: list[Iterable[int]] = []
    done: list[Measured] = []

    def serve(ctx: StepContext) -> None:
        def request(number: int) -> Decimal:
            return ctx.ask(Customer, f"customer-{number}", _place(number)).state.spent

        done.append(measure.on_main_thread(request)(waiting.pop()))

    @workflow("serving")
    async def serving(run: RunContext, _: None) -> None:
        await run.step(serve, timeout=600)

    with _shop(task, Customer, serving) as (runtime, refs):

        def load(picks: Iterable[int]) -> Measured:
            waiting.append(picks)
            runtime.start(serving, None).result()
            return done.pop()

        yield _server(refs, load)


@contextmanager
def traced(task: Task) -> Iterator[Server]:
    """With metadata, and with every command sampled."""
    from opentelemetry.sdk.trace import TracerProvider

    with _shop(task, Customer, tracer_provider=TracerProvider()) as (_, refs):
        yield _requesting(refs, metadata={"user": "clerk-7", "address": "192.0.2.1"})


@contextmanager
def behind_pgbouncer(task: Task) -> Iterator[Server]:
    with blocking(replace(task, postgres=task.pgbouncer)) as server:
        yield server


@dataclass(frozen=True)
class Remind:
    pass


class RemindedCustomer(Aggregate, domain="customer"):
    spent: Decimal = Decimal(0)

    @handles
    def place(self, command: PlaceOrder) -> list[OrderPlaced | Schedule]:
        placed = OrderPlaced(command.order_id, command.at, command.note, command.lines)
        return [placed, Schedule("reminder", Remind(), after=timedelta(days=30))]

    @handles
    def remind(self, command: Remind) -> None:
        pass

    @applies
    def placed(self, event: OrderPlaced) -> None:
        self.spent += total_of(event.lines)


@contextmanager
def with_a_timer(task: Task) -> Iterator[Server]:
    with _shop(task, RemindedCustomer) as (_, refs):
        yield _requesting(refs)


class OrderForm(BaseModel):
    order_id: uuid.UUID
    at: datetime
    note: str | None
    lines: list[Line]


class FormCustomer(Aggregate, domain="customer"):
    spent: Decimal = Decimal(0)

    @handles
    def place(self, command: OrderForm) -> OrderPlaced:
        return OrderPlaced(command.order_id, command.at, command.note, command.lines)

    @applies
    def placed(self, event: OrderPlaced) -> None:
        self.spent += total_of(event.lines)


@contextmanager
def with_pydantic(task: Task) -> Iterator[Server]:
    def order(number: int) -> OrderForm:
        order_id, at, note, lines = new_order(number)
        return OrderForm(order_id=order_id, at=at, note=note, lines=lines)

    with _shop(task, FormCustomer) as (_, refs):
        yield _requesting(refs, order)


@dataclass
class Bought:
    quantity: int
    price: Decimal


class ListingCustomer(Aggregate, domain="customer"):
    spent: Decimal = Decimal(0)
    bought: dict[str, Bought] = {f"sku-{n}": Bought(0, PRICE) for n in range(50)}

    @handles
    def place(self, command: PlaceOrder) -> OrderPlaced:
        return OrderPlaced(command.order_id, command.at, command.note, command.lines)

    @applies
    def placed(self, event: OrderPlaced) -> None:
        self.spent += total_of(event.lines)
        for line in event.lines:
            self.bought.setdefault(line.sku, Bought(0, line.price)).quantity += line.quantity


@contextmanager
def with_records(task: Task) -> Iterator[Server]:
    with _shop(task, ListingCustomer) as (_, refs):
        yield _requesting(refs)


@dataclass(frozen=True)
class Award:
    points: int


@dataclass(frozen=True)
class Awarded:
    points: int


class Loyalty(Aggregate, domain="loyalty"):
    points: int = 0

    @handles
    def award(self, command: Award) -> Awarded:
        return Awarded(command.points)

    @applies
    def awarded(self, event: Awarded) -> None:
        self.points += event.points


class Rewards(Saga, name="rewards", source=Customer):
    @handles
    def reward(self, event: OrderPlaced, context: Context) -> Send:
        return Send(Loyalty, context.source.root, Award(1))


class Sales(Projector, name="sales", sources=[Customer]):
    orders = 0

    def reset(self) -> None:
        self.orders = 0

    @handles
    def count(self, event: OrderPlaced) -> None:
        self.orders += 1


@contextmanager
def with_subscribers(task: Task) -> Iterator[Server]:
    """A saga and a durable projector handle each event. A slice lasts until they have caught up."""
    with _shop(task, Customer, Loyalty, Rewards, Sales) as (runtime, refs):
        server = _requesting(refs)

        def load(picks: Iterable[int]) -> Measured:
            started, measured = time.perf_counter(), server.load(picks)
            runtime.drain()
            return replace(measured, seconds=time.perf_counter() - started)

        def count_stored() -> int:
            points = sum(runtime.ref(Loyalty, ref.root).state().points for ref in refs)
            return min(server.count_stored(), points, runtime.projector(Sales).orders)

        yield Server(load, count_stored)


@contextmanager
def reads_after_writes(task: Task) -> Iterator[Server]:
    """Each root is read just after an order was placed there. Only the reads are timed."""
    with _shop(task, Customer) as (_, refs):
        load = measure.after(lambda n: refs[n].ask(_place(n)), lambda n: refs[n].state().spent)
        yield _server(refs, load)
