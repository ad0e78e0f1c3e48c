"""Running callers' commands on copies of their aggregates' states, so the result can be dropped.

A lone command needs that because its state may be out of date. A group needs it because a later
command may refuse what the earlier commands have done.
"""

from collections.abc import Callable, Collection, Sequence
from typing import cast

from msgspec import Struct

from sagacity.components.registry import Registry
from sagacity.components.turn import Turn
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.groups import REFUSED_WITH_GROUP
from sagacity.engine.lanes.lanes import Entry, Lane, Lanes
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.engine.turns import Surroundings, take_turn
from sagacity.errors import Rejected
from sagacity.journal.records import EXPIRED, REMOVED
from sagacity.model import Address
from sagacity.observability.telemetry import Telemetry


class Draft(Struct):
    """What came of the commands. Nothing of it is stored yet."""

    work: UnitOfWork
    lanes: Lanes
    error: BaseException | None = None
    """The first refusal or failure. After a refusal, `work` records every command as refused."""
    index: int = 0
    """Which command `error` came of."""
    has_failed: bool = False
    """Whether `error` is a failure, after which `work` must not be written."""

    def receipts(self) -> list[Receipt]:
        """Each command's receipt, if all were accepted."""
        return cast("list[Receipt]", [*self.work.answers.values()])


class Drafter:
    """Makes drafts. Any thread may use it."""

    def __init__(
        self,
        registry: Registry,
        partition: Callable[[str, str], int],
        telemetry: Telemetry,
        new_id: Callable[[], str],
    ) -> None:
        self._registry, self._partition = registry, partition
        self._telemetry, self._new_id = telemetry, new_id

    def draft(
        self,
        entries: Sequence[Entry],
        targets: Sequence[Address],
        actors: dict[Address, Actor],
        around: Surroundings,
        now: int,
        carry_to: Collection[int] = (),
    ) -> Draft:
        """Run the commands in order, up to the first that is refused or fails.

        `targets` has each command's address. The states of `actors` are changed, so pass copies.
        """
        lanes = Lanes(self._registry, self._partition, {}, 0)
        heads = {}
        for address, actor in actors.items():
            part = self._partition(address.component, address.key)
            lanes[address] = Lane(address, actor.behavior, part, [], actor=actor)
            heads[address] = actor.state.next_sequence
        work = UnitOfWork(lanes, now, carry_to, self._new_id)
        for index, entry in enumerate(entries):
            lane, actor = lanes[address := targets[index]], actors[address]
            if actor.edition < 0:
                error = lane.behavior.if_removed(entry.message, actor.edition == EXPIRED)
                assert isinstance(error, Rejected)
                work.refuse(lane, entry, Turn(entry.message, now), error, 0)
            else:
                failure = take_turn(work, lane, actor, entry, around, self._telemetry)
            if (answer := work.answers.get(entry.reply)) is None:
                return Draft(work, lanes, failure, index, has_failed=True)
            if isinstance(answer, Rejected):
                draft = Draft(work, lanes, answer, index)
                if len(entries) > 1 or actor.edition < 0:
                    self._refuse_all(draft, entries, targets, heads)
                return draft
        for report in work.reports[:-1]:
            report.is_partial = True
        return Draft(work, lanes)

    def _refuse_all(
        self,
        draft: Draft,
        entries: Sequence[Entry],
        targets: Sequence[Address],
        heads: dict[Address, int],
    ) -> None:
        """Replace a draft's work with a refusal of each command, so that none can be repeated."""
        *dropped, report = draft.work.reports
        self._telemetry.not_committed(dropped)
        lanes = Lanes(self._registry, self._partition, {}, 0)
        work = draft.work = UnitOfWork(lanes, draft.work.now, (), self._new_id)
        # The reason is kept only with the command that gave it, since it may quote personal data.
        other = Rejected("another command of its group was refused", REFUSED_WITH_GROUP)
        for index, (entry, address) in enumerate(zip(entries, targets, strict=True)):
            lane, error = draft.lanes[address], draft.error if index == draft.index else other
            assert isinstance(error, Rejected)
            work.refuse(lane, entry, Turn(entry.message, work.now), error, heads[address])
            if lane.actor is not None and lane.actor.edition < 0:
                work.changes.outcomes[-1].payload = REMOVED
                work.changes.outcomes[-1].metadata = None
        work.reports = [report]
