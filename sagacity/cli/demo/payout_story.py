"""The demo's payout story: a workflow's process is killed, and another process resumes the run."""

import subprocess
import sys
import time
from decimal import Decimal
from uuid import uuid4

from sagacity import Runtime
from sagacity.cli.demo.narrator import PATIENCE, Narrator, dollars
from sagacity.domains.bank import Account, OpenAccount
from sagacity.domains.payout import COMPONENTS, Approved, Batch, Line, payout

_LINES = Line("Dora", Decimal(7_000)), Line("Emil", Decimal(5_000))


class _Provider:
    """A fake payment provider, which keeps its transfers in memory."""

    def __init__(self) -> None:
        self.paid: dict[str, Line] = {}

    def transfer(self, key: str, line: Line) -> str:
        self.paid[key] = line
        return key

    def reverse(self, key: str) -> None:
        self.paid.pop(key, None)

    def mail(self, key: str, text: str) -> None:
        """Send nothing, because the story prints the run's result itself."""


def tell(narrator: Narrator, store: str) -> None:
    id, provider = f"payout-{uuid4().hex[:6]}", _Provider()
    narrator.chapter("A payout that outlives its process")
    narrator.scene("A workflow takes $12,000.00 from an account, and waits for an approval.")
    command = [sys.executable, "-c", f"from {__name__} import begin; begin()", store, id]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as first:
        assert first.stdout is not None
        narrator.say(f"process {first.pid}: {first.stdout.readline().strip()}")
        first.kill()
    narrator.say(f"process {first.pid} is killed", "red")

    narrator.scene("Another process opens the store, and the approval comes.")
    with Runtime(COMPONENTS, store=store, services={"provider": provider}) as runtime:
        (run := runtime.run(id)).send(Approved("Finn"))
        narrator.say(f"{id} is {run.result(PATIENCE).state.name}", "green")
        for line in sorted(provider.paid.values(), key=lambda line: line.seller):
            narrator.say(f"{line.seller} is paid {dollars(line.amount)}")
        narrator.say(f"{dollars(runtime.ref(Account, id).state().balance)} is left in the account")


def begin() -> None:
    """Start the payout in the story's first process, and then wait to be killed."""
    store, id = sys.argv[1:]
    with Runtime(COMPONENTS, store=store) as runtime:
        (account := runtime.ref(Account, id)).ask(OpenAccount("Market", Decimal(20_000)))
        run = runtime.start(payout, Batch(id, _LINES), id=id)
        while not (waits := [wait for wait in run.waits() if wait.kind == "message"]):
            time.sleep(0.01)
        left = dollars(account.state().balance)
        print(f"{left} is left, and {id} waits for {waits[0].detail}", flush=True)
        sys.stdin.read()
