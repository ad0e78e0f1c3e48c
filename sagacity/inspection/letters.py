"""Dead letters as views."""

from sagacity.client.dead_letters import letter_fields
from sagacity.client.reader import Reader
from sagacity.inspection.plain import data_of
from sagacity.inspection.views import LetterGroup, LetterView
from sagacity.journal.records import readable_message
from sagacity.journal.reports import LetterFilter, ListedLetter
from sagacity.model import SECOND, to_datetime

QUEUES = "sagacity.dlq"
"""The domain of the audit record, whose roots are the other domains."""


def letter_view(reader: Reader, row: ListedLetter) -> LetterView:
    fields = letter_fields(row, reader.registry)
    age = max(reader.now() - row.first_failed, 0) / SECOND
    payload = data_of(readable_message(row.component, row.key, row.body).payload)
    return LetterView(
        **fields, queue=f"{QUEUES}.{fields['domain']}", age_seconds=age, payload=payload
    )


def letter_groups(reader: Reader, domain: str | None, limit: int) -> list[LetterGroup]:
    public, stored = reader.registry.public_name, reader.registry.stored_name
    with reader.reports() as reports:
        rows = reports.letter_groups(LetterFilter(domain=domain and stored(domain)), limit)
    groups = []
    for row in rows:
        names = public(row.domain), public(row.component)
        times = to_datetime(row.first_failed), to_datetime(row.last_failed)
        groups.append(LetterGroup(*names, row.error, row.count, *times, row.oldest))
    return groups
