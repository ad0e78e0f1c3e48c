"""`sagacity trace`: what a correlation id led to, as a tree."""

import os
from collections.abc import Iterator
from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import Failure, Format, checked
from sagacity.cli.printing import brief, note, safe, say, say_json
from sagacity.cli.times import clock
from sagacity.cli.trace_outline import Line, in_order, outline
from sagacity.inspection.inspector import TRACE_LIMIT

_DEEPEST = 20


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
        for line, guide in _walk(outline(found)):
            colour = None if os.environ.get("NO_COLOR") else line.colour
            text = safe(line.text + line.ending + _marks(line))
            elapsed = f"+{(line.node.at - start).total_seconds():.3f}s"
            typer.echo(f"{elapsed:>10}  {guide}{typer.style(text, colour) if colour else text}")
    for edit in found.edits:
        what = f"was {edit.kind} at {clock(edit.at)} UTC" if edit.at else "has expired"
        note(f"{edit.domain}/{edit.root} {what}{f': {edit.reason}' if edit.reason else ''}")
    if found.truncated:
        note(f"The trace is cut short at {limit:,} events or commands; raise --limit for more.")


def _walk(roots: list[Line]) -> Iterator[tuple[Line, str]]:
    """Yield the lines depth first, each with the branches to draw at its left.

    In a deep tree, the outer levels are replaced by their number, as in `[20 deep]`.
    """
    stack = [(line, 0, True) for line in reversed(roots)]
    rails: list[str] = []
    while stack:
        line, depth, is_last = stack.pop()
        children = in_order(line.children)
        stack += [(each, depth + 1, each is children[-1]) for each in reversed(children)]
        if depth == 0:
            yield line, ""
            continue
        del rails[depth - 1 :]
        hidden = len(rails) // _DEEPEST * _DEEPEST
        skipped = f"[{hidden} deep] " if hidden else ""
        yield line, skipped + "".join(rails[hidden:]) + ("└ " if is_last else "├ ")
        rails.append("  " if is_last else "│ ")


def _marks(line: Line) -> str:
    node, marks = line.node, ""
    if node.is_compensation and node.kind == "command":
        marks += "  COMPENSATION"
    if node.edit:
        marks += f"  {node.edit.upper()}"
    # A caller's message is drawn under its run, but inherits no metadata from the run.
    inherited = line.parent.node.metadata if line.parent else {}
    if node.metadata != inherited and (node.metadata or node.parent is not None):
        marks += f"  [{brief(node.metadata)}]"
    return marks
