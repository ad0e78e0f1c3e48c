"""Finding and mending trouble in a browser, while no application runs."""

import re
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from sagacity import Aggregate, DeadLettered, Runtime, SagaState, applies, handles
from sagacity.inspection import events
from sagacity.web import create_app, pages
from sagacity.web.rendering import SIZES
from tests.logbook import PATIENCE, Write, Written, answers, eventually, logbook, running
from tests.observability.app import ON_SQLITE_ONLY
from tests.web.browsing import click, confirm, fits, search
from tests.web.conftest import LAPTOP, PHONE
from tests.web.shop import Approved, Parcel, Ship, faults, order, payout, shop
from tests.web.stories import hosting


@pytest.fixture
def visit(store, page):
    """Go to a page of a console that has none of the application's code."""
    with ExitStack() as opened:
        base = []

        def go(path=""):
            if not base:
                reader = Runtime([], store=store, background=False, create=False)
                app = create_app(opened.enter_context(reader), authorize=lambda request: True)
                base.append(opened.enter_context(hosting(app)))
            return page.goto(f"{base[0]}/{path}")

        yield go


def run_until_it_waits(runtime, what, kind):
    run = runtime.start(order, what, id=what)
    eventually(lambda: [wait.kind for wait in run.waits()] == [kind])
    return run


@pytest.mark.parametrize(
    ("store", "screen"), [("sqlite", PHONE), ("postgres", LAPTOP)], indirect=["store"]
)
def test_the_one_stuck_run_among_2000_is_found_and_stopped(store, page, visit, screen):
    with shop(store) as runtime:
        answers([runtime.start(order, "plain", block=False) for _ in range(1_999)])
        run_until_it_waits(runtime, "stuck", "retry")
    page.set_viewport_size(screen)
    visit()
    assert fits(page)
    click(page, "Runs")
    click(page, "retry 1")
    expect(page.locator("tbody tr")).to_contain_text(
        re.compile(
            r"retry\s+charge\s+for .*Next try.*in \d+(\.\d)? (min|h).*the bank is down", re.S
        )
    )
    assert fits(page)
    click(page, "stuck")
    expect(page.locator(".operation").last).to_contain_text("retrying")
    assert fits(page)

    assert "compensations run" in confirm(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("cancel requested")
    with shop(store) as runtime:
        assert runtime.run("stuck").result(PATIENCE).state is SagaState.FAILED
    page.reload()
    expect(page.locator("h1")).to_have_text("stuck failed cancelled")


@ON_SQLITE_ONLY
def test_runs_are_listed_by_longest_wait_and_by_workflow(store, page, visit, monkeypatch):
    monkeypatch.setattr(SIZES, "page", 1)
    with shop(store) as runtime:
        run_until_it_waits(runtime, "stuck", "retry")
        began = datetime.now(UTC)
        eventually(lambda: datetime.now(UTC).second != began.second)  # Waits count in seconds.
        run_until_it_waits(runtime, "bug", "dead letter")
        later = runtime.start(payout, "ann", id="a")
        eventually(lambda: [wait.kind for wait in later.waits()] == ["message"])
    visit("runs")
    expect(page.locator("td.lead")).to_have_text("stuck")
    page.get_by_label("Workflow").select_option("order")
    click(page, "Filter", "button")
    click(page, "Next page")
    expect(page.locator("td.lead")).to_have_text("bug")
    expect(page.get_by_role("link", name="Next page")).to_have_count(0)


@pytest.mark.parametrize(
    ("store", "screen"), [("sqlite", LAPTOP), ("postgres", PHONE)], indirect=["store"]
)
def test_one_of_three_causes_among_500_letters_is_replayed_with_two_clicks(
    store, page, visit, screen
):
    with shop(store) as runtime:
        answers([runtime.ref(Parcel, f"p-{n}").tell(Ship(n), block=False) for n in range(500)])
        runtime.drain(PATIENCE)
        page.set_viewport_size(screen)
        visit()
        click(page, "Dead letters")
        expect(page.locator(".group > b")).to_have_text(["300", "100", "100"])
        assert fits(page)
        faults.are_on = False
        runtime.dead_letters.discard(runtime.dead_letters.list(root="p-0")[0].id)
        click(page, "Replay all 300", "button")
        expect(page.get_by_role("status")).to_contain_text("Replayed 299 letters")
        runtime.drain(PATIENCE)
        assert len(list(runtime.events(type="Shipped"))) == 299
        assert len(runtime.dead_letters.list()) == 200


@ON_SQLITE_ONLY
def test_groups_are_paged_and_a_second_click_or_back_says_what_happened(
    store, page, visit, monkeypatch
):
    monkeypatch.setattr(SIZES, "page", 2)
    with shop(store) as runtime:
        answers([runtime.ref(Parcel, f"p-{n}").tell(Ship(n), block=False) for n in range(5)])
        runtime.drain(PATIENCE)
    visit("dead-letters")
    action = page.locator(".group form").first.evaluate("form => form.action")
    click(page, "Next page")
    expect(page.locator(".group")).to_have_count(1)
    page.locator(".group .error").click()
    page.get_by_role("button", name="Replay").dblclick()
    expect(page.get_by_role("status")).to_contain_text("This letter was replayed")
    page.go_back()
    assert "Not Found" not in page.content()

    assert "Replayed 3 letters" in page.request.post(action).text()
    assert "replayed or discarded already" in page.request.post(action).text()


@ON_SQLITE_ONLY
def test_a_discard_says_what_it_will_do_and_the_run_then_shows_it(store, page, visit):
    with shop(store) as runtime:
        runtime.start(order, "fragile", id="fragile").result(PATIENCE)
        for what in ("parked", "bug"):
            run_until_it_waits(runtime, what, "dead letter")
    visit("run?id=fragile")
    page.locator("main").get_by_role("link", name="dead letter").first.click()
    assert "The compensation is never run" in confirm(page, "Discard")
    click(page, "Open the run")
    expect(page.locator(".notice", has_text="FailedCompensation, was discarded")).to_be_visible()
    expect(page.locator(".operation").last).to_contain_text("undo discarded")
    visit("runs")
    expect(page.locator("td.lead")).to_have_count(2)

    for id, effect in (("parked", "Its run is undone"), ("bug", "Its run is cancelled")):
        visit(f"run?id={id}")
        page.locator("main").get_by_role("link", name="dead letter").first.click()
        expect(page.locator(".confirm p")).to_contain_text(effect)
        click(page, "Replay", "button")
        click(page, "Open the run")
        expect(page.locator("h1")).to_contain_text("replay requested")


@pytest.mark.parametrize(
    ("store", "what"),
    [("sqlite", "bug"), ("sqlite", "parked"), ("postgres", "parked")],
    indirect=["store"],
)
def test_cancelling_a_run_that_has_a_dead_letter_stops_it_and_leaves_none(store, page, visit, what):
    with shop(store) as runtime:
        run = run_until_it_waits(runtime, what, "dead letter")
        visit(f"run?id={what}")
        confirm(page, "Cancel")
        assert run.result(PATIENCE).state is SagaState.FAILED
        assert len(list(runtime.events(type="CompensationSucceeded"))) == 1
        assert runtime.dead_letters.list() == []


@ON_SQLITE_ONLY
def test_a_function_workflow_is_drawn_with_its_branches_and_so_are_limits_and_cron(
    store, page, visit
):
    with shop(store) as runtime:
        run = runtime.start(payout, "ann", id="p", metadata={"user": "cfo"})
        run.send(Approved("Bea"))
        eventually(lambda: sorted(wait.kind for wait in run.waits()) == ["limit", "timer"])
    visit("run?id=p")
    expect(page.locator(":is(.operation, .fold) > summary")).to_contain_text(
        [
            re.compile(pattern, re.S)
            for pattern in (
                "child.*succeeded.*first-order.*tea",
                "receive.*Approved.*by: Bea",
                "gather.*3 branches",
                "gather.0/reserve.*what: left.*reserved left",
                "gather.0/charge.*what: left",
                "gather.1/reserve.*what: right",
                "gather.1/charge.*what: right",
                "gather.2/sleep.*waiting.*so far.*until",
            )
        ]
    )
    expect(page.locator(".waits")).to_contain_text("provider")
    click(page, "History")
    expect(page.get_by_title("Metadata").first).to_contain_text("user: cfo")
    page.go_back()
    click(page, "first-order")
    expect(page.locator("h1")).to_have_text("first-order completed")
    visit()
    expect(page.locator(".limits tbody td")).to_have_text(["provider", "0", "1"])
    expect(page.locator(".crons tbody")).to_contain_text(
        re.compile("nightly.*none yet.*03:00:00", re.S)
    )


@ON_SQLITE_ONLY
def test_a_long_trace_keeps_its_lanes_and_leads_to_its_refusal(
    store, runtime, stories, page, visit, monkeypatch
):
    monkeypatch.setattr(SIZES, "trace", 3)
    visit("trace?correlation_id=visit")
    lanes = page.locator(".lane").all_inner_texts()
    expect(page.locator(".lane", has_text="receipts").locator("a")).to_have_count(0)
    click(page, "Next page")
    assert page.locator(".lane").all_inner_texts() == lanes
    click(page, "Previous page")
    click(page, "1 refusal")
    page.locator("[data-mark=refused] summary").click()
    click(page, "Show in the whole trace")
    expect(page.locator(":target")).to_contain_text("Deposit")

    page.set_viewport_size(PHONE)
    expect(page.locator(":target .route")).to_have_text("account alice → account nobody")
    assert fits(page)
    click(page, "4 events")
    expect(page.locator("tbody tr")).to_have_count(4)
    assert fits(page)


@ON_SQLITE_ONLY
def test_a_search_lists_all_that_has_an_id_however_it_was_pasted(store, page, visit):
    with shop(store) as runtime:
        faults.are_on = False
        runtime.ref(Parcel, "x").ask(Ship(1), correlation_id="x")
        runtime.start(order, "plain", id="x")
    visit()
    search(page, " x\N{NO-BREAK SPACE}")
    found = ["The trace x", "The run of order/x", "The history of parcel/x"]
    expect(page.locator("td a")).to_have_text(found)
    search(page, "parcel/x ")
    expect(page.locator("td.lead")).to_have_text("Shipped")
    search(page, 'no "such" id')
    expect(page.get_by_text("Nothing has this id")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_value('no "such" id')


@ON_SQLITE_ONLY
def test_the_events_filter_keeps_odd_spaces_a_new_name_and_its_place(
    store, page, visit, monkeypatch
):
    root, Log = "a\N{NO-BREAK SPACE}b\N{IDEOGRAPHIC SPACE}c", logbook()

    class Diary(Aggregate, domain="diary", previous_names=["log"]):
        @handles
        def write(self, command: Write) -> Written:
            return Written(command.text)

        @applies
        def written(self, event: Written) -> None:
            pass

    with running(store, Log, Parcel) as runtime:
        faults.are_on = False
        runtime.ref(Log, root).ask(Write("x"))
        answers([runtime.ref(Parcel, "p").ask(Ship(1), block=False) for _ in range(15)])
    visit("events")
    page.get_by_label("Root").fill(root)
    for _ in range(2):
        with page.expect_navigation():
            click(page, "Filter", "button")
        expect(page.locator("td.lead")).to_have_text("Written")

    running(store, Diary).close()
    monkeypatch.setattr(pages, "_PATIENCE", 0)
    monkeypatch.setattr(events, "_STRETCH", 10)
    visit("events?domain=diary")
    expect(page.get_by_role("status")).to_contain_text("Up to 7 older events")
    click(page, "Look further back")
    expect(page.locator("tbody tr")).to_contain_text(re.compile("diary.*Written", re.S))


@ON_SQLITE_ONLY
def test_a_run_leads_to_the_letter_of_a_command_that_it_waits_for(store, page, visit):
    with shop(store) as runtime:
        run = run_until_it_waits(runtime, "shipped", "command")
        runtime.drain(PATIENCE)
        visit("run?id=shipped")
        click(page, "dead letter of parcel/p")
        assert "hears of the refusal and compensates" in confirm(page, "Discard")
        assert run.result(PATIENCE).state is SagaState.FAILED


def test_a_message_behind_the_letter_that_holds_a_run_cannot_overtake_its_cancel(store, client):
    with shop(store) as runtime:
        run = run_until_it_waits(runtime, "approved", "message")
        with pytest.raises(DeadLettered):
            run.send(Approved("nobody"))
    with Runtime([], store=store, background=False) as script:
        script.run("approved").send(Approved("Bea"))
    assert client.post("/api/run/cancel?id=approved").json() == {"count": 1}
    with shop(store) as runtime:
        assert runtime.run("approved").result(PATIENCE).error == "cancelled"
        assert len(list(runtime.events(type="CompensationSucceeded"))) == 1
    assert client.post("/api/run/cancel?id=approved").json() == {"count": 0}
