"""Checkouts that are killed at every step boundary, and inside every step and compensation.

SAGACITY_FULL=1 adds PostgreSQL, a refused shipment, and a refund that fails.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sagacity import Runtime, SagaState
from sagacity.domains.checkout import Inventory, Restock, example_services
from tests.crash.checkout_victims import opened, order_of
from tests.domains.shop import ORDER, Shop

FORWARD = ["reserve", "charge", "ship"]
STORIES = {
    "good": (SagaState.COMPLETED, [*FORWARD, "notify"]),
    "doubtful": (SagaState.FAILED, [*FORWARD, "cancel_shipment", "refund", "release"]),
}
STORES = ["sqlite"]
if os.environ.get("SAGACITY_FULL"):
    STORES.append("postgres")
    STORIES["unshippable"] = SagaState.FAILED, ["charge", "refund", "release"]
    STORIES["unrefundable"] = SagaState.COMPENSATION_FAILED, ["charge", "release"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("store", STORES, indirect=True)
def test_a_checkout_killed_at_any_point_ends_as_it_would_have(store, tmp_path):
    records = str(tmp_path / "records.db")
    with Runtime([Inventory], store=store) as runtime:
        runtime.ref(Inventory, ORDER.sku).ask(Restock(1_000))
    ids = subprocess.run(
        [sys.executable, "-m", "tests.crash.checkout_victims", store, records, *STORIES],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.splitlines()
    for story, (_, calls) in STORIES.items():
        points = [*calls, "committing StepStarted charge", "committing RunEnded"]
        assert {f"{story} {when} {at}" for when in ("before", "after") for at in points} <= {*ids}

    runtime, flow = opened(store, records)
    with runtime:
        # Resend every start, as some were never acknowledged. A repeated start does nothing.
        for id in ids:
            runtime.start(flow, order_of(id), id=id)
        runtime.drain(120)
        shop = Shop(runtime, example_services(records))
        for id in ids:
            assert shop.check(id) is STORIES[id.split()[0]][0], id
        dead = {letter.root for letter in runtime.dead_letters.list()}
        assert dead == {run.id for run in runtime.runs() if run.id.startswith("unrefundable")}
        assert {shop.effects(id) for id in dead} <= {(0, 1, 0, 0)}
