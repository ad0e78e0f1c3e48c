"""The JSON API. A route's docstring is its description in the OpenAPI document."""

import inspect
from dataclasses import dataclass, fields
from typing import Annotated, Literal, Unpack

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import JSONResponse

from sagacity.client.dead_letters import Filters
from sagacity.components.items import Item
from sagacity.errors import UsageError
from sagacity.inspection import (
    EventView,
    Inspector,
    LetterGroup,
    LetterView,
    Page,
    RefusalView,
    RunDetail,
    RunView,
    StateView,
    StatusView,
    Trace,
    plain,
)
from sagacity.inspection.inspector import TRACE_LIMIT, RunOrder
from sagacity.inspection.repairs import cancel_run, fork_run
from sagacity.web.parameters import Id, Offset, RunSearch, Store
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.waits import Awaited

Limit = Annotated[int, Query(ge=1, le=1_000)]
Cursor = Annotated[str | None, Query(description="The `next` of the previous page.")]
Verdict = Literal["replay", "discard"]
CronVerb = Literal["pause", "resume", "trigger"]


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


@dataclass
class Started:
    """The result of a fork, or of a request to a cron."""

    run_id: str | None
    """The id of the run that is to start, or None after a pause or a resume."""


async def _refuse_unknown_parameters(request: Request) -> None:
    """Refuse an unknown query parameter, so that a mistyped filter does not list everything."""
    takes = {*inspect.signature(request.scope["endpoint"]).parameters}
    if "search" in takes:
        takes ^= {"search", *(each.name for each in fields(RunSearch))}
    if unknown := request.query_params.keys() - takes:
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


@router.get("/refusals", response_model=Page[RefusalView])
def list_refusals(
    store: Store, domain: Id, root: Id, cursor: Cursor = None, limit: Limit = 100
) -> JSONResponse:
    """List the commands that a root has refused, newest first."""
    return _json(store.refusals(domain, root, cursor=cursor, limit=limit))


@router.get("/state", response_model=StateView)
def get_state(store: Store, domain: Id, root: Id) -> JSONResponse:
    """Get the state of an aggregate or a process manager, if the console has its code."""
    if (state := store.state(domain, root)) is None:
        raise LookupError(f"the console has no code for an aggregate or process manager {domain!r}")
    return _json(state)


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
    search: Annotated[RunSearch, Depends()],
    state: SagaState | None = None,
    workflow: Id | None = None,
    order: RunOrder = "id",
    waits_for: Awaited | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> JSONResponse:
    """List workflow runs by id, or list the unfinished runs with the longest wait first.

    A filter by metadata, time or cancel lists runs in order of time instead of id.
    """
    filters = search.filters()
    filters.update({"state": state, "workflow": workflow, "order": order, "waits_for": waits_for})
    return _json(store.runs(cursor=cursor, limit=limit, **filters))


@router.get("/run", response_model=RunDetail)
def get_run(store: Store, id: Id, workflow: Id | None = None) -> JSONResponse:
    """Get a run and its steps. Give `workflow` if several workflows have a run of this id."""
    return _json(store.run(id, workflow=workflow))


@router.get("/run/items", response_model=Page[Item])
def list_items(
    store: Store, id: Id, workflow: Id | None = None, cursor: Cursor = None, limit: Limit = 100
) -> JSONResponse:
    """List the items that a run has emitted. An item's position serves as a cursor."""
    return _json(store.items(id, workflow=workflow, cursor=cursor, limit=limit))


@router.post("/run/fork", response_model=Started)
def fork(
    store: Store, id: Id, workflow: Id | None = None, at: Id | None = None, new_id: Id | None = None
) -> JSONResponse:
    """Start a new run from an ended run's recorded results. Repeating a `new_id` is harmless."""
    return _json(Started(forked(store, id, workflow, at, new_id)))


@router.post("/cron/{verb}", response_model=Started)
def control(store: Store, verb: CronVerb, name: Id, command_id: Id | None = None) -> JSONResponse:
    """Pause, resume or trigger a cron, once for each `command_id`."""
    return _json(Started(control_cron(store, verb, name, command_id)))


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
    """Count dead letters by component, error type, source location and step."""
    return _json(store.letter_groups(domain=domain, limit=limit, offset=offset))


@router.get("/dead-letters/{id}", response_model=LetterView)
def get_dead_letter(store: Store, id: Id) -> JSONResponse:
    """Get one dead letter."""
    return _json(store.letter(id))


@router.post("/dead-letters/{id}/{verdict}", response_model=Judged)
def judge_dead_letter(store: Store, id: Id, verdict: Verdict) -> JSONResponse:
    """Replay or discard a dead letter. Either leaves an audit record."""
    return _json(Judged(judge(store, verdict, ids=[store.letter(id).id])))


def judge(store: Inspector, verdict: Verdict, **filters: Unpack[Filters]) -> int:
    """Replay or discard the dead letters that match, and return how many were affected."""
    letters = store.runtime.dead_letters
    return letters.replay(**filters) if verdict == "replay" else letters.discard(**filters)


def forked(
    store: Inspector, id: str, workflow: str | None, at: str | None, new_id: str | None
) -> str:
    """Fork a run and return the fork's id, or refuse with the status 409."""
    try:
        return fork_run(store, id, workflow, at, new_id)
    except UsageError as error:
        raise HTTPException(409, str(error)) from None


def control_cron(store: Inspector, verb: CronVerb, name: str, command_id: str | None) -> str | None:
    """Pause, resume or trigger a cron. Return the id of the run that a trigger asks for."""
    run_id: str | None = getattr(store.runtime.cron(name), verb)(command_id=command_id)
    return run_id
