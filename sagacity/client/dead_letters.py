"""Listing, replaying and discarding dead letters."""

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
from sagacity.model import ASK, DeadLetter, Id, Seconds, to_datetime, to_micros

_PAGE = 200


class Filters(TypedDict, total=False):
    domain: str | None
    component: str | None
    root: Id | None
    correlation_id: Id | None
    before: datetime | None
    """Letters that last failed before this time."""
    error: str | None
    group: str | None
    """The id of a group, as `sagacity dlq groups` and the console show it."""
    ids: Collection[str] | None
    """Just these letters, such as those that a person has reviewed."""


class _Options(Filters, total=False):
    timeout: Seconds | None


def letter_filter(
    reader: Reader, id: str | None, filters: Filters
) -> tuple[LetterFilter, int | None]:
    """With the time before which they must have failed. It leaves out `ids`."""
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
    names = domain and stored(domain), component and stored(component)
    correlation_id = optional_id(filters.get("correlation_id"), "correlation_id=")
    root, before = optional_id(filters.get("root"), "root="), filters.get("before")
    filter = LetterFilter(
        id, *names, correlation_id, filters.get("error"), root, filters.get("group")
    )
    return filter, to_micros(before) if before else None


def letter_rows(
    reader: Reader, id: str | None, filters: Filters, after: str = ""
) -> Iterator[ListedLetter]:
    """The matching letters, oldest first."""
    (filter, until), ids = letter_filter(reader, id, filters), filters.get("ids")
    wanted = sorted(set(ids or ()))
    groups = [tuple(wanted[at : at + _PAGE]) for at in range(0, len(wanted), _PAGE)]
    for some in [None] if ids is None else groups:
        while True:
            with reader.reports() as reports:
                page = reports.letters(filter, some, until, after, _PAGE)
                for row in page:
                    if row.holds and not row.key:  # It holds a whole projector.
                        row.waiting += reader.lag(reports, row.component)
            yield from page
            if len(page) < _PAGE:
                break
            after = page[-1].id


def letter_fields(row: ListedLetter, registry: Registry) -> dict[str, Any]:
    """What people are shown of a letter, besides its payload."""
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
        """The letters that match every filter, oldest first."""
        return self._host.perform(lambda: [*self.scan(id, **filters)], block, timeout)

    def scan(
        self, id: str | None = None, *, after: str = "", **filters: Unpack[Filters]
    ) -> Iterator[DeadLetter]:
        """As `list`, but lazily, and from the letter after the id `after`."""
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
        """Deliver the matching letters again, with fresh attempts. Gives their number."""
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
        """Give up on the matching letters. A saga's command comes back to it as refused."""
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
        except Exception:  # A validator may raise anything.
            payload = readable(message.payload)
        return DeadLetter(**letter_fields(row, registry), payload=payload)

    def _resolve(self, kind: type[Resolution], id: str | None, filters: Filters) -> int:
        queue = self._reader.registry.of(DeadLetterQueue)

        def send(correlation_id: str, domain: str, command: Resolution) -> Any:
            ids = command.letter_id, correlation_id
            return self._host.submit(queue, domain, ASK, queue.encode(command), False, None, *ids)

        # All are listed first: a replay that fails again is a new letter, and not for this call.
        listed, count = [], 0
        for row in letter_rows(self._reader, id, filters):
            command = kind(row.id, row.component, row.root, row.message_id, row.type, row.error)
            listed.append((row.correlation_id, row.domain, command))
        for start in range(0, len(listed), _PAGE):
            for answer in [send(*each) for each in listed[start : start + _PAGE]]:
                try:
                    answer.get()
                except CommandIdConflict:
                    continue  # Someone else has just resolved it the other way.
                count += 1
        return count
