"""Importing a stream's history from another system."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from unittest.mock import patch

import pytest

from sagacity import (
    Aggregate,
    Cancel,
    Context,
    EventRouter,
    LimitExceeded,
    Projector,
    Rejected,
    Runtime,
    Schedule,
    Send,
    StoreUnavailable,
    applies,
    handles,
)
from sagacity.journal.writes import Transaction
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, Write, Written, copier, eventually, logbook, running

Log, Copy = logbook(), logbook("copy")
THEN, DAY = datetime(2019, 5, 1, 12, tzinfo=timezone(timedelta(hours=2))), timedelta(days=1)
HISTORY = [(Written("x"), THEN), (Written("y"), THEN + DAY)]


def test_projectors_see_an_imported_history_and_sagas_do_not(store):
    seen = []

    class Lines(Projector, name="lines", sources=[Log]):
        @handles
        def written(self, event: Written) -> None:
            seen.append(event.text)

    with running(store, Log, Copy, copier(Log, Copy), Lines) as runtime:
        ref = runtime.ref(Log, "a")
        with pytest.raises(Rejected):
            ref.ask(Write("its actor is now cached"), expected_sequence=9)
        runtime.import_history(Log, "a", iter(HISTORY))
        ref.ask(Write("z"))
        runtime.import_history(Log, "a", HISTORY)
        runtime.drain(PATIENCE)

        assert [(e.data, e.recorded_at) for e in runtime.events(domain=Log)][:2] == HISTORY
        assert (ref.state().lines, ref.state(at=THEN).lines) == ([*"xyz"], ["x"])
        assert (seen, runtime.ref(Copy, "a").state().lines) == ([*"xyz"], ["z"])


@pytest.mark.parametrize(
    ("last", "error", "cause"),
    [
        ((Written("z"), THEN), ValueError, "is before"),
        ((Written("z"), datetime(2031, 1, 1, tzinfo=UTC)), ValueError, "lies ahead"),
        ((Written("z"), datetime(2020, 1, 1)), ValueError, "no time zone"),
        ((Written("z"), "2020-01-01"), TypeError, "datetime"),
        ((Write("z"), THEN + DAY), TypeError, "no @applies"),
    ],
)
def test_a_bad_history_is_refused_whole(last, error, cause):
    with Simulation([Log]) as sim:
        with pytest.raises(error, match=cause):
            sim.import_history(Log, "a", [*HISTORY, last])

        assert list(sim.events()) == []


def test_a_root_with_other_events_is_refused():
    with Simulation([Log]) as sim:
        sim.ref(Log, "used").ask(Write("x"))
        for root in "imported", "erased":
            sim.import_history(Log, root, HISTORY)
        sim.erase(Log, "erased", reason="a request")
        others = HISTORY[:1], [*HISTORY, HISTORY[1]], [HISTORY[0], (Written("y"), THEN)]

        for root, history in [
            ("used", HISTORY),
            ("erased", HISTORY),
            *(("imported", h) for h in others),
        ]:
            with pytest.raises(Rejected):
                sim.import_history(Log, root, history)
        assert {root: each.lines for root, each in sim.states(Log).items()} == {
            "used": ["x"],
            "imported": [*"xy"],
        }


@dataclass(frozen=True)
class Bill:
    months_left: int = 0


@dataclass(frozen=True)
class Billed:
    pass


class Plan(Aggregate, domain="plan"):
    bills: int = 0

    @handles
    def bill(self, command: Bill, context: Context):
        yield Billed()
        if command.months_left:
            yield Schedule("bill", Bill(command.months_left - 1), after=30 * DAY)

    @handles
    def stop(self, command: Write) -> Cancel:
        return Cancel("bill")

    @applies
    def billed(self, event: Billed) -> None:
        self.bills += 1


BILLED, OVERDUE = [(Billed(), THEN)], Schedule("bill", Bill(), at=THEN + DAY)


def test_an_overdue_timer_fires_once_in_another_process_and_sagas_hear_of_it(store):
    invoices = EventRouter("invoices", source=Plan).on(Billed, lambda _: Send(Log, "i", Write("x")))
    with (
        running(store, Plan, Log, invoices) as worker,
        Runtime([Plan], store=store, background=False) as script,
    ):
        for _ in range(2):
            script.import_history(Plan, "a", BILLED, timers=[OVERDUE], metadata={"tenant": 7})
            eventually(lambda: worker.ref(Plan, "a").state().bills == 2)
            worker.drain(PATIENCE)

        assert [(each.type, each.metadata) for each in worker.events()] == [
            (type, {"tenant": "7"}) for type in ("Billed", "Billed", "Written")
        ]
        assert worker.ref(Plan, "a").state().bills == 2


def test_an_import_that_fails_to_commit_leaves_neither_events_nor_timers(store):
    def fail(transaction, rows, changes):
        raise StoreUnavailable("the connection was lost")

    with Runtime([Plan], store=store, background=False) as runtime:
        with patch.object(Transaction, "_write_rows", fail), pytest.raises(StoreUnavailable):
            runtime.import_history(Plan, "a", BILLED, timers=[OVERDUE])
        assert list(runtime.events()) == []
        for _ in range(2):
            runtime.import_history(Plan, "a", BILLED, timers=[OVERDUE])
    with running(store, Plan) as runtime:
        runtime.drain(PATIENCE)

        assert runtime.ref(Plan, "a").state().bills == 2


def test_imported_timers_wait_are_replaced_and_are_cancelled_like_any_other():
    timers = [Schedule("bill", Bill(1), after=DAY)]
    with Simulation([Plan]) as sim:
        for root in "kept", "stopped":
            sim.import_history(Plan, root, BILLED, timers=iter(timers))
        sim.ref(Plan, "stopped").ask(Write("stop"))
        bills = []
        for span in DAY / 2, DAY, 30 * DAY, 90 * DAY:
            sim.advance(span)
            for root in "kept", "stopped":
                sim.import_history(Plan, root, BILLED, timers=timers)
            bills.append([each.bills for each in sim.states(Plan).values()])

        assert bills == [[1, 1], [2, 1], [3, 1], [3, 1]]


def test_an_event_has_its_own_metadata_on_top_of_that_of_the_import():
    history = [(*HISTORY[0], {"user": "ann", "from": "crm"}), HISTORY[1], (*HISTORY[1], None)]
    with Simulation([Log]) as sim:
        sim.import_history(Log, "a", history, metadata={"from": "old"})

        assert [each.metadata for each in sim.events()] == [
            {"user": "ann", "from": "crm"},
            {"from": "old"},
            {"from": "old"},
        ]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"timers": OVERDUE}, TypeError, "a list of Schedule"),
        ({"timers": [OVERDUE, Billed()]}, TypeError, "not of Billed"),
        ({"timers": [OVERDUE, OVERDUE]}, ValueError, "two timers are named 'bill'"),
        ({"timers": [Schedule("", Bill(), after=1)]}, ValueError, "a timer's name"),
        ({"timers": [Schedule("t", Billed(), after=1)]}, TypeError, "no handler for Billed"),
        ({"timers": [Schedule("t", Bill(), at=datetime(2030, 1, 1))]}, ValueError, "no time zone"),
        ({"timers": [Schedule("t", Bill(), at=THEN.date())]}, TypeError, "a datetime as at="),
        ({"timers": [Schedule("t", Bill(), after=THEN)]}, TypeError, "seconds as after="),
        ({"history": []}, ValueError, "only with events"),
        ({"history": [Billed()]}, TypeError, "this Billed is neither"),
        ({"history": [(Billed(), THEN, "ann")]}, TypeError, "a dict of text"),
        ({"metadata": {"note": "x" * 3_000}}, LimitExceeded, "metadata="),
    ],
)
def test_bad_timers_or_metadata_store_nothing(arguments, error, cause):
    with Simulation([Plan]) as sim:
        with pytest.raises(error, match=cause):
            sim.import_history(Plan, "a", **{"history": BILLED, "timers": [OVERDUE], **arguments})
        sim.advance(DAY)

        assert list(sim.events()) == []


@pytest.mark.parametrize(
    ("first", "again", "cause"),
    [
        ([], {"timers": [OVERDUE]}, "no timers"),
        ([OVERDUE], {"timers": []}, "other timers"),
        ([OVERDUE], {"timers": [Schedule("bill", Bill(), at=THEN)]}, "other timers"),
        ([], {"timers": [], "metadata": {"user": "ann"}}, "other metadata"),
    ],
)
def test_a_repeat_with_other_timers_or_metadata_is_refused(first, again, cause):
    with Simulation([Plan]) as sim:
        sim.import_history(Plan, "a", BILLED, timers=first)
        sim.advance(DAY)

        with pytest.raises(Rejected, match=f"was imported with {cause}"):
            sim.import_history(Plan, "a", BILLED, **again)


def test_leaving_out_the_timers_of_an_aggregate_that_sets_some_is_warned_of(recwarn):
    with Simulation([Plan, Log]) as sim:
        sim.import_history(Plan, "a", BILLED)
        sim.import_history(Plan, "b", BILLED, timers=[])
        sim.import_history(Log, "c", HISTORY)

    (warning,) = recwarn
    assert (warning.filename, "plan set timers" in str(warning.message)) == (__file__, True)
