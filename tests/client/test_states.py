"""`state()` returns a fresh copy of the current state, although it caches what it has read."""

from decimal import Decimal

from sagacity import Aggregate, applies, handles
from sagacity.domains.bank import Account, Deposit, OpenAccount
from tests.logbook import Write, Written, running


def test_a_read_sees_what_another_runtime_has_just_committed(store):
    with running(store, Account) as writer, running(store, Account) as reader:
        writer.ref(Account, "a").ask(OpenAccount("Ann", Decimal(0)))
        for count in range(1, 5):
            writer.ref(Account, "a").ask(Deposit(Decimal(1)))
            assert [reader.ref(Account, "a").state().balance for _ in range(3)] == [count] * 3
        writer.erase(Account, "a", reason="asked")
        assert reader.ref(Account, "a").state().next_sequence == 0


def test_changing_what_was_read_changes_no_later_read(store):
    with running(store, Account) as runtime:
        (ref := runtime.ref(Account, "a")).ask(OpenAccount("Ann", Decimal(5)))
        for _ in range(4):
            state = ref.state()
            assert state.balance == 5
            state.balance += 1


def test_a_read_that_is_far_behind_starts_from_the_snapshot(tmp_path):
    applied = []

    class Tally(Aggregate, domain="tally"):
        @handles
        def write(self, command: Write) -> list[Written]:
            return [Written(command.text)] * 900

        @applies
        def written(self, event: Written) -> None:
            applied.append(event)

    with running(tmp_path / "store.db", Tally) as runtime:
        (ref := runtime.ref(Tally, "a")).ask(Write("x"))
        ref.state()
        for _ in range(10):
            ref.ask(Write("x"))
        runtime.drain()
        applied.clear()
        assert ref.state().next_sequence == 9_900
        assert len(applied) < 3_000
