"""Checks and sends the commands of an `ask_all`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from sagacity import limits
from sagacity.components.protocols import Behavior
from sagacity.engine.lanes.groups import Group
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.mailbox import Reply
from sagacity.errors import LimitExceeded
from sagacity.host.host import Host
from sagacity.model import ASK, Address, Id, Message, Metadata, Seconds

T = TypeVar("T")


class Member(NamedTuple):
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
    for item in items:
        if not (isinstance(item, tuple | list) and len(item) == form.count(",") + 1):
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
    reply.resend_id = id = limits.optional_id(command_id, "command_id") or host.new_id()
    correlation = limits.optional_id(correlation_id, "correlation_id") or host.new_id()
    targets = [Address(member.behavior.stored, member.key) for member in members]
    own = [None if cause else getattr(member.command, "command_id", None) for member in members]
    reply.is_new = command_id is None and all(each is None for each in own)
    ids, sequences = _ids(id, targets, own), _expected(expected_sequence, len(members))
    entries, now = [], host.store.now()
    for index, (behavior, key, command) in enumerate(members):
        type, payload, value = behavior.encode(command)
        message = Message(behavior.stored, key, ASK, ids[index], type, payload, correlation, now)
        message.expected_sequence = sequences[index]
        host.annotate(message, reply, metadata, cause)
        entries.append(Entry(message, Reply(host), value))
    group = Group(entries[0].message, reply, members=entries, targets=targets)
    if host.hold_back is None or not host.hold_back(group, may_run):
        host.send(group, may_run=may_run)
    return reply


def _ids(group_id: str, targets: Sequence[Address], own: Sequence[Any]) -> list[str]:
    """Each command's id. An id belongs to one root, so the group's id serves each of its roots.

    A resent group thus finds its first outcomes, even if its roots come in another order.
    """
    ids, counts = [], Counter[Address]()
    for address, given in zip(targets, own, strict=True):
        counts[address] += 1
        derived = group_id if counts[address] == 1 else f"{group_id}#{counts[address]}"
        ids.append(derived if given is None else limits.checked_id(given, "command_id"))
    if len(set(zip(targets, ids, strict=True))) < len(ids):
        raise ValueError("two commands of the group have the same root and the same command_id")
    return ids


def _expected(given: Sequence[int | None] | None, count: int) -> list[int | None]:
    if given is None:
        return [None] * count
    if not isinstance(given, Sequence) or len(given) != count:
        raise TypeError("expected_sequence= of ask_all takes a number or None for each command")
    return [None if each is None else limits.checked_sequence(each) for each in given]
