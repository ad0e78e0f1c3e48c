"""The sync and the async interface, behind the same methods, so that each work is written once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import UUID

from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from benchmarks.features.domain import Invoice, Meter, Reading
from benchmarks.features.tables import Transactional, ids_in, inserting
from benchmarks.features.trials import Trial
from sagacity import AggregateRef, Future, Run, Runtime
from sagacity.integrations.sqlalchemy import Database

Work = Callable[["Caller", Trial], Coroutine[Any, Any, None]]


class Caller:
    """Makes blocking calls. Its coroutines never suspend, so a work runs with no event loop."""

    runtime: Runtime
    transactional_projector: Any = Transactional
    transactional_workflow: Any = inserting

    def __init__(self, trial: Trial) -> None:
        self.place = trial.place

    @classmethod
    def perform(cls, work: Work, trial: Trial) -> None:
        with suppress(StopIteration):
            work(cls(trial), trial).send(None)
            raise RuntimeError("the work awaited something other than its caller")

    @asynccontextmanager
    async def open(self, *components: object, **options: Any) -> AsyncIterator[Runtime]:
        with Runtime([Meter, Invoice, *components], store=self.place.store, **options) as runtime:
            self.runtime = runtime
            yield runtime

    @asynccontextmanager
    async def open_with_database(self, *components: object) -> AsyncIterator[Runtime]:
        with self.place.engine() as self.engine:
            (database := Database(self.engine)).create_tables()
            async with self.open(*components, database=database) as runtime:
                yield runtime

    def meter(self, reading: Reading) -> AggregateRef[Meter]:
        return self.runtime.ref(Meter, reading.meter)

    async def call(self, method: Callable[..., Any], *arguments: object) -> Any:
        """Call a method that takes `block=`, and return its answer."""
        return method(*arguments)

    async def gather(self, futures: Iterable[Future[Any]]) -> list[Any]:
        return [future.get() for future in list(futures)]

    async def read_stream(self, run: Run[Any]) -> list[Any]:
        return [item.value for item in run.stream()]

    async def ask(self, command: Reading) -> None:
        await self.call(self.meter(command).ask, command)

    async def tell(self, command: Reading) -> None:
        await self.call(self.meter(command).tell, command)

    async def tell_in_transaction(self, command: Reading) -> None:
        with Session(self.engine) as session, session.begin():
            self.meter(command).tell(command, within=session)

    async def ask_in_flight(self, commands: Iterable[Reading]) -> None:
        """Send all the commands at once, and wait for everything that they cause."""
        await self.gather(self.meter(each).ask(each, block=False) for each in commands)
        await self.call(self.runtime.drain)

    def ids_in_database(self) -> list[UUID]:
        return ids_in(self.engine)


class AsyncCaller(Caller):
    """Opens the runtime in an event loop, passes `block=False`, and awaits the answers."""

    @classmethod
    def perform(cls, work: Work, trial: Trial) -> None:
        asyncio.run(work(cls(trial), trial))

    @asynccontextmanager
    async def open(self, *components: object, **options: Any) -> AsyncIterator[Runtime]:
        everything = [Meter, Invoice, *components]
        async with Runtime(everything, store=self.place.store, **options) as self.runtime:
            yield self.runtime

    @asynccontextmanager
    async def open_with_database(self, *components: object) -> AsyncIterator[Runtime]:
        async with super().open_with_database(*components) as runtime:
            driver = "postgresql+psycopg" if self.place.postgres else "sqlite+aiosqlite"
            self.async_engine = create_async_engine(self.engine.url.set(drivername=driver))
            try:
                yield runtime
            finally:
                await self.async_engine.dispose()

    async def call(self, method: Callable[..., Any], *arguments: object) -> Any:
        return await method(*arguments, block=False)

    async def gather(self, futures: Iterable[Future[Any]]) -> list[Any]:
        return await asyncio.gather(*futures)

    async def read_stream(self, run: Run[Any]) -> list[Any]:
        return [item.value async for item in run.stream()]

    async def tell_in_transaction(self, command: Reading) -> None:
        async with AsyncSession(self.async_engine) as session, session.begin():
            self.meter(command).tell(command, within=session)
