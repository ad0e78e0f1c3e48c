"""Tells a user which optional dependency to install when a feature needs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from sagacity.errors import MissingExtra


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn an `ImportError` in the block into an error that names the extra to install."""
    try:
        yield
    except MissingExtra:
        raise
    except ImportError as error:
        raise MissingExtra(
            f"{feature} needs the {extra} extra ({error}); "
            f"install Sagacity with it, as in: pip install '.[{extra}]'"
        ) from error
