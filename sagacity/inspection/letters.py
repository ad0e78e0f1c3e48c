"""Queries about dead letters: single letters, their groups, and their replays and discards."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from sagacity.client.dead_letters import Filters, letter_fields, letter_filter, letter_rows
from sagacity.client.reader import Reader
from sagacity.inspection.operations import news_in, read_operations
from sagacity.inspection.plain import data_of
from sagacity.inspection.views import LetterGroup, LetterView, ResolutionView, StepView
from sagacity.journal.causes import FailedOperation, cause_of, operation_of
from sagacity.journal.error_sites import decode_site
from sagacity.journal.records import QUEUES, EventRow, LetterRow, readable_message
from sagacity.journal.reports import LetterCount
from sagacity.model import COMMANDS, EVENT, REJECTION, SECOND, SIGNAL, TIMER, Address, to_datetime

_BATCH = 64
"""How many letters have their operations read together."""
_DISCARD_BY_SIGNAL = {
    "FailedStep": "The step counts as failed, and is not tried again. Its run is undone, unless "
    "its body catches the failure.",
    "FailedCompensation": "The compensation is never run, so the step's effect stays until you "
    "reverse it by hand. If the run's body is waiting for it, the step now fails there.",
    "LateSuccess": "Nothing runs. The effect of the late step stays until you reverse it by hand.",
    "LateError": "Nothing runs. Any effect of the late step stays until you reverse it by hand.",
    "StillRunning": "Nothing runs. The run stays COMPENSATION_FAILED until the attempt ends.",
    "FailedCleanUp": "Nothing runs. The clean-up that failed is left for you to do by hand.",
    "Attempt": "The step or the compensation is not run, and counts as refused.",
}
_DISCARD_BY_KIND = {
    EVENT: "Nothing runs. The event is never handled here, and those behind it go on.",
    REJECTION: "Nothing runs. The refusal is dropped, so its command is never compensated.",
    TIMER: "Nothing runs. The timer is dropped.",
}


def _if_discarded(row: LetterRow, kinds: Mapping[str, str]) -> str:
    """Describe, for an operator, what discarding a dead letter would do."""
    kind = readable_message(row.component, row.key, row.body).kind
    if kind == SIGNAL and row.type in _DISCARD_BY_SIGNAL:
        return _DISCARD_BY_SIGNAL[row.type]
    is_start = kind in COMMANDS and row.type not in ("RunMessage", "CancelRun")
    if kinds.get(row.component) == "workflow" and kind != REJECTION and not is_start:
        if row.holds:
            return "Its run is cancelled, and what it has done is undone."
        return "Nothing runs. The message is dropped unread."
    if kind in COMMANDS:
        return (
            "The command is refused, and never takes effect. If a saga or a run has sent it, "
            "that one hears of the refusal and compensates."
        )
    return _DISCARD_BY_KIND.get(kind, "Nothing runs. The message is dropped.")


def _kinds(reader: Reader) -> dict[str, str]:
    """Return the kind of each component, by its stored name."""
    with reader.reports() as reports:
        return {row.stored_name: row.kind for row in reports.session.components()}


def letter_views(
    reader: Reader,
    id: str | None,
    filters: Filters,
    after: str = "",
    steps: Iterable[StepView] | None = None,
) -> Iterator[LetterView]:
    """Yield the letters that match. If all are of one run, `steps` may give its operations."""
    kinds, rows = _kinds(reader), letter_rows(reader, id, filters, after)
    known = None if steps is None else _by_operation(steps)
    while batch := [(row, _operation(row)) for row in islice(rows, _BATCH)]:
        found = {} if known is not None else _read_operations(reader, batch)
        for row, operation in batch:
            fields = letter_fields(row, reader.registry)
            of_run = found.get(Address(row.component, row.key), known) or {}
            site = decode_site(row.site)
            yield LetterView(
                **fields,
                frames=site.frames if site else (),
                queue=f"{QUEUES}.{fields['domain']}",
                age_seconds=max(reader.now() - row.first_failed, 0) / SECOND,
                payload=data_of(readable_message(row.component, row.key, row.body).payload),
                holds=bool(row.holds),
                group=row.group_id,
                if_discarded=_if_discarded(row, kinds),
                operation=of_run.get(operation) if operation else None,
            )


def _operation(row: LetterRow) -> FailedOperation | None:
    """Return the operation that a letter is about, or whose end the run failed to take in."""
    if news := news_in(readable_message(row.component, row.key, row.body)):
        return FailedOperation(news["step"], "action")
    return operation_of(row)


def _by_operation(steps: Iterable[StepView]) -> dict[FailedOperation, StepView]:
    return {FailedOperation(each.name, each.phase): each for each in steps}


def _read_operations(
    reader: Reader, letters: Sequence[tuple[LetterRow, FailedOperation | None]]
) -> dict[Address, dict[FailedOperation, StepView]]:
    """Read the operations that some letters are about, with one query for each run."""
    by_run = defaultdict(list)
    for row, operation in letters:
        if operation is not None:
            message = readable_message(row.component, row.key, row.body)
            by_run[Address(row.component, row.key)].append((operation.key, message))
    found = {}
    for run, wanted in by_run.items():
        operations = read_operations(reader, run, {key for key, _ in wanted})
        for _, message in wanted:
            operations.hear(message)
        found[run] = _by_operation(operations.views(reader.now()))
    return found


def letter_groups(reader: Reader, filters: Filters, start: int, stop: int) -> list[LetterGroup]:
    """Group the matching letters by cause, largest first, and return the slice `start:stop`."""
    public, kinds = reader.registry.public_name, _kinds(reader)
    groups: dict[str, list[LetterCount]] = defaultdict(list)
    with reader.reports() as reports:
        for count in reports.letters_by_group(*letter_filter(reader, None, filters)):
            groups[count.group_id].append(count)
    ordered = sorted(groups.values(), key=lambda counts: -sum(each.count for each in counts))
    found = []
    for counts in ordered[start:stop]:
        # Read the oldest letter of each message type in the group. Skip the group if all of those
        # have been replayed or discarded since they were counted.
        if samples := list(letter_rows(reader, None, {"ids": [each.oldest for each in counts]})):
            oldest = samples[0]
            (error_type, location), operation = cause_of(oldest), operation_of(oldest)
            group = LetterGroup(
                id=oldest.group_id,
                domain=public(oldest.domain),
                component=public(oldest.component),
                error_type=error_type,
                place=location,
                step=operation.name if operation else None,
                phase=operation.phase if operation else None,
                error=oldest.error,
                count=sum(each.count for each in counts),
                first_failed=to_datetime(min(each.first_failed for each in counts)),
                last_failed=to_datetime(max(each.last_failed for each in counts)),
                oldest_id=oldest.id,
                if_discarded=[*dict.fromkeys(_if_discarded(each, kinds) for each in samples)],
            )
            found.append(group)
    return found


def resolution(reader: Reader, id: str) -> ResolutionView | None:
    """Return the record of a dead letter's replay or discard, or None if there is none.

    A replay or discard is a command to the queue of the letter's domain, and its command id is the
    letter's id. The domain is not known here, so every domain's queue is tried.
    """
    names = [(id, QUEUES, domain) for domain in _kinds(reader)]
    with reader.reports() as reports:
        rows = reports.session.events_of(reports.session.final_outcomes(names))
    return next(resolution_views(reader, rows), None)


def resolution_views(reader: Reader, rows: list[EventRow]) -> Iterator[ResolutionView]:
    for row in rows:
        if "letter_id" in (data := data_of(row.payload)):
            yield ResolutionView(
                data["letter_id"],
                "replayed" if row.type == "LetterReplayed" else "discarded",
                to_datetime(row.at),
                reader.registry.public_name(row.key),
                data["root"],
                data["message_id"],
                data["message_type"],
                data["error"],
                row.correlation_id,
            )
