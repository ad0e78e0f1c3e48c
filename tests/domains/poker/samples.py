"""Small hand histories, and the means to vary them."""

import json

HOLES = ["d dh p1 AsAh", "d dh p2 KsKh", "d dh p3 QsQh"]
BOARD = ["d db 2c7d9h", "d db Jc", "d db 3d"]
STEAL = [*HOLES, "p3 cbr 6", "p1 f", "p2 f"]
SHOVES = ["p3 cbr 100", "p1 cc", "p2 cc"]


def phh(actions=STEAL, **fields):
    """A three-handed hand with blinds of 1 and 2. A field that is None is left out."""
    usual = {
        "variant": "NT",
        "antes": [0, 0, 0],
        "blinds_or_straddles": [1, 2, 0],
        "min_bet": 2,
        "starting_stacks": [100, 100, 100],
        "actions": actions,
    }
    given = {name: value for name, value in (usual | fields).items() if value is not None}
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in given.items())


def phhs(*hands):
    return "\n".join(f"[{number}]\n{hand}" for number, hand in enumerate(hands, 1))
