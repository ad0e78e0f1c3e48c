"""Rehearsals, which catch a body that cannot be replayed before it has started a wrong step.

A rehearsal executes the body once more, and compares the new calls of the two executions. A body
that reads the clock would otherwise work until a restart, when its history can no longer be mended.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sagacity.components.code.applications import Application
from sagacity.errors import DefinitionError, Mismatch
from sagacity.workflows.running.closures import shared_with_body
from sagacity.workflows.steps.calls import Call, shown

SAME = "A body must do the same at every replay: use run.now and run.new_id(), loop over no set"
KEYS_PER_SITE = 4
"""For how many operations' keys a process rehearses each place in the code that makes calls."""


@dataclass
class Rehearsed:
    """What the rehearsals of one workflow share in a process."""

    application: Application
    keys: dict[int, set[str]] = field(default_factory=dict)
    """By call site, the keys of the calls that have passed a rehearsal."""


def compare(calls: Mapping[str, Call], twins: Mapping[str, Call], rehearsed: Rehearsed) -> None:
    """Raise unless a second execution made the same calls. Otherwise add them to `rehearsed`."""
    for key, call in calls.items():
        _compare(key, call, twins.get(key))
    for key, call in calls.items():
        if len(keys := rehearsed.keys.setdefault(call.site, set())) < KEYS_PER_SITE:
            keys.add(key)


def _compare(key: str, call: Call, twin: Call | None) -> None:
    arguments = [each.packed for each in call.arguments]
    if twin is None or not twin.matches(call.kind, arguments):
        second = "another" if twin is None else shown(key, [each.packed for each in twin.arguments])
        raise Mismatch(
            f"the body asks for {shown(key, arguments)}, but for {second} when it is run again. "
            f"{SAME}"
        )
    if (step := call.step) is not None and twin.step is not None:
        functions, twins = (step.action, step.compensate), (twin.step.action, twin.step.compensate)
        if mistake := shared_with_body(functions, twins, call.name):
            raise DefinitionError(mistake)
