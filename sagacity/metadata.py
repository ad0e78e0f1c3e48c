"""Encodes metadata: the text labels that pass from a call to everything that the call causes."""

from collections.abc import Mapping
from uuid import UUID

import msgspec

from sagacity.errors import LimitExceeded
from sagacity.model import Metadata

MOST_BYTES = 2_048


def packed(metadata: Metadata | None) -> str | None:
    """Check a caller's metadata, and return it as JSON, or None if it is empty."""
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata= takes a dict of text, not a {type(metadata).__name__}")
    for name, value in (metadata or {}).items():
        if not (isinstance(name, str) and isinstance(value, str | int | UUID)):
            raise TypeError(
                f"metadata= maps a str to a str, an int or a UUID, and not {name!r:.40} to a "
                f"{type(value).__name__}"
            )
    try:
        text = msgspec.json.encode({str(k): str(v) for k, v in (metadata or {}).items()})
    except UnicodeEncodeError:
        raise LimitExceeded("metadata= holds a lone surrogate, which is not text") from None
    if len(text) > MOST_BYTES:
        raise LimitExceeded(
            f"metadata= is {len(text):,} bytes as JSON; the limit is {MOST_BYTES:,}"
        )
    return text.decode() if metadata else None


def unpacked(text: str | None) -> dict[str, str]:
    return msgspec.json.decode(text, type=dict[str, str]) if text else {}
