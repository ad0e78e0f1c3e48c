"""The example checkout completes or is undone. SAGACITY_FULL=1 tries 3,000 schedules."""

import os
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import Rejected, SagaState
from sagacity.domains.checkout import (
    COMPONENTS,
    DECLINED_CARD,
    UNDELIVERABLE,
    ExamplePayments,
    Inventory,
    Release,
    Reserve,
    Restock,
    checkout,
    example_services,
)
from sagacity.testing import Simulation, schedules
from tests.domains.shop import ORDER, UNSHIPPABLE, Shop
from tests.testing.search import quick

STOCK = 5


@pytest.fixture
def shop():
    services = example_services()
    with Simulation(COMPONENTS, services=services) as sim:
        sim.ref(Inventory, ORDER.sku).ask(Restock(STOCK))
        yield Shop(sim, services)


def test_an_order_is_reserved_charged_shipped_and_announced(shop):
    results = shop.runtime.start(checkout, ORDER, id="o").result().results
    assert shop.check("o") is SagaState.COMPLETED
    assert (results["charge"].amount, shop.stock.state().available) == (30, 3)
    assert results["ship"].tracking in shop.services["mailer"].records("o")[0].detail


@pytest.mark.parametrize(
    ("change", "code", "undone"),
    [
        ({"quantity": STOCK + 1}, "out_of_stock", []),
        ({"quantity": -1}, "invalid_quantity", []),
        ({"card": DECLINED_CARD}, "card_declined", ["reserve"]),
        ({"amount": Decimal(-30)}, "invalid_amount", ["reserve"]),
        ({"address": UNDELIVERABLE}, "undeliverable", ["charge", "reserve"]),
    ],
)
def test_a_refused_order_is_undone_in_reverse(shop, change, code, undone):
    assert code in shop.runtime.start(checkout, replace(ORDER, **change), id="o").result().error
    assert shop.check("o") is SagaState.FAILED
    events = shop.runtime.events(type="CompensationSucceeded")
    assert ([event.data.step for event in events], shop.stock.state().available) == (undone, STOCK)


def test_when_the_refund_fails_the_stock_is_released_and_the_refund_can_be_replayed(shop):
    shop.services["payments"].refunds_are_down = True
    run = shop.runtime.start(checkout, UNSHIPPABLE, id="o")
    assert run.result().state is SagaState.COMPENSATION_FAILED
    assert shop.effects("o") == (0, 1, 0, 0)
    shop.services["payments"].refunds_are_down = False
    assert shop.runtime.dead_letters.replay() == 1
    assert (run.result().state, shop.effects("o")) == (SagaState.FAILED, (0, 0, 0, 0))


def test_a_mail_that_fails_calls_no_parcel_back(shop, monkeypatch):
    monkeypatch.setattr(shop.services["mailer"], "send", None)
    run = shop.runtime.start(checkout, ORDER, id="o")
    shop.runtime.drain()
    assert shop.effects("o") == (2, 1, 1, 0)
    monkeypatch.undo()
    assert shop.runtime.dead_letters.replay() == 1
    assert (run.result().state, shop.effects("o")) == (SagaState.COMPLETED, (2, 1, 1, 1))


def test_a_reservation_or_a_charge_that_comes_after_its_undoing_is_refused(shop):
    shop.stock.ask(Release("o"))
    with pytest.raises(Rejected):
        shop.stock.ask(Reserve("o", 1))
    payments = ExamplePayments()
    payments.refund("key")
    with pytest.raises(Rejected):
        payments.charge("key", "o", ORDER.card, ORDER.amount)
    assert (shop.stock.state().available, payments.records()) == (STOCK, [])


@pytest.mark.timeout(1200)
@quick(3_000 if os.environ.get("SAGACITY_FULL") else 30)
@given(
    schedule=schedules(max_faults=24),
    orders=st.lists(
        st.tuples(
            st.sampled_from([ORDER, UNSHIPPABLE, replace(ORDER, card=DECLINED_CARD)]), st.booleans()
        ),
        min_size=1,
        max_size=3,
    ),
    refunds_are_down=st.booleans(),
)
def test_under_any_schedule_an_order_is_completed_undone_or_a_dead_letter(
    schedule, orders, refunds_are_down
):
    services = example_services()
    services["payments"].refunds_are_down = refunds_are_down
    with Simulation(COMPONENTS, schedule, services=services) as sim:
        shop = Shop(sim, services)
        shop.stock.ask(Restock(STOCK))

        @sim.invariant
        def stock_is_neither_made_nor_lost():
            stock = sim.states(Inventory)[ORDER.sku]
            return 0 <= stock.available == STOCK - sum(stock.reserved.values())

        ids = [f"order-{number}" for number in range(len(orders))]
        runs = [sim.start(checkout, each, id=id) for id, (each, _) in zip(ids, orders, strict=True)]
        for run, (_, is_cancelled) in zip(runs, orders, strict=True):
            if is_cancelled:
                run.cancel()
        sim.drain()
        for id in ids:
            shop.check(id)
        services["payments"].refunds_are_down = False
        while sim.dead_letters.replay():
            sim.drain()
        assert {shop.check(id) for id in ids} <= {SagaState.COMPLETED, SagaState.FAILED}
