"""Durable and in-memory projectors: catching up, rebuilding and failing."""

import asyncio
import contextlib
from decimal import Decimal

import pytest
from hypothesis import given

from sagacity import (
    BY_ROOT,
    Config,
    Context,
    DefinitionError,
    Projector,
    Runtime,
    WaitTimeout,
    handles,
)
from sagacity.domains.bank import (
    COMPONENTS,
    Account,
    AccountOpened,
    Deposit,
    Deposited,
    OpenAccount,
    SendMoney,
)
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE
from tests.testing.search import examples, quick
from tests.workflows.scripted import QUICK


class Table:
    """A read model that outlives a runtime. `faults` maps an amount, or "reset", to a hook."""

    def __init__(self, **faults):
        self.rows, self.faults = [], faults

    def suffer(self, name):
        if fault := self.faults.get(name):
            fault()

    def amounts(self, root="a"):
        return [amount for owner, _, amount in self.rows if owner == root]


def broken():
    raise OSError("the table is locked")


def deposits(**options):
    class Deposits(Projector, name="deposits", sources=[Account], **options):
        def reset(self):
            self.resolve(Table).suffer("reset")
            self.resolve(Table).rows.clear()

        @handles
        def deposited(self, event: Deposited, context: Context):
            table = self.resolve(Table)
            table.suffer(str(event.amount))
            table.rows.append((context.source.root, context.source.sequence, event.amount))

    return Deposits


def opened(store, projector, table, **options):
    config = Config(poll_interval=0.01)
    components = [*COMPONENTS, projector]
    return Runtime(components, store=store, services=[table], retry=QUICK, config=config, **options)


def simulated(projector, table, schedule=None):
    return Simulation([*COMPONENTS, projector], schedule, services=[table])


def pay_in(runtime, *amounts, root="a"):
    account = runtime.ref(Account, root)
    account.ask(OpenAccount("Ann"), command_id="open")
    receipts = [account.ask(Deposit(Decimal(amount)), block=False) for amount in amounts]
    return receipts[-1].get().position


either_kind = pytest.mark.parametrize("durable", [True, False], ids=["durable", "in memory"])


@either_kind
def test_a_new_projector_starts_at_the_beginning_and_wait_for_reads_your_writes(store, durable):
    with Runtime(COMPONENTS, store=store) as runtime:
        pay_in(runtime, *range(1, 300))
    projector, table = deposits(durable=durable), Table()
    with opened(store, projector, table) as runtime:
        runtime.wait_for(projector, pay_in(runtime, 300), PATIENCE)
        assert table.rows == [("a", number, number) for number in range(1, 301)]


@pytest.mark.parametrize(("durable", "seen"), [(True, [2]), (False, [1, 2])])
def test_at_open_a_durable_one_goes_on_and_one_in_memory_starts_again(store, durable, seen):
    projector, table = deposits(durable=durable), Table()
    with opened(store, projector, Table()) as runtime:
        runtime.wait_for(projector, pay_in(runtime, 1), PATIENCE)
    with opened(store, projector, table) as runtime:
        runtime.wait_for(projector, pay_in(runtime, 2), PATIENCE)
    assert table.amounts() == seen


def test_each_process_has_its_own_copy_of_one_in_memory(store):
    projector, mine, yours = deposits(durable=False), Table(), Table()
    with (
        opened(store, projector, mine) as writer,
        opened(store, projector, yours, background=False) as reader,
    ):
        position = pay_in(writer, 1, 2)
        for runtime in (writer, reader):
            runtime.wait_for(projector, position, PATIENCE)
        assert mine.amounts() == yours.amounts() == [1, 2]
        assert writer.projector(projector) is not reader.projector(projector)


@either_kind
def test_a_rebuild_resets_and_replays_and_sends_no_command(store, durable):
    projector, table = deposits(durable=durable), Table()
    with opened(store, projector, table) as runtime:
        pay_in(runtime, 5)
        pay_in(runtime, 1, root="b")
        runtime.ref(Account, "a").ask(SendMoney("b", Decimal(2)))
        runtime.drain(PATIENCE)
        rows, events = sorted(table.rows), list(runtime.events())
        table.rows.append("rubbish")
        runtime.rebuild(projector, PATIENCE)
        assert sorted(table.rows) == rows == [("a", 1, 5), ("b", 1, 1), ("b", 2, 2)]
        runtime.drain(PATIENCE)
        assert list(runtime.events()) == events


def test_no_rebuild_resets_under_a_batch_that_still_holds_its_claim():
    rebuilds = []

    def rebuild_twice():
        table.faults.clear()
        for _ in range(2):
            rebuilds.append(sim.rebuild(projector, block=False))
            with contextlib.suppress(WaitTimeout):
                rebuilds[-1].get(timeout=1)

    projector, table = deposits(), Table(**{"2": rebuild_twice})
    with simulated(projector, table) as sim:
        pay_in(sim, 1, 2, 3)
        sim.drain()
        assert [each.get() for each in rebuilds] == [None, None]
        assert table.amounts() == [1, 2, 3]


@pytest.mark.parametrize(("key", "others"), [(None, []), (BY_ROOT, [4])])
def test_a_dead_letter_holds_the_whole_projector_or_only_its_key(key, others):
    projector, table = deposits(key=key), Table(**{"2": broken})
    with simulated(projector, table) as sim:
        position = pay_in(sim, 1, 2, 3)
        pay_in(sim, 4, root="b")
        sim.drain()
        assert (table.amounts(), table.amounts("b")) == ([1], others)
        (letter,) = sim.dead_letters.list(component="deposits")
        assert (letter.root, letter.attempts, letter.waiting) == ("a", 23, 1 if key else 3)
        with pytest.raises(WaitTimeout):
            sim.wait_for(projector, position, 5)
        table.faults.clear()
        sim.dead_letters.replay()
        sim.drain()
        assert (table.amounts(), table.amounts("b")) == ([1, 2, 3], [4])


@pytest.mark.parametrize(("remedy", "amounts"), [("discard", [1, 3]), ("rebuild", [1, 2, 3])])
def test_a_dead_letter_can_be_discarded_or_rebuilt_away(remedy, amounts):
    projector, table = deposits(), Table(**{"2": broken})
    with simulated(projector, table) as sim:
        pay_in(sim, 1, 2, 3)
        sim.drain()
        table.faults.clear()
        if remedy == "discard":
            sim.dead_letters.discard(component="deposits")
        else:
            sim.rebuild(projector)
        sim.drain()
        assert (table.amounts(), sim.dead_letters.list()) == (amounts, [])


def test_no_event_is_projected_while_a_reset_is_a_dead_letter():
    projector, table = deposits(), Table(reset=broken)
    with simulated(projector, table) as sim:
        sim.wait_for(projector, pay_in(sim, 1))
        with pytest.raises(WaitTimeout):
            sim.rebuild(projector, 5)
        pay_in(sim, 2)
        sim.drain()
        assert table.amounts() == [1]
        table.faults.clear()
        assert sim.dead_letters.replay(component="deposits") == 1
        sim.drain()
        assert table.amounts() == [1, 2]


def test_one_in_memory_stalls_visibly_and_goes_on_by_itself():
    projector, table = deposits(durable=False), Table(**{"2": broken})
    with simulated(projector, table) as sim:
        position = pay_in(sim, 1, 2, 3)
        with pytest.raises(WaitTimeout):
            sim.rebuild(projector, 1)
        status = sim.status().components["deposits"]
        assert (status.lag, status.reason) == (2, "OSError: the table is locked")
        table.faults.clear()
        sim.advance(60)
        sim.wait_for(projector, position, 60)
        assert table.amounts() == [1, 2, 3]


def test_one_in_memory_counts_nothing_twice_after_a_failed_reset(sqlite_store):
    projector, table = deposits(durable=False), Table()
    with opened(sqlite_store, projector, table) as runtime:
        runtime.wait_for(projector, pay_in(runtime, 1), PATIENCE)
        table.faults["reset"] = broken
        with pytest.raises(OSError, match="locked"):
            runtime.rebuild(projector)
        table.faults.clear()
        runtime.wait_for(projector, pay_in(runtime, 2), PATIENCE)
        assert table.amounts() == [1, 2]


@quick(examples(20))
@given(schedules())
def test_under_any_schedule_every_event_arrives_at_least_once_and_first_in_order(schedule):
    projector, table = deposits(key=BY_ROOT), Table()
    with simulated(projector, table, schedule) as sim:
        for root in "ab":
            pay_in(sim, 1, 2, 3, root=root)
        sim.rebuild(projector)
        sim.drain()
    for root in "ab":
        assert list(dict.fromkeys(table.amounts(root))) == [1, 2, 3]


@either_kind
def test_waiting_for_a_position_that_no_receipt_has_is_an_error(durable):
    projector = deposits(durable=durable)
    with simulated(projector, Table()) as sim:
        for position in (pay_in(sim, 1) + 1, 10**30, -1, "1", True):
            with pytest.raises(ValueError, match="position"):
                sim.wait_for(projector, position)
        assert sim.wait_for(projector, 0) is None


def test_a_key_that_an_event_lacks_is_an_error_at_open():
    with pytest.raises(DefinitionError, match="keyed by 'owner', which Deposited lacks"):
        Runtime([Account, deposits(key="owner")], store=":memory:")


def test_async_handlers_run_on_the_hosts_loop_in_order_with_plain_ones(store):
    seen = []

    class Mixed(Projector, name="mixed", sources=[Account]):
        async def reset(self):
            seen.clear()

        @handles
        def opened(self, event: AccountOpened):
            seen.append((event.owner, asyncio._get_running_loop()))

        @handles
        async def deposited(self, event: Deposited):
            await asyncio.sleep(0)
            seen.append((event.amount, asyncio.get_running_loop()))

    async def main():
        async with Runtime([Account, Mixed], store=store) as runtime:
            for root in "ab":
                for command in (OpenAccount(root), Deposit(Decimal(1))):
                    await runtime.ref(Account, root).ask(command, block=False)
            await runtime.drain(30, block=False)
            await runtime.rebuild(Mixed, 30, block=False)
        return asyncio.get_running_loop()

    loop = asyncio.run(main())
    assert seen == [("a", None), (1, loop), ("b", None), (1, loop)]


def test_an_async_method_of_a_projector_in_memory_is_an_error_at_open():
    class Eager(Projector, name="eager", sources=[Account], durable=False):
        async def reset(self): ...

    with pytest.raises(DefinitionError, match="cannot be async"):
        Runtime([Account, Eager], store=":memory:")
