"""The checkout's steps, and the services that it needs. A run's id is its order's id.

Every service deduplicates by the key that it is given, which makes every step idempotent. It
undoes by that same key, so a compensation also works when the action's answer never came.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

from sagacity import StepContext, step, workflow
from sagacity.domains.checkout.inventory import Inventory, Release, Reserve


@dataclass(frozen=True)
class Order:
    sku: str
    quantity: int
    amount: Decimal
    card: str
    """The payment provider's token for the card. Inputs are stored, so never its number."""
    address: str
    email: str


@dataclass(frozen=True)
class Charge:
    id: str
    amount: Decimal


@dataclass(frozen=True)
class Shipment:
    tracking: str


class Payments(Protocol):
    """The service named "payments"."""

    def charge(self, key: str, order_id: str, card: str, amount: Decimal) -> Charge:
        """Charge once for each key, or raise `Rejected`."""

    def refund(self, key: str) -> None:
        """Refund the charge of that key if there is one, and refuse it from now on."""


class Shipping(Protocol):
    """The service named "shipping"."""

    def ship(self, key: str, order_id: str, address: str) -> Shipment:
        """Book one shipment for each key, or raise `Rejected`."""

    def cancel(self, key: str) -> None:
        """Cancel the shipment of that key if there is one, and refuse it from now on."""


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
        # A mail that cannot be sent is no reason to call a parcel back.
        step("notify", notify, idempotent=True, on_failure="dead_letter"),
    ],
)
