"""Loading the user's code for `--app`.

A runtime starts work as soon as it opens. So while the user's code runs, a hook intercepts each
attempt to open a runtime. A command can then learn the components, or refuse the store, before
anything is written.
"""

import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from sagacity.cli.options import Failure
from sagacity.errors import SagacityError
from sagacity.runtime import Runtime, before_open


class _Opening(BaseException):
    """Aborts the user's code where it opens a runtime. The argument is the list of components.

    This is a `BaseException`, so that an `except Exception` in the user's code does not catch it.
    """


@contextmanager
def _watching(before: Callable[[list[object], str], list[str] | None]) -> Iterator[None]:
    """Within the block, call `before(components, store)` whenever a runtime is about to open."""
    token = before_open.set(before)
    try:
        yield
    finally:
        before_open.reset(token)


def _stop(components: list[object], store: str) -> NoReturn:
    raise _Opening(components)


@contextmanager
def _blaming(app: str) -> Iterator[None]:
    """Report an exception from the user's code as a `Failure` that names `--app`."""
    try:
        yield
    except SagacityError:
        raise
    except Exception as error:
        raise Failure(f"--app {app}: {type(error).__name__}: {error}") from error


def load(app: str, store: str | None) -> list[object] | Callable[[], object]:
    """Import and return the list of components, or the function, that `module:attribute` names."""
    if not all(app.partition(":")):
        raise Failure(f"--app takes module:attribute, as in myapp:COMPONENTS, not {app!r}")
    sys.path.insert(0, os.getcwd())
    if store:
        os.environ["SAGACITY_STORE"] = store  # An --app function reads --store from here.
    try:
        with _blaming(app), _watching(_stop):
            found = pkgutil.resolve_name(app)
    except _Opening:
        raise Failure(
            f"--app {app}: importing it opens a runtime; do that in a function, and name that"
        ) from None
    if isinstance(found, list | tuple):
        return list(found)
    if isinstance(found, type) or not callable(found):
        raise Failure(f"--app {app} is neither a list of components nor a function")
    function: Callable[[], object] = found
    return function


def components_of(app: str, store: str | None) -> list[object]:
    """Return an application's components, without letting it open its runtime."""
    found = load(app, store)
    if isinstance(found, list):
        return found
    try:
        with _blaming(app), _watching(_stop):
            found()
    except _Opening as opening:
        (components,) = opening.args
        return list(components)
    raise Failure(f"--app {app} does not return a Runtime")


def required_components(app: str | None, store: str | None) -> list[object]:
    """Return an application's components, or fail if no `--app` was given."""
    if not app:
        raise Failure("name the application's code with --app MODULE:ATTRIBUTE or SAGACITY_APP")
    return components_of(app, store)


def runtime_of(
    app: str, function: Callable[[], object], store: str | None, only: list[str] | None = None
) -> Runtime:
    """Call an application's function and return its runtime, which must use `store` if given.

    The component names in `only` replace the `background=` that the function passes.
    """
    has_opened = False

    def check(components: list[object], opened: str) -> list[str] | None:
        nonlocal has_opened
        if store and _resolved(store) != _resolved(opened):
            raise Failure(f"--app {app} opens {opened} and not the store given, {store}")
        has_opened = True
        return only

    with _blaming(app), _watching(check):
        runtime = function()
    if not isinstance(runtime, Runtime):
        raise Failure(f"--app {app} does not return a Runtime")
    if only and not has_opened:
        runtime.close()
        raise Failure(f"--only cannot apply, because --app {app} gave a runtime that was open")
    return runtime


def _resolved(store: str) -> str:
    return store if "://" in store else os.path.realpath(os.path.expanduser(store))
