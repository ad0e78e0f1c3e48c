"""Which operations of an ended run a fork of that run reuses.

A fork's history begins with how those operations ended, in the order in which the original's body
was told. So the fork's body takes the same path, through caught failures and races too.
"""

from bisect import bisect_left
from collections.abc import Container
from itertools import takewhile

import msgspec

from sagacity.codec.packing import readable
from sagacity.errors import UsageError
from sagacity.workflows.history.events import Reused, RunForked
from sagacity.workflows.history.operations import WHOLE_RUN, OperationState, gathers_around
from sagacity.workflows.history.state import RunState

decode_fork = msgspec.msgpack.Decoder(tuple[list[Reused], RunForked]).decode


def encode_fork(run: RunState, at: str | None) -> bytes:
    """Encode the events with which a fork begins. `at` is the first operation to run again."""
    if at is not None and run.key_prefix + at in run.operations:
        at = run.key_prefix + at
    if at is not None and at not in run.operations:
        known = ", ".join([*run.operations][:20]) or "none"
        raise LookupError(f"the run {run.root!r} has no operation {at!r}; it has {known}")
    kept, in_stopped_scope = _to_reuse(run, at)
    _refuse_if_half_undone(run, at, kept)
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
                names=each.names,
            )
        )
    again = [(key, each) for key, each in run.operations.items() if key not in kept]
    forked = RunForked(
        original=run.root,
        original_began=run.fork.original_began if run.fork else run.started_at,
        generation=run.generation,
        patches=sorted(run.patches),
        settled=settled,
        in_doubt={
            key: run.owner_of(key)
            for key, each in again
            if each.kind == "step" and each.result is None and run.is_in_doubt(key)
        },
        children=[
            *(run.fork.children if run.fork else ()),
            *(readable(each.arguments[1].packed) for _, each in again if each.kind == "child"),
        ],
    )
    return msgspec.msgpack.encode((reused, forked))


def _to_reuse(run: RunState, at: str | None) -> tuple[dict[str, OperationState], set[str]]:
    """Return the operations to reuse, and the keys of those in a reused race or failed gather.

    An operation runs again if its effect was undone or it never ended. So does every operation
    that began after the body was told of such an operation, since it may rest on that. A reused
    race or failed gather is reused whole, with its undone branches.
    """
    keys = [*run.operations]
    again = {*(keys[keys.index(at) :] if at else [run.cause]), *gathers_around(at or run.cause)}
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


def _refuse_if_half_undone(run: RunState, at: str | None, kept: Container[str]) -> None:
    """Refuse to guess whether the effect of an operation whose undoing has failed is in place."""
    before = takewhile(lambda key: key != at, run.operations)
    for key in (key for key in before if key in run.compensation_errors):
        if at is None:
            how = f"fork at {key!r} to run it again, or at a later key to reuse it"
        elif key not in kept:
            how = f"it cannot be reused after an undone operation; fork at {key!r} to run it again"
        else:
            continue
        raise UsageError(f"undoing {key} of the run {run.root!r} failed, so {how}")


def _is_over(gather: OperationState) -> bool:
    """Whether the body went on from a race, or was given a gather's own failure."""
    return bool(gather.winner) or (gather.settled_at is not None and not gather.is_stopped)


def _stands(operation: OperationState) -> bool:
    """Whether an operation has a result that was not undone, or ended by itself without one."""
    if operation.result is not None:
        return operation.undone_at is None
    return operation.settled_at is not None and not operation.is_stopped
