"""The project's own tests, for `manage.py test`."""

from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.test import TestCase, TransactionTestCase

from sagacity import UsageError
from sagacity.integrations.django import get_runtime, simulate
from sagacity.testing import Plan
from shop.models import Customer, Note
from tests.integrations.signups import Subscribe, Subscription


class SignUp:
    def test_only_a_sign_up_that_commits_has_effects(self):
        with simulate(Plan(order=3)) as sim:
            for name in "ann", "xavier":
                self.client.post(f"/sign-up/{name}")
            sim.drain()

            assert [*sim.states(Subscription)] == ["ann"]
            assert sim.run("ann").result().value is True
        assert [*Customer.objects.values_list()] == [("ann", 5)]
        assert Note.objects.get().text == "clerk welcomed ann"

    def test_an_async_view_awaits_steps_that_see_the_tests_rows(self):
        Customer.objects.create(id="ann")
        with simulate():
            assert self.client.post("/welcome/ann").json() == {"is_known": True}

    async def test_an_async_test_has_a_relay(self):
        with simulate() as sim:
            await self.async_client.post("/sign-up/ann")

            assert sim.run("ann").result().value is True

    def test_the_real_store_is_out_of_reach(self):
        with self.assertRaisesRegex(ImproperlyConfigured, "simulate"):  # noqa: PT027
            get_runtime()


class InATransaction(SignUp, TestCase):
    def test_an_ask_follows_a_tell_and_the_connection_keeps_its_settings(self):
        with simulate() as sim, connection.cursor() as cursor:
            (ref := sim.ref(Subscription, "a")).tell(Subscribe(1), within=connection)
            ref.ask(Subscribe(2))
            sim.drain()

            assert ref.state().prices == [1, 2]
            if connection.vendor == "postgresql":
                cursor.execute("SHOW idle_in_transaction_session_timeout")
                assert cursor.fetchone() == ("0",)


class WithCommits(SignUp, TransactionTestCase):
    def test_a_connection_in_autocommit_is_refused(self):
        with simulate() as sim, self.assertRaisesRegex(UsageError, "atomic"):  # noqa: PT027
            sim.ref(Subscription, "a").tell(Subscribe(1), within=connection)
