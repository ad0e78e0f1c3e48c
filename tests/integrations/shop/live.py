"""Tests of a real runtime in this project. `test_django.py` runs them in a subprocess."""

import asyncio
import os
import threading
from contextlib import contextmanager
from itertools import count

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, connections, transaction
from django.db.backends.signals import connection_created
from django.test import Client

from sagacity import Config, RunContext, Runtime, SagaState, StepContext, workflow
from sagacity.integrations.django import Database, recycle_connections
from sagacity.integrations.django.models import Marks
from shop.models import Audit, Customer, Note
from shop.views import slow_page
from tests.integrations.signups import Subscribe, Subscription, prices
from tests.logbook import PATIENCE, Gate

on_postgres = pytest.mark.skipif(connection.vendor != "postgresql", reason="needs the pool")
on_sqlite = pytest.mark.skipif(connection.vendor != "sqlite", reason="needs SQLite")
stores = count()


def call(ctx: StepContext) -> object:
    return ctx.resolve("work")()


async def call_async(ctx: StepContext) -> object:
    return await ctx.resolve("work")()


@workflow("job")
async def job(run: RunContext, kind: str) -> object:
    step = call_async if kind == "async" else call
    return await run.step(step, transactional=kind == "transactional")


@contextmanager
def running(work=None, alias="default"):
    Marks.objects.all().delete()  # Each runtime has a new store, which is not a restore.
    options = {"database": Database(alias), "around_job": recycle_connections}
    options |= {"services": {"work": work}, "config": Config(poll_interval=0.01)}
    with Runtime([Subscription, job], store=f"live-{next(stores)}.db", **options) as runtime:
        yield runtime
    connections.close_all()


def result_of(work, kind="transactional", alias="default"):
    with running(work, alias) as runtime:
        return runtime.start(job, kind).result(PATIENCE)


def query(sql, alias="default"):
    with connections[alias].cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


@pytest.mark.parametrize("alias", ["default", "manual"])
def test_an_ask_follows_a_committed_tell_even_inside_the_next_transaction(alias):
    within = connections[alias]
    with running(alias=alias) as runtime:
        ref = runtime.ref(Subscription, "a")
        for price in range(0, 20, 2):
            with transaction.atomic(alias):
                ref.tell(Subscribe(price + 1), within=within)
                ref.ask(Subscribe(price), timeout=PATIENCE)
            within.commit()

        assert prices(runtime) == [*range(20)]


def test_an_ask_from_an_earlier_commit_hook_follows_the_tell():
    with running() as runtime:
        ref = runtime.ref(Subscription, "a")
        with transaction.atomic():
            transaction.on_commit(lambda: ref.ask(Subscribe(2)))
            ref.tell(Subscribe(1), within=connection)

        assert prices(runtime) == [1, 2]


def test_a_step_commits_although_autocommit_is_off():
    result = result_of(lambda: Note.objects.using("manual").create(text="a").id, alias="manual")

    assert Note.objects.get(id=result.value).text == "a"


def test_a_transactional_step_may_read_another_database_but_not_write_to_it():
    assert result_of(Audit.objects.count).value == 0
    assert "only to the database 'default'" in result_of(Audit.objects.create).error
    assert Audit.objects.count() == 0


def test_a_transactional_step_reads_its_own_writes_and_not_the_replica(monkeypatch):
    monkeypatch.setattr("shop.routers.Router.replica", "audit")

    def work():
        return Note.objects.filter(id=Note.objects.create(text="b").id).count()

    assert result_of(work).value == 1


def test_a_step_that_closes_its_connection_fails_and_is_not_repeated():
    def work():
        connection.close()
        Note.objects.count()

    assert result_of(work).state is SagaState.FAILED


async def iterate_notes():
    return [each async for each in Note.objects.aiterator()]


@pytest.mark.parametrize("read", [Note.objects.acount, iterate_notes])
def test_async_steps_that_wait_hold_no_connection(read):
    made, most, everyone = set(), [0], asyncio.Barrier(40)

    def note(connection, **_):
        if threading.current_thread().name == "sagacity-orm":
            made.add(connection)
            most.append(sum(each.connection is not None for each in made.copy()))

    async def work():
        await read()
        await everyone.wait()
        return await Note.objects.acount()

    connection_created.connect(note)
    with running(work) as runtime:
        runs = [runtime.start(job, "async", block=False) for _ in range(everyone.parties)]

        assert {run.get().result(PATIENCE).state for run in runs} == {SagaState.COMPLETED}
        assert 0 < max(most) <= 16


def test_an_async_step_keeps_its_connection_for_an_iterator_or_a_transaction(monkeypatch):
    monkeypatch.setattr("sagacity.integrations.django.job_connections._IDLE_SECONDS", 0)
    Customer.objects.bulk_create(Customer(id=f"kept-{number}") for number in range(3))

    async def iterate():
        kept = Customer.objects.filter(id__startswith="kept")
        return len([each async for each in kept.aiterator(chunk_size=1)])

    async def write():
        await sync_to_async((block := transaction.atomic()).__enter__)()
        await Customer.objects.acreate(id="across awaits")
        await sync_to_async(block.__exit__)(None, None, None)

    assert result_of(iterate, "async").value == 3
    assert result_of(write, "async").state is SagaState.COMPLETED
    assert Customer.objects.filter(id="across awaits").exists()


@on_postgres
@pytest.mark.parametrize("kind", ["plain", "async", "transactional"])
def test_connections_that_were_dropped_in_the_pool_fail_no_step(kind):
    with running(Note.objects.acount if kind == "async" else Note.objects.count) as runtime:
        connection.close()
        connection.pool.wait()
        query(
            "SELECT count(pg_terminate_backend(pid, 10000)) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()",
            "manual",
        )
        result = runtime.start(job, kind).result(PATIENCE)
    connection.pool.check()

    assert result.state is SagaState.COMPLETED


@on_postgres
def test_a_step_whose_connection_breaks_is_called_again():
    statements = ["SELECT 7", "SELECT pg_terminate_backend(pg_backend_pid())"]

    assert result_of(lambda: query(statements.pop())).value == 7


@on_postgres
def test_the_relay_takes_nothing_from_the_pool_and_works_while_that_is_empty():
    with running() as runtime:
        runtime.drain(PATIENCE)
        others = [connection.pool.getconn(PATIENCE) for _ in range(connection.pool.max_size - 1)]
        with transaction.atomic():
            runtime.ref(Subscription, "a").tell(Subscribe(1), within=connection)
        receipt = runtime.ref(Subscription, "a").ask(Subscribe(2), timeout=PATIENCE)
        for each in others:
            connection.pool.putconn(each)

        assert receipt.next_sequence == 2


@on_postgres
def test_a_forked_child_shares_no_session_with_its_parent():
    with running(Note.objects.count) as runtime:
        runtime.start(job, "transactional").result(PATIENCE)
        parents = query("SELECT array_agg(pid) FROM pg_stat_activity", "manual")
        connections.close_all()
        if not (child := os.fork()):
            try:
                os._exit(query("SELECT pg_backend_pid()") in parents)
            finally:
                os._exit(2)

        assert os.waitpid(child, 0)[1] == 0
        assert runtime.start(job, "transactional").result(PATIENCE).state is SagaState.COMPLETED


@on_sqlite
@pytest.mark.parametrize("kind", ["plain", "async", "transactional"])
def test_a_child_that_is_forked_while_a_step_writes_is_not_locked_out(kind):
    writing = Gate()

    @transaction.atomic
    def write():
        Note.objects.create(text="by the step")
        writing()

    with running(sync_to_async(write) if kind == "async" else write) as runtime:
        connections.close_all()
        run = runtime.start(job, kind)
        writing.wait_until_reached()
        os.register_at_fork(before=writing.open)  # The newest hook runs first.
        if not (child := os.fork()):
            try:
                Note.objects.create(text="by the child")
                os._exit(0)
            finally:
                os._exit(1)

        assert os.waitpid(child, 0)[1] == 0
        assert run.result(PATIENCE).state is SagaState.COMPLETED


@on_sqlite
def test_atomic_requests_that_read_run_side_by_side_and_others_take_the_lock_at_once():
    statements = []

    def note(execute, sql, *others):
        statements.append(sql)
        return execute(sql, *others)

    (slow := threading.Thread(target=Client().get, args=["/notes?slow"])).start()
    slow_page.wait_until_reached()
    try:
        assert Client().get("/notes").status_code == 200
    finally:
        slow_page.open()
        slow.join()
    with connection.execute_wrapper(note):
        Client().post("/notes")

    assert statements[0] == "BEGIN IMMEDIATE"
