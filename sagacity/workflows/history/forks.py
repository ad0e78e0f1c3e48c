"""Which results of an ended run a fork of that run reuses."""

import msgspec

from sagacity.workflows.history.events import Reusable
from sagacity.workflows.history.state import RunState

decode_reusable = msgspec.msgpack.Decoder(list[Reusable]).decode


def encode_reusable(run: RunState, at: str | None) -> bytes:
    """Encode the results of the operations that began before `at`, or of all without `at`.

    The results end at the first operation that was undone, since what came later may rest on it.
    An operation that failed has no result, and so runs again.
    """
    if at is not None and run.key_prefix + at in run.operations:
        at = run.key_prefix + at
    if at is not None and at not in run.operations:
        known = ", ".join([*run.operations][:20]) or "none"
        raise LookupError(f"the run {run.root!r} has no operation {at!r}; it has {known}")
    found = []
    for key, each in run.operations.items():
        if key == at or each.undone_at is not None:
            break
        key = key.removeprefix(run.key_prefix)
        has_waited = each.kind in ("timer", "message") and not each.is_stopped
        if each.result is not None or (has_waited and each.settled_at is not None):
            found.append(Reusable(key, each.kind, each.result))
    return msgspec.msgpack.encode(found)
