"""An operator investigates and repairs a disputed poker hand from the command line."""

import signal

import pytest

from sagacity import Rejected, Runtime

poker = pytest.importorskip("sagacity.domains.poker", exc_type=ImportError)

SESSION = "session-abc-123"


def test_a_disputed_hand_is_traced_and_repaired_while_its_application_runs(sagacity, store, fault):
    from tests.cli.card_room import COMPONENTS

    worker = sagacity.start("worker", "--app", "tests.cli.card_room:COMPONENTS", "--create")
    assert "Working on" in worker.lines.get(timeout=60)
    with Runtime(COMPONENTS, store=store, background=False) as client:

        def send(kind, root, *commands):
            for command in commands:
                client.ref(kind, root).ask(command, correlation_id=SESSION)
            client.drain(30)

        send(poker.Table, "hand-xyz", poker.OpenTable(poker.Rules(seats=2, turn_seconds=3600)))
        for name in ("ann", "ben"):
            send(poker.Player, name, poker.DepositFunds(100), poker.ReserveFunds("hand-xyz", 100))
        send(poker.Table, "hand-xyz", poker.StartHand(poker.shuffled_deck()))
        with pytest.raises(Rejected):
            send(poker.Hand, "hand-xyz-1", poker.Fold("ben"))
        send(poker.Hand, "hand-xyz-1", poker.Fold("ann"))

        hand = "--domain=hand", "--root=hand-xyz-1"
        assert "PlayerFolded" in sagacity("events", *hand).stdout
        session = sagacity.json("events", f"--correlation-id={SESSION}")
        assert {"player", "table", "hand"} <= {event["domain"] for event in session}
        assert sagacity.json("events", *hand, "--type=RejectionNotification") == []
        (replayed,) = sagacity.json("replay", *hand, "--app=tests.cli.card_room:COMPONENTS")
        assert replayed["events"] == len(sagacity.json("events", *hand))
        assert replayed["state"]

        story = sagacity("trace", SESSION).stdout
        assert "REFUSED (out_of_turn): it is the turn of ann" in story
        (letter,) = sagacity.json("dlq", "list", "--domain=hand")
        assert f"DEAD LETTER {letter['id']}: OSError: the printer is jammed" in story
        assert sagacity("dlq", "discard", "--domain=hand", "--before=2024-01-15").stdout == ""

        fault.unlink()
        assert "Replayed 1 dead letter" in sagacity("dlq", "replay", "--domain=hand").stderr
        client.drain(30)

    (noted,) = sagacity.json("events", "--domain=pad")
    assert noted["data"]["value"] == letter["payload"]["shares"]
    assert "No dead letters" in sagacity("dlq", "replay", f"--correlation-id={SESSION}").stderr
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
