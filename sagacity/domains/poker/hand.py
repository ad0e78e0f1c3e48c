"""The `Hand` aggregate, and a helper for sending moves to it."""

from collections.abc import Iterator

from sagacity import Aggregate, AggregateRef, Context, Receipt, Rejected, applies, handles
from sagacity.domains.poker.betting import Betting, forced_bets
from sagacity.domains.poker.cards import BOARD_CARDS, UNKNOWN, best_hand, check_deck
from sagacity.domains.poker.hand_messages import (
    BlindsPosted,
    BoardAwaited,
    BoardDealt,
    CallOffHand,
    CardsDealt,
    CardsMucked,
    CardsShown,
    Check,
    CheckOrCall,
    DealBoard,
    DealCards,
    Fold,
    HandEnded,
    Move,
    MuckCards,
    PlayerActed,
    PlayerFolded,
    PotAwarded,
    RaiseTo,
    ShowCards,
    ShowdownStarted,
    TimeOut,
    TurnStarted,
)
from sagacity.domains.poker.pots import divide
from sagacity.domains.poker.rules import HOLE_CARDS, Rules, check_from_saga

STREETS = {0: "preflop", 3: "flop", 4: "turn", 5: "river"}
"""The name of each betting round, by the number of cards on the board."""

Events = Iterator[object]


# `version=Betting` invalidates the snapshots, which hold a `Betting`, when that class changes.
class Hand(Aggregate, domain="hand", version=Betting):
    """One hand of poker, from the deal to the last pot."""

    phase: str = "undealt"
    """"undealt", then "betting" and "dealing" alternately, perhaps "showdown", and finally "over".
    """
    table: str = ""
    rules: Rules = Rules()
    players: tuple[str, ...] = ()
    starting_stacks: tuple[int, ...] = ()
    holes: tuple[str, ...] = ()
    board: str = ""
    to_come: str = ""
    """The cards of the board that have not been dealt yet."""
    betting: Betting = Betting()
    shown: tuple[int, ...] = ()
    turn: int = 0
    """The number of the current turn, by which a `TimeOut` for an earlier turn is ignored."""
    correlation_id: str = ""
    """The correlation id of the deal, which `move` reuses for every move."""

    @property
    def street(self) -> str:
        return STREETS[len(self.board) // 2]

    @property
    def to_act(self) -> str | None:
        return self.players[self.betting.waiting[0]] if self.phase == "betting" else None

    @property
    def to_show(self) -> list[str]:
        """The players who have yet to show or muck at the showdown."""
        live = self.betting.live if self.phase == "showdown" else []
        return [self.players[each] for each in live if each not in self.shown]

    @handles
    def deal(self, command: DealCards, context: Context) -> Events:
        check_from_saga(command, context)
        if self.next_sequence:
            raise Rejected("the cards are dealt", code="already_dealt")
        rules, players, stacks, deck = command.rules, command.players, command.stacks, command.deck
        rules.check()
        if len(players) < 2:
            raise Rejected("a hand needs two players with chips", code="too_few_players")
        if not len(players) == len({*players}) == len(stacks) or min(stacks) < 1:
            raise Rejected("each player needs one seat, and a stack", code="invalid_players")
        check_deck(deck, len(players) * HOLE_CARDS[rules.variant] + BOARD_CARDS)
        size = 2 * HOLE_CARDS[rules.variant]
        holes = tuple(deck[each * size :][:size] for each in range(len(players)))
        to_come = deck[len(players) * size :][: 2 * BOARD_CARDS]
        yield CardsDealt(
            command.table, rules, players, stacks, holes, to_come, context.correlation_id
        )
        antes, blinds = forced_bets(stacks, rules)
        yield BlindsPosted(antes, blinds)
        yield self._next(Betting(stacks).posted(antes, blinds, rules), players, rules)

    @handles
    def fold(self, command: Fold) -> Events:
        return self._fold(self._mover(command), timed_out=False)

    @handles
    def check_or_call(self, command: Check | CheckOrCall) -> Events:
        player = self._mover(command)
        if isinstance(command, Check) and (chips := self.betting.to_call(player)):
            raise Rejected(f"there are {chips} to call", code="cannot_check")
        return self._call(player, timed_out=False)

    @handles
    def raise_to(self, command: RaiseTo) -> Events:
        player = self._mover(command)
        self.betting.check_raise(player, command.amount, self.rules)
        chips = command.amount - self.betting.bets[player]
        yield PlayerActed(command.player, "raise" if any(self.betting.bets) else "bet", chips)
        yield self._next(self.betting.put_in(player, chips), self.players, self.rules)

    @handles
    def deal_board(self, command: DealBoard) -> Events:
        self._check_phase("dealing")
        yield BoardDealt(self.to_come[: 2 if self.board else 6])
        yield self._next(self.betting.opened(), self.players, self.rules)

    @handles
    def show_or_muck(self, command: ShowCards | MuckCards) -> Events:
        self._check_phase("showdown")
        if command.player not in self.to_show:
            raise Rejected("the player has no cards to show or muck", code="out_of_turn")
        player, shows = self.players.index(command.player), isinstance(command, ShowCards)
        if shows and not self._can_show(player):
            raise Rejected("the player's cards or the board are not known", code="unknown_cards")
        return self._showdown({player: shows})

    @handles
    def time_out(self, command: TimeOut) -> Events | None:
        """Act for a player who is out of time: check, or fold if there is a bet to call.

        At a showdown, show the cards of the players who have not responded.
        """
        if command.turn == self.turn and self.phase == "betting":
            player = self.betting.waiting[0]
            return (self._fold if self.betting.to_call(player) else self._call)(player, True)
        if command.turn == self.turn and self.phase == "showdown":
            slow = map(self.players.index, self.to_show)
            return self._showdown({player: self._can_show(player) for player in slow})
        return None  # The player acted just in time.

    @handles
    def call_off(self, command: CallOffHand) -> HandEnded:
        self._check_phase("betting", "dealing", "showdown")
        stacks = dict(zip(self.players, self.starting_stacks, strict=True))
        return HandEnded(self.table, stacks, command.reason)

    def _check_phase(self, *phases: str) -> None:
        if self.phase not in phases:
            now = {
                "undealt": "no cards have been dealt",
                "betting": "the betting is not over",
                "dealing": "the round of betting is over",
                "showdown": "the betting is over",
                "over": "the hand is over",
            }
            raise Rejected(now[self.phase], code="wrong_phase")

    def _mover(self, move: Move) -> int:
        """Check that it is the moving player's turn, and return that player's number."""
        self._check_phase("betting")
        if move.street and move.street != self.street:
            raise Rejected(f"the street is {self.street}, not {move.street}", code="wrong_street")
        if move.player != self.to_act:
            raise Rejected(f"it is the turn of {self.to_act}", code="out_of_turn")
        return self.betting.waiting[0]

    def _can_show(self, player: int) -> bool:
        return UNKNOWN not in self.holes[player] + self.board + self.to_come

    def _next(self, betting: Betting, players: tuple[str, ...], rules: Rules) -> object:
        """Return the event that begins the next turn or phase, while two or more players remain."""
        if betting.waiting:
            return TurnStarted(self.turn + 1, players[betting.waiting[0]], rules.turn_seconds)
        if self.street == "river" or len(betting.collected().able) < 2:
            return ShowdownStarted(self.turn + 1, rules.turn_seconds)
        return BoardAwaited()

    def _call(self, player: int, timed_out: bool) -> Events:
        chips = self.betting.to_call(player)
        yield PlayerActed(self.players[player], "call" if chips else "check", chips, timed_out)
        yield self._next(self.betting.put_in(player, chips), self.players, self.rules)

    def _fold(self, player: int, timed_out: bool) -> Events:
        yield PlayerFolded(self.players[player], timed_out)
        betting = self.betting.without(player)
        if len(betting.live) > 1:
            yield self._next(betting, self.players, self.rules)
        else:
            yield from self._end(betting.collected())

    def _showdown(self, shows: dict[int, bool]) -> Events:
        betting, shown = self.betting, set(self.shown)
        for player, showing in shows.items():
            if showing:
                shown.add(player)
                yield CardsShown(self.players[player], self.holes[player])
            elif len(betting.live) > 1:
                betting = betting.without(player)
                yield CardsMucked(self.players[player])
        if len(betting.live) == 1 or shown.issuperset(betting.live):
            yield from self._end(betting)

    def _end(self, betting: Betting) -> Events:
        strengths, names = dict.fromkeys(betting.live, 0), {}
        if len(strengths) > 1:
            if self.to_come:
                yield BoardDealt(self.to_come)
            for each in strengths:
                board = self.board + self.to_come
                strengths[each], names[each] = best_hand(
                    self.rules.variant, self.holes[each], board
                )
        stacks = dict(zip(self.players, betting.stacks, strict=True))
        for pot in divide(betting, strengths):
            shares = {self.players[each]: share for each, share in pot.items()}
            yield PotAwarded(shares, names.get(min(pot), ""))
            for each, share in pot.items():
                stacks[self.players[each]] += share
        yield HandEnded(self.table, stacks)

    @applies
    def dealt(self, event: CardsDealt) -> None:
        self.table, self.rules, self.players = event.table, event.rules, event.players
        self.starting_stacks, self.holes, self.to_come = event.stacks, event.holes, event.to_come
        self.correlation_id = event.correlation_id

    @applies
    def posted(self, event: BlindsPosted) -> None:
        self.betting = Betting(self.starting_stacks).posted(event.antes, event.blinds, self.rules)

    @applies
    def turn_started(self, event: TurnStarted) -> None:
        self.phase, self.turn = "betting", event.turn

    @applies
    def acted(self, event: PlayerActed) -> None:
        self.betting = self.betting.put_in(self.players.index(event.player), event.chips)

    @applies
    def gave_up(self, event: PlayerFolded | CardsMucked) -> None:
        self.betting = self.betting.without(self.players.index(event.player))

    @applies
    def board_awaited(self, event: BoardAwaited) -> None:
        self.phase, self.betting = "dealing", self.betting.collected()

    @applies
    def board_dealt(self, event: BoardDealt) -> None:
        self.board += event.cards
        self.to_come = self.to_come.removeprefix(event.cards)
        self.betting = self.betting.opened()

    @applies
    def showdown_started(self, event: ShowdownStarted) -> None:
        self.phase, self.turn, self.betting = "showdown", event.turn, self.betting.collected()

    @applies
    def cards_shown(self, event: CardsShown) -> None:
        self.shown += (self.players.index(event.player),)

    @applies
    def awarded(self, event: PotAwarded) -> None:
        """Change nothing: `PotAwarded` only informs readers, and `HandEnded` sets the stacks."""

    @applies
    def ended(self, event: HandEnded) -> None:
        stacks = tuple(event.stacks[player] for player in self.players)
        nothing = (0,) * len(stacks)
        self.phase, self.betting = "over", Betting(stacks, nothing, nothing, out=self.betting.out)


def move(hand: AggregateRef[Hand], command: Move | ShowCards | MuckCards) -> Receipt:
    """Send a move under the correlation id of its deal, so that one trace tells the whole hand."""
    return hand.ask(command, correlation_id=hand.state().correlation_id or None)
