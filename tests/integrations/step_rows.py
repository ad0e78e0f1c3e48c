"""Workflows and faults for the tests of the table `sagacity_steps`."""

from contextlib import contextmanager

import sqlalchemy as sa

from sagacity import Rejected, RunContext, workflow
from sagacity.integrations.sqlalchemy import Database, metadata
from sagacity.journal.application.database import ConnectionLost
from tests.integrations.signups import book, unbook
from tests.logbook import PATIENCE

steps = metadata.tables["sagacity_steps"]


def booking(**options):
    @workflow("booking", **options)
    async def body(run: RunContext, _: None) -> str:
        return await run.step(book, transactional=True, compensate=unbook)

    return body


def refused_after_booking(undo):
    """A workflow that books and is refused, and whose compensation is `undo`."""

    @workflow("refused")
    async def body(run: RunContext, _: None) -> None:
        await run.step(book, transactional=True, compensate=undo)
        raise Rejected("no")

    return body


def runs_with_rows(engine):
    with engine.connect() as connection:
        return {*connection.scalars(sa.select(steps.c.run))}


def finish(runtime, flow, *ids):
    for id in ids:
        runtime.start(flow, None, id=id).result(timeout=PATIENCE)


def lose_one_answer(monkeypatch, gate=lambda: None):
    """Return a function for a step to call. The first transaction that calls it commits, waits at
    the gate, and then raises as if the answer to its commit were lost."""
    callers, lost, intact = set(), [], Database._transaction

    @contextmanager
    def losing(database):
        with intact(database) as transaction:
            yield transaction
        if transaction.handle in callers and not lost:
            lost.append(transaction)
            gate()
            raise ConnectionLost("the answer to the commit was lost")

    monkeypatch.setattr(Database, "_transaction", losing)
    return lambda ctx: callers.add(ctx.transaction)
