"""Finding everything that has a given id, for the console's search box."""

from collections.abc import Iterator
from contextlib import suppress

from sagacity.client.dead_letters import letter_rows
from sagacity.client.reader import Reader
from sagacity.inspection.letters import resolution
from sagacity.inspection.traces import trace
from sagacity.inspection.views import Match
from sagacity.journal.reports import EventFilter
from sagacity.limits import checked_id
from sagacity.model import Address


def matches(reader: Reader, text: str) -> list[Match]:
    """Look the text up as an id and as `domain/root`, with and without its surrounding spaces."""
    with reader.reports() as reports:
        components = reports.session.components()
    names, found = {row.stored_name for row in components}, list[Match]()
    for typed in dict.fromkeys((text, text.strip())):
        if _is_id(typed):
            found += _of_id(reader, typed)
        roots = [(name, typed) for name in names]
        roots += [
            (row.stored_name, typed.removeprefix(f"{row.name}/"))
            for row in components
            if typed.startswith(f"{row.name}/")
        ]
        with reader.reports() as reports:
            for name, root in sorted(roots):
                if _is_id(root) and (
                    reports.stream(EventFilter(name, root), -(2**62))
                    or reports.refusals(Address(name, root), None, 1)
                ):
                    is_run = reports.statuses(root, name, None, 1)
                    domain = reader.registry.public_name(name)
                    found.append(Match("run" if is_run else "stream", root, domain))
    return list(dict.fromkeys(found))


def _is_id(text: str) -> bool:
    with suppress(ValueError):
        return bool(checked_id(text, "it"))
    return False


def _of_id(reader: Reader, id: str) -> Iterator[Match]:
    if trace(reader, id, 1).nodes:
        yield Match("correlation", id)
    if any(letter_rows(reader, id, {})) or resolution(reader, id):
        yield Match("dead letter", id)
    if any(letter_rows(reader, None, {"group": id})):
        yield Match("group", id)
