"""The application that wrote the released stores' second half: what format 2 added.

It is frozen: it stands for a user's code, which does not change when Sagacity is upgraded.
"""

import enum
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from uuid import UUID

from pydantic import BaseModel

from sagacity import (
    Aggregate,
    Cron,
    Limit,
    Rejected,
    RunContext,
    StepContext,
    applies,
    handles,
    workflow,
)


class Tier(enum.Enum):
    PLAIN = enum.auto()
    GOLD = enum.auto()


@dataclass(frozen=True)
class Card:
    token: UUID


@dataclass(frozen=True)
class Voucher:
    token: UUID


class Details(BaseModel):
    email: str = ""
    tier: Tier = Tier.PLAIN
    pays_by: Card | Voucher | None = None
    since: datetime | None = None


@dataclass(frozen=True)
class Join:
    details: Details


@dataclass(frozen=True)
class Joined:
    __version__ = 2

    details: Details


@dataclass(frozen=True)
class Owe:
    amount: Decimal


@dataclass(frozen=True)
class Owed:
    amount: Decimal


@dataclass(frozen=True)
class Signed:
    by: str


class JoinedAlready(Rejected):
    def __init__(self, tier):
        super().__init__("joined already", "joined")
        self.tier = tier


class Member(Aggregate, domain="member"):
    details: Details | None = None
    dues: Decimal = Decimal(0)

    @handles
    def join(self, command: Join) -> Joined:
        if self.details is not None:
            raise JoinedAlready(self.details.tier.name)
        return Joined(command.details)

    @handles
    def owe(self, command: Owe) -> Owed:
        return Owed(command.amount)

    @applies
    def joined(self, event: Joined) -> None:
        self.details = event.details

    @applies
    def owed(self, event: Owed) -> None:
        self.dues += event.amount


printer = Limit("printer", concurrency=1, rate=100)


def print_pass(ctx: StepContext, side: str) -> str:
    ctx.resolve("desk").call(f"print {side}", ctx.idempotency_key)
    return side.upper()


def shred(ctx: StepContext, printed: str | None, side: str) -> None:
    ctx.resolve("desk").call(f"shred {printed}", ctx.action_key)


@workflow("vetting")
async def vetting(run: RunContext, member: str) -> UUID:
    await run.sleep(timedelta(days=1))
    return UUID(int=len(member))


@workflow("renewal")
async def renewal(run: RunContext, member: str) -> str:
    await run.ask(Member, member, Owe(Decimal("9.90")), compensate=Owe(Decimal("-9.90")))
    sides = await run.gather(
        *(
            run.step(print_pass, f"{member} {side}", compensate=shred, limit=printer)
            for side in ("front", "back")
        )
    )
    vetted = await run.child(vetting, member)
    signed = await run.receive(Signed)
    return f"{' and '.join(sides)}, {vetted.int}, {signed.by}, {run.metadata['user']}"


@workflow("greeting", keep=timedelta(seconds=1))
async def greeting(run: RunContext, member: str) -> None:
    pass


@workflow("census")
async def census(run: RunContext, tick: datetime) -> None:
    pass


COMPONENTS = [
    Member,
    printer,
    vetting,
    renewal,
    greeting,
    census,
    Cron("june", "0 0 1 6 *", census),
]
