"""Tells an application's own modules from the standard library, Sagacity and other libraries.

A library never counts as part of a component's code. Its version may differ between the processes
of one release, and a web process may not have a worker's libraries at all.
"""

import functools
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path

from sagacity.components.code.objects import is_a, namespace_of

EXAMPLES = "sagacity.domains"
"""The package of the example applications, which is not counted as a part of Sagacity itself."""
_STANDARD_LIBRARY = os.path.dirname(getattr(os, "__file__", ""))


@dataclass(frozen=True)
class Application:
    """The modules that are the own code of the components in some packages.

    Those are the packages themselves, whatever was installed in one distribution with them, and
    every module that no installer has put in its place.
    """

    packages: frozenset[str]

    @classmethod
    def of(cls, *modules: str) -> "Application":
        """Return the application that defines components in the modules with these names."""
        # `python -m` runs a module as `__main__`, and keeps its real name in the spec.
        specs = [(namespace_of(sys.modules.get(each)) or {}).get("__spec__") for each in modules]
        names = [*modules, *(each.name for each in specs if is_a(each, ModuleSpec))]
        return cls(frozenset(map(_package_of, names)))

    def owns(self, name: str, file: str | None) -> bool:
        """Whether the module with this name and file is the application's own."""
        package = _package_of(name)
        if is_sagacity(name):
            return package in self.packages
        if package in sys.stdlib_module_names and not (file and file.endswith((".py", ".pyc"))):
            return False
        if file is None or package == "sagacity":
            return True
        folder = file
        for _ in range(name.count(".") + 1 + os.path.basename(file).startswith("__init__.")):
            folder = os.path.dirname(folder)
        return _owns(self.packages, package, folder)


def is_sagacity(module: str) -> bool:
    return f"{module}.".startswith("sagacity.") and not module.startswith(EXAMPLES)


def _package_of(module: str) -> str:
    """Return a module's top-level package. A module of Sagacity itself counts alone."""
    return module if is_sagacity(module) else module.partition(".")[0]


@functools.lru_cache(maxsize=4096)
def _owns(packages: frozenset[str], package: str, folder: str) -> bool:
    """Whether `package`, which is in `folder`, is of the same application as `packages`."""
    if folder == _STANDARD_LIBRARY:
        return False
    if package in packages:
        return True
    is_beside = any(os.path.exists(f"{folder}/{p}{end}") for p in packages for end in ("", ".py"))
    is_site = os.path.basename(folder) in ("site-packages", "dist-packages")
    if is_site and not is_beside:
        return False
    installed_with = [each for each in _distributions(folder) if package in each]
    return any(each & packages for each in installed_with) if installed_with else not is_site


@functools.lru_cache(maxsize=64)
def _distributions(folder: str) -> list[set[str]]:
    """Return the top-level packages of each distribution that is installed in a folder."""
    found = []
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with suppress(OSError):
            rows = record.read_text("utf-8", errors="replace").splitlines()
            found.append({row.partition("/")[0].partition(".")[0] for row in rows})
    return found
