"""A process that makes its share of sign-ups, and then runs stored work until stdin closes."""

import os
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from sagacity import Config, Rejected, RunContext, Runtime, StoreUnavailable, workflow
from sagacity.integrations.sqlalchemy import Database
from tests.integrations.signups import Subscribe, Subscription, adding_up, book, customers, unbook
from tests.logbook import eventually

CLAIM_TIME = 1


@workflow("booking")
async def booking(run: RunContext, number: int) -> None:
    await run.step(book, compensate=unbook, transactional=True, timeout=CLAIM_TIME)
    if number % 5 == 0:
        raise Rejected("overbooked")


def open_runtime(store, engine):
    limits = dict.fromkeys(["claim_time", "handler_timeout", "late_result_wait"], CLAIM_TIME)

    def try_to_open():
        with suppress(StoreUnavailable):
            return Runtime(
                [Subscription, adding_up(), booking],
                store=store,
                database=Database(engine),
                services={"after": lambda ctx: None},
                config=Config(**limits | {"handler_timeout": 2 * CLAIM_TIME}),
            )

    return eventually(try_to_open, patience=600)


def sign_up(runtime, engine, id, number):
    with Session(engine) as session:
        session.execute(customers.insert().values(id=id))
        runtime.ref(Subscription, id).tell(Subscribe(1000 * number), within=session)
        runtime.start(booking, number, id=id, within=session)
        if number % 3:
            session.commit()


def main(store, database, notes, share):
    """Make the sign-ups. Each is noted in a file before it is tried, so none is tried twice."""
    engine, name = sa.create_engine(database), Path(notes).name
    with open_runtime(store, engine) as runtime, open(notes, "r+b", buffering=0) as file:
        for number in range(len(file.read()), share):
            eventually(lambda: is_up(engine), patience=600)
            file.write(b".")
            with suppress(sa.exc.DBAPIError):
                sign_up(runtime, engine, f"{name}-{number}", number)
        os.read(0, 1)


def is_up(engine):
    with suppress(sa.exc.DBAPIError), engine.connect():
        return True
