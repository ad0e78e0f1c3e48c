"""A short digest that changes when code does."""

import contextlib
import hashlib
import linecache
import sys
from types import CodeType, FunctionType


def fingerprint(*parts: object) -> str:
    """Digest plain values, and the source of the modules that define classes and functions."""
    digest = hashlib.blake2b(digest_size=8)
    modules = set()
    for part in parts:
        if isinstance(part, type | FunctionType):
            modules.add(part.__module__)
        # The file may have been replaced since it was imported, or there may be none.
        digest.update(_function(part).encode() if isinstance(part, FunctionType) else _value(part))
    for name in sorted(modules):
        module = sys.modules.get(name)
        if path := getattr(module, "__file__", None):
            linecache.checkcache(path)
            digest.update("".join(linecache.getlines(path, vars(module))).encode())
    return digest.hexdigest()


def _value(part: object) -> bytes:
    return (part.__name__ if isinstance(part, type) else repr(part)).encode()


def _function(function: FunctionType) -> str:
    captured = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            captured.append(cell.cell_contents)
    return _code(function.__code__) + repr(
        [v for v in captured if isinstance(v, int | float | str)]
    )


def _code(code: object) -> str:
    if isinstance(code, CodeType):
        return repr((code.co_code, code.co_names, [_code(each) for each in code.co_consts]))
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)
