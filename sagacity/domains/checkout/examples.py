"""Stand-ins for a payment provider, a carrier and a mail service.

Like real services, they keep their records outside the journal's transactions. If they are given a
file, the records survive a crash, and several processes can share them.
"""

import os
import threading
from decimal import Decimal
from typing import Any, NamedTuple

import apsw

from sagacity import Rejected
from sagacity.domains.checkout.flow import Charge, Shipment

DECLINED_CARD = "declined"
UNDELIVERABLE = "nowhere"

Path = str | os.PathLike[str]


class Record(NamedTuple):
    """One action that a service performed for an order, and whether it has been undone."""

    order_id: str
    detail: str
    undone: bool


class _Recording:
    """The base of the stand-ins, which records actions in SQLite by idempotency key.

    An action is performed once for each key, and is refused once its key has been undone.
    """

    _service: str

    def __init__(self, path: Path = ":memory:") -> None:
        self._lock = threading.Lock()
        self._db = apsw.Connection(os.fspath(path))
        self._db.set_busy_timeout(30_000)
        self._run(
            "CREATE TABLE IF NOT EXISTS records (service, key, order_id, detail,"
            " undone DEFAULT 0, UNIQUE (service, key))"
        )

    def records(self, order_id: str | None = None) -> list[Record]:
        """Return the service's actions, for one order or for all orders, oldest first."""
        rows = self._run(
            "SELECT order_id, detail, undone FROM records"
            " WHERE service = ? AND order_id = coalesce(?, order_id) ORDER BY rowid",
            self._service,
            order_id,
        )
        return [Record(order, detail, bool(undone)) for order, detail, undone in rows]

    def _do(self, key: str, order_id: str, detail: str) -> None:
        [(undone,)] = self._run(
            "INSERT INTO records VALUES (?, ?, ?, ?, 0)"
            " ON CONFLICT DO UPDATE SET undone = undone RETURNING undone",
            self._service,
            key,
            order_id,
            detail,
        )
        if undone:
            raise Rejected("the request was withdrawn", code="withdrawn")

    def _undo(self, key: str) -> None:
        self._run(
            "INSERT INTO records VALUES (?, ?, NULL, NULL, 1) ON CONFLICT DO UPDATE SET undone = 1",
            self._service,
            key,
        )

    def _run(self, sql: str, *values: str | None) -> list[Any]:
        with self._lock:
            return list(self._db.execute(sql, values))


class ExamplePayments(_Recording):
    """A stand-in payment provider, which declines the card `DECLINED_CARD`.

    Set `refunds_are_down` to make refunds fail.
    """

    _service = "payments"
    refunds_are_down = False

    def charge(self, key: str, order_id: str, card: str, amount: Decimal) -> Charge:
        if not amount.is_finite() or amount <= 0:
            raise Rejected("an amount is more than nothing", code="invalid_amount")
        if card == DECLINED_CARD:
            raise Rejected("the card was declined", code="card_declined")
        self._do(key, order_id, str(amount))
        return Charge(f"ch_{key[:8]}", amount)

    def refund(self, key: str) -> None:
        if self.refunds_are_down:
            raise ConnectionError("the payment provider is not taking refunds")
        self._undo(key)


class ExampleShipping(_Recording):
    """A stand-in carrier, which refuses the address `UNDELIVERABLE`."""

    _service = "shipping"

    def ship(self, key: str, order_id: str, address: str) -> Shipment:
        if address == UNDELIVERABLE:
            raise Rejected("the carrier does not deliver there", code="undeliverable")
        self._do(key, order_id, address)
        return Shipment(f"TRK-{key[:8]}")

    def cancel(self, key: str) -> None:
        self._undo(key)


class ExampleMailer(_Recording):
    """A stand-in mail service, which only records each mail."""

    _service = "mailer"

    def send(self, key: str, order_id: str, to: str, text: str) -> None:
        self._do(key, order_id, f"{to}: {text}")


def example_services(path: Path = ":memory:") -> dict[str, Any]:
    """Return the checkout's `services=` for a `Runtime`. They keep their records at `path`."""
    return {
        "payments": ExamplePayments(path),
        "shipping": ExampleShipping(path),
        "mailer": ExampleMailer(path),
    }
