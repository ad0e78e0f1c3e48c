"""The JSON API. A route's docstring is its description in the OpenAPI document."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import JSONResponse

from sagacity.inspection import (
    EventView,
    Inspector,
    LetterGroup,
    LetterView,
    Page,
    RunDetail,
    RunView,
    StatusView,
    Trace,
    plain,
)
from sagacity.inspection.inspector import TRACE_LIMIT, RunFilters, RunOrder
from sagacity.inspection.repairs import cancel_run
from sagacity.web.parameters import Id, Offset, Store
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.waits import Awaited

Limit = Annotated[int, Query(ge=1, le=1_000)]
Cursor = Annotated[str | None, Query(description="The `next` of the previous page.")]
Verdict = Literal["replay", "discard"]


@dataclass
class Problem:
    """The body of an error response."""

    detail: str


@dataclass
class Judged:
    """The result of a replay, a discard or a cancellation."""

    count: int
    """How many letters or runs were affected.

    The count is 0 if someone else made the opposite decision about the letter at the same moment,
    or if the run can no longer be cancelled.
    """


async def _refuse_unknown_parameters(request: Request) -> None:
    """Refuse an unknown query parameter, so that a mistyped filter does not list everything."""
    takes = inspect.signature(request.scope["endpoint"]).parameters
    if unknown := request.query_params.keys() - takes.keys():
        raise ValueError(f"{min(unknown)} is not a parameter of this request")


router = APIRouter(
    prefix="/api",
    dependencies=[Depends(_refuse_unknown_parameters)],
    responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
    generate_unique_id_function=lambda route: route.name,
)


def _json(view: object) -> JSONResponse:
    """Respond with the same values as the command line's `--output json`."""
    return JSONResponse(plain(view))


@router.get("/events", response_model=Page[EventView])
def list_events(
    store: Store,
    domain: Id | None = None,
    root: Id | None = None,
    correlation_id: Id | None = None,
    type: Id | None = None,
    newest_first: bool = False,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> JSONResponse:
    """List the events that match every filter, oldest first by default."""
    page = store.events(
        domain=domain,
        root=root,
        correlation_id=correlation_id,
        type=type,
        newest_first=newest_first,
        cursor=cursor,
        limit=limit,
    )
    return _json(page)


@router.get("/trace", response_model=Trace)
def get_trace(
    store: Store,
    correlation_id: Id,
    limit: Annotated[int, Query(ge=1, le=TRACE_LIMIT)] = TRACE_LIMIT,
) -> JSONResponse:
    """Get the causal tree of a correlation id, depth first, up to `limit` events and commands."""
    return _json(store.trace(correlation_id, limit=limit))


@router.get("/runs", response_model=Page[RunView])
def list_runs(
    store: Store,
    state: SagaState | None = None,
    workflow: Id | None = None,
    order: RunOrder = "id",
    waits_for: Awaited | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> JSONResponse:
    """List workflow runs by id, or list the unfinished runs with the longest wait first."""
    filters = RunFilters(state=state, workflow=workflow, order=order, waits_for=waits_for)
    return _json(store.runs(cursor=cursor, limit=limit, **filters))


@router.get("/run", response_model=RunDetail)
def get_run(store: Store, id: Id, workflow: Id | None = None) -> JSONResponse:
    """Get a run and its steps. Give `workflow` if several workflows have a run of this id."""
    return _json(store.run(id, workflow=workflow))


@router.post("/run/cancel", response_model=Judged)
def cancel(store: Store, id: Id, workflow: Id | None = None) -> JSONResponse:
    """Cancel a run: it starts nothing more, and undoes its steps.

    The count is 0 if the run has ended or is already undoing.
    """
    return _json(Judged(int(cancel_run(store, id, workflow))))


@router.get("/status", response_model=StatusView)
def get_status(store: Store) -> JSONResponse:
    """Get backlogs, lag, timers, and the numbers of dead letters and runs."""
    return _json(store.status())


@router.get("/dead-letters", response_model=Page[LetterView])
def list_dead_letters(
    store: Store,
    domain: Id | None = None,
    component: Id | None = None,
    correlation_id: Id | None = None,
    group: Id | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> JSONResponse:
    """List dead letters, oldest first."""
    page = store.letters(
        domain=domain,
        component=component,
        correlation_id=correlation_id,
        group=group,
        cursor=cursor,
        limit=limit,
    )
    return _json(page)


@router.get("/dead-letter-groups", response_model=list[LetterGroup])
def list_dead_letter_groups(
    store: Store, domain: Id | None = None, limit: Limit = 100, offset: Offset = 0
) -> JSONResponse:
    """Count dead letters by component, error type and source location."""
    return _json(store.letter_groups(domain=domain, limit=limit, offset=offset))


@router.get("/dead-letters/{id}", response_model=LetterView)
def get_dead_letter(store: Store, id: Id) -> JSONResponse:
    """Get one dead letter."""
    return _json(store.letter(id))


@router.post("/dead-letters/{id}/{verdict}", response_model=Judged)
def judge_dead_letter(store: Store, id: Id, verdict: Verdict) -> JSONResponse:
    """Replay or discard a dead letter. Either leaves an audit record."""
    return _json(Judged(judge(store, verdict, [store.letter(id).id])))


def judge(store: Inspector, verdict: Verdict, ids: list[str]) -> int:
    """Replay or discard dead letters, and return how many were affected."""
    letters = store.runtime.dead_letters
    return letters.replay(ids=ids) if verdict == "replay" else letters.discard(ids=ids)
