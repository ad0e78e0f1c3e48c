"""The console's pages."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import AwareDatetime

from sagacity.inspection import LetterView
from sagacity.web import diagram
from sagacity.web.api import Verdict, judge
from sagacity.web.parameters import Field, Id, Store
from sagacity.web.rendering import link, render
from sagacity.workflows.events import SagaState

router = APIRouter(include_in_schema=False)

_PAGE = 50
_GROUPS = 100
_DIAGRAM_ROWS = 400
_BAR_SECONDS = {"5 minutes": 5, "hour": 60, "day": 1440}


def _go(request: Request, page: str, **query: object) -> Response:
    return RedirectResponse(link(request, page, **query), 303)


@router.get("/")
def overview(
    request: Request, store: Store, last: Literal["5 minutes", "hour", "day"] = "hour"
) -> Response:
    return render(
        request,
        "overview",
        status=store.status(),
        throughput=store.throughput(seconds=_BAR_SECONDS[last]),
        last=last,
        periods=_BAR_SECONDS,
        latest=store.events(newest_first=True, limit=8).items,
    )


@router.get("/find")
def find(request: Request, store: Store, id: Id) -> Response:
    """Go to whatever has that id."""
    if store.trace(id, limit=1).nodes:
        return _go(request, "trace", correlation_id=id)
    with suppress(LookupError):
        return _go(request, "run", id=id, workflow=store.runtime.run(id).workflow)
    if store.events(root=id, limit=1).items:
        return _go(request, "events", root=id)
    with suppress(LookupError):
        return _go(request, "dead-letter", id=store.letter(id).id)
    raise LookupError(f"no correlation, run, aggregate or dead letter has the id {id!r}")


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
    page = store.events(newest_first=True, cursor=cursor, limit=_PAGE, **filters)
    return render(request, "events", page=page, filters=filters, kinds=store.components())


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
    return render(request, "history", page=page, domain=domain, root=root, newest=newest_first)


@router.get("/trace")
def trace(
    request: Request, store: Store, correlation_id: Id, cursor: Annotated[int, Query(ge=0)] = 0
) -> Response:
    found, stop = store.trace(correlation_id), cursor + _DIAGRAM_ROWS
    return render(
        request,
        "trace",
        trace=found,
        diagram=diagram.draw(found.nodes, cursor, stop),
        next=stop if stop < len(found.nodes) else None,
    )


@router.get("/runs")
def runs(
    request: Request,
    store: Store,
    state: SagaState | None = None,
    workflow: Field = None,
    cursor: str | None = None,
) -> Response:
    page = store.runs(state=state, workflow=workflow, cursor=cursor, limit=_PAGE)
    return render(request, "runs", page=page, state=state, workflow=workflow, states=SagaState)


@router.get("/run")
def run(request: Request, store: Store, id: Id, workflow: Field = None) -> Response:
    return render(request, "run", run=store.run(id, workflow=workflow))


@router.get("/dead-letters")
def dead_letters(
    request: Request,
    store: Store,
    domain: Field = None,
    replay: int | None = None,
    discard: int | None = None,
    correlation_id: Field = None,
) -> Response:
    """The last three parameters tell of a verdict that has just been given."""
    groups = store.letter_groups(domain=domain, limit=_GROUPS + 1)
    return render(
        request,
        "dead_letters",
        groups=groups[:_GROUPS],
        has_more=len(groups) > _GROUPS,
        domain=domain,
        replayed=replay,
        discarded=discard,
        correlation_id=correlation_id,
    )


def _alike(letter: LetterView) -> Any:
    return {"domain": letter.domain, "component": letter.component, "error": letter.error}


@router.get("/dead-letter")
def dead_letter(request: Request, store: Store, id: Id, cursor: str | None = None) -> Response:
    letter = store.letter(id)
    page = store.letters(cursor=cursor, limit=_PAGE, **_alike(letter))
    return render(request, "dead_letter", letter=letter, page=page)


@router.post("/dead-letter/{verdict}")
def judge_letter(request: Request, store: Store, verdict: Verdict, id: Id) -> Response:
    letter = store.letter(id)
    done = {verdict: judge(store, verdict, [id])}
    return _go(request, "dead-letters", correlation_id=letter.correlation_id, **done)


@router.post("/dead-letters/{verdict}")
def judge_group(
    request: Request, store: Store, verdict: Verdict, like: Id, until: AwareDatetime
) -> Response:
    """`until` keeps the verdict from letters that arrived after the page was drawn."""
    letters = store.scan_letters(**_alike(store.letter(like)))
    ids = [letter.id for letter in letters if letter.last_failed <= until]
    return _go(request, "dead-letters", **{verdict: judge(store, verdict, ids)})
