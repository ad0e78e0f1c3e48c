"""Writing rows straight into a store, for tests that are below the runtime."""

from itertools import count

from sagacity.journal.records import Changes, EventRow, InboxRow, TimerRow


def key_in(store, part, component="log"):
    """Return a key that belongs to the partition `part`."""
    return next(key for n in count() if store.partition(component, key := f"k{n}") == part)


def events(store, key, *sequences, component="log", payload=b"\x01"):
    changes, part = Changes(), store.partition(component, key)
    for sequence in sequences:
        changes.events.append(
            EventRow(0, part, component, key, sequence, "Written", payload, "c", "m", 0, 0, None)
        )
    return changes


def append(store, key, *sequences, component="log", payload=b"\x01"):
    """Commit events to one stream, and return the position of the first."""
    with store.transaction([store.partition(component, key)]) as tx:
        tx.write(changes := events(store, key, *sequences, component=component, payload=payload))
    return changes.events[0].position


def write(store, **rows):
    with store.transaction() as tx:
        tx.write(Changes(**rows))


def queued(store, key, body=b"m", due=0):
    return InboxRow(0, store.partition("log", key), "log", key, None, body, due)


def timer(store, key, name, due, body=b"t"):
    row = TimerRow("log", key, name, store.partition("log", key), due, f"{name}{due}", body)
    return {("log", key, name): row}


def follow(store, cursor=None, limit=100):
    """Return the events past a cursor, and the cursor after them."""
    found, cursor = [], cursor or [0] * store.partitions
    with store.read() as session:
        heads = session.heads().positions
        while any(seen < head for seen, head in zip(cursor, heads, strict=True)):
            page, cursor = session.feed(cursor, heads, ["log"], limit)
            assert len(page) <= limit
            found += page
    return found, cursor
