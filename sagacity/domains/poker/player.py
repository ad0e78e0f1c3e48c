"""The `Player` aggregate, with its commands and events."""

from dataclasses import dataclass

from sagacity import Aggregate, Context, Rejected, Rejection, applies, handles, rejected
from sagacity.domains.poker.rules import check_chips, check_from_saga, check_table_id
from sagacity.domains.poker.table import JoinTable


@dataclass(frozen=True)
class DepositFunds:
    """Add chips to a player's bankroll."""

    amount: int


@dataclass(frozen=True)
class WithdrawFunds:
    """Take available chips out of a player's bankroll."""

    amount: int


@dataclass(frozen=True)
class ReserveFunds:
    """Buy in at a table: in the given seat, or else in the first free one."""

    table: str
    amount: int
    seat: int | None = None


@dataclass(frozen=True)
class CashOut:
    """Return a player's chips from a table. Only a saga may send this command."""

    table: str
    chips: int


@dataclass(frozen=True)
class FundsDeposited:
    """Chips were added to the bankroll."""

    amount: int


@dataclass(frozen=True)
class FundsWithdrawn:
    """Chips were taken out of the bankroll."""

    amount: int


@dataclass(frozen=True)
class FundsReserved:
    """Chips were set aside as the buy-in at a table."""

    table: str
    amount: int
    seat: int | None = None


@dataclass(frozen=True)
class FundsReleased:
    """A buy-in became available again, because the table refused to seat the player."""

    table: str
    amount: int
    reason: str


@dataclass(frozen=True)
class CashedOut:
    """The player left a table with these chips."""

    table: str
    chips: int


class Player(Aggregate, domain="player"):
    """A player's bankroll, and the part of it that is reserved for each table."""

    available: int = 0
    reservations: dict[str, int] = {}
    """The buy-in at each table."""

    @property
    def bankroll(self) -> int:
        return self.available + sum(self.reservations.values())

    @handles
    def deposit(self, command: DepositFunds) -> FundsDeposited:
        check_chips(command.amount)
        return FundsDeposited(command.amount)

    @handles
    def withdraw(self, command: WithdrawFunds) -> FundsWithdrawn:
        self._check_funds(command.amount)
        return FundsWithdrawn(command.amount)

    @handles
    def reserve(self, command: ReserveFunds) -> FundsReserved:
        check_table_id(command.table)
        if command.table in self.reservations:
            raise Rejected("the player has chips at that table", code="already_reserved")
        self._check_funds(command.amount)
        return FundsReserved(command.table, command.amount, command.seat)

    @handles
    def cash_out(self, command: CashOut, context: Context) -> CashedOut:
        check_from_saga(command, context)
        return CashedOut(command.table, command.chips)

    @rejected
    def release(self, rejection: Rejection[JoinTable]) -> FundsReleased:
        return FundsReleased(rejection.target.root, rejection.command.buy_in, rejection.reason)

    @applies
    def deposited(self, event: FundsDeposited) -> None:
        self.available += event.amount

    @applies
    def withdrawn(self, event: FundsWithdrawn) -> None:
        self.available -= event.amount

    @applies
    def reserved(self, event: FundsReserved) -> None:
        self.available -= event.amount
        self.reservations[event.table] = event.amount

    @applies
    def released(self, event: FundsReleased) -> None:
        self.available += self.reservations.pop(event.table)

    @applies
    def cashed_out(self, event: CashedOut) -> None:
        del self.reservations[event.table]
        self.available += event.chips

    def _check_funds(self, amount: int) -> None:
        check_chips(amount)
        if amount > self.available:
            raise Rejected("insufficient funds", code="insufficient_funds")
