"""`runtime.states`: a component's states by root."""

import tracemalloc
import uuid
from decimal import Decimal

import pytest

from sagacity import Projector, Retry, handles
from sagacity.client import reader
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw
from sagacity.journal.reports import Reports
from tests.logbook import PATIENCE, Write, Written, logbook, outage, running

Log = logbook()


def test_it_is_a_read_only_mapping_of_the_roots_that_have_events(store):
    with running(store, Log, Account) as runtime:
        states, id = runtime.states(Log), uuid.uuid4()
        assert (bool(states), len(states), dict(states)) == (False, 0, {})

        for root in (id, "x'; --", "erased"):
            runtime.ref(Log, root).ask(Write("line"))
        runtime.ref(Account, "other").ask(OpenAccount("Ann"))
        runtime.erase(Log, "erased", reason="asked")
        states[id].lines.clear()

        assert sorted(states) == sorted([str(id), "x'; --"])
        assert [state.lines for state in states.values()] == [["line"]] * 2
        assert (id in states, "erased" in states, states.get("other")) == (True, False, None)
        assert not any(root in states for root in ("", "\0", "x" * 10_000))
        with pytest.raises(TypeError):
            states["a"] = states[id]


def test_a_loop_never_finds_half_a_posting_or_a_later_root(store):
    with running(store, Account) as runtime:
        refs = [runtime.ref(Account, f"{number:03}") for number in range(300)]
        runtime.ask_all([(ref, OpenAccount("Ann", Decimal(10))) for ref in refs])
        found = {}
        for root, state in runtime.states(Account).items():
            if not found:
                runtime.ask_all([(refs[0], Withdraw(Decimal(7))), (refs[-1], Deposit(Decimal(7)))])
                runtime.ref(Account, "later").ask(OpenAccount("Bob"))
                runtime.erase(Account, "200", reason="asked")
            found[root] = state.balance

        assert found == {ref.root: 10 for ref in refs if ref.root != "200"}
        assert runtime.states(Account)["299"].balance == 17


def test_in_a_job_a_loop_waits_through_an_outage(sqlite_store, monkeypatch):
    fault, intact, found = outage(times=1), Reports.roots, []
    monkeypatch.setattr(Reports, "roots", lambda *given: fault() or intact(*given))

    class Census(Projector, name="census", sources=[Log], retry=Retry(attempts=1)):
        @handles
        def written(self, event: Written) -> None:
            found.extend(runtime.states(Log))

    with running(sqlite_store, Log, Census) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.drain(PATIENCE)

    assert found == ["a"]


def test_in_a_job_an_outage_drops_no_page_of_states(sqlite_store, monkeypatch):
    fault, intact, found = outage(times=1), reader.catch_up, []
    monkeypatch.setattr(reader, "catch_up", lambda *given: fault() or intact(*given))

    class Census(Projector, name="census", sources=[Log], retry=Retry(attempts=1)):
        @handles
        def written(self, event: Written) -> None:
            found.extend(log.lines for log in runtime.states(Log).values())

    with running(sqlite_store, Log, Census) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.drain(PATIENCE)

    assert found == [["x"]]


def test_a_loop_holds_only_a_page_of_states(sqlite_store):
    with running(sqlite_store, Log) as runtime:
        for start in range(0, 2_000, 200):
            runtime.ask_all([(runtime.ref(Log, start + n), Write("x" * 5_000)) for n in range(200)])
    with running(sqlite_store, Log, background=False) as runtime:
        tracemalloc.start()
        total = sum(len(log.lines[0]) for log in runtime.states(Log).values())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

    assert peak < total / 2 == 5_000_000
