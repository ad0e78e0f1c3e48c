"""The parameter types and dependencies that the routes share."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import AfterValidator, BeforeValidator

from sagacity.inspection import Inspector
from sagacity.limits import checked_id
from sagacity.web.access import permitted


async def _inspector(request: Request) -> Inspector:
    inspector: Inspector = request.app.state.inspector
    return inspector


Store = Annotated[Inspector, Depends(_inspector)]

# Ids that users choose go in the query string, because a path cannot hold an id such as "..".
Id = Annotated[str, AfterValidator(lambda value: checked_id(value, "it"))]

Field = Annotated[Id | None, BeforeValidator(lambda value: value or None)]
"""An optional id from a form. A form also sends its blank fields, which become None."""

Offset = Annotated[int, Query(ge=0)]


def may(*actions: str) -> Any:
    """Return a dependency that gives the subset of `actions` which the caller may perform."""

    async def ask(request: Request) -> set[str]:
        return await permitted(request.app.state.authorize, request, actions)

    return Depends(ask)
