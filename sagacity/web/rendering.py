"""Turning views into HTML. Whatever a template prints is escaped."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from http.client import responses
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
import msgspec
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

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


def _brief(data: Any) -> str:
    """Summarize a payload on one line."""

    def text(value: Any) -> str:
        return (value if value and isinstance(value, str) else _json(value))[:160]

    if not isinstance(data, dict):
        return "" if data is None else text(data)
    return "  ".join(f"{name}: {text(value)}" for name, value in [*data.items()][:12])[:160]


def _span(seconds: float) -> str:
    for size, unit in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.0f} ms"


def _between(earlier: datetime, later: datetime) -> str:
    return _span(max((later - earlier).total_seconds(), 0))


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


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
    pretty=_pretty, brief=_brief, span=_span, until=_between, time=_time, n=_count, exact=_exact
)


def link(request: Request, page: str, /, **query: object) -> str:
    """Return the URL of a console page, including the path at which the app is mounted."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{quote(request.scope.get('root_path', ''))}/{page}{'?' if given else ''}{given}"


def render(request: Request, template: str, /, **values: Any) -> Response:
    here = {"link": partial(link, request), "query": dict(request.query_params)}
    return HTMLResponse(_templates.get_template(f"{template}.html").render(**here, **values))


def problem(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Build an error response: an HTML page for a browser, and JSON for any other client."""
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status, headers)
    page = render(request, "problem", title=responses.get(status, status), detail=detail)
    return HTMLResponse(page.body, status, headers)
