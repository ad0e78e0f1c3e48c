"""Time each feature, command and start, and print the results as Markdown tables."""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.features import commands
from benchmarks.features.catalogue import FEATURES
from benchmarks.features.simulation import schedules_a_second
from benchmarks.features.trials import Place
from benchmarks.features.turns import compare
from tests.postgres_server import PostgresServer

Row = list[str]
STORES = ["SQLite", "Ten times", "PostgreSQL", "Ten times"]


class Case(NamedTuple):
    """One of the columns in `STORES`."""

    postgres: str | None
    factor: int


def feature_rows(
    names: Iterable[str], cases: list[Case], folder: Path, scale: float
) -> Iterator[Row]:
    """A peer's cell also has the ratio of the feature's first side to the peer."""
    for name in names:
        sides = [side._replace(size=max(1, round(side.size * scale))) for side in FEATURES[name]]
        columns = []
        for case in cases:
            sized = [side._replace(size=side.size * case.factor) for side in sides]
            columns.append(compare(sized, folder, case.postgres))
        for number, side in enumerate(sides):
            cells = [
                f"{rates[number]:,.0f}" + (f" ({rates[0] / rates[number]:.2f})" * side.is_peer)
                for rates in columns
            ]
            yield ["" if number else name.capitalize(), side.name, f"{side.size:,}", *cells]


def command_rows(cases: list[Case], folder: Path, scale: float) -> Iterator[Row]:
    """Each cell is the faster of two runs."""
    size = max(10, round(commands.SIZE * scale))
    stores = [
        commands.Filled(Place.make(folder, each.postgres), size * each.factor) for each in cases
    ]
    for name in commands.commands(stores[0]):
        runs = [
            [commands.seconds(commands.commands(each)[name]) for each in stores] for _ in range(2)
        ]
        yield [name, *(f"{1e3 * min(times):,.0f}" for times in zip(*runs, strict=True))]


def start_rows() -> Iterator[Row]:
    for name, seconds in commands.start_times(list(commands.STARTS)).items():
        yield [name, f"{1e3 * seconds:,.0f}"]


def simulation_rows(scale: float) -> Iterator[Row]:
    for schedules, size in (100, 10), (15, 100):
        yield [str(size), f"{schedules_a_second(max(1, round(schedules * scale)), size):,.1f}"]


def print_table(labels: Row, figures: Row, rows: Iterable[Row]) -> None:
    print("\n|", " | ".join(labels + figures), "|")
    print("|" + "---|" * len(labels) + "--:|" * len(figures))
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path(), help="where to keep the SQLite files")
    parser.add_argument(
        "--only",
        default="",
        help="a part of the features' names, or of 'command line', 'start-up' or 'simulation'",
    )
    parser.add_argument("--scale", type=float, default=1, help="a factor for every size")
    options = parser.parse_args()
    only, scale = options.only.lower(), options.scale
    with (
        tempfile.TemporaryDirectory(dir=options.dir) as temporary,
        PostgresServer(fsync=True, tcp=True) as server,
    ):
        folder = Path(temporary)
        cases = [Case(postgres, factor) for postgres in (None, server.url) for factor in (1, 10)]
        if names := [name for name in FEATURES if only in name]:
            rows = feature_rows(names, cases, folder, scale)
            print_table(["Per second", "Side"], ["Size", *STORES], rows)
        if only in "command line":
            print_table(["Command, ms"], STORES, command_rows(cases, folder, scale))
    if only in "start-up":
        print_table(["Start"], ["ms"], start_rows())
    if only in "simulation":
        print_table([], ["Commands in a schedule", "Schedules a second"], simulation_rows(scale))


if __name__ == "__main__":
    main()
