"""Failing the commands that the dispatcher cannot answer, in a long outage or at shutdown."""

from collections.abc import Callable
from typing import Any

from sagacity.engine.batch import Batch
from sagacity.engine.callers.futures import Future
from sagacity.engine.lanes.mailbox import Mailbox
from sagacity.engine.lone_commands import LoneCommands


def fail(
    error: Exception,
    spares: Callable[[Future[Any]], bool],
    batch: Batch | None,
    lone: LoneCommands,
    mailbox: Mailbox,
) -> None:
    """Fail the futures of callers' commands with `error`. `batch` is the batch under way, if any.

    A command that may have been stored fails with `OutcomeUnknown` instead. A future for which
    `spares` returns True keeps waiting, unless its message is in `batch`. Messages that were
    waiting for room in the mailbox do not fail, but take the room that this frees.
    """
    for entries in batch.requests.values() if batch else ():
        for entry in entries:
            entry.reply.fail(entry.reply.unknown(str(error)))
    for command in lone.running():
        if not spares(reply := command.entry.reply):
            reply.fail(reply.unknown(str(error)))
    for entry in [*mailbox.groups.entries]:
        if not (spares(reply := entry.reply) or reply.withdraw):
            is_running = batch is not None and any(entry is each for each in batch.groups)
            reply.fail(reply.unknown(str(error)) if is_running or reply.in_doubt else error)
    taken = mailbox.take_all()
    spared = {at: [e for e in entries if spares(e.reply)] for at, entries in taken.items()}
    mailbox.restore({at: some for at, some in spared.items() if some}, first=True)
    for reply in (e.reply for entries in taken.values() for e in entries if not spares(e.reply)):
        reply.fail(reply.unknown(str(error)) if reply.in_doubt else error)
    mailbox.admit_waiting()
