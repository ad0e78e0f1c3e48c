"""A short digest that changes when code does, but not with its comments or layout."""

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


def fingerprint(*parts: object) -> str:
    """Digest plain values, and the syntax of the modules that define classes and functions."""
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
    """Of their names and their modules' syntax. Bytecode does not count."""
    parts = []
    for each in functions:
        syntax, places = _parsed(_source(each.__module__))
        parts.append((each.__qualname__, places.get(_code(each.__code__)), syntax))
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def remember_source(defined: Any) -> None:
    """Call this as it is defined. A deploy may replace its file before a runtime opens."""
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
"""On Python 3.11, `ast.parse` can raise `SystemError` if another thread is in it too."""


@functools.lru_cache(maxsize=256)
def _parsed(source: str) -> tuple[str, dict[str, int]]:
    """The source without comments, docstrings or layout, and a number for each function's code."""
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):  # Its import has given them.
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
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _nested(each)


def _function(function: FunctionType) -> str:
    captured = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            captured.append(cell.cell_contents)
    # Bytecode changes with layout, so it counts only if the file does not hold this function: the
    # file may have been replaced since it was imported, or there may be none.
    code = _code(function.__code__)
    place = _parsed(_source(function.__module__))[1].get(code, code)
    return repr((place, [each for each in captured if isinstance(each, int | float | str)]))


def _code(code: object) -> str:
    if isinstance(code, CodeType):
        return repr((code.co_code, code.co_names, [_code(each) for each in code.co_consts]))
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)
