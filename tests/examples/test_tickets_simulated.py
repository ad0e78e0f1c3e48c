"""The ticket shop's rules, under races, crashes and a virtual clock."""

from contextlib import suppress
from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from examples.tickets.checkout import COMPONENTS, WAIT_FOR_HOLD, Pay, Payment
from examples.tickets.outside import Gateway, Mailer
from examples.tickets.shows import PRICE, SEATS, Booking, FreeSeats, Hold, Show
from sagacity import Rejected
from sagacity.testing import Simulation, schedules
from tests.testing.search import examples, quick


class FakeMailer(Mailer):
    """A mail service that records the recipient of each key, and can be taken down."""

    def __init__(self):
        self.sent, self.is_down = {}, False

    def send(self, customer, text, *, key):
        if self.is_down:
            raise ConnectionError("the mail service is down")
        self.sent[key] = customer


class FakeGateway(Gateway):
    """A payment gateway that records each refund by its key."""

    def __init__(self):
        self.refunds = {}

    def refund(self, payment, *, key):
        self.refunds[key] = payment


def hold(sim, order, seat):
    booking = Booking(order, f"c-{order}", "gala", seat)
    sim.ref(Show, "gala").ask(Hold(booking, 600), command_id=order)


def pay(sim, order, payment, cents=PRICE):
    sim.ref(Payment, payment).ask(Pay(payment, order, cents), command_id=payment)


# Orders a and b want one seat. Order a may be paid twice over, and c with too little.
ACTIONS = [
    *[(hold, order, seat) for order, seat in [("a", 1), ("b", 1), ("c", 2)]],
    *[(pay, payment[0], payment) for payment in ["a1", "a2", "b1", "c1"]],
    (pay, "c", "c2", 1),
    (Simulation.advance, timedelta(minutes=6)),
    (Simulation.advance, timedelta(minutes=11)),
]


@quick(examples(25))
@given(schedules(), st.permutations(ACTIONS), st.lists(st.sampled_from(ACTIONS), max_size=3))
def test_every_payment_ends_as_one_ticket_or_one_refund(schedule, actions, repeats):
    mailer, gateway = FakeMailer(), FakeGateway()
    with Simulation(COMPONENTS, schedule, services=[mailer, gateway]) as sim:
        for action, *arguments in actions + repeats:
            with suppress(Rejected):
                action(sim, *arguments)
        sim.advance(timedelta(hours=1))
        sim.drain()

        sales = [event.data for event in sim.events(type="Sold")]
        settled = [sale.payment for sale in sales] + list(gateway.refunds.values())
        assert sorted(settled) == ["a1", "a2", "b1", "c1", "c2"]
        assert sorted(mailer.sent.values()) == sorted(sale.booking.customer for sale in sales)
        seats = {sale.booking.seat for sale in sales}
        assert len(seats) == len(sales)
        assert sim.projector(FreeSeats).of("gala") == SEATS - seats
        assert not sim.dead_letters.list()


def test_a_payment_whose_hold_never_comes_is_refunded_after_the_wait():
    gateway = FakeGateway()
    with Simulation(COMPONENTS, services=[gateway]) as sim:
        pay(sim, "a", "a1")
        sim.advance(WAIT_FOR_HOLD - timedelta(seconds=1))
        assert not gateway.refunds
        sim.advance(1)
        assert list(gateway.refunds.values()) == ["a1"]


def test_a_ticket_outlasts_a_long_outage_of_the_mail_service():
    mailer = FakeMailer()
    mailer.is_down = True
    with Simulation(COMPONENTS, services=[mailer]) as sim:
        hold(sim, "a", 1)
        pay(sim, "a", "a1")
        sim.advance(timedelta(days=1))
        mailer.is_down = False
        assert sim.dead_letters.replay(component="ticket") == 1
        sim.drain()
        assert list(mailer.sent.values()) == ["c-a"]
