"""Warns of a body whose own code reads the wall clock or makes random values.

A rehearsal misses such a value if it comes out the same twice, as `date.today()` does. The code is
not refused, because the value may go no further than a log line.
"""

import dis
import logging
import random
import time
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from types import BuiltinFunctionType, FunctionType, MethodType

from sagacity.components.code.objects import closure_of, namespace_of
from sagacity.components.code.outlines import nested_code

_CLOCKS = time.time, time.time_ns, date.today, datetime.today, datetime.now, datetime.utcnow
_OWN_CODE = {"<locals>", "<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
"""The parts of a qualified name that lead from a function to its own comprehensions."""


def warn_of_clocks(workflow: str, functions: Iterable[FunctionType]) -> None:
    """Log one warning if a workflow's body or its helpers read the clock or make random values."""
    if calls := [call for function in functions for call in _unrepeatable_calls(function)]:
        logging.getLogger("sagacity").warning(
            "the body of workflow %s calls %s. If such a value decides an operation or its "
            "arguments, the run will not fit its history at a later replay; use run.now or "
            "run.new_id(), or get the value in a step",
            workflow,
            ", ".join(calls),
        )


def _unrepeatable_calls(function: FunctionType) -> Iterator[str]:
    """Describe each such call in a function, but not in its inner functions, which may be steps."""
    scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": closure_of(function)}
    for code in nested_code(own := function.__code__):
        inner = code.co_qualname.removeprefix(own.co_qualname).split(".")[1:]
        if not _OWN_CODE.issuperset(inner):
            continue
        path, value = "", None
        for each in dis.get_instructions(code):
            if each.opname in scopes:
                path, value = each.argval, scopes[each.opname].get(each.argval)
            elif each.opname in ("LOAD_ATTR", "LOAD_METHOD") and value is not None:
                path, value = f"{path}.{each.argval}", _attribute(value, each.argval)
            else:
                value = None
            if _is_unrepeatable(value) and each.positions:
                yield f"{path}() at {code.co_filename}:{each.positions.lineno}"


def _attribute(owner: object, name: str) -> object:
    """Return an attribute of a module or of a date's class, without running anyone's code."""
    if owner is date or owner is datetime:
        return getattr(owner, name, None)
    return (namespace_of(owner) or {}).get(name)


def _is_unrepeatable(function: object) -> bool:
    if type(function) is not BuiltinFunctionType and type(function) is not MethodType:
        return False
    return function in _CLOCKS or function.__self__ is vars(random)["_inst"]
