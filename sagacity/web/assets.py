"""The style sheet and the script, which are files so that inline code can be forbidden."""

import hashlib
from importlib.resources import files

from fastapi import APIRouter, Response

from sagacity.web.diagram import MOST_COLUMNS

router = APIRouter(include_in_schema=False)


def _read(name: str) -> str:
    return files("sagacity.web").joinpath("static", name).read_text(encoding="utf-8")


# A diagram gives its numbers to the style sheet as classes, since it can have no style attributes.
_NUMBERS = "".join(
    f".{name}-{number} {{ --{name}: {number}; }}\n"
    for name in ("lanes", "from", "over")
    for number in range(MOST_COLUMNS + 1)
)
_STYLE = _read("console.css") + _read("run.css") + _read("diagram.css") + _NUMBERS
_SCRIPT = _read("live.js")
VERSION = hashlib.sha256((_STYLE + _SCRIPT).encode()).hexdigest()[:12]
"""Goes in the files' addresses, so that a browser can keep them until they change."""
_KEEP = {"Cache-Control": "private, max-age=31536000, immutable"}


@router.get("/console.css")
async def style() -> Response:
    return Response(_STYLE, headers=_KEEP, media_type="text/css")


@router.get("/live.js")
async def script() -> Response:
    return Response(_SCRIPT, headers=_KEEP, media_type="text/javascript")
