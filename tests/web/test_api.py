"""The JSON API and its OpenAPI document."""

from sagacity import StoreUnavailable
from sagacity.inspection import Inspector
from tests.observability.app import ON_SQLITE_ONLY
from tests.web.stories import MARKUP


def get(client, path, **query):
    response = client.get(f"/api/{path}", params=query)
    assert response.status_code == 200, response.text
    return response.json()


def test_pages_of_one_item_add_up_to_the_whole_list(client, stories):
    for path in ("events", "runs", "dead-letters"):
        page = get(client, path, limit=1)
        items = page["items"]
        while page["next"]:
            page = get(client, path, limit=1, cursor=page["next"])
            items += page["items"]
        whole = get(client, path)["items"]
        key = "position" if path == "events" else "id"
        assert [item[key] for item in items] == [item[key] for item in whole]
        assert len(whole) > 1


def test_the_api_tells_each_story(client, stories):
    events = get(client, "events", correlation_id="visit")["items"]
    types = ["AccountOpened", "MoneySent", "RejectionNotification", "Refunded"]
    assert [event["type"] for event in events] == types
    assert events[1]["data"] == {"to": "nobody", "amount": "5"}
    assert get(client, "events", domain="account", root="alice")["items"] == events
    assert get(client, "events", type="Refunded", newest_first=True)["items"] == events[-1:]

    nodes = get(client, "trace", correlation_id="visit")["nodes"]
    assert [node["code"] for node in nodes if node["status"] == "rejected"] == ["no_such_account"]
    assert get(client, "trace", correlation_id="visit", limit=1)["truncated"]

    assert [run["id"] for run in get(client, "runs", state="failed")["items"]] == ["order-1"]
    assert get(client, "run", id=MARKUP)["state"] == "completed"
    assert get(client, "status")["dead_letters"] == {"account": 2}
    assert [group["count"] for group in get(client, "dead-letter-groups")] == [2]


def test_a_replay_takes_effect_once_and_a_discard_is_recorded(client, stories, runtime, printer):
    first, second = (f"/api/dead-letters/{each.id}" for each in runtime.dead_letters.list())
    printer.is_jammed = False
    assert "jammed on Alice" in client.get(first).json()["traceback"]
    assert client.get(f"{first}/replay").status_code == 405
    assert client.post(f"{first}/replay").json() == {"count": 1}
    assert client.post(f"{first}/replay").status_code == 404
    assert client.post(f"{second}/discard").json() == {"count": 1}
    runtime.drain(30)
    assert printer.printed == ["Alice"]
    audit = get(client, "events", domain="sagacity.dlq")["items"]
    assert [event["type"] for event in audit] == ["LetterReplayed", "LetterDiscarded"]


def test_bad_input_is_named(client):
    for path, status, words in [
        ("api/events?limit=0", 400, "limit"),
        ("api/events?limit=1001", 400, "limit"),
        ("api/events?cursor=x", 400, "cursor"),
        ("api/events?root=", 400, "root"),
        ("api/events?root=" + "x" * 600, 400, "root"),
        ("api/events?corelation_id=x", 400, "corelation_id"),
        ("api/dead-letters?domain=%00", 400, "domain"),
        ("api/runs?state=lost", 400, "state"),
        ("api/runs?cursor=7", 400, "cursor"),
        (r'api/runs?cursor=["%5Cu0000","checkout"]', 400, "cursor"),
        ("api/runs?metadata=plan", 400, "NAME=VALUE"),
        ("api/runs?started_from=noon", 400, "started_from"),
        ("api/runs?started_from=2030-01-02&started_before=2030-01-01", 400, "begin before"),
        ("api/runs?search=x", 400, "search"),
        ("api/refusals?domain=account&root=a&cursor=x", 400, "cursor"),
        ("api/state?domain=account&root=a", 404, "no code"),
        ("cron?name=ghost", 404, "ghost"),
        ("api/trace", 400, "correlation_id"),
        ("api/run?id=ghost", 404, "ghost"),
        ("api/dead-letters/ghost", 404, "ghost"),
        ("trace?correlation_id=x&cursor=-1", 400, "cursor"),
        ("events?root=%00", 400, "root"),
    ]:
        response = client.get(path)
        assert (response.status_code, words in response.json()["detail"]) == (status, True), path


@ON_SQLITE_ONLY
def test_a_store_that_is_down_is_a_503(client, monkeypatch):
    def down(self):
        raise StoreUnavailable("the store is down")

    monkeypatch.setattr(Inspector, "status", down)
    response = client.get("/", headers={"Accept": "text/html"})
    assert (response.status_code, "The store is down" in response.text) == (503, True)


@ON_SQLITE_ONLY
def test_openapi_describes_the_fields_that_are_sent(client, stories):
    described = get(client, "openapi.json")
    for path, name in [
        ("events", "EventView"),
        ("runs", "RunView"),
        ("dead-letters", "LetterView"),
    ]:
        assert f"/api/{path}" in described["paths"]
        fields = described["components"]["schemas"][name]["properties"]
        assert fields.keys() == get(client, path)["items"][0].keys()
