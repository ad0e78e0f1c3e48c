"""The turns of a batch's groups, which follow the other turns of the batch's first round."""

from collections import defaultdict

from sagacity.components.copies import copy_of
from sagacity.engine.cache.actor_cache import ActorCache
from sagacity.engine.cache.reads import Reads
from sagacity.engine.callers.answers import conflict, failure, stored_receipt
from sagacity.engine.drafts import Drafter
from sagacity.engine.guards.guards import Guards
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.groups import REFUSED_WITH_GROUP, Answer, Group
from sagacity.engine.lanes.lanes import Entry, Lane, Lanes
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.errors import CommandIdConflict, UnknownShape
from sagacity.journal import inbox
from sagacity.journal.outcomes import Name
from sagacity.journal.records import InboxRow, Outcome
from sagacity.journal.sql import PAGE_BYTES
from sagacity.model import NEVER, Address
from sagacity.observability.telemetry import Telemetry


class GroupTurns:
    """Runs groups under the locks of all their aggregates, and adds their rows to a round."""

    def __init__(
        self,
        lanes: Lanes,
        work: UnitOfWork,
        reads: Reads,
        *,
        cache: ActorCache,
        drafter: Drafter,
        guards: Guards,
        policy: BatchPolicy,
        telemetry: Telemetry,
    ) -> None:
        self._lanes, self._work, self._reads, self._session = lanes, work, reads, reads.tx.session
        self._cache, self._drafter, self._guards = cache, drafter, guards
        self._policy, self._telemetry = policy, telemetry

    def run(self, groups: list[Group]) -> list[tuple[Group, Answer]]:
        """Run the groups that need not wait, in order, and return each with its caller's answer."""
        work, answered = self._work, list[tuple[Group, Answer]]()
        wanted = [name for group in groups if not group.reply.is_new for name in _names(group)]
        found = self._session.outcomes(wanted) if wanted else []
        outcomes = {(each.id, each.component, each.key): each for each in found}
        # A repeat of a command from this very round can be answered only once that has committed.
        unwritten = {(each.id, each.component, each.key) for each in work.changes.outcomes}
        unwritten |= {(each.message_id, each.component, each.key) for each in work.changes.letters}
        last_row = self._session.last_inbox_id() if self._reads.tx.heads.backlog else 0
        blocked: set[Address] = set()
        """The aggregates of the groups that were passed over."""
        self._policy.begin_slice()
        for group in groups:
            answer: Answer | None = None
            if group.last_earlier_row is None:
                group.last_earlier_row = last_row
            group.waits_until = 0
            has_time = not answered or (self._policy.allows_turn() and work.size <= PAGE_BYTES)
            names = _names(group)
            if group.reply.done:
                continue
            if has_time and blocked.isdisjoint(group.targets) and unwritten.isdisjoint(names):
                stored = [outcomes.get(name) for name in names]
                answer = self._repeat(group, stored) if any(stored) else self._attempt(group)
            if answer is None:
                blocked.update(group.targets)
            else:
                unwritten.update(names)
                answered.append((group, answer))
        return answered

    def _attempt(self, group: Group) -> Answer | None:
        """Run a group's turns. Return None if it must wait for a later batch."""
        lanes = [self._lanes.get(address) for address in dict.fromkeys(group.targets)]
        for lane in lanes:
            if lane is None:  # Its partition is not locked.
                return None
            left = lane.runnable()[lane.done :]
            row = left[0].row if left else lane.beyond
            is_later = row is not None and row.id > (group.last_earlier_row or 0)
            if (left or row) and not (is_later and lane.actor):
                return self._wait(group, lane, row)
        actors = {lane.address: lane.actor for lane in lanes if lane and lane.actor}
        if len(actors) < len(lanes):
            # An actor is still loading. If the others were evicted meanwhile, a group with more
            # aggregates than the cache holds would never have them all.
            self._cache.keep(actors, self._work.now)
            return None
        copies = {}
        for address, actor in actors.items():
            copies[address] = copy = Actor(actor.behavior, actor.key)
            copy.edition, copy.is_large = actor.edition, actor.is_large
            if error := actor.fault or self._copy_state(actor, copy):
                group.name_command(error, group.targets.index(address), actor.behavior.name)
                self._drop_failed(actors)
                return error
        return self._take_turns(group, actors, copies)

    def _drop_failed(self, actors: dict[Address, Actor]) -> None:
        """Discard the actors that could not be loaded, so that the next command tries afresh."""
        for address, actor in actors.items():
            if actor.fault is not None:
                self._cache.drop(address)
                self._lanes[address].actor = None

    def _copy_state(self, actor: Actor, copy: Actor) -> BaseException | None:
        def run() -> None:
            copy.state = copy_of(actor.state)

        return self._reads.code.fault_of(actor, run)

    def _take_turns(
        self, group: Group, actors: dict[Address, Actor], copies: dict[Address, Actor]
    ) -> Answer:
        work = self._work
        entries = [self._guards.screen(member.for_one_try()) for member in group.members]
        draft = self._drafter.draft(
            entries, group.targets, copies, self._reads, work.now, work.carry_to
        )
        if draft.has_failed:
            self._telemetry.not_committed(draft.work.reports)
        else:
            work.absorb(draft.work)
        if draft.error is not None:
            aggregate = actors[group.targets[draft.index]].behavior.name
            group.name_command(draft.error, draft.index, aggregate)
            return draft.error
        last: dict[Address, Entry] = dict(zip(group.targets, entries, strict=True))
        for address, actor in actors.items():
            actor.state, actor.is_large = copies[address].state, copies[address].is_large
            if self._policy.turn_ended:
                self._policy.turn_ended(self._lanes[address], last[address].message)
        return draft.receipts()

    def _wait(self, group: Group, lane: Lane, row: InboxRow | None) -> BaseException | None:
        """Let a group wait for a lane's next message, or return the error that ends its wait."""
        if row is not None and not inbox.is_due(row, self._work.now):
            group.waits_until = row.due or NEVER
        if row is not None and inbox.state_of(row) is inbox.State.HELD and row.due is None:
            name = f"{lane.behavior.name}/{lane.address.key}"
            return UnknownShape(f"nothing was stored, as {name} waits for other code: {row.note}")
        return None

    def _repeat(self, group: Group, stored: list[Outcome | None]) -> Answer:
        """Answer a group whose id has been used, from its commands' outcomes."""
        registry = self._lanes.registry
        behaviors = [registry.get(address.component) for address in group.targets]
        outcomes = []
        for behavior, member, outcome in zip(behaviors, group.members, stored, strict=True):
            message = member.message
            if outcome is None:
                return CommandIdConflict(
                    f"command id {message.id!r} was already used on some of these aggregates, but "
                    f"{behavior.name}/{message.key} has no record of it: it was used for other "
                    "commands, or that aggregate has been erased since"
                )
            if error := conflict(behavior, message, outcome):
                return error
            outcomes.append(outcome)
        refused = [index for index, outcome in enumerate(outcomes) if failure(outcome)]
        if refused:
            index = min(refused, key=lambda n: outcomes[n].code == REFUSED_WITH_GROUP)
            refusal = failure(outcomes[index])
            assert refusal is not None
            group.name_command(refusal, index, behaviors[index].name)
            return refusal
        events = defaultdict(list)
        for row in self._session.events_of(outcomes):
            events[row.causation_id, row.component, row.key].append(row)
        return [
            stored_receipt(behavior, outcome, events[outcome.id, outcome.component, outcome.key])
            for behavior, outcome in zip(behaviors, outcomes, strict=True)
        ]


def _names(group: Group) -> list[Name]:
    return [
        (m.message.id, *address) for m, address in zip(group.members, group.targets, strict=True)
    ]
