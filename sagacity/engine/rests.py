"""Putting off the work that lone commands cause, so that more of that work shares one commit."""

from collections import Counter
from collections.abc import Callable, Iterable

from sagacity.engine.lanes.lanes import Lanes
from sagacity.journal.queries import DueMessage
from sagacity.model import Address


class Rests:
    """Tracks which stored work is put off, and until when.

    A rest is a short time in which the dispatcher feeds no subscriber, or leaves one component's
    stored messages waiting. Times are in ticks, the readings of the process's monotonic clock.
    """

    def __init__(self, ticks: Callable[[], int], length: int) -> None:
        self._ticks, self._length = ticks, length
        self.feeding_until = 0
        """No subscriber is fed events before this tick."""
        self.components: dict[str, int] = {}
        """For some components, the tick before which their stored messages are left waiting."""
        self.has_more_to_feed = False
        """Whether the last feeding left a subscriber behind the journal's end."""
        self._appends = 0
        """How many lone commands have committed since `review` last decided on a rest."""
        self._told: set[str] = set()
        """The components for which lone commands have stored messages since the last rest began."""
        self._behind: set[str] = set()
        """The components that had more due messages than the last round for them could run."""

    def note_append(self) -> None:
        """Count a lone command's commit. Any thread may call this."""
        self._appends += 1

    def note_tell(self, component: str, tick: int) -> int:
        """Note that a lone command has stored a message for a component. Return the ticks for
        which the message may wait. Any thread may call this."""
        self._told.add(component)
        return self.components.get(component, tick) - tick

    def note_due(self, due: list[DueMessage], share: int, lanes: Lanes) -> None:
        """Note which components have a queue that filled its `share` of a round."""
        counts = Counter((e.component, lanes[Address(e.component, e.key)].part) for e in due)
        self._behind = {name for (name, _), count in counts.items() if count >= share}

    def note_behind(self, component: str) -> None:
        """Note that a round has left some of a component's due messages."""
        self._behind.add(component)

    def review(self, tick: int) -> None:
        """After a batch, begin a rest if several lone commands have committed since the last one.

        The work of a single lone command is done at once, and so is work that has fallen behind.
        """
        if not self._appends or tick < self.feeding_until:
            return
        if self._appends > 1 and not self.has_more_to_feed:
            self.feeding_until, told, self._told = self._ticks() + self._length, self._told, set()
            self.components |= dict.fromkeys(told - self._behind, self.feeding_until)
        self._appends = 0

    def begin(self, component: str) -> None:
        """Leave one component's stored messages waiting for the length of a rest."""
        self.components[component] = self._ticks() + self._length

    def end(self, addresses: Iterable[Address]) -> None:
        """End the rests of these addresses' components."""
        for address in addresses:
            self.components.pop(address.component, None)

    def end_all(self) -> None:
        self.feeding_until, self.components = 0, {}
