"""The demo's poker story: one freshly shuffled hand."""

from uuid import uuid4

from sagacity import Aggregate, Runtime, StoredEvent
from sagacity.cli.demo.narrator import PATIENCE, Narrator

_BUY_INS = {"ann": 200, "ben": 60, "cy": 150}


def tell(narrator: Narrator, store: str) -> None:
    """Play one hand and print it.

    Without the `poker` extra, raise `MissingExtra` before printing or storing anything.
    """
    from sagacity.domains import poker

    table = f"poker-{uuid4().hex[:6]}"
    ann, ben, cy = players = [f"{table}-{name}" for name in _BUY_INS]
    with Runtime(poker.COMPONENTS, store=store) as runtime:

        def send(kind: type[Aggregate], root: str, *commands: object) -> None:
            for command in commands:
                runtime.ref(kind, root).ask(command, correlation_id=table)
                runtime.drain(PATIENCE)

        send(poker.Table, table, poker.OpenTable(poker.Rules(seats=3)))
        for player, chips in zip(players, _BUY_INS.values(), strict=True):
            send(poker.Player, player, poker.DepositFunds(chips), poker.ReserveFunds(table, chips))
        send(poker.Table, table, poker.StartHand(poker.shuffled_deck()))
        preflop = [poker.RaiseTo(ann, 6), poker.CheckOrCall(ben), poker.Fold(cy)]
        flop = [poker.RaiseTo(ben, 54), poker.CheckOrCall(ann)]
        send(poker.Hand, f"{table}-1", *preflop, *flop, poker.ShowCards(ben), poker.ShowCards(ann))
        send(poker.Table, table, *map(poker.LeaveTable, players))

        for event in runtime.events(correlation_id=table):
            if story := _story(event):
                narrator.say(f"{event.domain:<7}{event.type:<16}{story.replace(f'{table}-', '')}")
        chips = sum(runtime.ref(poker.Player, player).state().bankroll for player in players)
    narrator.say(f"The players brought {sum(_BUY_INS.values())} chips and leave with {chips}.")


def _story(event: StoredEvent) -> str | None:
    """Describe an event in words, or return None if the story leaves it out."""
    data = event.data
    match event.type:
        case "FundsReserved":
            return f"{event.root} buys in for {data.amount}"
        case "PlayerJoined":
            return f"{data.player} takes seat {data.seat}"
        case "HandStarted":
            return f"{data.players[-1]} has the button"
        case "BlindsPosted":
            return " and ".join(str(blind) for blind in data.blinds if blind)
        case "PlayerActed":
            return f"{data.player} {data.action}s, putting in {data.chips}"
        case "PlayerFolded":
            return f"{data.player} folds"
        case "BoardDealt":
            return str(data.cards)
        case "CardsShown":
            return f"{data.player} shows {data.cards}"
        case "PotAwarded":
            wins = ", ".join(f"{player} wins {chips}" for player, chips in data.shares.items())
            return f"{wins} ({data.hand})"
        case "CashedOut":
            return f"{event.root} leaves with {data.chips}"
    return None
