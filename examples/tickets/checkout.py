"""Every payment ends as a ticket or a refund, in whatever order things arrive."""

from dataclasses import dataclass
from datetime import timedelta

from sagacity import (
    Aggregate,
    Cancel,
    ProcessManager,
    Rejection,
    Retry,
    Schedule,
    Send,
    Start,
    StepContext,
    applies,
    handles,
    rejected,
    step,
    workflow,
)

from .outside import Gateway, Mailer
from .shows import Booking, FreeSeats, Held, Sell, Show, Sold

WAIT_FOR_HOLD = timedelta(minutes=10)
PATIENTLY = Retry(attempts=10)


@dataclass(frozen=True)
class Pay:
    payment: str
    order: str
    cents: int


@dataclass(frozen=True)
class Paid(Pay): ...


class Payment(Aggregate, domain="payment"):
    @handles
    def pay(self, command: Pay) -> Paid:
        return Paid(command.payment, command.order, command.cents)

    @applies
    def paid(self, event: Paid) -> None: ...


def send_ticket(ctx: StepContext[Booking]) -> None:
    text = f"Your ticket for {ctx.input.show}: seat {ctx.input.seat}"
    ctx.resolve(Mailer).send(ctx.input.customer, text, key=ctx.idempotency_key)


def pay_back(ctx: StepContext[str]) -> None:
    ctx.resolve(Gateway).refund(ctx.input, key=ctx.idempotency_key)


# Neither may be given up, so one that keeps failing waits for an operator.
ticket = workflow(
    "ticket",
    [step("mail", send_ticket, idempotent=True, retry=PATIENTLY, on_failure="dead_letter")],
)
refund = workflow(
    "refund",
    [step("pay back", pay_back, idempotent=True, retry=PATIENTLY, on_failure="dead_letter")],
)


@dataclass(frozen=True)
class Booked:
    booking: Booking


@dataclass(frozen=True)
class PaidEarly:
    payment: str
    cents: int


@dataclass(frozen=True)
class GiveUp:
    payment: str


@dataclass(frozen=True)
class GaveUp:
    payment: str


def order_of(event: Paid | Held | Sold) -> str:
    return event.order if isinstance(event, Paid) else event.booking.order


class Checkout(ProcessManager, name="checkout", sources=[Show, Payment], key=order_of):
    booking: Booking | None = None
    early: dict[str, int] = {}

    @handles
    def held(self, event: Held) -> list[Booked | Cancel | Send]:
        booking = event.booking
        sales = [Send(Show, booking.show, Sell(booking, *paid)) for paid in self.early.items()]
        return [Booked(booking), *sales, *map(Cancel, self.early)]

    @handles
    def paid(self, event: Paid) -> Send | list[PaidEarly | Schedule]:
        if self.booking:
            return Send(Show, self.booking.show, Sell(self.booking, event.payment, event.cents))
        deadline = Schedule(event.payment, GiveUp(event.payment), after=WAIT_FOR_HOLD)
        return [PaidEarly(event.payment, event.cents), deadline]

    @handles
    def sold(self, event: Sold) -> Start:
        return Start(ticket, event.booking)

    @rejected
    def not_sold(self, rejection: Rejection[Sell]) -> Start:
        return Start(refund, rejection.command.payment)

    @handles
    def give_up(self, command: GiveUp) -> list[GaveUp | Start]:
        return [GaveUp(command.payment), Start(refund, command.payment)]

    @applies
    def booked(self, event: Booked) -> None:
        self.booking, self.early = event.booking, {}

    @applies
    def paid_early(self, event: PaidEarly) -> None:
        self.early[event.payment] = event.cents

    @applies
    def gave_up(self, event: GaveUp) -> None:
        del self.early[event.payment]


COMPONENTS = [Show, FreeSeats, Payment, Checkout, ticket, refund]
