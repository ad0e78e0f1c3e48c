"""Sagacity's side of the works about workflows. Each run has a random id and four operations."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from benchmarks import measure
from benchmarks.measure import Task, expect
from benchmarks.ours import location
from benchmarks.slices import Server
from sagacity import (
    Aggregate,
    Limit,
    RunContext,
    Runtime,
    StepContext,
    applies,
    handles,
    step,
    workflow,
)

IN_FLIGHT = 1_000
provider = Limit("provider", concurrency=5_000)


def add(context: StepContext, customer: str, amount: int) -> int:
    return amount + 1


async def add_async(context: StepContext, customer: str, amount: int) -> int:
    return amount + 1


class Charge(BaseModel):
    id: uuid.UUID
    customer: str
    amount: int
    at: datetime


def add_to_charge(context: StepContext, charge: Charge) -> Charge:
    return charge.model_copy(update={"amount": charge.amount + 1})


@dataclass(frozen=True)
class Count:
    amount: int


@dataclass(frozen=True)
class Counted:
    amount: int


class Counter(Aggregate, domain="counter"):
    total: int = 0

    @handles
    def count(self, command: Count) -> Counted:
        return Counted(command.amount + 1)

    @applies
    def counted(self, event: Counted) -> None:
        self.total += event.amount


@workflow("plain")
async def plain(run: RunContext, first: int) -> int:
    return sum([await run.step(add, "customer", first + n) for n in range(4)])


@workflow("limited")
async def limited(run: RunContext, first: int) -> int:
    return sum([await run.step(add, "customer", first + n, limit=provider) for n in range(4)])


@workflow("async")
async def on_loop(run: RunContext, first: int) -> int:
    return sum([await run.step(add_async, "customer", first + n) for n in range(4)])


@workflow("pydantic")
async def with_models(run: RunContext, first: int) -> int:
    id, at = uuid.UUID(run.id), datetime(2030, 1, 1, tzinfo=UTC)
    charges = [Charge(id=id, customer="customer", amount=first + n, at=at) for n in range(4)]
    return sum([(await run.step(add_to_charge, charge)).amount for charge in charges])


@workflow("asks")
async def asking(run: RunContext, first: int) -> int:
    receipts = [await run.ask(Counter, first, Count(first + n)) for n in range(4)]
    return sum(receipt.events[0].data.amount for receipt in receipts)


@workflow("gather")
async def gathering(run: RunContext, first: int) -> int:
    return sum(await run.gather(*(run.step(add, "customer", first + n) for n in range(4))))


@workflow("child")
async def child(run: RunContext, amount: int) -> int:
    return await run.step(add, "customer", amount)


@workflow("children")
async def parent(run: RunContext, first: int) -> int:
    return sum([await run.child(child, first + n) for n in range(4)])


def _adding(amount: int) -> Any:
    def action(context: StepContext[int]) -> int:
        return context.input + amount + 1

    return action


listed = workflow("list", [step(f"step-{n}", _adding(n)) for n in range(4)])
FLOWS = {
    f.name: f for f in (plain, limited, on_loop, with_models, asking, gathering, parent, listed)
}


@contextmanager
def runs(task: Task, kind: str = "plain", *, in_flight: bool = True) -> Iterator[Server]:
    flow = FLOWS[kind]
    with Runtime([flow, child, provider, Counter], store=location(task)) as runtime:

        def check(pick: int, run: Any) -> None:
            result = run.result()
            value = sum(result.results.values()) if flow is listed else result.value
            expect("a value", value, 4 * pick + 10)

        def one(pick: int) -> None:
            check(pick, runtime.start(flow, pick, id=uuid.uuid4()))

        def many(picks: Sequence[int]) -> None:
            started = [runtime.start(flow, pick, id=uuid.uuid4(), block=False) for pick in picks]
            for pick, future in zip(picks, started, strict=True):
                check(pick, future.get())

        size = min(IN_FLIGHT, task.accounts)
        load = measure.in_rounds(many, size) if in_flight else measure.on_main_thread(one)
        yield Server(load, lambda: runtime.status().runs[kind]["completed"])
