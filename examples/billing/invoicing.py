"""Each month every customer is billed, and each invoice is collected by a run of its own."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from examples.billing import outside
from examples.billing.models import Customer
from examples.billing.subscriptions import Bill, Invoiced, Settle, Subscription, WriteOff
from sagacity import (
    Context,
    Cron,
    Rejected,
    RunContext,
    Saga,
    Start,
    StepContext,
    StepFailed,
    handles,
    workflow,
)

REMINDERS, GRACE = 2, timedelta(days=3)


@dataclass(frozen=True)
class Invoice:
    """What one run of `collection` is to collect."""

    customer: str
    month: str
    cents: int


@dataclass(frozen=True)
class CardChanged:
    """Tells a collection that is waiting to try the customer's card again."""


def list_customers(ctx: StepContext) -> list[str]:
    return [str(id) for id in Customer.objects.order_by("id").values_list("id", flat=True)]


@workflow("invoicing")
async def invoicing(run: RunContext, tick: datetime) -> None:
    async def bill(customer: str) -> None:
        with suppress(Rejected):  # The customer has been erased since the listing.
            await run.ask(Subscription, customer, Bill(f"{tick:%Y-%m}"))

    await run.gather(*map(bill, await run.step(list_customers, idempotent=True)))


monthly = Cron("monthly", "0 6 1 * *", invoicing, catch_up=True)


def charge(ctx: StepContext, invoice: Invoice) -> None:
    card = Customer.objects.get(id=invoice.customer).card
    outside.charge(ctx.idempotency_key, invoice.customer, card, invoice.cents)


def refund(ctx: StepContext, result: None, invoice: Invoice) -> None:
    outside.reverse(ctx.action_key)


def remind(ctx: StepContext, invoice: Invoice) -> None:
    outside.call(ctx.idempotency_key, "reminder", invoice.customer)


@workflow("collection", keep=timedelta(days=90))
async def collection(run: RunContext, invoice: Invoice) -> bool:
    """Dunning: after each reminder, try again whenever the card is changed, and at the deadline."""
    reminders, deadline = 0, run.now
    while not await _is_charged(run, invoice):
        if run.now >= deadline:
            if reminders == REMINDERS:
                await run.ask(Subscription, invoice.customer, WriteOff(invoice.month))
                return False
            with suppress(StepFailed):
                await run.step(remind, invoice, idempotent=True)
            reminders, deadline = reminders + 1, run.now + GRACE
        await run.receive(CardChanged, timeout=deadline - run.now)
    await run.ask(Subscription, invoice.customer, Settle(invoice.month))
    return True


async def _is_charged(run: RunContext, invoice: Invoice) -> bool:
    while True:
        try:
            await run.step(
                charge, invoice, compensate=refund, idempotent=True, limit=outside.gateway
            )
        except StepFailed:  # The gateway is down, which is no fault of the customer's.
            await run.sleep(timedelta(hours=1))
        except Rejected:
            return False
        else:
            return True


class Collector(Saga, name="collector", source=Subscription):
    """Starts a collection for each invoice."""

    @handles
    def collect(self, event: Invoiced, context: Context) -> Start:
        invoice = Invoice(context.source.root, event.month, event.cents)
        return Start(collection, invoice, id=f"{invoice.customer}/{invoice.month}")
