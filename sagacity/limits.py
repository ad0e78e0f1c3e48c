"""The documented size limits, and the checks on ids and text that go into the store."""

from uuid import UUID

from sagacity.errors import LimitExceeded
from sagacity.model import NEVER

PAYLOAD_BYTES = 1024 * 1024
RUN_VALUE_BYTES = 16 * PAYLOAD_BYTES
"""The size of a run's input or value, and of a step's argument or result."""
PRIORITY = 10_000
NESTING = 64
ID_BYTES = 512
OUTPUTS_PER_TURN = 10_000
GROUP_COMMANDS = 1_000
HOPS = 1_000
"""The longest chain of messages in which each causes the next."""
OPERATIONS = 100_000
"""The most operations, such as steps, that one workflow run may have."""
ERROR_CHARACTERS = 2_000
TRACEBACK_CHARACTERS = 16_000


def checked_id(value: object, what: str) -> str:
    """Return an id as text. Raise, calling it `what`, unless every store can use it as a key."""
    if not isinstance(value, str):
        if isinstance(value, bool) or not isinstance(value, int | UUID):
            raise TypeError(f"{what} must be a str, an int or a UUID, not {type(value).__name__}")
        if isinstance(value, int) and value.bit_length() > 4 * ID_BYTES:
            raise LimitExceeded(f"{what} has more than {ID_BYTES} digits")
        value = int.__repr__(value) if isinstance(value, int) else UUID.__str__(value)
    try:
        encoded = value.encode()
    except UnicodeEncodeError:
        raise LimitExceeded(f"{what} holds a lone surrogate, which is not text") from None
    if len(encoded) > ID_BYTES:
        raise LimitExceeded(f"{what} is {len(encoded):,} bytes long; the limit is {ID_BYTES}")
    if not encoded or 0 in encoded:
        raise LimitExceeded(f"{what} must not be empty or hold a NUL character")
    return value if type(value) is str else encoded.decode()


def optional_id(value: object, what: str) -> str | None:
    return None if value is None else checked_id(value, what)


def storable_text(text: str, limit: int = ERROR_CHARACTERS) -> str:
    """Cut the middle out of text longer than `limit`, and escape what a database would refuse."""
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [{len(text) - limit:,} characters cut] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def checked_sequence(value: object) -> int:
    if type(value) is not int or not 0 <= value < NEVER:
        raise ValueError(f"a sequence is a whole number from 0 up, not {value!r}")
    return value


def later(now: int, micros: float) -> int:
    """Return the time `micros` after `now`, clamped between `now` and `NEVER`."""
    return now + int(min(max(micros, 0), NEVER - now))
