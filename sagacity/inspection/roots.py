"""Queries about one root apart from its events: its state, its refused commands and its edits."""

import threading
from collections.abc import Iterable, Iterator, Sequence

from sagacity.client.reader import Reader
from sagacity.codec.packing import readable
from sagacity.components.letters import summarize
from sagacity.components.protocols import Behavior, Identity, Setup
from sagacity.components.state import Evolver
from sagacity.errors import StoreUnavailable
from sagacity.inspection.plain import data_of, plain
from sagacity.inspection.readability import reading_registry
from sagacity.inspection.views import EditView, RefusalView, StateView
from sagacity.journal.records import ERASED, EXPIRED
from sagacity.journal.reports import EventFilter, Reports
from sagacity.metadata import unpacked
from sagacity.model import NEVER, Address, to_datetime
from sagacity.workflows.scheduling.cron import CronBehavior
from sagacity.workflows.scheduling.cron_state import CronState, Scheduled

WITH_STATE = "aggregate", "process manager"
"""The kinds of component whose state is the application's own."""
_PAGE = 200


class States:
    """Rebuilds roots' states with a runtime's components, or with others that it was not given.

    Opening a runtime with those others would register them in the store, which a reader must not.
    """

    def __init__(self, components: Iterable[object]) -> None:
        self._registry = reading_registry(components)
        self._lock = threading.Lock()

    def read(self, reader: Reader, address: Address) -> StateView | None:
        """Return a root's state, or None without the code of its aggregate or process manager."""
        with self._lock:
            try:
                behavior = self._behavior(reader, address.component)
                if behavior is None or behavior.kind not in WITH_STATE:
                    return None
                fields = dict(vars(reader.state(behavior, address.key)))
                del fields["root"]
                return StateView(fields.pop("next_sequence"), plain(fields))
            except StoreUnavailable:
                raise
            except Exception as error:  # The application's code may raise any exception.
                return StateView(0, None, summarize(error))

    def _behavior(self, reader: Reader, component: str) -> Behavior | None:
        if component in reader.registry.by_stored:
            return reader.registry.by_stored[component]
        with reader.reports() as reports:
            self._registry.adopt_names(reports.session)
            if component in self._registry.by_stored:
                self._registry.adopt_shapes(reports.session)
        return self._registry.by_stored.get(component)


def schedule(reader: Reader, cron: str) -> Scheduled | None:
    """Return the schedule that a cron has last recorded, with no need for the cron's code."""
    behavior = Behavior(None, Identity(cron), Setup())
    behavior.evolver = Evolver(CronState)
    state: CronState = reader.state(behavior, CronBehavior.key)
    return state.schedules[-1] if state.schedules else None


def refusals(
    reader: Reader, address: Address, before: tuple[int, str] | None
) -> Iterator[RefusalView]:
    """Yield the commands that a root has refused, newest first, from before a (time, id)."""
    while True:
        with reader.reports() as reports:
            page = reports.refusals(address, before, _PAGE)
        for each in page:
            yield RefusalView(
                id=each.id,
                type=each.type,
                data=data_of(each.payload),
                code=each.code,
                reason=each.reason,
                at=to_datetime(each.at),
                correlation_id=each.correlation_id,
                issuer=each.issuer,
                metadata=unpacked(each.metadata),
            )
        if len(page) < _PAGE:
            return
        before = page[-1].at, page[-1].id


def edits(reader: Reader, addresses: Sequence[Address]) -> list[EditView]:
    """Return the latest erasure, expiry or rewrite of each of these streams that has had one."""
    with reader.reports() as reports:
        return [*_edits(reports, reader, addresses)] if addresses else []


def _edits(reports: Reports, reader: Reader, addresses: Sequence[Address]) -> Iterator[EditView]:
    for row in sorted(
        reports.session.editions(addresses), key=lambda row: (row.component, row.key)
    ):
        domain = reader.registry.public_name(row.component)
        if row.edition == EXPIRED:
            yield EditView(domain, row.key, "expired", None, None)
            continue
        # The latest audit event has the lowest sequence. A run that continued as new has none.
        for audit in reports.stream(EventFilter(row.component, row.key), -NEVER, 0):
            at, reason = to_datetime(audit.at), readable(audit.payload).get("reason")
            is_erased = row.edition == ERASED
            yield EditView(domain, row.key, "erased" if is_erased else "rewritten", at, reason)
