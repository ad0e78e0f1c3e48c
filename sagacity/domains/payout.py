"""A workflow that pays a marketplace's sellers from a bank account: each exactly once, or none."""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Protocol

from sagacity import Limit, Rejected, RunContext, StepContext, workflow
from sagacity.domains.bank import Account, Deposit, Withdraw

NEEDS_APPROVAL = Decimal(10_000)


@dataclass(frozen=True)
class Line:
    """The amount that one seller is owed."""

    seller: str
    amount: Decimal


@dataclass(frozen=True)
class Batch:
    """The payout's input: the account to pay from, and the sellers to pay."""

    account: str
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Approved:
    """The message that lets a large payout go ahead."""

    by: str


@dataclass(frozen=True)
class Declined:
    """The message that stops a large payout."""

    by: str


class Provider(Protocol):
    """The payment service, named "provider". It acts only once for each idempotency key."""

    def transfer(self, key: str, line: Line) -> str:
        """Pay a seller, and return the transfer's reference.

        Raise `Rejected` if the seller is invalid or the key has been reversed.
        """

    def reverse(self, key: str) -> None:
        """Take back the transfer with this key, if there is one, and refuse the key from now on."""

    def mail(self, key: str, text: str) -> None: ...


def transfer(ctx: StepContext, line: Line) -> str:
    service: Provider = ctx.resolve("provider")
    return service.transfer(ctx.idempotency_key, line)


def reverse(ctx: StepContext, reference: str | None, line: Line) -> None:
    ctx.resolve("provider").reverse(ctx.action_key)


def mail(ctx: StepContext, text: str) -> None:
    ctx.resolve("provider").mail(ctx.idempotency_key, text)


provider = Limit("provider", concurrency=5, rate=200)


@workflow("payout")
async def payout(run: RunContext, batch: Batch) -> int:
    total = sum((line.amount for line in batch.lines), Decimal(0))
    await run.ask(Account, batch.account, Withdraw(total), compensate=Deposit(total))
    if total >= NEEDS_APPROVAL:
        answer = await run.receive(Approved | Declined, timeout=timedelta(days=2))
        if answer is None:
            await run.step(mail, f"{run.id} awaits your approval", idempotent=True, name="remind")
            answer = await run.receive(Approved | Declined, timeout=timedelta(days=3))
        if not isinstance(answer, Approved):
            raise Rejected("not approved", code="declined" if answer else "expired")
    references = await run.gather(
        *(
            run.step(transfer, line, compensate=reverse, idempotent=True, limit=provider)
            for line in batch.lines
        )
    )
    await run.step(mail, f"{run.id} paid {total}", idempotent=True, name="summarise")
    return len(references)


COMPONENTS = [Account, payout, provider]
