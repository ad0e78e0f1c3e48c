"""`create_app`, which assembles the console and the JSON API into one ASGI app."""

from collections.abc import Collection, Iterable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from sagacity.errors import SagacityError
from sagacity.inspection import Inspector
from sagacity.runtime import Runtime
from sagacity.web import actions, api, assets, letter_pages, pages, run_pages
from sagacity.web.access import LOOPBACK, Authorize, Guard
from sagacity.web.rendering import problem

ROUTERS = [each.router for each in (api, pages, run_pages, letter_pages, actions, assets)]


def create_app(
    runtime: Runtime,
    *,
    authorize: Authorize,
    hosts: Collection[str] = LOOPBACK,
    components: Iterable[object] = (),
) -> FastAPI:
    """Create the console and the JSON API of an open runtime, to serve or to mount at any path.

    `authorize` is a plain or async function that gets every request, and allows it by returning
    True. `hosts` are the host names, without ports, at which the app may be reached. The console
    shows the state of the runtime's aggregates and process managers, and of any in `components`.
    """
    if not callable(authorize):
        raise TypeError("authorize= takes a function of the request that returns True to allow it")
    if isinstance(hosts, str):
        raise TypeError(f"hosts= takes a list of names, as in [{hosts!r}]")
    app = FastAPI(
        title="Sagacity",
        summary="Events, traces, runs, status and dead letters of one store.",
        version="1",
        openapi_url="/api/openapi.json",
        # Disable FastAPI's documentation pages, which load scripts from other sites.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # Behind a proxy, such a redirect would have the wrong scheme.
    )
    app.state.inspector, app.state.authorize = Inspector(runtime, components), authorize
    for router in ROUTERS:
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, ValueError, LookupError, SagacityError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Guard, authorize=authorize, hosts=hosts)
    return app


def _explain(request: Request, error: Exception) -> Response:
    """Turn an exception into an error response with a suitable status."""
    if isinstance(error, HTTPException):
        return problem(request, error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        faults = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return problem(request, 400, "; ".join(faults))
    if isinstance(error, KeyError | IndexError):
        raise error  # These kinds of LookupError mean a bug, so they must not become a 404.
    status = (
        404 if isinstance(error, LookupError) else 400 if isinstance(error, ValueError) else 503
    )
    return problem(request, status, str(error))
