"""Run the tests on the platforms that pyproject.toml allows. It needs micromamba.

python -m tests.platforms                       # All of them, in about an hour
python -m tests.platforms lowest python-3.14 postgres-18 -- -x tests/journal
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# PostgreSQL's own user must be able to read its programs, so they are not kept in the checkout.
FOLDER = Path(tempfile.gettempdir(), "sagacity-platforms")
OPTIONS = ["-q", "-n", "4", "--dist", "loadfile", "--no-loadscope-reorder"]
PLATFORMS = [
    "lowest",
    *(f"python-3.{minor}" for minor in range(11, 15)),
    *(f"postgres-{major}" for major in range(14, 19)),
]


def from_conda_forge(name, package):
    """Install a package into its own environment, and return the folder of its programs."""
    if not (FOLDER / name).exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", FOLDER / name, package], check=True)
    return FOLDER / name / "bin"


def lowest_versions():
    """Return each requirement of the package and its extras, pinned to its lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needed = [each for name in extras.keys() - {"dev", "bench"} for each in extras[name]]
    bounded = [each for each in project["dependencies"] + needed if ">=" in each]
    return [each.partition(",")[0].replace(">=", "==") for each in bounded]


def prepare(platform):
    """Install a platform. Return its Python, its folder for PATH, and pytest's test selection."""
    kind, _, version = platform.partition("-")
    if kind == "postgres":
        return (
            sys.executable,
            from_conda_forge(platform, f"postgresql={version}"),
            ["-k", "postgres"],
        )
    programs = from_conda_forge(platform, f"python={version or 3.11}")
    install = [programs / "python", "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[dev]"]
    subprocess.run([*install, *(lowest_versions() if kind == "lowest" else ())], check=True)
    # The benchmarks' peers need later versions of some of the same packages.
    return programs / "python", programs, ["--ignore=tests/benchmarks"] * (kind == "lowest")


def main(arguments):
    end = arguments.index("--") if "--" in arguments else len(arguments)
    if unknown := {*arguments[:end]} - {*PLATFORMS}:
        return f"{min(unknown)} is none of {', '.join(PLATFORMS)}"
    failed = []
    for platform in arguments[:end] or PLATFORMS:
        print(f"== {platform}", flush=True)
        python, programs, selection = prepare(platform)
        environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        environment["SAGACITY_ALL_CASES"] = "1"
        pytest = [python, "-m", "pytest", *OPTIONS, *selection, *arguments[end + 1 :]]
        if subprocess.run(pytest, cwd=ROOT, env=environment).returncode:
            failed.append(platform)
    return f"failed on {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
