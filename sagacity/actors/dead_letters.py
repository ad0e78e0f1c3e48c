"""The dead-letter queues: one actor for each domain, which records operators' decisions.

A dead letter is stored in the commit of the turn that failed. An operator's decision to replay or
discard it is a command to the domain's queue, whose events are the audit trail.
"""

from dataclasses import dataclass

from sagacity.actors.aggregate import Aggregate, AggregateBehavior
from sagacity.components.handlers import applies, handles
from sagacity.components.protocols import Behavior, Setup
from sagacity.components.turn import Effects, Turn
from sagacity.journal.records import QUEUES, ResolutionRow, resolution_links


@dataclass(frozen=True)
class Resolution:
    """The fields that describe a dead letter in the queue's commands and events."""

    letter_id: str
    component: str
    root: str
    message_id: str
    message_type: str
    error: str


@dataclass(frozen=True)
class ReplayLetter(Resolution):
    """The command to try a dead letter's message again."""


@dataclass(frozen=True)
class DiscardLetter(Resolution):
    """The command to give up on a dead letter's message."""


@dataclass(frozen=True)
class LetterReplayed(Resolution):
    """Records that an operator replayed a dead letter."""


@dataclass(frozen=True)
class LetterDiscarded(Resolution):
    """Records that an operator discarded a dead letter."""


class DeadLetterQueue(Aggregate, domain=QUEUES):
    """The aggregate that records how one domain's dead letters were resolved.

    Its root is the domain's name. Each command uses its letter's id as the command id, so a letter
    can be resolved only once.
    """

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
    """Runs a `DeadLetterQueue`, and adds to each turn the rows that resolve and link the letter."""

    runs_alone = False

    def turn(self, turn: Turn) -> Effects:
        turn.value = command = turn.value or self.decode(turn.message)
        effects = super().turn(turn)
        effects.rows = [
            ResolutionRow(command.letter_id, int(isinstance(command, DiscardLetter))),
            *resolution_links(turn.message.id, turn.message.key, command.root, command.message_id),
        ]
        return effects
