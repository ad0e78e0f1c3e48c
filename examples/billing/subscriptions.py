"""A customer's subscription and its invoices. Its root is the customer's id."""

from dataclasses import dataclass

from sagacity import Aggregate, Rejected, applies, handles


@dataclass(frozen=True)
class Subscribe:
    """Begin a subscription at a monthly price."""

    billed_to: str
    cents: int
    partner: str | None


@dataclass(frozen=True)
class Bill:
    """Invoice a month, unless it has been invoiced or the subscription has ended."""

    month: str


@dataclass(frozen=True)
class Settle:
    """Record that a month's invoice has been paid."""

    month: str


@dataclass(frozen=True)
class WriteOff:
    """Give up on a month's invoice, which ends the subscription."""

    month: str


@dataclass(frozen=True)
class Unsubscribe:
    """End the subscription. This is refused while an invoice is open."""


@dataclass(frozen=True)
class Subscribed:
    """The subscription has begun."""

    billed_to: str
    cents: int
    partner: str | None


@dataclass(frozen=True)
class Invoiced:
    """A month's invoice is open."""

    month: str
    cents: int


@dataclass(frozen=True)
class Paid:
    """A month's invoice has been paid."""

    month: str
    cents: int
    partner: str | None


@dataclass(frozen=True)
class WrittenOff:
    """A month's invoice will never be paid."""

    month: str


@dataclass(frozen=True)
class Ended:
    """The subscription has ended, and gets no more invoices."""


class Subscription(Aggregate, domain="subscription"):
    """One customer's price and invoices."""

    is_active: bool = False
    cents: int = 0
    partner: str | None = None
    invoices: dict[str, str] = {}
    """By month: "open", "paid" or "written off"."""

    @handles
    def subscribe(self, command: Subscribe) -> Subscribed:
        if self.next_sequence:
            raise Rejected("it has begun already", code="exists")
        return Subscribed(command.billed_to, command.cents, command.partner)

    @handles
    def bill(self, command: Bill) -> Invoiced | None:
        is_due = self.is_active and command.month not in self.invoices
        return Invoiced(command.month, self.cents) if is_due else None

    @handles
    def close_invoice(self, command: Settle | WriteOff) -> Paid | list[WrittenOff | Ended]:
        if self.invoices.get(command.month) != "open":
            raise Rejected("no such invoice is open", code="not_open")
        if isinstance(command, Settle):
            return Paid(command.month, self.cents, self.partner)
        return [WrittenOff(command.month), Ended()]

    @handles
    def unsubscribe(self, command: Unsubscribe) -> Ended:
        if not self.next_sequence:
            raise Rejected("it has not begun yet", code="not_begun")
        if "open" in self.invoices.values():
            raise Rejected("an invoice is open", code="owes")
        return Ended()

    @applies
    def subscribed(self, event: Subscribed) -> None:
        self.is_active, self.cents, self.partner = True, event.cents, event.partner

    @applies
    def invoiced(self, event: Invoiced) -> None:
        self.invoices[event.month] = "open"

    @applies
    def closed(self, event: Paid | WrittenOff) -> None:
        self.invoices[event.month] = "paid" if isinstance(event, Paid) else "written off"

    @applies
    def ended(self, event: Ended) -> None:
        self.is_active = False
