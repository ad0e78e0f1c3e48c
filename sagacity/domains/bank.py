"""A bank with two ways to move money between accounts.

`SendMoney` takes the money out at once, and a saga deposits it. `RequestMoneyTransfer` first
holds the money, and a saga fans out into the withdrawal and the deposit. Either way a refused
deposit is refunded.
"""

from dataclasses import dataclass
from decimal import Decimal

from sagacity import (
    Aggregate,
    Context,
    EventRouter,
    Rejected,
    Rejection,
    Saga,
    Send,
    applies,
    handles,
    rejected,
)

CENT = Decimal("0.01")
LARGEST = Decimal(10**15)


@dataclass(frozen=True)
class OpenAccount:
    """Open an account, optionally with some money in it."""

    owner: str
    opening_balance: Decimal = Decimal(0)


@dataclass(frozen=True)
class CloseAccount:
    """Close an account, so that it refuses deposits and withdrawals."""


@dataclass(frozen=True)
class Deposit:
    """Pay money into an account."""

    amount: Decimal


@dataclass(frozen=True)
class Withdraw:
    """Take money out of an account."""

    amount: Decimal


@dataclass(frozen=True)
class SendMoney:
    """Take money out at once, for a saga to deposit in the account `to`."""

    to: str
    amount: Decimal


@dataclass(frozen=True)
class RequestMoneyTransfer:
    """Hold money, for a saga to withdraw and to deposit in the account `to`."""

    transfer_id: str
    to: str
    amount: Decimal

    @property
    def command_id(self) -> str:
        """The default command id, so that a repeated request gets the first request's answer."""
        return f"transfer:{self.transfer_id}"


@dataclass(frozen=True)
class WithdrawHeld:
    """Withdraw the money that is held for a transfer. Only the saga may send this command."""

    transfer_id: str
    amount: Decimal


@dataclass(frozen=True)
class AccountOpened:
    """The account was opened."""

    owner: str
    opening_balance: Decimal


@dataclass(frozen=True)
class AccountClosed:
    """The account was closed."""


@dataclass(frozen=True)
class Deposited:
    """Money was paid in."""

    amount: Decimal


@dataclass(frozen=True)
class Withdrawn:
    """Money was taken out."""

    amount: Decimal


@dataclass(frozen=True)
class MoneySent:
    """Money was taken out, and is on its way to the account `to`."""

    to: str
    amount: Decimal


@dataclass(frozen=True)
class MoneyTransferRequested:
    """Money was put on hold for a transfer to the account `to`."""

    transfer_id: str
    to: str
    amount: Decimal


@dataclass(frozen=True)
class HeldWithdrawn:
    """The money that was held for a transfer was taken out."""

    transfer_id: str
    amount: Decimal


@dataclass(frozen=True)
class Refunded:
    """A transfer's money came back, because the receiving account refused it."""

    amount: Decimal


class Account(Aggregate, domain="account"):
    """A bank account. The root is the account's id."""

    owner: str = ""
    is_open: bool = False
    balance: Decimal = Decimal(0)
    held: Decimal = Decimal(0)
    """The part of the balance that is promised to requested transfers."""
    transfer_ids: frozenset[str] = frozenset()

    @handles
    def open(self, command: OpenAccount) -> AccountOpened:
        if self.next_sequence:
            raise Rejected("the account exists", code="account_exists")
        if command.opening_balance:
            _check_amount(command.opening_balance)
        return AccountOpened(command.owner, command.opening_balance)

    @handles
    def close(self, command: CloseAccount) -> AccountClosed:
        self._check_open()
        return AccountClosed()

    @handles
    def deposit(self, command: Deposit) -> Deposited:
        self._check_open()
        _check_amount(command.amount)
        return Deposited(command.amount)

    @handles
    def withdraw(self, command: Withdraw) -> Withdrawn:
        self._check_funds(command.amount)
        return Withdrawn(command.amount)

    @handles
    def send(self, command: SendMoney) -> MoneySent:
        self._check_transfer(command.to, command.amount)
        return MoneySent(command.to, command.amount)

    @handles
    def request(self, command: RequestMoneyTransfer) -> MoneyTransferRequested:
        if command.transfer_id in self.transfer_ids:  # The same transfer, under a new command id.
            raise Rejected("that transfer was requested already", code="transfer_exists")
        self._check_transfer(command.to, command.amount)
        return MoneyTransferRequested(command.transfer_id, command.to, command.amount)

    @handles
    def withdraw_held(self, command: WithdrawHeld, context: Context) -> HeldWithdrawn:
        if context.source is None:
            raise Rejected("only a requested transfer draws on held money", code="not_held")
        return HeldWithdrawn(command.transfer_id, command.amount)

    @rejected
    def refund(self, rejection: Rejection[Deposit]) -> Refunded:
        return Refunded(rejection.command.amount)

    @applies
    def opened(self, event: AccountOpened) -> None:
        self.owner, self.is_open, self.balance = event.owner, True, event.opening_balance

    @applies
    def closed(self, event: AccountClosed) -> None:
        self.is_open = False

    @applies
    def credited(self, event: Deposited | Refunded) -> None:
        self.balance += event.amount

    @applies
    def debited(self, event: Withdrawn | MoneySent) -> None:
        self.balance -= event.amount

    @applies
    def requested(self, event: MoneyTransferRequested) -> None:
        self.held += event.amount
        self.transfer_ids |= {event.transfer_id}

    @applies
    def held_withdrawn(self, event: HeldWithdrawn) -> None:
        self.held -= event.amount
        self.balance -= event.amount

    def _check_open(self) -> None:
        if not self.is_open:
            code = "account_closed" if self.next_sequence else "no_such_account"
            raise Rejected("the account is not open", code=code)

    def _check_funds(self, amount: Decimal) -> None:
        self._check_open()
        _check_amount(amount)
        if amount > self.balance - self.held:
            raise Rejected("insufficient funds", code="insufficient_funds")

    def _check_transfer(self, to: str, amount: Decimal) -> None:
        self._check_funds(amount)
        # Refuse an id that a saga could not send to. The money would be stuck in a dead letter.
        if not 0 < len(to) <= 100 or not to.isprintable():
            raise Rejected("that is not an account's id", code="no_such_account")


def _check_amount(amount: Decimal) -> None:
    if not (amount.is_finite() and CENT <= amount <= LARGEST) or amount % CENT:
        raise Rejected("an amount is a positive number of whole cents", code="invalid_amount")


class Transfer(Saga, name="saga-transfer", source=Account, target=Account):
    """The saga that deposits the money of a `SendMoney` in the receiving account."""

    @handles
    def deposit(self, event: MoneySent) -> Send:
        return Send(Account, event.to, Deposit(event.amount))


def fan_out(event: MoneyTransferRequested, context: Context) -> list[Send]:
    """Turn a requested transfer into a withdrawal and a deposit."""
    return [
        Send(Account, context.source.root, WithdrawHeld(event.transfer_id, event.amount)),
        Send(Account, event.to, Deposit(event.amount)),
    ]


requested_transfer = EventRouter("saga-requested-transfer", source=Account, target=Account).on(
    MoneyTransferRequested, fan_out
)

COMPONENTS = [Account, Transfer, requested_transfer]
