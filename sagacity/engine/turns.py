"""One turn: an actor handles one message, and a unit of work records what came of it.

Both a batch's rounds and lone commands run their turns through `take_turn`.
"""

from typing import Any, Protocol

from sagacity.components.turn import Effects, Turn
from sagacity.engine.cache.actor_cache import NotLoaded
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.engine.lanes.retries import supervise
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.engine.lanes.user_code import UserCode
from sagacity.errors import Rejected, SequenceMismatch
from sagacity.model import COMMANDS, Address
from sagacity.observability.telemetry import Telemetry


class Surroundings(Protocol):
    """What a turn needs from whoever runs it."""

    code: UserCode

    def copy_of_state(self, address: Address) -> Any:
        """A copy of another actor's state, for a saga's handler."""

    def leave_after(self, error: BaseException) -> None:
        """Note that user code has ended with `error`. Re-raise an error that is not the handler's
        fault, such as a store outage, so that it does not count against the message."""


def take_turn(
    work: UnitOfWork,
    lane: Lane,
    actor: Actor,
    entry: Entry,
    around: Surroundings,
    telemetry: Telemetry,
) -> BaseException | None:
    """Have the actor handle one message, and record the result in `work`.

    Return None if the actor can take its next message, as it usually can after refusing a command.
    Return `NotLoaded` if the turn must run again once another actor has loaded. Any other error
    that is returned means that the actor's state can no longer be trusted.
    """
    message, state, code = entry.message, actor.state, around.code
    span = telemetry.start_turn(message) if telemetry.tracing else None
    trace = span and span.trace
    turn = Turn(message, work.now, state, entry.value, trace, around.copy_of_state, work.workers)
    reported, sequence = len(work.reports), 0 if state is None else state.next_sequence
    failure: BaseException | None = None
    code.running = message
    try:
        if entry.row is not None and entry.row.discarded:
            effects = _discard(work, lane, actor, entry, turn, sequence)
        elif entry.error is not None and entry.failed_on in (None, (actor.edition, sequence)):
            raise entry.error
        elif message.expected_sequence not in (None, sequence) and actor.fault is None:
            expected = message.expected_sequence
            raise SequenceMismatch(f"expected sequence {expected}, but it is {sequence}")
        else:
            effects = actor.on_receive(turn)
    except BaseException as error:
        around.leave_after(error)
        if isinstance(error, NotLoaded):
            failure = error
        elif isinstance(error, Rejected) and message.kind in COMMANDS:
            work.refuse(lane, entry, turn, error, sequence)
            if state is not None and state.next_sequence != sequence:
                # The refusal, such as a size limit's, came after events had changed the state.
                failure = error
        else:
            supervise(work, lane, entry, failure := error)
    else:
        code.running = None  # This is `code.leave()`, written out to save a call on each turn.
        if code.is_challenged:
            code.leave()
        work.accept(lane, entry, effects, sequence + len(effects.events), turn.trace)
    if span is not None:
        telemetry.end_turn(span)
        for report in work.reports[reported : reported + 1]:
            report.span = span
    return failure


def _discard(
    work: UnitOfWork, lane: Lane, actor: Actor, entry: Entry, turn: Turn, sequence: int
) -> Effects:
    """Return the effects of a dead letter that an operator has discarded; its handler is not run.

    For a command, record any events and timers here, and raise `Rejected` instead.
    """
    effects = actor.behavior.discarded(turn) if actor.fault is None else Effects()
    if entry.message.kind in COMMANDS:
        if effects.events or effects.timers:
            work.keep(lane, entry, effects, sequence + len(effects.events))
        raise Rejected("an operator discarded it", "discarded")
    return effects
