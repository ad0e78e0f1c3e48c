"""A domain with one of every kind of component, whose outcomes a simple model can predict."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import timedelta

from sagacity import (
    Aggregate,
    Cancel,
    Context,
    ProcessManager,
    Projector,
    Rejected,
    Rejection,
    Saga,
    Schedule,
    Send,
    StepContext,
    applies,
    handles,
    rejected,
    step,
    workflow,
)

DAY = timedelta(days=1)
SHUT = "shut"
broken: set[int] = set()
"""Tokens on which a handler fails, as if by a bug that is later mended."""


@dataclass(frozen=True)
class Move:
    token: int
    amount: int


@dataclass(frozen=True)
class Post:
    token: int
    to: str


@dataclass(frozen=True)
class SetAlarm:
    token: int | None


@dataclass(frozen=True)
class Ring:
    token: int


@dataclass(frozen=True)
class File:
    token: int
    sender: str


@dataclass(frozen=True)
class Moved(Move):
    pass


@dataclass(frozen=True)
class Posted(Post):
    pass


@dataclass(frozen=True)
class Rang(Ring):
    pass


@dataclass(frozen=True)
class Bounced:
    token: int


@dataclass(frozen=True)
class Filed(File):
    pass


@dataclass(frozen=True)
class Counted:
    token: int


def fail_on(token):
    if token in broken:
        raise RuntimeError(f"token {token} is broken")


class Desk(Aggregate, domain="desk"):
    """An aggregate with a balance, which also posts tokens and sets timers."""

    balance: int = 0
    moves: list[int] = []
    bounced: list[int] = []
    rung: list[int] = []

    @handles
    def move(self, command: Move) -> Moved:
        fail_on(command.token)
        if self.balance + command.amount < 0:
            raise Rejected("overdrawn", code="overdrawn")
        return Moved(command.token, command.amount)

    @handles
    def post(self, command: Post) -> Posted:
        return Posted(command.token, command.to)

    @handles
    def set_alarm(self, command: SetAlarm) -> Schedule | Cancel:
        if command.token is None:
            return Cancel("alarm")
        return Schedule("alarm", Ring(command.token), after=DAY)

    @handles
    def ring(self, command: Ring) -> Rang:
        return Rang(command.token)

    @rejected
    def bounce(self, rejection: Rejection[File]) -> Bounced:
        return Bounced(rejection.command.token)

    @applies
    def moved(self, event: Moved) -> None:
        self.balance += event.amount
        self.moves.append(event.token)

    @applies
    def posted(self, event: Posted) -> None:
        pass

    @applies
    def rang(self, event: Rang) -> None:
        self.rung.append(event.token)

    @applies
    def came_back(self, event: Bounced) -> None:
        self.bounced.append(event.token)


class Tray(Aggregate, domain="tray"):
    """An aggregate that files tokens by sender. The root `SHUT` refuses them."""

    filed: dict[str, list[int]] = {}

    @handles
    def file(self, command: File) -> Filed:
        if self.root == SHUT:
            raise Rejected("shut")
        return Filed(command.token, command.sender)

    @applies
    def was_filed(self, event: Filed) -> None:
        self.filed.setdefault(event.sender, []).append(event.token)


class Courier(Saga, name="courier", source=Desk):
    """A saga that delivers each posted token to a tray."""

    @handles
    def deliver(self, event: Posted, context: Context) -> Send:
        fail_on(event.token)
        return Send(Tray, event.to, File(event.token, context.source.root))


class Tally(ProcessManager, name="tally", sources=[Desk], key="to"):
    """A process manager that lists the tokens posted to each tray."""

    tokens: list[int] = []

    @handles
    def count(self, event: Posted) -> Counted:
        return Counted(event.token)

    @applies
    def counted(self, event: Counted) -> None:
        self.tokens.append(event.token)


@dataclass
class Outside:
    """The world beyond the journal, which no crash rolls back."""

    seen: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    charges: Counter = field(default_factory=Counter)
    refunded: set[str] = field(default_factory=set)


class Archive(Projector, name="archive", sources=[Desk]):
    """A durable projector that records each desk's moves in `Outside`."""

    def reset(self):
        self.resolve(Outside).seen.clear()

    @handles
    def note(self, event: Moved, context: Context) -> None:
        self.resolve(Outside).seen[context.source.root].append(event.token)


class Balances(Projector, name="balances", sources=[Desk], durable=False):
    """An in-memory projector of each desk's balance."""

    def reset(self):
        self.by_root = Counter()

    @handles
    def add(self, event: Moved, context: Context) -> None:
        self.by_root[context.source.root] += event.amount


def book(context: StepContext[Post]) -> None:
    context.ask(Tray, "orders", File(context.input.token, "booked"))


async def unbook(context: StepContext[Post], result) -> None:
    await context.ask(Tray, "orders", File(context.input.token, "unbooked"), block=False)


async def charge(context: StepContext[Post]) -> None:
    if context.input.to == SHUT:
        raise Rejected("declined")
    context.resolve(Outside).charges[context.run_id] += 1


def refund(context: StepContext[Post], result) -> None:
    context.resolve(Outside).refunded.add(context.run_id)


order = workflow(
    "order", [step("book", book, unbook, idempotent=True), step("charge", charge, refund)]
)

COMPONENTS = [Desk, Tray, Courier, Tally, Archive, Balances, order]
