"""The node of a union.

A value's data is tagged with its member's name only if another member's data could look the same.
"""

from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import Any

from sagacity.codec.descriptions import TAG, VALUE, Described
from sagacity.codec.nodes import (
    CLASS_DROPPED,
    PLAINLY,
    Description,
    Misfit,
    Node,
    Notes,
    Reading,
    kind_of,
)
from sagacity.codec.records import Record


class Union(Node):
    """The node of a union of types.

    The members are given afterwards, to `take`, because a recursive alias's members refer to this
    node.
    """

    def __init__(self, label: str) -> None:
        self.label = label

    def take(self, members: list[Node]) -> None:
        self.parts = members
        self.exact = frozenset().union(*(m.exact for m in members if m not in self._tagged))
        self.is_native = len(members) == 2 and any(each.label == "None" for each in members)
        labels = Counter(each.label for each in self._tagged)
        if repeated := [label for label, count in labels.items() if count > 1]:
            raise Misfit(f"its union has two types named {repeated[0]}; rename one")

    @cached_property
    def _tagged(self) -> list[Node]:
        """The members whose data needs a tag."""
        counts = Counter(form for member in self.parts for form in member.forms)
        shared = {form for form, count in counts.items() if count > 1}
        # Tagged data is always a dict. So if any member is tagged, all dict members must be too.
        return [member for member in self.parts if shared and member.forms & {dict, *shared}]

    @cached_property
    def _by_class(self) -> dict[type, list[Node]]:
        classes = {cls for member in self.parts for cls in member.classes}
        return {cls: [member for member in self.parts if cls in member.classes] for cls in classes}

    def _describe(self, outer: tuple[Node, ...]) -> Description:
        members = []
        for each in self.parts:
            forms = sorted(form.__name__ for form in each.forms)
            members.append([each.label, each in self._tagged, forms, each.describe(outer)])
        return ["union", sorted(members, key=repr)]

    def write(self, value: Any, notes: Notes) -> Any:
        members = self._by_class.get(type(value))
        if members and len(members) == 1:
            member, data = members[0], members[0].write(value, notes)
        else:
            member, data = self._closest(value, members, notes)
        if member not in self._tagged:
            return data
        is_record = isinstance(member, Record) and type(data) is dict
        return {TAG: member.label, **data} if is_record else {TAG: member.label, VALUE: data}

    def _closest(self, value: Any, members: list[Node] | None, notes: Notes) -> tuple[Node, Any]:
        """Choose a member for a value whose class names several members or none, and write it.

        The first member that keeps the most classes wins. So `list[str] | list[Status]` stores a
        list of enum members as such, although `list[str]` would take their text.
        """
        fitting, misfit = [], None
        for member in members or self.parts:
            own: Notes = [None]  # `copy` chooses a member by class, which is not enough here.
            try:
                fitting.append((member, member.write(value, own), own))
            except Misfit as error:
                misfit = error
                continue
            if CLASS_DROPPED not in own:
                break
        if not fitting:
            raise misfit if members and misfit else self.misfit(value)
        member, data, own = min(fitting, key=lambda each: each[2].count(CLASS_DROPPED))
        notes += own
        return member, data

    def read(self, data: Any, how: Reading) -> Any:
        is_tagged = (
            isinstance(data, dict) and TAG in data and (self._tagged or isinstance(data, Described))
        )
        label = data[TAG] if is_tagged else getattr(data, "label", None)
        named = [member for member in self.parts if member.label == label]
        if is_tagged and not named:
            raise Misfit(f"it was stored as {label}, which is not in its union")
        if is_tagged and VALUE in data:
            data = data[VALUE]
        if how is PLAINLY and not named:
            named = [member for member in self.parts if type(data) in member.forms][:1]
        elif not named:
            named = [member for member in self.parts if type(data) in member.exact]
        others = [member for member in self.parts if member.label != "None"]
        if len(named) == 1 or (len(others) == 1 and data is not None):
            return (named or others)[0].read(data, how)
        fitting = []
        for member in self.parts:
            with suppress(Misfit):
                fitting.append(member.read(data, how))
        if not fitting:
            raise Misfit(f"what is stored, {kind_of(data)}, fits no member of its union")
        if len(fitting) > 1 and (how.is_strict or isinstance(data, dict)):
            raise Misfit(
                f'what is stored fits several members of its union; name one under "{TAG}"'
            )
        return fitting[0]

    def copy(self, value: Any) -> Any:
        return self._by_class[type(value)][0].copy(value)
