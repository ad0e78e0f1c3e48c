"""The sagas that carry chips between aggregates, and the process manager that drives a hand."""

from sagacity import (
    BY_ROOT,
    Cancel,
    Context,
    ProcessManager,
    Rejection,
    Saga,
    Schedule,
    Send,
    handles,
    rejected,
)
from sagacity.domains.poker.hand import Hand
from sagacity.domains.poker.hand_messages import (
    BoardAwaited,
    CallOffHand,
    DealBoard,
    DealCards,
    HandEnded,
    ShowdownStarted,
    TimeOut,
    TurnStarted,
)
from sagacity.domains.poker.player import CashOut, FundsReserved, Player
from sagacity.domains.poker.table import HandStarted, JoinTable, PlayerLeft, SettleHand, Table


class PlayerTable(Saga, name="saga-player-table", source=Player, target=Table):
    """The saga that seats a player who has reserved a buy-in."""

    @handles
    def join(self, event: FundsReserved, context: Context) -> Send:
        return Send(Table, event.table, JoinTable(context.source.root, event.amount, event.seat))


class TableHand(Saga, name="saga-table-hand", source=Table, target=Hand):
    """The saga that deals the cards when a table starts a hand."""

    @handles
    def deal(self, event: HandStarted, context: Context) -> Send:
        deal = DealCards(context.source.root, event.rules, event.players, event.stacks, event.deck)
        return Send(Hand, event.hand, deal)


class HandTable(Saga, name="saga-hand-table", source=Hand, target=Table):
    """The saga that returns the stacks to the table when a hand ends."""

    @handles
    def settle(self, event: HandEnded, context: Context) -> Send:
        return Send(Table, event.table, SettleHand(context.source.root, event.stacks))


class TablePlayer(Saga, name="saga-table-player", source=Table, target=Player):
    """The saga that returns a player's chips when the player leaves a table."""

    @handles
    def cash_out(self, event: PlayerLeft, context: Context) -> Send:
        return Send(Player, event.player, CashOut(context.source.root, event.stack))


class HandFlow(ProcessManager, name="hand-flow", sources=[Hand], key=BY_ROOT):
    """The dealer: a process manager that deals the board's cards and times the players' turns."""

    @handles
    def start_clock(self, event: TurnStarted | ShowdownStarted) -> Schedule:
        return Schedule("clock", TimeOut(event.turn), after=event.seconds)

    @handles
    def time_out(self, message: TimeOut) -> Send:
        return Send(Hand, self.root, message)

    @handles
    def deal_board(self, event: BoardAwaited) -> Send:
        return Send(Hand, self.root, DealBoard())

    @handles
    def stop_clock(self, event: HandEnded) -> Cancel:
        return Cancel("clock")

    @rejected
    def give_up(self, rejection: Rejection[DealBoard | TimeOut]) -> Send | None:
        if rejection.code == "wrong_phase":
            return None  # The hand was called off before the next cards could be dealt.
        # Nothing else would advance this hand, so call it off to return the players' chips.
        return Send(Hand, self.root, CallOffHand(rejection.reason))
