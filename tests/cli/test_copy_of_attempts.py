"""`sagacity copy` carries over the attempts that are running, and those that wait in queues."""

import signal
from itertools import pairwise

from sagacity import Limit, SagaState, step, workflow
from tests.logbook import PATIENCE, run_script, running
from tests.workflows.leftovers import leftovers

KILLED_WHILE_BUSY = """
    gate, limit = Gate(), Limit("provider", concurrency=1)
    limited = workflow("limited", [step("a", lambda _: gate(), idempotent=True, limit=limit)])
    plain = workflow("plain", [step("a", lambda _: gate(), idempotent=True)])
    runtime = running(sys.argv[1], limit, limited, plain, workers=2, claim_time=0.3)
    runtime.start(limited, None, id="limited 0")
    gate.wait_until_reached()
    for id in "plain 0", "plain 1", "plain 2", "limited 1", "limited 2":
        runtime.start(plain if "plain" in id else limited, None, id=id)
    eventually(lambda: runtime.status().limits["provider"].waiting == 2)
    os.kill(os.getpid(), 9)
"""


def test_held_and_queued_runs_finish_in_each_copy(
    sqlite_store, new_postgres_store, new_shell, tmp_path
):
    killed = run_script(KILLED_WHILE_BUSY, sqlite_store)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    stores = [sqlite_store, new_postgres_store(), new_postgres_store(partitions=3)]
    stores.append(str(tmp_path / "back.db"))
    for source, target in pairwise(stores):
        assert "Copied and verified" in new_shell(source)("copy", source, target).output

    limit = Limit("provider", concurrency=1)
    limited = workflow("limited", [step("a", attempt, idempotent=True, limit=limit)])
    plain = workflow("plain", [step("a", attempt, idempotent=True)])
    for store in stores[1:]:
        with running(store, background=False) as runtime:
            assert leftovers(runtime) == {"holds": 3, "queued runs": 4, "permits": 3}
        with running(store, limit, limited, plain, claim_time=0.3) as runtime:
            results = {run.id: run.result(PATIENCE) for run in runtime.runs()}
            runtime.drain(PATIENCE)

            assert {result.state for result in results.values()} == {SagaState.COMPLETED}
            repeated = [id for id, result in results.items() if result.results["a"] > 1]
            assert (len(results), sorted(repeated)) == (6, ["limited 0", "plain 0"])
            assert leftovers(runtime) == {}


def attempt(ctx) -> int:
    return ctx.attempt
