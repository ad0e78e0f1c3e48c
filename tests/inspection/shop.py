"""A small application with every kind of component, whose faults a test can switch on."""

import os
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sagacity import (
    Aggregate,
    Rejected,
    Retry,
    Runtime,
    Saga,
    Schedule,
    Send,
    StepContext,
    applies,
    handles,
    step,
    workflow,
)
from sagacity.domains import bank
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw

BROKEN = "SHOP_IS_BROKEN_WHILE_THIS_FILE_EXISTS"


def check_working(error="the printer is jammed"):
    if os.path.exists(os.environ.get(BROKEN, "")):
        raise OSError(error)


@dataclass(frozen=True)
class Write:
    value: Any


@dataclass(frozen=True)
class Print:
    text: str


@dataclass(frozen=True)
class Remind:
    after: float


@dataclass(frozen=True)
class Reward:
    account: str


@dataclass(frozen=True)
class Written:
    value: Any


@dataclass(frozen=True)
class Rewarded:
    account: str


class Pad(Aggregate, domain="pad"):
    """An aggregate that counts lines. `Print` fails while the shop is broken."""

    lines: int = 0
    last: Any = None

    @handles
    def write(self, command: Write) -> Written:
        return Written(command.value)

    @handles
    def print(self, command: Print) -> Written:
        check_working(command.text)
        return Written(command.text)

    @handles
    def remind(self, command: Remind) -> Schedule:
        return Schedule("reminder", Write("reminded"), after=command.after)

    @handles
    def reward(self, command: Reward) -> Rewarded:
        return Rewarded(command.account)

    @applies
    def written(self, event: Written) -> None:
        self.lines, self.last = self.lines + 1, event.value

    @applies
    def rewarded(self, event: Rewarded) -> None:
        pass


class Rewards(Saga, name="rewards", source=Pad):
    """A saga that pays a reward into an account, and fails while the shop is broken."""

    @handles
    def pay(self, event: Rewarded) -> Send:
        check_working()
        return Send(Account, event.account, Deposit(Decimal(1)))


@dataclass(frozen=True)
class Order:
    account: str
    in_stock: bool = True


def charge(ctx: StepContext[Order]) -> str:
    ctx.ask(Account, ctx.input.account, Withdraw(Decimal(5)))
    return "paid"


def refund(ctx: StepContext[Order], result: str | None) -> None:
    ctx.ask(Account, ctx.input.account, Deposit(Decimal(5)))


def label(ctx: StepContext[Order]) -> None:
    check_working()


def ship(ctx: StepContext[Order]) -> None:
    if not ctx.input.in_stock:
        raise Rejected("sold out")


purchase = workflow(
    "purchase",
    [
        step("charge", charge, refund),
        step("label", label, on_failure="dead_letter"),
        step("ship", ship),
    ],
)

COMPONENTS = [*bank.COMPONENTS, Pad, Rewards, purchase]


def open_shop(store=None, **options):
    store = store or os.environ["SAGACITY_STORE"]
    return Runtime(COMPONENTS, store=store, retry=Retry(attempts=1), **options)


def open_accounts(runtime, *names):
    for name in names:
        runtime.ref(Account, name).ask(OpenAccount(name, Decimal(100)))
