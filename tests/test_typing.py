"""What strict mypy tells a user about their own program."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Each line with a comment is a mistake, and the comment is part of what mypy says about it.
PROGRAM = """
from examples.tickets.checkout import refund, ticket
from examples.tickets.shows import Booking, Held, Show
from sagacity import RunContext, Runtime, Start, StepContext, applies, workflow
from sagacity.domains.payout import Approved, Batch, Declined, mail, payout, reverse, transfer
from sagacity.testing import Simulation

class Matinee(Show, domain="matinee"):
    @applies
    def began(self, event: Held) -> None:
        self.held.clear()
        self.hled.clear()  # "Matinee" has no attribute "hled"

def greet(ctx: StepContext[Booking]) -> None:
    print(ctx.input.seat)
    print(ctx.input.sete)  # "Booking" has no attribute "sete"

async def read(runtime: Runtime, sim: Simulation) -> None:
    show = runtime.ref(Show, "gala")
    print(show.state().sold, (await show.state(block=False)).sold)
    print(show.state().slod)  # "Show" has no attribute "slod"
    print((await show.state(block=False)).slod)  # "Show" has no attribute "slod"
    print(sim.ref(Show, "gala").state().slod)  # "Show" has no attribute "slod"

async def follow(runtime: Runtime) -> None:
    run = await runtime.run("r", workflow=payout, block=False)
    print(run.ask(Approved, Booking).sete)  # "Booking" has no attribute "sete"
    print((await run.ask(Approved, Booking, block=False)).sete)  # "Booking" has no attribute
    print((await run.progress(block=False)).eror)  # has no attribute "eror"

async def begin(runtime: Runtime, booking: Booking) -> None:
    runtime.start(ticket, booking)
    runtime.start(ticket, "gala")  # "start"
    await runtime.start(refund, "p-1", block=False)
    await runtime.start(refund, 1, block=False)  # "start"
    Start(ticket, booking)
    Start(refund, booking)  # "Start"

@workflow("parent")
async def parent(run: RunContext, batch: Batch) -> str:
    line = batch.lines[0]
    reference, count = await run.gather(run.step(transfer, line), run.child(payout, batch))
    print(reference.upper(), count + 1)
    count.upper()  # "int" has no attribute "upper"
    await run.step(transfer, batch)  # "step"
    await run.step(mail, "hello", compensate=reverse)  # "step"
    (await run.receive(Approved | Declined)).by.upper()
    return (await run.receive(Approved, timeout=1)).by  # "Approved | None"

def finish(runtime: Runtime, batch: Batch) -> int | None:
    return runtime.start(parent, batch).result().value  # "str | None"

def outcome(runtime: Runtime, batch: Batch) -> str:
    result = runtime.start(parent, batch).result()
    print(result.refusal.code)  # "Rejected | None"
    return result.raise_for_failure()
"""


def test_strict_mypy_passes_the_shop_and_finds_misspelt_state_and_wrong_inputs(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    # Run mypy from the root, so that it uses the project's settings and cache.
    command = [sys.executable, "-m", "mypy", "--strict", "examples/tickets", program]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    report = result.stdout + result.stderr

    errors = re.findall(r"^(.+?):(\d+): error: (.*)$", report, re.MULTILINE)
    found = {(Path(file).name, int(line)): message for file, line, message in errors}
    expected = {
        (program.name, number): line.partition("  # ")[2]
        for number, line in enumerate(PROGRAM.splitlines(), start=1)
        if "  # " in line
    }
    assert found.keys() == expected.keys(), report
    assert all(words in found[location] for location, words in expected.items()), report
