"""The console's pages."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import AwareDatetime

from sagacity.inspection import Inspector, Match
from sagacity.inspection.repairs import cancel_run
from sagacity.web import diagram, timeline
from sagacity.web.api import Verdict, judge
from sagacity.web.parameters import Field, Id, Offset, Store, may
from sagacity.web.rendering import link, render
from sagacity.workflows.history.events import SagaState

router = APIRouter(include_in_schema=False)

_PAGE = 50
_ROWS = 400
"""The number of rows on one page of a trace's diagram or a run's timeline."""
_PATIENCE = 0.5
"""The seconds that a page may spend searching for events by a filter that has no index."""
_BAR_SECONDS = {"5 minutes": 5, "hour": 60, "day": 1440}
"""The seconds that one bar of the throughput chart covers, by the period that is shown."""


def _show(request: Request, store: Inspector, template: str, /, **values: Any) -> Response:
    return render(request, template, now=store.now(), kinds=store.components(), **values)


def _go(request: Request, page: str, **query: object) -> Response:
    return RedirectResponse(link(request, page, **query), 303)


@router.get("/")
def overview(
    request: Request, store: Store, last: Literal["5 minutes", "hour", "day"] = "hour"
) -> Response:
    return _show(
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
    if len(found) == 1:
        [(_, address)] = found
        return RedirectResponse(address, 303)
    page = _show(request, store, "find", found=found, sought=id)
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
    filters: Any = {"domain": domain, "root": root, "correlation_id": correlation_id, "type": type}
    page = store.events(
        newest_first=True, cursor=cursor, limit=_PAGE, patience=_PATIENCE, **filters
    )
    reached = None
    if page.next and len(page.items) < _PAGE:
        reached = next(iter(store.events(newest_first=True, cursor=page.next, limit=1).items), None)
    return _show(request, store, "events", page=page, filters=filters, reached=reached)


@router.get("/history")
def history(
    request: Request,
    store: Store,
    domain: Id,
    root: Id,
    newest_first: bool = False,
    cursor: str | None = None,
) -> Response:
    page = store.events(
        domain=domain, root=root, newest_first=newest_first, cursor=cursor, limit=_PAGE
    )
    return _show(
        request, store, "history", page=page, domain=domain, root=root, newest=newest_first
    )


@router.get("/trace")
def trace(
    request: Request, store: Store, correlation_id: Id, mark: Field = None, cursor: Offset = 0
) -> Response:
    """Show a trace's diagram. With `mark`, show only the rows that have that highlight."""
    drawn = diagram.draw((found := store.trace(correlation_id)).nodes)
    rows = [row for row in drawn.rows if mark in (None, row.highlight)]
    paged = _paged(rows, cursor, _ROWS)
    return _show(request, store, "trace", trace=found, diagram=drawn, mark=mark, **paged)


def _paged(rows: Sequence[object], start: int, size: int) -> dict[str, Any]:
    following = start + size if start + size < len(rows) else None
    previous = max(start - size, 0) if start else None
    return {
        "rows": rows[start : start + size],
        "next": following,
        "previous": previous,
        "size": size,
    }


@router.get("/runs")
def runs(
    request: Request,
    store: Store,
    state: Literal["unfinished", "all"] | SagaState = "unfinished",
    workflow: Field = None,
    waits_for: Field = None,
    cursor: str | None = None,
) -> Response:
    is_by_id = state in ("all", SagaState.COMPLETED, SagaState.FAILED)
    page = store.runs(
        state=state if isinstance(state, SagaState) else None,
        workflow=workflow,
        order="id" if is_by_id else "wait",
        waits_for=None if is_by_id else waits_for,
        cursor=cursor,
        limit=_PAGE,
    )
    waiting, any_runs = Counter[str](), page.items or store.runs(limit=1).items
    for name, kinds in store.waiting().items():
        waiting.update(
            {kind: each.runs for kind, each in kinds.items() if workflow in (None, name)}
        )
    chosen = {"state": state, "workflow": workflow, "waits_for": waits_for, "is_by_id": is_by_id}
    return _show(request, store, "runs", page=page, waiting=waiting, any_runs=any_runs, **chosen)


@router.get("/run")
def run(
    request: Request,
    store: Store,
    allowed: Annotated[set[str], may("run/cancel")],
    id: Id,
    workflow: Field = None,
    cursor: Offset = 0,
) -> Response:
    found = store.run(id, workflow=workflow)
    is_over = all(step.ended_at for step in found.steps) and SagaState(found.state).is_terminal
    rows = timeline.draw(
        found.steps, found.started_at, found.updated_at if is_over else store.now()
    )
    paged = _paged(rows, cursor, _ROWS)
    return _show(request, store, "run", run=found, allowed=allowed, has_run=store.has_run, **paged)


@router.post("/run/cancel")
def cancel(request: Request, store: Store, id: Id, workflow: Field = None) -> Response:
    cancel_run(store, id, workflow)
    return _go(request, "run", workflow=workflow, id=id)


@router.get("/dead-letters")
def dead_letters(
    request: Request,
    store: Store,
    allowed: Annotated[set[str], may("dead-letters/replay", "dead-letters/discard")],
    domain: Field = None,
    cursor: Offset = 0,
    replay: int | None = None,
    discard: int | None = None,
) -> Response:
    """Show the groups of dead letters.

    After a redirect, `replay` or `discard` is the number of letters just replayed or discarded.
    """
    groups = store.letter_groups(domain=domain, limit=_PAGE + 1, offset=cursor)
    return _show(
        request,
        store,
        "dead_letters",
        groups=groups[:_PAGE],
        next=cursor + _PAGE if len(groups) > _PAGE else None,
        previous=max(cursor - _PAGE, 0) if cursor else None,
        domain=domain,
        replayed=replay,
        discarded=discard,
        allowed=allowed,
    )


@router.get("/dead-letter-group")
def dead_letter_group(request: Request, store: Store, id: Id) -> Response:
    """Redirect to a group's oldest letter, or to the list of groups if the group is now empty."""
    for letter in store.scan_letters(group=id):
        return _go(request, "dead-letter", id=letter.id)
    return _go(request, "dead-letters", replay=0)


@router.get("/dead-letter")
def dead_letter(
    request: Request,
    store: Store,
    allowed: Annotated[set[str], may("dead-letter/replay", "dead-letter/discard")],
    id: Id,
    cursor: str | None = None,
) -> Response:
    """Show a dead letter, or the record of its replay or discard if it has been resolved."""
    if resolution := store.resolution(id):
        has_run = store.has_run(resolution.domain, resolution.root)
        return _show(request, store, "resolution", letter=resolution, has_run=has_run)
    letter = store.letter(id)
    page = store.letters(cursor=cursor, limit=_PAGE, group=letter.group)
    has_run = store.has_run(letter.domain, letter.root)
    return _show(
        request, store, "dead_letter", letter=letter, page=page, has_run=has_run, allowed=allowed
    )


@router.post("/dead-letter/{verdict}")
def judge_letter(request: Request, store: Store, verdict: Verdict, id: Id) -> Response:
    judge(store, verdict, [id])
    return _go(request, "dead-letter", id=id)


@router.post("/dead-letters/{verdict}")
def judge_group(
    request: Request,
    store: Store,
    verdict: Verdict,
    group: Id,
    until: AwareDatetime,
    domain: Field = None,
) -> Response:
    """Replay or discard a group's letters, except those that failed after `until`.

    `until` protects the letters that arrived after the operator's page was drawn.
    """
    letters = store.scan_letters(group=group, domain=domain)
    ids = [letter.id for letter in letters if letter.last_failed <= until]
    return _go(request, "dead-letters", domain=domain, **{verdict: judge(store, verdict, ids)})
