"""A list workflow whose steps do what a test's `Script` says, and record that they were called."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from sagacity import Config, Retry, Runtime, StepContext, step, workflow
from sagacity.testing import Plan, Simulation

QUICK = Retry(delay=0.001)


@dataclass(frozen=True)
class Trip:
    """The input of the `trip` workflow."""

    to: str


ROME = Trip("Rome")


class Script:
    """Tells each step what to do at each call, and records the calls.

    With `Script(b=[error, gate])`, the first call of b raises, the second waits for the gate, and
    all other calls succeed.
    """

    def __init__(self, **acts):
        self.acts = defaultdict(list, acts)
        self.calls = []
        self.contexts = defaultdict(list)
        self.undone = []

    def play(self, name, context):
        self.contexts[name].append(context)
        self.calls.append(name)
        act = self.acts[name].pop(0) if self.acts[name] else None
        if isinstance(act, BaseException):
            raise act
        if act:
            act()

    def keys(self, name):
        return [context.idempotency_key for context in self.contexts[name]]


def do(name, context: StepContext[Trip]) -> str:
    context.resolve(Script).play(name, context)
    return name.upper()


def undo(name, context: StepContext[Trip], result):
    script = context.resolve(Script)
    script.play(f"undo_{name}", context)
    script.undone.append((name, result))


def trip(names="abc", **options):
    """A workflow with one step for each letter. `b={...}` gives the options of that step."""
    steps = [
        step(n, partial(do, n), **{"compensate": partial(undo, n), **options.get(n, {})})
        for n in names
    ]
    return workflow("trip", steps)


def opened(store, flow, script, background=True, **config):
    return Runtime(
        [flow],
        store=store,
        services=[script],
        retry=QUICK,
        config=Config(poll_interval=0.01, **config),
        background=background,
    )


def simulated(flow, script, *faults):
    return Simulation([flow], Plan(faults=faults), services=[script])


def history(runtime, run):
    return [event.type for event in runtime.events(domain=run.workflow, root=run.id)]
