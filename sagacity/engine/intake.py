"""Building a round's lanes: stored messages first, then those that have just arrived."""

from collections import defaultdict
from collections.abc import Iterable

from sagacity.engine.lanes import Entry, Lane
from sagacity.engine.mailbox import Lanes
from sagacity.engine.wiring import Wiring
from sagacity.errors import CorruptRecord
from sagacity.journal.queries import PAGE_BYTES, DueMessage
from sagacity.journal.records import InboxRow, decode_message
from sagacity.journal.writes import Transaction
from sagacity.model import RECORDED, SIGNAL, Address, Message

DAMAGED = "(damaged)"
_FEWEST_ROWS = 8


def readable_message(component: str, key: str, body: bytes) -> Message:
    """Decode a stored message. A damaged one becomes a message that can only be dead-lettered."""
    try:
        return decode_message(body)
    except CorruptRecord:
        return Message(component, key, SIGNAL, DAMAGED, DAMAGED, body, DAMAGED, 0)


class Intake:
    def __init__(self, wiring: Wiring, requests: Lanes) -> None:
        self._wiring = wiring
        self._partition = wiring.store.partition
        self._behaviors = wiring.registry.by_stored
        self.lanes: dict[Address, Lane] = {}
        for address, entries in requests.items():
            behavior = self._behaviors.get(address[0]) or wiring.registry.get(address[0])
            self.lanes[address] = Lane(address, behavior, self._partition(*address), entries)
        self.asked = len(self.lanes)

    def lane(self, address: Address) -> Lane:
        lane = self.lanes.get(address)
        if lane is None:
            behavior = self._behaviors[address[0]]
            lane = self.lanes[address] = Lane(address, behavior, self._partition(*address), [])
        return lane

    def add_due(self, rows: Iterable[DueMessage]) -> None:
        for row in rows:
            lane, id = self.lane((row.component, row.key)), row.id
            if lane.polled is None:
                lane.polled = [id]
            else:
                lane.polled.append(id)

    def add_arrival(self, message: Message) -> None:
        """Add an event or a timer. It goes ahead of callers, whose messages can be put back."""
        lane = self.lane((message.component, message.key))
        if lane.entries and lane.entries[-1].reply is not None:
            # The list is the batch's record of its callers, and must stay as it is.
            place = next(n for n, entry in enumerate(lane.entries) if entry.reply is not None)
            lane.entries = [*lane.entries[:place], Entry(message), *lane.entries[place:]]
        else:
            lane.entries.append(Entry(message))

    def load_stored(self, tx: Transaction) -> None:
        if not tx.heads.backlog:
            return
        polled = sum(lane.polled is not None for lane in self.lanes.values())
        share = max(self._wiring.config.batch_size // max(polled, 1), _FEWEST_ROWS)
        share = 1 << (share.bit_length() - 1)  # Few sizes make few statements to prepare.
        by_limit = defaultdict(list)
        for address, lane in self.lanes.items():
            limit = lane.behavior.job_size or (_FEWEST_ROWS if lane.polled is None else share)
            by_limit[limit].append(address)
        room = PAGE_BYTES
        for limit, addresses in by_limit.items():
            stored: dict[Address, list[InboxRow]] = defaultdict(list)
            for row in tx.session.lanes(addresses, limit + 1):
                stored[row.component, row.key].append(row)
            for address in addresses:
                if address in stored:
                    room = self._fill(tx, self.lanes[address], stored[address], limit, room)

    def _fill(
        self, tx: Transaction, lane: Lane, rows: list[InboxRow], limit: int, room: int
    ) -> int:
        entries: list[Entry] = []
        for row in rows:
            # A claimed job's messages are all needed, to settle its report.
            is_claimed = lane.behavior.job_size and rows[0].owner
            if len(entries) == limit or (not row.body and room <= 0 and not is_claimed):
                lane.beyond = row
                break
            if not row.body:
                row.body = tx.session.body(row.id)
                room -= len(row.body)
            entries.append(Entry(readable_message(*lane.address, row.body), None, None, row))
        lane.loaded = len(entries)
        lane.entries = entries + lane.entries
        return room

    def load_outcomes(self, tx: Transaction) -> set[str]:
        """Find the commands that were answered before. Return the ids of timers still set."""
        commands, timers = [], []
        for (component, key), lane in self.lanes.items():
            for entry in lane.entries:
                if entry.reply is not None and entry.reply.is_new:
                    continue
                message = entry.message
                if message.kind in RECORDED:
                    commands.append((message.id, component, key))
                if message.timer is not None:
                    timers.append((component, key, message.timer))
        for outcome in tx.session.outcomes(commands) if commands else ():
            lane = self.lanes[outcome.component, outcome.key]
            if lane.outcomes is None:
                lane.outcomes = {}
            lane.outcomes[outcome.id] = outcome
        return tx.session.timer_ids(timers) if timers else set()
