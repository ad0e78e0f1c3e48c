"""Three clerks work on one store, with fsync on, while they are killed.

They are also frozen and cut off from the store until their leases are taken over, and some of their
commits succeed but report an error.

`make proof-kills` makes it 1,000 kills on each store. Their links to PostgreSQL then fail too.
"""

import os
import random
import signal
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from sagacity.domains.bank import Account, OpenAccount
from tests.forks import FORKS
from tests.logbook import eventually
from tests.postgres_server import PostgresServer
from tests.proofs import checker, market
from tests.proofs.network import Link

KILLS = int(os.environ.get("SAGACITY_KILLS", "6"))
IS_LONG = "SAGACITY_KILLS" in os.environ


@pytest.fixture(params=["sqlite", "postgres"] if IS_LONG else ["sqlite"])
def site(request, tmp_path):
    """The store's location, and for each clerk the location to use and its network link, if any."""
    if request.param == "sqlite":
        yield (store := str(tmp_path / "store.db")), [(store, None)] * 3
        return
    with ExitStack() as stack:
        links = [stack.enter_context(Link(number)) for number in range(3)]
        addresses = ",".join(link.server for link in links)
        server = stack.enter_context(PostgresServer(fsync=True, listen_addresses=addresses))
        with open(server.folder / "data" / "pg_hba.conf", "a") as rules:
            rules.write("host all all 198.18.0.0/22 trust\n")
        server.restart()
        url = "postgresql://postgres@{}/postgres?schema=market&lease=1&timeout=2"
        yield server.store(schema="market"), [(url.format(link.server), link) for link in links]


def freeze_one_and_cut_off_another(folder, clerks, chance):
    """Stop one clerk, and fail another's commits, for longer than it takes to lose a lease."""
    frozen, cut_off = chance.sample(range(3), 2)
    pids = {str(each.pid) for each in clerks}
    eventually(lambda: pids <= set((folder / "opened").read_text().split()))
    time.sleep(chance.uniform(0.05, 0.2))
    (outage := folder / f"outage-{'abc'[cut_off]}").touch()
    os.kill(clerks[frozen].pid, signal.SIGSTOP)
    time.sleep(2.5 * market.CLAIM_TIME)
    os.kill(clerks[frozen].pid, signal.SIGCONT)
    outage.unlink()
    # A step that was frozen may now take effect after its compensation. If its clerk were killed
    # before it had reported that, nothing could undo the effect.
    answers = folder / f"answers-{'abc'[frozen]}"
    before = len(checker.lines(answers))
    eventually(lambda: len(checker.lines(answers)) > before + market.IN_FLIGHT)


def torment(folder, routes):
    """Kill the clerks repeatedly, and disturb them in other ways. Count those other faults."""
    chance, broken, faults = random.Random(23), {}, Counter()

    def start(number):
        store, link = routes[number]
        arguments = store, folder, "abc"[number], link and link.namespace
        (process := FORKS.Process(target=market.clerk, args=arguments)).start()
        return process

    clerks = [start(number) for number in range(3)]
    try:
        for kill in range(KILLS):
            time.sleep(chance.uniform(0.05, 0.45))
            link = routes[number := chance.randrange(3)][1]
            # Usually wait until the clerk has opened its runtime. Otherwise it may die while
            # opening.
            if link not in broken and chance.random() < 0.9:
                pid = str(clerks[number].pid)
                eventually(lambda pid=pid: pid in (folder / "opened").read_text().split())
            clerks[number].kill()
            clerks[number].join()
            assert clerks[number].exitcode == -signal.SIGKILL
            clerks[number] = start(number)
            for link in [link for link, until in broken.items() if until <= kill]:
                link.mend()
                del broken[link]
            if kill % 25 == 2 and not broken:
                freeze_one_and_cut_off_another(folder, clerks, chance)
                faults["freezes and outages"] += 1
            if (link := chance.choice(routes)[1]) and not broken and chance.random() < 0.2:
                chance.choice([link.cut, link.delay])()
                broken[link] = kill + chance.randint(1, 12)
                faults["faults of links"] += 1
        for link in broken:
            link.mend()
        (folder / "stop").touch()
        for each in clerks:
            each.join()
        assert [each.exitcode for each in clerks] == [0] * 3
    finally:
        for each in clerks:
            each.kill()
    return faults


@pytest.mark.timeout(120 + 2 * KILLS)
def test_all_that_was_acknowledged_takes_effect_once(site, tmp_path):
    (store, routes), engine = site, market.database_of(tmp_path)
    for name in ("opened", "doubts", "answers-a", "answers-b", "answers-c"):
        (tmp_path / name).touch()
    with closing(sqlite3.connect(tmp_path / "application.db")) as database:
        database.executescript(f"PRAGMA journal_mode = WAL; {market.TABLES}")
    market.Database(engine).create_tables()
    with market.open_runtime(store, tmp_path, engine, background=False) as runtime:
        for root in market.ACCOUNTS:
            opening = OpenAccount(root, market.OPENING)
            runtime.ref(Account, root).ask(opening, correlation_id="opening")

    faults = torment(tmp_path, routes)
    faults["doubtful commits"] = len(checker.lines(tmp_path / "doubts"))

    letters = Counter()
    with market.open_runtime(store, tmp_path, engine) as runtime:

        def has_settled():
            runtime.drain()
            for letter in runtime.dead_letters.list():
                is_unread = letter.event_type == "RunMessage" and "without reading" in letter.error
                letters[letter.event_type, "unread" if is_unread else letter.error] += 1
                (runtime.dead_letters.discard if is_unread else runtime.dead_letters.replay)(
                    letter.id
                )
            status = runtime.status()
            busy = [each.backlog + each.lag for each in status.components.values()]
            is_open = status.waiting.keys() & checker.STEPS or status.components["reviews"].timers
            return not (any(busy) or is_open or status.dead_letters)

        eventually(has_settled)
    engine.dispose()
    ends = checker.check(store, tmp_path)

    assert ends["purchase completed"]
    once = next(line for line in checker.lines(tmp_path / "outside") if "charge-once" in line)
    market.note(tmp_path / "outside", "do", *once[1:])
    # The checker must notice the planted double charge.
    with pytest.raises(AssertionError, match="charge-once"):
        checker.check(store, tmp_path)
    print(f"{KILLS} kills and {dict(faults)}: {dict(ends)}; letters: {dict(letters)}")
