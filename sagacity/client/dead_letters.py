"""Listing, replaying and discarding dead letters."""

import builtins
from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, Literal, TypedDict, Unpack, overload

from sagacity.actors.dead_letters import DeadLetterQueue, DiscardLetter, ReplayLetter, Resolution
from sagacity.client.refs import submit
from sagacity.codec.packing import readable
from sagacity.engine.futures import Future
from sagacity.engine.host import Host
from sagacity.engine.intake import readable_message
from sagacity.errors import CommandIdConflict, SagacityError
from sagacity.journal.reports import LetterFilter, ListedLetter, Reports
from sagacity.model import ASK, DeadLetter, to_datetime, to_micros

_PAGE = 200


class Filters(TypedDict, total=False):
    domain: str | None
    component: str | None
    correlation_id: str | None
    before: datetime | None
    """Letters that last failed before this time."""
    error: str | None
    ids: Collection[str] | None
    """Just these letters, such as those that a person has reviewed."""


def letter_rows(
    host: Host, id: str | None, filters: Filters, after: str = ""
) -> Iterator[ListedLetter]:
    """The matching letters, oldest first."""
    if unknown := filters.keys() - Filters.__annotations__.keys():
        raise TypeError(f"{min(unknown)} is not a filter: id, {', '.join(Filters.__annotations__)}")
    if isinstance(filters.get("ids"), str):
        raise TypeError("ids= takes a collection of ids; for one, use id=")
    for name, text in {"id": id, **filters}.items():
        if name not in ("before", "ids") and not isinstance(text, str | None):
            raise TypeError(f"{name}= takes a str, not a {type(text).__name__}")
    stored = host.registry.stored_name
    domain, component = filters.get("domain"), filters.get("component")
    before, ids = filters.get("before"), filters.get("ids")
    names = domain and stored(domain), component and stored(component)
    filter = LetterFilter(id, *names, filters.get("correlation_id"), filters.get("error"))
    until, wanted = to_micros(before) if before else None, sorted(set(ids or ()))
    groups = [tuple(wanted[at : at + _PAGE]) for at in range(0, len(wanted), _PAGE)]
    for some in [None] if ids is None else groups:
        while True:
            host.check()
            with host.store.read() as session:
                page = Reports(session).letters(filter, some, until, after, _PAGE)
            yield from page
            if len(page) < _PAGE:
                break
            after = page[-1].id


class DeadLetters:
    def __init__(self, host: Host) -> None:
        self._host = host

    @overload
    def list(
        self,
        id: str | None = None,
        *,
        block: Literal[True] = True,
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> builtins.list[DeadLetter]: ...
    @overload
    def list(
        self,
        id: str | None = None,
        *,
        block: Literal[False],
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> Future[builtins.list[DeadLetter]]: ...
    def list(
        self,
        id: str | None = None,
        *,
        block: bool = True,
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> Any:
        """The letters that match every filter, oldest first."""
        return self._host.perform(lambda: [*self.scan(id, **filters)], block, timeout)

    def scan(
        self, id: str | None = None, *, after: str = "", **filters: Unpack[Filters]
    ) -> Iterator[DeadLetter]:
        """As `list`, but lazily, and from the letter after the id `after`."""
        return map(self._letter, letter_rows(self._host, id, filters, after))

    @overload
    def replay(
        self,
        id: str | None = None,
        *,
        block: Literal[True] = True,
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> int: ...
    @overload
    def replay(
        self,
        id: str | None = None,
        *,
        block: Literal[False],
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> Future[int]: ...
    def replay(
        self,
        id: str | None = None,
        *,
        block: bool = True,
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> Any:
        """Deliver the matching letters again, with fresh attempts. Gives their number."""
        return self._host.perform(lambda: self._judge(ReplayLetter, id, filters), block, timeout)

    @overload
    def discard(
        self,
        id: str | None = None,
        *,
        block: Literal[True] = True,
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> int: ...
    @overload
    def discard(
        self,
        id: str | None = None,
        *,
        block: Literal[False],
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> Future[int]: ...
    def discard(
        self,
        id: str | None = None,
        *,
        block: bool = True,
        timeout: float | None = None,
        **filters: Unpack[Filters],
    ) -> Any:
        """Give up on the matching letters. A saga's command comes back to it as refused."""
        if id is None and all(value is None for value in filters.values()):
            raise TypeError(
                "discard needs an id or a filter; for all, pass before=datetime.now(UTC)"
            )
        return self._host.perform(lambda: self._judge(DiscardLetter, id, filters), block, timeout)

    def _letter(self, row: ListedLetter) -> DeadLetter:
        registry = self._host.registry
        message = readable_message(row.component, row.key, row.body)
        try:
            payload = registry.get(row.component).decode(message)
        except SagacityError:
            payload = readable(message.payload)
        return DeadLetter(
            id=row.id,
            domain=registry.public_name(row.domain),
            root=row.root,
            component=registry.public_name(row.component),
            event_type=row.type,
            correlation_id=row.correlation_id,
            error=row.error,
            traceback=row.traceback,
            attempts=row.attempts,
            first_failed=to_datetime(row.first_failed),
            last_failed=to_datetime(row.last_failed),
            payload=payload,
            waiting=row.waiting,
        )

    def _judge(self, kind: type[Resolution], id: str | None, filters: Filters) -> int:
        host = self._host
        queue = host.registry.of(DeadLetterQueue)

        def send(domain: str, correlation_id: str, verdict: Resolution) -> Any:
            encoded = queue.encode(verdict)
            return submit(
                host, queue, domain, ASK, encoded, False, None, verdict.letter_id, correlation_id
            )

        # All are listed first: a replay that fails again is a new letter, and not for this call.
        verdicts = iter(
            [
                (
                    r.domain,
                    r.correlation_id,
                    kind(r.id, r.component, r.root, r.message_id, r.type, r.error),
                )
                for r in letter_rows(host, id, filters)
            ]
        )
        count = 0
        while answers := [send(*each) for each in islice(verdicts, _PAGE)]:
            for answer in answers:
                try:
                    answer.get()
                except CommandIdConflict:
                    continue  # Someone else has just given it the other verdict.
                count += 1
        return count
