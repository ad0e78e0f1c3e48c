"""Moving events from a subscriber's routing lane to the lanes of the actors that handle them.

Finding the key of the actor for an event may run user code. `lanes/feeds.py` usually does that as
it reads the event. While the process is looking for the cause of a crash or a failed batch, or if
the event cannot be decoded, the event first goes to the lane `ROUTING`. There it can be retried or
held like any other message.
"""

from msgspec.structs import replace

from sagacity.components.protocols import Subscribes
from sagacity.engine.cache.reads import Reads
from sagacity.engine.guards.guards import Guards
from sagacity.engine.lanes.feeds import ROUTING
from sagacity.engine.lanes.lanes import Lane
from sagacity.engine.lanes.retries import supervise
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.errors import Undeliverable


def is_routing(lane: Lane) -> bool:
    return lane.address.key == ROUTING and isinstance(lane.behavior, Subscribes)


def route(lane: Lane, work: UnitOfWork, guards: Guards, reads: Reads) -> None:
    """Forward each event in a routing lane to its actor's lane, unless an operator has discarded
    the event. Stop at the first event that fails or must wait."""
    assert isinstance(lane.behavior, Subscribes)
    for entry in lane.runnable():
        if not guards.may_run(lane, entry, work.now):
            return
        if entry.row is None or not entry.row.discarded:
            try:
                guards.screen(entry).raise_error()
                reads.code.running = entry.message
                key = lane.behavior.route(entry.message)
                reads.code.leave()
                if key == ROUTING:
                    raise Undeliverable(f"the key {ROUTING!r} is reserved")
            except BaseException as error:
                reads.leave_after(error)
                supervise(work, lane, entry, error)
                return
            work.send(lane, [replace(entry.message, key=key)])
        lane.done += 1
