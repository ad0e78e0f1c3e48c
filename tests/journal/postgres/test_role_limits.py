"""The time limits that a managed service puts on a role cut none of the store's work short."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sagacity import Runtime
from sagacity.journal.opening import open_store
from tests.logbook import PATIENCE, Write, eventually, logbook

psycopg = pytest.importorskip("psycopg")

Log = logbook()
LIMITS = "-cstatement_timeout%3D300%20-clock_timeout%3D300"
HAS_WAITED_LONGER = (
    "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' "
    "AND clock_timestamp() - query_start > interval '500 ms'"
)


def compact(store):
    with closing(open_store(store, create=False)) as opened:
        opened.compact()


def erase(store):
    with Runtime([Log], store=store) as runtime:
        runtime.erase(Log, "a", reason="asked")


def read(store):
    with Runtime([Log], store=store, background=False) as runtime:
        assert len([*runtime.events()]) == 1


@pytest.mark.parametrize(
    ("work", "lock"),
    [
        (compact, "LOCK stored_events IN ACCESS SHARE MODE"),
        (erase, "SELECT FROM partition_heads FOR UPDATE"),
        (read, "LOCK stored_events"),
    ],
)
def test_work_may_wait_for_longer_than_the_role_allows(postgres_server, work, lock):
    store = postgres_server.store(schema=(schema := f"limited_{work.__name__}"), options=LIMITS)
    with Runtime([Log], store=store.replace(LIMITS, "")) as runtime:
        runtime.ref(Log, "a").ask(Write("one"))

    with (
        ThreadPoolExecutor() as pool,
        psycopg.connect(postgres_server.url, autocommit=True) as watcher,
        psycopg.connect(postgres_server.url, options=f"-csearch_path={schema}") as holder,
    ):
        holder.execute(lock)
        working = pool.submit(work, store)
        eventually(lambda: working.done() or watcher.execute(HAS_WAITED_LONGER).fetchone()[0])
        assert not working.done(), working.exception()
        holder.rollback()

        assert working.exception(PATIENCE) is None
