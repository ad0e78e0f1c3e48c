"""The application that is timed: meters that record readings, and what reacts to the readings."""

import random
from datetime import UTC, datetime
from decimal import Decimal
from typing import TypeVar
from uuid import UUID, uuid4

from pydantic import BaseModel

from sagacity import (
    BY_ROOT,
    Aggregate,
    EventRouter,
    ProcessManager,
    Projector,
    Rejected,
    RunContext,
    Schedule,
    Send,
    applies,
    handles,
    workflow,
)

ROOTS = 100


class Reading(BaseModel, frozen=True):
    id: UUID
    at: datetime
    amount: Decimal

    @property
    def meter(self) -> int:
        """The root that this reading goes to, which is as random as the id."""
        return self.id.int % ROOTS


class Record(Reading, frozen=True): ...


class RecordLater(Reading, frozen=True): ...


class Dispute(Reading, frozen=True): ...


class Recorded(Reading, frozen=True): ...


R = TypeVar("R", bound=Reading)


def new(kind: type[R]) -> R:
    amount = Decimal(random.randrange(1, 10**6)).scaleb(-2)
    return kind(id=uuid4(), at=datetime.now(UTC), amount=amount)


class Meter(Aggregate, domain="meter"):
    total: Decimal = Decimal(0)

    @handles
    def record(self, command: Record) -> Recorded:
        return Recorded(**dict(command))

    @handles
    def later(self, command: RecordLater) -> Schedule:
        return Schedule(str(command.id), Record(**dict(command)), after=0)

    @handles
    def dispute(self, command: Dispute) -> None:
        raise Rejected("a reading is final")

    @applies
    def recorded(self, event: Recorded) -> None:
        self.total += event.amount


class Invoice(Meter, domain="invoice"): ...


def bill(event: Recorded) -> Send:
    return Send(Invoice, event.meter, Record(**dict(event)))


router = EventRouter("router", source=Meter).on(Recorded, bill)


class Billing(ProcessManager, name="billing", sources=[Meter], key=BY_ROOT):
    @handles
    def recorded(self, event: Recorded) -> Send:
        return bill(event)


class Plain(Projector, name="plain", sources=[Meter]):
    def __init__(self) -> None:
        self.seen: set[UUID] = set()

    def reset(self) -> None:
        self.seen.clear()

    @handles
    def recorded(self, event: Recorded) -> None:
        self.seen.add(event.id)


class InMemory(Plain, name="in-memory", sources=[Meter], durable=False): ...


class Async(Plain, name="async", sources=[Meter]):
    @handles
    async def recorded(self, event: Recorded) -> None:
        self.seen.add(event.id)


@workflow("child")
async def child(run: RunContext, reading: Reading) -> Reading:
    return reading


@workflow("parent")
async def parent(run: RunContext, readings: list[Reading]) -> list[Reading]:
    return list(await run.gather(*(run.child(child, each) for each in readings)))


@workflow("listener")
async def listener(run: RunContext, count: int) -> None:
    for _ in range(count):
        run.emit(await run.receive(Reading))


COMPONENTS = [Meter, Invoice, router, child]
"""The application whose store the command line reads."""
