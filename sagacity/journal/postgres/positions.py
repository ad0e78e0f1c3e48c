"""How a PostgreSQL transaction takes positions for its events, and shows readers that it has.

Positions come from a sequence, so a lower one can commit after a higher one. A reader that must
miss no event waits for the transactions that hold the advisory locks below: see
`PostgresSession.horizon`.
"""

LOCK_SPACE = int.from_bytes(b"Saga")
APPENDING = LOCK_SPACE + 2
"""An advisory lock that a transaction holds, shared, from before it takes positions to its end."""

_STORE = "'positions'::regclass::oid::integer"
BEGIN_APPENDING = f"pg_advisory_xact_lock_shared({APPENDING}, {_STORE})"

# A batch may stay open for a while. So it also holds a lock that names its first position, and a
# reader of lower positions need not wait for it.
RESERVE = f"""
CREATE FUNCTION reserve_positions(count BIGINT) RETURNS BIGINT[] LANGUAGE plpgsql AS $$
DECLARE taken BIGINT[];
BEGIN
    PERFORM {BEGIN_APPENDING};
    taken := ARRAY(SELECT nextval('positions') FROM generate_series(1, count));
    PERFORM pg_advisory_xact_lock_shared({_STORE}, (taken[1] % {2**31})::integer);
    RETURN taken;
END $$
"""
