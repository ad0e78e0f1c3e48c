"""Partners earn a fifth of what the customers whom they brought pay, and are paid it out."""

from dataclasses import dataclass
from datetime import timedelta

from examples.billing import outside
from examples.billing.subscriptions import Paid, Subscription
from sagacity import (
    Aggregate,
    Rejected,
    RunContext,
    Saga,
    Send,
    StepContext,
    applies,
    handles,
    workflow,
)

NEEDS_APPROVAL = 100_00


@dataclass(frozen=True)
class Adjust:
    """Add to a partner's balance, or with a negative amount take from it."""

    cents: int


@dataclass(frozen=True)
class Adjusted:
    """A partner's balance has changed by this amount."""

    cents: int


class Partner(Aggregate, domain="partner"):
    """What a partner has earned and has not been paid. It never goes below zero."""

    cents: int = 0

    @handles
    def adjust(self, command: Adjust) -> Adjusted:
        if self.cents + command.cents < 0:
            raise Rejected("the partner has not earned that much", code="insufficient_funds")
        return Adjusted(command.cents)

    @applies
    def adjusted(self, event: Adjusted) -> None:
        self.cents += event.cents


class Commission(Saga, name="commission", source=Subscription):
    """Credits a partner for each payment of a customer whom the partner brought."""

    @handles
    def earn(self, event: Paid) -> Send | None:
        return Send(Partner, event.partner, Adjust(event.cents // 5)) if event.partner else None


@dataclass(frozen=True)
class Payout:
    """A partner's request to be paid."""

    partner: str
    cents: int


@dataclass(frozen=True)
class Decision:
    """An approver's answer to a large payout."""

    is_approved: bool


def transfer(ctx: StepContext, asked: Payout) -> None:
    outside.call(ctx.idempotency_key, "transfer", asked.partner, asked.cents)


def recall(ctx: StepContext, result: None, asked: Payout) -> None:
    outside.reverse(ctx.action_key)


@workflow("payout")
async def payout(run: RunContext, asked: Payout) -> None:
    await run.ask(Partner, asked.partner, Adjust(-asked.cents), compensate=Adjust(asked.cents))
    if asked.cents >= NEEDS_APPROVAL:
        decision = await run.receive(Decision, timeout=timedelta(days=5))
        if not (decision and decision.is_approved):
            raise Rejected("it was not approved", code="not_approved")
    await run.step(transfer, asked, compensate=recall, idempotent=True, limit=outside.gateway)
