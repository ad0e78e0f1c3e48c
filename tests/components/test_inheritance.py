"""Whatever inheritance and decorators are used, a handler runs or its definition is refused."""

import functools
from dataclasses import dataclass

import pytest

from sagacity import (
    BY_ROOT,
    Aggregate,
    DeadLettered,
    DefinitionError,
    ProcessManager,
    Projector,
    Retry,
    Saga,
    SagaState,
    applies,
    handles,
    step,
    workflow,
)
from sagacity.testing import Scenario, Simulation
from tests.logbook import PATIENCE, running


@dataclass(frozen=True)
class Change:
    item: int


@dataclass(frozen=True)
class Added(Change):
    pass


@dataclass(frozen=True)
class Removed(Change):
    pass


class Basket(Aggregate, domain="basket"):
    """An aggregate that records each command as an event."""

    @handles
    def change(self, command: Added | Removed):
        return command

    @applies
    def changed(self, event: Added | Removed) -> None: ...


def timed(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def hidden(function):
    return lambda *arguments: function(*arguments)


def deliver(subscriber):
    with running(":memory:", Basket, subscriber) as runtime:
        for command in (Added(1), Removed(2)):
            runtime.ref(Basket, "b").ask(command)
        runtime.drain(PATIENCE)
        return [letter.error for letter in runtime.dead_letters.list()]


SUBSCRIBERS = {
    "saga": (Saga, {"source": Basket}),
    "process manager": (ProcessManager, {"sources": [Basket], "key": BY_ROOT}),
    "projector": (Projector, {"sources": [Basket]}),
}
each_subscriber = pytest.mark.parametrize(
    ("base", "options"), SUBSCRIBERS.values(), ids=SUBSCRIBERS
)


@each_subscriber
def test_an_event_goes_to_the_handler_for_its_nearest_class(base, options):
    seen = []

    class Follower(base, name="follower", **options):
        @handles
        def any_change(self, event: Change):
            seen.append(("any", event))

        @handles
        def removed(self, event: Removed):
            seen.append(("removed", event))

    assert (deliver(Follower), seen) == ([], [("any", Added(1)), ("removed", Removed(2))])


@each_subscriber
def test_a_method_that_overrides_a_handler_is_the_handler(base, options):
    seen = []

    class Mixin:
        @handles
        def added(self, event: Added):
            seen.append("mixin")

    class Follower(Mixin, base, name="follower", **options):
        def added(self, event: Added):
            seen.append("override")

    assert (deliver(Follower), seen) == ([], ["override"])


def test_a_projectors_async_handler_behind_a_plain_decorator_runs():
    seen = []

    class View(Projector, name="view", sources=[Basket]):
        @handles
        @timed
        async def added(self, event: Added) -> None:
            seen.append(event)

    assert (deliver(View), seen) == ([], [Added(1)])


@pytest.mark.parametrize("kind", ["saga", "process manager"])
def test_any_other_async_handler_behind_one_is_not_counted_as_done(kind):
    base, options = SUBSCRIBERS[kind]

    class Follower(base, name="follower", **options):
        @handles
        @timed
        async def added(self, event: Added): ...

    assert ["its body has not run" in error for error in deliver(Follower)] == [True]


def test_an_async_applies_behind_a_plain_decorator_commits_nothing():
    class Lazy(Basket, domain="lazy"):
        @applies
        @timed
        async def changed(self, event: Added | Removed) -> None: ...

    with running(":memory:", Lazy, retry=Retry(attempts=1)) as runtime:
        with pytest.raises(DeadLettered, match="its body has not run"):
            runtime.ref(Lazy, "a").ask(Added(1))
        assert list(runtime.events(domain="lazy")) == []


def test_a_step_that_yields_is_not_counted_as_done():
    def action(context):
        yield

    with Simulation([flow := workflow("flow", [step("a", hidden(action))])]) as sim:
        assert sim.start(flow, None).result().state is SagaState.FAILED


def test_a_handler_that_a_decorator_hides_is_refused():
    class View(Projector, name="view", sources=[Basket]):
        @hidden
        @handles
        def added(self, event: Added) -> None: ...

    with pytest.raises(DefinitionError, match=r"View\.added would never run"):
        deliver(View)


def test_a_handler_whose_name_is_used_again_is_refused():
    class View(Projector, name="view", sources=[Basket]):
        @handles
        def on(self, event: Added) -> None: ...

        @handles
        def on(self, event: Removed) -> None: ...  # noqa: F811

    with pytest.raises(DefinitionError, match=r"View\.on would never run"):
        deliver(View)


def test_mixins_whose_handlers_share_a_name_are_refused():
    class Adding:
        @handles
        def on(self, event: Added) -> None: ...

    class Removing:
        @handles
        def on(self, event: Removed) -> None: ...

    class View(Adding, Removing, Projector, name="view", sources=[Basket]): ...

    with pytest.raises(DefinitionError, match=r"Removing\.on would never run"):
        deliver(View)


def test_an_event_with_handlers_for_two_unrelated_bases_is_refused():
    class Audited: ...

    @dataclass(frozen=True)
    class Both(Added, Audited): ...

    class Till(Aggregate, domain="till"):
        @applies
        def both(self, event: Both) -> None: ...

    class View(Projector, name="view", sources=[Till]):
        @handles
        def added(self, event: Added) -> None: ...

        @handles
        def audited(self, event: Audited) -> None: ...

    with pytest.raises(DefinitionError, match="give it one of its own"):
        Simulation([Till, View])


def test_one_function_can_be_a_handler_in_two_classes():
    def count(self, event: Added) -> None:
        self.seen += 1

    def counter(domain):
        class Counter(Aggregate, domain=domain):
            seen: int = 0
            added = applies(count)

        return Counter

    first, second = counter("a"), counter("b")
    assert [Scenario(each).given(Added(1)).state.seen for each in (first, second)] == [1, 1]


def test_a_class_may_gain_an_attribute_while_its_handlers_are_read():
    """A runtime that opens in another thread caches its findings on the same class."""

    class Lazy:
        @property
        def __class__(self):
            setattr(Growing, f"cached_{len(vars(Growing))}", None)
            return Lazy

    class Growing(Aggregate, domain="growing"):
        setting = None

        @handles
        def change(self, command: Change) -> None:
            pass

    Growing.setting = Lazy()
    with Simulation([Growing]) as sim:
        assert sim.ref(Growing, "a").ask(Change(1)).events == []
