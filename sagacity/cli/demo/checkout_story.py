"""The demo's checkout story: a success, a refused shipment, and a refund that fails."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from sagacity import Run, Runtime, SagaState
from sagacity.cli.demo.narrator import PATIENCE, Narrator, dollars
from sagacity.domains.checkout import (
    UNDELIVERABLE,
    ExamplePayments,
    Inventory,
    Order,
    Restock,
    checkout,
)

_LABELS = {
    "StepSucceeded": "{} done",
    "StepFailed": "{} failed",
    "CompensationSucceeded": "{} undone",
    "CompensationFailed": "undoing {} failed",
}
_STYLES = {SagaState.COMPLETED: "green", SagaState.COMPENSATION_FAILED: "red"}


def tell(narrator: Narrator, runtime: Runtime, services: Mapping[str, Any], suffix: str) -> None:
    payments: ExamplePayments = services["payments"]
    stock = runtime.ref(Inventory, f"teapot{suffix}")
    order = Order(stock.root, 1, Decimal(30), "tok_visa", "1 Main Street", "alice@example.com")
    undeliverable = replace(order, address=UNDELIVERABLE)
    last_shown = 0

    def start(order: Order, number: int) -> Run:
        id = f"order-{number}{suffix}"
        return runtime.start(checkout, order, id=id, correlation_id=id)

    def show(run: Run) -> None:
        nonlocal last_shown
        result = run.result(PATIENCE)
        events = list(runtime.events(domain=run.workflow, root=run.id, after=last_shown))
        last_shown = max((event.position for event in events), default=last_shown)
        labels = [
            _LABELS[each.type].format(each.data.step) for each in events if each.type in _LABELS
        ]
        narrator.say(" > ".join(labels), "dim")
        ending = f"{run.id} is {result.state.name}" + (f" ({result.error})" if result.error else "")
        narrator.say(ending, _STYLES.get(result.state, "yellow"))
        for charge in payments.records(run.id):
            fate = "refunded" if charge.undone else "charged"
            narrator.say(f"{dollars(Decimal(charge.detail))} {fate}")
        narrator.say(f"{stock.state().available} teapots in stock")
        for letter in runtime.dead_letters.list(correlation_id=run.id):
            narrator.letter(letter)

    narrator.chapter("The checkout")
    stock.ask(Restock(10))
    narrator.scene(f"One of {stock.state().available} teapots is ordered.")
    show(start(order, 1))

    narrator.scene("The carrier refuses an order: the card is refunded, then the stock released.")
    show(start(undeliverable, 2))

    narrator.scene("It refuses another, and the refund fails. The stock is still released.")
    payments.refunds_are_down = True
    run = start(undeliverable, 3)
    show(run)

    narrator.scene("Refunds work again, and the dead letter is replayed.")
    payments.refunds_are_down = False
    runtime.dead_letters.replay(correlation_id=run.id)
    show(run)
