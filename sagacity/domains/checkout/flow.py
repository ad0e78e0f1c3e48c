"""The checkout's steps, and the services that they need. A run's id is its order's id.

Every service deduplicates by the idempotency key that it is given, which makes every step
idempotent. A service also undoes by that key, so a compensation works even if the action's answer
never arrived.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

from sagacity import StepContext, step, workflow
from sagacity.domains.checkout.inventory import Inventory, Release, Reserve


@dataclass(frozen=True)
class Order:
    """The checkout's input: what is bought, how it is paid for, and where it goes."""

    sku: str
    quantity: int
    amount: Decimal
    card: str
    """The payment provider's token for the card. Never use the card's number: inputs are stored."""
    address: str
    email: str


@dataclass(frozen=True)
class Charge:
    """The payment provider's record of a payment."""

    id: str
    amount: Decimal


@dataclass(frozen=True)
class Shipment:
    """The carrier's record of a booked shipment."""

    tracking: str


class Payments(Protocol):
    """The service named "payments"."""

    def charge(self, key: str, order_id: str, card: str, amount: Decimal) -> Charge:
        """Charge once for each key, or raise `Rejected`."""

    def refund(self, key: str) -> None:
        """Refund the charge with this key, if there is one, and refuse the key from now on."""


class Shipping(Protocol):
    """The service named "shipping"."""

    def ship(self, key: str, order_id: str, address: str) -> Shipment:
        """Book one shipment for each key, or raise `Rejected`."""

    def cancel(self, key: str) -> None:
        """Cancel the shipment with this key, if there is one, and refuse the key from now on."""


class Mailer(Protocol):
    """The service named "mailer"."""

    def send(self, key: str, order_id: str, to: str, text: str) -> None:
        """Send one mail for each key."""


def reserve(ctx: StepContext[Order]) -> None:
    ctx.ask(Inventory, ctx.input.sku, Reserve(ctx.run_id, ctx.input.quantity))


def release(ctx: StepContext[Order], _: None) -> None:
    ctx.ask(Inventory, ctx.input.sku, Release(ctx.run_id))


def charge(ctx: StepContext[Order]) -> Charge:
    payments: Payments = ctx.resolve("payments")
    return payments.charge(ctx.idempotency_key, ctx.run_id, ctx.input.card, ctx.input.amount)


def refund(ctx: StepContext[Order], _: Charge | None) -> None:
    payments: Payments = ctx.resolve("payments")
    payments.refund(ctx.action_key)


def ship(ctx: StepContext[Order]) -> Shipment:
    shipping: Shipping = ctx.resolve("shipping")
    return shipping.ship(ctx.idempotency_key, ctx.run_id, ctx.input.address)


def cancel_shipment(ctx: StepContext[Order], _: Shipment | None) -> None:
    shipping: Shipping = ctx.resolve("shipping")
    shipping.cancel(ctx.action_key)


def notify(ctx: StepContext[Order]) -> None:
    mailer: Mailer = ctx.resolve("mailer")
    text = f"Your order is on its way as {ctx.results['ship'].tracking}."
    mailer.send(ctx.idempotency_key, ctx.run_id, ctx.input.email, text)


checkout = workflow(
    "checkout",
    [
        step("reserve", reserve, release, idempotent=True),
        step("charge", charge, refund, idempotent=True),
        step("ship", ship, cancel_shipment, idempotent=True),
        # If the mail cannot be sent, keep a dead letter instead of undoing the order.
        step("notify", notify, idempotent=True, on_failure="dead_letter"),
    ],
)
