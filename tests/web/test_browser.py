"""An operator's visit to the console in a real browser."""

from playwright.sync_api import expect

from sagacity import Retry, Runtime, Saga, Send, handles
from sagacity.domains import poker
from sagacity.domains.poker.hand_messages import HandEnded
from tests.observability.app import ON_SQLITE_ONLY
from tests.web.stories import serving

pytestmark = ON_SQLITE_ONLY

SCRIPT = "<script>document.title='run'</script>"


def play(runtime):
    """Play a hand in which the third player finds the table full, and the first player folds."""
    moves = [(poker.Table, "t", poker.OpenTable(poker.Rules(seats=2, turn_seconds=3600)))]
    for player in ("ann", SCRIPT, "cy"):
        moves.append((poker.Player, player, poker.DepositFunds(100)))
        moves.append((poker.Player, player, poker.ReserveFunds("t", 100)))
    moves.append((poker.Table, "t", poker.StartHand(poker.shuffled_deck())))
    moves.append((poker.Hand, "t-1", poker.Fold("ann")))
    for kind, root, command in moves:
        runtime.ref(kind, root).ask(command, correlation_id="friday")
        runtime.drain(30)


def test_an_operator_follows_a_poker_hand_and_replays_its_dead_letter(store, page):
    bonuses = {}

    class Bonus(Saga, name="saga-bonus", source=poker.Hand):
        @handles
        def pay(self, event: HandEnded) -> Send:
            return Send(poker.Player, "ann", poker.DepositFunds(bonuses[event.table]))

    with (
        Runtime([*poker.COMPONENTS, Bonus], store=store, retry=Retry(1)) as runtime,
        serving(store, "--app", "sagacity.domains.poker:COMPONENTS") as printed,
    ):
        play(runtime)
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        link = printed()
        page.goto(link)
        assert "token" not in page.url

        page.get_by_role("searchbox").fill("friday")
        page.keyboard.press("Enter")
        lanes = ["caller", "table", "player", "hand", "saga-bonus"]
        expect(page.locator(".lane b")).to_have_text(lanes)
        expect(page.locator("[data-mark=refused] summary")).to_contain_text("the table is full")
        expect(page.locator("[data-mark=compensation] .event")).to_have_text("FundsReleased")

        joined = page.locator("details", has=page.get_by_text("PlayerJoined", exact=True)).nth(1)
        joined.locator("summary").click()
        expect(joined.locator("pre")).to_be_visible()
        expect(joined.locator("pre")).to_contain_text(SCRIPT)
        assert (page.locator("body script").count(), page.title()) == (0, "Trace friday · Sagacity")

        page.locator("[data-mark=dead] summary").click()
        page.get_by_role("link", name="Open the dead letter").click()
        expect(page.locator(".frames code").first).to_contain_text("bonuses[event.table]")
        bonuses["t"] = 7
        page.get_by_role("button", name="Replay").click()
        expect(page.get_by_role("status")).to_contain_text("This letter was replayed")
        runtime.drain(30)
        assert runtime.ref(poker.Player, "ann").state().available == 7

        page.get_by_role("link", name="Follow the trace").click()
        expect(page.locator("[data-mark=verdict] .badge")).to_have_text("replayed")
        expect(page.locator("[data-mark=dead]")).to_have_count(0)
        page.get_by_role("searchbox").fill("player/ann")
        page.keyboard.press("Enter")
        expect(page.locator("#state")).to_contain_text('"available": 7')
        assert all(url.startswith(link.split("?")[0]) for url in requested)
