"""A mistake in a component is an error when the runtime opens, and creates no store."""

import socket
import sys
from dataclasses import dataclass, make_dataclass
from typing import ClassVar

import pytest

from sagacity import (
    Aggregate,
    DefinitionError,
    EventRouter,
    Projector,
    Rejection,
    Runtime,
    Saga,
    Send,
    applies,
    handles,
    prepares,
    rejected,
    step,
    workflow,
)
from tests.logbook import Write, Written, logbook, run_script, running

Log = logbook()


@dataclass(frozen=True)
class Connect:
    peer: socket.socket


@dataclass(frozen=True)
class Either:
    message: Write | make_dataclass("Write", [("other", int)])


class Nameless(Aggregate):
    pass


class Async(Aggregate, domain="x"):
    """Mistake: an aggregate's handler is async."""

    @handles
    async def write(self, command: Write) -> None: ...


class Unapplied(Aggregate, domain="x"):
    """Mistake: a handler returns an event that nothing applies."""

    @handles
    def write(self, command: Write) -> list[Written]: ...


class Unannotated(Aggregate, domain="x"):
    """Mistake: a handler's command has no annotation."""

    @handles
    def write(self, command) -> None: ...


class Unresolved(Aggregate, domain="x"):
    """Mistake: a handler's annotation names a class that does not exist."""

    @handles
    def write(self, command: "Missing") -> None: ...  # noqa: F821


class Twice(Log, domain="x"):
    """Mistake: two handlers take the same command."""

    @handles
    def again(self, command: Write) -> None: ...


class ExtraParameter(Aggregate, domain="x"):
    """Mistake: a handler has a parameter that the runtime cannot supply."""

    @handles
    def write(self, command: Write, count: int) -> None: ...


class ApplierWithContext(Aggregate, domain="x"):
    """Mistake: an `@applies` method asks for the context."""

    @applies
    def written(self, event: Written, context) -> None: ...


class UnstorableCommand(Aggregate, domain="x"):
    """Mistake: a command has a field that cannot be stored."""

    @handles
    def connect(self, command: Connect) -> None: ...


class AmbiguousUnion(Aggregate, domain="x"):
    """Mistake: a command has a union whose members cannot be told apart in storage."""

    @handles
    def either(self, command: Either) -> None: ...


class UnstorableState(Aggregate, domain="x"):
    peer: socket.socket | None = None


class NoDefault(Aggregate, domain="x"):
    count: int


class SharedList(Aggregate, domain="x"):
    items = []


@dataclass
class Decorated(Aggregate, domain="x"):
    count: int = 0


class BareRejection(Aggregate, domain="x"):
    """Mistake: a `@rejected` handler is annotated with the command, not with `Rejection`."""

    @rejected
    def undo(self, rejection: Write) -> None: ...


class Sourceless(Saga, name="x"):
    pass


class WrongEvent(Saga, name="x", source=Log):
    """Mistake: a saga handles a class that is not an event of its source."""

    @handles
    def copy(self, event: Write) -> Send: ...


class Compensating(Saga, name="x", source=Log):
    """Mistake: a saga has a `@rejected` handler, which belongs on its source."""

    @rejected
    def undo(self, rejection: Rejection[Write]) -> None: ...


class PreparesOnly(Saga, name="x", source=Log):
    """Mistake: a saga prepares a destination for an event that it does not handle."""

    @prepares
    def destination(self, event: Written): ...


class Unprepared(Saga, name="x", source=Log):
    """Mistake: a saga's handler takes a destination that nothing prepares."""

    @handles
    def copy(self, event: Written, destination: Log) -> Send: ...


class Yielding(Projector, name="x", sources=[Log]):
    """Mistake: a projector's handler is a generator."""

    @handles
    def copy(self, event: Written):
        yield


class Applying(Projector, name="x", sources=[Log]):
    """Mistake: a projector has an `@applies` method."""

    @applies
    def copy(self, event: Written) -> None: ...


MISTAKES = [
    (Yielding, "Yielding.copy yields"),
    (Applying, "mark its methods with @handles"),
    (workflow("x", [step("a", lambda _: None, lambda _, __: (yield))]), "step a yields"),
    (logbook("x", retry=5), "takes a Retry"),
    (Nameless, "Nameless needs a name"),
    (Async, "is async.*workflow step"),
    (Unapplied, "returns Written, but there is no @applies"),
    (Unannotated, "annotate Unannotated.write's command"),
    (Unresolved, "cannot be resolved.*Missing"),
    (Twice, "both @handles for Write"),
    (ExtraParameter, "only a Context"),
    (ApplierWithContext, "the event alone"),
    (UnstorableCommand, "Connect.peer cannot be stored: it is a socket; use"),
    (AmbiguousUnion, "Either.message cannot be stored: .* two types named Write"),
    (UnstorableState, "UnstorableState.peer"),
    (NoDefault, "NoDefault.count needs a default"),
    (SharedList, "SharedList.items"),
    (Decorated, "Decorated.*dataclass"),
    (BareRejection, r"as Rejection\[Command\]"),
    (Sourceless, "no source"),
    (WrongEvent, "Write, which is not an event of Log"),
    (Compensating, "put @rejected on its source"),
    (PreparesOnly, "Written, which has no handler"),
    (Unprepared, "no @prepares"),
    (logbook(), "two components.*'log'"),
    (EventRouter("x", source=Nameless), "Nameless is not among the components"),
    (EventRouter("x", source=Log, target=Nameless), "Nameless is not among the components"),
    (Write, "is not a component"),
]


@pytest.mark.parametrize(("component", "advice"), MISTAKES)
def test_a_mistake_is_explained_before_a_store_is_created(tmp_path, component, advice):
    with pytest.raises(DefinitionError, match=advice):
        Runtime([Log, component], store=tmp_path / "store.db")
    assert list(tmp_path.iterdir()) == []


def test_a_decorator_with_arguments_is_explained():
    with pytest.raises(DefinitionError, match="without arguments"):
        handles(Write)


def test_a_name_cannot_change_its_kind_in_a_store(store):
    running(store, Log, logbook("x")).close()
    with pytest.raises(DefinitionError, match=r"'x' names an? aggregate"):
        running(store, Log, EventRouter("x", source=Log))


def test_a_command_without_a_handler_is_refused_at_the_call():
    with running(":memory:", Log) as runtime:
        with pytest.raises(TypeError, match="Log has no handler for Written; it handles Write"):
            runtime.ref(Log, "a").ask(Written("x"))
        with pytest.raises(DefinitionError, match="add it to Runtime"):
            runtime.ref(Twice, "a")


def test_a_subclass_inherits_fields_and_handlers_and_a_class_variable_is_not_state():
    class Shouting(Log, domain="shouting"):
        marks: ClassVar[list[str]] = ["!"]

        @handles
        def write(self, command: Write) -> Written:
            return Written(command.text + self.marks[0])

    with running(":memory:", Shouting) as runtime:
        runtime.ref(Shouting, "a").ask(Write("x"))
        state = runtime.ref(Shouting, "a").state()
    assert vars(state) == {"root": "a", "next_sequence": 1, "lines": ["x!"]}


@pytest.mark.parametrize(
    ("options", "complaint"), [({"retry": 5}, "takes a Retry"), ({"services": [1, 2]}, "one type")]
)
def test_a_mistake_in_the_runtimes_options_is_refused(options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        Runtime([Log], store=":memory:", **options)


def test_a_steps_retry_is_checked_when_it_is_defined():
    with pytest.raises(DefinitionError, match="retry= of step a takes a Retry"):
        step("a", lambda _: None, retry=5)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from Python 3.14")
@pytest.mark.parametrize(
    "use",
    [
        "class Keyed(ProcessManager, name='keyed', sources=[Desk], key='text'):"
        "\n  @handles\n  def noted(self, event: Note) -> None: ..."
        "\nRuntime([Desk, Keyed], store=':memory:').close()",
        "def masked(event: Unimported): return Note(text='')"
        "\nwith Runtime([Desk], store=':memory:') as runtime:"
        "\n  runtime.ref(Desk, 'a').ask(Note(text='x'))"
        "\n  runtime.rewrite(Desk, 'a', masked, reason='asked')",
    ],
    ids=["key", "rewrite"],
)
def test_an_annotation_that_nothing_is_stored_by_may_name_what_is_not_imported(use):
    ran = run_script(f"""
import pydantic
class Note(pydantic.BaseModel):
    text: str
    _session: Unimported = None
class Desk(Aggregate, domain="desk"):
    @handles
    def note(self, command: Note) -> Note: return command
    @applies
    def noted(self, event: Note) -> None: ...
{use}""")

    assert ran.returncode == 0, ran.stderr
