"""The features, with the sides that do each feature's work and the size of their turns.

The sizes keep a turn of the larger size near half a second, so slow sides have smaller sizes.
"""

from collections.abc import Callable
from functools import partial

from benchmarks.features import peer_dbos, works
from benchmarks.features import peer_eventsourcing as peer_es
from benchmarks.features.callers import AsyncCaller, Caller, Work
from benchmarks.features.django_caller import DjangoCaller
from benchmarks.features.trials import Trial
from benchmarks.features.turns import Side

CALLERS = {"sync": Caller, "async": AsyncCaller, "Django": DjangoCaller}
EVERY = tuple(CALLERS)


def ours(work: Work, size: int, interfaces: tuple[str, ...] = ("sync", "async")) -> list[Side]:
    return [Side(name, partial(CALLERS[name].perform, work), size) for name in interfaces]


def dbos(work: Callable[[Trial], None], size: int) -> Side:
    return Side("DBOS", work, size, is_peer=True)


def eventsourcing(work: Callable[[Trial], None], size: int) -> Side:
    return Side("eventsourcing", work, size, is_peer=True)


def _variant(name: str, work: Work, size: int) -> list[Side]:
    return [side._replace(name=f"{side.name}, {name}") for side in ours(work, size)]


FEATURES: dict[str, list[Side]] = {
    "ask, one at a time": [*ours(works.asks, 30, EVERY), eventsourcing(peer_es.asks, 30)],
    "tell, one at a time": [*ours(works.tells, 15, EVERY), dbos(peer_dbos.enqueues, 5)],
    "tell through the outbox, one at a time": [
        *ours(works.outbox, 15, EVERY),
        dbos(peer_dbos.enqueues_in_transactions, 5),
    ],
    "messages to a run, each emitted, one at a time": [
        *ours(works.messages, 20),
        dbos(peer_dbos.messages, 5),
    ],
    "commands in flight, with logs and tracing": [
        *ours(works.in_flight, 150),
        *_variant("JSON logs", works.logged, 150),
        *_variant("traced", works.traced, 150),
        eventsourcing(peer_es.in_flight, 50),
    ],
    "timers, set and fired": [*ours(works.timers, 120), dbos(peer_dbos.sleeps, 8)],
    "commands through a saga": [
        *ours(works.saga, 120),
        eventsourcing(peer_es.process_application, 25),
    ],
    "commands through a process manager": [
        *ours(works.process_manager, 120),
        eventsourcing(peer_es.process_application, 25),
    ],
    "commands to a projector": [
        *ours(works.projector, 150),
        *_variant("async handler", works.async_projector, 150),
        eventsourcing(partial(peer_es.projector, peer_es.MemoryView), 50),
    ],
    "commands to a transactional projector": [
        *ours(works.transactional_projector, 80, EVERY),
        eventsourcing(partial(peer_es.projector, peer_es.TableView), 30),
    ],
    "events of a rebuild": [
        *ours(works.rebuild, 400),
        eventsourcing(partial(peer_es.rebuild, peer_es.MemoryView), 400),
    ],
    "events of a rebuild in memory": [
        *ours(works.rebuild_in_memory, 400),
        eventsourcing(partial(peer_es.rebuild, peer_es.MemoryView), 400),
    ],
    "events of a transactional rebuild": [
        *ours(works.transactional_rebuild, 100, EVERY),
        eventsourcing(partial(peer_es.rebuild, peer_es.TableView), 100),
    ],
    "runs of one transactional step": [
        *ours(works.transactional_steps, 10, EVERY),
        dbos(peer_dbos.transactional_steps, 5),
    ],
    "children of one run": [*ours(works.children, 50), dbos(peer_dbos.children, 8)],
    # The last three features have no `block=False`.
    "imported events": ours(works.imports, 200, ("sync",)),
    "erasures": ours(works.erasures, 2_000, ("sync",)),
    "rewrites": ours(works.rewrites, 2_000, ("sync",)),
}
"""The first side of a feature is the one that its peer is compared with."""
