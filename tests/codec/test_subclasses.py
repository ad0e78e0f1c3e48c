"""A subclass of `str` or `int` under its base's annotation is stored as its text or number."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import pydantic
import pytest
from django.db.models import IntegerChoices, TextChoices
from django.utils.functional import lazy
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.text import format_lazy

from sagacity import Aggregate, RunContext, StepContext, UnstorableValue, applies, handles, workflow
from sagacity.codec.codec import Codec
from tests.logbook import PATIENCE, running


class Status(TextChoices):
    NEW = "new"


class Stars(IntegerChoices):
    TWO = 2


class Named(str, enum.Enum):  # noqa: UP042
    """An enum whose `str()` is a member's name."""

    TITLE = "title"


class Page(TypedDict):
    title: str


class Pair(NamedTuple):
    text: str
    count: int


class Mail(pydantic.BaseModel):
    body: str
    stars: int


HTML = format_html("<p>{}</p>", "Ann")
STORED = [
    (str, HTML, "<p>Ann</p>"),
    (str, Status.NEW, "new"),
    (str, Named.TITLE, "title"),
    (str, format_lazy("{}!", "hi"), "hi!"),
    (int, Stars.TWO, 2),
    (str | None, Status.NEW, "new"),
    (float | int | str, Stars.TWO, 2),
    (Status | str, Named.TITLE, "title"),
    (dict[str, set[int]], {Status.NEW: {Stars.TWO}}, {"new": {2}}),
    (Page, {Named.TITLE: "a"}, {"title": "a"}),
    (Pair, Pair(HTML, Stars.TWO), Pair("<p>Ann</p>", 2)),
    (Mail, Mail.model_construct(body=HTML, stars=Stars.TWO), Mail(body="<p>Ann</p>", stars=2)),
    (str | Status, Status.NEW, Status.NEW),
    (list[str] | list[Status], [Status.NEW], [Status.NEW]),
    (list[str] | list[Status], [Status.NEW, HTML], ["new", "<p>Ann</p>"]),
    (tuple[str, int] | tuple[str, Stars], (Status.NEW, Stars.TWO), ("new", Stars.TWO)),
]


@pytest.mark.parametrize(("annotation", "value", "expected"), STORED, ids=range(len(STORED)))
def test_a_value_keeps_its_class_only_if_the_annotation_names_it(annotation, value, expected):
    codec = Codec(annotation, "Value")
    payload, copy = codec.encode(value)

    assert payload == codec.encode(expected)[0]
    assert repr(copy) == repr(codec.decode(payload)) == repr(expected)


class Unique(str):
    __hash__, __eq__ = object.__hash__, object.__eq__


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (int, True, "holds a bool"),
        (str, Stars.TWO, "holds a Stars"),
        (str, lazy(lambda: 1, int)(), "annotation says str"),
        (Any, Status.NEW, "name its type"),
        (dict[str, int], {Unique("a"): 1, Unique("a"): 2}, "two of its keys"),
    ],
    ids=["bool", "other base", "lazy number", "Any", "keys"],
)
def test_a_value_that_would_lose_its_meaning_is_refused(annotation, value, cause):
    with pytest.raises(UnstorableValue, match=cause):
        Codec(annotation, "Value").encode(value)


@dataclass(frozen=True, slots=True)
class Note:
    text: str


class Ticket(Aggregate, domain="ticket"):
    texts: list[str] = []

    @handles
    def note(self, command: Note) -> list[Note]:
        return [command, Note(Status.NEW)]

    @applies
    def noted(self, event: Note) -> None:
        self.texts.append(event.text)


def render(ctx: StepContext, status: str) -> str:
    ctx.ask(Ticket, "t", Note(HTML))
    return format_html("<b>{}</b>", status)


@workflow("welcome")
async def welcome(run: RunContext, status: str) -> list[str]:
    return [status, await run.step(render, Named.TITLE)]


def test_commands_events_inputs_and_steps_take_djangos_strings(store):
    with running(store, Ticket, welcome) as runtime:
        value = runtime.start(welcome, Status.NEW).result(PATIENCE).value
        texts = [*value, *runtime.ref(Ticket, "t").state().texts]

    assert texts == ["new", "<b>title</b>", "<p>Ann</p>", "new"]
    assert {type(each) for each in texts} == {str}


@workflow("inbox")
async def inbox(run: RunContext, _: None) -> list[str]:
    return [repr(await run.receive(str | int | Named)) for _ in range(6)]


@pytest.mark.parametrize("senders_code", [[inbox], []], ids=["with the code", "without it"])
def test_a_message_keeps_its_class_only_if_its_receive_names_it(sqlite_store, senders_code):
    with running(sqlite_store, inbox) as runtime:
        runtime.start(inbox, None, id="r")
    with running(sqlite_store, *senders_code, background=False) as web:
        unnamed = TextChoices("Size", {"BIG": "big"}).BIG, SafeString("<br>")
        for message in *unnamed, Status.NEW, format_lazy("{}!", "hi"), Stars.TWO, Named.TITLE:
            web.run("r").send(message)
    with running(sqlite_store, inbox) as runtime:
        received = runtime.run("r").result(PATIENCE).value

    assert received == list(map(repr, ["big", "<br>", "new", "hi!", 2, Named.TITLE]))
