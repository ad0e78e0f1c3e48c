"""One store, opened by one version of the code after another, and by two at once."""

from dataclasses import field, make_dataclass
from datetime import timedelta

import pytest

from sagacity import (
    Aggregate,
    Config,
    DefinitionError,
    EventRouter,
    OutcomeUnknown,
    ProcessManager,
    Projector,
    Runtime,
    SagaState,
    Schedule,
    Send,
    StepContext,
    UnknownShape,
    applies,
    handles,
    step,
    upcasts,
    workflow,
)
from tests.logbook import PATIENCE, eventually


def shape(name, *fields):
    return make_dataclass(name, fields, frozen=True)


Add, Added = shape("Add", ("n", int)), shape("Added", ("n", int))
Put, Stocked = shape("Put", ("units", int)), shape("Stocked", ("units", int))
Later = shape("Later", ("n", int))


def counter(command=Add, event=Added, weight=1, applied=None, **options):
    """A version of an aggregate, which adds up the first field of its events."""

    class Counter(Aggregate, **{"domain": "counter", **options}):
        total: int = 0

        @handles
        def add(self, message: command):
            return event(first(message))

        @handles
        def later(self, message: Later):
            return Schedule("add", command(message.n), after=timedelta(0))

        @applies
        def added(self, message: event) -> None:
            self.total += first(message) * weight
            if applied is not None:
                applied.append(message)

    return Counter


def first(message):
    return next(iter(vars(message).values()))


def renamed(old_name, to):
    return upcasts(old_name, to=to)(lambda data: {"units": data["n"]})


def opened(store, *components, **options):
    config = Config(poll_interval=0.01, snapshot_every=2)
    return Runtime(components, store=store, config=config, **options)


def write(store, kind, *commands, also=()):
    with opened(store, kind, *also) as runtime:
        for command in commands:
            runtime.ref(kind, "c").ask(command)
        runtime.drain(PATIENCE)


def total(store, kind, *others):
    with opened(store, kind, *others) as runtime:
        runtime.drain(PATIENCE)
        return runtime.ref(kind, "c").state().total


def test_upcasters_cover_events_queued_commands_timers_and_resent_ids(store):
    old, new = counter(), counter(Put, Stocked)
    with opened(store, old, background=False) as runtime:
        runtime.ref(old, "c").ask(Add(1), command_id="once")
        runtime.ref(old, "c").ask(Later(10))
        runtime.ref(old, "c").tell(Add(100))
    with opened(store, new, renamed("Add", Put), renamed("Added", Stocked)) as runtime:
        receipt = runtime.ref(new, "c").ask(Put(1), command_id="once")
        assert [event.data for event in receipt.events] == [Stocked(1)]
        runtime.drain(PATIENCE)
        assert runtime.ref(new, "c").state().total == 111


def test_an_upcaster_under_the_same_name_reads_only_the_other_shapes(sqlite_store):
    in_tenths = shape("Added", ("tenths", int))
    upcaster = upcasts("Added", to=in_tenths)(lambda data: {"tenths": data["n"] * 10})
    new = counter(event=in_tenths)
    write(sqlite_store, counter(), Add(1))
    write(sqlite_store, new, Add(5), also=[upcaster])
    with opened(sqlite_store, new, upcaster) as runtime:
        assert [event.data.tenths for event in runtime.events()] == [10, 5]


def test_upcasters_chain_through_a_class_that_is_no_longer_used(sqlite_store):
    latest = shape("Received", ("pieces", int))
    second = upcasts("Stocked", to=latest)(lambda data: {"pieces": data["units"]})
    write(sqlite_store, counter(), Add(1))
    write(sqlite_store, counter(event=Stocked), Add(2), also=[renamed("Added", Stocked)])
    assert total(sqlite_store, counter(event=latest), second, renamed("Added", Stocked)) == 3


Annotated = shape("Added", ("n", int), ("note", str, field(default="")))


def test_a_new_field_with_a_default_needs_no_upcaster(sqlite_store):
    write(sqlite_store, counter(), Add(1))
    assert total(sqlite_store, counter(event=Annotated)) == 1


@pytest.mark.parametrize(
    ("writer", "upcasters", "complaint"),
    [
        (counter(event=Stocked), [], "does not know the stored type Stocked"),
        (counter(event=Annotated), [], "Added.note: it is stored, and the class lacks it"),
        (counter(event=Stocked), [renamed("Stocked", Added)], "raised KeyError"),
    ],
    ids=["type", "field", "broken upcaster"],
)
def test_old_code_holds_a_lane_that_it_cannot_read_for_new_code(
    store, writer, upcasters, complaint
):
    old = counter()
    write(store, writer, Add(1))
    with opened(store, old, *upcasters) as runtime:
        with pytest.raises(UnknownShape, match=complaint):
            runtime.ref(old, "c").state()
        with pytest.raises(OutcomeUnknown, match="waits for other code"):
            runtime.ref(old, "c").ask(Add(2), timeout=PATIENCE)
        assert runtime.ref(old, "another").ask(Add(1)).next_sequence == 1
        status = runtime.status().components["counter"]
        assert (status.waiting_for_code, runtime.dead_letters.list()) == (1, [])
        assert complaint in status.reason
        with opened(store, writer) as newer:
            eventually(lambda: newer.ref(writer, "c").state().total == 3)


def subscriber(kind, source, event, seen, **options):
    """Make a subscriber of the given kind, which appends each event's first field to `seen`."""
    options = {"name": "follower", **options}
    if kind == "saga":
        return EventRouter(source=source, **options).on(event, lambda e: seen.append(first(e)))
    base = ProcessManager if kind == "process manager" else Projector
    key = {"key": lambda message: "k"} if base is ProcessManager else {}

    class Follower(base, sources=[source], **key, **options):
        @handles
        def note(self, message: event):
            seen.append(first(message))

    return Follower


each_subscriber = pytest.mark.parametrize("kind", ["saga", "process manager", "projector"])


@each_subscriber
def test_an_old_subscriber_skips_no_event_that_new_code_writes_beside_it(store, kind):
    old, new, old_saw, new_saw = counter(), counter(event=Stocked), [], []
    with opened(store, old, subscriber(kind, old, Added, old_saw)) as runtime:
        with opened(store, new, background=False) as writer:
            for number in (1, 2):
                writer.ref(new, "c").ask(Add(number))
        assert "Stocked" in eventually(lambda: runtime.status().components["follower"].reason)
        with opened(store, new, subscriber(kind, new, Stocked, new_saw)) as newer:
            eventually(lambda: len(new_saw) >= 2)
            newer.drain(PATIENCE)
        assert (old_saw, new_saw, runtime.dead_letters.list()) == ([], [1, 2], [])


@each_subscriber
def test_renamed_components_keep_their_events_and_their_place(sqlite_store, kind):
    old, seen = counter(), []
    write(sqlite_store, old, Add(1), also=[subscriber(kind, old, Added, seen)])
    write(sqlite_store, old, Add(2))
    new = counter(domain="tally", previous_names=["counter"])
    follower = subscriber(kind, new, Added, seen, name="watcher", previous_names=["follower"])
    assert total(sqlite_store, new, follower) == 3
    assert seen == [1, 2]


def test_code_from_before_and_after_a_rename_share_one_stream(store):
    old, new = counter(), counter(domain="tally", previous_names=["counter"])
    with opened(store, old) as before, opened(store, new) as after:
        before.ref(old, "c").ask(Add(1))
        after.ref(new, "c").ask(Add(2))
        assert before.ref(old, "c").ask(Add(3)).next_sequence == 3
        assert [event.domain for event in after.events(domain="tally")] == ["tally"] * 3


def test_two_names_with_data_of_their_own_cannot_be_merged(sqlite_store):
    write(sqlite_store, counter(), Add(1), also=[counter(domain="tally")])
    with pytest.raises(DefinitionError, match="separate data"):
        opened(sqlite_store, counter(domain="tally", previous_names=["counter"]))


def test_a_backlog_whose_component_is_gone_is_reported_and_kept(store):
    source, target = counter(), counter(domain="copy")
    saga = EventRouter("copier", source=source).on(Added, lambda e: Send(target, "c", Add(e.n)))
    with opened(store, source, target, saga, background=False) as runtime:
        runtime.ref(source, "c").ask(Add(1))
        runtime.ref(target, "c").tell(Add(10))
    with opened(store, source) as runtime:
        runtime.drain(PATIENCE)
        status = runtime.status().components
        assert (status["copy"].registered, status["copy"].backlog) == (False, 1)
        assert (status["copier"].registered, status["copier"].lag) == (False, 1)
    assert total(store, target, source, saga) == 11


def test_a_waiting_run_survives_a_new_name_and_a_new_input(store):
    def old_step(context: StepContext[Add]) -> None: ...

    def new_step(context: StepContext[Put]) -> int:
        return context.input.units

    old = workflow("adding", [step("a", old_step)])
    new = workflow("putting", [step("a", new_step)], previous_names=["adding"])
    with opened(store, old, background=False) as runtime:
        runtime.start(old, Add(7), id="r")
    with opened(store, new) as runtime:
        eventually(lambda: runtime.status().components["putting"].waiting_for_code)
    with opened(store, new, renamed("Add", Put)) as runtime:
        result = runtime.run("r", workflow="putting").result(PATIENCE)
    assert (result.state, result.results) == (SagaState.COMPLETED, {"a": 7})


def test_an_upcaster_reaches_a_class_inside_a_steps_result(sqlite_store):
    def flow(kind):
        def act(context) -> list[kind] | None:
            return [kind(2)]

        return workflow("flow", [step("a", act)])

    with opened(sqlite_store, old := flow(Add)) as runtime:
        runtime.start(old, None, id="r").result(PATIENCE)
    new = make_dataclass("Add", [("n", int)], namespace={"__version__": 2})
    in_tenths = upcasts("Add", to=new)(lambda data: {"n": data["n"] * 10})
    with opened(sqlite_store, flow(new), in_tenths) as runtime:
        assert runtime.run("r").result(PATIENCE).results == {"a": [new(20)]}


UPCASTER = renamed("Old", Stocked)


@pytest.mark.parametrize(
    ("options", "others", "replayed", "expected"),
    [({}, [], 0, 3), ({"weight": 2}, [], 2, 6), ({"version": 2}, [], 2, 3), ({}, [UPCASTER], 2, 3)],
    ids=["nothing", "applies", "version", "upcasters"],
)
def test_a_snapshot_is_dropped_when_the_code_changes(
    sqlite_store, options, others, replayed, expected
):
    applied = []
    write(sqlite_store, counter(), Add(1), Add(2))
    assert total(sqlite_store, counter(applied=applied, **options), *others) == expected
    assert len(applied) == replayed


@pytest.mark.parametrize(
    ("upcasters", "complaint"),
    [
        (lambda: [renamed("Old", Added), renamed("Old", Added)], "two upcasters for Old"),
        (lambda: [renamed("Later", Add)], "still takes Later"),
        (lambda: [upcasts(Stocked, to=Added)], "a stored name and a class"),
    ],
)
def test_a_mistake_in_an_upcaster_is_an_error_at_open(upcasters, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        opened(":memory:", counter(), *upcasters())
