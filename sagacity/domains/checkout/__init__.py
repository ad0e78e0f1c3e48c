"""A shop's checkout as a workflow: reserve the stock, charge the card, ship, and notify."""

from sagacity.domains.checkout.examples import (
    DECLINED_CARD,
    UNDELIVERABLE,
    ExampleMailer,
    ExamplePayments,
    ExampleShipping,
    example_services,
)
from sagacity.domains.checkout.flow import (
    Charge,
    Mailer,
    Order,
    Payments,
    Shipment,
    Shipping,
    checkout,
)
from sagacity.domains.checkout.inventory import (
    Inventory,
    Release,
    Released,
    Reserve,
    Reserved,
    Restock,
    Restocked,
)

COMPONENTS = [Inventory, checkout]

__all__ = [
    "COMPONENTS",
    "DECLINED_CARD",
    "UNDELIVERABLE",
    "Charge",
    "ExampleMailer",
    "ExamplePayments",
    "ExampleShipping",
    "Inventory",
    "Mailer",
    "Order",
    "Payments",
    "Release",
    "Released",
    "Reserve",
    "Reserved",
    "Restock",
    "Restocked",
    "Shipment",
    "Shipping",
    "checkout",
    "example_services",
]
