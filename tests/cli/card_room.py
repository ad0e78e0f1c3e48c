"""The poker example, with a saga that notes each pot and fails while the shop is broken."""

from sagacity import Saga, Send, handles
from sagacity.domains import poker
from sagacity.domains.poker.hand_messages import PotAwarded
from tests.inspection.shop import Pad, Write, check_working


class Ledger(Saga, name="ledger", source=poker.Hand):
    """A saga that writes each awarded pot to a pad."""

    @handles
    def note(self, event: PotAwarded) -> Send:
        check_working()
        return Send(Pad, "pots", Write(event.shares))


COMPONENTS = [*poker.COMPONENTS, Pad, Ledger]
