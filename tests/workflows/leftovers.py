"""Finds what attempts have left in a store."""

_ROWS = {
    "holds": "holds",
    "queued runs": "queued_runs",
    "permits": "permits WHERE state <> 'spent'",
    "mail for steps": "inbox WHERE component IN (SELECT stored_name FROM components "
    "WHERE kind = 'steps')",
}


def leftovers(runtime):
    """Count the rows that must be gone once every run has ended. Kinds with no row are left out."""
    with runtime._host.store.read() as session:
        counts = {
            kind: session.sql.fetch(int, f"SELECT count(*) FROM {rows}")[0]
            for kind, rows in _ROWS.items()
        }
    return {kind: count for kind, count in counts.items() if count}
