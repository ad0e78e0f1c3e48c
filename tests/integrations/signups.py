"""An application with tables of its own, and the components that keep step with them."""

from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from sagacity import (
    Aggregate,
    Config,
    Projector,
    Rejected,
    Retry,
    Runtime,
    StepContext,
    applies,
    handles,
)
from sagacity.integrations.sqlalchemy import Database
from tests.logbook import PATIENCE

tables = sa.MetaData()
customers = sa.Table("customers", tables, sa.Column("id", sa.Text, primary_key=True))
revenue = sa.Table("revenue", tables, sa.Column("total", sa.BigInteger))
bookings = sa.Table("bookings", tables, sa.Column("run", sa.Text))  # No key would hide a repeat.


@dataclass(frozen=True)
class Subscribe:
    price: int


@dataclass(frozen=True)
class Subscribed:
    price: int


class Subscription(Aggregate, domain="subscription"):
    """It takes a command twice if it is given it twice."""

    prices: list[int] = []

    @handles
    def subscribe(self, command: Subscribe) -> Subscribed:
        if command.price < 0:
            raise Rejected("a price is not negative")
        return Subscribed(command.price)

    @applies
    def subscribed(self, event: Subscribed) -> None:
        self.prices.append(event.price)


def adding_up(after=lambda projector, event: None):
    class Revenue(Projector, name="revenue", sources=[Subscription], transactional=True):
        def reset(self) -> None:
            self.transaction.execute(revenue.update().values(total=0))

        @handles
        def add(self, event: Subscribed) -> None:
            self.transaction.execute(revenue.update().values(total=revenue.c.total + event.price))
            after(self, event)

    return Revenue


def book(ctx: StepContext) -> str:
    ctx.transaction.execute(bookings.insert().values(run=ctx.run_id))
    ctx.resolve("after")(ctx)
    return f"booked at attempt {ctx.attempt}"


def unbook(ctx: StepContext, result: str | None) -> None:
    """It would remove another's row if it ran twice, or for a step that had not committed."""
    ctx.transaction.execute(revenue.update().values(total=revenue.c.total - 1))
    ctx.transaction.execute(bookings.delete().where(bookings.c.run == ctx.run_id))


def create_tables(engine):
    tables.create_all(engine)
    Database(engine).create_tables()
    with engine.begin() as connection:
        connection.execute(revenue.insert().values(total=0))


def column(engine, table):
    with engine.connect() as connection:
        return list(connection.scalars(table.select()))


def prices(runtime, root="a"):
    runtime.drain(PATIENCE)
    return runtime.ref(Subscription, root).state().prices


def opened(store, engine, *components, after=lambda ctx: None, background=True, **settings):
    return Runtime(
        [Subscription, *components],
        store=store,
        database=Database(engine),
        services={"after": after},
        retry=Retry(delay=0.001),
        config=Config(**{"poll_interval": 0.01, **settings}),
        background=background,
    )


@contextmanager
def restoring(engine):
    """Leaving the block puts every table back as it was on entering."""
    (everything := sa.MetaData()).reflect(engine)
    with engine.connect() as connection:
        saved = {
            t: connection.execute(t.select()).mappings().all() for t in everything.sorted_tables
        }
    yield
    with engine.begin() as connection:
        for table, rows in saved.items():
            connection.execute(table.delete())
            for row in rows:
                connection.execute(table.insert().values(**row))
