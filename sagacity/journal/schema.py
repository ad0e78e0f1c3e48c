"""The store's tables, as SQL templates that SQLite and PostgreSQL fill with their own types."""

from sagacity.errors import StoreUnavailable

FORMAT_VERSION = 3

HAS_ENDED = "status IN ('completed', 'failed')"
"""Matches a run that completed, or that failed and was wholly undone. The partial index
`statuses_by_end` has the same condition."""
IS_OVER = "status || '' IN ('completed', 'failed', 'compensation_failed')"
"""Matches a run that has ended in any way, as the partial index `statuses_when_over` does. The
`|| ''` keeps the planner from reading all such runs through `statuses_by_status` instead."""

COMMAND_COLUMNS = (
    "command_type {text}, command {blob}, command_events BIGINT, command_cause {text}, "
    "command_issuer {text}, command_checksum BIGINT"
)
"""The columns of `stored_events` that hold a command with its first event. See `outcomes.py`."""

SINCE_FORMAT_2 = """
CREATE UNIQUE INDEX events_by_command ON stored_events (causation_id, key, component)
    WHERE command_type IS NOT NULL AND causation_id <> correlation_id;
CREATE TABLE shapes (
    component {text} NOT NULL, name {text} NOT NULL, id BIGINT NOT NULL, version BIGINT NOT NULL,
    place BIGINT NOT NULL, description {text} NOT NULL, defaults {blob} NOT NULL,
    PRIMARY KEY (component, name, id)
);
CREATE TABLE revisions (
    component {text} NOT NULL, digest {text} NOT NULL, place BIGINT NOT NULL, beat BIGINT NOT NULL,
    PRIMARY KEY (component, digest)
);
CREATE TABLE permits (
    component {text} NOT NULL, key {text} NOT NULL, job_component {text} NOT NULL,
    job_key {text} NOT NULL, part INTEGER NOT NULL, state {text} NOT NULL, place BIGINT NOT NULL,
    since BIGINT NOT NULL, PRIMARY KEY (component, key, job_component, job_key)
);
CREATE TABLE clocks (
    part INTEGER PRIMARY KEY, back BIGINT NOT NULL, forward BIGINT NOT NULL, newest BIGINT NOT NULL
);
CREATE TABLE marks (
    component {text} NOT NULL, slot BIGINT NOT NULL, generation BIGINT NOT NULL,
    commits BIGINT NOT NULL, PRIMARY KEY (component, slot)
);
CREATE INDEX letters_by_group ON letters (group_id, id);
CREATE INDEX letters_by_root ON letters (root, domain);
CREATE INDEX pauses ON timers (component) WHERE is_pause = 1;
CREATE TABLE editions (
    key {text} NOT NULL, component {text} NOT NULL, edition INTEGER NOT NULL, status {text},
    PRIMARY KEY (key, component)
){clustered};
CREATE INDEX statuses_by_end ON statuses (component, since, key)
    WHERE status IN ('completed', 'failed');
"""
# The indexes of `queued_runs` and `permits` cannot serve a look-up by key. PostgreSQL might else
# prefer them to the primary key, and read a whole queue for each row.
SINCE_FORMAT_3 = """
CREATE TABLE projectors (component {text} PRIMARY KEY, unhandled {text} NOT NULL, missed {text});
CREATE TABLE leases (
    holder {text} PRIMARY KEY, part INTEGER NOT NULL, due BIGINT NOT NULL, term BIGINT NOT NULL,
    is_overdue INTEGER NOT NULL
){clustered};
CREATE TABLE holds (
    holder {text} NOT NULL, component {text} NOT NULL, key {text} NOT NULL, ticket BIGINT NOT NULL,
    part INTEGER NOT NULL, attempts BIGINT NOT NULL, limit_name {text}, limit_key {text},
    shift BIGINT NOT NULL, stopped {text}, beating {text},
    PRIMARY KEY (holder, component, key, ticket)
){clustered};
CREATE TABLE items (
    component {text} NOT NULL, key {text} NOT NULL, position BIGINT NOT NULL,
    ticket BIGINT NOT NULL, step {text} NOT NULL, attempt BIGINT NOT NULL, value {blob} NOT NULL,
    PRIMARY KEY (component, key, position)
);
CREATE TABLE item_heads (
    component {text} NOT NULL, key {text} NOT NULL, part INTEGER NOT NULL, version BIGINT NOT NULL,
    position BIGINT NOT NULL, PRIMARY KEY (component, key)
){clustered};
CREATE INDEX item_heads_by_version ON item_heads (part, version);
CREATE TABLE queued_runs (
    component {text} NOT NULL, key {text} NOT NULL, queue {text} NOT NULL, part INTEGER NOT NULL,
    place BIGINT NOT NULL, attempts BIGINT NOT NULL, note {text}, revision BIGINT NOT NULL,
    PRIMARY KEY (key, component, queue)
);
CREATE INDEX queued_runs_by_place ON queued_runs (component, queue, place) WHERE attempts > 0;
CREATE INDEX permits_in_order ON permits (state, component, key, place);
CREATE INDEX starts_by_age ON permits (component, part, since) WHERE state = 'spent';
CREATE INDEX imported_events ON stored_events (position, at) WHERE hops = -1;
ALTER TABLE letters ADD site {text};
ALTER TABLE editions ADD first_sequence BIGINT NOT NULL DEFAULT 0;
ALTER TABLE statuses ADD started BIGINT NOT NULL DEFAULT 0;
ALTER TABLE statuses ADD is_cancelled INTEGER NOT NULL DEFAULT 0;
ALTER TABLE statuses ADD metadata {text};
CREATE INDEX statuses_by_start ON statuses (started, key, component);
CREATE INDEX statuses_cancelled ON statuses (started, key, component) WHERE is_cancelled = 1;
CREATE INDEX statuses_when_over ON statuses (since, key, component)
    WHERE status || '' IN ('completed', 'failed', 'compensation_failed');
CREATE TABLE past_replies (
    component {text} NOT NULL, key {text} NOT NULL, id {text} NOT NULL, reply {blob} NOT NULL,
    PRIMARY KEY (component, key, id)
);
CREATE TABLE links (
    origin {text} NOT NULL, id {text} NOT NULL, component {text} NOT NULL, key {text} NOT NULL,
    PRIMARY KEY (origin, id, component, key)
){clustered};
CREATE INDEX outcomes_by_stream ON outcomes (key, component);
CREATE TABLE run_labels (
    label {blob} NOT NULL, started BIGINT NOT NULL, key {text} NOT NULL, component {text} NOT NULL,
    PRIMARY KEY (label, started, key, component)
){clustered};
"""
TABLES = (
    """
CREATE TABLE partition_heads (
    part INTEGER PRIMARY KEY, version BIGINT NOT NULL, position BIGINT NOT NULL
);
CREATE TABLE components (
    name {text} PRIMARY KEY, stored_name {text} NOT NULL, kind {text} NOT NULL,
    current INTEGER NOT NULL
);
CREATE TABLE stored_events (
    position {position}, part INTEGER NOT NULL, component {text} NOT NULL, key {text} NOT NULL,
    sequence BIGINT, type {text} NOT NULL, payload {blob} NOT NULL,
    correlation_id {text} NOT NULL, causation_id {text} NOT NULL, at BIGINT NOT NULL,
    hops INTEGER NOT NULL, trace {text}, checksum BIGINT, metadata {text}, """
    + COMMAND_COLUMNS
    + """
);
CREATE UNIQUE INDEX events_by_stream ON stored_events (key, component, sequence);
CREATE INDEX events_by_correlation ON stored_events (correlation_id{then_position});
CREATE TABLE outcomes (
    id {text} NOT NULL, component {text} NOT NULL, key {text} NOT NULL, type {text} NOT NULL,
    payload {blob} NOT NULL, correlation_id {text} NOT NULL, cause {text}, at BIGINT NOT NULL,
    status {text} NOT NULL, first_sequence BIGINT NOT NULL, next_sequence BIGINT NOT NULL,
    issuer {text}, code {text}, reason {text}, refusal {text}, checksum BIGINT, metadata {text},
    PRIMARY KEY (id, component, key)
){clustered};
CREATE INDEX outcomes_by_correlation ON outcomes (correlation_id) WHERE correlation_id <> id;
CREATE TABLE inbox (
    id {serial}, part INTEGER NOT NULL, component {text} NOT NULL, key {text} NOT NULL,
    due BIGINT, owner {text}, hold {text}, note {text}, position BIGINT,
    discarded INTEGER NOT NULL DEFAULT 0, body {blob} NOT NULL,
    attempts BIGINT NOT NULL DEFAULT 0, first_failed BIGINT NOT NULL DEFAULT 0,
    starts BIGINT NOT NULL DEFAULT 0, deadline BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX inbox_by_lane ON inbox (component, key, id);
CREATE INDEX inbox_by_due ON inbox (component, part, due, id) WHERE due IS NOT NULL;
CREATE INDEX inbox_by_hold ON inbox (component, hold) WHERE hold IS NOT NULL;
CREATE TABLE timers (
    component {text} NOT NULL, key {text} NOT NULL, name {text} NOT NULL, part INTEGER NOT NULL,
    due BIGINT, id {text} NOT NULL, body {blob} NOT NULL, is_pause BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (component, key, name)
);
CREATE INDEX timers_by_due ON timers (component, part, due) WHERE due IS NOT NULL;
CREATE TABLE letters (
    id {text} PRIMARY KEY, part INTEGER NOT NULL, domain {text} NOT NULL, root {text} NOT NULL,
    component {text} NOT NULL, key {text} NOT NULL, message_id {text} NOT NULL,
    type {text} NOT NULL, correlation_id {text} NOT NULL, holds INTEGER NOT NULL,
    error {text} NOT NULL, traceback {text} NOT NULL, attempts INTEGER NOT NULL,
    first_failed BIGINT NOT NULL, last_failed BIGINT NOT NULL, body {blob} NOT NULL,
    group_id {text} NOT NULL DEFAULT ''
);
CREATE INDEX letters_by_message ON letters (message_id);
CREATE INDEX letters_by_domain ON letters (domain, id);
CREATE INDEX letters_by_correlation ON letters (correlation_id, id);
CREATE TABLE cursors (component {text} PRIMARY KEY, positions {text});
CREATE TABLE snapshots (
    component {text} NOT NULL, key {text} NOT NULL, next_sequence BIGINT NOT NULL,
    fingerprint {text} NOT NULL, state {blob} NOT NULL,
    PRIMARY KEY (component, key)
);
CREATE TABLE statuses (
    key {text} NOT NULL, component {text} NOT NULL, status {text} NOT NULL,
    awaits {text}, since BIGINT, PRIMARY KEY (key, component)
){clustered};
CREATE INDEX statuses_by_status ON statuses (status, key, component);
"""
    + SINCE_FORMAT_2
    + SINCE_FORMAT_3
)


def check_version(version: int, location: str) -> None:
    if version > FORMAT_VERSION:
        raise StoreUnavailable(
            f"store {location} has format {version}, from a newer Sagacity; this one reads "
            f"format {FORMAT_VERSION}. Upgrade Sagacity"
        )
