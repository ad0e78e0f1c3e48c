"""The pages about dead letters."""

from typing import Annotated

from fastapi import APIRouter, Request, Response

from sagacity.web.links import numbered_pager, pager
from sagacity.web.parameters import Field, Id, Offset, Store, may
from sagacity.web.rendering import SIZES, redirect, show

router = APIRouter(include_in_schema=False)


@router.get("/dead-letters")
def dead_letters(
    request: Request,
    store: Store,
    allowed: Annotated[set[str], may("dead-letters/replay", "dead-letters/discard")],
    domain: Field = None,
    component: Field = None,
    cursor: Offset = 0,
) -> Response:
    """Show the groups of dead letters."""
    size = SIZES.page
    groups = store.letter_groups(domain=domain, component=component, limit=size + 1, offset=cursor)
    return show(
        request,
        store,
        "dead_letters",
        groups=groups[:size],
        pager=numbered_pager(request, cursor, size, has_next=len(groups) > size),
        domain=domain,
        component=component,
        allowed=allowed,
    )


@router.get("/dead-letter-group")
def dead_letter_group(request: Request, store: Store, id: Id) -> Response:
    """Redirect to a group's oldest letter, or to the list of groups if the group is now empty."""
    for group in store.letter_groups(group=id):
        return redirect(request, "dead-letter", id=group.oldest_id)
    return redirect(request, "dead-letters", done="judged")


@router.get("/dead-letter")
def dead_letter(
    request: Request,
    store: Store,
    allowed: Annotated[set[str], may("dead-letter/replay", "dead-letter/discard")],
    id: Id,
    cursor: str | None = None,
) -> Response:
    """Show a dead letter, or the record of its replay or discard if it has been resolved."""
    if resolution := store.resolution(id):
        return show(request, store, "resolution", letter=resolution)
    letter = store.letter(id)
    page = store.letters(cursor=cursor, limit=SIZES.page, group=letter.group)
    needs_input = letter.operation is not None and not letter.operation.arguments
    return show(
        request,
        store,
        "dead_letter",
        letter=letter,
        input=store.run_input(letter.root, workflow=letter.domain) if needs_input else None,
        page=page,
        pager=pager(request, page.next),
        allowed=allowed,
    )
