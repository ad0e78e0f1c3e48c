"""Waiting inside SQLAlchemy's async layer, which runs synchronous code in a greenlet."""

from sqlalchemy.exc import MissingGreenlet
from sqlalchemy.util import await_only


async def _nothing() -> None:
    pass


def can_await() -> bool:
    """Whether an awaited call of SQLAlchemy's is running this code, as in a hook or `run_sync`."""
    try:
        await_only(_nothing())
    except MissingGreenlet:
        return False
    return True
