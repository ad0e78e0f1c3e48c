"""Four clerks make postings among a few accounts, with other messages, while they are killed.

SAGACITY_GROUP_KILLS sets the number of kills on each store.
"""

import itertools
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial

import pytest

from sagacity import Config, Rejected, Runtime
from sagacity.domains.bank import COMPONENTS, Account, Deposit, OpenAccount, SendMoney, Withdraw
from tests.forks import FORKS
from tests.logbook import PATIENCE, eventually

KILLS = int(os.environ.get("SAGACITY_GROUP_KILLS", "8"))
ACCOUNTS = ["ann", "bob", "cy", "di", "ed"]
OPENING = Decimal(200)
IN_FLIGHT = [1, 1, 3, 12]
"""For each clerk. A lone posting takes the short path, and many at once share batches."""
EVENTS = {
    "posting": ["Deposited", "Withdrawn"],
    "split": ["Deposited", "Deposited", "Withdrawn", "Withdrawn"],
    "ask": ["Deposited"],
    "tell": ["Deposited"],
    "saga": ["Deposited", "MoneySent"],
}
"""The types of the events that each kind of order records, sorted."""


def order(id):
    """The kind and the commands of the order that has this id, which are the same at each call."""
    chance = random.Random(id)
    kind = chance.choices([*EVENTS], weights=[5, 2, 1, 1, 1])[0]
    (source, to, third), amount = chance.sample(ACCOUNTS, 3), Decimal(chance.randint(1, 60))
    commands = [(source, Withdraw(amount)), (to, Deposit(amount))]
    if kind == "split":
        commands += [(source, Withdraw(amount)), (third, Deposit(amount))]
    elif kind == "saga":
        commands = [(source, SendMoney(to, amount))]
    elif kind != "posting":
        commands = [(to, Deposit(Decimal("0.01")))]
    chance.shuffle(commands)
    return kind, commands


def send(runtime, id, block):
    kind, commands = order(id)
    pairs = [(runtime.ref(Account, root), command) for root, command in commands]
    options = {"command_id": id, "correlation_id": f"order {id}", "block": block}
    if len(pairs) > 1:
        return runtime.ask_all(pairs, **options)
    ((ref, command),) = pairs
    return (ref.tell if kind == "tell" else ref.ask)(command, **options)


def read_log(path):
    """The ids that a clerk has sent, in order, and the answers that it got for each."""
    answers = {}
    for line in path.read_text().splitlines():
        id, *answer = line.split()
        answers.setdefault(id, []).extend(answer)
    return answers


def clerk(store, folder, number):
    """Send orders until told to stop, after resending those that an earlier life left in doubt.

    The last few orders are resent even if they were answered, and must get the same answers.
    """
    earlier = read_log(path := folder / f"clerk-{number}")
    again = [id for n, id in enumerate(earlier) if not earlier[id] or n >= len(earlier) - 3]
    fresh = (f"{number}-{count}" for count in itertools.count(len(earlier)))
    log, window = os.open(path, os.O_WRONLY | os.O_APPEND), threading.Semaphore(IN_FLIGHT[number])

    def report(id, get):
        try:
            answer = get()
            receipts = answer if isinstance(answer, list) else filter(None, [answer])
            outcome = ",".join(str(each.position) for each in receipts) or "stored"
        except Rejected:
            outcome = "refused"
        except Exception as error:
            outcome = type(error).__name__
        os.write(log, f"{id} {outcome}\n".encode())
        window.release()

    def goes_on(_):
        return not (folder / "stop").exists()

    with Runtime(COMPONENTS, store=store, config=Config(snapshot_every=20)) as runtime:
        for id in itertools.chain(again, itertools.takewhile(goes_on, fresh)):
            assert window.acquire(timeout=PATIENCE)
            os.write(log, f"{id}\n".encode())
            if IN_FLIGHT[number] == 1:
                report(id, partial(send, runtime, id, block=True))
            else:
                answer = send(runtime, id, block=False)
                answer.when_done(partial(report, id, answer.get))
        for _ in range(IN_FLIGHT[number]):
            assert window.acquire(timeout=PATIENCE)


def torment(store, folder):
    """Run the clerks and kill them in turn. Return how many groups the kills left in doubt."""
    chance, in_doubt = random.Random(31), 0
    logs = [folder / f"clerk-{number}" for number in range(4)]

    def start(number):
        logs[number].touch()
        (process := FORKS.Process(target=clerk, args=(store, folder, number))).start()
        return process

    clerks = [start(number) for number in range(4)]
    try:
        for kill in range(KILLS):
            # Each clerk must get further before it is killed, which also shows that none is stuck.
            log = logs[number := kill % 4]
            goal = log.stat().st_size + chance.randrange(300, 900)
            eventually(lambda log=log, goal=goal: log.stat().st_size > goal)
            time.sleep(chance.random() / 200)
            clerks[number].kill()
            clerks[number].join()
            assert clerks[number].exitcode == -signal.SIGKILL
            unanswered = [id for id, answers in read_log(log).items() if not answers]
            in_doubt += sum(len(order(id)[1]) > 1 for id in unanswered)
            clerks[number] = start(number)
        (folder / "stop").touch()
        for each in clerks:
            each.join(PATIENCE)
        assert [each.exitcode for each in clerks] == [0] * 4
    finally:
        for each in clerks:
            each.kill()
    return in_doubt


def is_group(event):
    id = event.correlation_id.removeprefix("order ")
    return id != event.correlation_id and len(order(id)[1]) > 1


def follow(runtime):
    """Follow the journal. At a group's first event, all of its events must be in the store."""
    positions, groups = [], set()
    for event in runtime.events(follow=True):
        if event.correlation_id == "end":
            return positions
        positions.append(event.position)
        if is_group(event) and event.correlation_id not in groups:
            groups.add(event.correlation_id)
            with runtime._reader.reports() as reports:
                count = reports.count_correlated(event.correlation_id)
            assert count == len(order(event.correlation_id.removeprefix("order "))[1])


def read_on(runtime, is_over):
    """Read the journal's new events again and again. No reading may end inside a group."""
    after = readings = 0
    while not is_over.wait(0.002):
        events = [*runtime.events(after=after)]
        for id, count in Counter(each.correlation_id for each in events if is_group(each)).items():
            assert count == len(order(id.removeprefix("order "))[1]), f"part of {id}"
        after, readings = events[-1].position if events else after, readings + bool(events)
    return readings


def read_snapshots(runtime, is_over):
    """In any snapshot, each group has as many withdrawals as deposits, in its separate streams."""
    query, readings = "SELECT correlation_id, type FROM stored_events WHERE key = $1", 0
    while not is_over.is_set():
        began, surplus, groups = time.monotonic(), Counter(), set()
        with runtime._store.snapshot() as session:
            for root in ACCOUNTS:
                for id, type in session.sql.fetch(tuple[str, str], query, [root]):
                    surplus[id] += {"Withdrawn": -1, "Deposited": 1}.get(type, 0)
                    groups.update([id] if type == "Withdrawn" else [])
        for id in (id for id, count in surplus.items() if count):
            assert id not in groups, f"part of {id}"
            assert len(order(id.removeprefix("order "))[1]) == 1, f"part of {id}"
        readings += 1
        is_over.wait(5 * (time.monotonic() - began))
    return readings


@pytest.mark.lone_only
@pytest.mark.timeout(120 + 2 * KILLS)
def test_no_posting_is_partial_doubled_or_lost_and_no_reader_finds_half_of_one(store, tmp_path):
    is_over = threading.Event()
    with (
        ThreadPoolExecutor(3) as pool,
        Runtime(COMPONENTS, store=store, background=False) as reader,
    ):
        reader.ask_all(
            [(reader.ref(Account, root), OpenAccount(root, OPENING)) for root in ACCOUNTS]
        )
        following = pool.submit(follow, reader)
        readers = [pool.submit(each, reader, is_over) for each in (read_on, read_snapshots)]
        try:
            in_doubt = torment(store, tmp_path)
        finally:
            is_over.set()
        readings = [each.result() for each in readers]
        with Runtime(COMPONENTS, store=store) as runtime:
            runtime.drain(PATIENCE)
            assert runtime.dead_letters.list() == []
            journal = [*runtime.events()]
            balances = {root: runtime.ref(Account, root).state().balance for root in ACCOUNTS}
            runtime.ref(Account, "end").ask(OpenAccount("end"), correlation_id="end")
        assert following.result(PATIENCE) == [event.position for event in journal]

    events = defaultdict(list)
    for event in journal[len(ACCOUNTS) :]:
        events[event.correlation_id.removeprefix("order ")].append(event)
    expected, counts = dict.fromkeys(ACCOUNTS, OPENING), Counter()
    for number in range(4):
        for id, answers in read_log(tmp_path / f"clerk-{number}").items():
            (kind, commands), recorded = order(id), events.pop(id, [])
            assert len(set(answers)) == 1, f"{id} got {answers}"
            counts["refused" if answers[0] == "refused" else kind] += 1
            if answers[0] == "refused":
                assert recorded == []
                continue
            assert sorted(event.type for event in recorded) == EVENTS[kind], f"{id} got {answers}"
            positions = ",".join(str(event.position) for event in recorded[: len(commands)])
            assert answers[0] == ("stored" if kind == "tell" else positions)
            for root, command in commands:
                expected[root] += command.amount if type(command) is Deposit else -command.amount
                if type(command) is SendMoney:
                    expected[command.to] += command.amount
    assert not events
    assert balances == expected
    assert min(balances.values()) >= 0
    assert counts.keys() >= EVENTS.keys()
    assert in_doubt, "no kill interrupted a group"
    assert all(readings)
    print(f"{KILLS} kills left {in_doubt} groups in doubt; {dict(counts)}; readings: {readings}")
