"""The read-only commands `events`, `trace` and `status`, and how they print."""

import json
import os
import re
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import pytest

from sagacity import Rejected, Runtime
from sagacity.cli.events import event_table, show_events
from sagacity.cli.options import Format
from sagacity.domains.bank import Account, Deposit, SendMoney
from sagacity.inspection import Inspector
from tests.cli.conftest import ROOT, on_sqlite
from tests.inspection.shop import Order, Pad, Print, Write, purchase


def test_events_are_filtered_and_their_data_is_json(sagacity, shop):
    shop.ref(Account, "alice").ask(SendMoney("nobody", Decimal("2.50")), correlation_id="c")
    shop.drain(10)

    def types(*filters):
        return [event["type"] for event in sagacity.json("events", *filters)]

    assert types("--correlation-id=c") == ["MoneySent", "RejectionNotification", "Refunded"]
    assert types("--root=bob") == ["AccountOpened"]
    assert types("--last=2") == ["RejectionNotification", "Refunded"]
    (notice,) = sagacity.json(
        "events", "--domain=account", "--root=alice", "--type=RejectionNotification"
    )
    assert notice["data"]["command"] == {"amount": "2.50"}
    assert notice["data"]["issuer_name"] == "saga-transfer"
    assert types(f"--after={notice['position']}") == ["Refunded"]
    assert "to=nobody amount=2.50" in sagacity("events", "--type=MoneySent").stdout


def test_following_gives_every_event_of_every_partition_once(sagacity, shop):
    follower = sagacity.start("events", "--follow", "--output=json")

    def take(count):
        return [json.loads(follower.lines.get(timeout=60)) for _ in range(count)]

    seen = take(2)
    for asked in [shop.ref(Pad, str(n)).ask(Write(n), block=False) for n in range(40)]:
        asked.get()
    shop.ref(Account, "alice").ask(SendMoney("nobody", Decimal(1)))
    seen += take(43)
    assert sorted(seen, key=lambda event: event["position"]) == sagacity.json("events")


@on_sqlite
def test_a_trace_is_drawn_as_a_tree(sagacity, shop):
    shop.ref(Account, "alice").ask(SendMoney("nobody", Decimal(5)), correlation_id="c")
    shop.drain(10)
    lines = sagacity("trace", "c", NO_COLOR="1").stdout.splitlines()
    assert [line[12:] for line in lines[1:]] == [
        "command SendMoney → account/alice  to=nobody amount=5",
        "└ event MoneySent account/alice#1  to=nobody amount=5",
        "  └ command Deposit → account/nobody from saga-transfer  amount=5"
        "  REFUSED (no_such_account): the account is not open",
        "    └ compensation for Deposit → account/alice",
        "      └ event Refunded account/alice#2  amount=5",
    ]
    assert [node["parent"] for node in sagacity.json("trace", "c")] == [None, 0, 1, 2, 3]
    assert "nothing has the correlation id 'd'" in sagacity("trace", "d", status=1).stderr


@on_sqlite
def test_a_trace_marks_a_group_and_tells_its_refusal_from_what_was_dropped(sagacity, shop):
    commands = [(shop.ref(Account, root), Deposit(Decimal(5))) for root in ("alice", "nobody")]
    with pytest.raises(Rejected):
        shop.ask_all(commands, command_id="g", correlation_id="c")
    lines = sagacity("trace", "c", NO_COLOR="1").stdout.splitlines()
    assert [line[12:] for line in lines[1:]] == [
        "command Deposit → account/nobody in group g  amount=5"
        "  REFUSED (no_such_account): the account is not open",
        "command Deposit → account/alice in group g  amount=5  DROPPED with its group",
    ]


def test_status_shows_what_waits(sagacity, shop, fault):
    shop.ref(Pad, "p").tell(Print("x"))
    shop.drain(10)
    (status,) = sagacity.json("status")
    assert status["dead_letters"] == {"pad": 1}
    assert status["components"]["rewards"]["kind"] == "saga"
    assert re.search(r"dead letters +pad 1\n", sagacity("status").stdout)


@on_sqlite
def test_stored_text_is_printed_as_text_by_every_command(sagacity, shop, fault):
    text = "[red]x[/] \x1b[2J\x9b2J\x7f\r\n\u202e"
    shop.ref(Pad, text).ask(Write({text: text}), correlation_id=text)
    shop.ref(Pad, text).tell(Print(text), correlation_id=text)
    shop.start(purchase, Order(text), id=text, correlation_id=text).result(10)
    shop.drain(10)
    (letter,) = sagacity.json("dlq", "list")
    assert letter["payload"] == {"text": text}
    for command in [
        ["events"],
        ["trace", text],
        ["dlq", "list"],
        ["dlq", "show", letter["id"]],
        ["dlq", "discard", "--all", "--dry-run"],
        ["runs", "list"],
        ["runs", "show", text],
        ["replay", "--domain=pad", f"--root={text}"],
        ["replay", "--domain=pad", f"--root={text}", "--app=tests.inspection.shop:COMPONENTS"],
    ]:
        for output in ("table", "json"):
            printed = sagacity(*command, "--output", output, NO_COLOR="1").output_bytes.decode()
            assert "[red]x[/]" in printed, command
            assert printed.replace("\n", "").isprintable(), command
            assert "\n\\u202e" not in printed or "show" in command, command


def test_a_listing_holds_only_a_page_of_events_at_a_time(sqlite_store, monkeypatch):
    monkeypatch.setattr("sagacity.client.events._PAGE", 20)
    monkeypatch.setattr("sagacity.cli.printing._MEASURED_ROWS", 20)
    with Runtime([Pad], store=sqlite_store) as runtime, open(os.devnull, "w") as nowhere:
        pad = runtime.ref(Pad, "p")
        for asked in [pad.ask(Write("x" * 4000), block=False) for _ in range(1000)]:
            asked.get()
        monkeypatch.setattr(sys, "stdout", nowhere)
        table = event_table()
        tracemalloc.start()
        try:
            show_events(Inspector(runtime).tail().past(), Format.TABLE, table)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert table.count == 1000
    assert peak < 1000 * 4000 / 3


@on_sqlite
def test_a_closed_pipe_ends_a_listing_quietly_and_nothing_heavy_is_imported(shop, store):
    shop.ref(Account, "alice").ask(Deposit(Decimal(1)))
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-X", "importtime", "-m", "sagacity", "events", "--store", store]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, cwd=ROOT)
    os.close(writer)
    lines = result.stderr.splitlines()
    assert all(line.startswith("import time:") for line in lines), result.stderr
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "sagacity.inspection" in imported
    assert not imported & {"rich", "psycopg", "fastapi", "pokerkit", "opentelemetry"}
