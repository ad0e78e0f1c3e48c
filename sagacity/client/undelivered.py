"""Which addresses may have a message from this process in the outbox still."""

import threading
import weakref
from collections.abc import Iterable

from sagacity.interrupts import signal_safe
from sagacity.journal.application.database import SendersTransaction
from sagacity.model import Address

_MOST_ADDRESSES = 10_000


class Undelivered:
    """Remembers the address of each outbox row that this process wrote, until the row is gone.

    A commit and a rollback are treated alike, since only the database knows which one happened.
    Either way, an address is forgotten once a look at the outbox, begun after the transaction had
    ended, leaves no row for it. Any thread may call any method.
    """

    def __init__(self) -> None:
        self._lock = signal_safe(threading.Lock())
        self._open: dict[weakref.ref[SendersTransaction], set[Address]] = {}
        """The addresses of each transaction that was open when it was last inspected."""
        self._ended: dict[Address | None, int] = {}
        """The addresses of ended transactions, each with the first look that would see its row.
        If there are too many, as in an outage, the key None stands for every address."""
        self._next_look = 1

    def add(self, address: Address, transaction: SendersTransaction) -> None:
        with self._lock:
            if (key := weakref.ref(transaction)) not in self._open:
                self._collect_ended()
            self._open.setdefault(key, set()).add(address)

    def includes(self, address: Address, *, even_if_open: bool) -> bool:
        """Whether a row for `address` may have committed and not have reached the store."""
        if not (self._open or self._ended):
            return False
        with self._lock:
            if address in self._ended or None in self._ended:
                return True
            return self._has_writer(address, even_if_open)

    def _has_writer(self, address: Address, even_if_open: bool) -> bool:
        writers = (key for key, addresses in self._open.items() if address in addresses)
        return any(even_if_open or _has_ended(key) for key in writers)

    def begin_look(self) -> int:
        """Call this before reading the outbox. It gives the look's number, for `forget`."""
        with self._lock:
            self._collect_ended()
            self._next_look += 1
            return self._next_look - 1

    def forget(self, look: int, addresses: Iterable[Address] | None = None) -> None:
        """That look has left no undelivered row for these addresses, or for any address."""
        with self._lock:
            looked_at = [*self._ended] if addresses is None else addresses
            for address in (each for each in looked_at if self._ended.get(each, look + 1) <= look):
                del self._ended[address]

    def _collect_ended(self) -> None:
        # `includes` first reads without the lock, so an address is added before it is removed.
        for key in [*filter(_has_ended, self._open)]:
            self._ended.update(dict.fromkeys(self._open[key], self._next_look))
            del self._open[key]
        if len(self._ended) > _MOST_ADDRESSES:
            self._ended = {None: self._next_look}


def _has_ended(key: weakref.ref[SendersTransaction]) -> bool:
    return (transaction := key()) is None or not transaction.is_active
