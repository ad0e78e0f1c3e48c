"""After its type changes, a stored value is read with the same meaning, or is refused."""

import enum
import uuid
from dataclasses import dataclass, field, make_dataclass
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import Aggregate, DefinitionError, Runtime, UnknownShape, applies, handles, upcasts
from sagacity.codec.shapes import Shapes
from sagacity.codec.type_registry import TypeRegistry
from tests.testing.search import examples, quick


def paid(*fields, version=None, name="Paid"):
    namespace = {"__version__": version} if version else {}
    return make_dataclass(name, fields, frozen=True, namespace=namespace)


class Deploys:
    """Opens one store repeatedly, each time with another version of an event class."""

    def __init__(self, store):
        self._store = store

    def run(self, kind, *upcasters, write=()):
        """Open the store with the event class `kind`, and return what a replay applies."""
        applied = []

        class Ledger(Aggregate, domain="ledger"):
            @handles
            def record(self, command: kind):
                return command

            @applies
            def recorded(self, event: kind) -> None:
                applied.append(event)

        with Runtime([Ledger, *upcasters], store=self._store) as runtime:
            for event in write:
                runtime.ref(Ledger, "a").ask(event)
            runtime.ref(Ledger, "a").stop()
            applied.clear()
            runtime.ref(Ledger, "a").state()
        return applied


@pytest.fixture
def deploys(sqlite_store):
    return Deploys(sqlite_store)


def scaled(to, by, name="Paid", **versions):
    return upcasts(name, to=to, **versions)(lambda data: {**data, "amount": data["amount"] * by})


AMOUNT = "amount", int


@pytest.mark.parametrize("base", [enum.Enum, enum.IntEnum, enum.Flag])
def test_a_member_of_an_enum_is_known_by_its_name(store, base):
    old, new = base("Status", "NEW PAID"), base("Status", "NEW HELD PAID")
    before, after = paid(("status", old)), paid(("status", new))
    Deploys(store).run(before, write=[before(old.PAID)])

    assert Deploys(store).run(after, write=[after(new.HELD)]) == [after(new.PAID), after(new.HELD)]


def test_a_member_keeps_its_name_through_an_upcaster(deploys):
    old, new = enum.Enum("Status", "NEW PAID"), enum.Enum("Status", "NEW HELD PAID")
    before, after = paid(AMOUNT, ("status", old)), paid(AMOUNT, ("status", new), version=2)
    deploys.run(before, write=[before(1, old.PAID)])

    assert deploys.run(after, scaled(after, 100)) == [after(100, new.PAID)]


def test_a_member_that_is_gone_is_not_taken_for_the_one_with_its_number(deploys):
    old, new = enum.Enum("Status", "NEW PAID"), enum.Enum("Status", "NEW HELD")
    deploys.run(before := paid(("status", old)), write=[before(old.PAID)])

    with pytest.raises(UnknownShape, match="Status has no member PAID"):
        deploys.run(paid(("status", new)))


def test_each_value_passes_through_the_upcasters_of_the_versions_since_its_own(deploys):
    first, second, third = (paid(AMOUNT, version=number) for number in (1, 2, 3))
    deploys.run(first, write=[first(1)])
    deploys.run(second, scaled(second, 10), write=[second(2)])
    upcasters = scaled(third, 10, from_version=1), scaled(third, 100, from_version=2)

    assert deploys.run(third, *upcasters, write=[third(3)]) == [third(1000), third(200), third(3)]


def test_a_class_that_grows_beside_its_upcaster_is_not_converted_twice(deploys):
    first, second, third = paid(AMOUNT), paid(AMOUNT), paid(AMOUNT, ("note", str, ""))
    deploys.run(first, write=[first(1)])
    deploys.run(second, scaled(second, 100), write=[second(7)])

    assert deploys.run(third, scaled(third, 100)) == [third(100), third(7)]


def test_a_second_change_beside_an_upcaster_needs_a_version(deploys):
    second, third = paid(AMOUNT), paid(("cents", int))
    deploys.run(second, scaled(second, 100), write=[second(7)])

    with pytest.raises(DefinitionError, match="Set `__version__ = 3`"):
        deploys.run(third, scaled(third, 100))


def test_a_new_version_without_its_upcaster_is_refused_at_open(deploys):
    deploys.run(paid(AMOUNT))

    with pytest.raises(DefinitionError, match=r'add @upcasts\("Paid", to=Paid, from_version=1\)'):
        deploys.run(paid(AMOUNT, version=2))


def test_old_code_does_not_read_a_newer_version_with_the_same_fields(deploys):
    deploys.run(old := paid(AMOUNT))
    deploys.run(new := paid(AMOUNT, version=2), scaled(new, 100), write=[new(100)])

    with pytest.raises(UnknownShape, match="has version 2, and this code has 1"):
        deploys.run(old)


def test_an_upcaster_that_renames_says_which_version_it_gives(deploys):
    deploys.run(old := paid(AMOUNT, name="Gave"), write=[old(1)])
    new = paid(AMOUNT, version=2)
    with pytest.raises(DefinitionError, match="to_version="):
        deploys.run(new, scaled(new, 1, "Gave"), scaled(new, 100))

    assert deploys.run(new, scaled(new, 2, "Gave", to_version=1), scaled(new, 100)) == [new(200)]


def test_an_added_field_keeps_the_default_that_it_first_had(deploys):
    deploys.run(first := paid(AMOUNT), write=[first(1)])
    deploys.run(paid(AMOUNT, ("currency", str, "EUR")))
    third = paid(AMOUNT, ("currency", str, "USD"))

    assert deploys.run(third, write=[third(2)]) == [third(1, "EUR"), third(2, "USD")]


def test_an_added_field_whose_default_varies_needs_an_upcaster(deploys):
    deploys.run(first := paid(AMOUNT), write=[first(1)])

    with pytest.raises(UnknownShape, match=r"Paid\.id.*another value each time"):
        deploys.run(paid(AMOUNT, ("id", uuid.UUID, field(default_factory=uuid.uuid4))))


def test_a_rename_must_say_which_version_it_gives_once_the_store_has_an_older_one(deploys):
    deploys.run(first := paid(AMOUNT), scaled(first, 100, "Gave"))

    with pytest.raises(DefinitionError, match="to_version="):
        deploys.run(second := paid(AMOUNT), scaled(second, 100, "Gave"), scaled(second, 10))


def test_an_upcaster_is_given_the_first_default_of_a_field_that_a_value_lacks(deploys):
    deploys.run(first := paid(("n", int)), write=[first(1)])
    deploys.run(paid(("n", int), ("amount", int, 5)))
    third = paid(("n", int), ("amount", int, 700), version=2)

    assert deploys.run(third, scaled(third, 100)) == [third(1, 500)]


def test_a_nested_class_with_a_version_is_upcast_or_refused_wherever_it_is(deploys):
    old, new = paid(AMOUNT, name="Money"), paid(AMOUNT, name="Money", version=2)
    deploys.run(first := paid(("sums", list[old])), write=[first([old(1)])])
    second = paid(("sums", list[new]), version=2)
    unrelated = upcasts("Paid", to=second)(dict)
    with pytest.raises(UnknownShape, match="version 1 of Money"):
        deploys.run(second, unrelated)

    assert deploys.run(second, unrelated, scaled(new, 100, "Money")) == [second([new(100)])]


def test_an_upcaster_for_a_nested_class_with_no_version_is_refused(deploys):
    money = paid(AMOUNT, name="Money")

    with pytest.raises(DefinitionError, match="stored inside another type"):
        deploys.run(paid(("sum", money)), scaled(money, 100, "Money"))


def test_a_new_post_init_fills_in_a_new_field_and_changes_no_stored_one(deploys):
    def finish(self):
        self.tags.append("new")
        self.label = self.label or self.tags[0]

    deploys.run(first := paid(("tags", list[str])), write=[first(["a"])])
    fields = [("tags", list[str]), ("label", str, "")]
    (read,) = deploys.run(make_dataclass("Paid", fields, namespace={"__post_init__": finish}))

    assert (read.tags, read.label) == (["a"], "a")


def test_an_enum_that_pydantic_keeps_as_values_is_known_by_name_or_refused(deploys):
    old, new = enum.IntEnum("Status", "NEW PAID"), enum.IntEnum("Status", "NEW HELD PAID")

    def model(status, **more):
        config = {"use_enum_values": True}
        return pydantic.create_model("Paid", __config__=config, status=(status, ...), **more)

    deploys.run(first := model(old), write=[first(status=old.PAID)])
    assert [event.status for event in deploys.run(model(new))] == [new.PAID.value]

    first, second = (model(each, links=(dict[each, pydantic.HttpUrl], {})) for each in (old, new))
    deploys.run(first, write=[first(status=1, links={2: "https://example.org/"})])
    with pytest.raises(UnknownShape, match="stored Status by its values"):
        deploys.run(second)


def test_a_process_learns_of_a_shape_that_another_has_added_since_it_opened(store):
    old, new = enum.Enum("Status", "NEW PAID"), enum.Enum("Status", "HELD PAID NEW")
    before, after = paid(("status", old)), paid(("status", new))

    class Ledger(Aggregate, domain="ledger"):
        @applies
        def recorded(self, event: before) -> None: ...

    with Runtime([Ledger], store=store) as runtime:
        Deploys(store).run(after, write=[after(new.NEW)])
        assert [event.data for event in runtime.events()] == [before(old.NEW)]


# Hypothesis generates a type as a plain-data outline, so that a test can derive a second type that
# differs in only a few parts.

_SCALARS = {
    "int": (int, st.integers(0, 3)),
    "float": (float, st.sampled_from([1.0, 1.5])),
    "str": (str, st.sampled_from(["1", "A", "2030-01-01"])),
    "bool": (bool, st.booleans()),
    "Decimal": (Decimal, st.sampled_from([Decimal(1), Decimal("1.5")])),
    "date": (date, st.just(date(2030, 1, 1))),
}
names = st.lists(st.sampled_from("ABC"), min_size=1, unique=True)
leaves = st.sampled_from(sorted(_SCALARS)) | st.tuples(st.sampled_from(["enum", "text"]), names)


def holders(inner):
    fields = st.dictionaries(st.sampled_from("xyz"), inner, min_size=1)
    return st.one_of(
        st.tuples(st.sampled_from(["list", "optional", "or text", "dict"]), inner),
        st.tuples(st.sampled_from(["dataclass", "model", "row"]), fields),
    )


outlines = st.recursive(leaves, holders, max_leaves=4)


@st.composite
def changed(draw, outline):
    if draw(st.integers(0, 4)) == 0:
        return draw(outlines | st.just(("optional", outline)))
    if isinstance(outline, str):
        return outline
    kind, part = outline
    if kind in ("enum", "text"):
        return kind, draw(names)
    if isinstance(part, dict):
        order = draw(st.permutations(list(part)))
        kind = draw(st.sampled_from([kind, kind, "dataclass", "model"]))
        return kind, {name: draw(changed(part[name])) for name in order}
    return kind, draw(changed(part))


def built(outline):
    """Turn a type's outline into an annotation and a strategy for its values."""
    if isinstance(outline, str):
        return _SCALARS[outline]
    kind, part = outline
    if kind in ("enum", "text"):
        cls = (enum.Enum if kind == "enum" else enum.StrEnum)("Status", part)
        return cls, st.sampled_from(cls)
    if isinstance(part, dict):
        parts = {name: built(each) for name, each in part.items()}
        fields = [(name, annotation) for name, (annotation, _) in parts.items()]
        if kind == "model":
            cls = pydantic.create_model("Part", **{name: (each, ...) for name, each in fields})
        else:
            cls = (NamedTuple if kind == "row" else make_dataclass)("Part", fields)
        make = getattr(cls, "model_construct", cls)
        values = st.fixed_dictionaries({name: values for name, (_, values) in parts.items()})
        return cls, values.map(lambda given: make(**given))
    annotation, values = built(part)
    return {
        "list": (list[annotation], st.lists(values, max_size=2)),
        "optional": (annotation | None, st.none() | values),
        "or text": (annotation | str, values | st.just("A")),
        "dict": (dict[str, annotation], st.dictionaries(st.sampled_from("xy"), values)),
    }[kind]


def meaning(value):
    """Reduce a value to what must survive a change: its names and amounts, without its classes."""
    if isinstance(value, enum.Enum):
        return "member", value.name
    if isinstance(value, list):
        return [meaning(each) for each in value]
    if isinstance(value, dict):
        return "dict", {key: meaning(each) for key, each in value.items()}
    if isinstance(value, tuple) or hasattr(value, "__dict__"):
        fields = value._asdict() if isinstance(value, tuple) else vars(value)
        return "record", {name: meaning(each) for name, each in fields.items()}
    return "number" if type(value) in (int, float, Decimal) else type(value), value


def deployed(shapes, annotation):
    @dataclass
    class Event:
        value: annotation

    types = TypeRegistry("a test", [("Event", Event)], (), shapes)
    shapes.learn([*shapes.all, *types.new_shapes(False)])
    return types, Event


@quick(examples(150))
@given(outlines, st.data())
def test_whatever_changes_a_value_reads_with_its_meaning_or_is_refused(outline, data):
    shapes, (annotation, values) = Shapes(), built(outline)
    old, event = deployed(shapes, annotation)
    payload, sent = old.by_name["Event"].encode(event(data.draw(values)))
    later = data.draw(changed(outline))
    new, _ = deployed(shapes, built(later)[0])
    try:
        assert meaning(new.decode("Event", payload)) == meaning(sent)
    except UnknownShape:
        assert later != outline
