"""The agent's HTTP side. Every request is safe to send again."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel

from sagacity import (
    CommandIdConflict,
    Config,
    Limit,
    Rejected,
    Run,
    RunNotFound,
    RunResult,
    Runtime,
    SagaState,
    TransientError,
)

from .outside import Model, Tools
from .values import Decision, Task
from .workflow import agent

TIMEOUT = 10
jobs = Limit("jobs", concurrency=2)
router = APIRouter()


class Status(BaseModel):
    """Where a job stands."""

    state: SagaState
    answer: str | None
    error: str | None

    @classmethod
    def of(cls, result: RunResult[str]) -> "Status":
        error = result.error if result.refusal is None else result.refusal.reason
        return cls(state=result.state, answer=result.value, error=error)


async def this_runtime(request: Request) -> Runtime:
    runtime: Runtime = request.state.runtime
    return runtime


async def find_job(runtime: Annotated[Runtime, Depends(this_runtime)], id: str) -> Run[str]:
    try:
        return await runtime.run(UUID(id), workflow=agent, block=False)
    except (RunNotFound, ValueError):
        raise HTTPException(404, "there is no such job") from None


Job = Annotated[Run[str], Depends(find_job)]


@router.get("/")
async def page() -> FileResponse:
    # No other site may frame the page, and so trick a user into a click on Approve.
    return FileResponse(Path(__file__).with_name("page.html"), headers={"X-Frame-Options": "DENY"})


@router.put("/jobs/{id}", status_code=202)
async def start(runtime: Annotated[Runtime, Depends(this_runtime)], id: UUID, task: Task) -> None:
    """The caller chooses the id, so a request that is sent twice starts one job."""
    await runtime.start(
        agent,
        task,
        id=id,
        limit=jobs.key(task.tenant),
        deadline=task.seconds,
        timeout=TIMEOUT,
        block=False,
    )


@router.get("/jobs/{id}")
async def status(job: Job) -> Status:
    return Status.of(await job.progress(block=False))


@router.get("/jobs/{id}/events")
async def events(
    job: Job, last_event_id: Annotated[int, Header(ge=0, lt=2**53)] = 0
) -> StreamingResponse:
    """The job's items and then its end. A browser that reconnects sends the last id that it got."""

    async def lines() -> AsyncIterator[str]:
        yield "retry: 500\n\n"  # The milliseconds that a browser waits before it reconnects.
        async for item in job.stream(after=last_event_id):
            yield f"id: {item.position}\ndata: {json.dumps(asdict(item))}\n\n"
        end = Status.of(await job.result(block=False))
        yield f"event: end\ndata: {end.model_dump_json()}\n\n"

    headers = {"Cache-Control": "no-store"}
    return StreamingResponse(lines(), media_type="text/event-stream", headers=headers)


@router.post("/jobs/{id}/decisions")
async def decide(job: Job, decision: Decision) -> Decision:
    """Each request for approval is decided once, because its id is the command id."""
    return await job.ask(
        decision, Decision, command_id=decision.request, timeout=TIMEOUT, block=False
    )


@router.post("/jobs/{id}/cancel", status_code=202)
async def cancel(job: Job) -> None:
    await job.cancel(timeout=TIMEOUT, block=False)


async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    # FastAPI's own reply quotes the input, and fails if that is not valid Unicode.
    problems = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
    return JSONResponse({"detail": "; ".join(problems)}, 422)


async def refused(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 409)


async def busy(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "try again"}, 503)


def create_app(store: str, site: Path) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Runtime]]:
        services = [Model(), Tools(site)]
        config = Config(claim_time=2)  # A killed process's steps go on after 2 seconds, not 10.
        async with Runtime([agent, jobs], store=store, services=services, config=config) as runtime:
            yield {"runtime": runtime}

    # FastAPI's own documentation pages are off, as they load scripts from other sites.
    app = FastAPI(title="Agent", lifespan=lifespan, docs_url=None, redoc_url=None)
    # This stops another site from reaching the service by pointing its own name at 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.include_router(router)
    app.exception_handler(RequestValidationError)(invalid)
    for refusal in (Rejected, CommandIdConflict):
        app.add_exception_handler(refusal, refused)
    app.add_exception_handler(TransientError, busy)
    return app
