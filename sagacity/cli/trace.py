"""`sagacity trace`: what a correlation id led to, as a tree."""

import os
from collections.abc import Iterator
from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import Failure, Format, checked
from sagacity.cli.printing import brief, note, safe, say, say_json
from sagacity.cli.times import clock
from sagacity.inspection import TraceNode
from sagacity.inspection.inspector import TRACE_LIMIT

_DEEPEST = 20
_DATA_CHARACTERS = 120
_COLOURS = {"rejected": "yellow", "dead": "red", "pending": "cyan", "discarded": "red"}


def trace(
    correlation_id: Annotated[str, typer.Argument(callback=checked, metavar="CORRELATION_ID")],
    store: options.Store = None,
    limit: Annotated[
        int, typer.Option(min=1, max=10**9, metavar="N", help="The most events to read.")
    ] = TRACE_LIMIT,
    output: options.Output = Format.TABLE,
) -> None:
    """Show what a correlation id led to, as a tree of causes."""
    with options.inspecting(store) as inspector:
        found = inspector.trace(correlation_id, limit=limit)
    if not found.nodes:
        raise Failure(f"nothing has the correlation id {correlation_id!r}")
    if output is Format.JSON:
        for node in found.nodes:
            say_json(node)
    else:
        start = min(node.at for node in found.nodes)
        say(f"{correlation_id}, from {clock(start)} UTC")
        for node, guide in zip(found.nodes, _guides(found.nodes), strict=True):
            colour = None if os.environ.get("NO_COLOR") else _COLOURS.get(node.status)
            text = safe(_describe(node))
            if node.is_compensation and node.kind == "command":
                text += "  COMPENSATION"
            if node.edit:
                text += f"  {node.edit.upper()}"
            if node.metadata != ({} if node.parent is None else found.nodes[node.parent].metadata):
                text += safe(f"  [{brief(node.metadata)}]")
            elapsed = f"+{(node.at - start).total_seconds():.3f}s"
            typer.echo(f"{elapsed:>10}  {guide}{typer.style(text, colour) if colour else text}")
    for edit in found.edits:
        what = f"was {edit.kind} at {clock(edit.at)} UTC" if edit.at else "has expired"
        note(f"{edit.domain}/{edit.root} {what}{f': {edit.reason}' if edit.reason else ''}")
    if found.truncated:
        note(f"The trace is cut short at {limit:,} events or commands; raise --limit for more.")


def _guides(nodes: list[TraceNode]) -> Iterator[str]:
    """Yield the tree lines to draw at the left of each node.

    In a deep tree, the outer levels are replaced by their number, as in `[20 deep]`.
    """
    last_child = {node.parent: node.index for node in nodes}
    rails: list[str] = []
    for node in nodes:
        if node.parent is None:
            yield ""
            continue
        is_last = last_child[node.parent] == node.index
        del rails[node.depth - 1 :]
        hidden = len(rails) // _DEEPEST * _DEEPEST
        skipped = f"[{hidden} deep] " if hidden else ""
        yield skipped + "".join(rails[hidden:]) + ("└ " if is_last else "├ ")
        rails.append("  " if is_last else "│ ")


def _describe(node: TraceNode) -> str:
    where = f"{node.domain}/{node.root}" if node.root else node.domain
    if node.kind == "verdict":
        return f"dead letter {node.letter_id} of {where} {node.status.upper()}, after {node.reason}"
    data = brief(node.data)
    if len(data) > _DATA_CHARACTERS:
        data = f"{data[:_DATA_CHARACTERS]}…"
    if node.sequence is not None:
        return f"{node.kind} {node.type} {where}#{node.sequence}  {data}".rstrip()
    if node.kind == "compensation":
        text = f"compensation for {node.data.get('rejected_command')} → {where}"
    elif node.kind == "delivery":
        text = f"delivery of {node.type} → {where}"
    else:
        issuer = f" from {node.issuer}" if node.issuer else ""
        group = f" in group {node.group}" if node.group else ""
        text = f"{node.kind} {node.type} → {where}{issuer}{group}  {data}".rstrip()
    endings = {
        "rejected": f"  REFUSED ({node.code}): {node.reason}",
        "dropped": "  DROPPED with its group",
        "dead": f"  DEAD LETTER {node.letter_id}: {node.reason}",
        "pending": f"  PENDING: {node.reason}",
    }
    return text + endings.get(node.status, "")
