"""What must hold for every checkout, whatever happened on its way."""

from dataclasses import replace
from decimal import Decimal

from sagacity import SagaState
from sagacity.domains.checkout import UNDELIVERABLE, Inventory, Order

ORDER = Order("teapot", 2, Decimal(30), "tok_visa", "1 Main Street", "ann@example.com")
UNSHIPPABLE = replace(ORDER, address=UNDELIVERABLE)


class Shop:
    """Checks the effects of checkouts on the inventory and on the example services."""

    def __init__(self, runtime, services):
        self.runtime, self.services = runtime, services
        self.stock = runtime.ref(Inventory, ORDER.sku)

    def effects(self, id):
        """Count an order's reserved units, and its charges, shipments and mails not undone."""
        standing = [
            sum(not record.undone for record in self.services[name].records(id))
            for name in ("payments", "shipping", "mailer")
        ]
        return self.stock.state().reserved.get(id, 0), *standing

    def check(self, id):
        """Assert that an order was charged at most once, and ended or has a dead letter."""
        assert len(self.services["payments"].records(id)) <= 1
        progress = self.runtime.run(id).progress()
        state = progress.state
        if not any(letter.root == id for letter in self.runtime.dead_letters.list()):
            allowed = {SagaState.COMPLETED: [(2, 1, 1, 1)], SagaState.FAILED: [(0, 0, 0, 0)]}
            if progress.error == "cancelled" and "ship" in progress.results:
                allowed[SagaState.FAILED].append((0, 0, 0, 1))  # A mail cannot be taken back.
            assert self.effects(id) in allowed[state], id
        return state
