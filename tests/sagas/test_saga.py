"""Event sagas: what they receive, what they send, and where refusals go."""

from dataclasses import dataclass

import pytest

from sagacity import (
    Context,
    DeadLettered,
    EventRouter,
    Rejection,
    Saga,
    Send,
    applies,
    handles,
    prepares,
    rejected,
)
from tests.logbook import PATIENCE, Fault, Write, Written, answers, copier, logbook, refuse, running


@dataclass(frozen=True)
class Undone:
    text: str
    code: str


def undoing(hook=lambda rejection: None):
    """A logbook that notes the refusal of a command caused by one of its events."""

    class Undoing(logbook(), domain="log"):
        undone: list[Undone] = []

        @rejected
        def undo(self, rejection: Rejection[Write]) -> Undone:
            hook(rejection)
            return Undone(rejection.command.text, rejection.code)

        @applies
        def noted(self, event: Undone) -> None:
            self.undone.append(event)

    return Undoing


def write(runtime, aggregate, *texts, **options):
    ref = runtime.ref(aggregate, "a")
    receipts = answers([ref.ask(Write(text), block=False, **options) for text in texts])
    runtime.drain(PATIENCE)
    return receipts[0]


def test_a_class_and_a_router_do_the_same():
    Log, Copy = logbook(), logbook("copy")

    class Copier(Saga, name="class", source=Log, target=Copy):
        @handles
        def copy(self, event: Written) -> list[Send]:
            return [Send(Copy, "class", Write(event.text))] * 2 if event.text else None

    router = EventRouter("router", source=Log, target=Copy).on(
        Written, lambda event: [Send(Copy, "router", Write(event.text))] * 2 if event.text else None
    )
    with running(":memory:", Log, Copy, Copier, router) as runtime:
        write(runtime, Log, "x", "", "y")
        for root in "class", "router":
            assert runtime.ref(Copy, root).state().lines == ["x", "x", "y", "y"]


def test_no_event_is_skipped_repeated_or_ahead_of_its_cause_with_two_runtimes(store):
    Log, Copy = logbook(), logbook("copy")
    components, texts = (Log, Copy, copier(Log, Copy)), [str(n) for n in range(60)]
    with (
        running(store, *components, batch_size=16) as one,
        running(store, *components, batch_size=16) as other,
    ):
        refs = one.ref(Log, "a"), other.ref(Log, "b"), one.ref(Log, "c")
        answers([ref.ask(Write(text), block=False) for text in texts for ref in refs])
        one.drain(PATIENCE)
        assert [other.ref(Copy, root).state().lines for root in "abc"] == [texts] * 3
        seen = set()
        for event in one.events():
            assert (event.correlation_id in seen) == (event.domain == "copy")
            seen.add(event.correlation_id)


def test_a_new_saga_starts_from_now_and_a_returning_one_catches_up(store):
    Log, Copy = logbook(), logbook("copy")
    saga = copier(Log, Copy)
    for text, sagas in ("old", []), ("first", [saga]), ("missed", []), ("last", [saga]):
        with running(store, Log, Copy, *sagas) as runtime:
            write(runtime, Log, text)
            copied = runtime.ref(Copy, "a").state().lines
    assert copied == ["first", "missed", "last"]


def test_the_context_names_the_source_and_a_retry_makes_the_same_ids():
    Log, Copy, fault, seen = logbook(), logbook("copy"), Fault(1), []

    def copy(event: Written, context: Context):
        seen.append((context.source, context.correlation_id, context.new_id(), context.new_id()))
        fault()
        return Send(Copy, "a", Write(event.text))

    with running(
        ":memory:", Log, Copy, EventRouter("copier", source=Log).on(Written, copy)
    ) as runtime:
        [cause] = write(runtime, Log, "x", correlation_id="visit").events
        _, effect = runtime.events(correlation_id="visit")
    assert seen[0] == seen[1]
    source, correlation_id, one_id, another_id = seen[0]
    assert (source.domain, source.root, source.sequence) == ("log", "a", 0)
    assert (source.recorded_at, correlation_id) == (cause.recorded_at, "visit")
    assert len({one_id, another_id, effect.causation_id, cause.causation_id}) == 4


def test_a_refusal_comes_back_to_the_source_with_all_that_is_known_of_it(store):
    rejections = []
    Log, Copy = undoing(rejections.append), logbook("copy", no=refuse)
    with running(store, Log, Copy, copier(Log, Copy)) as runtime:
        write(runtime, Log, "no", correlation_id="visit")
        state, events = runtime.ref(Log, "a").state(), list(runtime.events(root="a"))
        assert list(runtime.events(correlation_id="visit")) == events
        assert runtime.dead_letters.list() == []
    [rejection] = rejections
    assert (rejection.command, rejection.event) == (Write("no"), Written("no"))
    assert (rejection.reason, rejection.code) == ("not today", "closed")
    assert (rejection.issuer_name, rejection.issuer_type) == ("copier", "saga")
    assert (rejection.target, rejection.source.sequence) == (("copy", "a"), 0)
    assert (state.undone, state.next_sequence) == ([Undone("no", "closed")], 2)
    assert [event.type for event in events] == ["Written", "RejectionNotification", "Undone"]
    assert (events[1].domain, events[1].data) == ("log", rejection)


def test_a_refusal_without_a_handler_is_a_dead_letter_until_there_is_one(store):
    Log, Copy = logbook(), logbook("copy", no=refuse)
    with running(store, Log, Copy, copier(Log, Copy)) as runtime:
        write(runtime, Log, "no")
        [letter] = runtime.dead_letters.list(domain="log")
        assert "no @rejected handler for Rejection[Write]" in letter.error
    Log = undoing()
    with running(store, Log, Copy, copier(Log, Copy)) as runtime:
        runtime.dead_letters.replay()
        runtime.drain(PATIENCE)
        assert runtime.ref(Log, "a").state().undone == [Undone("no", "closed")]


@pytest.mark.parametrize("hook", [Fault(), refuse], ids=["fails", "refuses"])
def test_a_refusal_that_its_handler_cannot_answer_is_a_dead_letter(hook):
    Log, Copy = undoing(lambda _: hook()), logbook("copy", no=refuse)
    with running(":memory:", Log, Copy, copier(Log, Copy)) as runtime:
        write(runtime, Log, "no")
        [letter] = runtime.dead_letters.list()
        assert (letter.event_type, letter.payload.code) == ("RejectionNotification", "closed")


def test_discarding_a_sagas_dead_command_runs_its_compensation(store):
    Log, Copy = undoing(), logbook("copy", bad=Fault())
    with running(store, Log, Copy, copier(Log, Copy)) as runtime:
        write(runtime, Log, "bad", "next")
        assert runtime.ref(Log, "a").state().undone == []
        assert runtime.dead_letters.discard(domain="copy") == 1
        runtime.drain(PATIENCE)
        assert runtime.ref(Log, "a").state().undone == [Undone("bad", "discarded")]
        assert runtime.ref(Copy, "a").state().lines == ["next"]


def test_a_saga_gets_a_copy_of_the_state_that_it_prepares(store):
    Log, Copy = logbook(), logbook("copy")

    class Counting(Saga, name="counting", source=Log):
        @prepares
        def destination(self, event: Written):
            return Copy, event.text

        @handles
        def count(self, event: Written, copy: Copy) -> Send:
            copy.lines.append("scribble")
            return Send(Copy, copy.root, Write(str(len(copy.lines))), copy.next_sequence)

    with running(store, Log, Copy, Counting) as runtime:
        for _ in range(3):
            write(runtime, Log, "b")
        assert runtime.ref(Copy, "b").state().lines == ["1", "2", "3"]


def test_a_router_prepares_several_destinations():
    Log, Copy = logbook(), logbook("copy")

    def to_shortest(event, destinations):
        return Send(Copy, min(destinations, key=lambda d: d.next_sequence).root, Write(event.text))

    router = EventRouter("balancer", source=Log).on(
        Written, to_shortest, prepares=lambda event: [(Copy, "b"), (Copy, "c")]
    )
    with running(":memory:", Log, Copy, router) as runtime:
        for text in "xyz":
            write(runtime, Log, text)
        assert [runtime.ref(Copy, root).state().lines for root in "bc"] == [["x", "z"], ["y"]]


def test_a_pinned_destination_that_has_moved_on_is_a_refusal(store):
    Log, Copy = undoing(), logbook("copy")
    router = EventRouter("pinning", source=Log).on(
        Written,
        lambda event, destination: [
            Send(Copy, "b", Write(text), destination.next_sequence) for text in ("won", "lost")
        ],
        prepares=lambda event: (Copy, "b"),
    )
    with running(store, Log, Copy, router) as runtime:
        write(runtime, Log, "x")
        assert runtime.ref(Copy, "b").state().lines == ["won"]
        assert runtime.ref(Log, "a").state().undone == [Undone("lost", "sequence_mismatch")]


def test_a_turn_with_one_bad_output_sends_nothing():
    Log, Copy = logbook(), logbook("copy")
    outputs = {
        "the saga's target is": Send(Log, "a", Write("x")),
        "no handler for Written": Send(Copy, "a", Written("x")),
        "must be a str": Send(Copy, 7.5, Write("x")),
        "a saga returns Send or Start": Written("x"),
    }
    router = EventRouter("wrong", source=Log, target=Copy).on(
        Written, lambda event: [Send(Copy, "a", Write("good")), outputs[event.text]]
    )
    with running(":memory:", Log, Copy, router) as runtime:
        for complaint in outputs:
            runtime.ref(Log, complaint).ask(Write(complaint))
        runtime.drain(PATIENCE)
        letters = runtime.dead_letters.list()
        assert {letter.root for letter in letters if letter.root in letter.error} == set(outputs)
        assert list(runtime.events(domain="copy")) == []


def test_an_aggregate_cannot_send():
    class Sending(logbook(), domain="log"):
        @handles
        def write(self, command: Write):
            return Send(Sending, "b", command)

    with running(":memory:", Sending) as runtime, pytest.raises(DeadLettered, match="let a saga"):
        runtime.ref(Sending, "a").ask(Write("x"))
