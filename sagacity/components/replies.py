"""The answers that one actor sends to another.

A workflow run awaits an answer to each command that it sends and each child run that it starts. A
cron awaits the end of its run.
"""

from dataclasses import dataclass

from sagacity.codec.codec import Codec
from sagacity.codec.packing import Packed
from sagacity.components.turn import Turn
from sagacity.model import SIGNAL, Address, Message


@dataclass(frozen=True)
class Refusal:
    """The stored form of a `Rejected` error."""

    code: str
    reason: str
    subclass: str | None = None
    """For a subclass of `Rejected`, its class and attributes as JSON: see `refusals.py`."""


@dataclass(frozen=True)
class Answer:
    """Tells an actor how a command that it sent, or a run that it started, has ended."""

    token: str
    """The token that the asking actor sent with its request, to match this answer to it."""
    result: Packed | None = None
    refusal: Refusal | None = None
    error: str = ""
    in_doubt: bool = False


@dataclass(frozen=True)
class StoredReceipt:
    """The stored form of an accepted command's receipt, which is the result in an `Answer`."""

    command_id: str
    correlation_id: str
    next_sequence: int
    at: int
    position: int
    events: list[Packed]
    metadata: str | None
    positions: list[int] | None = None
    """The position of each event. Before store format 3 they were consecutive, up to `position`."""


ANSWER, RECEIPT = Codec(Answer, "Answer"), Codec(StoredReceipt, "Receipt")


def reply(cause: Message, now: int, to: Address, answer: Answer) -> Message:
    """Build the message that carries `answer` to the actor `to`, as an effect of `cause`."""
    payload = ANSWER.encode_trusted(answer)
    message = Turn(cause, now).output(f"answer {answer.token}", to, SIGNAL, ANSWER.name, payload)
    # `hops` counts a chain of messages that cause each other, to catch endless loops. Reset it to
    # the count before the request was sent, or a run that makes many requests in sequence would
    # reach the limit.
    message.hops = max(cause.hops - 1, 0)
    return message
