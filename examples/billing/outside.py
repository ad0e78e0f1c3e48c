"""Stand-ins for a payment gateway and a mail service. Each acts only once for a key."""

from examples.billing.models import OutsideCall
from sagacity import Limit, Rejected

gateway = Limit("gateway", concurrency=5, rate=20)
"""What the gateway allows, across all processes."""


def call(key: str, kind: str, party: str, cents: int = 0) -> None:
    facts = {"kind": kind, "party": party, "cents": cents}
    OutsideCall.objects.get_or_create(key=key, defaults=facts)


def charge(key: str, customer: str, card: str, cents: int) -> None:
    if card == "expired" and not OutsideCall.objects.filter(key=key).exists():
        raise Rejected("the card has expired", code="declined")
    call(key, "charge", customer, cents)


def reverse(key: str) -> None:
    """Take back the call with this key. If that call has yet to come, it will do nothing."""
    OutsideCall.objects.update_or_create(key=key, defaults={"kind": "reversed", "cents": 0})
