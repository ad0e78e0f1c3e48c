"""Follows names from module to module, by reading the modules' code.

The values of variables play no part. The result is therefore the same in every process, whatever
the process has imported, and whatever its environment or its modules' state.
"""

import builtins
import importlib.util
import sys
from collections import deque
from collections.abc import Iterable, Iterator

from sagacity.components.code.applications import Application
from sagacity.components.code.modules import Module, find_module
from sagacity.components.code.objects import Namespace, is_a, members_of, namespace_of
from sagacity.components.code.outlines import Import, Statement


class References:
    """The modules and the names that some starting points refer to, directly or indirectly.

    Reaching a module also reaches what runs when it is imported, such as a decorator that puts a
    function in a table. Those references are followed last, so nearer names come first.
    """

    def __init__(self, application: Application) -> None:
        self._application = application
        self.modules: dict[Module, None] = {}
        """The modules that have been reached, in an order that depends only on their code."""
        self._paths: dict[tuple[Module, str], None] = {}
        self._queue: deque[tuple[Module, str]] = deque()
        self._unentered: deque[Module] = deque()
        self._followed: set[tuple[Module, int]] = set()
        self._found: dict[str, Module | None] = {"": None, "__main__": None}
        """Modules by name. `__main__` is left out, because each kind of process has its own."""
        self._in_libraries: list[tuple[str, str]] = []

    def add(self, module: Module, path: str) -> None:
        """Add a path within a module, for `follow` to start from."""
        if (module, path) not in self._paths:
            self._paths[module, path] = None
            self._queue.append((module, path))

    def add_import(self, module: Module, imported: Import, attributes: str = "") -> None:
        """Add what one of a module's imports gives, or a path of attributes within that."""
        name, path = self._absolute(module, imported), _join(imported.name, attributes) or "*"
        if (target := self._find(name)) is not None:
            self.add(target, path)
        else:
            self._in_libraries.append((name, path))

    def follow(self) -> Iterator[tuple[Namespace, str]]:
        """Follow all references. Yield each variable whose module has no code to read."""
        while self._queue or self._unentered:
            if not self._queue:
                self._follow_import_of(self._unentered.popleft())
                continue
            module, path = self._queue.popleft()
            name, _, attributes = path.partition(".")
            submodule = self._submodule(module, name)
            if submodule is not None:
                self.add(submodule, attributes or "*")
            if module.content is not None:
                self._follow_name(module, name, attributes)
            elif submodule is None and module.namespace is not None and not module.folders:
                names = module.namespace if name == "*" else module.namespace.keys() & {name}
                yield from [(module.namespace, each) for each in names if each[:2] != "__"]

    def values(self) -> Iterator[object]:
        """Yield the present values of the paths that were reached, as far as they are imported."""
        paths = [(module.namespace, path) for module, path in self._paths]
        paths += [(namespace_of(sys.modules.get(name)), path) for name, path in self._in_libraries]
        for namespace, path in paths:
            for name in path.split("."):
                if namespace is None or name not in namespace:
                    break
                yield (value := namespace[name])
                namespace = dict(members_of(value)) if is_a(value, type) else namespace_of(value)

    def _follow_name(self, module: Module, name: str, attributes: str) -> None:
        outline = module.outline
        if module not in self.modules:
            self.modules[module] = None
            self._unentered.append(module)
        if name == "*":
            for each in (*outline.definitions, *outline.imports):
                self.add(module, each)
        for statement in outline.definitions.get(name, ()):
            self._follow_statement(module, statement)
        for imported in outline.imports.get(name, ()) if name != "*" else ():
            self.add_import(module, imported, attributes)
        for star in outline.imports.get("*", ()):
            self.add_import(module, Import(star.module, name), attributes)

    def _follow_statement(self, module: Module, statement: Statement) -> None:
        if (module, id(statement)) in self._followed:
            return
        self._followed.add((module, id(statement)))
        for path in statement.paths:
            self.add(module, path)
        for text in statement.texts:
            package, _, path = text.partition(".")
            if package == module.package.partition(".")[0]:
                self.add_import(module, Import(package), path)

    def _follow_import_of(self, module: Module) -> None:
        """Follow the code that may change the application's state as a module is imported."""
        for statement in module.outline.effects:
            self._follow_statement(module, statement)
        for statements in module.outline.definitions.values():
            for statement in statements:
                if any(self._is_own(module, path) for path in statement.calls):
                    self._follow_statement(module, statement)
        for imported in module.outline.unused_imports:
            self.add_import(module, imported)

    def _is_own(self, module: Module, path: str) -> bool:
        """Whether a path may lead to something that the application defines."""
        name, outline = path.partition(".")[0], module.outline
        stars = () if hasattr(builtins, name) else outline.imports.get("*", ())
        imports: Iterable[Import] = outline.imports.get(name, stars)
        return name in outline.definitions or any(
            self._find(self._absolute(module, each)) for each in imports
        )

    def _submodule(self, module: Module, name: str) -> Module | None:
        return self._find(f"{module.package}.{name}") if module.folders and name != "*" else None

    def _absolute(self, module: Module, imported: Import) -> str:
        try:
            return importlib.util.resolve_name(imported.module, module.package)
        except ImportError:
            return ""

    def _find(self, name: str) -> Module | None:
        if name not in self._found:
            parent = self._find(name.rpartition(".")[0])
            self._found[name] = find_module(name, parent, self._application)
        return self._found[name]


def _join(*parts: str) -> str:
    return ".".join(filter(None, parts))
