"""The console in a browser, behind a proxy and inside an application."""

import socket
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from sagacity.web import Token, create_app
from tests.logbook import eventually
from tests.observability.app import ON_SQLITE_ONLY, program
from tests.web.stories import TOKEN, hosting, open_account, serving

pytestmark = ON_SQLITE_ONLY

NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:%d ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / { proxy_pass %s; proxy_set_header Host $http_host; }
    }
}
"""


@contextmanager
def tls_proxy(folder, upstream):
    """Run nginx as a TLS proxy that keeps the Host header, and sends no `X-Forwarded-Proto`."""
    certify = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=console.test -keyout key.pem -out cert.pem"
    )
    subprocess.run(
        [program("openssl"), *certify.split()], cwd=folder, check=True, capture_output=True
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX % (port, upstream))
    with subprocess.Popen(
        [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "log"]
    ) as nginx:
        try:
            eventually((folder / "nginx.pid").exists)
            yield f"https://console.test:{port}"
        finally:
            nginx.terminate()


def test_behind_nginx_sign_in_stays_on_tls_and_the_buttons_work(store, runtime, page, tmp_path):
    open_account(runtime, "a", "A")
    with (
        serving(store, "--allow-host", "console.test", SAGACITY_TOKEN=TOKEN) as printed,
        tls_proxy(tmp_path, printed().partition("/?")[0]) as address,
    ):
        page.goto(f"{address}/dead-letters?token={TOKEN}")
        assert page.url == f"{address}/dead-letters"
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        page.get_by_role("button", name="Replay").click()
        expect(page.get_by_role("status")).to_contain_text("Replayed 1 letter")


def test_a_mount_keeps_its_cookie_and_shows_only_the_buttons_that_work(runtime, page):
    token = Token(TOKEN)

    def may_replay(request):
        return token(request) and not request.url.path.endswith("/discard")

    routes = [
        Route("/", lambda request: PlainTextResponse(f"cookies: {len(request.cookies)}")),
        Mount("/ops", create_app(runtime, authorize=may_replay)),
        Mount("/view", create_app(runtime, authorize=lambda request: request.method == "GET")),
    ]
    open_account(runtime, "a", "A")
    with hosting(Starlette(routes=routes)) as address:
        page.goto(f"{address}/ops/dead-letters?token={TOKEN}")
        expect(page.locator(".group button")).to_have_text(["Replay"])
        page.goto(f"{address}/view/dead-letters")
        page.locator(".group .error").click()
        expect(page.get_by_text("Whole traceback")).to_be_visible()
        expect(page.locator("main button")).to_have_count(0)
        page.goto(address)
        expect(page.locator("body")).to_have_text("cookies: 0")
