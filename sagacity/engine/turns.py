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
        """Leave user code after it raised `error`. Raise that again if the code is not at fault."""


def take_turn(
    work: UnitOfWork,
    lane: Lane,
    actor: Actor,
    entry: Entry,
    around: Surroundings,
    telemetry: Telemetry,
) -> BaseException | None:
    """Handle one message. Return the error, if any, after which the actor cannot go on."""
    message, state, code = entry.message, actor.state, around.code
    span = telemetry.start_turn(message) if telemetry.tracing else None
    turn = Turn(message, work.now, state, entry.value, span and span.trace, around.copy_of_state)
    reported, sequence = len(work.reports), 0 if state is None else state.next_sequence
    failure: BaseException | None = None
    code.running = message
    try:
        if entry.row is not None and entry.row.discarded:
            effects = _discard(work, lane, actor, entry, turn, sequence)
        elif entry.error is not None:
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
                # A size limit refused the command after some events had changed the state.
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
    """The turn of a dead letter that an operator has discarded. A command is then refused."""
    effects = actor.behavior.discarded(turn) if actor.fault is None else Effects()
    if entry.message.kind in COMMANDS:
        if effects.events:
            work.keep(lane, entry, effects, sequence + len(effects.events))
        raise Rejected("an operator discarded it", "discarded")
    return effects
