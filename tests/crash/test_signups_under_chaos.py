"""Three processes sign customers up through kills, pauses and server restarts.

SAGACITY_FULL=1 makes it 10,000 sign-ups, 30 kills, 10 pauses and 5 restarts.
"""

import os
import random
import signal
import time
from collections import Counter

import pytest
import sqlalchemy as sa

from sagacity import SagaState
from tests.crash import signup_clerk
from tests.crash.signup_clerk import CLAIM_TIME, open_runtime
from tests.forks import Fork
from tests.integrations.conftest import new_database
from tests.integrations.signups import (
    Subscription,
    bookings,
    column,
    create_tables,
    customers,
    revenue,
)
from tests.logbook import eventually
from tests.postgres_server import PostgresServer

IS_FULL = bool(os.environ.get("SAGACITY_FULL"))
SHARE, KILLS, PAUSES, RESTARTS = (3_334, 30, 10, 5) if IS_FULL else (120, 2, 1, 1)


class Clerk:
    """Controls one `signup_clerk` process, and counts the sign-ups that it has tried."""

    def __init__(self, store, database, notes):
        self._arguments = store, database, notes, SHARE
        self._notes = notes
        notes.touch()
        self.start()

    def start(self):
        self.process = Fork(signup_clerk.main, *self._arguments)

    def kill(self):
        self.process.kill()
        self.process.end()

    def tried(self):
        assert self.process.poll() is None
        return self._notes.stat().st_size


def torment(server, clerks):
    """Kill and pause clerks and restart the server, at even intervals over the sign-ups."""
    chance = random.Random(19)
    faults = ["kill"] * KILLS + ["pause"] * PAUSES + ["restart"] * RESTARTS
    chance.shuffle(faults)
    for number, fault in enumerate([*faults, None], 1):
        goal = 3 * SHARE * number // (len(faults) + 1)
        eventually(lambda goal=goal: sum(each.tried() for each in clerks) >= goal, patience=600)
        victim = chance.choice(clerks)
        if fault == "kill":
            victim.kill()
            victim.start()
        elif fault == "pause":
            victim.process.send_signal(signal.SIGSTOP)
            time.sleep(3 * CLAIM_TIME)
            victim.process.send_signal(signal.SIGCONT)
        elif fault == "restart":
            server.restart()


@pytest.fixture
def server(postgres_server):
    """A server for this test alone, so that its recovery has only this test's work to replay."""
    with PostgresServer() as own:
        yield own


@pytest.mark.timeout(3_600 if IS_FULL else 120)
@pytest.mark.parametrize("kind", ["postgres", "sqlite"] if IS_FULL else ["postgres"])
def test_the_applications_tables_and_the_journal_agree(server, tmp_path, kind):
    store = server.store() if kind == "postgres" else str(tmp_path / "store.db")
    create_tables(engine := sa.create_engine(url := new_database(server), poolclass=sa.NullPool))
    clerks = [Clerk(store, url, tmp_path / name) for name in "abc"]
    try:
        torment(server, clerks)
        for clerk in clerks:
            clerk.process.end()
    finally:
        for clerk in clerks:
            clerk.process.kill()

    with open_runtime(store, engine := sa.create_engine(url)) as runtime:
        runtime.drain()
        events, runs = list(runtime.events(domain=Subscription)), runtime.runs()
        completed = [run.id for run in runtime.runs(state=SagaState.COMPLETED)]
        undone = len(list(runtime.events(type="CompensationSucceeded")))
        letters, states = runtime.dead_letters.list(), runtime.status().runs["booking"]
    committed = Counter(column(engine, customers))

    print(len(committed), "committed;", states, undone, "undone")
    assert 2 * SHARE - KILLS - 6 * RESTARTS <= len(committed) <= 2 * SHARE
    assert Counter(each.root for each in events) == Counter(run.id for run in runs) == committed
    assert column(engine, revenue) == [sum(each.data.price for each in events) - undone]
    assert Counter(column(engine, bookings)) == Counter(completed)
    assert len(completed) > 0.75 * len(committed)
    assert (letters, states.keys()) == ([], {"completed", "failed"})
    engine.dispose()
