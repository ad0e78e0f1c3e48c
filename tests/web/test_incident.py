"""An on-call engineer's visit to the console of a running application, on both stores.

The tests share one application. A test that changes something starts runs of its own.
"""

import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from sagacity import Rejected, Runtime, SagaState
from sagacity.cli.printing import given_to
from sagacity.domains import bank
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw
from sagacity.inspection import Inspector, StepView
from sagacity.web import create_app, rendering, timeline
from tests.logbook import PATIENCE, answers, eventually
from tests.web import incident
from tests.web.browsing import click, confirm, faults_of, fits, search
from tests.web.conftest import LAPTOP, PHONE
from tests.web.incident import Say, approval, card, chat, jobs, until_it_waits
from tests.web.shop import Approved
from tests.web.stories import MARKUP, hosting


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def site(request, tmp_path_factory):
    """The application, and a console that has the code of its accounts alone."""
    if request.param == "sqlite":
        store = str(tmp_path_factory.mktemp("incident") / "store.db")
    else:
        store = request.getfixturevalue("postgres_server").store()
    with ExitStack() as opened:
        runtime = opened.enter_context(incident.incident(store))
        reader = opened.enter_context(Runtime([], store=store, background=False, create=False))
        app = create_app(reader, authorize=lambda request: True, components=bank.COMPONENTS)
        yield SimpleNamespace(runtime=runtime, url=opened.enter_context(hosting(app)))


@pytest.fixture(scope="module")
def shared_page(browser):
    page = browser.new_page()
    return page, faults_of(page)


@pytest.fixture
def page(shared_page):
    """One page for all tests, as opening a page costs more than most of them."""
    page, faults = shared_page
    page.set_viewport_size(LAPTOP)
    page.mouse.move(0, 0)
    yield page
    page.goto("about:blank")
    found, faults[:] = [*faults], []
    assert found == []


@pytest.fixture
def runtime(site):
    return site.runtime


@pytest.fixture
def visit(site, page):
    return lambda path="": page.goto(f"{site.url}/{path}")


@pytest.fixture
def api(site, page):
    return lambda path: page.request.get(f"{site.url}/api/{path}").json()


@pytest.fixture
def quickly(monkeypatch):
    monkeypatch.setattr(rendering, "LIVE_MILLISECONDS", 100)


def loosely(text):
    """Match the parts of a text in order, with anything in place of each ellipsis."""
    return re.compile(".*".join(map(re.escape, text.split(" … "))), re.S)


def row(page, key, phase="action"):
    return page.locator(f'.operation[data-key="{phase} {key}"] > summary')


def listed(page):
    return sorted(page.locator("td.lead").all_inner_texts())


def double_click(page, button):
    """Click a button, and click the same spot again once the next page is there."""
    box = button.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    with page.expect_navigation():
        page.mouse.click(*spot)
    said = page.locator("#done").inner_text()
    assert page.locator("form[method=post]").count() == 0
    page.mouse.click(*spot)
    page.wait_for_load_state()
    return said


# What a run's page says


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_whose_refund_failed_among_200_branches_is_seen_without_scrolling(page, visit, screen):
    page.set_viewport_size(screen)
    visit("run?id=march")
    failure = page.locator(".failed")
    expect(failure).to_contain_text(
        loosely("Undoing gather.1/pay … customer … bea … amount … 101 … payment-bea … dropped")
    )
    expect(failure).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.body.scrollHeight") < 1.5 * screen["height"]

    page.locator(".fold > summary").click()
    expect(page.locator(".fold > summary")).to_contain_text(
        loosely("200 branches … 1 undo failed … 199 undone")
    )
    expect(page.locator(".operation > summary")).to_contain_text(
        [
            loosely("gather.1/pay … succeeded … customer: bea … payment-bea"),
            loosely("gather.1/pay … undo failed … customer: bea … payment-bea … dropped"),
            loosely("gather.0/pay … succeeded … customer: ann"),
            loosely("gather.0/pay … undone … customer: ann … payment-ann"),
        ]
    )
    assert fits(page)

    click(page, "Open the dead letter")
    on_letter = page.locator("#operation")
    expect(on_letter).to_contain_text(loosely("gather.1/pay … customer … bea … payment-bea"))
    expect(on_letter).to_be_in_viewport(ratio=1)
    assert fits(page)

    visit("run?id=weekend")  # A list of steps, whose input is a record with the name last.
    name = page.locator(".facts").get_by_text("Di", exact=True).first
    expect(name).to_be_in_viewport(ratio=1)
    expect(page.locator(".failed").last).to_contain_text(loosely("in doubt … has since succeeded"))
    expect(row(page, "greet", "compensation")).to_contain_text("any effect stays")
    click(page, "Open the dead letter")
    expect(on_letter.get_by_text("Di", exact=True)).to_be_in_viewport(ratio=1)


def test_every_branch_of_a_large_gather_can_be_reached(page, visit):
    visit("run?id=march")
    page.locator(".fold > summary").click()
    click(page, "All 400 operations of gather")
    click(page, "Next page")
    expect(page.locator(".operation .key").first).to_have_text("gather.50/pay")
    click(page, "undo failed 1")
    expect(page.locator(".operation > summary")).to_have_text([loosely("gather.1/pay … bea")])


def test_a_fold_opens_with_the_failed_branch_of_an_inner_gather():
    steps = [
        StepView(f"gather.{outer}/gather.{inner}/pay", "action", "succeeded", datetime.now(UTC))
        for outer in range(2)
        for inner in range(50)
    ]
    steps[-1].status, steps[-1].error = "rejected", "declined"
    timeline.fill(rows := timeline.folded(steps))
    assert rows[0].shown[0].name == "gather.1/gather.49/pay"


def test_a_step_that_may_have_left_an_effect_is_listed_before_harmless_failures():
    now = datetime.now(UTC)
    steps = [StepView(name, "action", "failed", now, now, error="no") for name in "ab"]
    steps[1].is_in_doubt = True
    assert timeline.failures(SimpleNamespace(steps=steps, cause=None)) == steps[::-1]


def test_steps_that_never_ran_do_not_hide_the_one_that_failed(page, visit, api):
    visit("run?id=newsletter")
    expect(page.locator(".failed")).to_have_text(
        [loosely("gather.0/mail … number … 0 … note … null … headers … {}")]
    )
    click(page, "never ran 59")
    never = row(page, "gather.59/mail")
    expect(never).to_contain_text("number: 59 note: null headers: {}")
    expect(never.locator(".attempts, .queued, .ran")).to_have_text(["", "", ""])
    last = api("run?id=newsletter")["steps"][-1]
    assert (last["status"], last["attempts"], last["error"]) == ("never ran", 0, None)


def test_a_cancel_keeps_the_error_of_each_attempt_with_the_applications_frames_first(
    runtime, page, visit, quickly
):
    run = incident.until_it_retries(runtime, "stubborn")
    visit("run?id=stubborn")
    confirm(page, "Cancel")
    expect(page.locator("#done")).to_contain_text("The cancel is stored")
    assert run.result(PATIENCE).is_cancelled
    step = row(page, "gather.1/sync")
    expect(step.locator(".status, .attempts")).to_have_text(["cancelled", "2"])
    expect(step).to_contain_text(loosely("the bank dropped try 2 … may have had an effect"))
    step.click()
    expect(page.locator(".attempt")).to_have_text(
        [loosely(f"Attempt {n} … try {n} … in call_bank … in sync … Whole") for n in (2, 1)]
    )
    expect(page.locator(".attempt .frames").first).not_to_contain_text("attempts.py")
    click(page, "Every attempt")
    expect(page.locator(".failed .error")).to_contain_text(["try 2", "try 1"])


def test_a_step_that_returned_before_a_bug_in_the_body_is_not_running(page, visit):
    visit("run?id=bug")
    expect(row(page, "pay")).to_contain_text(loosely("returned … customer: cy … payment-cy"))
    expect(page.locator(".notice.bad")).to_contain_text(loosely("ZeroDivisionError … in buggy"))
    click(page, "Trace")
    expect(page.locator("[data-mark=dead]")).to_have_count(1)
    expect(page.locator("[data-mark=pending]")).to_have_count(0)


def test_ten_steps_under_a_limit_are_three_running_and_seven_queued(page, visit):
    visit("run?id=ten")
    expect(page.locator(".fold > summary")).to_contain_text(loosely("3 running … 7 queued"))
    expect(row(page, "gather.0/upload").locator(".ran")).to_contain_text("so far")
    queued = row(page, "gather.9/upload")
    expect(queued.locator(".queued")).to_have_text(re.compile(r"[\d.]+ \w+ for the limit three"))
    expect(queued.locator(".ran")).to_be_empty()

    visit()
    components = page.locator("#components")
    counts = components.locator("tr", has_text="uploads/steps").locator("td.number")
    expect(counts).to_have_text(["0", "7", "3", "0"])
    waiting = components.locator("[data-label=Waiting]").all_inner_texts()
    expect(page.locator(".tiles .card")).to_contain_text(
        [f"{sum(map(int, waiting))}messages and steps waiting", "3steps running"]
    )


def test_a_cancel_of_a_run_that_has_just_ended_says_so(runtime, page, visit, quickly):
    run = until_it_waits(runtime.start(approval, "nothing", id="late"), "message")
    visit("run?id=late")
    page.get_by_text("Cancel…").hover()
    expect(page.locator("#live")).to_have_text("Held while you decide")
    page.get_by_text("Cancel…").click()
    page.mouse.move(0, 0)
    run.send(Approved("Bea"))
    assert run.result(PATIENCE).state is SagaState.COMPLETED
    click(page, "Cancel and undo the run", "button")
    expect(page.locator("#done")).to_contain_text("the run had already ended")
    expect(page.locator("h1")).to_have_text("late completed")


def test_a_queued_run_shows_its_limit_and_deadline_and_then_its_stream(
    runtime, page, visit, api, quickly
):
    first = until_it_waits(runtime.start(chat, "hi", id="a1", limit=jobs.key("acme")), "message")
    terms = {"limit": jobs.key("acme"), "priority": 5, "deadline": timedelta(hours=2)}
    second = until_it_waits(runtime.start(chat, MARKUP, id="a2", **terms), "limit")
    visit("runs")
    click(page, "Queued")
    expect(page.locator("tbody tr")).to_have_text(
        [loosely("a2 … queued … The limit jobs … Deadline … in 2 h")]
    )
    click(page, "a2")
    expect(page.locator("#terms")).to_contain_text(
        loosely("jobs, key acme, priority 5 … in the queue so far … Deadline")
    )
    first.send(Say(""))
    expect(page.locator("h1")).to_have_text("a2 running")
    second.send(Say(" ".join(f"w{n}" for n in range(250))))
    expect(page.locator("#stream pre")).to_have_text([loosely("w50 w51 … w249")])
    click(page, "From the first item")
    expect(page.locator(".emitted pre")).to_have_text([MARKUP, loosely("w0 w1 … w198")])
    assert api("run/items?id=a2&cursor=250")["items"][0]["value"] == "w249 "
    second.send(Say(""))
    assert second.result(PATIENCE).state is SagaState.COMPLETED


def test_a_run_is_forked_once_however_often_the_form_is_sent(site, runtime, page, visit):
    original = runtime.start(chat, "one", id="original")
    for words in ("two", ""):
        original.send(Say(words))
    original.result(PATIENCE)
    visit("run?id=original")
    page.get_by_text("Fork…").click()
    page.get_by_label("Run again from").fill(" speak#2 ")
    page.get_by_label("Id of the new run").fill("copy")
    assert "The fork is stored" in double_click(page, page.locator(".confirm[open] button"))
    until_it_waits(runtime.run("copy"), "message")
    visit("run?id=copy")
    expect(page.locator("#terms")).to_contain_text(loosely("Fork of … original"))
    expect(page.locator(".operation .status")).to_have_text(
        ["succeeded reused", "succeeded reused", "succeeded", "waiting"]
    )

    def fork(id, **form):
        return page.request.post(f"{site.url}/run/fork?id={id}", form=form)

    assert fork("original", at="speak#2", new_id="copy").ok
    assert len(list(runtime.events(type="RunForked"))) == 1
    assert fork("original", at="shout", new_id="other").status == 404
    assert "has a run 'original' already" in fork("original", new_id="original").text()
    assert fork("copy", new_id="other").status == 409
    runtime.run("copy").send(Say(""))
    assert runtime.run("copy").result(PATIENCE).state is SagaState.COMPLETED


# Lists


def test_trouble_beside_a_receive_and_failed_compensations_are_on_their_tabs(page, visit, api):
    visit("runs")
    page.locator("#waiting a", has_text="retry").click()
    expect(page.locator("tbody tr")).to_have_text([loosely("retrying … gather.1/sync … try 2")])
    page.locator("#waiting a", has_text="dead letter").click()
    expect(page.locator("#waiting [aria-current]")).to_contain_text("dead letter")
    expect(page.locator("tr", has_text="march")).to_contain_text("undoing gather.1/pay")
    assert {"parked", "march", "release", "bug"} <= {*listed(page)}
    assert sorted(run["id"] for run in api("runs?waits_for=dead letter")["items"]) == listed(page)

    page.get_by_label("Workflow").select_option("approval")
    click(page, "Filter", "button")
    expect(page.locator("tbody tr")).to_have_text([loosely("parked … dead letter … try 1")])
    expect(page.locator("#waiting [aria-current]")).to_have_text("dead letter 1")
    visit("runs?waits_for=limit")
    expect(page.locator("tbody tr")).to_have_text([loosely("ten … The limit three")])


def test_runs_are_filtered_by_metadata_and_time_and_paged_both_ways(
    runtime, page, visit, api, monkeypatch
):
    monkeypatch.setattr(rendering.SIZES, "page", 2)
    ids = [f"customer-0000-1111-2222-3333-4444-5555-6666-7777-8888-9999-{n}" for n in range(5)]
    for id in ids:
        until_it_waits(runtime.start(approval, "", id=id, metadata={"plan": "gold"}), "message")
    visit("runs")
    page.get_by_label("Metadata").fill("  plan = gold ")
    page.keyboard.press("Enter")
    expect(page.locator("td.lead")).to_have_text(ids[:2])
    assert page.evaluate(
        "[...document.querySelectorAll('td.lead')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    click(page, "All")
    for button, shown in [("Next", 2), ("Next", 4), ("Previous", 2), ("Previous", 0)]:
        click(page, f"{button} page")
        expect(page.locator("td.lead")).to_have_text(ids[shown : shown + 2])

    page.get_by_text("Times and cancels").click()
    soon = f"{datetime.now(UTC) + timedelta(minutes=5):%Y-%m-%dT%H:%M}"
    page.get_by_label("Started from").fill(soon)
    click(page, "Filter", "button")
    expect(page.get_by_text("No run matches")).to_be_visible()
    expect(page.locator(".tabs [aria-current]")).to_have_text("All")
    found = api(f"runs?metadata=plan%3Dgold&started_before={soon}&cancelled=false&order=wait")
    assert [run["id"] for run in found["items"]] == ids


def test_the_events_filter_trims_spaces_lists_crons_and_pages_back(page, visit, monkeypatch):
    monkeypatch.setattr(rendering.SIZES, "page", 2)
    visit("events")
    page.get_by_label("Domain").select_option("oslo")
    page.get_by_label("Type").fill(" Scheduled ")
    click(page, "Filter", "button")
    expect(page.locator("td.lead")).to_have_text(["Scheduled"])
    visit("events?root=%20alice%20&correlation_id=teapot-order%20")
    click(page, "Older events")
    expect(page.locator("td.lead")).to_have_text(["Withdrawn"] * 2)
    click(page, "Previous page")
    expect(page.locator("td.lead")).to_have_text(["Deposited"] * 2)


# Dead letters


def test_steps_that_fail_in_one_helper_are_grouped_by_step_and_phase(page, visit):
    visit("dead-letters?domain=card")
    titles = sorted(page.locator(".group .error").all_inner_texts())
    assert [title.split(", ")[1] for title in titles] == [
        "step capture",
        "step hold",
        "undoing hold",
    ]
    assert all(title.endswith("in call_bank") for title in titles)


def test_a_double_click_on_replay_all_leaves_the_next_group_alone(runtime, page, visit):
    for id in ("hold-2", "hold-3"):
        until_it_waits(runtime.start(card, "hold", id=id), "dead letter")
    letters = runtime.dead_letters.list()
    others = {each.id for each in letters if not each.root.startswith("hold")}
    visit("dead-letters")
    # The second half of a double click on a link of the previous page:
    page.get_by_role("button", name="Replay all 3").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert not page.evaluate("isLeaving")
    said = double_click(page, page.get_by_role("button", name="Replay all 3"))
    assert "Replayed 3 letters" in said
    eventually(lambda: len(runtime.dead_letters.list()) == len(letters))
    assert others <= {each.id for each in runtime.dead_letters.list()}
    assert len(list(runtime.events(type="LetterReplayed"))) == 3


def test_a_stalled_projector_links_to_its_letter(page, visit):
    visit()
    stall = page.locator("#components tr", has_text="statements").locator(".stall")
    expect(stall).to_have_text("Stalled behind a dead letter")
    stall.get_by_role("link").click()
    expect(page.locator(".notice.bad")).to_have_text("OSError: the disk is full")


# Traces and histories


def test_a_trace_explains_an_erased_stream_and_shows_all_of_its_metadata(page, visit, api):
    visit("trace?correlation_id=gift")
    expect(page.locator(".edit")).to_contain_text(loosely("account/erased … was erased … ticket 7"))
    expect(page.locator(".diagram summary").last).to_contain_text(loosely("Deposit … erased"))
    page.locator(".diagram summary").first.click()
    expect(page.locator(".diagram [open] dl")).to_contain_text(incident.LONG_NOTE)
    assert [each["kind"] for each in api("trace?correlation_id=gift")["edits"]] == ["erased"]
    click(page, "1 event")
    expect(page.get_by_title("Metadata").locator("summary")).to_have_text(re.compile("x…$"))
    visit("trace?correlation_id=fee")
    expect(page.locator(".edit")).to_contain_text("ticket 7")


def test_a_trace_marks_a_workflows_refunds_and_a_groups_commands(runtime, page, visit):
    visit("trace?correlation_id=teapot-order")
    refunds = page.locator("[data-mark=compensation]")
    expect(refunds.locator(".arrow b")).to_have_text(["Deposit"] * 2)
    expect(refunds.get_by_text("Deposited", exact=True)).to_have_count(2)
    expect(refunds.get_by_text("Withdraw")).to_have_count(0)
    visit("run?id=teapot")
    undoing = row(page, "ask", "compensation")
    expect(undoing).to_contain_text(loosely("account alice … the undoing of Withdraw"))
    undoing.click()
    expect(page.locator(".operation[open] dt")).to_contain_text(["Withdraw to undo"])
    steps = Inspector(runtime).operation("teapot", "ask")
    assert [given_to(each).partition("=")[0] for each in steps] == [
        "account/alice Withdraw",
        "account/alice undoing Withdraw",
    ]
    visit("trace?correlation_id=posting")
    expect(page.locator(".arrow small")).to_have_text(["group 1"] * 2)


def test_a_rewritten_history_says_so_and_shows_the_state(page, visit, api):
    visit("history?domain=account&root=rewritten")
    expect(page.locator(".edit")).to_contain_text(loosely("was rewritten … ticket 8"))
    types = ["AccountOpened rewritten", "Rewritten", "Deposited"]
    expect(page.locator("td.lead")).to_have_text(types)
    expect(page.locator("#state")).to_contain_text(loosely('(removed) … "balance": "51"'))
    assert api("state?domain=account&root=rewritten")["state"]["balance"] == "51"


def test_an_account_that_has_only_refused_commands_is_found(runtime, page, visit, api):
    for amount in range(1, 8):
        with pytest.raises(Rejected):
            runtime.ref(Account, "ghost").ask(Withdraw(Decimal(amount)))
    visit()
    search(page, "ghost")
    expect(page.locator("#refusals tbody tr").first).to_contain_text(
        loosely("Withdraw … no_such_account … amount: 7")
    )
    click(page, "All of them")
    expect(page.locator("#refusals tbody tr")).to_have_count(7)
    first = api("refusals?domain=account&root=ghost&limit=4")
    rest = api(f"refusals?domain=account&root=ghost&cursor={quote(first['next'])}")
    assert "".join(each["data"]["amount"] for each in first["items"] + rest["items"]) == "7654321"


def test_an_import_of_old_history_leaves_the_count_of_recent_events_alone(runtime, page, visit):
    def recent():
        visit()
        return int(page.locator(".tiles b").first.inner_text().replace(",", ""))

    def positions():
        return max(event.position for event in runtime.events(domain=Account))

    runtime.ref(Account, "before").ask(OpenAccount("Before"))
    before, first = recent(), positions()
    incident.import_old_history(runtime, "veteran", 3_000)
    runtime.ref(Account, "after").ask(OpenAccount("After"))
    assert before > 1_000
    assert 1 <= recent() - before <= positions() - first - 3_000


# Cron


def test_a_cron_shows_utc_and_is_paused_triggered_and_resumed(runtime, page, visit, quickly):
    visit()
    expect(page.locator(".crons")).to_contain_text("-01-01 02:00:00")
    page.locator(".crons").get_by_role("link", name="oslo").click()
    expect(page.locator(".heading")).to_contain_text("0 3 1 1 * in the zone Europe/Oslo")
    assert "is paused" in double_click(page, page.get_by_role("button", name="Pause", exact=True))
    assert runtime.status().crons["oslo"].is_paused

    visit("cron?name=oslo")
    page.get_by_text("Trigger…").click()
    action = page.locator(".confirm[open] form").evaluate("form => form.action")
    assert "One extra run" in double_click(page, page.locator(".confirm[open] button"))
    assert page.request.post(action).ok
    click(page, "OK")
    click(page, "Resume", "button")
    expect(page.locator("td.lead").first).to_have_text(re.compile("Resumed|TickEnded"))
    eventually(lambda: list(runtime.events(type="Resumed")))
    assert len(list(runtime.events(type="Triggered"))) == 1
    click(page, "Open the run")
    expect(page.locator("h1")).to_contain_text("completed")


# Following a live system


def test_a_page_follows_a_run_and_keeps_the_readers_place(runtime, page, visit, quickly):
    run = runtime.start(chat, "hi", id="long")
    for _ in range(15):
        run.send(Say("more"))
    visit("run?id=long")
    expect(row(page, "receive#16")).to_contain_text("waiting")
    page.evaluate("window.isSameDocument = true")
    page.get_by_role("searchbox").fill("half an i")
    row(page, "speak#12").click()
    page.evaluate("scrollTo(0, 500)")
    place = row(page, "speak#12").bounding_box()["y"]

    run.send(Say(""))  # The run ends, so the card of its waits goes from above the reader.
    expect(page.locator("h1")).to_have_text("long completed")
    expect(page.locator("#waits")).to_have_count(0)
    assert row(page, "speak#12").bounding_box()["y"] == pytest.approx(place, abs=1)
    expect(page.locator(".operation[open] .key")).to_have_text("speak#12")
    expect(row(page, "speak#12")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("half an i")
    assert page.evaluate("window.isSameDocument")


def test_a_list_follows_new_events_until_they_would_push_out_an_open_row(
    runtime, page, visit, quickly, monkeypatch
):
    monkeypatch.setattr(rendering.SIZES, "page", 3)
    (busy := runtime.ref(Account, "busy")).ask(OpenAccount("Busy"))
    visit("events?root=busy")
    page.locator(".payload summary").click()
    page.get_by_label("Type").fill("Depo")
    busy.ask(Deposit(Decimal(1)))
    expect(page.locator("td.lead")).to_have_text(["Deposited", "AccountOpened"])
    expect(page.get_by_label("Type")).to_be_focused()
    expect(page.get_by_label("Type")).to_have_value("Depo")

    answers([busy.ask(Deposit(Decimal(1)), block=False) for _ in range(3)])
    expect(page.locator("#live")).to_have_text("Held while you read")
    page.locator(".payload[open] summary").click()
    page.get_by_label("Type").focus()
    expect(page.locator("td.lead")).to_have_text(["Deposited"] * 3)

    page.context.set_offline(True)
    try:
        expect(page.locator("#live")).to_contain_text("No connection: as of")
    finally:
        page.context.set_offline(False)
    expect(page.locator("#live")).to_have_text("Live")
    page.locator("#live").click()
    expect(page.locator("#live")).to_have_text("Paused")


def test_the_console_works_with_no_script(site, runtime, browser):
    run = until_it_waits(runtime.start(approval, "", id="plain"), "message")
    with browser.new_context(java_script_enabled=False) as context:
        (page := context.new_page()).goto(f"{site.url}/run?id=march")
        expect(page.locator("#live")).to_be_hidden()
        page.locator(".fold > summary").click()
        expect(row(page, "gather.1/pay", "compensation")).to_be_visible()
        search(page, "plain")
        confirm(page, "Cancel")
        expect(page.locator("#done")).to_contain_text("The cancel is stored")
    assert run.result(PATIENCE).is_cancelled
