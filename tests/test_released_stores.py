"""Stores that released versions wrote still open, and the work left in them gets finished.

tests/released/write.py says what is in them.
"""

import json
from datetime import UTC, date
from decimal import Decimal
from pathlib import Path

import pytest

from sagacity import CommandIdConflict, Runtime, SagaState
from tests.released.lending import COMPONENTS, Bill, Desk, Invoice, Lend, Reader
from tests.released.stores import lay_down

VERSIONS = ["0.1.0"]


@pytest.fixture(params=VERSIONS)
def folder(request):
    return Path(__file__).parent / "released" / request.param


@pytest.fixture
def released(folder, store):
    """A copy of the released store."""
    lay_down(folder.name, store)
    return store


def charges(runtime, reader):
    """In order of size, since an overdue fine races with the fees."""
    return [str(charge) for charge in sorted(runtime.ref(Bill, reader).state().charges)]


def test_a_released_store_is_read_as_it_was_left(released):
    with Runtime(COMPONENTS, store=released, background=False) as runtime:
        ann = runtime.ref(Reader, "ann")
        assert ann.state().books == ["Beloved", "Candide", "Dracula", "Évelina"]
        assert ann.state(at=1).books == ["Beloved", "Candide"]
        assert charges(runtime, "ann") == ["1.50", "2.50", "3.50", "4.50"]
        assert charges(runtime, "ben") == charges(runtime, "cy") == charges(runtime, "di") == []

        [event] = ann.ask(Lend("Candide", Decimal("2.50")), command_id="Candide").events
        assert (event.sequence, event.data.book, event.data.at.tzinfo) == (1, "Candide", UTC)
        assert event.recorded_at.date() == event.data.at.date() == date(2020, 1, 1)
        with pytest.raises(CommandIdConflict):
            ann.ask(Lend("Candide", Decimal(9)), command_id="Candide")

        [letter] = runtime.dead_letters.list()
        assert (letter.component, letter.payload.book, letter.waiting) == ("billing", "Emma", 1)
        assert letter.error == "LookupError: book Emma is broken"
        assert 'File "tests/released/lending.py"' in letter.traceback

        progress = runtime.run("purchase-1").progress()
        assert progress.state is SagaState.RUNNING
        assert progress.results == {"buy": Invoice(Decimal("12.50"))}


def test_the_work_left_in_a_released_store_is_finished_once(released, folder):
    desk = Desk()
    with Runtime(COMPONENTS, store=released, services={"desk": desk}) as runtime:
        result = runtime.run("purchase-1").result(timeout=60)
        assert result.state is SagaState.COMPLETED
        assert result.results["shelve"] == "Ivanhoe for 12.50"
        # The step that was in doubt ran again under its old key, and the one before it did not.
        assert list(desk.calls) == ["deliver", "shelve"]
        assert desk.calls["deliver"] == json.loads((folder / "calls.json").read_text())["deliver"]

        runtime.drain(timeout=60)
        assert charges(runtime, "ann") == ["1.50", "2.50", "3.50", "4.50", "40"]
        assert charges(runtime, "ben") == ["20"]
        assert charges(runtime, "cy") == ["3.00", "10"]
        assert charges(runtime, "di") == ["4.00"]
        assert desk.books == ["Kim"]

        assert runtime.dead_letters.replay() == 1
        runtime.ref(Reader, "ann").ask(Lend("Lysistrata", Decimal("5.50")))
        runtime.drain(timeout=60)
        assert runtime.ref(Bill, "ben").state().charges == [20, 1, 2]
        assert runtime.ref(Bill, "ann").state().charges[5:] == [Decimal("5.50")]
        assert not runtime.dead_letters.list()
