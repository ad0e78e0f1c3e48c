"""Laying out a trace as a sequence diagram, with a column for each actor and time downwards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sagacity.inspection import TraceNode

_MOST_LANES = 5
_UNDOING = "Compensation", "RunCompensating"


class Lane(NamedTuple):
    """A column of the diagram: one instance of a component, or all of its instances."""

    domain: str
    root: str | None
    """None if the lane stands for several instances."""


OUTSIDE = Lane("", None)
"""The lane of the callers, from which a message with no cause in the trace comes."""


@dataclass(frozen=True)
class Row:
    """One row of the diagram: a message's arrow, or an event."""

    node: TraceNode
    source: int | None
    """The index of the lane that a message came from, or None for an event."""
    target: int
    highlight: str
    """Why the page draws attention to this row: "refused", "dropped", "failed", "compensation",
    "dead", "pending" or "verdict". It is empty for an ordinary row."""
    seconds: float
    """The time since the trace began."""


@dataclass(frozen=True)
class Diagram:
    """The layout of a whole trace."""

    lanes: list[Lane]
    rows: list[Row]
    highlights: Counter[str]
    """How often each kind of highlight occurs, for the page's summary."""
    groups: dict[str, int]
    """A number for each group's id, counted from 1. An id is too long to label an arrow with."""


def draw(nodes: Sequence[TraceNode]) -> Diagram:
    """Lay out the whole trace at once, so that a lane is in the same column on every page."""
    ordered, merged, lanes = (
        sorted(nodes, key=lambda node: node.order),
        _crowded(nodes),
        {OUTSIDE: 0},
    )

    def lane_of(node: TraceNode | None) -> int:
        lane = Lane(node.domain, None if node.domain in merged else node.root) if node else OUTSIDE
        return lanes.setdefault(lane, len(lanes))

    rows = [
        Row(
            node,
            None if node.status == "recorded" else lane_of(_sender(node, nodes)),
            lane_of(node),
            _highlight(node, nodes),
            (node.at - ordered[0].at).total_seconds(),
        )
        for node in ordered
    ]
    highlights = Counter(_highlight(node, nodes) for node in nodes)
    # A compensation counts once, and not again for each of its events.
    highlights["compensation"] = sum(
        node.kind == "compensation" if node.kind != "step" else node.type == "CompensationSucceeded"
        for node in nodes
    )
    groups = dict.fromkeys(node.group for node in ordered if node.group)
    return Diagram(list(lanes), rows, highlights, {id: n for n, id in enumerate(groups, 1)})


def _sender(node: TraceNode, nodes: Sequence[TraceNode]) -> TraceNode | None:
    return None if node.parent is None or node.kind == "verdict" else nodes[node.parent]


def _crowded(nodes: Sequence[TraceNode]) -> set[str]:
    """Return the domains whose instances must share one lane for the diagram to fit.

    The domains with the most instances are merged first.
    """
    instances = Counter(domain for domain, _ in {(node.domain, node.root) for node in nodes})
    merged, lanes = set(), instances.total()
    for domain, count in sorted(instances.items(), key=lambda each: (-each[1], each[0])):
        if lanes > _MOST_LANES and count > 1:
            merged.add(domain)
            lanes -= count - 1
    return merged


def _highlight(node: TraceNode, nodes: Sequence[TraceNode]) -> str:
    if node.status in ("dead", "pending", "dropped"):
        return node.status
    if node.status == "rejected":
        return "refused"
    if node.kind == "step" and node.type in ("StepFailed", "CompensationFailed"):
        return "refused" if node.data.get("ending") == "rejected" else "failed"
    if node.kind in ("verdict", "compensation"):
        return node.kind
    if node.kind == "step" and node.type.startswith(_UNDOING):
        return "compensation"
    if node.kind == "event" and node.parent is not None:
        return "compensation" if nodes[node.parent].kind == "compensation" else ""
    return ""
