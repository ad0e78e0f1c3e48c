"""Access control for the console and the API.

A request must name an allowed Host and pass the application's authorisation. A request that makes a
change must also not come from another site's page.
"""

import inspect
import re
import secrets
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sagacity.web.rendering import problem

Authorize = Callable[[Request], bool | Awaitable[bool]]

LOOPBACK = "localhost", "127.0.0.1", "::1"

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")
_HEADERS = {
    # Inline scripts and styles are forbidden, in case some text is ever left unescaped.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Token:
    """Authorises the requests that carry a shared secret.

    The secret comes as a bearer token or a cookie. A link with `?token=` sets the cookie.
    """

    def __init__(self, secret: str | None = None) -> None:
        if secret is not None and not re.fullmatch(r"[A-Za-z0-9_.~-]{16,}", secret):
            raise ValueError("a token needs at least 16 characters: letters, digits and _ . ~ -")
        self.secret = secret or secrets.token_urlsafe(24)

    def _is(self, offered: str) -> bool:
        return offered.isascii() and secrets.compare_digest(offered, self.secret)

    def is_in(self, authorization: str) -> bool:
        """Return whether the value of an Authorization header holds this token."""
        scheme, _, offered = authorization.partition(" ")
        return scheme.lower() == "bearer" and self._is(offered)

    def __call__(self, request: Request) -> bool:
        # Browsers share cookies between ports. Put the port in the cookie's name, so that two
        # consoles on one host do not overwrite each other's cookie.
        cookie = f"sagacity_{request.headers['host'].rpartition(':')[2].strip(']')}"
        if request.method == "GET" and self._is(request.query_params.get("token", "")):
            # Redirect to the same page without the token. Leave out the scheme and the host, which
            # a proxy may have changed.
            here = request.url.remove_query_params("token")
            path = "/" + quote(request.scope["path"].lstrip("/"))
            moved = Response(headers={"Location": f"{path}?{here.query}" if here.query else path})
            mount = quote(request.scope.get("root_path", "")) or "/"
            moved.set_cookie(
                cookie, self.secret, path=mount, httponly=True, secure=_has_tls(request)
            )
            raise HTTPException(
                303, headers={name: moved.headers[name] for name in ("location", "set-cookie")}
            )
        if self._is(request.cookies.get(cookie, "")):
            return True
        if self.is_in(request.headers.get("authorization", "")):
            return True
        raise HTTPException(
            401,
            "open the link that `sagacity serve` printed, or send `Authorization: Bearer TOKEN`",
            {"WWW-Authenticate": "Bearer"},
        )


def _has_tls(request: Request) -> bool:
    """Return whether the browser reached the app over TLS, perhaps through a proxy.

    A proxy may omit `X-Forwarded-Proto`. But browsers send `Sec-Fetch-Site` only over TLS or to a
    loopback address, so that header is evidence too.
    """
    if request.url.is_secure or request.headers.get("x-forwarded-proto", "").startswith("https"):
        return True
    is_loopback = re.fullmatch(r"(.*\.)?localhost|127\.[\d.]+|::1", request.url.hostname or "")
    return "sec-fetch-site" in request.headers and not is_loopback


async def _allows(authorize: Authorize, request: Request) -> bool:
    allowed = await run_in_threadpool(authorize, request)
    if inspect.isawaitable(allowed):
        allowed = await allowed
    return allowed is True  # Any other truthy value, such as a "forbidden" response, is a refusal.


async def permitted(authorize: Authorize, request: Request, actions: Collection[str]) -> set[str]:
    """Return the `actions` that this caller may POST to, without performing any of them."""
    found, scope = set(), request.scope
    for action in actions:
        path = f"{scope.get('root_path', '')}/{action}"
        post = {**scope, "method": "POST", "path": path, "raw_path": quote(path).encode()}
        with suppress(HTTPException):
            if await _allows(authorize, Request(post)):
                found.add(action)
    return found


def _is_from_elsewhere(request: Request) -> bool:
    """Return whether a browser sent the request from another origin, even just another port."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers["host"]


class Guard:
    """Middleware that checks every request, so that a new route cannot be left unprotected."""

    def __init__(self, app: ASGIApp, authorize: Authorize, hosts: Collection[str]) -> None:
        self._app = app
        self._authorize = authorize
        self._hosts = {host.lower().strip("[]") for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # There is no websocket route.
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                (headers := MutableHeaders(scope=message)).update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        request, answer = Request(scope), self._app
        try:
            await self._check(request)
        except HTTPException as refusal:
            answer = problem(
                request, refusal.status_code, refusal.detail, refusal.headers, is_let_in=False
            )
        await answer(scope, receive, send_with_headers)

    async def _check(self, request: Request) -> None:
        # Guard against DNS rebinding: another site can point its own name at this address, but its
        # pages then send that name as the Host.
        host = _HOST.fullmatch(request.headers.get("host", "").lower())
        if host is None or (host[1] or host[2]) not in self._hosts:
            raise HTTPException(
                400,
                "this Host is not allowed; name it, without a port, "
                "with --allow-host, or in hosts= if mounted",
            )
        if request.method not in ("GET", "HEAD") and _is_from_elsewhere(request):
            raise HTTPException(403, "a page of another site may not make changes here")
        if not await _allows(self._authorize, request):
            raise HTTPException(403, "you are not allowed to do this")
