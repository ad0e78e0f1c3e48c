"""What routes take."""

from typing import Annotated

from fastapi import Depends, Request
from pydantic import AfterValidator, BeforeValidator

from sagacity.inspection import Inspector
from sagacity.limits import checked_id


async def _inspector(request: Request) -> Inspector:
    inspector: Inspector = request.app.state.inspector
    return inspector


Store = Annotated[Inspector, Depends(_inspector)]

# Users' ids travel in the query, as a path cannot hold every one of them: think of "..".
Id = Annotated[str, AfterValidator(lambda value: checked_id(value, "it"))]

Field = Annotated[Id | None, BeforeValidator(lambda value: value or None)]
"""An id from a form, which sends its blank fields too."""
