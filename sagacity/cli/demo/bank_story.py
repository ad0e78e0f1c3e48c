"""The demo's bank story: a transfer, a refusal, a refund and a poison message."""

from decimal import Decimal

from sagacity import BY_ROOT, Context, Projector, Rejected, Runtime, handles
from sagacity.cli.demo.narrator import PATIENCE, Narrator, dollars
from sagacity.domains.bank import (
    Account,
    CloseAccount,
    OpenAccount,
    RequestMoneyTransfer,
    SendMoney,
    Withdraw,
    Withdrawn,
)

_PEOPLE = "alice", "bob", "carol"


class Printer:
    """A statement printer with a bug: until it is mended, it cannot print cents."""

    def __init__(self) -> None:
        self.is_mended = False
        self.lines: list[str] = []

    def print(self, account: str, amount: Decimal) -> None:
        if amount % 1 and not self.is_mended:
            raise ValueError(f"cannot print the cents of {amount}")
        self.lines.append(f"{account} withdrew {dollars(amount)}")


class Statements(Projector, name="demo-statements", sources=[Account], key=BY_ROOT):
    """A projector that prints each withdrawal."""

    @handles
    def withdrawn(self, event: Withdrawn, context: Context) -> None:
        self.resolve(Printer).print(context.source.root, event.amount)


def is_unused(runtime: Runtime, suffix: str) -> bool:
    """Return whether none of the story's accounts exists yet with this suffix."""
    return not any(runtime.ref(Account, name + suffix).state().next_sequence for name in _PEOPLE)


def tell(narrator: Narrator, runtime: Runtime, printer: Printer, suffix: str) -> None:
    alice, bob, carol = (runtime.ref(Account, name + suffix) for name in _PEOPLE)

    def balances() -> None:
        states = alice.state(), bob.state()
        narrator.say(", ".join(f"{each.owner} {dollars(each.balance)}" for each in states), "green")

    def from_alice(command: object) -> None:
        try:
            receipt = alice.ask(command)
        except Rejected as refusal:
            narrator.say(f"refused: {refusal.reason} ({refusal.code})", "red")
        else:
            runtime.drain(PATIENCE)
            narrator.events(runtime.events(correlation_id=receipt.correlation_id))
        balances()

    narrator.chapter("The bank")
    narrator.scene("Alice and Bob open accounts.")
    narrator.events(alice.ask(OpenAccount("Alice", Decimal(200))).events)
    narrator.events(bob.ask(OpenAccount("Bob", Decimal(50))).events)
    balances()

    narrator.scene("Alice transfers $75 to Bob.")
    from_alice(RequestMoneyTransfer("rent", bob.root, Decimal(75)))

    narrator.scene("Alice tries to transfer $999.")
    from_alice(RequestMoneyTransfer("yacht", bob.root, Decimal(999)))

    narrator.scene("Alice sends $25 to Carol, whose account is closed. She is refunded.")
    carol.ask(OpenAccount("Carol"))
    carol.ask(CloseAccount())
    from_alice(SendMoney(carol.root, Decimal(25)))

    narrator.scene("Bob withdraws $9.99, which is poison to the statement printer.")
    poison = bob.ask(Withdraw(Decimal("9.99"))).correlation_id
    runtime.drain(PATIENCE)
    for letter in runtime.dead_letters.list(correlation_id=poison):
        narrator.letter(letter)

    narrator.scene("The printer is mended, and the dead letter is replayed.")
    printer.is_mended = True
    replayed = runtime.dead_letters.replay(correlation_id=poison)
    runtime.drain(PATIENCE)
    left = runtime.dead_letters.list(correlation_id=poison)
    narrator.say(f"replayed {replayed}, {len(left)} left")
    narrator.say(f"printed: {printer.lines[-1]}", "green")
