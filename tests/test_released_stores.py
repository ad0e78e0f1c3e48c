"""Stores that released versions wrote still open, and the work left in them gets finished.

tests/released/write.py says what is in them.
"""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from sagacity import CommandIdConflict, Rejected, RunRemoved, Runtime, SagaState
from sagacity.inspection import Inspector
from tests.released import club, studio
from tests.released.lending import COMPONENTS, Bill, Desk, Invoice, Lend, Reader
from tests.released.stores import lay_down

VERSIONS = ["0.1.0", "0.2.0", "0.3.0"]


@pytest.fixture(params=VERSIONS)
def folder(request):
    return Path(__file__).parent / "released" / request.param


@pytest.fixture
def released(folder, store):
    """A copy of the released store."""
    lay_down(folder.name, store)
    return store


@pytest.fixture(params=VERSIONS[1:])
def club_calls(request, store):
    """Copy in the released club's store, which uses format 2's features.

    Return its steps' calls.
    """
    lay_down(request.param, store, "club")
    return json.loads(
        Path(__file__).with_name("released").joinpath(request.param, "calls.json").read_text()
    )


def charges(runtime, reader):
    """Return a reader's charges, sorted by size because an overdue fine races with the fees."""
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
        inspector = Inspector(runtime)
        (group,), innermost = inspector.letter_groups(), inspector.letter(letter.id).frames[0]
        assert (group.error_type, innermost.path) == ("LookupError", "tests/released/lending.py")
        assert group.place == f"lending.py:{innermost.line} in {innermost.function}"
        assert innermost.source.startswith("raise LookupError")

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


def test_released_values_refusals_and_removals_keep_their_meaning(club_calls, store):
    with Runtime(club.COMPONENTS, store=store, background=False) as runtime:
        ann = runtime.ref(club.Member, "ann")
        details = ann.state().details
        assert (details.tier, details.pays_by) == (club.Tier.GOLD, club.Voucher(UUID(int=7)))
        assert details.model_fields_set == {"tier", "pays_by", "since"}
        assert details.since.tzinfo.key == "Europe/Paris"
        assert details.since.utcoffset() == timedelta(hours=1)

        [joined] = ann.ask(club.Join(details), command_id="first").events
        assert (joined.sequence, joined.metadata) == (0, {"user": "zoë"})
        with pytest.raises(club.JoinedAlready) as refusal:
            ann.ask(club.Join(details), command_id="second")
        assert refusal.value.tier == "GOLD"

        with pytest.raises(Rejected) as refusal:
            runtime.ref(club.Member, "ben").ask(club.Join(details))
        assert refusal.value.code == "erased"
        assert runtime.ref(club.Member, "cy").state().details == club.Details()
        [imported] = runtime.events(root="di")
        assert imported.data == club.Owed(Decimal(3))
        assert imported.recorded_at == datetime(2019, 10, 27, 1, 30, tzinfo=UTC)
        with pytest.raises(RunRemoved, match="expired"):
            runtime.run("greeting-1").result(timeout=60)


def test_released_function_workflows_and_crons_go_on(club_calls, store):
    desk = Desk()
    with Runtime(club.COMPONENTS, store=store, services={"desk": desk}) as runtime:
        value = runtime.run("renewal-ann").result(timeout=60).value
        assert value == "ANN FRONT and ANN BACK, 3, Ann, zoë"
        assert runtime.ref(club.Member, "ann").state().dues == Decimal("9.90")

        undone = runtime.run("renewal-cy", workflow=club.renewal)
        undone.cancel()
        assert undone.result(timeout=60).state is SagaState.FAILED
        assert runtime.ref(club.Member, "cy").state().dues == 0
        # Nothing is printed again, and each compensation is given the key of what it undoes.
        assert desk.calls == {
            "shred CY FRONT": club_calls["print cy front"],
            "shred CY BACK": club_calls["print cy back"],
        }

        # The ticks that were missed since the store was written become one run.
        runtime.drain(timeout=60)
        assert [run.state for run in runtime.runs(workflow=club.census)] == [SagaState.COMPLETED]
        assert not runtime.dead_letters.list()


def test_released_runs_are_found_by_their_metadata_and_start(club_calls, store):
    with Runtime([], store=store, background=False) as runtime:
        found = runtime.runs(metadata={"user": "zoë"}, cancelled=False, workflow="renewal")

        assert [run.id for run in found] == ["renewal-ann", "renewal-cy"]
        assert runtime.runs(started=(found[1].summary.started_at, None))[0] == found[1]


@pytest.fixture(params=VERSIONS[2:])
def studio_store(request, store):
    """A copy of the released studio's store, which uses format 3's features."""
    lay_down(request.param, store, "studio")
    return store


def test_released_groups_answers_items_forks_and_pauses_keep_their_meaning(studio_store):
    with Runtime(studio.COMPONENTS, store=studio_store, services={"desk": Desk()}) as runtime:
        ours, theirs = (runtime.ref(studio.Budget, name) for name in ("ours", "theirs"))
        runtime.ask_all([(ours, studio.Post(-5)), (theirs, studio.Post(5))], command_id="fee")
        runtime.drain(timeout=60)
        assert (ours.state().cents, theirs.state().cents) == (95, 5)

        series = runtime.run("series", workflow=studio.series)
        assert series.ask(studio.Approve("Ann"), command_id="pilot", timeout=60) == "thanks, Ann"
        assert series.ask(studio.Approve("Ben"), timeout=60) == "thanks, Ben"
        assert series.result(timeout=60).value == 2

        flop, hit = runtime.run("flop"), runtime.run("hit")
        assert (flop.result().refusal.code, hit.result().value) == ("empty", "GALA")
        assert [item.value for item in flop.stream()] == ["shot gala"]
        assert runtime.status().crons["season"].is_paused
        assert not runtime.runs(workflow=studio.awards)


def test_released_queued_runs_begin_in_their_order_unless_their_deadline_has_passed(studio_store):
    desk = Desk()
    with Runtime(studio.COMPONENTS, store=studio_store, services={"desk": desk}) as runtime:
        assert runtime.run("late").result(timeout=60).is_cancelled
        for scene in "dawn", "dusk", "noon":
            run = runtime.run(scene, workflow=studio.film)
            assert run.ask(studio.Approve("Ann"), timeout=60) == "thanks, Ann"
            assert run.result(timeout=60).value == f"{scene.upper()} by Ann"
            assert [item.value for item in run.stream()] == [f"shot {scene}"]

        assert [*desk.calls] == ["shoot dusk", "shoot noon"]
        assert not runtime.dead_letters.list()
