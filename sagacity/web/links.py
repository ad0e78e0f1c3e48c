"""The addresses of the console's pages, and the links from one page of a list to the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from starlette.requests import Request

_OF_THIS_VISIT = "cursor", "back", "done", "count"
"""The parameters that a link to another tab or filter of the same page leaves behind."""
_TRAIL_CHARACTERS = 1_500


class Pager(NamedTuple):
    """The addresses of a list's other pages. None stands for a page that there is not."""

    first: str | None
    previous: str | None
    next: str | None


def link(request: Request, page: str, /, **query: object) -> str:
    """Return the URL of a console page, including the path at which the app is mounted."""
    given = urlencode({name: value for name, value in query.items() if value is not None}, True)
    return f"{quote(request.scope.get('root_path', ''))}/{page}{'?' if given else ''}{given}"


def here(request: Request, /, **changes: object) -> str:
    """Return the URL of the current page with some parameters changed. None removes a parameter."""
    query, root = request.query_params, request.scope.get("root_path", "")
    kept = {name: [*filter(None, query.getlist(name))] for name in query}
    page = quote(request.scope["path"].removeprefix(root).lstrip("/"))
    return link(request, page, **{**kept, **dict.fromkeys(_OF_THIS_VISIT), **changes})


def pager(request: Request, next: str | None) -> Pager:
    """Link the pages of a list that is read with cursors.

    A cursor leads only forwards, so the parameter `back` carries the cursors of the latest pages.
    """
    cursor, trail = request.query_params.get("cursor"), request.query_params.getlist("back")
    onward = [*trail, cursor or ""]
    while len(onward) > 1 and len(urlencode({"back": onward}, True)) > _TRAIL_CHARACTERS:
        del onward[0]
    return Pager(
        here(request) if cursor else None,
        here(request, cursor=trail[-1] or None, back=trail[:-1]) if cursor and trail else None,
        here(request, cursor=next, back=onward) if next else None,
    )


def numbered_pager(request: Request, start: int, size: int, *, has_next: bool) -> Pager:
    """Link the pages of a list whose cursor is the number of a row."""
    return Pager(
        here(request) if start else None,
        here(request, cursor=max(start - size, 0) or None) if start else None,
        here(request, cursor=start + size) if has_next else None,
    )


def paged(request: Request, rows: Sequence[object], start: int, size: int) -> dict[str, Any]:
    """Return one page of `rows`, and its `pager`, as values for a template."""
    links = numbered_pager(request, start, size, has_next=start + size < len(rows))
    return {"rows": rows[start : start + size], "pager": links}
