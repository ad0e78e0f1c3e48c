"""Two questions about where a body's frame stands, which Python answers only through bytecode.

Source files may be missing, or newer than the code that runs. A `finally` block that is entered
with no exception also leaves no trace at run time.
"""

import dis
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

from sagacity.components.code.outlines import nested_code

_EXIT_OF_ASYNC_WITH = 2
"""The argument of the `GET_AWAITABLE` that awaits `__aexit__`."""
_TESTS_OF_EXCEPTION = {"CHECK_EXC_MATCH", "CHECK_EG_MATCH", "WITH_EXCEPT_START"}
_NO_NEXT = {
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
}


class _Code:
    """The instructions of a function, with the exception handler that covers each."""

    def __init__(self, code: CodeType) -> None:
        self.instructions = list(dis.get_instructions(code))
        self._offsets = [each.offset for each in self.instructions]
        self.handlers: dict[int, int] = {}
        """For an instruction's index, the index at which an exception raised there is handled."""
        for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
            covered = range(self.index(entry.start), self.index(entry.end - 1) + 1)
            self.handlers.update(dict.fromkeys(covered, self.index(entry.target)))

    def index(self, offset: int) -> int:
        return bisect_right(self._offsets, offset) - 1

    def handlers_around(self, index: int) -> Iterator[int]:
        """Yield the handlers that cover an instruction, but none for a block of its `try`."""
        while index in self.handlers:
            starts_block = self.instructions[index].opname == "PUSH_EXC_INFO"
            index = self.handlers[index]
            if not starts_block:
                yield index

    def clean_up_positions(self) -> tuple[set[object], set[object]]:
        """The source positions of the awaits in `finally` blocks, and in `except` clauses that
        raise.

        Either kind of block starts with `PUSH_EXC_INFO`, and is covered by a handler of its own.
        The compiler copies a `finally` block for the path with no exception, and the copy keeps the
        positions.
        """
        names = [each.opname for each in self.instructions]
        starts = [index for index, name in enumerate(names) if name == "PUSH_EXC_INFO"]
        tested = {
            self.handlers.get(i) for i, name in enumerate(names) if name in _TESTS_OF_EXCEPTION
        }
        tested |= {self.handlers.get(start) for start in starts if names[start + 1] == "POP_TOP"}
        blocks = {self.handlers.get(start) for start in starts}
        raising = {
            handler
            for index, name in enumerate(names)
            if name == "RAISE_VARARGS"
            for handler in self.handlers_around(index)
        }

        def positions_in(handlers: set[int | None]) -> set[object]:
            return {
                each.positions
                for index, each in enumerate(self.instructions)
                if each.opname == "YIELD_VALUE"
                and handlers.intersection(self.handlers_around(index))
            }

        return positions_in(blocks - tested), positions_in(blocks & raising)

    def reachable_from(self, start: int) -> Iterator[dis.Instruction]:
        """Yield the instructions that may run from an index on."""
        seen, indexes = {start}, [start]
        for index in indexes:
            yield (instruction := self.instructions[index])
            following = {self.handlers.get(index, index)}
            if instruction.opname not in _NO_NEXT and index + 1 < len(self.instructions):
                following.add(index + 1)
            if instruction.opcode in dis.hasjrel:
                following.add(self.index(instruction.argval))
            indexes += following - seen
            seen |= following


@lru_cache(maxsize=256)
def _read(code: CodeType) -> tuple[_Code, set[object], set[object]]:
    return (read := _Code(code)), *read.clean_up_positions()


def awaits_clean_up(frame: FrameType, handles_cancel: bool) -> bool:
    """Whether a suspended frame waits in a `finally` block or in the exit of an `async with`.

    While `Cancelled` is being handled, an `except` clause that has a `raise` counts too.
    """
    code, in_finally, in_raising_clause = _read(frame.f_code)
    earlier = code.instructions[code.index(frame.f_lasti) :: -1]
    if (waits := next((each for each in earlier if each.opname == "YIELD_VALUE"), None)) is None:
        return False
    begins = next(each for each in earlier if each.opname in ("GET_AWAITABLE", "GET_ANEXT"))
    return (
        begins.arg == _EXIT_OF_ASYNC_WITH
        or waits.positions in in_finally
        or (handles_cancel and waits.positions in in_raising_clause)
    )


@lru_cache(maxsize=1024)
def assigned_later(code: CodeType, offset: int) -> frozenset[str]:
    """The closed-over variables of a function that may be assigned once it has reached `offset`.

    The function itself may assign them, or a function inside it through `nonlocal`.
    """
    read, _, _ = _read(code)
    names = _assigned(read.reachable_from(read.index(offset)))
    for inner in islice(nested_code(code), 1, None):
        names |= _assigned(dis.get_instructions(inner)) & set(inner.co_freevars)
    return frozenset(names & set(code.co_cellvars))


def _assigned(instructions: Iterator[dis.Instruction]) -> set[str]:
    return {each.argval for each in instructions if each.opname in ("STORE_DEREF", "DELETE_DEREF")}
