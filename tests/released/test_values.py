"""Every payload that 0.1.0 wrote reads as it did there."""

import os
import subprocess
import sys

from tests.released import values


def test_what_the_release_wrote_and_read_is_read_alike(code_of, store):
    for version in ("first", "second"):
        printed = subprocess.run(
            [sys.executable, values.__file__, store, version],
            env={**os.environ, "PYTHONPATH": str(code_of("0.1.0")), "PYTHONUTF8": "1"},
            capture_output=True,
            encoding="utf-8",
        )
        assert printed.returncode == 0, printed.stderr

    expected = printed.stdout.splitlines()
    assert [line for line in expected if "Paid(" in line] == ["Paid(cents=700)", "Paid(cents=7)"]
    assert values.read(store, "second") == expected
    renumbered = [line.replace("HIGH: 2", "HIGH: 3") for line in expected]
    assert values.read(store, "third") == renumbered != expected
