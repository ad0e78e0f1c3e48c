import time

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from sagacity import (
    DeadLettered,
    Rejected,
    RunContext,
    Runtime,
    SagaState,
    StepContext,
    step,
    workflow,
)
from sagacity.integrations.sqlalchemy import Database, metadata
from sagacity.testing import Simulation, schedules
from tests.integrations.conftest import memory_engine, on_sqlite
from tests.integrations.signups import (
    Subscribe,
    Subscription,
    book,
    bookings,
    column,
    customers,
    opened,
    restoring,
    revenue,
    unbook,
)
from tests.logbook import PATIENCE, Fault, Gate, eventually, refuse
from tests.testing.search import examples, quick


def booking(**options):
    @workflow("booking")
    async def body(run: RunContext, is_kept: bool) -> str:
        booked = await run.step(book, transactional=True, **{"compensate": unbook, **options})
        if not is_kept:
            raise Rejected("no")
        return booked

    return body


@quick(examples(60))
@given(schedules(), st.booleans(), st.booleans())
def test_under_any_schedule_a_row_exists_once_if_its_run_completed(schedule, is_kept, cancels):
    flow, services = booking(), {"after": lambda ctx: None}
    with (
        memory_engine() as engine,
        Simulation([flow], schedule, database=Database(engine), services=services) as sim,
    ):
        run = sim.start(flow, is_kept, id="r")
        if cancels:
            run.cancel()
        state = run.result().state
        sim.advance(3600)
        has_committed = "StepSucceeded" in [each.type for each in sim.events()]

        assert column(engine, bookings) == ["r"] * (state is SagaState.COMPLETED)
        assert column(engine, revenue) == [-(has_committed and state is SagaState.FAILED)]
        assert (state is SagaState.COMPLETED) == is_kept or cancels
        assert sim.dead_letters.list() == []


def test_many_runs_each_write_once_or_are_undone(store, engine):
    with opened(store, engine, flow := booking()) as runtime:
        for number in range(90):
            runtime.start(flow, number % 3 > 0, id=number)
        runtime.drain(PATIENCE)

        assert sorted(map(int, column(engine, bookings))) == [n for n in range(90) if n % 3]
        assert column(engine, revenue) == [-30]
        assert column(engine, metadata.tables["sagacity_steps"]) == []


@on_sqlite
@pytest.mark.parametrize("failure", [Fault(), refuse])
def test_a_step_that_raises_leaves_nothing_and_is_in_no_doubt(store, engine, failure):
    @workflow("careful")
    async def careful(run: RunContext, input: None) -> bool:
        try:
            await run.step(book, transactional=True)
        except Exception as error:
            return getattr(error, "in_doubt", False)
        return True

    with opened(store, engine, careful, after=lambda ctx: failure()) as runtime:
        assert runtime.start(careful, None).result(PATIENCE).value is False
        assert column(engine, bookings) == []


@on_sqlite
@pytest.mark.parametrize("options", [{"idempotent": True}, {"on_failure": "dead_letter"}])
def test_a_step_that_is_tried_again_writes_once(store, engine, options):
    fault = Fault(1)
    with opened(store, engine, flow := booking(**options), after=lambda ctx: fault()) as runtime:
        run = runtime.start(flow, True, id="r")
        runtime.drain(PATIENCE)
        for letter in runtime.dead_letters.list():
            runtime.dead_letters.replay(letter.id)

        assert (run.result(PATIENCE).state, column(engine, bookings)) == ("completed", ["r"])


def test_an_attempt_that_commits_after_its_timeout_is_the_one_that_counts(store, engine):
    gate, flow = Gate(), booking(timeout=0.1)
    with opened(store, engine, flow, after=lambda ctx: ctx.attempt > 1 or gate()) as runtime:
        run = runtime.start(flow, True, id="r")
        eventually(lambda: len(list(runtime.events(type="StepStarted"))) > 1)
        gate.open()

        assert run.result(PATIENCE).value == "booked at attempt 1"
        assert (column(engine, bookings), runtime.dead_letters.list()) == (["r"], [])


@pytest.mark.parametrize("engine", ["app-postgres"], indirect=True)
def test_an_attempt_that_hangs_loses_its_locks_and_commits_nothing(store, engine):
    gate, flow = Gate(), booking(timeout=0.2)
    after = {"after": lambda ctx: ctx.attempt > 1 or gate(), "late_result_wait": 0.1}
    with opened(store, engine, flow, **after) as runtime:
        result = runtime.start(flow, True, id="r").result(PATIENCE)
        gate.open()
        eventually(lambda: engine.pool.checkedout() == 0)

        assert (result.state, column(engine, bookings)) == ("completed", ["r"])


@on_sqlite
def test_a_step_of_a_list_can_send_a_command_in_its_transaction(store, engine):
    fault = Fault(1)

    def subscribe(ctx: StepContext) -> None:
        runtime.ref(Subscription, "a").tell(Subscribe(ctx.attempt), within=ctx.transaction)
        fault()

    flow = workflow("list", [step("s", subscribe, transactional=True, idempotent=True)])
    with opened(store, engine, flow) as runtime:
        runtime.start(flow, None)
        runtime.drain(PATIENCE)

        assert runtime.ref(Subscription, "a").state().prices == [2]


def test_steps_stop_after_a_restore_until_it_is_accepted(store, engine, new_shell):
    with opened(store, engine, flow := booking()) as runtime:
        with restoring(engine):
            runtime.start(flow, True, id="lost").result(PATIENCE)
        run = runtime.start(flow, True, id="next")

        why = eventually(lambda: runtime.status().components["booking/steps"].reason)
        assert "database has gone back" in why
        assert (run.state, column(engine, bookings)) == (SagaState.RUNNING, [])
        new_shell(store)("accept-restore", "booking")
        assert (run.result(PATIENCE).state, column(engine, bookings)) == ("completed", ["next"])


@pytest.mark.parametrize("engine", ["app-postgres"], indirect=True)
def test_work_goes_on_after_the_server_drops_every_connection(store, engine):
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    operator = sa.create_engine(engine.url, poolclass=sa.NullPool)
    with opened(store, engine, flow := booking(), after=lambda ctx: time.sleep(0.005)) as runtime:
        for round in range(3):
            runs = [runtime.start(flow, True) for _ in range(40)]
            with operator.connect() as connection:
                connection.execute(sa.text(f"SELECT pg_terminate_backend(pid) {others}"))
            assert {run.result(PATIENCE).state for run in runs} == {SagaState.COMPLETED}
            assert len(column(operator, bookings)) == 40 * (round + 1)

        most = engine.pool.size() + 1  # The relay has a connection of its own.
        with operator.connect() as connection:
            eventually(
                lambda: (
                    connection.rollback()
                    or connection.scalar(sa.text(f"SELECT count(*) {others}")) <= most
                )
            )


@on_sqlite
def test_steps_leave_the_application_its_connections_and_its_turn_to_write(store, engine):
    def look(ctx):
        time.sleep(0.01)
        column(engine, customers)

    with opened(store, engine, flow := booking(), after=look) as runtime:
        runs, seen = [runtime.start(flow, True, block=False) for _ in range(64)], []
        while not seen or seen[-1] < 64:
            with engine.begin() as connection:
                connection.execute(customers.insert().values(id=str(len(seen))))
            seen.append(len(column(engine, bookings)))
            time.sleep(0.02)

        assert {run.get().result(PATIENCE).value for run in runs} == {"booked at attempt 1"}
        assert len({*seen} - {0, 64}) > 1


@on_sqlite
@pytest.mark.parametrize("engine", ["app-sqlite"], indirect=True)
def test_a_step_that_waits_for_its_own_lock_fails(store, engine):
    def write_apart(ctx):
        with sa.create_engine(engine.url, connect_args={"timeout": 0}).begin() as connection:
            connection.execute(customers.insert().values(id="a"))

    with opened(store, engine, flow := booking(), after=write_apart) as runtime:
        assert "locked" in runtime.start(flow, True).result(PATIENCE).error


async def later(ctx: StepContext) -> None:
    pass


@pytest.mark.parametrize(("action", "cause"), [(later, "cannot be async"), (book, "database=")])
def test_a_step_that_cannot_be_transactional_is_refused(action, cause):
    @workflow("flow")
    async def flow(run: RunContext, input: None) -> None:
        await run.step(action, transactional=True)

    with Runtime([flow], store=":memory:") as runtime, pytest.raises(DeadLettered, match=cause):
        runtime.start(flow, None)
