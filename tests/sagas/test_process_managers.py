"""Process managers: their keys, state, timers, refusals and dead letters."""

from dataclasses import make_dataclass
from datetime import timedelta

import pytest
from hypothesis import given

from sagacity import (
    BY_CORRELATION,
    BY_ROOT,
    Aggregate,
    DefinitionError,
    ProcessManager,
    Runtime,
    SagaState,
    Start,
    applies,
    handles,
)
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE
from tests.sagas.orders import (
    COMPONENTS,
    HOUR,
    Fulfilment,
    Noted,
    Order,
    Paid,
    Pay,
    Payment,
    Place,
    Placed,
)
from tests.testing.search import examples, quick
from tests.workflows.scripted import ROME, Script, Trip, trip


def notes(runtime, root, domain="fulfilment"):
    return [event.data.what for event in runtime.events(domain=domain, root=root, type=Noted)]


def fates(runtime, root):
    return runtime.ref(Order, root).state().fates


def test_paid_before_placed_reaches_the_same_instance_across_a_restart(store):
    with Runtime(COMPONENTS, store=store) as runtime:
        runtime.ref(Payment, "p-1").ask(Pay("o-1"))
        runtime.drain(PATIENCE)
    with Runtime(COMPONENTS, store=store) as runtime:
        runtime.ref(Order, "o-1").ask(Place())
        runtime.drain(PATIENCE)
        assert notes(runtime, "o-1") == ["paid", "placed"]
        assert fates(runtime, "o-1") == ["shipped"]


def test_the_state_of_an_instance_can_be_read(store):
    with Runtime(COMPONENTS, store=store) as runtime:
        ref = runtime.ref(Fulfilment, "o-1")
        before = ref.state()
        runtime.ref(Payment, "p-1").ask(Pay("o-1"))
        runtime.drain(PATIENCE)

        assert (before.next_sequence, ref.state().next_sequence) == (0, 1)
        assert not hasattr(ref, "ask")


def test_an_order_times_out_after_an_hour_unless_it_is_paid():
    with Simulation(COMPONENTS) as sim:
        sim.ref(Order, "paid").ask(Place())
        sim.ref(Order, "unpaid").ask(Place(), correlation_id="visit")
        sim.advance(HOUR - timedelta(microseconds=1))
        sim.crash()
        sim.ref(Payment, "p").ask(Pay("paid"))
        sim.drain()
        assert (fates(sim, "paid"), fates(sim, "unpaid")) == (["shipped"], [])
        sim.advance(HOUR)
        assert (fates(sim, "paid"), fates(sim, "unpaid")) == (["shipped"], ["cancelled"])
        assert list(sim.events(correlation_id="visit"))[-1].type == "Settled"


def test_of_a_timer_and_the_payment_that_cancels_it_one_wins():
    winners = set()

    @quick(examples(30))
    @given(schedules())
    def race(schedule):
        with Simulation(COMPONENTS, schedule) as sim:
            sim.ref(Order, "o").ask(Place(within=timedelta(0)), block=False)
            sim.ref(Payment, "p").ask(Pay("o"))
            sim.advance(HOUR)
            sim.drain()
            (fate,) = fates(sim, "o")
            winners.add(fate)

    race()
    assert winners == {"shipped", "cancelled"}


def test_a_refusal_comes_back_to_the_instance_that_sent_the_command():
    with Simulation(COMPONENTS) as sim:
        sim.ref(Order, "embargoed").ask(Place())
        sim.advance(HOUR)
        assert notes(sim, "embargoed") == ["placed", "overdue", "embargo"]
        assert sim.dead_letters.list() == []


def test_one_that_is_new_to_a_store_sends_nothing_for_old_events(store):
    with Runtime([Order, Payment], store=store) as runtime:
        runtime.ref(Order, "old").ask(Place(within=timedelta(0)))
    with Runtime(COMPONENTS, store=store) as runtime:
        runtime.ref(Order, "new").ask(Place(within=timedelta(0)))
        runtime.drain(PATIENCE)
        assert (fates(runtime, "old"), fates(runtime, "new")) == ([], ["cancelled"])


def watcher(key, react=lambda event: None, sources=(Payment,)):
    class Watcher(ProcessManager, name="watcher", sources=sources, key=key):
        @handles
        def paid(self, event: Paid):
            return [Noted(event.order_id), *(react(event) or ())]

        @applies
        def noted(self, event: Noted) -> None: ...

    return Watcher


@pytest.mark.parametrize(
    ("key", "root"),
    [("order_id", "o"), (BY_ROOT, "p"), (BY_CORRELATION, "visit"), (lambda event: 7, "7")],
)
def test_the_key_names_the_instance(key, root):
    with Simulation([Payment, watcher(key)]) as sim:
        sim.ref(Payment, "p").ask(Pay("o"), correlation_id="visit")
        sim.drain()
        assert notes(sim, root, "watcher") == ["o"]


def test_an_event_without_a_key_is_a_dead_letter_that_reaches_its_instance_on_replay():
    keys = {"fine": "k"}
    with Simulation([Payment, watcher(lambda event: keys[event.order_id])]) as sim:
        sim.ref(Payment, "p").ask(Pay("odd"))
        sim.ref(Payment, "q").ask(Pay("fine"))
        sim.drain()
        assert [letter.error for letter in sim.dead_letters.list()] == ["KeyError: 'odd'"]
        keys["odd"] = "k"
        sim.dead_letters.replay()
        sim.drain()
        assert notes(sim, "k", "watcher") == ["fine", "odd"]


def test_an_instance_waits_behind_its_dead_letter_while_others_go_on():
    broken = {"a1"}

    def react(event):
        assert event.order_id not in broken

    with Simulation([Payment, watcher(lambda event: event.order_id[0], react)]) as sim:
        for order in ("a1", "a2", "b1"):
            sim.ref(Payment, order).ask(Pay(order))
        sim.drain()
        assert (notes(sim, "a", "watcher"), notes(sim, "b", "watcher")) == ([], ["b1"])
        assert [letter.waiting for letter in sim.dead_letters.list()] == [1]
        broken.clear()
        sim.dead_letters.replay()
        sim.drain()
        assert notes(sim, "a", "watcher") == ["a1", "a2"]


def test_it_can_start_a_workflow():
    flow, script = trip("a"), Script()
    manager = watcher("order_id", lambda event: [Start(flow, Trip(event.order_id), id="t")])
    with Simulation([Payment, manager, flow], services=[script]) as sim:
        sim.ref(Payment, "p").ask(Pay("Rome"))
        sim.drain()
        assert sim.run("t").state is SagaState.COMPLETED
    assert [context.input for context in script.contexts["a"]] == [ROME]


def test_its_sources_may_have_events_of_the_same_name():
    lookalike = make_dataclass("Placed", [("order_id", str)], frozen=True)

    class Bet(Aggregate, domain="bet"):
        @handles
        def pay(self, command: Pay):
            return lookalike(command.order_id)

        @applies
        def placed(self, event: lookalike) -> None: ...

    class Both(ProcessManager, name="both", sources=[Order, Bet], key="order_id"):
        @handles
        def placed(self, event: Placed | lookalike) -> Noted:
            return Noted("order" if isinstance(event, Placed) else "bet")

        @applies
        def noted(self, event: Noted) -> None: ...

    with Simulation([Order, Bet, Both]) as sim:
        sim.ref(Order, "o").ask(Place())
        sim.ref(Bet, "b").ask(Pay("o"))
        sim.drain()
        assert notes(sim, "o", "both") == ["order", "bet"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"key": None}, "needs key="),
        ({"key": ["order_id"]}, "needs key="),
        ({"key": "order"}, "keyed by 'order', which Paid lacks"),
        ({"key": BY_ROOT, "sources": []}, "no source"),
        ({"key": BY_ROOT, "sources": [Order]}, "an event of payment; add that to its sources="),
    ],
)
def test_a_mistake_in_one_is_an_error_at_open(options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        Runtime([Order, Payment, watcher(**options)], store=":memory:")
