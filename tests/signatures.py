"""The signatures in docs/reference.md. `python -m tests.signatures` prints them."""

import inspect
import textwrap
import typing

import sagacity
from sagacity.client.dead_letters import DeadLetters

CALLED = "workflow step upcasts EventRouter Cron Limit Retry Send Start Schedule Cancel Rejected"
HELD = {
    "Runtime": sagacity.Runtime,
    "AggregateRef": sagacity.AggregateRef,
    "Runtime.dead_letters": DeadLetters,
    "Run": sagacity.Run,
    "RunResult": sagacity.RunResult,
    "RunContext": sagacity.RunContext,
    "StepContext": sagacity.StepContext,
    "Context": sagacity.Context,
    "EventRouter": sagacity.EventRouter,
}


def _parameters(function):
    """Yield a function's parameters without annotations, expanding a typed `**options`."""
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack and each.kind is each.VAR_KEYWORD:
            for name in typing.get_args(each.annotation)[0].__annotations__:
                yield inspect.Parameter(name, each.KEYWORD_ONLY, default=...)
        elif each.name != "self":
            yield each.replace(annotation=each.empty)


def _entry(name, function):
    parameters = {each.name: each for each in reversed([*_parameters(function)])}
    in_order = dict.fromkeys(each.name for each in _parameters(function))
    call = f"{name}{inspect.Signature([parameters[each] for each in in_order])}"
    summary = " ".join(inspect.getdoc(function).partition("\n\n")[0].split())
    lines = textwrap.wrap(call.replace("Ellipsis", "..."), 96, subsequent_indent=" " * 8)
    return "\n".join([*lines, textwrap.indent(textwrap.fill(summary, 92), "    ")])


def _methods(cls):
    names = {
        name: None for base in cls.__mro__ if "sagacity" in base.__module__ for name in vars(base)
    }
    methods = ((name, getattr(cls, name)) for name in names if name != "proxy")
    return [(name, each) for name, each in methods if name[0] != "_" and inspect.isfunction(each)]


def blocks():
    yield "\n".join(_entry(name, getattr(sagacity, name)) for name in CALLED.split())
    for holder, cls in HELD.items():
        yield "\n".join(_entry(f"{holder}.{name}", each) for name, each in _methods(cls))


def text():
    return "\n".join(f"```text\n{block}\n```\n" for block in blocks())


if __name__ == "__main__":
    print(text(), end="")
