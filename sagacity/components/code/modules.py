"""Finds the application's modules without importing them, and keeps their code as it was imported.

A deploy may replace a file while a process still runs the old code. So files are read early, when a
component is defined, and a file that has changed since the process started is first compared with
the running module.
"""

import ast
import os
import secrets
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

from sagacity.components.code.applications import EXAMPLES, Application, is_sagacity
from sagacity.components.code.objects import Namespace, is_a, members_of, namespace_of
from sagacity.components.code.outlines import (
    Outline,
    bytecode_text,
    compiled,
    nested_code,
    outline_of,
    parse,
)


@dataclass(eq=False)
class Module:
    """A Python module of the user's application, whether or not this process has imported it."""

    package: str
    """The package that the module's relative imports start from."""
    folders: list[str]
    """Where a package's submodules are."""
    content: bytes | CodeType | None
    """The module's file or its bytecode. None if there is neither, as in a notebook."""
    namespace: Namespace | None = None
    spec: object = None
    executing: CodeType | None = None
    """The module's top-level code, if a component was defined while that ran."""
    is_replaced: bool = False
    """Whether `content` is known not to be the code that this process runs."""

    @cached_property
    def outline(self) -> Outline:
        return Outline() if self.content is None else outline_of(self.content)

    @cached_property
    def digest(self) -> str:
        """The digest of the module's code. Code whose file is gone equals no other code."""
        return secrets.token_hex(8) if self.is_replaced else self.outline.digest


_imported: dict[int, Module] = {}
"""The imported modules that have been read, by the id of their global variables."""
_examined: dict[Application, dict[int, object]] = {}
"""The entries of `sys.modules` that `remember_sources` has seen for each application, by id."""


def remember_sources(defined: Any) -> None:
    """Read and keep the files of the application that is defining a class or a function."""
    if is_sagacity(name := str(getattr(defined, "__module__", ""))):
        return  # Only a few of Sagacity's own files count, and a runtime reads those as it opens.
    application = Application.of(name)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        # A script can be run again in the same namespace, and a module need not be in sys.modules.
        namespace, code = frame.f_globals, frame.f_code
        if code.co_name == "<module>" and code.co_filename == namespace.get("__file__"):
            module = module_of(namespace, application)
            if module is not None and module.executing not in (None, code):
                del _imported[id(namespace)]
                module = module_of(namespace, application)
            if module is not None:
                module.executing = code
        frame = frame.f_back
    examined = _examined.setdefault(application, {})
    for each in [each for each in sys.modules.copy().values() if id(each) not in examined]:
        examined[id(each)] = each
        module_of(namespace_of(each) or {}, application)


def module_of(namespace: Namespace, application: Application) -> Module | None:
    """Return the module that has these global variables, or None if it is a library's."""
    spec, file = namespace.get("__spec__"), namespace.get("__file__")
    name = spec.name if is_a(spec, ModuleSpec) else namespace.get("__name__")
    file = file if type(file) is str else None
    if not application.owns(name if type(name) is str else "", file):
        return None
    module = _imported.get(id(namespace))
    if module is None or module.spec is not spec:  # Reloading a module gives it a new spec.
        folders = _folders(namespace.get("__path__"))
        content = _read(file, namespace.get("__loader__"), name) if file else None
        module = Module(namespace.get("__package__") or "", folders, content, namespace, spec)
        if file and content is not None:
            module.is_replaced = _has_changed_since_start(file) and _differs(module, file)
            _imported[id(namespace)] = module
    return module


def find_module(name: str, parent: Module | None, application: Application) -> Module | None:
    """Return the application's module with an absolute name, whether or not it has been imported.

    `parent` is the module's package, if it has one and that is the application's.
    """
    package, _, last = name.rpartition(".")
    if package and parent is None and name != EXAMPLES:
        return None
    namespace = namespace_of(sys.modules.get(name))
    # A module with no file may be a proxy that a library has put in the place of its real module.
    spec = None if namespace and namespace.get("__file__") else _find_spec(name, parent)
    if spec is None:
        return None if namespace is None else module_of(namespace, application)
    if not application.owns(name, file := spec.origin):
        return None
    folders = _folders(spec.submodule_search_locations)
    content = _read(file, spec.loader, last) if file else None
    return Module(name if folders else package, folders, content)


def _find_spec(name: str, parent: Module | None) -> ModuleSpec | None:
    """Find a module's file. Unlike `importlib.util.find_spec`, import none of its packages."""
    if parent is not None:
        return PathFinder.find_spec(name.rpartition(".")[2], parent.folders)
    if name == EXAMPLES:
        return PathFinder.find_spec(name, sys.modules["sagacity"].__path__)
    # Asked for `distutils` or `pip`, the finder that setuptools installs imports modules.
    finders = [each for each in sys.meta_path if type(each).__module__ != "_distutils_hack"]
    with suppress(ImportError, AttributeError):
        return next(filter(None, (each.find_spec(name, None) for each in finders)), None)
    return None


def _folders(path: Any) -> list[str]:
    with suppress(TypeError, KeyError):
        return list(path)
    return []


def _read(file: str, loader: Any, name: object) -> bytes | CodeType | None:
    """Return the content of a module's file, or else its bytecode, or else None."""
    content: bytes | CodeType | None = None
    if not file.endswith(".pyc"):
        with suppress(OSError):
            content = getattr(loader, "get_data", lambda _: Path(file).read_bytes())(file)
    if content is None:
        with suppress(OSError, ImportError, AttributeError, EOFError, SyntaxError):
            content = loader.get_code(getattr(loader, "name", name))
    return content


def _start_of_process() -> float:
    """Return when this process started, or the present time if the system does not say."""
    with suppress(OSError, AttributeError, IndexError, ValueError):
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]) + 1
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        return time.time() - max(age, 0)
    return time.time()


_STARTED = _start_of_process()


def _has_changed_since_start(file: str) -> bool:
    """Whether a file, or a symbolic link that leads to it, is newer than this process."""
    with suppress(OSError):
        links = filter(Path.is_symlink, (Path(file), *Path(file).parents))
        return any(each.st_ctime > _STARTED for each in (os.stat(file), *map(os.lstat, links)))
    return False


def _differs(module: Module, file: str) -> bool:
    """Whether a module's file shows itself to be other code than that which was imported."""
    content, namespace = module.content, module.namespace or {}
    if isinstance(content, bytes):
        if (tree := parse(content)) is None or _cache_differs(file, namespace):
            return True
        if any(_constants_differ(tree.body, namespace)):
            return True
        try:
            content = compiled(tree)
        except SyntaxError:
            return True
    assert content is not None
    in_file = set(map(bytecode_text, nested_code(content)))
    classes = [members_of(each) for each in namespace.copy().values() if is_a(each, type)]
    return any(
        bytecode_text(each.__code__) not in in_file
        for scope in (namespace.copy(), *classes)
        for each in scope.values()
        if type(each) is FunctionType and each.__globals__ is namespace
        if not each.__code__.co_filename.startswith("<")  # Generated, as by `dataclass`.
    )


def _cache_differs(file: str, namespace: Namespace) -> bool:
    """Whether the bytecode that importing the module cached was made from another file."""
    with suppress(OSError, KeyError, TypeError):
        header, source = Path(namespace["__cached__"]).read_bytes()[4:16], os.stat(file)
        fields = 0, int(source.st_mtime), source.st_size
        expected = b"".join((each % 2**32).to_bytes(4, "little") for each in fields)
        is_by_time = header[:4] == expected[:4]
        return is_by_time and header != expected and not sys.dont_write_bytecode
    return False


def _constants_differ(body: list[ast.stmt], scope: Any) -> Iterator[bool]:
    """Yield, for each name that is assigned a literal once, whether it now has another value."""
    nodes = [node for statement in body for node in ast.walk(statement)]
    stores = Counter(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store)
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and stores[target.id] == 1 and target.id in scope:
                with suppress(ValueError, TypeError):  # The value is not a literal.
                    written, live = ast.literal_eval(node.value), scope[target.id]
                    is_filled_later = type(written) in (list, dict, set) and not written
                    yield type(live) is type(written) and live != written and not is_filled_later
        elif isinstance(node, ast.ClassDef) and is_a(cls := scope.get(node.name), type):
            yield from _constants_differ(node.body, members_of(cls))
