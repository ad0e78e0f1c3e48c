"""Removes the data of commands, with its copies, for erasure, rewriting and expiry alike."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from msgspec.structs import astuple, replace

from sagacity.codec.packing import pack, unpack_payload
from sagacity.errors import CorruptRecord
from sagacity.journal.maintenance.find_stream_data import Command, links_from, notices, rejections
from sagacity.journal.maintenance.removal import Removal
from sagacity.journal.records import QUEUES, REJECTED, REMOVED, LinkRow, Outcome
from sagacity.journal.sql import columns_of
from sagacity.journal.writes import Transaction
from sagacity.model import Address


def remove_commands(
    tx: Transaction,
    streams: Collection[Address],
    commands: Sequence[Command],
    *,
    deletes: bool,
    spares: Callable[[Outcome], bool] = lambda _: False,
) -> None:
    """Remove the data of commands that were sent to these streams or caused by them.

    Its copies go too: in the notices of refusals, and in the audit of resolved dead letters. With
    `deletes`, a command to one of the streams is deleted altogether, unless it is one that `spares`
    picks. Every other command keeps a bare outcome, by which a repeat is still recognised.
    """
    session, removal = tx.session, Removal(tx)
    outcomes = session.final_outcomes([each.name for each in commands]) if commands else []
    if refused := [each for each in outcomes if each.status == REJECTED and each.issuer]:
        removal.delete_at(notices(session, refused))
        outcomes += rejections(session, refused)
    outcomes += _empty_resolutions(tx, streams, [*commands, *outcomes])
    kept, detached, deleted = (list[Outcome]() for _ in range(3))
    for each in outcomes:
        emptied = replace(each, payload=REMOVED, reason=None, refusal=None, metadata=None)
        if not deletes or (each.component, each.key) not in streams:
            kept.append(emptied)
        else:
            (detached if spares(each) else deleted).append(emptied)
    removal.replace_outcomes(kept)
    removal.detach_outcomes(detached)
    removal.delete_outcomes(deleted)


def _empty_resolutions(
    tx: Transaction, streams: Collection[Address], commands: Sequence[Command | Outcome]
) -> list[Outcome]:
    """Blank the error in the audit events of the resolved dead letters of streams and of commands.

    Return the outcomes of the commands that made those events, which must be emptied too.
    """
    wanted = {("/".join(each), each.component) for each in streams}
    wanted |= {(each.id, each.component) for each in commands}
    links = links_from(tx.session, {origin for origin, _ in wanted})
    links = [
        each for each in links if each.component == QUEUES and (each.origin, each.key) in wanted
    ]
    if not links:
        return []
    tx.delete("links", columns_of(LinkRow), [*map(astuple, links)])
    resolutions = tx.session.final_outcomes([*{(each.id, QUEUES, each.key) for each in links}])
    blanked = []
    for row in tx.session.events_of(resolutions):
        with suppress(CorruptRecord):
            shape, data = unpack_payload(row.payload)
            blanked.append(replace(row, payload=pack((shape, data | {"error": ""}))))
    Removal(tx).replace_events(blanked)
    return resolutions
