"""Sums up one module: a digest of its code, and what each of its top-level names refers to.

A path is a name and its attributes as the code writes them, such as `prices.fee`. The path `*`
stands for all of a module's names.
"""

import ast
import dis
import functools
import hashlib
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

_DOTTED = re.compile(r"[^\W\d]\w*(?:\.\w+)*")
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_MAIN_GUARD = "__name__ == '__main__'"

_parsing = threading.RLock()
"""Serializes parsing: on Python 3.11, concurrent calls of `ast.parse` can raise `SystemError`."""


class Import(NamedTuple):
    """What `from module import name` gives. For `import module`, the name is empty."""

    module: str
    """The module as the statement writes it, so with leading dots if it is relative."""
    name: str = ""


@dataclass
class Statement:
    """What one top-level statement of a module refers to."""

    paths: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    """The paths that a definition calls as it is made: its decorators, bases or assigned calls."""
    texts: list[str] = field(default_factory=list)
    """The strings that look like import paths, as `import_module` takes them."""


@dataclass
class Outline:
    """The digest of one module, and the references through which other code is reached."""

    digest: str = ""
    definitions: dict[str, list[Statement]] = field(default_factory=lambda: defaultdict(list))
    """The top-level statements that give each name a value."""
    effects: list[Statement] = field(default_factory=list)
    """The top-level statements that are not definitions, and so are there for what they do."""
    imports: dict[str, list[Import]] = field(default_factory=lambda: defaultdict(list))
    """The imports at any depth, by the name that they define. Star imports are under `*`."""
    unused_imports: list[Import] = field(default_factory=list)
    """The imports that the module never refers to, which are there for what importing does."""
    functions: dict[tuple[str, int], int] = field(default_factory=dict)
    """The number of each function within the module, by its name and its first line."""
    nonlocals: set[str] = field(default_factory=set)
    """The variables that inner functions assign to."""


def digest_of(parts: Iterable[str]) -> str:
    return hashlib.blake2b(ascii(list(parts)).encode(), digest_size=8).hexdigest()


def parse(source: bytes) -> ast.Module | None:
    """Return the syntax tree of a file's content, or None if that is not Python source."""
    try:
        # Any warnings about this source are shown when the module is imported.
        with _parsing, warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def compiled(tree: ast.Module) -> CodeType:
    with _parsing, warnings.catch_warnings(action="ignore"):
        return compile(tree, "", "exec", dont_inherit=True)


@functools.lru_cache(maxsize=4096)
def outline_of(content: bytes | CodeType) -> Outline:
    """Return the outline of a module's source, of its bytecode, or of an extension's file."""
    if isinstance(content, CodeType):
        return _of_bytecode(content)
    if (tree := parse(content)) is None:
        return Outline(hashlib.blake2b(content, digest_size=8).hexdigest())
    return _SourceReader().read(tree)


class _SourceReader:
    """Makes an outline in one pass over a syntax tree.

    The digest covers the tree's nodes and values. It leaves out what versions of Python record
    differently: empty fields, and the way in which an f-string's text is divided.
    """

    def __init__(self) -> None:
        self._outline = Outline()
        self._tokens: list[str] = []
        self._used: set[str] = set()
        self._imported: list[tuple[str, Import]] = []
        """Each import, with the path by which the module would refer to what is imported."""

    def read(self, tree: ast.Module) -> Outline:
        outline = self._outline
        for node in filter(_does_something, tree.body):
            statement, assigned = self._read_statement(node)
            if isinstance(node, ast.If) and ast.unparse(node.test) == _MAIN_GUARD:
                is_definition = not node.orelse
            else:
                is_definition = _is_definition(node) and "__getattr__" not in assigned
                statement.calls = _called_by(node) if is_definition else []
            if not is_definition:
                outline.effects.append(statement)
            for name in assigned:
                outline.definitions[name].append(statement)
        prefixes = {each for path in self._used for each in _prefixes(path)}
        outline.unused_imports = [each for path, each in self._imported if path not in prefixes]
        outline.digest = digest_of(self._tokens)
        return outline

    def _read_statement(self, top: ast.stmt) -> tuple[Statement, list[str]]:
        """Add a top-level statement to the digest. Return it, and the names that it assigns."""
        paths: dict[str, None] = {}
        statement, emit = Statement(), self._tokens.append
        stack: list[Any] = [top]
        while stack:
            node = stack.pop()
            kind = type(node)
            if kind is str:
                emit(node)
            elif kind is ast.Constant:
                value = node.value
                emit(hex(value) if type(value) is int else ascii(value))
                if type(value) is str and "." in value and _DOTTED.fullmatch(value):
                    statement.texts.append(value)
            elif (kind is ast.Name or kind is ast.Attribute) and (path := _path_of(node)):
                emit(f"={path}")
                paths["*" if path == "globals" else path] = None
            else:
                emit(kind.__name__)
                stack.append(")")
                if kind is ast.JoinedStr:
                    stack += _joined(node.values)
                    continue
                if kind in _NOTED:
                    self._note(node, paths)
                for name in kind._fields:
                    value = getattr(node, name, None)
                    if type(value) is list:
                        if value := [_item(each) for each in value if _does_something(each)]:
                            stack += reversed(value)
                            stack.append(name)
                    elif value is not None and name != "ctx":
                        stack += (value if isinstance(value, ast.AST) else repr(value), name)
        statement.paths = list(paths)
        self._used.update(paths)
        assigned = list(dict.fromkeys(_assigned_by(top)))
        if "__all__" in assigned:
            self._used.update(_names_in_strings(top))
        return statement, assigned

    def _note(self, node: ast.AST, paths: dict[str, None]) -> None:
        """Record an import, a function, a `nonlocal`, or the names in a quoted annotation."""
        outline = self._outline
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                given = Import(alias.name if alias.asname else top)
                outline.imports[alias.asname or top].append(given)
                self._imported.append((alias.asname or alias.name, Import(alias.name)))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                given = Import("." * node.level + (node.module or ""), alias.name)
                outline.imports[alias.asname or alias.name].append(given)
                if alias.name != "*":
                    self._imported.append((alias.asname or alias.name, given))
        elif isinstance(node, ast.Nonlocal):
            outline.nonlocals.update(node.names)
        elif isinstance(node, _FUNCTIONS):
            first = [*getattr(node, "decorator_list", ()), node][0]
            key = getattr(node, "name", "<lambda>"), first.lineno
            outline.functions.setdefault(key, len(self._tokens))
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        if annotation is not None and type(annotation) is not ast.Name:
            paths.update(dict.fromkeys(_names_in_strings(annotation)))


_NOTED = {ast.Import, ast.ImportFrom, ast.Nonlocal, ast.arg, ast.AnnAssign, *_FUNCTIONS}


def _item(value: object) -> object:
    return value if isinstance(value, ast.AST) else ascii(value)


def _does_something(node: object) -> bool:
    """False for `pass`, and for a docstring or another constant that stands alone."""
    if type(node) is ast.Expr:
        return type(node.value) is not ast.Constant
    return type(node) is not ast.Pass


def _joined(parts: list[ast.expr]) -> list[ast.expr]:
    """Return the parts of an f-string, with each stretch of text as one constant."""
    found: list[ast.expr] = []
    for part in parts:
        if not isinstance(part, ast.Constant):
            found.append(part)
        elif found and isinstance(last := found[-1], ast.Constant):
            found[-1] = ast.Constant(f"{last.value!s}{part.value!s}")
        elif part.value:
            found.append(part)
    return found


def _path_of(node: ast.AST) -> str:
    """Return an expression such as `a.b.c` as text, or "" for any other kind of expression."""
    attributes = ""
    while type(node) is ast.Attribute:
        attributes, node = f".{node.attr}{attributes}", node.value
    return node.id + attributes if type(node) is ast.Name else ""


def _prefixes(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition(".")[0]


def _names_in_strings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from _DOTTED.findall(node.value)


def _is_definition(node: ast.stmt) -> bool:
    """Whether all that a statement does is to give a name a value."""
    if isinstance(node, ast.Assign):
        return all(isinstance(each, ast.Name) for each in node.targets)
    if isinstance(node, ast.AnnAssign):
        return isinstance(node.target, ast.Name)
    return isinstance(node, _DEFINITIONS) or type(node).__name__ == "TypeAlias"


def _assigned_by(statement: ast.stmt) -> Iterator[str]:
    """Yield the global names that a top-level statement defines, other than by importing."""
    nodes: list[ast.AST] = [statement]
    for node in nodes:
        if isinstance(node, _DEFINITIONS):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            nodes += ast.iter_child_nodes(node)


def _called_by(definition: ast.stmt) -> list[str]:
    called: list[ast.expr] = []
    if isinstance(definition, _DEFINITIONS):
        keywords = [each.value for each in getattr(definition, "keywords", ())]
        called += [*definition.decorator_list, *getattr(definition, "bases", ()), *keywords]
    else:
        called += [each for each in ast.walk(definition) if isinstance(each, ast.Call)]
    paths = []
    for each in called:
        while isinstance(each, ast.Call | ast.Subscript):
            each = each.func if isinstance(each, ast.Call) else each.value
        paths.append(_path_of(each))
    return paths


def _of_bytecode(module: CodeType) -> Outline:
    """Outline a module that has no source. Reaching it reaches all that it names or imports."""
    outline = Outline(digest_of([bytecode_text(module)]))
    whole = Statement()
    for number, code in enumerate(nested_code(module)):
        outline.functions.setdefault((code.co_name, code.co_firstlineno), number)
        outline.nonlocals.update(nonlocals_of(code))
        outline.unused_imports += imports_of(code)
        whole.paths += code.co_names
    outline.effects.append(whole)
    outline.definitions.update({name: [whole] for name in module.co_names})
    return outline


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and that of every function and class that is defined in it, at any depth."""
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from nested_code(each)


def bytecode_text(code: object) -> str:
    """Return bytecode as text that does not depend on the file's path or on the hash seed."""
    if isinstance(code, CodeType):
        names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
        constants = " ".join(map(bytecode_text, code.co_consts))
        return f"({code.co_code.hex()} {code.co_exceptiontable.hex()} {names} {constants})"
    if isinstance(code, frozenset):
        return ascii(sorted(map(bytecode_text, code)))
    return hex(code) if type(code) is int else ascii(code)


def imports_of(code: CodeType) -> Iterator[Import]:
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                module = "." * level.argval + step.argval
                yield from (Import(module, name) for name in names.argval or [""])


def nonlocals_of(code: CodeType) -> set[str]:
    if not (code.co_freevars and dis.opmap["STORE_DEREF"] in code.co_code[::2]):
        return set()
    stores = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    return stores & {*code.co_freevars}
