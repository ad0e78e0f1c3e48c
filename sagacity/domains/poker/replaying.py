"""Playing recorded hands through players, tables, sagas and hands, many tables at once."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from uuid import uuid4

from sagacity import Aggregate, Future, Receipt, Rejected, Runtime
from sagacity.domains.poker.actions import Action
from sagacity.domains.poker.cards import BOARD_CARDS, UNKNOWN
from sagacity.domains.poker.hand import STREETS, Hand
from sagacity.domains.poker.hand_messages import (
    CallOffHand,
    CheckOrCall,
    Fold,
    HandEnded,
    MuckCards,
    RaiseTo,
    ShowCards,
)
from sagacity.domains.poker.histories import History, Unreadable
from sagacity.domains.poker.player import DepositFunds, Player, ReserveFunds
from sagacity.domains.poker.table import LeaveTable, OpenTable, StartHand, Table

Stages = Generator[None, None, None]
"""A generator that plays part of a game. Each `yield` waits for the runtime to drain."""


@dataclass(frozen=True)
class Replayed:
    """The result of replaying one recorded hand."""

    file: str
    hand: int | str | None
    correlation_id: str | None = None
    finishing_stacks: tuple[int | Decimal, ...] | None = None
    """The players' bankrolls after they have left the table, if the hand was played out."""
    recorded_stacks: tuple[int | Decimal, ...] | None = None
    error: str | None = None
    """Why the hand was not played out, or how its result differs from the file's result."""


def replay(
    runtime: Runtime,
    histories: Iterable[History | Unreadable],
    *,
    tables: int = 200,
    name: str | None = None,
) -> Iterator[Replayed]:
    """Play each hand at a new table with new players, and yield the results in the same order.

    Every id begins with `name`, which the store must not have seen before. The default is random.
    """
    if tables < 1:
        raise ValueError("a replay needs at least one table")
    name = name or uuid4().hex[:12]
    games = (_Game(runtime, f"{name}-{n}").play(each) for n, each in enumerate(histories, 1))
    unreported: deque[_Playing] = deque()
    playing: list[_Playing] = []
    while True:
        for stages in islice(games, tables - len(playing)):
            playing.append(_Playing(stages))
            unreported.append(playing[-1])
        if not playing:
            return
        # Advance every table before draining, so that the tables' commands share commits.
        playing = [each for each in playing if each.advance()]
        runtime.drain()
        while unreported and (result := unreported[0].result):
            unreported.popleft()
            yield result


@dataclass
class _Playing:
    """A game in progress, and its result once it has ended."""

    stages: Generator[None, None, Replayed]
    result: Replayed | None = None

    def advance(self) -> bool:
        """Run the game up to its next wait, and return whether it is still in progress."""
        try:
            next(self.stages)
        except StopIteration as end:
            self.result = end.value
        return self.result is None


class _Game:
    """Plays one recorded hand at its own table, from seating the players to cashing them out."""

    def __init__(self, runtime: Runtime, table: str) -> None:
        self._runtime = runtime
        self._table = table
        self._hand = f"{table}-1"
        self._players: list[str] = []

    def play(self, history: History | Unreadable) -> Generator[None, None, Replayed]:
        if isinstance(history, Unreadable):
            return Replayed(history.file, history.hand, error=history.cause)
        stacks, recorded, error = None, history.as_written(history.finishing_stacks), None
        try:
            yield from self._sit_down(history)
            yield from self._play_hand(history)
        except Rejected as refusal:
            error = refusal.reason.replace(f"{self._table}-", "")
            if self._players and self._runtime.ref(Table, self._table).state().hand:
                yield from self._ask(Hand, self._hand, CallOffHand(error[:500]))
        yield from _answers([self._send(Table, self._table, LeaveTable(p)) for p in self._players])
        if error is None:
            players = (self._runtime.ref(Player, each).state() for each in self._players)
            stacks = history.as_written(tuple(each.available for each in players))
            if recorded not in (None, stacks):
                ours, theirs = (", ".join(map(str, each or ())) for each in (stacks, recorded))
                error = f"it ends with [{ours}], but the file has [{theirs}]"
        return Replayed(history.file, history.hand, self._table, stacks, recorded, error)

    def _sit_down(self, history: History) -> Stages:
        yield from self._ask(Table, self._table, OpenTable(history.rules))
        sent = []
        for number, stack in enumerate(history.starting_stacks, 1):
            player = f"{self._table}-p{number}"
            self._players.append(player)
            # A file lists the button last, and a table's first button is its lowest seat.
            buy_in = ReserveFunds(self._table, stack, seat=number % history.rules.seats)
            sent += [self._send(Player, player, each) for each in (DepositFunds(stack), buy_in)]
        yield from _answers(sent)

    def _play_hand(self, history: History) -> Stages:
        deck = "".join(history.holes) + history.board.ljust(2 * BOARD_CARDS, "?")
        yield from self._ask(Table, self._table, StartHand(deck))
        bets = list(history.actions)
        while bets and bets[-1].verb in ("show", "muck", "hide"):
            bets.pop()
        over = False
        for action in bets:
            try:
                over = yield from self._move(self._command(action))
            except Rejected as refusal:
                raise Rejected(f"{action.label}: {refusal.reason}") from None
        if not over:
            yield from self._show_down(history, history.actions[len(bets) :])
        elif bets[-1].street != STREETS.get(len(history.board) // 2):
            raise Rejected("it deals to the board after the hand is over")

    def _show_down(self, history: History, actions: tuple[Action, ...]) -> Stages:
        hand = self._runtime.ref(Hand, self._hand).state()
        betting = hand.betting
        # Some files leave out the check of a player whose opponents are all all-in.
        if hand.to_act and len(betting.able) == 1 and not betting.to_call(betting.waiting[0]):
            yield from self._move(CheckOrCall(hand.to_act))
            hand = self._runtime.ref(Hand, self._hand).state()
        if hand.to_act:
            raise Rejected(f"its actions end while {hand.to_act} is still to act")
        # Use each player's first action, as an all-in hand is often shown again after the river.
        # Sort "hide" last, because cards that were hidden at first may be shown then.
        said: dict[int, str] = {}
        for action in sorted(actions, key=lambda action: action.verb == "hide"):
            said.setdefault(action.player, action.verb)
        live = hand.betting.live
        mucked = [each for each, verb in said.items() if verb == "muck" and each in live]
        unseen = [each for each in live if UNKNOWN in hand.holes[each] or said.get(each) == "hide"]
        hidden = [each for each in unseen if each not in mucked]
        shown = [each for each in live if each not in mucked + hidden]
        if len(hidden) > 1 and not shown:
            raise Rejected("nobody's cards are known at the showdown")
        if len(shown) > 1 and UNKNOWN in hand.board + hand.to_come:
            raise Rejected("the showdown needs all five cards of the board")
        for each in mucked + hidden + shown:
            kind = ShowCards if each in shown else MuckCards
            if (yield from self._move(kind(self._players[each]))):
                break

    def _command(self, action: Action) -> object:
        player = self._players[action.player]
        match action.verb:
            case "fold":
                return Fold(player, street=action.street)
            case "call":
                return CheckOrCall(player, street=action.street)
            case "raise":
                return RaiseTo(player, action.amount, street=action.street)
        return ShowCards(player) if action.verb == "show" else MuckCards(player)

    def _move(self, command: object) -> Generator[None, None, bool]:
        """Send a command to the hand, and return whether the command ended the hand."""
        receipt = yield from self._ask(Hand, self._hand, command)
        return isinstance(receipt.events[-1].data, HandEnded)

    def _ask(
        self, kind: type[Aggregate], root: str, command: object
    ) -> Generator[None, None, Receipt]:
        sent = self._send(kind, root, command)
        yield
        return sent.get()

    def _send(self, kind: type[Aggregate], root: str, command: object) -> Future[Receipt]:
        return self._runtime.ref(kind, root).ask(command, block=False, correlation_id=self._table)


def _answers(sent: list[Future[Receipt]]) -> Stages:
    """Wait for the runtime to drain, and then raise the first refusal among `sent`, if any."""
    yield
    for each in sent:
        each.get()
