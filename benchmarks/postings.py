"""Sagacity's side of a posting to two accounts, and of a projector with a state handler."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

from benchmarks import measure
from benchmarks.measure import Task, expect
from benchmarks.ours import ONE, location
from benchmarks.slices import Server
from sagacity import Aggregate, Projector, Runtime, applies, handles


@dataclass(frozen=True)
class Post:
    amount: Decimal


@dataclass(frozen=True)
class Posted:
    amount: Decimal


class Book(Aggregate, domain="book"):
    balance: Decimal = Decimal(0)

    @handles
    def post(self, command: Post) -> Posted:
        return Posted(command.amount)

    @applies
    def posted(self, event: Posted) -> None:
        self.balance += event.amount


@contextmanager
def postings(task: Task, *, with_id: bool = False) -> Iterator[Server]:
    """Each posting moves one unit from a random account to the previous account."""
    with Runtime([Book], store=location(task)) as runtime:
        refs = [runtime.ref(Book, number) for number in range(task.accounts)]

        def post(number: int) -> None:
            commands = [(refs[number], Post(-ONE)), (refs[number - 1], Post(ONE))]
            runtime.ask_all(commands, command_id=uuid.uuid4().hex if with_id else None)

        def count_stored() -> int:
            books = list(runtime.states(Book).values())
            expect("the sum of the balances", sum(book.balance for book in books), 0)
            return sum(book.next_sequence for book in books) // 2

        yield Server(measure.on_main_thread(post), count_stored)


class Balances(Projector, name="balances", sources=[Book]):
    def __init__(self) -> None:
        self.table: dict[str, Decimal] = {}

    @handles
    def changed(self, state: Book) -> None:
        self.table[state.root] = state.balance


@contextmanager
def state_handler(task: Task, history: int) -> Iterator[Server]:
    """Each root begins with `history` events. Every change is awaited in the read model, so no two
    changes share a call of the handler."""
    history = min(history, task.history)
    with Runtime([Book, Balances], store=location(task)) as runtime:
        refs = [runtime.ref(Book, number) for number in range(task.accounts)]
        for ref in refs:
            for start in range(0, history, 1_000):
                runtime.ask_all([(ref, Post(Decimal(0)))] * min(history - start, 1_000))
        runtime.wait_for(Balances)

        def change(number: int) -> None:
            runtime.wait_for(Balances, refs[number].ask(Post(ONE)).position)

        table = runtime.projector(Balances).table
        yield Server(measure.on_main_thread(change), lambda: int(sum(table.values())))
