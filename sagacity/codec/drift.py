"""Detects changes to a type that data stored under an older description would not fit."""

from sagacity.codec.nodes import Description, Node
from sagacity.codec.records import Record


def drift(old: Description, node: Node, outer: tuple[Node, ...] = ()) -> str | None:
    """Return the path of an incompatible change from `old` to `node`, or None if there is none.

    Such a change removes a field, changes its type, or adds a field with no default. An empty path
    means that the type itself has changed.
    """
    old, new = _as_base(old), _as_base(node.describe(outer))
    if old == new or node in outer:
        return None
    kind, outer = old[0] if isinstance(old, list) else old, (*outer, node)
    if kind == "union":
        return next(
            (p for *_, each in old[1] if (p := drift(each, node, outer[:-1])) is not None), None
        )
    if new[0] == "union":
        return None if any(drift(old, each, outer) is None for each in node.parts) else ""
    if isinstance(old, str) or kind != new[0]:
        return ""
    if isinstance(node, Record):
        before = dict(old[-1])
        for name in before.keys() | node.fields.keys():
            field = node.fields.get(name)
            if field is None or (
                name not in before and field.default is None and node.needs(field)
            ):
                return f".{name}"
            if name in before and (path := drift(before[name], field.node, outer)) is not None:
                return f".{name}{path}"
        return None
    if kind in ("enum", "flag"):
        return None if dict(old[2]).keys() <= dict(new[2]).keys() else ""
    if kind == "json":
        return None
    if kind == "literal":
        return None if {*old[2]} <= {*new[2]} else ""
    parts = old[1] if kind == "fixed" else old[1:]
    fits = len(parts) == len(node.parts) and all(
        drift(*pair, outer) is None for pair in zip(parts, node.parts, strict=True)
    )
    return None if fits else ""


def _as_base(description: Description) -> Description:
    """Describe a subclass of a scalar type as that type, which has the same data."""
    return description[2] if description[0] == "subclass" else description
