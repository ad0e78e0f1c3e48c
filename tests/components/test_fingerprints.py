"""A fingerprint changes with all the code that a component can reach, and with nothing else."""

import compileall
import functools
import importlib
import itertools
import os
import subprocess
import sys
import textwrap
import zipfile
from dataclasses import dataclass

import pytest

import sagacity
from sagacity import Aggregate, Config, RunContext, Runtime, applies, handles, workflow
from sagacity.components.fingerprints import fingerprint

SOURCE = """
def apply(state, event):
    if event: state.total += event
    return state
"""
CALLS_FEE = "from shop.prices import fee\ndef apply(): return fee()"
FEE = "def fee(): return NUMBER"


def write(folder, files, number=0):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source).replace("NUMBER", str(number)))
    importlib.invalidate_caches()
    return folder


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A function that writes the package `shop` to a new folder, and makes that importable.

    Its keywords are the package's modules, and `number` replaces NUMBER in them.
    """
    numbers = itertools.count()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
            del sys.modules[name]

    def release(number=0, **modules):
        forget()
        files = {f"shop/{name}.py": each for name, each in ({"__init__": ""} | modules).items()}
        monkeypatch.syspath_prepend(folder := write(tmp_path / str(next(numbers)), files, number))
        return folder / "shop"

    yield release
    forget()


@pytest.fixture
def of(release):
    """A function that makes a release, and returns the fingerprint of `shop.app.apply`."""

    def of(app, number=0, **modules):
        release(number, app=app, **modules)
        return fingerprint(importlib.import_module("shop.app").apply)

    return of


def python(*arguments, path=(), **environment):
    folders = [*map(str, path), os.path.dirname(sagacity.__path__[0])]
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(folders)}
    return subprocess.check_output(
        [sys.executable, *arguments], env=environment, text=True, timeout=60
    )


PRINT = """
from sagacity.components.fingerprints import fingerprint
from shop.app import apply
print(fingerprint(apply))
"""


def test_comments_docstrings_and_layout_do_not_count(of):
    laid_out = '''"""A module."""
# A comment.


def apply(
    state,
    event,
):
    """Add it."""
    if (event):
        state.total += event  # Another.

    return (
        state
    )
'''
    assert of(laid_out) == of(SOURCE)


@pytest.mark.parametrize("changed", [SOURCE.replace("+=", "-="), f"RATE = 2{SOURCE}"])
def test_code_counts_anywhere_in_the_module(of, changed):
    assert of(changed) != of(SOURCE)


def test_two_functions_with_one_name_differ(of):
    app = "def a(): return 1\nfirst = a\ndef a(): return 2\n"
    of(app + "apply = a")
    module = sys.modules["shop.app"]

    assert fingerprint(module.first) != fingerprint(module.apply)


ROUTES = {
    "a function": (CALLS_FEE, {}),
    "a relative import": ("from .prices import fee as f\ndef apply(): return f()", {}),
    "a dotted import": ("import shop.prices\ndef apply(): return shop.prices.fee()", {}),
    "a module's alias": ("import shop.prices as p\ndef apply(): return getattr(p, 'fee')()", {}),
    "a star import": ("from shop.prices import *\ndef apply(): return fee()", {}),
    "an import in a function": ("def apply():\n from . import prices\n return prices.fee()", {}),
    "an import path": ("import importlib\ndef apply(): importlib.import_module('shop.prices')", {}),
    "a package's export": (
        "from shop import fee\ndef apply(): return fee()",
        {"__init__": "from .prices import fee"},
    ),
    "a constant": (
        "from shop.rates import RATE\ndef apply(): return RATE",
        {"rates": "from shop.prices import fee\nRATE = fee() * 2"},
    ),
    "an inherited method": (
        "from shop.base import Base\nclass Till(Base): ...\ndef apply(): return Till().add()",
        {"base": "from shop.prices import fee\nclass Base:\n def add(self): return fee()"},
    ),
    "a decorator": (
        "from shop.prices import taxed\n@taxed\ndef apply(): return 1",
        {"prices": "def taxed(f): return lambda: f() + NUMBER"},
    ),
    "a library's decorator": (
        "import functools\nfrom shop.prices import fee\n@functools.cache\ndef apply(): fee()",
        {},
    ),
    "a quoted annotation": (
        "if False:\n from shop.prices import Sale\ndef apply(sale: 'list[Sale]'): sale[0].fee()",
        {"prices": "class Sale:\n def fee(self): return NUMBER"},
    ),
    "a table that a decorator fills": (
        "from shop.rules import RULES\ndef apply(): return RULES[0]()",
        {
            "rules": "from shop.prices import fee\nRULES = []\n"
            "def rule(f): RULES.append(f)\n@rule\ndef gold(): return fee()"
        },
    ),
    "an import for its effect": ("import shop.prices\ndef apply(): ...", {}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_code_in_another_module_counts(of, route):
    app, modules = ROUTES[route]
    first, again, changed = (of(app, n, **{"prices": FEE, **modules}) for n in (1, 1, 2))

    assert first == again != changed


def test_a_module_that_only_other_functions_use_does_not_count(of):
    modules = {
        "prices": "from shop.views import page\ndef fee(): return 1\ndef show(): return page()",
        "views": "def page(): return NUMBER",
    }
    assert of(CALLS_FEE, 1, **modules) == of(CALLS_FEE, 2, **modules)


def test_the_numbers_and_functions_in_a_closure_count_and_its_changing_state_does_not():
    def make(rate, rounding):
        calls, seen = 0, []

        def apply(cents):
            nonlocal calls
            calls += 1
            seen.append(cents)
            return rounding(cents * rate)

        return apply

    up, down = (lambda n: n + 1), functools.partial(lambda by, n: n - by, 1)
    (used := make(2, up))(5)

    assert fingerprint(used) == fingerprint(make(2, up))
    assert len({fingerprint(each) for each in (used, make(3, up), make(2, down))}) == 3


@dataclass(frozen=True)
class Bought: ...


def test_text_in_a_closure_drops_a_snapshot_and_makes_no_new_revision(sqlite_store):
    def make(text):
        class Card(Aggregate, domain="card"):
            log: str = ""

            @handles
            def buy(self, command: Bought) -> Bought:
                return command

            @applies
            def bought(self, event: Bought) -> None:
                self.log += text

        async def body(run: RunContext, _: None) -> str:
            return text

        return Card, body

    (old, old_body), (new, new_body) = make("a"), make("b")
    with Runtime([old], store=sqlite_store, config=Config(snapshot_every=2)) as runtime:
        for _ in range(4):
            runtime.ref(old, "c").ask(Bought())
    with Runtime([new], store=sqlite_store) as runtime:
        assert runtime.ref(new, "c").state().log == "bbbb"
    assert fingerprint(old_body) == fingerprint(new_body)


CARD = """
from dataclasses import dataclass
from sagacity import Aggregate, applies, handles
from shop.prices import fee

@dataclass(frozen=True)
class Bought: ...

class Card(Aggregate, domain="card"):
    points: int = 0

    @handles
    def buy(self, command: Bought) -> Bought:
        return command

    @applies
    def bought(self, event: Bought) -> None:
        self.points += fee()
"""


def points(app, store, purchases):
    with Runtime([app.Card], store=store, config=Config(snapshot_every=2)) as runtime:
        for _ in range(purchases):
            runtime.ref(app.Card, "c").ask(app.Bought())
        return runtime.ref(app.Card, "c").state().points


def test_a_snapshot_is_dropped_when_a_helper_in_another_module_changes(release, sqlite_store):
    release(15, app=CARD, prices=FEE)
    assert points(importlib.import_module("shop.app"), sqlite_store, 10) == 150

    release(30, app=CARD, prices=FEE)
    assert points(importlib.import_module("shop.app"), sqlite_store, 0) == 300


def test_an_aggregate_is_known_by_its_files_as_they_were_imported(release, of):
    prices = "RATE = int('NUMBER')\ndef fee(): return RATE"
    folder = release(1, app=(app := f"{CARD}apply = Card"), prices=prices)
    card = importlib.import_module("shop.app").Card
    write(folder, {"prices.py": prices}, 2)

    assert fingerprint(card) == of(app, 1, prices=prices)


@pytest.mark.parametrize(
    ("prices", "is_cached"),
    [
        (FEE, False),
        ("RATE = NUMBER\ndef fee(): return RATE", False),
        ("class Rates:\n fee = NUMBER\ndef fee(): return Rates.fee", False),
        ("RATE = int('NUMBER')\ndef fee(): return RATE", True),
    ],
)
def test_old_code_is_not_taken_for_the_file_that_has_replaced_it(release, of, prices, is_cached):
    sys.dont_write_bytecode = not is_cached
    folder = release(1, app=CALLS_FEE, prices=prices)
    old = importlib.import_module("shop.app").apply
    write(folder, {"prices.py": prices}, 20)

    assert fingerprint(old) != of(CALLS_FEE, 20, prices=prices)


def test_nothing_is_imported_or_evaluated(release):
    app = """
        from sagacity import RunContext, workflow
        touched = []

        class Lazy:
            def __getattribute__(self, name):
                touched.append(name)
                return object.__getattribute__(self, name)

        settings = Lazy()

        def make(captured):
            @workflow("flow")
            async def flow(run: RunContext, _: None) -> None:
                await run.receive(int)
                from shop.heavy.parts import fee
                fee(settings.rate, captured.rate)

            return flow
    """
    write(release(app=app), {"heavy/__init__.py": "1 / 0", "heavy/parts.py": FEE})
    module = importlib.import_module("shop.app")
    with Runtime([flow := module.make(module.Lazy())], store=":memory:") as runtime:
        runtime.start(flow, None).send("go")

    assert (module.touched, "shop.heavy" in sys.modules) == ([], False)


VARYING = {
    "shop/__init__.py": "",
    "shop/app.py": """
        import os, rich.text
        from shop import state
        ROLE = os.environ.get("ROLE")

        def make(kinds):
            def apply():
                from shop.late.prices import fee
                import only_on_workers
                return fee(), state.CLIENT, state.HOOKS, ROLE, kinds, f"{ROLE!r:>{5}} {fee=}"
            return apply

        apply = make(frozenset({"a", "b", "c", len, make}))
    """,
    "shop/state.py": "CLIENT = 'none'\nHOOKS = []",
    "shop/late/prices.py": FEE,
    "shop/worker.py": """
        import only_on_workers
        from shop import state
        from shop.late import prices
        state.CLIENT = "connected"
        state.HOOKS.append(lambda: 1)
    """,
}


def test_every_process_of_a_release_has_the_same_fingerprint(tmp_path):
    web = write(tmp_path / "web", VARYING)
    installed = write(tmp_path / "lib/site-packages", VARYING | {"only_on_workers.py": ""})
    with zipfile.ZipFile(zipped := tmp_path / "shop.zip", "w") as archive:
        for each in sorted(web.rglob("*")):
            archive.write(each, each.relative_to(web))

    expected = python("-c", PRINT, path=[web], PYTHONHASHSEED="1")
    worker = f"import shop.worker{PRINT}"
    assert python("-OO", "-c", worker, path=[installed], PYTHONHASHSEED="2", ROLE="w") == expected
    assert python("-c", PRINT, path=[zipped]) == expected


def test_the_fingerprint_is_the_same_on_every_python(of):
    app = """
        from shop.prices import fee
        class Till:
            rate: "Unknown" = 1_0
            async def add(self, /, *prices, round=None, **more):
                return [f"{p!r:>{self.rate}}é {p=}" "x" for p in prices if p is not ...]
        def apply(event: Till) -> None:
            match event:
                case {"a": [1, *rest]} | Till(rate=rest): return {**rest, b"b": fee(), 1j: 1e3}
    """
    assert of(app, prices=FEE) == "c466396941b79cfb"


def test_a_script_has_the_same_fingerprint_when_it_is_imported(tmp_path):
    app = f"{CALLS_FEE}\nif __name__ == '__main__':" + textwrap.indent(
        PRINT.replace("from shop.app import apply", ""), " "
    )
    folder = write(tmp_path / "site-packages", {"shop/app.py": app, "shop/prices.py": FEE})

    assert python("-m", "shop.app", path=[folder]) == python("-c", PRINT, path=[folder])


@pytest.mark.parametrize("folder", ["site-packages", "vendored"])
@pytest.mark.parametrize(("distribution", "counts"), [("shop", True), ("other", False)])
def test_an_installed_package_counts_if_it_came_with_the_application(
    release, tmp_path, monkeypatch, folder, distribution, counts
):
    files = {
        "shop/app.py": "from shop_rules import fee\ndef apply(): return fee()",
        "shop_rules.py": FEE,
        "shop-1.dist-info/RECORD": "shop/app.py,,\n",
    }
    record = f"{distribution}-1.dist-info/RECORD"
    files[record] = files.get(record, "") + "shop_rules.py,,\n"
    found = set()
    for number in (1, 2):
        with monkeypatch.context() as patch:
            patch.syspath_prepend(write(tmp_path / f"v{number}" / folder, files, number))
            found.add(fingerprint(importlib.import_module("shop.app").apply))
            del sys.modules["shop"], sys.modules["shop.app"], sys.modules["shop_rules"]

    assert (len(found) == 2) is counts


def test_a_change_is_noticed_in_a_release_of_bytecode_alone(release):
    found = []
    for number in (1, 1, 2):
        app = "def apply():\n from .rates import RATE\n return RATE"
        folder = release(number, app=app, rates="RATE = NUMBER")
        compileall.compile_dir(folder, legacy=True, quiet=1)
        for source in folder.glob("*.py"):
            source.unlink()
        found.append(fingerprint(importlib.import_module("shop.app").apply))

    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize(
    "cell",
    [
        FEE,
        "RATES = {'a': NUMBER}\ndef fee(): return RATES['a']",
        "class Till:\n @property\n def fee(self): return NUMBER\ndef fee(): return Till().fee",
        "def fee(rate=NUMBER): return rate",
        "from shop import prices\ndef fee(): return prices.fee()",
    ],
)
def test_a_change_is_noticed_in_a_notebook(release, cell):
    notebook, found = {"__name__": "notebook"}, []
    exec("def apply(): return fee()", notebook)
    for number in (1, 1, 2):
        release(number, prices=FEE)
        exec(cell.replace("NUMBER", str(number)), notebook)
        found.append(fingerprint(notebook["apply"]))

    assert found[0] == found[1] != found[2]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from Python 3.14")
def test_annotations_for_a_type_checker_are_not_evaluated(release):
    app = """
        from sagacity import RunContext, StepContext
        evaluated = []
        class Rules:
            most: evaluated.append("class") = 3
        def double(ctx: StepContext, number: int, session: Session = None) -> int:
            return number * 2
        async def part(context: RunContext, prices: evaluated.append("helper")):
            return await context.step(double, Rules.most)
        async def body(run: RunContext, _: None) -> int:
            return await part(run, [])
    """
    release(app=app)
    module = importlib.import_module("shop.app")
    with Runtime([flow := workflow("flow")(module.body)], store=":memory:") as runtime:
        assert runtime.start(flow, None).result(30).value == 6

    assert module.evaluated == []
