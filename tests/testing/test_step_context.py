"""`step_context` lets a test call a step's function with no workflow run."""

import asyncio
from uuid import UUID

import pytest

from sagacity import Rejected, Runtime, StepContext, UsageError
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw
from sagacity.testing import Simulation, step_context


class Mailer: ...


def test_it_gives_what_the_test_gave():
    mailer, session = Mailer(), object()
    ctx = step_context(
        run_id=UUID(int=7),
        input={"to": "Ann"},
        attempt=2,
        services=[mailer],
        metadata={"user": 5},
        results={"quote": 10},
        transaction=session,
    )

    assert (ctx.run_id, ctx.input, ctx.attempt) == (str(UUID(int=7)), {"to": "Ann"}, 2)
    assert (ctx.metadata, ctx.results) == ({"user": "5"}, {"quote": 10})
    assert (ctx.resolve(Mailer), ctx.transaction) == (mailer, session)


def test_every_attribute_works_with_the_defaults():
    ctx = step_context()
    names = [name for name in dir(StepContext) if name[0] != "_" and name != "transaction"]

    assert [name for name in names if not hasattr(ctx, name)] == []
    with pytest.raises(UsageError, match="transactional=True"):
        _ = ctx.transaction


def test_keys_depend_on_the_run_and_the_step_and_not_on_the_attempt():
    key, undoing = step_context().idempotency_key, step_context(compensation=True)
    others = step_context(run_id="other"), step_context(step="other"), undoing

    assert step_context(attempt=2).idempotency_key == key == undoing.action_key
    assert len({key, *(each.idempotency_key for each in others)}) == 4


def test_a_command_needs_a_runtime():
    with pytest.raises(UsageError, match=r"step_context\(runtime=sim\)"):
        step_context().ask(Account, "ann", Deposit(5))
    with pytest.raises(UsageError, match=r"step_context\(runtime=sim\)"):
        step_context().ask_all([(Account, "ann", Deposit(5))])


def pay(ctx: StepContext) -> None:
    ctx.ask(Account, "ann", Deposit(5))
    ctx.ask_all([(Account, "ann", Deposit(1)), (Account, "ann", Deposit(1))])


async def overdraw(ctx: StepContext) -> None:
    await ctx.ask(Account, "ann", Withdraw(100), block=False)


@pytest.mark.parametrize("is_simulated", [True, False])
def test_the_commands_of_two_attempts_take_effect_once(is_simulated, sqlite_store):
    options = {"services": [mailer := Mailer()]} | ({} if is_simulated else {"store": sqlite_store})
    with (Simulation if is_simulated else Runtime)([Account], **options) as runtime:
        runtime.ref(Account, "ann").ask(OpenAccount("Ann"))
        for attempt in (1, 2):
            pay(ctx := step_context(attempt=attempt, metadata={"user": "cy"}, runtime=runtime))
        with pytest.raises(Rejected):
            asyncio.run(overdraw(step_context(step="overdraw", runtime=runtime)))

        assert runtime.ref(Account, "ann").state().balance == 7
        assert [*runtime.events()][-1].metadata == {"user": "cy"}
        assert ctx.resolve(Mailer) is mailer


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attempt": 0}, "attempt="),
        ({"run_id": None}, "a run id"),
        ({"metadata": {"user": []}}, "metadata="),
        ({"runtime": [Account]}, "runtime="),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        step_context(**options)
