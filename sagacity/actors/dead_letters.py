"""The dead-letter actors, one for each domain.

A letter is filed in the commit of the turn that failed. What an operator then decides is a
command to the domain's actor, whose events are the audit record.
"""

from dataclasses import dataclass

from sagacity.actors.aggregate import Aggregate, AggregateBehavior
from sagacity.components.handlers import applies, handles
from sagacity.components.protocols import Behavior, Setup
from sagacity.components.turn import Effects, Turn
from sagacity.journal.records import ResolutionRow


@dataclass(frozen=True)
class Resolution:
    letter_id: str
    component: str
    root: str
    message_id: str
    message_type: str
    error: str


@dataclass(frozen=True)
class ReplayLetter(Resolution):
    pass


@dataclass(frozen=True)
class DiscardLetter(Resolution):
    pass


@dataclass(frozen=True)
class LetterReplayed(Resolution):
    pass


@dataclass(frozen=True)
class LetterDiscarded(Resolution):
    pass


class DeadLetterQueue(Aggregate, domain="sagacity.dlq"):
    """Its root is the domain. A command's id is that of its letter, so each is resolved once."""

    resolved: int = 0

    @handles
    def replay(self, command: ReplayLetter) -> LetterReplayed:
        return LetterReplayed(**vars(command))

    @handles
    def discard(self, command: DiscardLetter) -> LetterDiscarded:
        return LetterDiscarded(**vars(command))

    @applies
    def count(self, event: LetterReplayed | LetterDiscarded) -> None:
        self.resolved += 1

    @classmethod
    def _behaviors(cls, setup: Setup) -> list[Behavior]:
        return [DeadLetterBehavior(cls, cls._identity, setup)]


class DeadLetterBehavior(AggregateBehavior):
    def turn(self, turn: Turn) -> Effects:
        turn.value = command = turn.value or self.decode(turn.message)
        effects = super().turn(turn)
        effects.rows = [ResolutionRow(command.letter_id, int(isinstance(command, DiscardLetter)))]
        return effects
