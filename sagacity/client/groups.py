"""Checks and sends the commands of an `ask_all`."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from msgspec import Struct

from sagacity import limits
from sagacity.components.protocols import Behavior
from sagacity.engine.lanes.groups import Group, MemberReply
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.mailbox import Reply
from sagacity.errors import LimitExceeded
from sagacity.host.host import Host
from sagacity.model import (
    ASK,
    GROUP_TAG,
    Address,
    Id,
    Message,
    Metadata,
    Seconds,
    with_generated_tag,
)

T = TypeVar("T")
_ITEM_TYPES = tuple, list
_LARGEST_TAGGED = 8
"""The largest group whose generated id is also its correlation id, as an ask's is. That makes the
commit quicker, but finding each command of a resent group then reads past the earlier commands."""


class Member(Struct):
    """One command of a group, and the aggregate that it is for."""

    behavior: Behavior
    key: str
    command: object


def listed(commands: Iterable[T], form: str) -> list[T]:
    """Read a group's items, each of which must be a tuple like `form`. Raise for a bad number."""
    items = list(islice(commands, limits.GROUP_COMMANDS + 1))
    if not items:
        raise ValueError("ask_all needs at least one command")
    if len(items) > limits.GROUP_COMMANDS:
        raise LimitExceeded(f"ask_all takes at most {limits.GROUP_COMMANDS:,} commands")
    width = form.count(",") + 1
    for item in items:
        if not (isinstance(item, _ITEM_TYPES) and len(item) == width):
            raise TypeError(f"ask_all takes a list of {form}, not of {type(item).__name__}")
    return items


def send_group(
    host: Host,
    members: Sequence[Member],
    *,
    may_run: bool,
    timeout: Seconds | None = None,
    command_id: Id | None = None,
    correlation_id: Id | None = None,
    expected_sequence: Sequence[int | None] | None = None,
    metadata: Metadata | None = None,
    cause: Message | None = None,
) -> Any:
    """Send a group, and return a future of its receipts. See `Host.submit` for `may_run`."""
    host.check()
    reply = Reply(host, timeout)
    if command_id is None and correlation_id is None and len(members) <= _LARGEST_TAGGED:
        id = correlation = with_generated_tag(host.new_id(), GROUP_TAG)
    else:
        id = limits.optional_id(command_id, "command_id") or host.new_id()
        correlation = limits.optional_id(correlation_id, "correlation_id") or host.new_id()
    reply.resend_id = id
    sequences = None if expected_sequence is None else _expected(expected_sequence, len(members))
    targets, now, has_own_ids = [], host.store.now(), False
    entries: list[Entry] = []
    counts: dict[Address, int] = {}
    for member in members:
        behavior, command = member.behavior, member.command
        type, payload, value = behavior.encode(command)
        message = Message(behavior.stored, member.key, ASK, id, type, payload, correlation, now)
        address = message.address
        # An id belongs to one root, so the group's id serves the first command of each root. A
        # resent group thus finds its first outcomes, even if its roots come in another order.
        count = counts[address] = counts.get(address, 0) + 1
        if cause is None and (own := getattr(command, "command_id", None)) is not None:
            message.id, has_own_ids = limits.checked_id(own, "command_id"), True
        elif count > 1:
            message.id = f"{id}#{count}"
        if sequences:
            message.expected_sequence = sequences[len(entries)]
        host.annotate(message, reply, metadata, cause)
        entries.append(Entry(message, MemberReply(reply), value))
        targets.append(address)
    if has_own_ids and len({(e.message.address, e.message.id) for e in entries}) < len(entries):
        raise ValueError("two commands of the group have the same root and the same command_id")
    reply.is_new = command_id is None and not has_own_ids
    group = Group(entries[0].message, reply, members=entries, targets=targets)
    if host.hold_back is None or not host.hold_back(group, may_run):
        host.send(group, may_run=may_run)
    return reply


def _expected(given: Sequence[int | None], count: int) -> list[int | None]:
    if not isinstance(given, Sequence) or len(given) != count:
        raise TypeError("expected_sequence= of ask_all takes a number or None for each command")
    return [None if each is None else limits.checked_sequence(each) for each in given]
