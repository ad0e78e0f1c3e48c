"""The application that wrote the released stores.

It is frozen: it stands for a user's code, which does not change when Sagacity is upgraded.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from sagacity import (
    BY_ROOT,
    Aggregate,
    Context,
    ProcessManager,
    Projector,
    Rejected,
    Retry,
    Saga,
    Schedule,
    Send,
    StepContext,
    applies,
    handles,
    step,
    workflow,
)

# What the application's surroundings cannot do at present.
BROKEN: set[str] = set()


def _need(part: str) -> None:
    if part in BROKEN:
        raise LookupError(f"{part} is broken")


@dataclass(frozen=True)
class Lend:
    book: str
    fee: Decimal


@dataclass(frozen=True)
class Lent:
    book: str
    fee: Decimal
    at: datetime


@dataclass(frozen=True)
class Charge:
    amount: Decimal


@dataclass(frozen=True)
class Charged:
    amount: Decimal


@dataclass(frozen=True)
class Counted:
    pass


@dataclass(frozen=True)
class Overdue:
    fine: Decimal


class Reader(Aggregate, domain="reader"):
    books: list[str] = []

    @handles
    def lend(self, command: Lend, context: Context) -> Lent:
        if command.book in self.books:
            raise Rejected("already lent", code="lent")
        return Lent(command.book, command.fee, context.now)

    @applies
    def lent(self, event: Lent) -> None:
        self.books.append(event.book)


class Bill(Aggregate, domain="bill", retry=Retry(delay=3600, max_delay=3600)):
    charges: list[Decimal] = []

    @handles
    def charge(self, command: Charge) -> Charged:
        _need(f"bill {self.root}")
        return Charged(command.amount)

    @applies
    def charged(self, event: Charged) -> None:
        self.charges.append(event.amount)


class Billing(Saga, name="billing", source=Reader, retry=Retry(attempts=1)):
    @handles
    def bill(self, event: Lent, context: Context) -> Send:
        _need(f"book {event.book}")
        return Send(Bill, context.source.root, Charge(event.fee))


class Fines(ProcessManager, name="fines", sources=[Reader], key=BY_ROOT):
    loans: int = 0

    @handles
    def lent(self, event: Lent) -> list[Counted | Schedule]:
        fine = Overdue(Decimal(10) * (self.loans + 1))
        return [Counted(), Schedule("overdue", fine, after=timedelta(days=14))]

    @handles
    def overdue(self, message: Overdue) -> Send:
        return Send(Bill, self.root, Charge(message.fine))

    @applies
    def counted(self, event: Counted) -> None:
        self.loans += 1


class Catalogue(Projector, name="catalogue", sources=[Reader]):
    @handles
    def lent(self, event: Lent) -> None:
        self.resolve("desk").note(event.book)


@dataclass(frozen=True)
class Order:
    book: str


@dataclass(frozen=True)
class Invoice:
    total: Decimal


def buy(ctx: StepContext[Order]) -> Invoice:
    ctx.resolve("desk").call("buy", ctx.idempotency_key)
    return Invoice(Decimal("12.50"))


def deliver(ctx: StepContext[Order]) -> None:
    ctx.resolve("desk").call("deliver", ctx.idempotency_key)


def shelve(ctx: StepContext[Order]) -> str:
    ctx.resolve("desk").call("shelve", ctx.idempotency_key)
    return f"{ctx.input.book} for {ctx.results['buy'].total}"


purchase = workflow(
    "purchase",
    [step("buy", buy), step("deliver", deliver, idempotent=True), step("shelve", shelve)],
)


class Desk:
    """The outside world."""

    def __init__(self):
        self.books, self.calls = [], {}

    def note(self, book):
        self.books.append(book)

    def call(self, name, key):
        self.calls.setdefault(name, []).append(key)


COMPONENTS = [Reader, Bill, Billing, Fines, Catalogue, purchase]
