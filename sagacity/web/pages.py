"""The overview, the search, and the pages about events."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from sagacity.inspection import Inspector, Match
from sagacity.web import diagram
from sagacity.web.links import link, paged, pager
from sagacity.web.parameters import Field, Id, Offset, Store
from sagacity.web.rendering import SIZES, show

router = APIRouter(include_in_schema=False)

_LATEST_REFUSALS = 5
_PATIENCE = 0.5
"""The seconds that a page may spend searching for events by a filter that has no index."""
_BAR_SECONDS = {"5 minutes": 5, "hour": 60, "day": 1440}
"""The seconds that one bar of the throughput chart covers, by the period that is shown."""


@router.get("/")
def overview(
    request: Request, store: Store, last: Literal["5 minutes", "hour", "day"] = "hour"
) -> Response:
    return show(
        request,
        store,
        "overview",
        status=store.status(),
        throughput=store.throughput(seconds=_BAR_SECONDS[last]),
        last=last,
        periods=_BAR_SECONDS,
        latest=store.events(newest_first=True, limit=8).items,
    )


@router.get("/find")
def find(request: Request, store: Store, id: str = "") -> Response:
    """Redirect to the page of whatever has this id. If there are several matches, list them."""
    found = [(match, _address(request, match)) for match in store.find(id)]
    if store.components().get(id.strip()) == "cron" and not found:
        return RedirectResponse(link(request, "cron", name=id.strip()), 303)
    if len(found) == 1:
        [(_, address)] = found
        return RedirectResponse(address, 303)
    page = show(request, store, "find", found=found, sought=id)
    page.status_code = 200 if found else 404
    return page


def _address(request: Request, match: Match) -> str:
    targets: dict[str, tuple[str, dict[str, object]]] = {
        "correlation": ("trace", {"correlation_id": match.id}),
        "run": ("run", {"workflow": match.domain, "id": match.id}),
        "stream": ("history", {"domain": match.domain, "root": match.id}),
        "dead letter": ("dead-letter", {"id": match.id}),
        "group": ("dead-letter-group", {"id": match.id}),
    }
    page, query = targets[match.kind]
    return link(request, page, **query)


@router.get("/events")
def events(
    request: Request,
    store: Store,
    domain: Field = None,
    root: Field = None,
    correlation_id: Field = None,
    type: Field = None,
    cursor: str | None = None,
) -> Response:
    filters: Any = {
        "domain": domain,
        "root": _as_meant(store, "root", root),
        "correlation_id": _as_meant(store, "correlation_id", correlation_id),
        "type": (type or "").strip() or None,
    }
    page = store.events(
        newest_first=True, cursor=cursor, limit=SIZES.page, patience=_PATIENCE, **filters
    )
    reached = None
    if page.next and len(page.items) < SIZES.page:
        reached = next(iter(store.events(newest_first=True, cursor=page.next, limit=1).items), None)
    links = pager(request, page.next)
    return show(request, store, "events", page=page, pager=links, filters=filters, reached=reached)


def _as_meant(store: Inspector, name: str, typed: str | None) -> str | None:
    """Trim the spaces around a pasted id, unless some event's id really has them."""
    if typed is None or typed == typed.strip():
        return typed
    exact: Any = {name: typed}
    return typed if store.events(limit=1, **exact).items else typed.strip() or None


@router.get("/history")
def history(
    request: Request,
    store: Store,
    domain: Id,
    root: Id,
    newest_first: bool = False,
    refused: bool = False,
    cursor: str | None = None,
) -> Response:
    """Show a root's state, events and latest refusals. With `refused`, list all of its refusals."""
    if refused:
        page, refusals = None, store.refusals(domain, root, cursor=cursor, limit=SIZES.page)
    else:
        refusals = store.refusals(domain, root, limit=_LATEST_REFUSALS)
        page = store.events(
            domain=domain, root=root, newest_first=newest_first, cursor=cursor, limit=SIZES.page
        )
    return show(
        request,
        store,
        "history",
        page=page,
        refusals=refusals,
        pager=pager(request, (page or refusals).next),
        state=store.state(domain, root),
        edit=store.edit(domain, root),
        domain=domain,
        root=root,
        newest=newest_first,
    )


@router.get("/trace")
def trace(
    request: Request, store: Store, correlation_id: Id, mark: Field = None, cursor: Offset = 0
) -> Response:
    """Show a trace's diagram. With `mark`, show only the rows that have that highlight."""
    drawn = diagram.draw((found := store.trace(correlation_id)).nodes)
    rows = [row for row in drawn.rows if row.is_marked(mark)]
    page = paged(request, rows, cursor, size := SIZES.trace)
    return show(request, store, "trace", trace=found, diagram=drawn, mark=mark, size=size, **page)
