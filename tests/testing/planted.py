"""Five domains with one bug each. With `fixed`, a domain's test uses the corrected code."""

from dataclasses import dataclass
from datetime import UTC, datetime

from hypothesis import strategies as st

from sagacity import (
    Aggregate,
    Context,
    EventRouter,
    Rejected,
    Rejection,
    Send,
    applies,
    handles,
    rejected,
)
from sagacity.testing import Simulation

NAMES = ["alice", "bob"]


@dataclass(frozen=True)
class Pay:
    to: str
    amount: int


@dataclass(frozen=True)
class Change:
    amount: int


@dataclass(frozen=True)
class PaymentRequested(Pay):
    pass


@dataclass(frozen=True)
class Paid(Pay):
    pass


@dataclass(frozen=True)
class Changed(Change):
    pass


payments = st.lists(
    st.tuples(
        st.sampled_from(NAMES),
        st.builds(Pay, st.sampled_from([*NAMES, "closed"]), st.integers(40, 100)),
    ),
    max_size=6,
)


class Purse(Aggregate):
    """The base aggregate, with a balance. The root "closed" refuses every change."""

    balance: int = 100

    @handles
    def change(self, command: Change) -> Changed:
        if self.root == "closed":
            raise Rejected("closed")
        return Changed(command.amount)

    @applies
    def changed(self, event: Changed) -> None:
        self.balance += event.amount


class Trusting(Purse, domain="purse"):
    """A purse that leaves a payment's debit, and the check of funds, to a saga."""

    @handles
    def pay(self, command: Pay) -> PaymentRequested:
        return PaymentRequested(command.to, command.amount)

    @applies
    def requested(self, event: PaymentRequested) -> None:
        pass

    @rejected
    def drop(self, rejection: Rejection[Change]) -> None:
        pass


def check_then_act(fixed, schedule, payments):
    """The saga checks the funds, and another transfer takes them before its debit lands."""

    def debit(event, destination, context: Context):
        if destination.balance < event.amount:
            return None
        pin = destination.next_sequence if fixed else None
        return Send(Trusting, destination.root, Change(-event.amount), expected_sequence=pin)

    saga = EventRouter("debit", source=Trusting).on(
        PaymentRequested, debit, prepares=lambda event: (Trusting, "shared")
    )
    with Simulation([Trusting, saga], schedule) as sim:
        sim.invariant(lambda: all(each.balance >= 0 for each in sim.states(Trusting).values()))
        for payer, payment in payments:
            sim.ref(Trusting, payer).ask(payment)
        sim.drain()


class Forgetful(Purse, domain="purse"):
    """A purse with a bug: it does not refund a payment that the payee refuses."""

    @handles
    def pay(self, command: Pay) -> Paid:
        return Paid(command.to, command.amount)

    @applies
    def paid(self, event: Paid) -> None:
        self.balance -= event.amount


class Refunding(Forgetful, domain="purse"):
    """The corrected `Forgetful`."""

    @rejected
    def refund(self, rejection: Rejection[Change]) -> Changed:
        return Changed(rejection.command.amount)


def missing_compensation(fixed, schedule, payments):
    purse = Refunding if fixed else Forgetful
    saga = EventRouter("credit", source=purse).on(
        Paid, lambda event: Send(purse, event.to, Change(event.amount))
    )
    with Simulation([purse, saga], schedule) as sim:
        for payer, payment in payments:
            sim.ref(purse, payer).ask(payment)
        sim.drain()
        assert sum(sim.ref(purse, name).state().balance for name in NAMES) == 200, "money is lost"


@dataclass(frozen=True)
class Found:
    pass


@dataclass(frozen=True)
class Join:
    pass


@dataclass(frozen=True)
class Founded:
    pass


@dataclass(frozen=True)
class Joined:
    pass


class Member(Aggregate, domain="member"):
    """An aggregate that founds or joins the club."""

    @handles
    def act(self, command: Found | Join) -> Founded | Joined:
        return Founded() if isinstance(command, Found) else Joined()

    @applies
    def acted(self, event: Founded | Joined) -> None:
        pass


class Club(Aggregate, domain="club"):
    """An aggregate with a bug: it assumes that it is founded before anyone joins."""

    members: int = 0

    @handles
    def act(self, command: Found | Join) -> Founded | Joined:
        return Founded() if isinstance(command, Found) else Joined()

    @applies
    def founded(self, event: Founded) -> None:
        self.members = 1

    @applies
    def joined(self, event: Joined) -> None:
        self.members += 1


class PatientClub(Club, domain="club"):
    """The corrected `Club`."""

    @applies
    def founded(self, event: Founded) -> None:
        self.members += 1


def order_across_roots(fixed, schedule, payments):
    """Alice founds the club before anyone joins, but her event may reach it after theirs."""
    club = PatientClub if fixed else Club
    saga = EventRouter("roll", source=Member)
    saga.on(Founded, lambda event: Send(club, "chess", Found()))
    saga.on(Joined, lambda event: Send(club, "chess", Join()))
    with Simulation([Member, club, saga], schedule) as sim:
        sim.ref(Member, "alice").ask(Found())
        for number in range(len(payments)):
            sim.ref(Member, f"friend-{number}").ask(Join())
        sim.drain()
        assert sim.ref(club, "chess").state().members == 1 + len(payments), "a member is lost"


class Listing(Forgetful, domain="purse"):
    """A purse that lists its payees: the corrected `Meddling`."""

    payees: list[str] = []

    @applies
    def paid(self, event: Paid) -> None:
        self.payees.append(event.to)


class Meddling(Listing, domain="purse"):
    """A purse with a bug: its handler changes state."""

    @handles
    def pay(self, command: Pay) -> Paid:
        self.payees.sort()
        return Paid(command.to, command.amount)


def mutating_handler(fixed, schedule, payments):
    _pay(Listing if fixed else Meddling, schedule, payments)


@dataclass(frozen=True)
class PaidAt:
    at: datetime


class Punctual(Purse, domain="purse"):
    """A purse that takes the time of a payment from the event: the corrected `ClockWatching`."""

    last_paid: datetime | None = None

    @handles
    def pay(self, command: Pay, context: Context) -> PaidAt:
        return PaidAt(context.now)

    @applies
    def paid(self, event: PaidAt) -> None:
        self.last_paid = event.at


class ClockWatching(Punctual, domain="purse"):
    """A purse with a bug: it reads the real clock when it applies an event."""

    @applies
    def paid(self, event: PaidAt) -> None:
        self.last_paid = datetime.now(UTC)


def applies_reads_clock(fixed, schedule, payments):
    _pay(Punctual if fixed else ClockWatching, schedule, payments)


def _pay(purse, schedule, payments):
    with Simulation([purse], schedule) as sim:
        for payer, payment in payments:
            sim.ref(purse, payer).tell(payment)
        sim.drain()
