"""The example payout pays every seller once, or none.

SAGACITY_SCHEDULES=20000 runs a long search, in parts that each have their own seed.
"""

import contextlib
from datetime import timedelta

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from sagacity import Rejected, SagaState
from sagacity.domains.bank import Account, OpenAccount
from sagacity.domains.payout import COMPONENTS, Approved, Declined, payout
from sagacity.testing import Simulation, schedules
from tests.domains.marketplace import FUNDS, FakeProvider, batch_of, check
from tests.testing.search import PART, examples, parts, quick

DAY = timedelta(days=1)


@contextlib.contextmanager
def paying(batch, schedule=None):
    provider = FakeProvider()
    with Simulation(COMPONENTS, schedule, services={"provider": provider}) as sim:
        sim.ref(Account, batch.account).ask(OpenAccount("Market", FUNDS))
        run = sim.start(payout, batch, id="p")
        sim.drain()
        yield sim, run, provider
        result = run.result()
        sim.drain()
        check(sim, provider, batch, result)


def test_a_small_sum_needs_no_approval():
    with paying(batch_of(3, amount=5)) as (_, run, provider):
        assert (run.result().value, provider.mails()) == (3, ["p paid 15"])


def test_a_reminder_goes_out_after_two_days_and_the_payout_expires_after_five():
    with paying(batch_of(2)) as (sim, run, provider):
        sim.advance(2 * DAY - timedelta(seconds=1))
        assert provider.mails() == []
        sim.advance(3 * DAY)
        assert (provider.mails(), run.state) == (["p awaits your approval"], SagaState.RUNNING)
        sim.advance(1)
        assert "expired" in run.result().error


@quick(examples(3))
@given(schedules(), st.sampled_from([None, 150]))
def test_two_hundred_sellers_are_paid_under_the_limit_or_none_is(schedule, unknown):
    with paying(batch_of(200, unknown=unknown), schedule) as (_, run, _):
        run.send(Approved("cfo"))
        assert run.result().value == (None if unknown else 200)


@parts
def test_under_any_schedule_every_seller_is_paid_once_or_all_is_undone(part):
    @seed(part)
    @quick(PART)
    @given(
        schedule=schedules(),
        batch=st.builds(
            batch_of,
            st.integers(1, 8),
            st.sampled_from([5, 10_000]),
            st.sampled_from([None, None, None, 0, 2, 6]),
        ),
        days=st.sampled_from([0, 1, 2, 4, 5]),
        answer=st.sampled_from([Approved("cfo"), Approved("cfo"), Declined("cfo"), None]),
        cancels=st.sampled_from([False, False, False, True]),
    )
    def search(schedule, batch, days, answer, cancels):
        with paying(batch, schedule) as (sim, run, _):
            sim.advance(days * DAY, settle=False)
            sent = answer and run.send(answer, block=False)
            if cancels:
                run.cancel()
            with contextlib.suppress(Rejected):
                assert sent is None or sent.get() is None
            sim.advance(6 * DAY)

            is_payable = not cancels and all(line.seller != "unknown" for line in batch.lines)
            if is_payable and answer == Approved("cfo") and days < 5:
                assert run.result().value == len(batch.lines)
            # An attempt that timed out, and then died with its process, cannot report its end.
            for letter in sim.dead_letters.list():
                if letter.event_type == "StillRunning":
                    assert any(kind.startswith("crash") for kind, _ in schedule.faults)
                    sim.dead_letters.replay(letter.id)
            sim.drain()
            unread = {"RunMessage", "LateSuccess"}
            assert {letter.event_type for letter in sim.dead_letters.list()} <= unread

    search()


@pytest.mark.parametrize("answer", [Declined("cfo"), None])
def test_a_payout_that_is_not_approved_pays_no_one(answer):
    with paying(batch_of(2)) as (sim, run, provider):
        run.send(answer) if answer else sim.advance(5 * DAY)
        assert (run.result().state, provider.records("transfer")) == (SagaState.FAILED, [])
