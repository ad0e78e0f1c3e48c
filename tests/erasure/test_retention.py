"""Retention removes old runs and payloads, but nothing that is still needed."""

from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import (
    CommandIdConflict,
    Config,
    Cron,
    DeadLettered,
    Projector,
    Rejected,
    Retry,
    RunContext,
    RunEnded,
    RunRemoved,
    Runtime,
    SagaState,
    handles,
    workflow,
)
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw
from sagacity.inspection import Inspector
from sagacity.journal.records import WHOLE_ROWS
from sagacity.testing import Simulation, schedules
from tests.erasure import crm
from tests.erasure.test_generated_histories import findings
from tests.erasure.test_procedure import KEPT, MARKER, begin_with_the_release
from tests.logbook import PATIENCE, Fault, eventually, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import Yes, undoable
from tests.workflows.scripted import Script

DAY = timedelta(days=1)


def kept_for(keep):
    @workflow("flow", keep=keep)
    async def flow(run: RunContext, how: str) -> str:
        for _ in range(40 if how == "long" else 1):
            await undoable(run, "pay")
        if how == "waits":
            await run.receive(Yes)
        if how == "fails":
            raise Rejected("no")
        return how

    return flow


def ids(runtime):
    return sorted({each.root for each in runtime.events(domain="flow")})


def test_a_run_goes_that_long_after_it_ended_well_or_was_wholly_undone():
    flow, script = kept_for(DAY), Script(undo_pay=[Rejected("cannot")])
    with Simulation([flow], services=[script], config=Config(batch_size=16)) as sim:
        runs = {}
        for id in "stuck", "fails", "waits", "long", "short":
            runs[id] = sim.start(flow, {"stuck": "fails"}.get(id, id), id=id)
            sim.drain()
        sim.advance(DAY - timedelta(seconds=1))
        assert ids(sim) == sorted(runs)
        runs["waits"].send(Yes())
        sim.advance(2)
        assert ids(sim) == [run.id for run in sim.runs()] == ["stuck", "waits"]
        sim.advance(DAY)
        assert ids(sim) == ["stuck"]

        calls, again = len(script.calls), sim.start(flow, "short", id="short")
        again.cancel()
        for call in again.result, lambda: sim.run("short"):
            with pytest.raises(RunRemoved, match="has expired"):
                call()
        with pytest.raises(Rejected, match="expired"):
            again.send(Yes())
        sim.drain()
        assert (again.state, runs["fails"].state) == (SagaState.COMPLETED, SagaState.FAILED)
        assert (len(script.calls), ids(sim)) == (calls, ["stuck"])


def test_no_position_comes_again_in_the_store_or_in_a_copy(store, sagacity, tmp_path):
    components = [flow := kept_for(0.01), Account]
    with Runtime(components, store=store, services=[Script()]) as runtime:
        runtime.start(flow, "secret")
        eventually(lambda: not ids(runtime))
        head = Inspector(runtime).status().position
    assert sagacity.json("find", "secret") == []
    sagacity("copy", store, copy := tmp_path / "copy.db")

    for each in store, copy:
        with running(each, Account) as runtime:
            assert runtime.ref(Account, "a").ask(OpenAccount("A")).position > head >= 5


@pytest.mark.parametrize("how", ["fails", "is absent"])
def test_a_subscriber_holds_back_what_it_has_yet_to_handle(store, how):
    flow, fault, heard = kept_for(0.01), Fault(), []

    class Endings(Projector, name="endings", sources=[flow]):
        @handles
        def ended(self, event: RunEnded) -> None:
            fault()
            heard.append(event.state)

    def opened(*more):
        return Runtime([flow, *more], store=store, services=[Script()], retry=Retry(attempts=1))

    opened(Endings).close()
    with opened(*[Endings] * (how == "fails")) as runtime:
        for id in "ab":
            runtime.start(flow, "x", id=id).result(PATIENCE)
        reason = eventually(lambda: runtime.status().components["flow/expiry"].reason)
        assert ("endings" in reason, ids(runtime)) == (True, ["a", "b"])
    fault.mend()
    with opened(Endings) as runtime:
        runtime.dead_letters.replay()
        eventually(
            lambda: not ids(runtime) and not runtime.status().components["flow/expiry"].reason
        )

    assert heard == [SagaState.COMPLETED] * 2


def test_a_run_with_a_dead_letter_stays_until_that_is_resolved():
    with Simulation([flow := kept_for(DAY)], services=[Script()]) as sim:
        run = sim.start(flow, "waits")
        run.send("never read")
        run.send(Yes())
        sim.advance(2 * DAY)
        assert "dead letters" in sim.status().components["flow/expiry"].reason
        sim.dead_letters.discard(domain="flow")
        sim.advance(DAY)

        assert ids(sim) == []


def test_what_the_last_release_stored_expires_too(code_of, store, sagacity):
    begin_with_the_release(code_of("0.1.0"), store)
    others = [each for each in crm.COMPONENTS if each is not crm.checking]
    with running(store, *others, replace(crm.checking, keep=0.01), keep_commands=0.01) as runtime:
        runtime.drain(PATIENCE)
        eventually(lambda: not runtime.runs())

    types = {each["type"] for each in sagacity.json("find", KEPT)}
    assert types & {"Register", "Registered", "RunStarted"} == {"Registered"}


def test_an_id_whose_payload_is_gone_still_gets_its_answer():
    with Simulation([Account], config=Config(keep_commands=DAY, batch_size=2)) as sim:
        account, commands = sim.ref(Account, "a"), [OpenAccount("A"), *map(Deposit, range(1, 6))]

        def send():
            sent = [
                account.ask(c, command_id=n, correlation_id="c") for n, c in enumerate(commands)
            ]
            with pytest.raises(Rejected, match="insufficient"):
                account.ask(Withdraw(99), command_id="no", correlation_id="c")
            return sent

        def payloads():
            return [node.data for node in Inspector(sim).trace("c").nodes if node.kind == "command"]

        receipts = send()
        sim.advance(DAY - timedelta(seconds=1))
        assert {"removed": True} not in payloads()
        sim.advance(DAY / 10)

        assert payloads() == [{"removed": True}] * 7
        assert (send(), account.state().balance) == (receipts, 15)
        with pytest.raises(CommandIdConflict):
            account.ask(Withdraw(1), command_id=1)


@workflow("paying", keep=60)
async def paying(run: RunContext, amount: int) -> None:
    await run.ask(Account, "a", Deposit(amount))


@quick(examples(60))
@given(
    schedules(),
    st.lists(st.tuples(st.sampled_from(["start", "ask", "wait"]), st.integers(0, 2)), max_size=10),
)
def test_under_any_schedule_no_id_takes_effect_twice(schedule, acts):
    with Simulation([Account, paying], schedule, config=Config(keep_commands=60)) as sim:
        account, expected = sim.ref(Account, "a"), set()
        account.ask(OpenAccount("A"))
        for act, id in [*acts, ("wait", 2), *acts]:
            if act == "wait":
                sim.advance(60 * id)
                continue
            expected.add(amount := 2**id * (1 if act == "ask" else 8))
            if act == "ask":
                account.ask(Deposit(amount), command_id=id)
            else:
                sim.start(paying, amount, id=id)
        sim.advance(300)

        assert (account.state().balance, sim.runs()) == (sum(expected), [])


@workflow("tidy", keep=3 * 3600)
async def tidy(run: RunContext, tick: datetime) -> datetime:
    return tick


def rows_in(sim):
    with sim._store.read() as session:
        return sum(len(page) for kind in WHOLE_ROWS for page in session.rows(kind))


@quick(examples(2))
@given(schedules(clock_steps=False, outages=False))
def test_a_cron_whose_runs_expire_stops_growing_and_keeps_its_state(schedule):
    ended = []

    class Ends(Projector, name="ends", sources=[tidy]):
        @handles
        def end(self, event: RunEnded, context) -> None:
            ended.append(context.source.root)

    with Simulation([tidy, Ends, Cron("hourly", "@hourly", tidy, catch_up=True)], schedule) as sim:
        sim.advance(DAY)
        first = rows_in(sim)
        sim.cron("hourly").pause()
        sim.crash()
        sim.advance(DAY / 2)
        assert sim.status().crons["hourly"].is_paused
        sim.cron("hourly").resume()
        sim.crash()
        sim.advance(2.5 * DAY)

        assert rows_in(sim) <= first + 15
        assert len({*ended}) in (96, 97)
        assert len([*sim.events(domain="hourly", type="TickStarted")]) >= 3


def test_a_cron_leaves_the_tombstones_of_runs_that_are_not_its_own():
    flow, ids = kept_for(3600), ["hourly/1042", "hourly/2030-01-01T01:00:00Z"]
    with Simulation(
        [tidy, flow, Cron("hourly", "@hourly", tidy)], services=[script := Script()]
    ) as sim:
        for _ in range(2):
            for id in ids:
                sim.start(flow, "pays", id=id)
            sim.advance(DAY)

        assert script.calls == ["pay"] * 2


def test_a_start_whose_dead_letter_was_discarded_expires():
    @workflow("broken", keep=60)
    async def broken(run: RunContext, email: str) -> None:
        raise KeyError(email)

    with Simulation([broken]) as sim:
        with pytest.raises(DeadLettered):
            sim.start(broken, MARKER, deadline=10**6, metadata={"user": MARKER})
        sim.dead_letters.discard(domain="broken")
        sim.advance(200)

        assert findings(sim) == []
