"""Encodes and decodes the message that tells a command's issuer that the command was rejected."""

from dataclasses import dataclass
from typing import Any

from sagacity.codec.codec import Codec
from sagacity.codec.packing import Packed
from sagacity.components.protocols import Components
from sagacity.components.turn import source_of
from sagacity.errors import UnknownShape
from sagacity.model import SEND, Message, Origin, Rejection, SourceEvent, Target


@dataclass(frozen=True)
class Stream:
    """Identifies a stream of events, by its component's stored name and its key."""

    domain: str
    root: str


@dataclass(frozen=True)
class RejectionNotification:
    """The stored form of a `Rejection`: the command, why it was refused, and what caused it."""

    rejected_command: str
    command: Packed
    target: Stream
    rejection_reason: str
    code: str
    issuer_name: str
    issuer_type: str
    source_aggregate: Stream | None
    source_event_sequence: int | None
    source_event_time: int | None
    event: Packed | None


NOTIFICATION = Codec(RejectionNotification, "RejectionNotification")


def notification(refused: Message, origin: Origin, code: str, reason: str) -> bytes:
    """Return the payload that reports the rejection of the command `refused` to its issuer."""
    source = refused.source
    return NOTIFICATION.encode_trusted(
        RejectionNotification(
            rejected_command=refused.type,
            command=Packed(refused.type, refused.payload),
            target=Stream(refused.component, refused.key),
            rejection_reason=reason,
            code=code,
            issuer_name=origin.issuer,
            issuer_type=origin.issuer_type,
            source_aggregate=Stream(source.component, source.key) if source else None,
            source_event_sequence=source.sequence if source else None,
            source_event_time=source.at if source else None,
            event=Packed(*origin.event) if origin.event else None,
        )
    )


def read_rejection(payload: bytes, registry: Components) -> Rejection[Any]:
    """Decode a payload from `notification` into the `Rejection` that a handler is given."""
    notice = NOTIFICATION.decode(payload)
    target, stream = notice.target, notice.source_aggregate
    command = notice.command
    sent = Message(target.domain, target.root, SEND, "", command.packed_type, command.packed, "", 0)
    source, event = None, None
    if stream is not None:
        source = SourceEvent(
            stream.domain, stream.root, notice.source_event_sequence, notice.source_event_time
        )
        evolver = registry.get(stream.domain).evolver
        if evolver is None:
            raise UnknownShape(f"{stream.domain} is not among this runtime's components")
        event = evolver.events.decode(notice.event.packed_type, notice.event.packed)
    return Rejection(
        command=registry.get(target.domain).decode(sent),
        target=Target(registry.public_name(target.domain), target.root),
        reason=notice.rejection_reason,
        code=notice.code,
        issuer_name=notice.issuer_name,
        issuer_type=notice.issuer_type,
        source=source_of(source, registry.public_name),
        event=event,
    )
