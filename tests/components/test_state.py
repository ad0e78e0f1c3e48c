"""Live state equals replayed state, with or without snapshots, now or in the past."""

import decimal
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from sagacity import Aggregate, DeadLettered, Rejected, Retry, applies, handles
from sagacity.domains.bank import Account, Deposit, OpenAccount
from tests.logbook import Write, Written, answers, logbook, running


@dataclass(frozen=True)
class Inspect:
    pass


@dataclass
class Stocked:
    items: list[str]


def shelf(meddle=lambda state: None, apply=lambda state, event: None, version=None):
    """Make an aggregate that runs `meddle` in a handler.

    `Inspect` is refused with its live state.
    """

    class Shelf(Aggregate, domain="shelf", version=version):
        count: int = 0
        items: list[str] = []
        nested: dict[str, list[int]] = field(default_factory=lambda: {"a": []})

        @handles
        def write(self, command: Write) -> Written | Stocked:
            return (command.text == "meddle" and meddle(self)) or Written(command.text)

        @handles
        def inspect(self, command: Inspect) -> None:
            raise Rejected(repr(self))

        @applies
        def written(self, event: Written) -> None:
            self.count += 1
            self.items.append(event.text)
            apply(self, event)

        @applies
        def stocked(self, event: Stocked) -> None:
            self.items = event.items

    return Shelf


def assert_live_equals_replayed(ref):
    with pytest.raises(Rejected) as raised:
        ref.ask(Inspect())
    assert raised.value.reason == repr(ref.state())


def assign_then_refuse(state):
    state.count = 9
    raise Rejected("no")


MEDDLING = {
    "assigns": (lambda state: setattr(state, "count", 9), "changed state"),
    "assigns an equal value": (lambda state: setattr(state, "count", 1.0), "changed state"),
    "appends": (lambda state: state.items.append("x"), "changed state"),
    "changes a nested value": (lambda state: state.nested["a"].append(1), "changed state"),
    "adds an attribute": (lambda state: setattr(state, "cache", 1), "changed state"),
    "assigns and refuses": (assign_then_refuse, "changed state"),
    "assigns in a generator": (
        lambda state: (setattr(state, "count", 9) for _ in "x"),
        "changed state",
    ),
    "returns a bad second event": (lambda _: [Written("x"), Stocked([1])], r"Stocked\.items\[0\]"),
    "returns what is no event": (lambda _: [Written("x"), Inspect()], "no @applies"),
}


@pytest.mark.parametrize(("meddle", "complaint"), MEDDLING.values(), ids=MEDDLING)
def test_a_handler_that_misbehaves_fails_and_leaves_no_trace(meddle, complaint):
    Shelf = shelf(meddle)
    with running(":memory:", Shelf, retry=Retry(attempts=1)) as runtime:
        ref = runtime.ref(Shelf, "a")
        ref.ask(Write("first"))
        with pytest.raises(DeadLettered, match=complaint):
            ref.ask(Write("meddle"))
        assert ref.state().items == ["first"]
        assert_live_equals_replayed(ref)


def refuse_bad(state, event):
    if event.text == "bad":
        raise Rejected("too late")


@pytest.mark.parametrize(
    ("apply", "complaint"),
    [
        (lambda state, event: 1 / (event.text != "bad"), "ZeroDivisionError"),
        (lambda state, event: event.text == "bad" and setattr(state, "cuont", 1), "cuont"),
        (refuse_bad, "only a handler may refuse"),
    ],
)
def test_an_event_that_cannot_be_applied_is_not_stored(apply, complaint):
    Shelf = shelf(apply=apply)
    with running(":memory:", Shelf, retry=Retry(attempts=1)) as runtime:
        with pytest.raises(DeadLettered, match=complaint):
            runtime.ref(Shelf, "a").ask(Write("bad"))
        assert list(runtime.events()) == []
        assert_live_equals_replayed(runtime.ref(Shelf, "a"))


def test_state_shares_nothing_with_the_event_that_the_handler_made():
    kept = ["x"]
    Shelf = shelf(lambda _: Stocked(kept))
    with running(":memory:", Shelf) as runtime:
        runtime.ref(Shelf, "a").ask(Write("meddle"))
        kept.append("behind its back")
        assert_live_equals_replayed(runtime.ref(Shelf, "a"))


def test_state_is_a_copy_with_defaults_of_its_own():
    Shelf = shelf()
    with running(":memory:", Shelf) as runtime:
        runtime.ref(Shelf, "a").ask(Write("x"))
        runtime.ref(Shelf, "a").state().items.clear()
        assert runtime.ref(Shelf, "a").state().items == ["x"]
        unknown = runtime.ref(Shelf, "b").state()
        assert (unknown.root, unknown.next_sequence, unknown.items) == ("b", 0, [])


def test_neither_a_turn_nor_a_read_sees_the_callers_decimal_precision():
    with running(":memory:", Account) as runtime, decimal.localcontext(prec=3):
        account = runtime.ref(Account, "a")
        account.ask(OpenAccount("A", Decimal("12345.67")))
        account.ask(Deposit(Decimal("0.01")))
        assert str(account.state().balance) == "12345.68"


def test_a_cold_actor_replays_only_what_follows_its_snapshot(store):
    applied = []
    Shelf = shelf(apply=lambda state, event: applied.append(event.text))
    with running(store, Shelf, snapshot_every=5) as runtime:
        for text in "abcdefg":
            runtime.ref(Shelf, "a").ask(Write(text))
    applied.clear()
    with running(store, Shelf, snapshot_every=5) as runtime:
        runtime.ref(Shelf, "a").ask(Write("h"))
        assert "".join(applied) in ("fgh", "gh", "h")  # The snapshot may have come late.
        assert runtime.ref(Shelf, "a").state().items == list("abcdefgh")


def test_a_new_version_does_not_use_old_snapshots(store):
    Old = shelf(version=1)
    with running(store, Old, snapshot_every=1) as runtime:
        runtime.ref(Old, "a").ask(Write("x"))
    New = shelf(apply=lambda state, event: state.items.append("new"), version=2)
    with running(store, New) as runtime:
        assert runtime.ref(New, "a").state().items == ["x", "new"]


def test_state_that_a_snapshot_would_change_is_replayed_instead():
    def alias(state, event):
        state.nested["b"] = state.nested["a"] if state.count == 1 else state.nested["b"]
        state.nested["a"].append(state.count)

    Shelf = shelf(apply=alias)
    with running(":memory:", Shelf, snapshot_every=2) as runtime:
        for text in "abc":
            runtime.ref(Shelf, "a").ask(Write(text))
        assert runtime.ref(Shelf, "a").state().nested == {"a": [1, 2, 3], "b": [1, 2, 3]}


def test_a_history_longer_than_a_page_replays_whole(store):
    Shelf = shelf(lambda _: [Written(str(number)) for number in range(5_001)])
    with running(store, Shelf, snapshot_every=10**6) as runtime:
        runtime.ref(Shelf, "a").ask(Write("meddle"))
        assert runtime.ref(Shelf, "a").state().items == [str(number) for number in range(5_001)]
        assert runtime.ref(Shelf, "a").state(at=4_999).count == 5_000


def test_past_state_is_read_by_sequence_on_both_sides_of_a_snapshot(store):
    Log = logbook()
    with running(store, Log, snapshot_every=4) as runtime:
        log = runtime.ref(Log, "a")
        answers([log.ask(Write(text), block=False) for text in "abcd"])
        log.ask(Write("e"))
        past = ["".join(log.state(at=sequence).lines) for sequence in range(6)]
        assert past == ["a", "ab", "abc", "abcd", "abcde", "abcde"]
        with pytest.raises(ValueError, match="from 0 up"):
            log.state(at=-1)


def test_past_state_is_read_by_time(store):
    Log = logbook()
    with running(store, Log, snapshot_every=2) as runtime:
        log = runtime.ref(Log, "a")
        first = log.ask(Write("a")).events[0].recorded_at
        log.ask(Write("b"))
        assert log.state(at=first).lines == ["a"]
        assert log.state(at=first - timedelta(microseconds=1)).next_sequence == 0
        with pytest.raises(ValueError, match="no time zone"):
            log.state(at=datetime(2030, 1, 1))
