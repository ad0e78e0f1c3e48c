"""Two questions about where a body's frame stands, which Python answers only through bytecode.

Source files may be missing, or newer than the code that runs. A `finally` block that is entered
with no exception also leaves no trace at run time.
"""

import dis
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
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

    def blocks_around(self, index: int, blocks: set[int | None]) -> set[int | None]:
        return blocks.intersection(self.handlers_around(index))

    @cached_property
    def blocks(self) -> tuple[set[int | None], set[int | None]]:
        """The handlers that cover `finally` blocks, and those that cover `except` clauses.

        Either kind of block starts with `PUSH_EXC_INFO`, and is covered by a handler of its own.
        """
        names = [each.opname for each in self.instructions]
        starts = [index for index, name in enumerate(names) if name == "PUSH_EXC_INFO"]
        tests = [index for index, name in enumerate(names) if name in _TESTS_OF_EXCEPTION]
        bare = [start for start in starts if names[start + 1] == "POP_TOP"]
        clauses = set(map(self.handlers.get, tests + bare))
        return set(map(self.handlers.get, starts)) - clauses, clauses

    @cached_property
    def in_finally(self) -> set[object]:
        """The source positions of the awaits in `finally` blocks.

        The compiler copies such a block for the path with no exception, and the copy keeps them.
        """
        awaits = (i for i, each in enumerate(self.instructions) if each.opname == "YIELD_VALUE")
        blocks, _ = self.blocks
        return {self.instructions[i].positions for i in awaits if self.blocks_around(i, blocks)}

    def leads_to_reraise(self, start: int) -> bool:
        """Whether an instruction in an `except` clause may be followed there by `raise`, either
        bare or with a variable."""
        _, clauses = self.blocks
        around = self.blocks_around(start, clauses)
        for index in self.reachable_from(start, through_handlers=False) if around else ():
            before, instruction = self.instructions[index - 1 : index + 1]
            if instruction.opname == "RAISE_VARARGS" and self.blocks_around(index, around):
                is_variable = before.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
                if instruction.arg == 0 or (instruction.arg == 1 and is_variable):
                    return True
        return False

    def reachable_from(self, start: int, *, through_handlers: bool) -> Iterator[int]:
        """Yield the indexes of the instructions that may run from an index on."""
        seen, indexes = {start}, [start]
        for index in indexes:
            yield index
            instruction = self.instructions[index]
            following = {self.handlers.get(index, index)} if through_handlers else set()
            if instruction.opname not in _NO_NEXT and index + 1 < len(self.instructions):
                following.add(index + 1)
            if instruction.opcode in dis.hasjrel:
                following.add(self.index(instruction.argval))
            indexes += following - seen
            seen |= following


_read = lru_cache(maxsize=256)(_Code)


def awaits_clean_up(frame: FrameType, *, was_cancelled: bool) -> bool:
    """Whether a suspended frame waits in a `finally` block or in the exit of an `async with`.

    After `Cancelled`, so does a wait in an `except` clause that goes on to raise its error again.
    """
    code = _read(frame.f_code)
    earlier = code.instructions[(index := code.index(frame.f_lasti)) :: -1]
    if (waits := next((each for each in earlier if each.opname == "YIELD_VALUE"), None)) is None:
        return False
    begins = next(each for each in earlier if each.opname in ("GET_AWAITABLE", "GET_ANEXT"))
    return (
        begins.arg == _EXIT_OF_ASYNC_WITH
        or waits.positions in code.in_finally
        or (was_cancelled and code.leads_to_reraise(index))
    )


def has_handlers(code: CodeType) -> bool:
    """Whether a function has a `try` or a `with` statement."""
    return any(_read(code).blocks)


@lru_cache(maxsize=1024)
def assigned_later(code: CodeType, offset: int) -> frozenset[str]:
    """The closed-over variables of a function that may be assigned once it has reached `offset`.

    The function itself may assign them, or a function inside it through `nonlocal`.
    """
    read = _read(code)
    later = read.reachable_from(read.index(offset), through_handlers=True)
    names = _assigned(read.instructions[index] for index in later)
    for inner in islice(nested_code(code), 1, None):
        names |= _assigned(dis.get_instructions(inner)) & set(inner.co_freevars)
    return frozenset(names & set(code.co_cellvars))


def _assigned(instructions: Iterator[dis.Instruction]) -> set[str]:
    return {each.argval for each in instructions if each.opname in ("STORE_DEREF", "DELETE_DEREF")}
