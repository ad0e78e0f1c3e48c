"""How `make test` stays quick: it runs every test, but on a sample of the test's cases.

With SAGACITY_ALL_CASES=1, as in CI, nothing is left out.
"""

import os
import zlib
from collections import defaultdict

ALL_CASES = bool(os.environ.get("SAGACITY_ALL_CASES"))
_STORES = "sqlite", "postgres"


def sampled(count):
    """Return how many of `count` generated cases to run."""
    return count if ALL_CASES else -(-count // 3)


def on_the_other_store(items):
    """Return the cases to leave out, so that each of a test's cases runs on only one kind of store.

    The cases alternate between the stores, so the test still runs on both. A test whose only
    parameter is the store keeps both cases.
    """
    tests = defaultdict(lambda: defaultdict(dict))
    for item in items:
        name = item.nodeid.partition("[")[0]
        store = getattr(item, "callspec", None) and item.callspec.params.get("store")
        if store in _STORES:
            others = {**item.callspec.params, "store": None}
            tests[name][tuple(map(id, others.values()))][store] = item
    spare = set()
    for name, cases in tests.items():
        pairs = [pair for pair in cases.values() if len(pair) == len(_STORES)]
        # Counting bits keeps the store from going in step with a parameter that has two values.
        for index, pair in enumerate(pairs if len(pairs) > 1 else ()):
            spare.add(pair[_STORES[(index.bit_count() + zlib.crc32(name.encode())) % 2]])
    return spare
