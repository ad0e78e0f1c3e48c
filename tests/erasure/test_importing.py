"""Importing a stream's history from another system."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from sagacity import Projector, Rejected, handles
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, Write, Written, copier, logbook, running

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
