"""Django's runner runs these, for `test_billing.py`."""

from collections import Counter
from datetime import timedelta
from unittest.mock import patch

from django.core.management import call_command
from django.test import TransactionTestCase
from hypothesis import given

from examples.billing.models import Customer, OutsideCall, Revenue
from examples.billing.partners import Partner
from examples.billing.subscriptions import Subscription
from sagacity import SagaState
from sagacity.integrations.django import simulate
from sagacity.testing import schedules
from tests.testing.search import examples, quick


def calls(kind):
    return Counter(OutsideCall.objects.filter(kind=kind).values_list("party", "cents"))


class Billing(TransactionTestCase):
    def sign_up(self, name, card):
        form = {"email": f"{name}@example.org", "card": card, "plan": "large", "partner": "blog"}
        return self.client.post("/customers", form).json().get("id")

    def test_a_month_adds_up_whatever_crashes(self):
        search = given(schedule=schedules(max_faults=4))(lambda schedule: self.month(schedule))
        quick(examples(15))(search)()

    def month(self, schedule):
        call_command("flush", interactive=False)
        with simulate(schedule) as sim:
            ann, ben, cy = map(self.sign_up, ("ann", "ben", "cy"), ("visa", "expired", "expired"))
            assert self.sign_up("ann", "another") is None
            sim.drain()
            sim.advance(timedelta(days=1))
            self.client.post(f"/customers/{ben}/card", {"card": "visa"})
            sim.advance(timedelta(days=7))
            for id, approve in (("first", "true"), ("second", "false")):
                self.client.post(f"/payouts/{id}", {"partner": "blog", "cents": 180_00})
                self.client.post(f"/payouts/{id}/decision", {"approve": approve})
            erasure = self.client.post(f"/customers/{ann}/erasure").json()["run"]
            sim.advance(timedelta(hours=1))

            assert calls("charge") == {(ann, 900_00): 1, (ben, 900_00): 1}
            assert calls("reminder") == {(ben, 0): 1, (cy, 0): 2}
            assert list(Revenue.objects.values_list()) == [("2030-01", 1_800_00)]
            assert sim.ref(Subscription, cy).state().invoices == {"2030-01": "written off"}
            assert calls("transfer") == {("blog", 180_00): 1}
            assert sim.ref(Partner, "blog").state().cents == 180_00
            assert sim.run(erasure).state is SagaState.COMPLETED
            assert "ann@" not in repr([*sim.events(), *Customer.objects.values_list()])
            assert sim.dead_letters.list() == []

    def test_a_customer_who_owes_is_not_erased(self):
        with simulate() as sim:
            ann = self.sign_up("ann", "expired")
            sim.advance(timedelta(days=1))
            erasure = self.client.post(f"/customers/{ann}/erasure").json()["run"]
            assert "an invoice is open" in sim.run(erasure).result().error
            assert Customer.objects.count() == 1

    def test_neither_an_outage_nor_another_bad_card_hastens_a_write_off(self):
        with simulate() as sim:
            ann = self.sign_up("ann", "expired")
            with patch("examples.billing.outside.charge", side_effect=ConnectionError):
                sim.advance(timedelta(hours=12))
            assert calls("reminder") == {}
            for _ in range(4):
                sim.advance(timedelta(hours=2))
                self.client.post(f"/customers/{ann}/card", {"card": "expired"})
            sim.drain()
            assert calls("reminder") == {(ann, 0): 1}
            assert sim.ref(Subscription, ann).state().invoices == {"2030-01": "open"}
            assert self.client.post("/payouts/p/decision", {"approve": "no"}).status_code == 400
