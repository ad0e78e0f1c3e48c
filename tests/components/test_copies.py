"""A copy of a state equals what `copy.deepcopy` makes, and shares nothing that can change."""

import copy
import enum
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, NamedTuple

from hypothesis import given, seed
from hypothesis import strategies as st
from pydantic import BaseModel, PrivateAttr

from sagacity.components.copies import copy_of
from tests.testing.search import examples, quick


class Suit(enum.Enum):
    CLUBS = 1


@dataclass
class Box:
    item: Any


@dataclass(frozen=True)
class Frozen:
    item: Any


@dataclass(slots=True)
class Slotted:
    item: Any


@dataclass
class Stack(list):
    label: str = field(default="")


class Pair(NamedTuple):
    item: Any


class Model(BaseModel):
    item: Any
    other: int = 0


class Private(BaseModel):
    item: Any
    _notes: list = PrivateAttr(default_factory=list)


def stack(item):
    (made := Stack()).append(item)
    return made


WRAPPERS = [
    *(Box, Frozen, Slotted, Pair, stack),
    lambda item: [item, 1],
    lambda item: (item, 1),
    lambda item: {"key": item},
    lambda item: {(1, 2): item},
    lambda item: deque([item]),
    lambda item: OrderedDict(key=item),
    lambda item: defaultdict(list, key=item),
    lambda item: Model(item=item),
    lambda item: Private(item=item),
]
LEAVES = st.sampled_from([1, "a", None, Decimal("1.0"), Suit.CLUBS, {1}, frozenset({1})])


@seed(1)
@quick(examples(300))
@given(st.lists(st.sampled_from(WRAPPERS), max_size=3), LEAVES)
def test_a_copy_is_equal_and_independent_and_keeps_one_object_as_one(wrappers, leaf):
    value = shared = [copy.copy(leaf)]
    for wrap in wrappers:
        value = wrap(value)
    state = SimpleState(value=value, shared=shared)
    twin, expected = copy_of(state), copy.deepcopy(state)

    assert repr(twin) == repr(state)
    for each in twin, expected:
        each.shared.append("new")
    assert (repr(twin), twin.value) == (repr(expected), expected.value)
    assert "new" not in repr(state)
    assert list.__repr__(shared) == repr([leaf])


class SimpleState:
    def __init__(self, **fields):
        vars(self).update(fields)

    def __repr__(self):
        return repr(SimpleNamespace(**vars(self)))


def test_a_models_copy_knows_which_fields_were_set_and_does_not_share_that():
    state = SimpleState(model=Model(item=1))
    copy_of(state).model.other = 5
    assert copy_of(state).model.model_fields_set == {"item"}
