"""Orders that are cancelled unless they are paid within an hour."""

from dataclasses import dataclass
from datetime import timedelta

from sagacity import (
    Aggregate,
    Cancel,
    ProcessManager,
    Rejected,
    Rejection,
    Schedule,
    Send,
    applies,
    handles,
    rejected,
)

HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Place:
    within: timedelta = HOUR


@dataclass(frozen=True)
class Settle:
    how: str


@dataclass(frozen=True)
class Pay:
    order_id: str


@dataclass(frozen=True)
class Placed:
    order_id: str
    within: timedelta


@dataclass(frozen=True)
class Settled:
    how: str


@dataclass(frozen=True)
class Paid:
    order_id: str


@dataclass(frozen=True)
class Overdue:
    pass


@dataclass(frozen=True)
class Noted:
    what: str


class Order(Aggregate, domain="order"):
    """An aggregate that records how it was settled. The root "embargoed" refuses to be."""

    fates: list[str] = []

    @handles
    def place(self, command: Place) -> Placed:
        return Placed(self.root, command.within)

    @handles
    def settle(self, command: Settle) -> Settled:
        if self.root == "embargoed":
            raise Rejected("not there", code="embargo")
        return Settled(command.how)

    @applies
    def changed(self, event: Placed | Settled) -> None:
        if isinstance(event, Settled):
            self.fates.append(event.how)


class Payment(Aggregate, domain="payment"):
    """An aggregate that records the payment of an order."""

    @handles
    def pay(self, command: Pay) -> Paid:
        return Paid(command.order_id)

    @applies
    def paid(self, event: Paid) -> None: ...


class Fulfilment(ProcessManager, name="fulfilment", sources=[Order, Payment], key="order_id"):
    """A process manager that ships an order once it is placed and paid, or else cancels it."""

    seen: list[str] = []

    @handles
    def placed(self, event: Placed):
        yield Noted("placed")
        if "paid" in self.seen:
            yield Send(Order, self.root, Settle("shipped"))
        else:
            yield Schedule("deadline", Overdue(), after=event.within)

    @handles
    def paid(self, event: Paid):
        yield from (Noted("paid"), Cancel("deadline"))
        if self.seen == ["placed"]:
            yield Send(Order, self.root, Settle("shipped"))

    @handles
    def overdue(self, message: Overdue):
        # This handler checks nothing: only the timer's `Cancel` protects a paid order.
        return [Noted("overdue"), Send(Order, self.root, Settle("cancelled"))]

    @rejected
    def refused(self, rejection: Rejection[Settle]) -> Noted:
        return Noted(rejection.code)

    @applies
    def noted(self, event: Noted) -> None:
        self.seen.append(event.what)


COMPONENTS = [Order, Payment, Fulfilment]
