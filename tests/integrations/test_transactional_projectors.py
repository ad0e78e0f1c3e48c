from contextlib import suppress

import pytest
import sqlalchemy as sa
from hypothesis import given

from sagacity import DefinitionError, Projector, Runtime, handles
from sagacity.integrations.sqlalchemy import Database
from sagacity.testing import Simulation, schedules
from tests.integrations.conftest import memory_engine, on_sqlite
from tests.integrations.signups import (
    Subscribe,
    Subscribed,
    Subscription,
    adding_up,
    column,
    opened,
    restoring,
    revenue,
)
from tests.logbook import PATIENCE, Fault, Gate, eventually
from tests.testing.search import examples, quick


def subscribe(runtime, *prices):
    for price in prices:
        runtime.ref(Subscription, f"c{price % 3}").ask(Subscribe(price))


def total(runtime, engine):
    runtime.drain(PATIENCE)
    return column(engine, revenue)[0]


def reason(runtime):
    return eventually(lambda: runtime.status().components["revenue"].reason)


@quick(examples(40))
@given(schedules())
def test_under_any_schedule_each_event_counts_once(schedule):
    with (
        memory_engine() as engine,
        Simulation(
            [Subscription, Revenue := adding_up()], schedule, database=Database(engine)
        ) as sim,
    ):
        subscribe(sim, 1, 2, 4)
        rebuilt = sim.rebuild(Revenue, block=False)
        subscribe(sim, 8, 16)
        rebuilt.get()
        sim.drain()

        assert column(engine, revenue) == [31]


def test_a_failure_undoes_its_event_and_holds_the_later_ones(store, engine):
    fault = Fault()
    Revenue = adding_up(lambda _, event: event.price == 4 and fault())
    with opened(store, engine) as runtime:
        for price in 1, 2, 4, 8:
            runtime.ref(Subscription, "a").ask(Subscribe(price))

    with opened(store, engine, Revenue) as runtime:
        assert total(runtime, engine) == 3
        (letter,) = runtime.dead_letters.list()
        assert letter.payload == Subscribed(4)
        fault.mend()
        runtime.dead_letters.replay(letter.id)

        assert total(runtime, engine) == 15


def test_a_state_handler_keeps_its_table_exact_through_a_rollback_and_a_rewrite(store, engine):
    fault = Fault(times=1)

    class Revenue(Projector, name="revenue", sources=[Subscription], transactional=True):
        @handles
        def changed(self, state: Subscription) -> None:
            self.transaction.execute(revenue.update().values(total=sum(state.prices)))
            fault()

    with opened(store, engine, Revenue) as runtime:
        runtime.ask_all([(runtime.ref(Subscription, "a"), Subscribe(n)) for n in (200, 300)])
        assert total(runtime, engine) == 500

        runtime.rewrite(Subscription, "a", lambda e: Subscribed(e.price // 100), reason="cents")
        runtime.wait_for(Revenue, timeout=PATIENCE)
        assert column(engine, revenue) == [5]


def test_a_rebuild_counts_every_event_again(store, engine):
    with opened(store, engine, Revenue := adding_up()) as runtime:
        subscribe(runtime, 1, 2, 4)
        assert total(runtime, engine) == 7
        for _ in range(2):
            runtime.rebuild(Revenue, PATIENCE)

        assert total(runtime, engine) == 7


def test_a_batch_that_committed_but_was_never_reported_is_not_counted_again(store, engine):
    gate = Gate()
    with opened(store, engine, adding_up(lambda *_: gate()), claim_time=0.3) as first:
        subscribe(first, 1)
        assert gate.reached.wait(PATIENCE)
        first.close(0)
    with opened(store, engine, adding_up(), claim_time=0.3) as second:
        subscribe(second, 2)
        gate.opened.set()

        assert total(second, engine) == 3


@on_sqlite
@pytest.mark.parametrize("end", ["commit", "rollback", "close", "connection"])
def test_a_handler_cannot_part_its_writes_from_its_place(store, engine, end):
    calls = []

    def misbehave(projector, event):
        if not calls:
            calls.append(end)
            getattr(projector.transaction, end)()
            if end == "connection":
                projector.transaction.connection().commit()
            raise KeyError

    with opened(store, engine, adding_up(misbehave)) as runtime:
        subscribe(runtime, 1, 2)

        assert total(runtime, engine) == 3


@on_sqlite
@pytest.mark.parametrize("engine", ["app-sqlite"], indirect=True)
def test_a_rollback_by_sqlite_itself_loses_no_event(store, engine):
    def conflict(projector, event):
        with suppress(sa.exc.IntegrityError):
            for _ in range(2 * (event.price == 2)):
                projector.transaction.execute(
                    sa.text("INSERT OR ROLLBACK INTO customers VALUES ('a')")
                )

    with opened(store, engine) as runtime:
        for price in 1, 2, 4:
            runtime.ref(Subscription, "a").ask(Subscribe(price))

    with opened(store, engine, adding_up(conflict)) as runtime:
        assert total(runtime, engine) == 1
        assert "rolled back" in runtime.dead_letters.list()[0].error


@on_sqlite
def test_one_that_was_retired_begins_anew(store, engine):
    for components in [adding_up()], [], [adding_up()]:
        with opened(store, engine, *components) as runtime:
            subscribe(runtime, 1)
            runtime.drain(PATIENCE)
            if not components:
                runtime.retire("revenue")
                with engine.begin() as connection:
                    connection.execute(revenue.update().values(total=0))

    assert column(engine, revenue) == [3]


@on_sqlite
def test_one_that_was_rebuilt_can_become_transactional(store, engine):
    class Plain(Projector, name="revenue", sources=[Subscription]):
        pass

    with opened(store, engine, Plain) as runtime:
        runtime.rebuild(Plain, PATIENCE)
    with opened(store, engine, adding_up()) as runtime:
        subscribe(runtime, 1)

        assert total(runtime, engine) == 1


def test_it_stops_if_the_applications_database_has_gone_back(store, engine):
    with opened(store, engine, Revenue := adding_up()) as runtime:
        subscribe(runtime, 1)
        assert total(runtime, engine) == 1
        with restoring(engine):
            subscribe(runtime, 2)
            assert total(runtime, engine) == 3
        subscribe(runtime, 4)

        assert "the application's database has gone back" in reason(runtime)
        assert column(engine, revenue) == [1]
        runtime.rebuild(Revenue, PATIENCE)
        assert total(runtime, engine) == 7


@on_sqlite
def test_it_stops_if_the_store_has_gone_back(store, engine, tmp_path, new_shell):
    Revenue, backup = adding_up(), tmp_path / "backup.db"
    with opened(store, engine, Revenue) as runtime:
        subscribe(runtime, 1)
        runtime.drain(PATIENCE)
        new_shell(store)("backup", backup)
        subscribe(runtime, 2)
        assert total(runtime, engine) == 3

    with opened(backup, engine, Revenue) as runtime:
        subscribe(runtime, 5)
        assert "the store has gone back" in reason(runtime)
        runtime.rebuild(Revenue, PATIENCE)

        assert total(runtime, engine) == 6


def test_it_goes_on_in_a_copy_of_the_store(sqlite_store, postgres_store, engine, new_shell):
    with opened(sqlite_store, engine, Revenue := adding_up()) as runtime:
        subscribe(runtime, 1, 2)
        runtime.drain(PATIENCE)
    new_shell(sqlite_store)("copy", sqlite_store, postgres_store)

    with opened(postgres_store, engine, Revenue) as runtime:
        subscribe(runtime, 4, 8)

        assert total(runtime, engine) == 15


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"key": "price"}, "key="), ({"durable": False}, "durable"), ({}, "database=")],
)
def test_one_that_could_not_be_exact_is_refused(options, cause):
    class Inexact(Projector, name="p", sources=[Subscription], transactional=True, **options):
        @handles
        def add(self, event: Subscribed) -> None:
            pass

    with pytest.raises(DefinitionError, match=cause):
        Runtime([Subscription, Inexact], store=":memory:")
