"""The checkout's inventory aggregate, with its commands and events."""

from dataclasses import dataclass

from sagacity import Aggregate, Rejected, applies, handles


@dataclass(frozen=True)
class Restock:
    """Add items to the stock."""

    quantity: int


@dataclass(frozen=True)
class Reserve:
    """Set items aside for an order."""

    order_id: str
    quantity: int


@dataclass(frozen=True)
class Release:
    """Return an order's reserved items to the stock."""

    order_id: str


@dataclass(frozen=True)
class Restocked:
    """Items were added to the stock."""

    quantity: int


@dataclass(frozen=True)
class Reserved:
    """Items were set aside for an order."""

    order_id: str
    quantity: int


@dataclass(frozen=True)
class Released:
    """An order's items, if it had reserved any, went back to the stock."""

    order_id: str
    quantity: int


class Inventory(Aggregate, domain="inventory"):
    """The stock of one product. The root is the product's SKU."""

    available: int = 0
    reserved: dict[str, int] = {}
    """The quantity reserved for each order.

    A released order stays here with 0, so that a `Reserve` which arrives after its `Release` is
    refused.
    """

    @handles
    def restock(self, command: Restock) -> Restocked:
        _check_quantity(command.quantity)
        return Restocked(command.quantity)

    @handles
    def reserve(self, command: Reserve) -> Reserved:
        _check_quantity(command.quantity)
        if command.order_id in self.reserved:
            raise Rejected("the order has reserved or released before", code="known_order")
        if command.quantity > self.available:
            raise Rejected(f"only {self.available} in stock", code="out_of_stock")
        return Reserved(command.order_id, command.quantity)

    @handles
    def release(self, command: Release) -> Released:
        # Accept an unknown order: a checkout that never got an answer to `Reserve` also releases.
        return Released(command.order_id, self.reserved.get(command.order_id, 0))

    @applies
    def restocked(self, event: Restocked) -> None:
        self.available += event.quantity

    @applies
    def taken(self, event: Reserved) -> None:
        self.available -= event.quantity
        self.reserved[event.order_id] = event.quantity

    @applies
    def given_back(self, event: Released) -> None:
        self.available += event.quantity
        self.reserved[event.order_id] = 0


def _check_quantity(quantity: int) -> None:
    if not 0 < quantity <= 10**9:
        raise Rejected("a quantity is from 1 to 1,000,000,000", code="invalid_quantity")
