"""The application's table, and the components that write to it through SQLAlchemy.

They are apart from the domain, so that a timed command with `--app` does not import SQLAlchemy.
"""

from uuid import UUID

import sqlalchemy as sa

from benchmarks.features.domain import Meter, Reading, Recorded
from sagacity import Projector, RunContext, StepContext, handles, workflow

rows = sa.Table("readings", sa.MetaData(), sa.Column("id", sa.Uuid, primary_key=True))


class Transactional(Projector, name="transactional", sources=[Meter], transactional=True):
    def reset(self) -> None:
        self.transaction.execute(rows.delete())

    @handles
    def recorded(self, event: Recorded) -> None:
        self.transaction.execute(rows.insert(), {"id": event.id})


def insert(ctx: StepContext, reading: Reading) -> None:
    ctx.transaction.execute(rows.insert(), {"id": reading.id})


@workflow("inserting")
async def inserting(run: RunContext, reading: Reading) -> None:
    await run.step(insert, reading, transactional=True)


def ids_in(engine: sa.Engine) -> list[UUID]:
    with engine.connect() as connection:
        return list(connection.scalars(sa.select(rows.c.id)))
