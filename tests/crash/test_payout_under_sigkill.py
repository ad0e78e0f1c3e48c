"""Payouts that are killed just before, and just after, each of their commits.

SAGACITY_FULL=1 runs every story on both stores.
"""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sagacity import SagaState
from tests.crash.payout_victims import BATCHES, hurry, opened, pay
from tests.domains.marketplace import FakeProvider, check

CASES = [("sqlite", "undone"), ("postgres", "paid")]
if os.environ.get("SAGACITY_FULL"):
    CASES = list(itertools.product(["sqlite", "postgres"], BATCHES))


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("kind", "story"), CASES)
def test_a_payout_killed_at_any_commit_ends_as_it_would_have(
    kind, story, request, tmp_path, monkeypatch
):
    stores = [str(tmp_path / f"{number}.db") for number in range(120)]
    if kind == "postgres":
        stores = [request.getfixturevalue("new_postgres_store")() for _ in stores]
    records = str(tmp_path / "records")
    killed = subprocess.run(
        [sys.executable, "-m", "tests.crash.payout_victims", story, records, *stores],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.splitlines()
    assert len(killed) >= 10
    hurry(monkeypatch, story)

    def finish(number, store):
        with opened(store, provider := FakeProvider(f"{records}-{number}")) as runtime:
            result = pay(runtime, story)
            runtime.drain(60)
            check(runtime, provider, BATCHES[story], result)
            assert runtime.dead_letters.list() == []
            return result.state, len(provider.mails())

    with ThreadPoolExecutor(4) as pool:
        ends = set(pool.map(finish, itertools.count(), killed))
    print(len(killed), "kills")
    assert ends == {
        (SagaState.COMPLETED if story == "paid" else SagaState.FAILED, story != "undone")
    }
