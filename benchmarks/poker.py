"""Generated hands, played through players, tables, sagas and hands."""

import time

from benchmarks.measure import Measured, Task, expect
from benchmarks.ours import location
from sagacity import Runtime
from sagacity.domains.poker import COMPONENTS, read_histories, replay
from tests.domains.poker.random_hands import random_hand


def hands(task: Task) -> Measured:
    texts, states = zip(*map(random_hand, range(task.count)), strict=True)
    file = task.folder / "hands.phhs"
    file.write_text("\n".join(f"[{seed}]\n{text}\n" for seed, text in enumerate(texts)))
    histories = list(read_histories(file))
    with Runtime(COMPONENTS, store=location(task)) as runtime:
        started = time.perf_counter()
        stacks = [result.finishing_stacks for result in replay(runtime, histories)]
        measured = Measured(task.count, time.perf_counter() - started)
    expect("a stack", stacks, [tuple(state.stacks) for state in states])
    return measured
