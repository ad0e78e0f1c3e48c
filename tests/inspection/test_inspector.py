"""The `Inspector`'s listings of events, dead letters and runs, and its status."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from sagacity.domains.bank import Account, AccountOpened, Deposit, Deposited, SendMoney
from sagacity.inspection import Inspector, plain
from tests.inspection.shop import Order, Pad, Print, Write, purchase
from tests.workflows.bodies import do, flow, started


def every_page(query, **options):
    page = query(limit=2, **options)
    items = page.items
    while page.next:
        page = query(limit=2, cursor=page.next, **options)
        items += page.items
    return items


@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"root": "alice"},
        {"domain": "account", "root": "alice"},
        {"correlation_id": "c"},
        {"root": "alice", "type": "RejectionNotification"},
    ],
)
def test_pages_hold_every_event_once_in_either_direction(shop, inspector, filters):
    for _ in range(3):
        shop.ref(Account, "alice").ask(SendMoney("nobody", Decimal(1)), correlation_id="c")
        shop.ref(Pad, "alice").ask(Write(1))
    shop.drain(10)
    everything = inspector.events().items
    wanted = [e for e in everything if all(getattr(e, k) == v for k, v in filters.items())]
    assert len(wanted) >= 3
    assert every_page(inspector.events, **filters) == wanted
    assert every_page(inspector.events, newest_first=True, **filters) == wanted[::-1]


def test_a_cursor_that_no_page_gave_is_refused(inspector):
    for query in (inspector.events, inspector.runs):
        with pytest.raises(ValueError, match="not the cursor"):
            query(cursor="x")


def test_a_tail_gives_each_event_once_with_notices(shop, inspector):
    tail = inspector.tail(root="alice")
    shop.ref(Account, "alice").ask(SendMoney("nobody", Decimal(1)))
    shop.ref(Account, "bob").ask(Deposit(Decimal(1)))
    shop.drain(10)
    assert [e.type for e in tail.past()] == ["AccountOpened"]
    assert [e.type for e in tail.news()] == ["MoneySent", "RejectionNotification", "Refunded"]
    assert list(tail.news()) == []


def test_any_stored_value_becomes_strict_json(shop, inspector):
    value = {1: Decimal("1.10"), "b": b"\xff", "f": float("inf"), "n": 10**5000}
    shop.ref(Pad, "p").ask(Write({**value, "t": datetime(2024, 1, 15, tzinfo=UTC)}))
    (event,) = inspector.events(domain="pad").items
    assert json.loads(json.dumps(plain(event), allow_nan=False))["data"]["value"] == {
        "1": "1.10",
        "b": "/w==",
        "f": "inf",
        "n": hex(10**5000),
        "t": "2024-01-15T00:00:00Z",
    }
    assert plain({(1, "a"): {2, 1}}) == {'[1, "a"]': [1, 2]}


def test_letters_are_paged_grouped_and_judged_by_id(shop, inspector, fault):
    for text in "aaba":
        shop.ref(Pad, "p").tell(Print(text))
    shop.drain(10)
    letters = every_page(inspector.letters)
    assert [letter.payload["text"] for letter in letters] == list("aaba")
    assert letters[0].queue == "sagacity.dlq.pad"
    groups = inspector.letter_groups()
    assert [(g.error_type, g.error, g.count) for g in groups] == [("OSError", "OSError: a", 4)]
    assert len(inspector.letters(group=groups[0].id).items) == 4
    assert len(inspector.letters(error="OSError: a").items) == 3
    assert shop.dead_letters.discard(ids=[]) == 0
    assert shop.dead_letters.discard(ids=[letters[0].id, letters[2].id]) == 2
    assert [each.id for each in inspector.letters().items] == [letters[1].id, letters[3].id]
    with pytest.raises(LookupError, match="no dead letter"):
        inspector.letter(letters[0].id)


def test_runs_are_paged_and_show_their_steps(shop, inspector):
    for id in "abc":
        shop.start(purchase, Order("alice", in_stock=id != "b"), id=id).result(10)
    assert [run.id for run in every_page(inspector.runs)] == ["a", "b", "c"]
    assert [run.id for run in inspector.runs(state="failed").items] == ["b"]
    run = inspector.run("b")
    assert run.input == {"account": "alice", "in_stock": False}
    assert [(step.name, step.phase, step.status) for step in run.steps] == [
        ("charge", "action", "succeeded"),
        ("label", "action", "succeeded"),
        ("ship", "action", "rejected"),
        ("ship", "compensation", "skipped"),
        ("label", "compensation", "skipped"),
        ("charge", "compensation", "succeeded"),
    ]
    assert inspector.status().runs == {"purchase": {"completed": 2, "failed": 1}}


def unused_positions(runtime):
    """Count the gaps between events' positions on PostgreSQL, which throughput counts as events."""
    positions = [event.position for event in runtime.events()]
    return positions[-1] - len(positions)


def test_throughput_counts_each_event_in_the_span_of_its_time(shop, inspector, monkeypatch):
    for index in range(20):
        shop.ref(Pad, "p").ask(Write(index))
    count = 22 + unused_positions(shop)
    assert inspector.throughput(seconds=3600, spans=3).counts == [0, 0, count]
    store = inspector.runtime._store
    later = store.now() + 3600 * 10**6
    monkeypatch.setattr(store, "now", lambda: later)
    assert inspector.throughput(seconds=3600, spans=3).counts == [0, count, 0]
    assert inspector.throughput(seconds=1, spans=3).counts == [0, 0, 0]


def test_throughput_counts_imported_events_by_their_own_times(shop, inspector):
    now = datetime.now(UTC)
    for root, age in (("old", timedelta(days=400)), ("recent", timedelta(minutes=90))):
        events = [AccountOpened(root, Decimal(0)), *[Deposited(Decimal(1))] * 99]
        shop.import_history(Account, root, [(event, now - age) for event in events])
        shop.ref(Pad, "p").ask(Write(root))
    latest = 4 + unused_positions(shop)
    assert inspector.throughput(seconds=3600, spans=3).counts == [0, 100, latest]


def test_an_idle_system_shows_no_lag_to_a_reader_without_its_code(shop, inspector):
    shop.ref(Account, "alice").ask(Deposit(Decimal(1)))
    shop.drain(10)
    shop.close()
    assert {each.lag for each in inspector.status().components.values()} == {0}


def test_the_time_for_which_a_bug_held_a_run_is_not_its_steps_running_time():
    bugs = [KeyError("a bug")]

    async def body(run):
        await run.step(do, "a", 2)
        if bugs:
            raise bugs[0]

    with started(flow(body)) as (sim, _):
        sim.advance(90)
        bugs.clear()
        sim.dead_letters.replay()
        sim.drain()

        (step,) = Inspector(sim).run("r").steps
        assert (step.status, step.running_seconds) == ("succeeded", pytest.approx(2, abs=0.1))
