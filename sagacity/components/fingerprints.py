"""Fingerprints of code: short digests that change with the code, but not its comments or layout."""

import ast
import contextlib
import functools
import hashlib
import linecache
import sys
import threading
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_sources: dict[str, str] = {}
"""The source text of modules, by name, as `remember_source` read it."""


def fingerprint(*parts: object) -> str:
    """Return a digest of `parts`. For a class or function, it covers its whole module's syntax."""
    digest = hashlib.blake2b(digest_size=8)
    modules = set()
    for part in parts:
        if isinstance(part, type | FunctionType):
            modules.add(part.__module__)
        digest.update(_function(part).encode() if isinstance(part, FunctionType) else _value(part))
    for name in sorted(modules):
        digest.update(_parsed(_source(name))[0].encode())
    return digest.hexdigest()


def _value(part: object) -> bytes:
    return (part.__name__ if isinstance(part, type) else repr(part)).encode()


def source_digest(*functions: FunctionType) -> str:
    """Return a digest of the functions' names, and of the syntax of the modules that define them.

    Their bytecode is used only to find each function in its module, and is not part of the digest.
    """
    parts = []
    for each in functions:
        syntax, numbers = _parsed(_source(each.__module__))
        parts.append((each.__qualname__, numbers.get(_code(each.__code__)), syntax))
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def remember_source(defined: Any) -> None:
    """Read and keep the source of a class's or function's module, and of its bases' modules.

    Call this while the class or function is being defined, because a deploy may replace the file
    before a runtime opens.
    """
    for name in {base.__module__ for base in getattr(defined, "__mro__", [defined])}:
        if name == defined.__module__ or name not in _sources:
            _sources[name] = _read_source(name)


def _source(name: str) -> str:
    return _sources.get(name) or _read_source(name)


def _read_source(name: str) -> str:
    module = sys.modules.get(name)
    if not (path := getattr(module, "__file__", None)):
        return ""
    linecache.checkcache(path)
    return "".join(linecache.getlines(path, vars(module)))


_parsing = threading.RLock()
"""Serializes parsing: on Python 3.11, concurrent calls of `ast.parse` can raise `SystemError`."""


@functools.lru_cache(maxsize=256)
def _parsed(source: str) -> tuple[str, dict[str, int]]:
    """Parse a module, and return its syntax tree as text, without docstrings.

    Also return a map from the bytecode of each function, as `_code` gives it, to the function's
    number within the module.
    """
    try:
        # Any warnings about this source were already shown when the module was imported.
        with _parsing, warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            module = compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return source, {}
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not _is_text(each)]
    return ast.dump(tree), {_code(each): number for number, each in enumerate(_nested(module))}


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of every function and class that is defined inside `code`, at any depth."""
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _nested(each)


def _function(function: FunctionType) -> str:
    """Return text that identifies a function, and the numbers and strings in its closure."""
    captured = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            captured.append(cell.cell_contents)
    # Bytecode can change with the source's layout, so identify the function by its number within
    # its module. Fall back on the bytecode if the source does not contain the function: the file
    # may have been replaced since it was imported, or there may be no file.
    code = _code(function.__code__)
    identity = _parsed(_source(function.__module__))[1].get(code, code)
    return repr((identity, [each for each in captured if isinstance(each, int | float | str)]))


def _code(code: object) -> str:
    """Return a code object's bytecode, names and constants as text that is stable across runs."""
    if isinstance(code, CodeType):
        return repr((code.co_code, code.co_names, [_code(each) for each in code.co_consts]))
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)
