"""Sagacity's tables, as SQLAlchemy declares them."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()
"""Sagacity's tables, for the application's migrations."""


def _required(kind: Any, *names: str, primary_key: bool = False) -> list[sa.Column[Any]]:
    options: Any = {"nullable": False, "primary_key": primary_key, "autoincrement": False}
    return [sa.Column(name, kind, **options) for name in names]


sa.Table(
    "sagacity_outbox",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    *_required(sa.Text, "component", "key"),
    *_required(sa.LargeBinary, "body"),
    sqlite_autoincrement=True,  # Or a relay could delete a new row that has an old one's id.
)
sa.Table(
    "sagacity_marks",
    metadata,
    *_required(sa.Text, "component", primary_key=True),
    *_required(sa.BigInteger, "slot", primary_key=True),
    *_required(sa.BigInteger, "generation", "commits", "sequence", "recorded_at"),
    *_required(sa.Text, "source", "key"),
)
sa.Table(
    "sagacity_places",
    metadata,
    *_required(sa.Text, "projector", "source", "key", primary_key=True),
    *_required(sa.BigInteger, "next_sequence"),
)
sa.Table(
    "sagacity_steps",
    metadata,
    *_required(sa.Text, "id", primary_key=True),
    *_required(sa.Text, "workflow", "run"),
    sa.Column("result_type", sa.Text),
    sa.Column("result", sa.LargeBinary),
    sa.Index("sagacity_steps_by_run", "run"),
)
