"""Answers to actors that ask for one: a run for its command or child, a cron for its run."""

from dataclasses import dataclass

from sagacity.codec.codec import Codec
from sagacity.codec.packing import Packed
from sagacity.components.turn import Turn
from sagacity.model import SIGNAL, Address, Message


@dataclass(frozen=True)
class Refusal:
    """A `Rejected`, as it is stored."""

    code: str
    reason: str
    subclass: str | None = None


@dataclass(frozen=True)
class Answer:
    token: str
    """The asker's own name for what it asked."""
    result: Packed | None = None
    refusal: Refusal | None = None
    error: str = ""
    in_doubt: bool = False


@dataclass(frozen=True)
class StoredReceipt:
    command_id: str
    correlation_id: str
    next_sequence: int
    at: int
    position: int
    events: list[Packed]
    metadata: str | None


ANSWER, RECEIPT = Codec(Answer, "Answer"), Codec(StoredReceipt, "Receipt")


def reply(cause: Message, now: int, to: Address, answer: Answer) -> Message:
    payload = ANSWER.encode_trusted(answer)
    message = Turn(cause, now).output(f"answer {answer.token}", to, SIGNAL, ANSWER.name, payload)
    message.hops = max(cause.hops - 1, 0)  # Asking in a loop is no sign of a loop of causes.
    return message
