"""A handler that changes state fails, and one that only reads works, at any size of state."""

import copy
import dataclasses
import functools
import json
import operator
from dataclasses import dataclass, field

import pydantic
import pytest

from sagacity import Aggregate, DeadLettered, Rejected, Retry, applies, handles
from sagacity.actors import mutation
from tests.logbook import running


@dataclass
class Seat:
    holder: str
    notes: list[str] = field(default_factory=list)


@dataclass
class Wing:
    """A nested piece of state with a cached property, which writes to the object when read."""

    name: str = "east"
    rows: list[list[int]] = field(default_factory=list)

    @functools.cached_property
    def first(self):
        return self.rows[0][0]


class Badge(pydantic.BaseModel):
    secret: list[int] = pydantic.Field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Built:
    size: int


@dataclass(frozen=True)
class Use:
    pass


@dataclass(frozen=True)
class Listed:
    names: list[str]


def hall(use):
    class Hall(Aggregate, domain="hall"):
        seats: dict[str, Seat] = {}
        names: list[str] = []
        taken: set[int] = set()
        wing: Wing = Wing()
        badge: Badge = Badge()
        queues: dict[int, list[int]] = {}

        @handles
        def build(self, command: Built) -> Built:
            return command

        @handles
        def use(self, command: Use) -> Listed | None:
            return use(self)

        @applies
        def built(self, event: Built) -> None:
            for number in range(event.size):
                self.seats[f"s{number}"] = Seat("ann")
                self.names.append(f"n{number}")
                self.taken.add(number)
                self.wing.rows.append([number])
                self.queues.setdefault(number % 2, []).append(number)

        @applies
        def listed(self, event: Listed) -> None: ...

    return Hall


def used(size, use):
    """Run `use` as a command's handler in a hall of the given size, and return the receipt."""
    Hall = hall(use)
    with running(":memory:", Hall, retry=Retry(attempts=1)) as runtime:
        for command in (Built(size), Built(0)):
            runtime.ref(Hall, "h").ask(command)
        return runtime.ref(Hall, "h").ask(Use())


def refuse_after(change):
    change()
    raise Rejected("no")


def swallow(change):
    try:
        change()
    except Exception:
        return


CHANGES = {
    "pops": lambda s: s.seats.pop("s1"),
    "pops and refuses": lambda s: refuse_after(lambda: s.seats.pop("s1")),
    "hides it": lambda s: swallow(s.names.clear),
    "sets an item": lambda s: s.seats.__setitem__("x", Seat("x")),
    "deletes an item": lambda s: s.names.__delitem__(0),
    "adds in place": lambda s: s.names.__iadd__(["x"]),
    "sorts": lambda s: s.names.sort(reverse=True),
    "adds to a set": lambda s: s.taken.add(-1),
    "changes a value": lambda s: setattr(s.seats["s1"], "holder", "bob"),
    "changes one from get": lambda s: s.seats.get("s1").notes.append("x"),
    "changes the last of all": lambda s: [*s.seats.values()][-1].notes.append("x"),
    "changes one of a copy": lambda s: dict(s.seats)["s2"].notes.append("x"),
    "changes a late row": lambda s: [*s.wing.rows][-1].append(0),
    "changes one of a slice": lambda s: s.wing.rows[1:3][0].append(0),
    "changes one of a sum": lambda s: ([] + s.wing.rows)[0].append(0),  # noqa: RUF005
    "changes a large record": lambda s: setattr(s.wing, "name", "west"),
    "changes a hidden field": lambda s: s.badge.secret.append(1),
    "adds a large list to a small one": lambda s: operator.iadd(s.badge.secret, s.names),
    "assigns": lambda s: setattr(s, "names", []),
}


@pytest.mark.parametrize("size", [3, 1_500])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_fails_the_turn(size, change):
    with pytest.raises(DeadLettered, match="changed state"):
        used(size, lambda state: [change(state), None][1])


def matched(state):
    match state.names, state.seats:
        case [first, *_], {"s1": Seat(holder)}:
            return first, holder


def as_json_or_refuse(state):
    try:
        return json.dumps(state.names)
    except TypeError as error:
        raise Rejected("not JSON") from error


READS = {
    "look-ups": lambda s: (s.seats["s1"], s.seats.get("x", 0), "s2" in s.seats, s.names[-1]),
    "sizes": lambda s: (len(s.names), bool(s.seats), s.names.index("n2"), max(s.taken)),
    "types": lambda s: (isinstance(s.names, list), isinstance(s.seats, dict), type(s.wing)),
    "identity": lambda s: (s.seats["s1"] is s.seats["s1"], s.names is s.names),
    "operators": lambda s: (
        s.names + s.names,
        {1} & s.taken,
        s.seats | {},
        s.names == [],
        s.taken - {1},
    ),
    "order": lambda s: (sorted(s.seats), next(reversed(s.names)), [*s.seats.items()]),
    "text": lambda s: (f"{s.names}", str(s.seats), ",".join(s.names), repr(s)),
    "json": lambda s: json.dumps({"names": s.names}),
    "json, or a refusal": as_json_or_refuse,
    "copies": lambda s: (
        copy.deepcopy(s).names.pop(),
        copy.copy(s.names).pop(),
        s.names.copy().pop(),
    ),
    "records": lambda s: (dataclasses.asdict(s.wing), dataclasses.replace(s.wing, name="w")),
    "match": matched,
    "adding to its own list": lambda s: [len(own) for own in [[]] if operator.iadd(own, s.names)],
    "taking from its own set": lambda s: [own for own in [{1, -1}] if operator.isub(own, s.taken)],
    "a part among its peers": lambda s: [q is m for m in [s.queues[0]] for q in s.queues.values()],
    "json with a fallback": lambda s: json.dumps(s.names, default=str),
    "a cached property": lambda s: s.wing.first,
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_of_large_state_gives_what_it_gives_on_the_state_itself(read):
    plain = hall(None)("h")
    plain.built(Built(1_500))
    plain.next_sequence = 2

    (event,) = used(1_500, lambda state: Listed([repr(read(state))])).events

    assert event.data.names == [repr(read(plain))]


def test_an_event_may_hold_a_large_part_of_the_state():
    (event,) = used(1_500, lambda state: Listed(state.names)).events

    assert event.data.names == [f"n{number}" for number in range(1_500)]


def test_the_check_reads_only_what_the_handler_touches(monkeypatch):
    sizes, image = [], mutation.image
    monkeypatch.setattr(mutation, "image", lambda v: sizes.append(len(seen := image(v))) or seen)

    used(5_000, lambda state: Listed([state.seats["s7"].holder, *state.names[-2:]]))

    assert 0 < sum(sizes) < 500
