"""Building the causal tree of a correlation id.

Nodes are linked by ids. An event holds the id of the message whose turn recorded it, and a message
holds the id of the message whose turn sent it. A message that delivers an event to a subscriber has
the event's own id, and so does a job that runs the step which the event started. The commands of
a group, which is one `ask_all`, share an id, so a command is known by its id and its address.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sagacity.client.dead_letters import letter_rows
from sagacity.client.events import Selection
from sagacity.client.reader import Reader
from sagacity.codec.packing import pack, unpack_payload
from sagacity.components.rejections import NOTIFICATION
from sagacity.engine.lanes.groups import REFUSED_WITH_GROUP
from sagacity.errors import SagacityError
from sagacity.inspection.groups import groups_among
from sagacity.inspection.plain import data_of
from sagacity.inspection.roots import edits
from sagacity.inspection.views import EditView, NodeKind, NodeStatus, Trace, TraceNode
from sagacity.journal.maintenance.find_stream_data import links_from, stream_in
from sagacity.journal.records import DEAD, QUEUES, REJECTED, EventRow, Outcome, readable_message
from sagacity.journal.reports import Pending
from sagacity.metadata import unpacked
from sagacity.model import (
    EVENT,
    FOR_LIMIT,
    NEVER,
    POOLS,
    REJECTION,
    SIGNAL,
    TIMER,
    Address,
    Message,
    to_datetime,
)
from sagacity.workflows.history.loading import without_code

_KINDS: dict[str, NodeKind] = {
    TIMER: "timer",
    REJECTION: "compensation",
    EVENT: "delivery",
    SIGNAL: "delivery",
}
_VERDICTS: dict[str, NodeStatus] = {"LetterReplayed": "replayed", "LetterDiscarded": "discarded"}
_ATTEMPTS = {"StepStarted", "CompensationStarted", "VoidStarted", "AttemptQueued", "AttemptBegan"}
_ENDINGS = {
    "StepSucceeded",
    "StepFailed",
    "StepEndedLate",
    "CompensationSucceeded",
    "CompensationFailed",
}


@dataclass(eq=False)
class _Link:
    """A trace's node, with the data needed to attach it to the tree and to order it."""

    node: TraceNode
    address: Address
    causes: tuple[str | None, ...]
    """The ids that the node's parent may have, the likeliest first."""
    position: float = NEVER
    """The journal position that orders nodes with equal times, such as the turns of one batch.

    A command is put just before its first event, or just before its rejection notice.
    """
    has_events: bool = False
    rank: tuple[str, bool, Address, str] | tuple[()] = ()
    """Orders the commands of groups that have equal times and positions."""
    parent: "_Link | None" = None
    children: list["_Link"] = field(default_factory=list)


def trace(reader: Reader, correlation_id: str, limit: int) -> Trace:
    selection = Selection(reader, correlation_id=correlation_id)
    # A message moves from the timers to the inbox, and then becomes a dead letter or an outcome.
    # Reading in that same order finds a message even if it moves between two reads.
    with reader.reports() as reports:
        timers = reports.timers_with(correlation_id, limit + 1)
        queued = reports.queued_with(correlation_id, limit + 1)
    letters = list(islice(letter_rows(reader, None, {"correlation_id": correlation_id}), limit + 1))
    rows = list(islice(selection.rows(), limit + 1))
    with reader.reports() as reports:
        outcomes = reports.correlated_outcomes(correlation_id, limit + 1)
        count = reports.count_correlated(correlation_id)
        links = links_from(reports.session, [correlation_id])
        kinds = {row.stored_name: row.kind for row in reports.session.components()}
    workflows = {name for name, kind in kinds.items() if kind == "workflow"}

    tree = _Tree(reader, workflows)
    for row in rows[:limit]:
        tree.add_event(row)
    for outcome in outcomes[:limit]:
        tree.add_outcome(outcome)
    for letter in letters[:limit]:
        message = readable_message(letter.component, letter.key, letter.body)
        tree.add_message(message, "dead", letter.error, letter.last_failed, letter.id)
    for pending in queued[:limit] + timers[:limit]:
        message = readable_message("", "", pending.body)
        if message.correlation_id == correlation_id:
            tree.add_message(message, "pending", _why(message, pending), message.at)
    last_events = {Address(row.component, row.key): row for row in rows[:limit]}
    for address, last in last_events.items():
        if address.component in workflows and last.is_history and last.type != "RunEnded":
            with suppress(SagacityError):  # A damaged run still has its events in the trace.
                for message, why in islice(_attempts(reader, address, correlation_id), limit):
                    if message.id not in tree.delivered:
                        tree.add_message(message, "pending", why, message.at)
    truncated = any(len(each) > limit for each in (timers, queued, letters, rows, outcomes))
    nodes = tree.nodes()
    erased = {Address(each.component, each.key) for each in links if not each.id}
    edited = edits(reader, sorted(tree.streams(kinds) | erased))
    _mark_compensations(nodes)
    _mark_edits(nodes, edited)
    return Trace(correlation_id, nodes, truncated, count, edited)


def _mark_compensations(nodes: list[TraceNode]) -> None:
    """Mark what undoes earlier work: the answer to a refusal, or a run's compensation with the
    commands that it sends. The events of a marked message are marked too."""
    undoing = set()
    for node in sorted((each for each in nodes if each.kind == "step"), key=lambda n: n.order):
        operation = node.domain, node.root, node.data.get("step")
        if node.type.startswith("Compensation"):
            undoing.add(operation)
        node.is_compensation = node.type == "RunCompensating" or (
            operation in undoing
            and (node.type in _ATTEMPTS or node.type.startswith("Compensation"))
        )
    for node in nodes:
        parent = None if node.parent is None else nodes[node.parent]
        if node.kind == "compensation":
            node.is_compensation = True
        elif parent is not None and parent.is_compensation:
            is_sent = node.kind == "command" and parent.kind == "step" and parent.type in _ATTEMPTS
            node.is_compensation |= is_sent or node.kind == "event"


def _mark_edits(nodes: list[TraceNode], edited: list[EditView]) -> None:
    by_stream = {(each.domain, each.root): each for each in edited}
    for node in nodes if edited else ():
        edit = by_stream.get((node.domain, node.root))
        if edit is not None and (edit.at is None or node.at < edit.at):
            node.edit = edit.kind


def _attempts(reader: Reader, run: Address, correlation_id: str) -> Iterator[tuple[Message, str]]:
    """Yield a message that stands for each running or queued attempt of a run, and its state.

    An attempt that waits for a retry is left out, because its timer stands for it.
    """
    with reader.reports() as reports:
        state = reader.state(without_code(run.component), run.key, session=reports.session)
    for key in state.busy if state.correlation_id == correlation_id else ():
        operation = state.operations[key]
        if operation.queue.startswith(FOR_LIMIT):
            why = f"waiting for the limit {operation.queue.removeprefix(FOR_LIMIT)}"
        elif operation.holder or operation.queue in POOLS:
            why = "running" if operation.holder else "waiting for a worker"
        else:
            continue
        id, payload = f"{run.component}/{run.key}/{operation.ticket}", pack((0, {"step": key}))
        at = max(operation.since, operation.began_at)
        yield Message(*run, SIGNAL, id, "Attempt", payload, correlation_id, at), why


def _why(message: Message, pending: Pending) -> str:
    """Describe why a message is still pending."""
    hold, note = pending.hold, pending.note
    if hold == DEAD:
        return "held behind a dead letter"
    if hold:
        return f"waiting for code: {note}" if note else "held behind a message that waits for code"
    if pending.owner:
        return "running"
    if pending.attempts:
        return f"to be retried after attempt {pending.attempts}"
    if message.not_before:
        due = f"due {to_datetime(message.not_before):%Y-%m-%d %H:%M:%S} UTC"
        return f"{due}; {message.note}" if message.note else due
    return "queued"


def _message_data(type: str, payload: bytes) -> Any:
    """Return a message's data. For a user's message to a run, add its class as `message_type`."""
    data = data_of(payload)
    if type == "RunMessage" and "message" in data:
        data["message_type"] = unpack_payload(payload)[1]["message"]["packed_type"]
    return data


def _status(outcome: Outcome) -> NodeStatus:
    if outcome.status != REJECTED:
        return "accepted"
    return "dropped" if outcome.code == REFUSED_WITH_GROUP else "rejected"


class _Tree:
    """Collects the events, outcomes and messages of one correlation id, and links them by cause."""

    def __init__(self, reader: Reader, workflows: set[str]) -> None:
        self._public = reader.registry.public_name
        self._workflows = workflows
        self._links: list[_Link] = []
        self._events: dict[str, _Link] = {}
        self._messages: dict[str, dict[Address, _Link]] = defaultdict(dict)
        self._verdicts: dict[str, _Link] = {}
        self._notices: dict[str, int] = {}
        self._continued: dict[Address, _Link] = {}
        """For each run that has continued as new, the event with which its history now begins."""
        self._moments: dict[tuple[int, str | None], list[_Link]] = defaultdict(list)
        """The commands that may belong to groups, by the time and the cause that a group shares."""
        self.delivered: set[str] = set()
        """The ids of the pending and dead deliveries. The news of an attempt has the attempt's."""

    def _add(self, address: Address, causes: tuple[str | None, ...], **fields: Any) -> _Link:
        node = TraceNode(domain=self._public(address.component), root=address.key, **fields)
        self._links.append(_Link(node, address, causes))
        return self._links[-1]

    def add_event(self, row: EventRow) -> None:
        if row.sequence is None:
            self._notices[row.causation_id] = row.position
            return  # A rejection notice gets no node, as the refused command's node shows it.
        id, data = f"{row.component}/{row.key}/{row.sequence}", data_of(row.payload)
        fields = {"id": id, "type": row.type, "data": data, "at": to_datetime(row.at)}
        fields["metadata"] = unpacked(row.metadata)
        if row.component == QUEUES and "message_id" in data:
            link = self._verdicts[data["message_id"]] = self._add(
                Address(data["component"], data["root"]),
                (data["message_id"],),
                kind="verdict",
                status=_VERDICTS[row.type],
                reason=data["error"],
                letter_id=data["letter_id"],
                **fields,
            )
        else:
            link = self._events[id] = self._add(
                Address(row.component, row.key),
                (row.causation_id,),
                kind="step" if row.component in self._workflows and row.is_history else "event",
                status="recorded",
                sequence=row.sequence,
                **fields,
            )
        link.position = row.position
        if link.node.kind == "step" and row.type == "RunContinued":
            self._continued.setdefault(link.address, link)

    def add_outcome(self, outcome: Outcome) -> None:
        if outcome.component == QUEUES:
            return  # A replay or discard is shown by its event, not by its command.
        address = Address(outcome.component, outcome.key)
        link = self._messages[outcome.id][address] = self._add(
            address,
            (outcome.cause,),
            kind="compensation" if outcome.type == NOTIFICATION.name else "command",
            status=_status(outcome),
            id=outcome.id,
            type=outcome.type,
            data=_message_data(outcome.type, outcome.payload),
            at=to_datetime(outcome.at),
            issuer=outcome.issuer,
            code=outcome.code,
            reason=outcome.reason,
            metadata=unpacked(outcome.metadata),
        )
        if outcome.issuer is None and outcome.component not in self._workflows:
            self._moments[outcome.at, outcome.cause].append(link)
        stream = f"{outcome.component}/{outcome.key}"
        link.has_events = outcome.next_sequence > outcome.first_sequence
        if link.has_events:
            if first := self._events.get(f"{stream}/{outcome.first_sequence}"):
                link.position, link.node.metadata = first.position - 0.5, first.node.metadata
            elif (anew := self._continued.get(address)) and link.node.at <= anew.node.at:
                # The command's events were deleted when its run continued as new.
                link.position = anew.position - 0.5
                if outcome.first_sequence == 0:
                    link.node.metadata = anew.node.metadata
        elif outcome.id in self._notices:
            link.position = self._notices[outcome.id] - 0.5
        else:
            last = self._events.get(f"{stream}/{outcome.next_sequence - 1}")
            link.position = last.position if last else 0

    def add_message(
        self, message: Message, status: NodeStatus, why: str, at: int, letter_id: str | None = None
    ) -> None:
        """Add a message that has no outcome: a pending message or a dead letter."""
        address, kind = message.address, _KINDS.get(message.kind, "command")
        if status == "pending" and address in self._messages.get(message.id, ()):
            return  # The message was handled or moved while the trace was being read.
        link = self._add(
            address,
            (message.id, message.cause) if kind == "delivery" else (message.cause,),
            kind=kind,
            status=status,
            id=message.id,
            type=message.type,
            data=_message_data(message.type, message.payload),
            at=to_datetime(at),
            issuer=message.origin.issuer if message.origin else None,
            reason=why,
            letter_id=letter_id,
            metadata=unpacked(message.metadata),
        )
        if kind != "delivery":
            self._messages[message.id].setdefault(address, link)
        else:
            self.delivered.add(message.id)

    def streams(self, components: Collection[str]) -> set[Address]:
        """Return the streams that took part, including those known only as the cause of a node."""
        found = {link.address for link in self._links}
        causes = {stream_in(link.causes[0]) for link in self._links if link.parent is None}
        for name in components:
            found |= {
                Address(name, id[len(name) + 1 :]) for id in causes if id.startswith(f"{name}/")
            }
        return found

    def _parent(self, link: _Link) -> _Link | None:
        for cause in filter(None, link.causes):
            # A command's id is unique only for its target, so the same address is tried first.
            messages = self._messages.get(cause, {})
            candidates = (
                messages.get(link.address),
                self._events.get(cause),
                # Only a command to its own root can have recorded an event.
                None if link.node.kind == "event" else next(iter(messages.values()), None),
                # A run's internal signals have no outcome, and so no node. If an operator replayed
                # the signal, the replay's node serves as the parent.
                None if link.node.kind == "verdict" else self._verdicts.get(cause),
            )
            if found := next((each for each in candidates if each and each is not link), None):
                return found
        return None

    def _attach(self, link: _Link) -> None:
        node, parent = link.node, self._parent(link)
        if parent is None:
            return
        by_step = parent.node.kind == "step" and parent.node.type in _ATTEMPTS
        if by_step and node.kind == "step" and node.type not in _ENDINGS:
            # Show a run's steps as siblings, rather than each nested under the previous step.
            parent = parent.parent
        elif node.kind == "command" and node.status in ("accepted", "rejected"):
            # An outcome does not record whether its message was a timer. Infer a timer when no saga
            # or step sent the message, and it is not the replay of a refused command.
            asked = by_step and parent.address != link.address
            replayed = parent.node.status == "rejected"
            if not (node.issuer or asked or replayed):
                node.kind = "timer"
        link.parent = parent

    def _mark_groups(self) -> None:
        """Name each command's group, and order a group's commands next to each other."""
        for links in self._moments.values():
            for id, indexes in groups_among([link.node for link in links]).items():
                members = [links[index] for index in indexes]
                # A command that made no event has no position of its own, so it comes last.
                last = max(link.position for link in members)
                for link in members:
                    link.node.group = id
                    is_later = not (link.has_events or link.node.status == "rejected")
                    link.rank = id, is_later, link.address, link.node.id
                    if not link.has_events:
                        link.position = last

    def nodes(self) -> list[TraceNode]:
        """Link the nodes, and return them depth first."""
        self._mark_groups()
        for link in self._links:
            self._attach(link)
        ordered = sorted(self._links, key=lambda link: (link.node.at, link.position, link.rank))
        for link in ordered:
            if link.parent:
                link.parent.children.append(link)
        nodes: list[TraceNode] = []
        seen: dict[_Link, None] = {}
        # Start from the roots, and then from any node that is left: ids chosen by callers can form
        # a cycle, which has no root.
        for root in sorted(ordered, key=lambda link: link.parent is not None):
            stack: list[tuple[_Link, TraceNode | None]] = [(root, None)]
            while stack:
                link, above = stack.pop()
                if link in seen:
                    continue
                seen[link] = None
                link.node.index = len(nodes)
                if above:
                    link.node.parent, link.node.depth = above.index, above.depth + 1
                if above and link.parent and above.at == link.node.at:
                    link.position = max(link.position, link.parent.position)
                nodes.append(link.node)
                stack += [(child, link.node) for child in reversed(link.children)]
        # At equal times and positions, an event comes before a message. The sort is stable, so a
        # cause also stays before its effect.
        in_time = sorted(
            seen, key=lambda link: (link.node.at, link.position, link.node.status != "recorded")
        )
        for order, link in enumerate(in_time):
            link.node.order = order
        return nodes
