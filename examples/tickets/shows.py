"""A show holds its seats for a while, and sells each one once."""

from dataclasses import dataclass

from sagacity import Aggregate, Cancel, Projector, Rejected, Schedule, applies, handles

SEATS = frozenset(range(1, 41))
PRICE = 2500


@dataclass(frozen=True)
class Booking:
    order: str
    customer: str  # A reference. Events are kept for good, so they hold no address.
    show: str
    seat: int


@dataclass(frozen=True)
class Hold:
    booking: Booking
    seconds: float


@dataclass(frozen=True)
class Expire:
    booking: Booking


@dataclass(frozen=True)
class Sell:
    booking: Booking
    payment: str
    cents: int


@dataclass(frozen=True)
class Held:
    booking: Booking


@dataclass(frozen=True)
class Expired:
    booking: Booking


@dataclass(frozen=True)
class Sold:
    booking: Booking
    payment: str


class Show(Aggregate, domain="show"):
    held: dict[int, str] = {}
    sold: set[int] = set()

    @handles
    def hold(self, command: Hold) -> list[Held | Schedule]:
        booking = command.booking
        if booking.seat not in SEATS - self.sold - self.held.keys():
            raise Rejected("that seat is not free", code="not_free")
        return [Held(booking), Schedule(booking.order, Expire(booking), after=command.seconds)]

    @handles
    def expire(self, command: Expire) -> Expired:
        return Expired(command.booking)

    @handles
    def sell(self, command: Sell) -> list[Sold | Cancel]:
        booking = command.booking
        if self.held.get(booking.seat) != booking.order:
            raise Rejected("the seat is no longer held", code="not_held")
        if command.cents != PRICE:
            raise Rejected("that is not the price", code="wrong_amount")
        return [Sold(booking, command.payment), Cancel(booking.order)]

    @applies
    def began(self, event: Held) -> None:
        self.held[event.booking.seat] = event.booking.order

    @applies
    def ended(self, event: Expired | Sold) -> None:
        del self.held[event.booking.seat]
        if isinstance(event, Sold):
            self.sold.add(event.booking.seat)


class FreeSeats(Projector, name="free-seats", sources=[Show], durable=False):
    """Each worker has its own copy. A set is replaced whole, since requests read it meanwhile."""

    def reset(self) -> None:
        self.by_show: dict[str, frozenset[int]] = {}

    def of(self, show: str) -> frozenset[int]:
        return self.by_show.get(show, SEATS)

    @handles
    def changed(self, event: Held | Expired) -> None:
        show, seat = event.booking.show, {event.booking.seat}
        free = self.of(show)
        self.by_show[show] = free - seat if isinstance(event, Held) else free | seat
