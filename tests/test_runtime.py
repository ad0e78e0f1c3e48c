"""The runtime inside an application's process: opening, listing, closing and forking."""

import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagacity import (
    DeadLettered,
    OutcomeUnknown,
    Overloaded,
    Retry,
    Runtime,
    StoreUnavailable,
    UsageError,
    WaitTimeout,
)
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    answers,
    copier,
    eventually,
    logbook,
    run_script,
    running,
)


def test_a_receipt_describes_what_was_stored(store):
    Log = logbook()
    with running(store, Log) as runtime:
        receipt = runtime.ref(Log, "a").ask(Write("x"), command_id="1", correlation_id="visit")
        [event] = receipt.events
        assert list(runtime.events()) == [event]
    assert (event.domain, event.root, event.sequence) == ("log", "a", 0)
    assert (event.type, event.data) == ("Written", Written("x"))
    assert (event.correlation_id, event.causation_id) == ("visit", "1")
    assert (receipt.next_sequence, receipt.position) == (1, event.position)


def test_each_command_gets_a_correlation_id_of_its_own(store):
    Log = logbook()
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        receipts = [log.ask(Write("x"), command_id=id) for id in (None, None, "1", "2")]
        for receipt in receipts:
            assert list(runtime.events(correlation_id=receipt.correlation_id)) == receipt.events


def test_events_are_filtered_and_read_across_pages(store):
    Log, Other = logbook(), logbook("other")
    with running(store, Log, Other) as runtime:
        answers([runtime.ref(Log, "a").ask(Write(str(n)), block=False) for n in range(510)])
        other = runtime.ref(Other, "a").ask(Write("other"))
        runtime.ref(Log, "b").ask(Write("b"))

        def texts(**filters):
            return [event.data.text for event in runtime.events(**filters)]

        numbers = [str(number) for number in range(510)]
        assert texts() == texts(type=Written) == [*numbers, "other", "b"]
        assert texts(root="a") == [*numbers, "other"]
        assert texts(domain="log", root="a") == numbers
        assert texts(domain="other") == ["other"]
        assert texts(after=other.position) == ["b"]
        assert texts(type="Unheard") == texts(root="' OR 1=1 --") == []


def test_events_are_listed_as_plain_data_without_their_classes(store):
    Log = logbook()
    with running(store, Log) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
    with running(store, background=False) as script:
        assert [event.data for event in script.events()] == [{"text": "x"}]


def test_a_script_stores_work_for_a_runtime_that_comes_later(store):
    Log, Copy = logbook(), logbook("copy")
    components = Log, Copy, copier(Log, Copy)
    with running(store, *components, background=False) as script:
        script.ref(Log, "a").ask(Write("asked"))
        script.ref(Log, "b").tell(Write("told"))
        with pytest.raises(WaitTimeout):
            script.drain(0.05)
        status = script.status().components
        assert (status["log"].backlog, status["copier"].lag) == (1, 1)
        with running(store, *components):
            script.drain(PATIENCE)
        assert [script.ref(Copy, root).state().lines for root in "ab"] == [["asked"], ["told"]]


def test_a_backlog_whose_component_is_gone_is_reported_and_kept(store):
    Log = logbook()
    with running(store, Log, background=False) as script:
        script.ref(Log, "a").tell(Write("x"))
    with running(store, logbook("other")) as runtime:
        runtime.drain(PATIENCE)
        status = runtime.status().components["log"]
        assert (status.registered, status.backlog) == (False, 1)
    with running(store, Log) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.ref(Log, "a").state().lines == ["x"]


def test_stores_in_memory_are_separate():
    Log = logbook()
    with running(":memory:", Log) as one, running(":memory:", Log) as other:
        one.ref(Log, "a").ask(Write("x"))
        assert other.ref(Log, "a").state().lines == []


@pytest.mark.parametrize("location", ["", "mysql://user:secret@/db"])
def test_a_location_that_is_no_store_is_refused(location):
    with pytest.raises(StoreUnavailable) as raised:
        Runtime([], store=location)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("call", ["ask itself", "ask another", "state", "drain", "close"])
def test_a_handler_that_calls_the_runtime_fails_at_once(call):
    calls = {
        "ask itself": lambda: runtime.ref(Log, "a").ask(Write("x")),
        "ask another": lambda: runtime.ref(Log, "b").ask(Write("x"), block=False),
        "state": lambda: runtime.ref(Log, "b").state(),
        "drain": lambda: runtime.drain(),
        "close": lambda: runtime.close(),
    }
    Log = logbook(**calls)
    with running(":memory:", Log) as runtime:
        with pytest.raises(DeadLettered, match="let a saga send"):
            runtime.ref(Log, "a").ask(Write(call), timeout=PATIENCE)
        assert list(runtime.events()) == []


def test_a_turn_neither_sees_nor_changes_its_callers_context_variables():
    user, seen = contextvars.ContextVar("user", default="nobody"), set()
    Log = logbook(x=lambda: (seen.add(user.get()), user.set("handler")))
    user.set("caller")
    with running(":memory:", Log, poll_interval=60) as runtime:
        for _ in range(20):
            runtime.ref(Log, "a").ask(Write("x"))
    assert (seen, user.get()) == ({"nobody"}, "caller")


def test_closing_finishes_queued_commands_refuses_new_ones_and_ends_its_threads(store):
    Log, before = logbook(), set(threading.enumerate())
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        log.state(block=False).get()
        queued = [log.ask(Write("x"), block=False) for _ in range(100)]
    assert answers(queued)[-1].next_sequence == 100
    for call in lambda: log.ask(Write("x")), log.state, runtime.drain, runtime.events:
        with pytest.raises(UsageError, match="closed"):
            call()
    runtime.close()
    eventually(lambda: set(threading.enumerate()) <= before)


def test_callers_who_race_with_close_all_get_a_true_answer(store):
    Log, acknowledged, refused = logbook(), [], []

    def send(log, sender):
        for number in range(10**9):
            text = f"{sender} {number}"
            try:
                (log.ask if sender % 2 else log.tell)(Write(text))
            except (UsageError, Overloaded):
                return refused.append(text)
            except OutcomeUnknown:
                return None
            acknowledged.append(text)

    with ThreadPoolExecutor(6) as pool, running(store, Log, mailbox_size=3) as runtime:
        senders = [pool.submit(send, runtime.ref(Log, "a"), sender) for sender in range(6)]
        eventually(lambda: len(acknowledged) > 20)
    assert [sender.exception() for sender in senders] == [None] * 6
    with running(store, Log) as runtime:
        runtime.drain(PATIENCE)
        lines = runtime.ref(Log, "a").state().lines
    assert len(set(lines)) == len(lines)
    assert set(acknowledged) <= set(lines)
    assert set(refused).isdisjoint(lines)


def test_closing_leaves_a_retry_stored_for_the_next_open(store):
    Log = logbook(x=Fault(1))
    runtime = running(store, Log, retry=Retry(delay=0.4))
    answer = runtime.ref(Log, "a").ask(Write("x"), block=False)
    eventually(lambda: runtime.status().components["log"].backlog or answer.done)
    runtime.close(timeout=0)
    with pytest.raises(OutcomeUnknown):
        answer.get()
    with running(store, Log) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.ref(Log, "a").state().lines == ["x"]


def test_closing_does_not_wait_for_a_handler_that_never_returns(store):
    gate = Gate()
    Log = logbook(gate=gate)
    runtime = running(store, Log)
    with gate.holding(runtime.ref(Log, "a")) as held:
        queued = runtime.ref(Log, "b").ask(Write("x"), block=False)
        runtime.close(timeout=0.01)
        with pytest.raises(OutcomeUnknown):
            held.get(timeout=0)
        with pytest.raises(UsageError, match="closed"):
            queued.get(timeout=0)


def test_a_runtime_changes_nothing_global_and_a_forgotten_one_does_not_hang_exit(tmp_path):
    program = """
        import logging, signal
        def settings():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return handlers, logging.root.handlers[:], logging.root.level, sys.excepthook
        before, Log = settings(), logbook()
        runtime = Runtime([Log], store=sys.argv[1])
        runtime.ref(Log, "a").ask(Write("x"))
        assert settings() == before
        if sys.platform == "linux":
            files = [os.path.realpath(each.path) for each in os.scandir("/proc/self/fd")]
            assert not [file for file in files if "socket:" in file], files
        for _ in range(2_000):
            runtime.ref(Log, "a").ask(Write("x"), block=False)
    """
    result = run_script(program, tmp_path / "store.db")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_forked_child_gets_a_clear_error_may_open_its_own_and_harms_nothing(store):
    program = """
        Log = logbook()
        runtime = running(sys.argv[1], Log)
        log = runtime.ref(Log, "a")
        busy = [log.ask(Write("before"), block=False) for _ in range(200)]
        if not os.fork():
            try:
                log.ask(Write("inherited"))
            except UsageError as error:
                print(error)
            runtime.close()
            with running(sys.argv[1], Log) as own:
                own.ref(Log, "b").ask(Write("child"))
            sys.exit()
        assert os.wait()[1] == 0
        log.ask(Write("after"))
        os._exit(0)
    """
    result = run_script(program, store)
    assert result.returncode == 0, result.stderr
    assert "open one in each process" in result.stdout
    Log = logbook()
    with running(store, Log) as runtime:
        assert runtime.ref(Log, "a").state().lines == ["before"] * 200 + ["after"]
        assert runtime.ref(Log, "b").state().lines == ["child"]
