"""An application with every kind of trouble that an operator can repair in the console."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from types import SimpleNamespace

from sagacity import (
    Aggregate,
    Cron,
    Limit,
    Rejected,
    Retry,
    RunContext,
    Runtime,
    StepContext,
    applies,
    handles,
    workflow,
)

HOURLY = Retry(5, delay=3_600, max_delay=3_600)


@dataclass(frozen=True)
class Ship:
    number: int


@dataclass(frozen=True)
class Shipped:
    pass


@dataclass(frozen=True)
class Approved:
    by: str


faults = SimpleNamespace(are_on=True)


class Parcel(Aggregate, domain="parcel", retry=Retry(1)):
    """An aggregate whose command fails in one of three ways while the faults are on."""

    @handles
    def ship(self, command: Ship) -> Shipped:
        if faults.are_on and command.number % 5 < 3:
            raise TimeoutError(f"the carrier did not answer for {self.root}")
        if faults.are_on and command.number % 5 == 3:
            raise TimeoutError(f"customs did not answer for {self.root}")
        if faults.are_on:
            raise KeyError(self.root)
        return Shipped()

    @applies
    def shipped(self, event: Shipped) -> None:
        pass


def reserve(ctx: StepContext, what: str) -> str:
    return f"reserved {what}"


def release(ctx: StepContext, result: str | None, what: str) -> None:
    if what == "fragile":
        raise Rejected("it is broken")


def charge(ctx: StepContext, what: str) -> None:
    if what in ("stuck", "parked"):
        raise ConnectionError("the bank is down")


@workflow("order")
async def order(run: RunContext, what: str) -> None:
    if what == "plain":
        await run.sleep(timedelta(days=1))
    await run.step(reserve, what, compensate=release)
    if what == "bug":
        raise ZeroDivisionError("a bug")
    if what == "shipped":
        await run.ask(Parcel, "p", Ship(0))
    if what == "approved" and (await run.receive(Approved)).by == "nobody":
        raise ZeroDivisionError("a bug")
    if what == "fragile":
        raise Rejected("not wanted")
    if what == "parked":
        await run.step(charge, what, on_failure="dead_letter")
    await run.step(charge, what, idempotent=True, retry=HOURLY)


provider = Limit("provider", rate=1, per=3_600)


@workflow("report")
async def report(run: RunContext, tick: datetime) -> None:
    pass


@workflow("payout")
async def payout(run: RunContext, seller: str) -> None:
    async def pay(what: str) -> None:
        await run.step(reserve, what)
        await run.step(charge, what, limit=provider)

    await run.child(order, "tea", id="first-order")
    await run.receive(Approved)
    await run.gather(pay("left"), pay("right"), run.sleep(timedelta(days=2)))


def shop(store):
    faults.are_on = True
    components = [Parcel, order, payout, provider, report, Cron("nightly", "0 3 * * *", report)]
    return Runtime(components, store=store, retry=Retry(1))
