"""Dead letters as views."""

from sagacity.engine.host import Host
from sagacity.engine.intake import readable_message
from sagacity.inspection.plain import data_of
from sagacity.inspection.views import LetterGroup, LetterView
from sagacity.journal.records import LetterRow
from sagacity.model import SECOND, to_datetime

QUEUES = "sagacity.dlq"
"""The domain of the audit record, whose roots are the other domains."""


def letter_view(host: Host, row: LetterRow, waiting: int) -> LetterView:
    domain = host.registry.public_name(row.domain)
    return LetterView(
        id=row.id,
        queue=f"{QUEUES}.{domain}",
        domain=domain,
        root=row.root,
        component=host.registry.public_name(row.component),
        event_type=row.type,
        correlation_id=row.correlation_id,
        error=row.error,
        traceback=row.traceback,
        attempts=row.attempts,
        first_failed=to_datetime(row.first_failed),
        last_failed=to_datetime(row.last_failed),
        age_seconds=max(host.store.now() - row.first_failed, 0) / SECOND,
        waiting=waiting,
        payload=data_of(readable_message(row.component, row.key, row.body).payload),
    )


def letter_groups(host: Host, domain: str | None, limit: int) -> list[LetterGroup]:
    public, stored = host.registry.public_name, host.registry.stored_name
    with host.store.read() as session:
        rows = session.letter_groups({"l.domain = ?": domain and stored(domain)}, limit)
    return [
        LetterGroup(public(of), public(by), error, count, to_datetime(first), to_datetime(last), id)
        for of, by, error, count, first, last, id in rows
    ]
