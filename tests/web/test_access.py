"""The console refuses requests without authorisation, for other hosts, or from other sites."""

import re

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount
from starlette.testclient import TestClient

from sagacity.web import Token, create_app
from sagacity.web.app import ROUTERS
from tests.observability.app import ON_SQLITE_ONLY
from tests.web.shop import shop
from tests.web.stories import TOKEN, open_account

pytestmark = ON_SQLITE_ONLY


def test_no_route_answers_without_the_token(stranger):
    routes = [(min(each.methods), each.path) for router in ROUTERS for each in router.routes]
    for method, path in [*routes, ("GET", "/api/openapi.json")]:
        assert stranger.request(method, path).status_code == 401, path
    for wrong in ("", "é", TOKEN[:-1], f"{TOKEN}x"):
        assert stranger.get("/", params={"token": wrong}).status_code == 401
        header = f"Bearer {wrong}".encode()
        assert stranger.get("/", headers={"Authorization": header}).status_code == 401


def test_the_link_becomes_a_cookie_and_leaves_the_address_bar(stranger):
    response = stranger.get(f"/runs?state=failed&token={TOKEN}")
    assert (response.status_code, response.url) == (200, "http://localhost:8642/runs?state=failed")
    cookie = response.history[0].headers["set-cookie"].lower()
    assert all(word in cookie for word in ("sagacity_8642=", "httponly", "samesite=lax"))
    assert TOKEN not in response.text
    policy = response.headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)


def test_a_foreign_host_header_is_refused_even_with_the_token(client):
    for host in ("other.test", "localhost.other.test", "localhost@other.test", "localhost:1/x", ""):
        assert client.get("/api/status", headers={"Host": host}).status_code == 400, host
    for host in ("LOCALHOST", "127.0.0.1:1", "[::1]:8642"):
        assert client.get("/api/status", headers={"Host": host}).status_code == 200, host


def test_another_sites_page_cannot_make_a_change(client, runtime):
    open_account(runtime, "a", "A")
    (letter,) = runtime.dead_letters.list()
    paths = f"/dead-letter/discard?id={letter.id}", f"/api/dead-letters/{letter.id}/discard"
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
    ):
        assert [client.post(path, headers=headers).status_code for path in paths] == [403, 403]
    assert runtime.dead_letters.list()
    assert client.post(paths[0], headers={"Origin": "http://localhost:8642"}).status_code == 200
    assert not runtime.dead_letters.list()


def test_a_cron_is_controlled_only_by_those_who_may_post(store):
    with shop(store) as runtime:
        client = mounted(runtime, lambda request: not request.url.path.endswith("/trigger"))
        page = client.get("/ops/cron?name=nightly").text
        assert (">Pause<" in page, "Trigger" in page) == (True, False)
        assert client.post("/ops/api/cron/trigger?name=nightly").status_code == 403
        pause, elsewhere = "/ops/api/cron/pause?name=nightly", {"Sec-Fetch-Site": "cross-site"}
        assert client.post(pause, headers=elsewhere).status_code == 403
        assert not runtime.status().crons["nightly"].is_paused
        assert client.post(pause).json() == {"run_id": None}
        assert runtime.status().crons["nightly"].is_paused


def mounted(runtime, authorize):
    console = create_app(runtime, authorize=authorize, hosts=["shop.test"])
    return TestClient(Starlette(routes=[Mount("/ops", console)]), "http://shop.test")


def test_a_mounted_app_asks_its_host_and_keeps_to_its_path(runtime):
    async def may_read(request):
        return request.method == "GET"

    open_account(runtime, "a", "A")
    client = mounted(runtime, may_read)
    page = client.get("/ops/dead-letters").text
    addresses = re.findall(r'(?:href|src|action)="([^"]*)"', page)
    assert all(address.startswith(("/ops/", "data:")) for address in addresses)
    assert client.get("/ops/find?id=a").url.path == "/ops/history"
    (letter,) = runtime.dead_letters.list()
    assert client.post(f"/ops/api/dead-letters/{letter.id}/replay").status_code == 403


def test_only_true_lets_a_request_in(runtime):
    for answer in (False, None, "no", Response(status_code=403)):
        assert mounted(runtime, lambda _, answer=answer: answer).get("/ops/").status_code == 403


def test_an_app_cannot_be_made_open_by_mistake(runtime):
    for options in ({}, {"authorize": None}, {"authorize": Token(), "hosts": "shop.test"}):
        with pytest.raises(TypeError, match=r"authorize|hosts"):
            create_app(runtime, **options)
    for weak in ("", "short"):
        with pytest.raises(ValueError, match="16 characters"):
            Token(weak)
