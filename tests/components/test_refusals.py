"""A resent command raises the same refusal as the first time that it was sent."""

from dataclasses import dataclass
from decimal import Decimal

import pytest

from sagacity import Rejected
from tests.logbook import Fault, Write, logbook, running


@dataclass(frozen=True)
class Money:
    amount: Decimal


class Refused(Rejected):
    pass


class NoFunds(Refused):
    """A refusal with its own constructor and attributes, one of which cannot be stored."""

    code = "no_funds"

    def __init__(self, missing: Money):
        super().__init__(f"{missing.amount} is missing")
        self.missing, self.tries, self.session = missing, [Decimal("1.0")], object()


def refusal(store, error):
    Log = logbook(x=Fault(error=error))
    with running(store, Log) as runtime, pytest.raises(Rejected) as raised:
        runtime.ref(Log, "a").ask(Write("x"), command_id="once")
    return raised.value


def test_it_has_the_same_class_and_the_attributes_that_can_be_stored(store):
    first, again = refusal(store, NoFunds(Money(Decimal(5)))), refusal(store, None)

    assert (type(again), str(again), again.code) == (NoFunds, str(first), "no_funds")
    assert (again.missing, again.tries) == (Money(Decimal(5)), [Decimal("1.0")])
    assert not hasattr(again, "session")


def test_a_class_is_told_from_its_namesake_in_another_module(sqlite_store):
    ours, theirs = (type("Closed", (Rejected,), {"__module__": name}) for name in "ab")
    refusal(sqlite_store, ours("closed"))

    assert type(refusal(sqlite_store, theirs("closed"))) is ours


def test_a_class_that_is_gone_gives_way_to_its_base(sqlite_store):
    gone = type("Gone", (Refused,), {})
    refusal(sqlite_store, gone("no", "gone"))
    gone.__qualname__ = "Renamed"
    again = refusal(sqlite_store, None)

    assert (type(again), again.code, again.reason) == (Refused, "gone", "no")


def test_a_class_may_be_one_of_pythons_errors_too(sqlite_store):
    class Denied(Rejected, PermissionError): ...

    assert [type(refusal(sqlite_store, Denied("no"))) for _ in range(2)] == [Denied, Denied]
