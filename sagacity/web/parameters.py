"""The parameter types and dependencies that the routes share."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import AfterValidator, BeforeValidator

from sagacity.inspection import Inspector
from sagacity.inspection.inspector import RunFilters
from sagacity.limits import checked_id
from sagacity.web.access import permitted


async def _inspector(request: Request) -> Inspector:
    inspector: Inspector = request.app.state.inspector
    return inspector


Store = Annotated[Inspector, Depends(_inspector)]

# Ids that users choose go in the query string, because a path cannot hold an id such as "..".
Id = Annotated[str, AfterValidator(lambda value: checked_id(value, "it"))]

_BLANK_IS_NONE = BeforeValidator(lambda value: None if value == "" else value)

Field = Annotated[Id | None, _BLANK_IS_NONE]
"""An optional id from a form. A form also sends its blank fields, which become None."""

Offset = Annotated[int, Query(ge=0)]

Moment = Annotated[
    datetime | None,
    _BLANK_IS_NONE,
    AfterValidator(lambda at: at and at.replace(tzinfo=at.tzinfo or UTC)),
    Query(description="An ISO 8601 time. One without a zone is in UTC."),
]


@dataclass
class RunSearch:
    """The query parameters that select runs by their metadata, their times and a cancel."""

    metadata: Annotated[list[str] | None, Query(description="NAME=VALUE. May be repeated.")] = None
    started_from: Moment = None
    started_before: Moment = None
    ended_from: Moment = None
    ended_before: Moment = None
    cancelled: Annotated[bool | None, _BLANK_IS_NONE] = None

    def filters(self, *, trims: bool = False) -> RunFilters:
        """Convert the parameters to filters. `trims` drops the spaces around names and values."""
        metadata = {}
        for text in filter(str.strip, self.metadata or ()):
            name, equals, value = (part.strip() if trims else part for part in text.partition("="))
            if not equals:
                raise ValueError(f"write metadata as NAME=VALUE, not as {text!r}")
            metadata[name] = value
        started, ended = (
            (self.started_from, self.started_before),
            (self.ended_from, self.ended_before),
        )
        return RunFilters(
            metadata=metadata,
            started=started if any(started) else None,
            ended=ended if any(ended) else None,
            cancelled=self.cancelled,
        )


def may(*actions: str) -> Any:
    """Return a dependency that gives the subset of `actions` which the caller may perform.

    A page that reports on an action offers none: see `actions.py`.
    """

    async def ask(request: Request) -> set[str]:
        if "done" in request.query_params:
            return set()
        return await permitted(request.app.state.authorize, request, actions)

    return Depends(ask)
