"""The states of an inbox row, and every transition between them.

The inbox holds the messages that wait for their actor. The rows of one actor form its lane, and
only the lane's first row decides whether the lane can run. A row's state is not a column: the three
columns below encode it. Two more columns settle what those leave open: a RETRYING row has
`attempts`, unlike a READY row, and a CLAIMED row has a `deadline`, unlike an ON_TRIAL row.

    State     due                    owner             hold
    READY     when it may run        -                 -
    BEHIND    -                      -                 -
    RETRYING  when it is tried again -                 -
    CLAIMED   when the lease ends    claim token       -
    OVERDUE   when the job is lost   "?" + claim token -
    ON_TRIAL  when others may run it process id        -
    HELD      -, or when to recheck  -                 what it waits for

A row usually begins READY or BEHIND, and is deleted in the commit that handles its message. These
are the main transitions:

    BEHIND -> READY             the rows ahead of it have been handled
    READY -> RETRYING -> HELD   its handler failed; and then used up its attempts
    READY -> HELD -> READY      it needs other code; and that has come
    HELD -> READY               an operator has replayed or discarded its dead letter
    READY -> CLAIMED            a process has started its job
    CLAIMED -> READY, RETRYING  the process gave the job up; or the job failed
    CLAIMED -> OVERDUE          the lease ran out
    OVERDUE -> CLAIMED, READY   the holder renewed the lease after all; or the job is lost
    READY -> ON_TRIAL           it is about to run, and might crash the process
    ON_TRIAL -> READY           the trial is put off, or the process has died in it

Once a RETRYING row is due, it makes the same transitions as a READY row.
"""

from enum import Enum
from typing import Final

from sagacity.journal.records import DEAD, InboxRow
from sagacity.model import NEVER

FOR_CODE: Final = "code:"
"""The prefix of `hold` for a row that some code could not run. That code's fingerprint follows."""
_OVERDUE = "?"
_VOID = -1


class State(Enum):
    """What an inbox row is waiting for."""

    READY = "ready"
    """Any process may run the message once its `due` time has come. Rows run in order of `due`."""
    BEHIND = "behind"
    """The message waits for earlier messages of its lane. It has no `due`, so polling skips it."""
    RETRYING = "retrying"
    """The message's handler has failed, and is tried again at `due`."""
    CLAIMED = "claimed"
    """A process is running the message as a job, under a lease that the process keeps renewing."""
    OVERDUE = "overdue"
    """The job's lease ran out. Its holder has until `due` to renew it, or the job is lost."""
    ON_TRIAL = "on trial"
    """A process has recorded that it is about to run the message. If that process dies, the next
    process sees the record and suspects the message: see `engine/guards/poison.py`."""
    HELD = "held"
    """The message stops its lane until something happens: an operator resolves its dead letter, a
    process with other code takes it, or its `due` time comes if it has one."""


def state_of(row: InboxRow) -> State:
    if row.hold:
        return State.HELD
    if row.owner and row.owner.startswith(_OVERDUE):
        return State.OVERDUE
    if row.owner:
        return State.CLAIMED if row.deadline > 0 else State.ON_TRIAL
    if row.attempts:
        return State.RETRYING
    return State.BEHIND if row.due is None else State.READY


def is_due(row: InboxRow, now: int) -> bool:
    """Whether the row needs attention now, if it is the first of its lane."""
    return row.hold is None if row.due is None else row.due <= now


def claim_token(row: InboxRow) -> str:
    """The token of the claim on a job's row, which may be overdue. It is empty if there is none."""
    return (row.owner or "").removeprefix(_OVERDUE)


def is_on_trial_in(row: InboxRow, process: str) -> bool:
    return row.owner == process


# Transitions. Each changes a row in memory, which its caller then writes to the store.


def _set(
    row: InboxRow,
    *,
    due: int | None,
    owner: str | None = None,
    hold: str | None = None,
    note: str | None = None,
) -> None:
    row.due, row.owner, row.hold, row.note = due, owner, hold, note


def make_ready(row: InboxRow, due: int, note: str | None = None) -> None:
    """Let any process run the row from `due` on. `note` tells `status()` why it has to wait."""
    _set(row, due=due, note=note)


def postpone(row: InboxRow, due: int) -> None:
    """Run a ready or retrying row a little later."""
    row.due = due


def put_behind(row: InboxRow) -> None:
    _set(row, due=None)


def move_to_front(row: InboxRow, now: int, *, lane_has_run: bool) -> bool:
    """Give the new first row of a lane a `due`, if it needs one. Return whether the row changed.

    A lane that has just run becomes due now, which puts it after the lanes that have waited.
    """
    if row.hold or not (row.due is None or (lane_has_run and row.due < now)):
        return False
    row.due = now
    return True


def retry(row: InboxRow, due: int, note: str) -> None:
    """Try the row again at `due`. The caller has counted the failure in `attempts`."""
    _set(row, due=due, note=note)


def claim(row: InboxRow, token: str, *, until: int) -> None:
    """Take or renew the lease on a job. The row keeps a note about an earlier failure."""
    _set(row, due=until, owner=token, note=None if row.hold else row.note)
    row.deadline = NEVER


def make_overdue(row: InboxRow, until: int) -> None:
    """Record that a claim's lease has run out. Its holder may still renew it before `until`."""
    _set(row, due=until, owner=_OVERDUE + claim_token(row), note=row.note)


def unclaim(row: InboxRow, now: int) -> None:
    """Make a claimed row ready again, because its job never began, or handled no message."""
    _set(row, due=now, note=row.note)
    row.deadline = 0


def put_on_trial(row: InboxRow, process: str, until: int | None) -> None:
    """Record that `process` is about to run the row. Other processes leave it alone until `until`.

    `until` is None for a row that waits behind another row of the same trial.
    """
    _set(row, due=until, owner=process)


def hold_as_dead_letter(row: InboxRow) -> None:
    _set(row, due=None, hold=DEAD)


def hold_for_code(row: InboxRow, hold: str, note: str, until: int | None = None) -> None:
    """Hold a row that this process's code cannot run, or must leave to a newer workflow revision.

    `hold` identifies this code, so that a process with different code can end the hold and try the
    row. If `until` is given, any process looks at the row again at that time.

    If this process had put the row on trial, the trial is taken off the crash counter. The handler
    has not run, so the trial is no evidence of a crash, and does not clear earlier crashes either.
    """
    if state_of(row) is State.ON_TRIAL:
        row.starts -= 1
    _set(row, due=until, hold=hold, note=note)


def void_grant(row: InboxRow) -> None:
    """Record that the permit which this message grants has been given back to its limit."""
    row.deadline = _VOID


def is_void_grant(row: InboxRow) -> bool:
    return row.deadline == _VOID


def discard(row: InboxRow, now: int) -> None:
    """Mark a message to or from an erased stream as discarded, for a later round to consume.

    The row becomes due now, unless a process has claimed it or has it on trial.
    """
    row.discarded, row.note = 1, None
    row.due = row.due if row.owner else now


def note_rewrite(row: InboxRow, now: int) -> None:
    """Update a row whose message was rewritten. A row that was held for other code becomes due,
    since the code that could not read the old message may be able to read the new one."""
    row.due = now if row.hold not in (None, DEAD) else row.due
    row.note = None


# Transitions of rows that are not in memory, as the SET clause of an UPDATE. `now` is SQL too.

PUT_BEHIND_SQL: Final = "due = NULL"


def end_hold_sql(now: str) -> str:
    """The SQL that ends a row's wait for other code."""
    return f"hold = NULL, note = NULL, due = {now}"


def revive_sql(now: str) -> str:
    """The SQL that makes a dead letter's row ready, with its failures forgotten."""
    return f"due = {now}, hold = NULL, attempts = 0, first_failed = 0, starts = 0"
