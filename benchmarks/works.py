"""What is compared. A side is a function, named so that only its own process imports it."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Side:
    name: str
    function: str
    options: dict[str, Any] = field(default_factory=dict)
    processes: int = 1
    """How many processes run it, in a sliced work."""


@dataclass(frozen=True)
class Work:
    key: str
    title: str
    count: int
    ours: list[Side]
    peers: list[Side] = field(default_factory=list)
    """Ratios are to the fastest of these."""
    others: list[Side] = field(default_factory=list)
    accounts: int = 1_000
    history: int = 0
    on_postgres: bool = False
    is_sliced: bool = False
    """Whether its sides take turns in slices of time. `count` is then the number of slices."""


def we(function: str, name: str = "Sagacity", **options: Any) -> Side:
    return Side(name, f"ours.{function}", options)


def they(function: str, how: str = "", **options: Any) -> Side:
    return Side(f"eventsourcing{how}", f"peer_eventsourcing.{function}", options)


def _dbos(*counts: int) -> list[Side]:
    names = {n: f"DBOS, {n} thread{'s' * (n > 1)}" for n in counts}
    return [Side(name, "peer_dbos.workflows", {"threads": n}) for n, name in names.items()]


def _by_threads(*counts: int, function: str = "deposits") -> list[Side]:
    return [they(function, f", {n} thread{'s' * (n > 1)}", threads=n) for n in counts]


def _requests(key: str, store: str, *, on_postgres: bool) -> list[Work]:
    """The works about one web request, on one kind of store."""

    def work(
        suffix: str, title: str, ours: list[Side], peers: list[Side], slices: int = 20
    ) -> Work:
        options = {"on_postgres": on_postgres, "is_sliced": True}
        return Work(f"{key}requests{suffix}", f"{title}, {store}", slices, ours, peers, **options)

    def way(function: str, name: str = "Sagacity", **options: Any) -> Side:
        return Side(name, f"requests.{function}", options)

    ways = [
        way("awaited", "awaited in an event loop"),
        way("blocking", "with timeout=", timeout=30),
        way("from_a_step", "from a step"),
        way("traced", "with metadata and tracing"),
        way("with_a_timer", "with a timer"),
        way("with_pydantic", "with a pydantic command"),
        way("with_records", "with a dict of 50 records"),
        *([way("behind_pgbouncer", "behind PgBouncer")] if on_postgres else []),
    ]
    peers = [they("requests"), they("requests", ", fast-forwarding", fast_forward=True)]
    ours, *theirs = (replace(side, processes=4) for side in (way("blocking"), *peers))
    plain, subscribed = way("blocking", "Sagacity, with none"), way("with_subscribers")
    return [
        work("", "Requests", [way("blocking")], peers[:1]),
        work("-4", "Requests from 4 processes", [ours], theirs),
        work("-subscribers", "Requests with a saga and a projector", [subscribed], [plain]),
        work("-ways", "Other ways to send one command", ways, [way("blocking")], slices=10),
        work(
            "-reads",
            "Reading a root that was just written",
            [way("reads_after_writes")],
            [they("reads_after_writes")],
        ),
    ]


def _postings(key: str, store: str, *, on_postgres: bool) -> list[Work]:
    """The works about groups and state handlers, on one kind of store."""
    options: dict[str, Any] = {"on_postgres": on_postgres, "is_sliced": True}
    short, long = (
        Side(f"Sagacity, after {count:,} events", "postings.state_handler", {"history": count})
        for count in (10, 10_000)
    )
    with_id = Side("Sagacity, with a random command id", "postings.postings", {"with_id": True})
    ours = [Side("Sagacity", "postings.postings"), with_id]
    title = f"Changes to a state handler, {store}"
    return [
        Work(f"{key}postings", f"Postings, {store}", 20, ours, [they("postings")], **options),
        Work(f"{key}states", title, 10, [long], [short], accounts=20, history=10_000, **options),
    ]


def _workflows(key: str, store: str, *, on_postgres: bool) -> list[Work]:
    """The works about runs of four steps, on one kind of store."""

    def work(
        suffix: str, title: str, ours: list[Side], peers: list[Side], slices: int = 10, **more: Any
    ) -> Work:
        options = {"on_postgres": on_postgres, "is_sliced": True, **more}
        return Work(f"{key}workflow{suffix}", f"{title}, {store}", slices, ours, peers, **options)

    def way(name: str, kind: str = "plain", **options: Any) -> Side:
        return Side(name, "workflows.runs", {"kind": kind, **options})

    plain, limited = way("Sagacity"), way("Sagacity, under a limit", "limited")
    ways = [
        way("with async steps", "async"),
        way("with pydantic values", "pydantic"),
        way("with run.ask for each step", "asks"),
        way("with the steps in a gather", "gather"),
        way("with a child run for each step", "children"),
        way("as a list of steps", "list"),
        replace(way("in 2 processes"), processes=2),
    ]
    lone = way("Sagacity", in_flight=False)
    return [
        work("s", "Workflows in flight", [plain, limited], _dbos(1, 4)),
        work("", "Workflows one at a time", [lone], _dbos(1), accounts=100),
        work("s-ways", "Other workflows in flight", ways, [plain], slices=3),
    ]


WORKS = [
    *_requests("", "SQLite", on_postgres=False),
    *_requests("postgres-", "PostgreSQL", on_postgres=True),
    *_postings("", "SQLite", on_postgres=False),
    *_postings("postgres-", "PostgreSQL", on_postgres=True),
    *_workflows("", "SQLite", on_postgres=False),
    *_workflows("postgres-", "PostgreSQL", on_postgres=True),
    Work(
        "deposits",
        "Deposits, 1,000 in flight",
        30_000,
        [we("deposits")],
        [they("deposits")],
        [Side("bare SQLite", "floor.deposits")],
    ),
    Work("orders", "Orders, 1,000 in flight", 15_000, [we("orders")], [they("orders")]),
    Work(
        "history",
        "Deposits on 1M events, 100,000 accounts",
        20_000,
        [we("deposits_on_history")],
        [they("deposits_on_history")],
        accounts=100_000,
        history=1_000_000,
    ),
    Work(
        "caller",
        "One blocking caller",
        10_000,
        [
            we("deposits_in_threads", "Sagacity, one worker thread", threads=1),
            we("deposits_on_main_thread", "Sagacity, the main thread"),
        ],
        [they("deposits")],
        [Side("bare SQLite, a commit each", "floor.deposits", {"batch": 1})],
    ),
    Work(
        "concurrent",
        "Concurrent callers",
        10_000,
        [
            we("deposits_in_threads", "Sagacity, 16 threads", threads=16),
            we("deposits_in_tasks", "Sagacity, 64 asyncio tasks", tasks=64),
        ],
        _by_threads(1, 4, 16),
        [Side("bare SQLite, batches of 16", "floor.deposits", {"batch": 16})],
    ),
    Work(
        "transfers",
        "Transfers through a saga",
        8_000,
        [we("transfers")],
        [
            they("transfers", ", saga application", direct=False),
            they("transfers", ", accounts follow themselves", direct=True),
        ],
    ),
    Work("replay", "Replay of 100,000 events", 100_000, [we("replay")], [they("replay")]),
    Work(
        "costs",
        "Deposits in flight, under other conditions",
        20_000,
        [
            we("deposits", "with a busy thread in the host", busy=True),
            we("deposits_with_given_ids", "with random command ids"),
            we("deposits_logged", "with JSON logs at info"),
            we("deposits_traced", "with every command traced"),
        ],
        [we("deposits", "Sagacity, default")],
    ),
    Work("hot", "Deposits in flight, one account", 30_000, [we("deposits")], accounts=1),
    Work("poker", "Generated poker hands", 500, [Side("Sagacity", "poker.hands")]),
    Work(
        "postgres",
        "Deposits in flight, PostgreSQL",
        10_000,
        [we("deposits")],
        _by_threads(1, 4),
        on_postgres=True,
    ),
    Work(
        "postgres-orders",
        "Orders in flight, PostgreSQL",
        6_000,
        [we("orders")],
        _by_threads(1, 4, function="orders"),
        on_postgres=True,
    ),
    Work(
        "subscribers",
        "One blocking caller, PostgreSQL",
        1_000,
        [we("deposits_with_subscribers", f"with {n} subscribers", subscribers=n) for n in (5, 50)],
        [we("deposits_with_subscribers", "Sagacity, with none", subscribers=0)],
        on_postgres=True,
    ),
    Work(
        "processes",
        "Handlers of 1 ms, PostgreSQL",
        6_000,
        [we("computing", "Sagacity, two processes", processes=2)],
        [we("computing", "Sagacity, one process", processes=1)],
        on_postgres=True,
    ),
]
