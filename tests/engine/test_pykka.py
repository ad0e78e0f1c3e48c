"""What Sagacity relies on inside pykka, and what pykka's users may rely on in Sagacity."""

import inspect

import pykka
import pytest

from sagacity import Future, Rejected, UsageError
from sagacity.engine.actor import Actor
from tests.logbook import PATIENCE, Write, eventually, logbook, refuse, running

Log = logbook(no=refuse)


@pytest.fixture
def runtime():
    with running(":memory:", Log) as runtime:
        yield runtime


def test_the_hooks_that_are_overridden_are_all_that_pykka_requires():
    hooks = {"_create_actor_inbox", "_create_future", "_start_actor_loop"}
    assert pykka.Actor.__abstractmethods__ == hooks
    assert not inspect.isabstract(Actor)


def test_every_public_method_of_a_pykka_ref_is_overridden(runtime):
    public = {name for name in vars(pykka.ActorRef) if not name.startswith("_")}
    assert public <= vars(type(runtime.ref(Log, "a"))).keys()


def test_actors_refs_and_futures_are_pykkas_but_stay_out_of_its_global_registry(runtime):
    ref = runtime.ref(Log, "a")
    future = ref.ask(Write("x"), block=False)
    future.get()
    [actor] = runtime._host._dispatcher._cache._actors.values()
    assert isinstance(actor, pykka.Actor)
    assert isinstance(ref, pykka.ActorRef)
    assert isinstance(future, pykka.Future)
    assert pykka.ActorRegistry.get_all() == []
    assert "log/a" in repr(ref)
    assert {ref, runtime.ref(Log, "a")} == {ref} != {runtime.ref(Log, "b")}


def test_pykkas_combinators_work_on_replies(runtime):
    one, two = (runtime.ref(Log, "a").ask(Write(text), block=False) for text in "xy")
    assert one.map(lambda receipt: receipt.next_sequence).get(timeout=PATIENCE) == 1
    assert one.join(two).get(timeout=PATIENCE) == pykka.get_all([one, two], timeout=PATIENCE)
    with pytest.raises(Rejected):
        runtime.ref(Log, "a").ask(Write("no"), block=False).map(str).get()


def test_a_future_times_out_and_fails_as_pykkas_do():
    future = Future()
    with pytest.raises(pykka.Timeout):
        future.get(timeout=0)
    future.set_exception((KeyError, KeyError("x"), None))
    with pytest.raises(KeyError):
        future.get()


def test_stop_evicts_and_the_next_message_brings_the_actor_back(runtime):
    ref = runtime.ref(Log, "a")
    ref.ask(Write("x"))
    assert ref.stop() is True
    eventually(lambda: not runtime._host._dispatcher._cache)
    assert ref.is_alive()
    assert ref.ask(Write("y")).next_sequence == 2
    runtime.close()
    assert not ref.is_alive()


def test_a_proxy_is_refused(runtime):
    with pytest.raises(UsageError, match="bypass the journal"):
        runtime.ref(Log, "a").proxy()
