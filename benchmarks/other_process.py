"""How soon a projector in another process gets the event of a lone command."""

import argparse
import multiprocessing
import random
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.ours import ONE
from benchmarks.postings import Book, Post, Posted
from sagacity import Projector, Runtime, handles
from tests.postgres_server import PostgresServer


class Listener(Projector, name="listener", sources=[Book]):
    @handles
    def posted(self, event: Posted) -> None:
        self.resolve("pipe").send(time.monotonic())


def _listen(store: str, pipe: Connection) -> None:
    with Runtime([Book, Listener], store=store, services={"pipe": pipe}):
        pipe.send(None)
        pipe.recv()


def delays(store: str, count: int, longest_pause: float) -> list[float]:
    """In seconds, from the return of `ask` until the projector's handler is called."""
    context, found = multiprocessing.get_context("spawn"), []
    pipe, theirs = context.Pipe()
    (listener := context.Process(target=_listen, args=(store, theirs), daemon=True)).start()
    theirs.close()
    pipe.recv()
    with Runtime([Book], store=store) as runtime:
        for _ in range(count):
            time.sleep(random.uniform(0, longest_pause))
            runtime.ref(Book, "a").ask(Post(ONE))
            answered = time.monotonic()
            found.append(pipe.recv() - answered)
    pipe.send(None)
    listener.join()
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.other_process", description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path())
    with (
        tempfile.TemporaryDirectory(dir=parser.parse_args().dir) as folder,
        PostgresServer(fsync=True, tcp=True) as server,
    ):
        for kind, store in ("SQLite", f"{folder}/store.db"), ("PostgreSQL", server.store()):
            found = [1e3 * each for each in delays(store, 200, 0.1)]
            p99 = statistics.quantiles(found, n=100)[-1]
            print(f"{kind}: median {statistics.median(found):.1f} ms, p99 {p99:.1f}")


if __name__ == "__main__":
    main()
