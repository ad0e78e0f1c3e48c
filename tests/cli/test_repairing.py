"""Replaying and discarding dead letters, and cancelling runs, from the command line."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from sagacity import SagaState
from sagacity.cli.times import age
from sagacity.domains.bank import Account
from tests.cli.conftest import on_sqlite
from tests.inspection.shop import Order, Pad, Print, purchase


@pytest.fixture
def letters(shop, fault):
    for text in ("first", "second"):
        shop.ref(Pad, "p").tell(Print(text), correlation_id=text)
    shop.drain(10)
    return shop.dead_letters.list()


@on_sqlite
def test_a_letter_is_shown_with_its_payload_and_traceback(sagacity, letters):
    shown = sagacity("dlq", "show", letters[0].id).stdout
    assert '{"text":"first"}' in shown
    assert "in check_working" in shown
    (letter,) = sagacity.json("dlq", "show", letters[0].id)
    assert (letter["error"], letter["attempts"]) == ("OSError: first", 1)
    assert 0 <= letter["age_seconds"] < 600


@pytest.mark.parametrize("verb", ["replay", "discard"])
@on_sqlite
def test_a_dry_run_a_missing_filter_or_a_wrong_id_changes_nothing(sagacity, shop, letters, verb):
    result = sagacity("dlq", verb, "--domain=pad", "--dry-run")
    assert f"Would {verb} 2 dead letters" in result.stderr
    assert "AGE" in result.stdout
    assert all(letter.id in result.stdout for letter in letters)
    assert "--all" in sagacity("dlq", verb, input="y\n", status=1).stderr
    assert "empty" in sagacity("dlq", verb, "--domain=", input="y\n", status=2).stderr
    assert "has no 'pda'" in sagacity("dlq", verb, "--domain=pda", input="y\n", status=1).stderr
    assert "'x'" in sagacity("dlq", verb, letters[0].id, "x", input="y\n", status=1).stderr
    assert shop.dead_letters.list() == letters


def test_a_replay_delivers_only_the_letters_asked_for(sagacity, shop, letters, fault):
    fault.unlink()
    sagacity("dlq", "replay", "--correlation-id=second")
    shop.drain(10)
    assert shop.ref(Pad, "p").state().last == "second"
    assert shop.dead_letters.list() == letters[:1]


def test_a_discard_needs_a_yes_and_leaves_an_audit_record(sagacity, shop, letters):
    for answer in ("", "\n", "n\n"):
        sagacity("dlq", "discard", "--all", input=answer, status=1)
    assert shop.dead_letters.list() == letters
    sagacity("dlq", "discard", letters[0].id, input="y\n")
    sagacity("dlq", "discard", "--domain=pad", "--yes")
    audit = sagacity.json("events", "--domain=sagacity.dlq", "--root=pad")
    assert [(each["type"], each["data"]["letter_id"]) for each in audit] == [
        ("LetterDiscarded", letter.id) for letter in letters
    ]


@on_sqlite
def test_a_letter_that_arrives_during_the_question_is_kept(sagacity, shop, letters, monkeypatch):
    def answer():
        shop.ref(Pad, "p").tell(Print("third"))
        shop.drain(10)
        return "y"

    monkeypatch.setattr("builtins.input", answer)
    sagacity("dlq", "discard", "--domain=pad")
    assert [letter.payload for letter in shop.dead_letters.list()] == [Print("third")]


@on_sqlite
def test_a_date_may_lack_a_time_or_a_zone_and_an_assumed_zone_is_stated(sagacity, letters):
    result = sagacity("dlq", "list", "--before=2024-01-15")
    assert (result.stdout, "2024-01-15 00:00:00 UTC" in result.stderr) == ("", True)
    between = letters[1].last_failed + timedelta(microseconds=1)
    for moment, count in [(between, 2), (letters[0].last_failed, 0)]:
        for zone in (UTC, timezone(timedelta(hours=-7))):
            result = sagacity("dlq", "list", "-o", "json", "--before", moment.astimezone(zone))
            assert (len(result.stdout.splitlines()), "zone" in result.stderr) == (count, False)
        assert len(sagacity.json("dlq", "list", "--before", moment.replace(tzinfo=None))) == count
    assert len(sagacity.json("dlq", "list", "--before", datetime.max.date())) == 2
    assert "not a date" in sagacity("dlq", "list", "--before=15/01/2024", status=2).stderr


def test_an_age_has_its_two_largest_units():
    assert [age(each) for each in (0.2, 59, 3601, 90_000)] == ["0s", "59s", "1h 0m", "1d 1h"]


def test_a_stuck_run_is_found_shown_and_cancelled(sagacity, shop, fault):
    run = shop.start(purchase, Order("alice"), id="order-1")
    shop.drain(10)
    assert [each["id"] for each in sagacity.json("runs", "list", "--state=running")] == ["order-1"]
    (shown,) = sagacity.json("runs", "show", "order-1")
    assert [step["status"] for step in shown["steps"]] == ["succeeded", "dead"]
    assert shown["letters"][0]["id"] in sagacity("runs", "show", "order-1").stdout
    sagacity("runs", "cancel", "order-1")
    assert run.result(10).state is SagaState.FAILED
    assert shop.ref(Account, "alice").state().balance == Decimal(100)
    assert "already ended" in sagacity("runs", "cancel", "order-1", status=1).stderr
    assert "no run 'order-2'" in sagacity("runs", "cancel", "order-2", status=1).stderr


def test_an_ended_run_is_forked_and_shows_the_steps_that_it_reused(sagacity, shop, fault):
    run = shop.start(purchase, Order("alice"), id="order-1")
    shop.drain(10)
    assert "has ended" in sagacity("runs", "fork", "order-1", status=1).stderr
    fault.unlink()
    sagacity("dlq", "replay", shop.dead_letters.list()[0].id)
    first, second, *_ = run.result(10).results
    assert "no operation" in sagacity("runs", "fork", "order-1", "--at=x", status=1).stderr
    sagacity("runs", "fork", "order-1", f"--at={second}", "--new-id=again")

    assert shop.run("again").result(10).state is SagaState.COMPLETED
    (shown,) = sagacity.json("runs", "show", "again")
    assert [(each["name"], each["status"], each["attempts"]) for each in shown["steps"][:2]] == [
        (first, "succeeded", 0),
        (second, "succeeded", 1),
    ]
