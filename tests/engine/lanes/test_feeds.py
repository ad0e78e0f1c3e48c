"""A projector that does not keep up leaves its events in the journal, and shows them as lag."""

import pytest

from sagacity import BY_ROOT, Config, Context, Projector, handles
from sagacity.testing import Plan, Simulation
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    answers,
    eventually,
    logbook,
    running,
)

Log = logbook()


def view(hook, **options):
    class View(Projector, name="view", sources=[Log], **options):
        def __init__(self):
            self.seen = []

        @handles
        def show(self, event: Written, context: Context) -> None:
            hook(context.source.root, event.text)
            self.seen.append(event.text)

    return View


def write(runtime, roots, count):
    texts = [f"{root}{number}" for number in range(count) for root in roots]
    answers([runtime.ref(Log, text[0]).ask(Write(text), block=False) for text in texts])
    return texts


@pytest.mark.parametrize("plan", [Plan(), Plan(5, 2, partitions=4)])
def test_a_stalled_projector_stores_only_the_event_that_failed(plan):
    fault = Fault()
    View = view(lambda root, text: text == "a3" and fault())
    with Simulation([Log, View], plan) as sim:
        texts = write(sim, "abc", 120)
        sim.drain()

        status, seen = sim.status().components["view"], sim.projector(View).seen
        assert (status.backlog, status.lag) == (1, len(texts) - len(seen))
        assert sim.dead_letters.list()[0].waiting == status.lag - 1
        fault.mend()
        sim.dead_letters.replay()
        sim.drain()
        for root in "abc":
            assert [t for t in seen if t[0] == root] == [t for t in texts if t[0] == root]


def test_a_keyed_projector_stores_what_is_held_behind_a_failed_key_and_goes_on_with_the_rest():
    View = view(lambda root, text: 1 / (root != "a"), key=BY_ROOT)
    with Simulation([Log, View], config=Config(batch_size=8)) as sim:
        write(sim, "ab", 40)
        sim.drain()

        status = sim.status().components["view"]
        assert (status.backlog, status.lag, len(sim.projector(View).seen)) == (40, 40, 40)


@pytest.mark.parametrize("key", [None, BY_ROOT])
def test_a_projector_that_hangs_is_fed_no_more_than_a_page_or_two(store, key):
    gate = Gate()
    View = view(lambda root, text: gate(), key=key)
    with running(store, Log, View, batch_size=16) as runtime:
        texts = write(runtime, "ab", 150)
        gate.wait_until_reached()
        status = eventually(lambda: runtime.status().components["view"])
        gate.open()
        runtime.drain(PATIENCE)

        assert status.backlog <= 32
        assert status.lag == len(texts) == len(runtime.projector(View).seen)
