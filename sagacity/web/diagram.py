"""Laying out a trace as a sequence diagram, with a column for each actor and time downwards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

from sagacity.inspection import TraceNode
from sagacity.workflows.history.events import DROPPED

_MOST_LANES = 5
MOST_COLUMNS = 64
"""The style sheet can place this many lanes. Any further domains share the last."""
_LONGEST_LABEL = 20


class Lane(NamedTuple):
    """A column of the diagram: one instance of a component, or all of its instances."""

    domain: str
    root: str | None
    """None if the lane stands for several instances."""


OUTSIDE = Lane("", None)
"""The lane of the callers, from which a message with no cause in the trace comes."""
_OTHERS = Lane("other domains", None)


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

    def is_marked(self, mark: str | None) -> bool:
        """Whether the row has a highlight, or any for None. A compensation may have a second."""
        return mark in (None, self.highlight) or (
            mark == "compensation" and self.node.is_compensation
        )


@dataclass(frozen=True)
class Diagram:
    """The layout of a whole trace."""

    lanes: list[Lane]
    rows: list[Row]
    highlights: Counter[str]
    """How often each kind of highlight occurs, for the page's summary."""
    groups: dict[str, int]
    """A number for each group's id, counted from 1. An id is too long to label an arrow with."""
    labels: dict[str, str]
    """For each root, a text that is short enough for an arrow, and that no other root has."""


def draw(nodes: Sequence[TraceNode]) -> Diagram:
    """Lay out the whole trace at once, so that a lane is in the same column on every page."""
    ordered, merged, lanes = (
        sorted(nodes, key=lambda node: node.order),
        _crowded(nodes),
        {OUTSIDE: 0},
    )

    def lane_of(node: TraceNode | None) -> int:
        lane = Lane(node.domain, None if node.domain in merged else node.root) if node else OUTSIDE
        is_full = lane not in lanes and len(lanes) >= MOST_COLUMNS - 1
        return lanes.setdefault(_OTHERS if is_full else lane, len(lanes))

    rows = [
        Row(
            node,
            None if node.status == "recorded" else lane_of(_sender(node, nodes)),
            lane_of(node),
            _highlight(node),
            (node.at - ordered[0].at).total_seconds(),
        )
        for node in ordered
    ]
    highlights = Counter(row.highlight for row in rows)
    # A compensation counts once, and not again for each of its events.
    highlights["compensation"] = sum(
        node.kind == "compensation" if node.kind != "step" else node.type == "CompensationSucceeded"
        for node in nodes
    )
    groups = dict.fromkeys(node.group for node in ordered if node.group)
    numbers = {id: n for n, id in enumerate(groups, 1)}
    return Diagram(list(lanes), rows, highlights, numbers, _labels({node.root for node in nodes}))


def _labels(ids: set[str]) -> dict[str, str]:
    """Shorten long ids to the stretch around the character at which each first becomes unique."""
    shared = dict.fromkeys(ids, 0)
    for pair in pairwise(sorted(ids)):
        alike = [*takewhile(lambda both: both[0] == both[1], zip(*pair, strict=False))]
        for id in pair:
            shared[id] = max(shared[id], len(alike))
    labels = {}
    for id, length in shared.items():
        stop = min(max(length + _LONGEST_LABEL // 2, _LONGEST_LABEL), len(id))
        start = max(stop - _LONGEST_LABEL, 0)
        labels[id] = f"{'…' * (start > 0)}{id[start:stop]}{'…' * (stop < len(id))}"
    counts = Counter(labels.values())
    return {id: label if counts[label] == 1 else id for id, label in labels.items()}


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


def _highlight(node: TraceNode) -> str:
    if node.status in ("dead", "pending", "dropped"):
        return node.status
    if node.status == "rejected":
        return "refused"
    if node.kind == "step" and node.type in ("StepFailed", "CompensationFailed"):
        if node.data.get("ending") != "rejected":
            return "failed"
        return "dropped" if node.data.get("error") == DROPPED else "refused"
    if node.kind == "verdict":
        return node.kind
    return "compensation" if node.is_compensation else ""
