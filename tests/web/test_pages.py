"""The console's HTML pages: their links, escaping, search, diagrams and paging."""

import html
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from starlette.testclient import TestClient

from sagacity import Rejected, RunContext, Runtime, workflow
from sagacity.domains.bank import Account, Deposit, RequestMoneyTransfer
from sagacity.inspection import Inspector, TraceNode
from sagacity.web import create_app, diagram
from tests.observability.app import ON_SQLITE_ONLY
from tests.released.stores import lay_down
from tests.web.stories import MARKUP, open_account


def addresses(page, attribute="href"):
    return [html.unescape(each) for each in re.findall(f'{attribute}="([^"]*)"', page)]


def crawl(client, *prefixes):
    """Every page that can be reached by links, or by those with `prefixes`, by its address."""
    pages, queue = {}, ["/"]
    while queue:
        address = queue.pop().partition("#")[0]
        if address not in pages and not address.startswith(("data:", "/api/")):
            assert address.startswith("/")
            response = client.get(address)
            assert response.status_code == 200, address
            pages[address] = response.text
            queue += [at for at in addresses(response.text) if at.startswith(prefixes or "")]
    return pages


def test_every_link_works_and_stored_text_is_never_markup(client, stories):
    pages = crawl(client)
    with_markup = {at.partition("?")[0] for at, page in pages.items() if "&lt;script&gt;" in page}
    assert with_markup == {
        "/",
        "/events",
        "/history",
        "/trace",
        "/runs",
        "/run",
        "/dead-letter-group",
        "/dead-letter",
    }
    missing = client.get("/run", params={"id": f"no {MARKUP}"}, headers={"Accept": "text/html"})
    for page in (*pages.values(), missing.text):
        rest = re.sub(r'<script src="/live.js\?v=\w+" defer></script>', "", page)
        assert not re.search("<script|<style|\u202e| src=| style=", rest)


@ON_SQLITE_ONLY
def test_an_empty_store_has_pages_that_say_so(client):
    pages = crawl(client)
    assert "No events yet" in pages["/events"]
    assert "No runs yet" in pages["/runs"]
    assert "No dead letters" in pages["/dead-letters"]
    assert "Nothing to draw" in client.get("/trace?correlation_id=x").text
    assert "No event matches" in client.get("/events?domain=&root=x&type=").text


def test_the_search_box_finds_each_kind_of_id(client, stories, runtime):
    letter = runtime.dead_letters.list()[0].id
    paths = {"visit": "/trace", "order-1": "/run", "alice": "/history", letter: "/dead-letter"}
    assert {id: client.get("/find", params={"id": id}).url.path for id in paths} == paths


@ON_SQLITE_ONLY
def test_a_diagram_draws_a_refusal_there_and_its_compensation_back(stories, reader):
    drawn = diagram.draw(Inspector(reader).trace("visit").nodes)
    roots = [lane.root if lane.domain == "account" else lane.domain for lane in drawn.lanes]
    rows = [
        (
            row.node.type,
            None if row.source is None else roots[row.source],
            roots[row.target],
            row.highlight,
        )
        for row in drawn.rows
    ]
    assert rows == [
        ("OpenAccount", "", "alice", ""),
        ("AccountOpened", None, "alice", ""),
        ("AccountOpened", "alice", "receipts", "dead"),
        ("SendMoney", "", "alice", ""),
        ("MoneySent", None, "alice", ""),
        ("Deposit", "alice", "nobody", "refused"),
        ("RejectionNotification", "nobody", "alice", "compensation"),
        ("Refunded", None, "alice", "compensation"),
    ]
    highlights = diagram.draw(Inspector(reader).trace("order").nodes).highlights
    assert (highlights["refused"], highlights["compensation"]) == (1, 2)


@ON_SQLITE_ONLY
def test_a_long_trace_and_a_long_history_are_paged_without_loss(client, runtime):
    open_account(runtime, "a", "A")
    for answer in [
        runtime.ref(Account, "a").ask(Deposit(Decimal(1)), correlation_id="long", block=False)
        for _ in range(210)
    ]:
        answer.get()
    for first in ("/trace?correlation_id=long", "/history?domain=account&root=a"):
        pages = [client.get(first).text]
        while following := addresses(pages[-1], 'rel="next" href'):
            pages.append(client.get(following[0]).text)
        assert len(pages) > 1
        assert len(re.findall(r">Deposited</", "".join(pages))) == 210


def test_a_groups_button_spares_letters_that_came_later(client, runtime):
    for root in "abc":
        open_account(runtime, root, root)
    *_, discard = addresses(client.get("/dead-letters").text, "action")
    open_account(runtime, "later", "Later")
    assert "Discarded 3 letters" in client.post(discard).text
    assert [letter.root for letter in runtime.dead_letters.list()] == ["later"]


def test_rows_of_one_time_are_drawn_in_the_journals_order(runtime, reader):
    open_account(runtime, "alice", "Alice")
    runtime.ref(Account, "alice").ask(
        RequestMoneyTransfer("t", "nobody", Decimal(5)), correlation_id="t"
    )
    runtime.drain(30)
    inspector = Inspector(reader)
    rows = diagram.draw(nodes := inspector.trace("t").nodes).rows

    drawn = [row.node.type for row in rows if row.node.status == "recorded"]
    listed = [
        each for each in inspector.events(correlation_id="t").items if each.sequence is not None
    ]
    assert drawn == [each.type for each in listed]
    assert drawn.index("HeldWithdrawn") < drawn.index("Refunded")
    assert all(nodes[each.parent].order < each.order for each in nodes if each.parent is not None)


@ON_SQLITE_ONLY
def test_a_refused_group_is_drawn_with_one_refusal(client, runtime):
    open_account(runtime, "a", "A")
    commands = [(runtime.ref(Account, root), Deposit(Decimal(5))) for root in ("a", "nobody")]
    with pytest.raises(Rejected):
        runtime.ask_all(commands, correlation_id="c")
    page = client.get("/trace?correlation_id=c").text

    assert re.findall(r'<details [^>]* data-mark="(\w*)"', page) == ["refused", "dropped"]
    assert (page.count(">group 1<"), page.count(">1 refusal<")) == (2, 1)


@pytest.mark.parametrize(
    ("version", "name"), [("0.1.0", "store"), ("0.2.0", "store"), ("0.2.0", "club")]
)
def test_a_released_store_shows_its_runs_and_letters(sqlite_store, version, name):
    lay_down(version, sqlite_store, name)
    with Runtime([], store=sqlite_store, background=False) as runtime:
        client = TestClient(create_app(runtime, authorize=lambda _: True), "http://localhost")
        pages = [page for at, page in crawl(client, "/run", "/dead").items() if "/run?" in at]
        letters = [*runtime.dead_letters.scan()]
        groups = client.get("/api/dead-letter-groups").json()
    assert any('class="operation' in page for page in pages)
    assert sum(group["count"] for group in groups) == len(letters)


@ON_SQLITE_ONLY
def test_failures_that_leave_no_traceback_are_shown_too(store):
    @workflow("inner")
    async def inner(run: RunContext, _: None) -> None:
        await run.ask(Account, "nobody", Deposit(Decimal(1)))

    @workflow("outer")
    async def outer(run: RunContext, _: None) -> None:
        await run.child(inner, None, id="kid")

    with Runtime([Account, inner, outer], store=store) as runtime:
        runtime.start(outer, None, id="parent").result(30)
        client = TestClient(create_app(runtime, authorize=lambda _: True), "http://localhost")
        parent, kid = (client.get("/run", params={"id": id}).text for id in ("parent", "kid"))
        has_state = 'id="hint"' not in client.get("/history?domain=account&root=nobody").text
    assert re.search(r"What failed.*child.*rejected.*id=kid.*no_such_account", parent, re.S)
    assert re.search(r"What failed.*ask.*nobody.*Deposit.*amount:</span> <code>1<", kid, re.S)
    assert has_state


@ON_SQLITE_ONLY
def test_a_fork_has_a_page_before_any_worker_has_taken_it(client, runtime, stories):
    runtime.close()
    assert client.post("/api/run/fork?id=order-1&new_id=again").json() == {"run_id": "again"}
    assert "as soon as a process that has its workflow" in client.get("/run?id=again").text
    assert client.get("/api/run?id=again").json()["input"]["sku"] == "teapot"


def test_long_roots_are_shortened_to_where_they_differ():
    roots = [f"tenant-acme/customers/{n}/wallets/main-account" for n in ("7001", "7002")]
    fields = {"kind": "event", "status": "recorded", "domain": "d", "type": "T", "data": {}}
    at = datetime.now(UTC)
    nodes = [TraceNode(root=root, id=root, at=at, **fields) for root in (*roots, "short")]
    assert sorted(diagram.draw(nodes).labels.values()) == [
        "short",
        "…tomers/7001/wallets/…",
        "…tomers/7002/wallets/…",
    ]
