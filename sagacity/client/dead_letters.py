"""Lists, replays and discards dead letters."""

import builtins
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack, overload

from sagacity.actors.dead_letters import DeadLetterQueue, DiscardLetter, ReplayLetter, Resolution
from sagacity.client.reader import Reader
from sagacity.codec.packing import readable
from sagacity.components.registry import Registry
from sagacity.engine.callers.futures import Future
from sagacity.errors import CommandIdConflict
from sagacity.host.host import Host
from sagacity.journal.records import readable_message
from sagacity.journal.reports import LetterFilter, ListedLetter
from sagacity.limits import optional_id
from sagacity.metadata import unpacked
from sagacity.model import ASK, Address, DeadLetter, Id, Seconds, to_datetime, to_micros

_PAGE = 200


class Filters(TypedDict, total=False):
    """The keyword arguments that select dead letters. A letter must match all that are given."""

    domain: str | None
    component: str | None
    root: Id | None
    correlation_id: Id | None
    before: datetime | None
    """Selects the letters that last failed before this time."""
    error: str | None
    group: str | None
    """The id of a group, as `sagacity dlq groups` and the console show it."""
    ids: Collection[str] | None
    """Selects only the letters with these ids, such as a list that a person has reviewed."""


class _Options(Filters, total=False):
    """The filters and the `timeout`, which the methods of `DeadLetters` all take."""

    timeout: Seconds | None


def letter_filter(
    reader: Reader, id: str | None, filters: Filters
) -> tuple[LetterFilter, int | None]:
    """Check a caller's filters, and convert them to the journal's form.

    Return a `LetterFilter`, and the `before` filter in microseconds. The `ids` filter is left for
    the caller to apply.
    """
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"{min(unknown)} is not a filter: id, {', '.join(Filters.__annotations__)}")
    if isinstance(filters.get("ids"), str):
        raise TypeError("ids= takes a collection of ids; for one, use id=")
    for name, text in {"id": id, **filters}.items():
        if name not in ("before", "ids", "correlation_id", "root") and not isinstance(
            text, str | None
        ):
            raise TypeError(f"{name}= takes a str, not a {type(text).__name__}")
    stored = reader.registry.stored_name
    domain, component = filters.get("domain"), filters.get("component")
    correlation_id = optional_id(filters.get("correlation_id"), "correlation_id=")
    root, before = optional_id(filters.get("root"), "root="), filters.get("before")
    filter = LetterFilter(
        id=id,
        domain=domain and stored(domain),
        component=component and stored(component),
        correlation_id=correlation_id,
        error=filters.get("error"),
        root=root,
        group_id=filters.get("group"),
    )
    return filter, to_micros(before) if before else None


def letter_rows(
    reader: Reader, id: str | None, filters: Filters, after: str = ""
) -> Iterator[ListedLetter]:
    """Yield the matching letters, oldest first, reading a page at a time."""
    (filter, until), ids = letter_filter(reader, id, filters), filters.get("ids")
    wanted = sorted(set(ids or ()))
    groups = [tuple(wanted[at : at + _PAGE]) for at in range(0, len(wanted), _PAGE)]
    for some in [None] if ids is None else groups:
        while True:
            with reader.reports() as reports:
                page = reports.letters(filter, some, until, after, _PAGE)
                for row in page:
                    # A letter with no key blocks a whole projector, so the events that the
                    # projector has yet to read wait behind it too.
                    if row.holds and not row.key:
                        row.waiting += reader.lag(reports, row.component)
            yield from page
            if len(page) < _PAGE:
                break
            after = page[-1].id


def letter_fields(row: ListedLetter, registry: Registry) -> dict[str, Any]:
    """Return the fields of a `DeadLetter`, except its payload, from a stored row."""
    as_stored = "id", "root", "correlation_id", "error", "traceback", "attempts", "waiting"
    return {name: getattr(row, name) for name in as_stored} | {
        "metadata": unpacked(readable_message(row.component, row.key, row.body).metadata),
        "domain": registry.public_name(row.domain),
        "component": registry.public_name(row.component),
        "event_type": row.type,
        "first_failed": to_datetime(row.first_failed),
        "last_failed": to_datetime(row.last_failed),
    }


class DeadLetters:
    """A runtime's dead letters: messages that have used up their attempts."""

    def __init__(self, host: Host, reader: Reader) -> None:
        self._host, self._reader = host, reader

    @overload
    def list(
        self, id: str | None = None, *, block: Literal[True] = True, **options: Unpack[_Options]
    ) -> builtins.list[DeadLetter]: ...
    @overload
    def list(
        self, id: str | None = None, *, block: Literal[False], **options: Unpack[_Options]
    ) -> Future[builtins.list[DeadLetter]]: ...
    def list(
        self,
        id: str | None = None,
        *,
        block: bool = True,
        timeout: Seconds | None = None,
        **filters: Unpack[Filters],
    ) -> Any:
        """Return the letters that match every filter, oldest first."""
        return self._host.perform(lambda: [*self.scan(id, **filters)], block, timeout)

    def scan(
        self, id: str | None = None, *, after: str = "", **filters: Unpack[Filters]
    ) -> Iterator[DeadLetter]:
        """Iterate lazily over the matching letters, oldest first, starting after the id `after`."""
        return map(self._letter, letter_rows(self._reader, id, filters, after))

    @overload
    def replay(
        self, id: str | None = None, *, block: Literal[True] = True, **options: Unpack[_Options]
    ) -> int: ...
    @overload
    def replay(
        self, id: str | None = None, *, block: Literal[False], **options: Unpack[_Options]
    ) -> Future[int]: ...
    def replay(
        self,
        id: str | None = None,
        *,
        block: bool = True,
        timeout: Seconds | None = None,
        **filters: Unpack[Filters],
    ) -> Any:
        """Deliver the matching letters again, with fresh attempts. Return how many there were."""
        return self._host.perform(lambda: self._resolve(ReplayLetter, id, filters), block, timeout)

    @overload
    def discard(
        self, id: str | None = None, *, block: Literal[True] = True, **options: Unpack[_Options]
    ) -> int: ...
    @overload
    def discard(
        self, id: str | None = None, *, block: Literal[False], **options: Unpack[_Options]
    ) -> Future[int]: ...
    def discard(
        self,
        id: str | None = None,
        *,
        block: bool = True,
        timeout: Seconds | None = None,
        **filters: Unpack[Filters],
    ) -> Any:
        """Give up on the matching letters, and return how many there were.

        If a saga sent a discarded command, the saga is told that the command was rejected.
        """
        if id is None and all(value is None for value in filters.values()):
            raise TypeError(
                "discard needs an id or a filter; for all, pass before=datetime.now(UTC)"
            )
        return self._host.perform(lambda: self._resolve(DiscardLetter, id, filters), block, timeout)

    def _letter(self, row: ListedLetter) -> DeadLetter:
        registry = self._reader.registry
        message = readable_message(row.component, row.key, row.body)
        try:
            payload = registry.get(row.component).decode(message)
        except Exception:  # The user's validators may raise any exception.
            payload = readable(message.payload)
        return DeadLetter(**letter_fields(row, registry), payload=payload)

    def _resolve(self, kind: type[Resolution], id: str | None, filters: Filters) -> int:
        """Send a replay or discard command for each matching letter. Return how many succeed."""
        queue = self._reader.registry.of(DeadLetterQueue)

        def send(correlation_id: str, domain: str, command: Resolution) -> Any:
            encoded = queue.encode(command)
            return self._host.submit(
                queue,
                Address(queue.stored, domain),
                ASK,
                encoded,
                block=False,
                command_id=command.letter_id,
                correlation_id=correlation_id,
            )

        # List every letter before sending any command. A replay that fails again makes a new
        # letter, which this call must not pick up.
        listed, count = [], 0
        for row in letter_rows(self._reader, id, filters):
            command = kind(row.id, row.component, row.root, row.message_id, row.type, row.error)
            listed.append((row.correlation_id, row.domain, command))
        for start in range(0, len(listed), _PAGE):
            page = listed[start : start + _PAGE]
            answers = [send(correlation, domain, command) for correlation, domain, command in page]
            for answer in answers:
                try:
                    answer.get()
                except CommandIdConflict:
                    continue  # Another caller has just made the opposite decision on this letter.
                count += 1
        return count
