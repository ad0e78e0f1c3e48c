"""Which operations of an ended run a fork of that run reuses.

A fork's history begins with how those operations ended, in the order in which the original's body
was told. So the fork's body takes the same path, through caught failures and races too.
"""

from bisect import bisect_left

import msgspec

from sagacity.workflows.history.events import Reused, RunForked
from sagacity.workflows.history.state import WHOLE_RUN, OperationState, RunState, gathers_around

decode_fork = msgspec.msgpack.Decoder(tuple[list[Reused], RunForked]).decode


def encode_fork(run: RunState, at: str | None) -> bytes:
    """Encode the events with which a fork begins. `at` is the first operation to run again."""
    if at is not None and run.key_prefix + at in run.operations:
        at = run.key_prefix + at
    if at is not None and at not in run.operations:
        known = ", ".join([*run.operations][:20]) or "none"
        raise LookupError(f"the run {run.root!r} has no operation {at!r}; it has {known}")
    kept, in_stopped_scope = _to_reuse(run, at)
    places = [place for place, key in enumerate(run.settled) if key.removesuffix("/") in kept]
    settled, reused = [run.settled[place] for place in places], []
    for key, each in kept.items():
        is_stopped = each.is_stopped and key in in_stopped_scope
        if each.settled_at is None and each.kind != "gather" and not is_stopped:
            settled.append(key)  # The operation succeeded, but the original no longer awaited it.
        reused.append(
            Reused(
                step=key,
                kind=each.kind,
                arguments=each.arguments,
                result=each.result,
                error=each.error,
                refusal=each.refusal,
                at=each.settled_at or 0,
                source=each.source or run.root,
                seen=bisect_left(places, each.seen),
                winner=each.winner,
                has_compensation=each.has_compensation,
                has_failed=each.has_failed,
                in_doubt=each.in_doubt,
                is_stopped=is_stopped,
            )
        )
    began = run.original_began or run.started_at
    forked = RunForked(run.root, began, run.generation, sorted(run.patches), settled)
    return msgspec.msgpack.encode((reused, forked))


def _to_reuse(run: RunState, at: str | None) -> tuple[dict[str, OperationState], set[str]]:
    """Return the operations to reuse, and the keys of those in a reused race or failed gather.

    An operation runs again if its effect was undone or it never ended. So does every operation
    that began after the body was told of such an operation, since it may rest on that. A reused
    race or failed gather is reused whole, with its undone branches.
    """
    keys = [*run.operations]
    again = {*keys[keys.index(at) :], *gathers_around(at)} if at else _cause_of_failure(run)
    horizon = len(run.settled)
    while True:
        kept = {k: op for k, op in run.operations.items() if k not in again and op.seen <= horizon}
        scopes = (key for key, each in kept.items() if each.kind == "gather" and _is_over(each))
        covered = {key for scope in scopes for key in run.within(scope)}
        kept = {
            key: each
            for key, each in run.operations.items()
            if key in covered or (key in kept and each.kind != "gather" and _stands(each))
        }
        told = (key.removesuffix("/") for key in run.settled[:horizon])
        dropped = (i for i, key in enumerate(told) if key == WHOLE_RUN or key not in kept)
        if (first := next(dropped, horizon)) == horizon:
            return kept, covered
        horizon = first


def _cause_of_failure(run: RunState) -> set[str]:
    """The key of the operation whose failure the run ended with, if there is one, in a set."""
    for key, each in reversed(run.operations.items()) if run.error else ():
        has_same_error = bool(each.error) and (each.error or "") in (run.error or "")
        is_same = each.refusal == run.refusal if run.refusal else has_same_error
        if each.has_failed and each.kind != "gather" and not each.is_stopped and is_same:
            return {key}
    return set()


def _is_over(gather: OperationState) -> bool:
    """Whether the body went on from a race, or was given a gather's own failure."""
    return bool(gather.winner) or (gather.settled_at is not None and not gather.is_stopped)


def _stands(operation: OperationState) -> bool:
    """Whether an operation has a result that was not undone, or ended by itself without one."""
    if operation.result is not None:
        return operation.undone_at is None
    return operation.settled_at is not None and not operation.is_stopped
