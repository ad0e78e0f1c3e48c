"""Recognising the groups, each of them one `ask_all`, among the commands of a trace.

The store has no record of a group as such. But a group's commands have one time and one cause.
They have the group's id, with `#2` added for a second command to one root, unless they bring ids of
their own. And either all were accepted, or one was refused and the others were dropped.
"""

from collections import defaultdict
from collections.abc import Sequence

from sagacity.inspection.views import TraceNode


def groups_among(commands: Sequence[TraceNode]) -> dict[str, list[int]]:
    """Given commands with one time and one cause, return each group's id and its indexes."""
    ids = {command.id for command in commands}
    by_id: dict[str, list[int]] = defaultdict(list)
    for index, command in enumerate(commands):
        stem, _, count = command.id.rpartition("#")
        by_id[stem if count.isdecimal() and stem in ids else command.id].append(index)

    def statuses(indexes: list[int]) -> set[str]:
        return {commands[index].status for index in indexes}

    refused = [id for id, indexes in by_id.items() if "rejected" in statuses(indexes)]
    if len(refused) == 1:  # A dropped command belongs with the only refusal, whatever its id is.
        for id in [id for id, indexes in by_id.items() if statuses(indexes) == {"dropped"}]:
            by_id[refused[0]] += by_id.pop(id)
    return {
        id: indexes
        for id, indexes in by_id.items()
        if len(indexes) > 1
        and (statuses(indexes) == {"accepted"} or "dropped" in statuses(indexes))
    }
