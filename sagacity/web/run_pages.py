"""The pages about workflow runs, and the crons that start them."""

import secrets
from collections import Counter
from functools import partial
from itertools import groupby
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response

from sagacity.inspection.inspector import EventFilters
from sagacity.web import timeline
from sagacity.web.links import paged, pager
from sagacity.web.parameters import Field, Id, Offset, RunSearch, Store, may
from sagacity.web.rendering import SIZES, show
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.scheduling.cron import CronBehavior

router = APIRouter(include_in_schema=False)

_LATEST_ITEMS = 200


@router.get("/runs")
def runs(
    request: Request,
    store: Store,
    search: Annotated[RunSearch, Depends()],
    state: Literal["unfinished", "all"] | SagaState = "unfinished",
    workflow: Field = None,
    waits_for: Field = None,
    cursor: str | None = None,
) -> Response:
    is_by_wait = state not in ("all", SagaState.COMPLETED, SagaState.FAILED)
    filters = search.filters(trims=True)
    filters["workflow"], filters["order"] = workflow, "wait" if is_by_wait else "id"
    filters["state"] = state if isinstance(state, SagaState) else None
    filters["waits_for"] = waits_for if is_by_wait else None
    page = store.runs(cursor=cursor, limit=SIZES.page, **filters)
    waiting = Counter({waits_for: 0} if waits_for else {})
    for name, kinds in store.waiting().items():
        waiting.update(
            {kind: each.runs for kind, each in kinds.items() if workflow in (None, name)}
        )
    return show(
        request,
        store,
        "runs",
        page=page,
        pager=pager(request, page.next),
        waiting=waiting,
        any_runs=page.items or store.runs(limit=1).items,
        state=state,
        filters=filters,
        search=search,
    )


@router.get("/run")
def run(
    request: Request,
    store: Store,
    allowed: Annotated[set[str], may("run/cancel", "run/fork")],
    id: Id,
    workflow: Field = None,
    within: str | None = None,
    only: str | None = None,
    cursor: Offset = 0,
) -> Response:
    """Show a run. `within` and `only` select its operations, as in `timeline.selected`."""
    found = store.run(id, workflow=workflow)
    is_over = all(step.ended_at for step in found.steps) and SagaState(found.state).is_terminal
    end = found.updated_at if is_over else store.now()
    start = found.steps[0].started_at if found.steps else found.started_at
    rows = (
        timeline.selected(found, within, only) if within or only else timeline.folded(found.steps)
    )
    page = paged(request, rows, cursor, SIZES.operations)
    timeline.fill(page["rows"])
    first_item = max(found.emitted - _LATEST_ITEMS, 0)
    return show(
        request,
        store,
        "run",
        run=found,
        failures=timeline.failures(found),
        within=within,
        only=only,
        bar=partial(timeline.bar, start=start, end=end),
        emitted=_emitted(store, found.workflow, id, str(first_item))[0] if found.emitted else [],
        first_item=first_item,
        allowed=allowed,
        nonce=secrets.token_hex(3),
        **page,
    )


def _emitted(
    store: Store, workflow: str | None, id: str, cursor: str | None
) -> tuple[list[list[object]], str | None]:
    """Return a page of a run's items, in a list for each attempt, and the next page's cursor."""
    page = store.items(id, workflow=workflow, cursor=cursor, limit=_LATEST_ITEMS)
    by_attempt = groupby(page.items, lambda item: (item.step, item.attempt, item.is_undo))
    return [[*some] for _, some in by_attempt], page.next


@router.get("/run/stream")
def stream(
    request: Request, store: Store, id: Id, workflow: Id, cursor: str | None = None
) -> Response:
    emitted, following = _emitted(store, workflow, id, cursor)
    links = pager(request, following)
    return show(request, store, "stream", id=id, workflow=workflow, emitted=emitted, pager=links)


@router.get("/run/attempts")
def attempts(
    request: Request, store: Store, id: Id, workflow: Id, step: str, cursor: Offset = 0
) -> Response:
    """Show every attempt of one operation and of its compensation, the latest first."""
    steps = store.operation(id, step, workflow=workflow)
    rows = [(each, attempt) for each in steps for attempt in each.history][::-1]
    page = paged(request, rows, cursor, SIZES.page)
    return show(request, store, "attempts", id=id, workflow=workflow, step=steps[0], **page)


@router.get("/cron")
def cron(
    request: Request,
    store: Store,
    allowed: Annotated[set[str], may("cron/pause", "cron/resume", "cron/trigger")],
    name: Id,
    cursor: str | None = None,
) -> Response:
    if (status := store.status().crons.get(name)) is None:
        raise LookupError(f"the store has no cron {name!r}")
    filters = EventFilters(domain=name, root=CronBehavior.key)
    page = store.events(newest_first=True, cursor=cursor, limit=SIZES.page, **filters)
    return show(
        request,
        store,
        "cron",
        name=name,
        cron=status,
        schedule=store.schedule(name),
        page=page,
        pager=pager(request, page.next),
        allowed=allowed,
        nonce=secrets.token_hex(8),
    )
