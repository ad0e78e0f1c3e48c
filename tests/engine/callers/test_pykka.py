"""What Sagacity uses of pykka, and what pykka's users may rely on in Sagacity."""

import pykka
import pytest

from sagacity import Future, Rejected, UsageError
from sagacity.engine.lanes.actor import Actor
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, Fault, Write, logbook, refuse, running

Log = logbook(no=refuse)


@pytest.fixture
def runtime():
    with running(":memory:", Log) as runtime:
        yield runtime


@pytest.fixture
def hooks(monkeypatch):
    """A list that records each call of a pykka lifecycle hook, as its name and its actor."""
    calls = []

    def spy(name, hook):
        return lambda actor, *arguments: calls.append((name, actor)) or hook(actor, *arguments)

    for name in ("on_start", "on_receive", "on_failure", "on_stop"):
        monkeypatch.setattr(Actor, name, spy(name, getattr(Actor, name)))
    return calls


def test_an_actor_lives_through_pykkas_lifecycle(hooks):
    Flaky = logbook(flaky=Fault(1))
    with Simulation([Flaky]) as sim:
        ref = sim.ref(Flaky, "a")
        ref.ask(Write("flaky"))
        assert ref.stop() is True
        assert ref.ask(Write("again")).next_sequence == 2

    lives = {}
    for name, actor in hooks:
        lives.setdefault(actor, []).append(name)
    assert list(lives.values()) == [
        ["on_start", "on_receive", "on_failure"],
        ["on_start", "on_receive", "on_stop"],
        ["on_start", "on_receive", "on_stop"],
    ]
    failed, stopped, _ = lives
    assert isinstance(failed, pykka.Actor)
    with pytest.raises(RuntimeError, match="broken"):
        failed.on_receive(None)
    with pytest.raises(pykka.ActorDeadError):
        stopped.on_receive(None)


def test_every_public_member_of_a_ref_works_or_refuses_clearly(runtime):
    ref = runtime.ref(Log, "a")
    works = {
        "ask": lambda: ref.ask(Write("x")).next_sequence == 1,
        "tell": lambda: ref.tell(Write("y")) is None,
        "stop": lambda: ref.stop(block=False).get(),
        "is_alive": ref.is_alive,
        "actor_urn": lambda: ref.actor_urn == "urn:sagacity:log/a",
        "actor_stopped": lambda: not ref.actor_stopped.is_set(),
    }
    refuses = {
        "proxy": ref.proxy,
        "actor_inbox": lambda: ref.actor_inbox.put(Write("z")),
        "actor_class": ref.actor_class.start,
    }
    members = {*vars(pykka.ActorRef), *pykka.ActorRef.__annotations__}
    assert {name for name in members if not name.startswith("_")} == {*works, *refuses}
    assert all(use() for use in works.values())
    for use in refuses.values():
        with pytest.raises(UsageError, match="bypass the journal"):
            use()
    runtime.close()
    assert ref.actor_stopped.wait(0)
    assert not ref.is_alive()


def test_refs_and_futures_are_pykkas_but_stay_out_of_its_global_registry(runtime):
    ref = runtime.ref(Log, "a")
    future = ref.ask(Write("x"), block=False)
    future.get()
    assert isinstance(ref, pykka.ActorRef)
    assert isinstance(future, pykka.Future)
    assert pykka.ActorRegistry.get_all() == []
    assert "log/a" in repr(ref)
    assert {ref, runtime.ref(Log, "a")} == {ref} != {runtime.ref(Log, "b")}


def test_pykkas_combinators_work_on_replies(runtime):
    one, two = (runtime.ref(Log, "a").ask(Write(text), block=False) for text in "xy")
    assert one.join(two).get(timeout=PATIENCE) == pykka.get_all([one, two], timeout=PATIENCE)
    heads = one.join(two).map(lambda receipts: [each.next_sequence for each in receipts])
    assert heads.filter(lambda head: head > 1).get() == [2]
    assert heads.reduce(int.__add__).get() == 3
    with pytest.raises(UsageError, match="can only be waited for"):
        heads.when_done(print)
    with pytest.raises(Rejected):
        runtime.ref(Log, "a").ask(Write("no"), block=False).map(str).get()


def test_a_future_is_set_times_out_and_fails_as_pykkas_do():
    failed, done, hooked = Future(), Future(), Future()
    with pytest.raises(pykka.Timeout):
        failed.get(timeout=0)
    failed.set_exception((KeyError, KeyError("x"), None))
    with pytest.raises(KeyError):
        failed.get()
    done.set(1)
    hooked.set_get_hook(lambda timeout: timeout)
    assert (done.get(), hooked.get(timeout=7)) == (1, 7)
