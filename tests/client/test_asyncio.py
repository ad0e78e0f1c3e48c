"""Awaiting never blocks the event loop."""

import asyncio
import threading

import pytest

from sagacity import OutcomeUnknown, Overloaded, Rejected, WaitTimeout, applies
from tests.logbook import Gate, Write, Written, logbook, refuse, running


def test_every_call_can_be_awaited(store):
    Log = logbook(no=refuse)

    async def main():
        async with running(store, Log) as runtime:
            log, texts = runtime.ref(Log, "a"), [str(number) for number in range(600)]
            receipts = await asyncio.gather(*(log.ask(Write(t), block=False) for t in texts))
            assert [receipt.next_sequence for receipt in receipts] == list(range(1, 601))
            with pytest.raises(Rejected):
                await log.ask(Write("no"), block=False)
            await log.tell(Write("no"), block=False)
            await runtime.drain(block=False)
            assert (await log.state(block=False)).lines == texts
            assert [event.data.text async for event in runtime.events(root="a")] == texts
            assert (await runtime.status(block=False)).dead_letters == {"log": 1}
            [letter] = await runtime.dead_letters.list(block=False)
            assert await runtime.dead_letters.discard(letter.id, block=False) == 1
        assert not log.is_alive()

    asyncio.run(main())


def test_the_loop_runs_while_a_turn_is_held_up_and_timeouts_are_honoured():
    gate = Gate()
    Log = logbook(gate=gate)

    async def main():
        async with running(":memory:", Log) as runtime:
            log = runtime.ref(Log, "a")
            with gate.holding(log) as held:
                waiting = asyncio.ensure_future(held)
                with pytest.raises(OutcomeUnknown):
                    await log.ask(Write("late"), block=False, timeout=0.01)
                with pytest.raises(WaitTimeout):
                    await runtime.drain(0.01, block=False)
                assert not waiting.done()
            assert (await waiting).next_sequence == 1

    asyncio.run(main())


def test_no_user_code_runs_on_the_loops_thread():
    threads = set()

    class Watched(logbook(x=lambda: threads.add(threading.get_ident())), domain="log"):
        @applies
        def written(self, event: Written) -> None:
            threads.add(threading.get_ident())

    async def main():
        async with running(":memory:", Watched) as runtime:
            await runtime.ref(Watched, "a").ask(Write("x"), block=False)
            await runtime.ref(Watched, "a").state(block=False)
            for _ in range(5):
                runtime.ref(Watched, "a").ask(Write("x"))

    asyncio.run(main())
    assert threads
    assert threading.get_ident() not in threads


def test_a_full_mailbox_fails_the_future_and_not_the_call():
    gate = Gate()
    Log = logbook(gate=gate)

    async def main():
        async with running(":memory:", Log, mailbox_size=1, overload_wait=0.02) as runtime:
            log = runtime.ref(Log, "a")
            with gate.holding(runtime.ref(Log, "door")):
                accepted, refused = (log.ask(Write(text), block=False) for text in "xy")
                with pytest.raises(Overloaded):
                    await refused
            await accepted
            assert (await log.state(block=False)).lines == ["x"]

    asyncio.run(main())


def test_a_cancelled_wait_or_a_closed_loop_neither_recalls_the_command_nor_harms_others():
    gate = Gate()
    Log = logbook(gate=gate)

    async def give_up(log):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(log.ask(Write("x"), block=False), 0.01)

    with running(":memory:", Log) as runtime:
        log = runtime.ref(Log, "a")
        with gate.holding(runtime.ref(Log, "door")):
            asyncio.run(give_up(log))
        log.ask(Write("y"))
        assert log.state().lines == ["x", "y"]


def test_a_cancelled_wait_for_a_page_of_events_skips_none():
    gate = Gate()
    Log = logbook(gate=gate)

    async def read(runtime):
        events = runtime.events()
        # A store in memory has one connection, so the read waits for the held turn.
        with gate.holding(runtime.ref(Log, "a")), pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.01)
        return [event.data async for event in events]

    with running(":memory:", Log) as runtime:
        assert asyncio.run(read(runtime)) == [Written("gate")]
