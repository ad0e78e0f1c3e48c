"""Turning views into HTML. Whatever a template prints is escaped."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from http.client import responses
from itertools import islice
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from sagacity.inspection import Inspector
from sagacity.inspection.operations import named
from sagacity.web import assets, timeline
from sagacity.web.links import here, link


@dataclass
class Sizes:
    """How many rows one page has."""

    page: int = 50
    """Of a list, such as the runs or the events."""
    operations: int = 100
    trace: int = 400


SIZES = Sizes()
LIVE_MILLISECONDS = 2_000
"""The least time between two updates of an open page."""
_UNITS = (86_400, "d"), (3_600, "h"), (60, "min"), (1, "s")


def _visible(value: Any) -> Any:
    """Escape the characters that would hide or reorder text, such as a right-to-left override."""
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in value)


def _exact(text: str | None) -> Markup:
    """Escape a form field's value, so that the browser sends back exactly the same text.

    `_visible` would change the text, so unprintable characters become character references instead.
    """
    escaped = str(escape(text or ""))
    return Markup("".join(c if c.isprintable() or c < "\xa0" else f"&#{ord(c)};" for c in escaped))


def _json(data: Any) -> str:
    return msgspec.json.encode(data).decode()


def _pretty(data: Any, limit: int = 3_000) -> str:
    text = msgspec.json.format(_json(data))
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n… {len(text) - limit:,} more characters, which the JSON API gives"


def _brief(data: Any, limit: int = 160) -> str:
    """Summarize a value on one line. An ellipsis marks where it is cut."""

    def text(value: Any) -> str:
        return (value if value and isinstance(value, str) else _json(value))[: limit + 1]

    if isinstance(data, dict) and data:
        line = "  ".join(f"{name}: {text(value)}" for name, value in islice(data.items(), limit))
    else:
        line = text(data)
    return line if len(line) <= limit else f"{line[:limit]}…"


def _span(seconds: float) -> str:
    for size, unit in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.0f} ms"


def _between(earlier: datetime, later: datetime) -> str:
    return _span(max((later - earlier).total_seconds(), 0))


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' if noun and number != 1 else ''}".rstrip()


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("sagacity.web"),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    pretty=_pretty,
    brief=_brief,
    span=_span,
    until=_between,
    time=_time,
    n=_count,
    exact=_exact,
    named=named,
    outcome=timeline.outcome,
    outcomes=timeline.outcomes,
    failed_attempts=timeline.failed_attempts,
    branch=timeline.branch_of,
)


def _render(request: Request, template: str, /, **values: Any) -> str:
    count = request.query_params.get("count", "")
    return _templates.get_template(f"{template}.html").render(
        link=partial(link, request),
        here=partial(here, request),
        version=assets.VERSION,
        done=request.query_params.get("done"),
        count=int(count) if count.isdecimal() and len(count) < 20 else 0,
        **values,
    )


def show(request: Request, store: Inspector, template: str, /, **values: Any) -> Response:
    """Respond with a page that follows the store."""
    shared = {"now": store.now(), "kinds": store.components(), "has_run": store.has_run}
    return HTMLResponse(_render(request, template, live=LIVE_MILLISECONDS, **shared, **values))


def redirect(request: Request, page: str, /, **query: object) -> Response:
    return RedirectResponse(link(request, page, **query), 303)


def problem(
    request: Request,
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    *,
    is_let_in: bool = True,
) -> Response:
    """Build an error response: an HTML page for a browser, and JSON for any other client.

    A caller who is not let in gets a bare page, as the style sheet would be refused too.
    """
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status, headers)
    # A 404 page keeps refreshing, because the missing run or stream may be created later. An open
    # page whose run or stream is erased also turns into this page.
    live = LIVE_MILLISECONDS if status == 404 and request.method == "GET" else 0
    template, title = "problem" if is_let_in else "refusal", responses.get(status, status)
    page = _render(request, template, title=title, detail=detail, live=live)
    return HTMLResponse(page, status, headers)
