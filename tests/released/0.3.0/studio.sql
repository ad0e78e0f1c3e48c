CREATE TYPE event_row AS (
	"position" bigint,
	part bigint,
	component text,
	key text,
	sequence bigint,
	type text,
	payload bytea,
	correlation_id text,
	causation_id text,
	at bigint,
	hops bigint,
	trace text,
	checksum bigint,
	metadata text,
	command_type text,
	command bytea,
	command_events bigint,
	command_cause text,
	command_issuer text,
	command_checksum bigint
);
CREATE TYPE guard_row AS (
	component text,
	key text,
	sequence bigint,
	edition bigint,
	id text,
	now bigint,
	part bigint
);
CREATE TYPE message_row AS (
	id bigint,
	part bigint,
	component text,
	key text,
	"position" bigint,
	body bytea,
	due bigint,
	owner text,
	hold text,
	note text,
	discarded bigint,
	attempts bigint,
	first_failed bigint,
	starts bigint,
	deadline bigint
);
CREATE TYPE outcome_row AS (
	id text,
	component text,
	key text,
	type text,
	payload bytea,
	correlation_id text,
	cause text,
	at bigint,
	status text,
	first_sequence bigint,
	next_sequence bigint,
	issuer text,
	code text,
	reason text,
	refusal text,
	checksum bigint,
	metadata text
);
CREATE TYPE timer_row AS (
	component text,
	key text,
	name text,
	part bigint,
	due bigint,
	id text,
	body bytea,
	is_pause bigint
);
CREATE FUNCTION guarded_append(writer_ bigint, format_ bigint, guards_ guard_row[], events_ event_row[], outcomes_ outcome_row[], timers_ timer_row[], messages_ message_row[]) RETURNS bytea
    LANGUAGE plpgsql
    AS $$
DECLARE
    answer BYTEA := decode('01', 'hex'); parts BIGINT[]; taken BIGINT; n INTEGER := 0; unused TEXT;
    g guard_row; event_ event_row; outcome_ outcome_row; timer_ timer_row; message_ message_row;
BEGIN
    FOREACH g IN ARRAY guards_ LOOP
        parts := parts || g.part;
    END LOOP;
    PERFORM FROM partition_heads WHERE part = ANY (parts) ORDER BY part FOR UPDATE;
    FOREACH g IN ARRAY guards_ LOOP
        IF ((SELECT version FROM sagacity_format) = format_ AND (g.sequence = -1 OR coalesce((SELECT t.sequence FROM stored_events t WHERE t.component = g.component AND t.key = g.key AND t.sequence >= 0 ORDER BY t.sequence DESC LIMIT 1), -1) + 1 = g.sequence AND coalesce((SELECT t.edition FROM editions t WHERE t.key = g.key AND t.component = g.component), 0) = g.edition AND NOT EXISTS (SELECT 1 FROM inbox t WHERE t.component = g.component AND t.key = g.key)) AND NOT EXISTS (SELECT 1 FROM timers t WHERE t.component = g.component AND t.key = g.key AND t.due + 0 <= g.now) AND NOT EXISTS (SELECT 1 FROM outcomes t WHERE t.id = g.id AND t.component = g.component AND t.key = g.key) AND NOT EXISTS (SELECT 1 FROM letters t WHERE t.message_id = g.id AND t.key || '' = g.key AND t.component || '' = g.component) AND NOT EXISTS (SELECT 1 FROM stored_events t WHERE t.causation_id = g.id AND t.component = g.component AND t.key = g.key AND t.command_type IS NOT NULL AND t.causation_id <> t.correlation_id))
            IS NOT TRUE
        THEN
            PERFORM set_config('synchronous_commit', 'off', true);
            RETURN decode('00', 'hex') || int4send(n)
                || stream_news(g.component, g.key, g.sequence, g.sequence + 1000);
        END IF;
        n := n + 1;
    END LOOP;
    unused := pg_advisory_xact_lock_shared(1398892387, 'positions'::regclass::oid::integer);
    FOREACH event_ IN ARRAY events_ LOOP
        UPDATE partition_heads SET version = version + 1, writer = writer_, position = nextval('positions') WHERE part = event_.part
            RETURNING position INTO taken;
        INSERT INTO stored_events (position, part, component, key, sequence, type, payload, correlation_id, causation_id, at, hops, trace, checksum, metadata, command_type, command, command_events, command_cause, command_issuer, command_checksum) VALUES (taken, event_.part, event_.component, event_.key, event_.sequence, event_.type, event_.payload, event_.correlation_id, event_.causation_id, event_.at, event_.hops, event_.trace, event_.checksum, event_.metadata, event_.command_type, event_.command, event_.command_events, event_.command_cause, event_.command_issuer, event_.command_checksum);
        answer := answer || int8send(taken);
        parts := array_remove(parts, event_.part);
    END LOOP;
    IF cardinality(parts) > 0 THEN
        UPDATE partition_heads SET version = version + 1, writer = writer_ WHERE part = ANY (parts);
    END IF;
    FOREACH outcome_ IN ARRAY outcomes_ LOOP
        INSERT INTO outcomes (id, component, key, type, payload, correlation_id, cause, at, status, first_sequence, next_sequence, issuer, code, reason, refusal, checksum, metadata) VALUES (outcome_.id, outcome_.component, outcome_.key, outcome_.type, outcome_.payload, outcome_.correlation_id, outcome_.cause, outcome_.at, outcome_.status, outcome_.first_sequence, outcome_.next_sequence, outcome_.issuer, outcome_.code, outcome_.reason, outcome_.refusal, outcome_.checksum, outcome_.metadata);
    END LOOP;
    FOREACH timer_ IN ARRAY timers_ LOOP
        DELETE FROM timers
            WHERE component = timer_.component AND key = timer_.key AND name = timer_.name;
        CONTINUE WHEN timer_.due IS NULL;
        INSERT INTO timers (component, key, name, part, due, id, body, is_pause) VALUES (timer_.component, timer_.key, timer_.name, timer_.part, timer_.due, timer_.id, timer_.body, timer_.is_pause);
    END LOOP;
    FOREACH message_ IN ARRAY messages_ LOOP
        INSERT INTO inbox (id, part, component, key, position, body, due, owner, hold, note, discarded, attempts, first_failed, starts, deadline) VALUES (DEFAULT, message_.part, message_.component, message_.key, message_.position, message_.body, message_.due, message_.owner, message_.hold, message_.note, message_.discarded, message_.attempts, message_.first_failed, message_.starts, message_.deadline);
    END LOOP;
    RETURN answer;
END $$;
CREATE FUNCTION guarded_append_event(writer_ bigint, format_ bigint, edition_ bigint, position_ bigint, part_ bigint, component_ text, key_ text, sequence_ bigint, type_ text, payload_ bytea, correlation_id_ text, causation_id_ text, at_ bigint, hops_ bigint, trace_ text, checksum_ bigint, metadata_ text, command_type_ text, command_ bytea, command_events_ bigint, command_cause_ text, command_issuer_ text, command_checksum_ bigint) RETURNS bytea
    LANGUAGE plpgsql
    AS $$
DECLARE unused TEXT := pg_advisory_xact_lock_shared(1398892387, 'positions'::regclass::oid::integer);
BEGIN
    WITH head AS (
        UPDATE partition_heads SET version = version + 1, writer = writer_, position = nextval('positions') WHERE part = part_
            AND version = (SELECT version FROM partition_heads WHERE part = part_)
            AND (SELECT version FROM sagacity_format) = format_ AND (sequence_ = -1 OR coalesce((SELECT t.sequence FROM stored_events t WHERE t.component = component_ AND t.key = key_ AND t.sequence >= 0 ORDER BY t.sequence DESC LIMIT 1), -1) + 1 = sequence_ AND coalesce((SELECT t.edition FROM editions t WHERE t.key = key_ AND t.component = component_), 0) = edition_ AND NOT EXISTS (SELECT 1 FROM inbox t WHERE t.component = component_ AND t.key = key_)) AND NOT EXISTS (SELECT 1 FROM timers t WHERE t.component = component_ AND t.key = key_ AND t.due + 0 <= at_) AND NOT EXISTS (SELECT 1 FROM outcomes t WHERE t.id = causation_id_ AND t.component = component_ AND t.key = key_) AND NOT EXISTS (SELECT 1 FROM letters t WHERE t.message_id = causation_id_ AND t.key || '' = key_ AND t.component || '' = component_) AND NOT EXISTS (SELECT 1 FROM stored_events t WHERE t.causation_id = causation_id_ AND t.component = component_ AND t.key = key_ AND t.command_type IS NOT NULL AND t.causation_id <> t.correlation_id)
        RETURNING position
    )
    INSERT INTO stored_events (position, part, component, key, sequence, type, payload, correlation_id, causation_id, at, hops, trace, checksum, metadata, command_type, command, command_events, command_cause, command_issuer, command_checksum) SELECT position, part_, component_, key_, sequence_, type_, payload_, correlation_id_, causation_id_, at_, hops_, trace_, checksum_, metadata_, command_type_, command_, command_events_, command_cause_, command_issuer_, command_checksum_ FROM head
    RETURNING position INTO position_;
    IF FOUND THEN
        RETURN decode('01', 'hex') || int8send(position_);
    END IF;
    RETURN guarded_append(
        writer_, format_, ARRAY[(component_, key_, sequence_, edition_, causation_id_, at_, part_)::guard_row],
        ARRAY[(0, part_, component_, key_, sequence_, type_, payload_, correlation_id_, causation_id_, at_, hops_, trace_, checksum_, metadata_, command_type_, command_, command_events_, command_cause_, command_issuer_, command_checksum_)::event_row], '{}', '{}', '{}'
    );
END $$;
CREATE FUNCTION reserve_positions(count bigint) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
DECLARE taken BIGINT[];
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1398892387, 'positions'::regclass::oid::integer);
    taken := ARRAY(SELECT nextval('positions') FROM generate_series(1, count));
    PERFORM pg_advisory_xact_lock_shared('positions'::regclass::oid::integer, (taken[1] % 2147483648)::integer);
    RETURN taken;
END $$;
CREATE FUNCTION stream_news(component_ text, key_ text, first_ bigint, stop_ bigint) RETURNS bytea
    LANGUAGE plpgsql
    AS $$
DECLARE news BYTEA;
BEGIN
    SELECT int8send(coalesce((SELECT t.edition FROM editions t WHERE t.key = key_ AND t.component = component_), 0))
        || coalesce(int8send(sum(checksum)::bigint) || textsend(string_agg(type, ','))
            || decode('00', 'hex') || string_agg(payload, ''), '')
    INTO news FROM (SELECT type, CASE WHEN length(payload) <= 16384 THEN payload ELSE substr(payload, 1, 0) END AS payload, coalesce(checksum & 4294967295, 0) AS checksum FROM stored_events t WHERE t.key = key_ AND t.component = component_ AND t.sequence >= first_ AND t.sequence < stop_ ORDER BY t.sequence LIMIT 64) e;
    RETURN news;
END $$;
CREATE TABLE clocks (
    part integer NOT NULL,
    back bigint NOT NULL,
    forward bigint NOT NULL,
    newest bigint NOT NULL
);
CREATE TABLE components (
    name text NOT NULL COLLATE pg_catalog."C",
    stored_name text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    current integer NOT NULL
);
CREATE TABLE cursors (
    component text NOT NULL COLLATE pg_catalog."C",
    positions text COLLATE pg_catalog."C"
);
CREATE TABLE editions (
    key text NOT NULL COLLATE pg_catalog."C",
    component text NOT NULL COLLATE pg_catalog."C",
    edition integer NOT NULL,
    status text COLLATE pg_catalog."C",
    first_sequence bigint DEFAULT 0 NOT NULL
);
CREATE TABLE holds (
    holder text NOT NULL COLLATE pg_catalog."C",
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    ticket bigint NOT NULL,
    part integer NOT NULL,
    attempts bigint NOT NULL,
    limit_name text COLLATE pg_catalog."C",
    limit_key text COLLATE pg_catalog."C",
    shift bigint NOT NULL,
    stopped text COLLATE pg_catalog."C",
    beating text COLLATE pg_catalog."C"
);
CREATE TABLE inbox (
    id bigint NOT NULL,
    part integer NOT NULL,
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    due bigint,
    owner text COLLATE pg_catalog."C",
    hold text COLLATE pg_catalog."C",
    note text COLLATE pg_catalog."C",
    "position" bigint,
    discarded integer DEFAULT 0 NOT NULL,
    body bytea NOT NULL,
    attempts bigint DEFAULT 0 NOT NULL,
    first_failed bigint DEFAULT 0 NOT NULL,
    starts bigint DEFAULT 0 NOT NULL,
    deadline bigint DEFAULT 0 NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE ONLY inbox ALTER COLUMN note SET STATISTICS 0;
ALTER TABLE ONLY inbox ALTER COLUMN body SET STATISTICS 0;
ALTER TABLE inbox ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME inbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE item_heads (
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL,
    version bigint NOT NULL,
    "position" bigint NOT NULL
);
CREATE TABLE items (
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    ticket bigint NOT NULL,
    step text NOT NULL COLLATE pg_catalog."C",
    attempt bigint NOT NULL,
    value bytea NOT NULL
);
ALTER TABLE ONLY items ALTER COLUMN value SET STATISTICS 0;
CREATE TABLE leases (
    holder text NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL,
    due bigint NOT NULL,
    term bigint NOT NULL,
    is_overdue integer NOT NULL
);
CREATE TABLE letters (
    id text NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL,
    domain text NOT NULL COLLATE pg_catalog."C",
    root text NOT NULL COLLATE pg_catalog."C",
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    message_id text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    correlation_id text NOT NULL COLLATE pg_catalog."C",
    holds integer NOT NULL,
    error text NOT NULL COLLATE pg_catalog."C",
    traceback text NOT NULL COLLATE pg_catalog."C",
    attempts integer NOT NULL,
    first_failed bigint NOT NULL,
    last_failed bigint NOT NULL,
    body bytea NOT NULL,
    group_id text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    site text COLLATE pg_catalog."C"
);
ALTER TABLE ONLY letters ALTER COLUMN error SET STATISTICS 0;
ALTER TABLE ONLY letters ALTER COLUMN traceback SET STATISTICS 0;
ALTER TABLE ONLY letters ALTER COLUMN body SET STATISTICS 0;
ALTER TABLE ONLY letters ALTER COLUMN site SET STATISTICS 0;
CREATE TABLE links (
    origin text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE marks (
    component text NOT NULL COLLATE pg_catalog."C",
    slot bigint NOT NULL,
    generation bigint NOT NULL,
    commits bigint NOT NULL
);
CREATE TABLE outcomes (
    id text NOT NULL COLLATE pg_catalog."C",
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL COLLATE pg_catalog."C",
    payload bytea NOT NULL,
    correlation_id text NOT NULL COLLATE pg_catalog."C",
    cause text COLLATE pg_catalog."C",
    at bigint NOT NULL,
    status text NOT NULL COLLATE pg_catalog."C",
    first_sequence bigint NOT NULL,
    next_sequence bigint NOT NULL,
    issuer text COLLATE pg_catalog."C",
    code text COLLATE pg_catalog."C",
    reason text COLLATE pg_catalog."C",
    refusal text COLLATE pg_catalog."C",
    checksum bigint,
    metadata text COLLATE pg_catalog."C"
);
ALTER TABLE ONLY outcomes ALTER COLUMN payload SET STATISTICS 0;
ALTER TABLE ONLY outcomes ALTER COLUMN reason SET STATISTICS 0;
ALTER TABLE ONLY outcomes ALTER COLUMN refusal SET STATISTICS 0;
ALTER TABLE ONLY outcomes ALTER COLUMN metadata SET STATISTICS 0;
CREATE TABLE partition_heads (
    part integer NOT NULL,
    version bigint NOT NULL,
    "position" bigint NOT NULL,
    writer bigint DEFAULT 0 NOT NULL
);
CREATE TABLE past_replies (
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    reply bytea NOT NULL
);
ALTER TABLE ONLY past_replies ALTER COLUMN reply SET STATISTICS 0;
CREATE TABLE permits (
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    job_component text NOT NULL COLLATE pg_catalog."C",
    job_key text NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    place bigint NOT NULL,
    since bigint NOT NULL
);
CREATE SEQUENCE positions
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    MAXVALUE 9007199254740991
    CACHE 1;
CREATE TABLE projectors (
    component text NOT NULL COLLATE pg_catalog."C",
    unhandled text NOT NULL COLLATE pg_catalog."C",
    missed text COLLATE pg_catalog."C"
);
CREATE TABLE queued_runs (
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL,
    place bigint NOT NULL,
    attempts bigint NOT NULL,
    note text COLLATE pg_catalog."C",
    revision bigint NOT NULL
);
ALTER TABLE ONLY queued_runs ALTER COLUMN note SET STATISTICS 0;
CREATE TABLE revisions (
    component text NOT NULL COLLATE pg_catalog."C",
    digest text NOT NULL COLLATE pg_catalog."C",
    place bigint NOT NULL,
    beat bigint NOT NULL
);
CREATE TABLE run_labels (
    label bytea NOT NULL,
    started bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    component text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE ONLY run_labels ALTER COLUMN label SET STATISTICS 0;
CREATE TABLE sagacity_format (
    version integer NOT NULL
);
CREATE TABLE shapes (
    component text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    version bigint NOT NULL,
    place bigint NOT NULL,
    description text NOT NULL COLLATE pg_catalog."C",
    defaults bytea NOT NULL
);
ALTER TABLE ONLY shapes ALTER COLUMN defaults SET STATISTICS 0;
CREATE TABLE snapshots (
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    next_sequence bigint NOT NULL,
    fingerprint text NOT NULL COLLATE pg_catalog."C",
    state bytea NOT NULL
);
ALTER TABLE ONLY snapshots ALTER COLUMN state SET STATISTICS 0;
CREATE TABLE statuses (
    key text NOT NULL COLLATE pg_catalog."C",
    component text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    awaits text COLLATE pg_catalog."C",
    since bigint,
    started bigint DEFAULT 0 NOT NULL,
    is_cancelled integer DEFAULT 0 NOT NULL,
    metadata text COLLATE pg_catalog."C"
);
ALTER TABLE ONLY statuses ALTER COLUMN metadata SET STATISTICS 0;
CREATE TABLE stored_events (
    "position" bigint NOT NULL,
    part integer NOT NULL,
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    sequence bigint,
    type text NOT NULL COLLATE pg_catalog."C",
    payload bytea NOT NULL,
    correlation_id text NOT NULL COLLATE pg_catalog."C",
    causation_id text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    hops integer NOT NULL,
    trace text COLLATE pg_catalog."C",
    checksum bigint,
    metadata text COLLATE pg_catalog."C",
    command_type text COLLATE pg_catalog."C",
    command bytea,
    command_events bigint,
    command_cause text COLLATE pg_catalog."C",
    command_issuer text COLLATE pg_catalog."C",
    command_checksum bigint
);
ALTER TABLE ONLY stored_events ALTER COLUMN payload SET STATISTICS 0;
ALTER TABLE ONLY stored_events ALTER COLUMN trace SET STATISTICS 0;
ALTER TABLE ONLY stored_events ALTER COLUMN metadata SET STATISTICS 0;
ALTER TABLE ONLY stored_events ALTER COLUMN command SET STATISTICS 0;
CREATE TABLE timers (
    component text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL,
    due bigint,
    id text NOT NULL COLLATE pg_catalog."C",
    body bytea NOT NULL,
    is_pause bigint DEFAULT 0 NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE ONLY timers ALTER COLUMN body SET STATISTICS 0;
INSERT INTO components VALUES ('awards', 'awards', 'workflow', 1);
INSERT INTO components VALUES ('awards/steps', 'awards/steps', 'steps', 1);
INSERT INTO components VALUES ('budget', 'budget', 'aggregate', 1);
INSERT INTO components VALUES ('film', 'film', 'workflow', 1);
INSERT INTO components VALUES ('film/steps', 'film/steps', 'steps', 1);
INSERT INTO components VALUES ('premiere', 'premiere', 'workflow', 1);
INSERT INTO components VALUES ('premiere/steps', 'premiere/steps', 'steps', 1);
INSERT INTO components VALUES ('sagacity.dlq', 'sagacity.dlq', 'aggregate', 1);
INSERT INTO components VALUES ('season', 'season', 'cron', 1);
INSERT INTO components VALUES ('series', 'series', 'workflow', 1);
INSERT INTO components VALUES ('series/steps', 'series/steps', 'steps', 1);
INSERT INTO components VALUES ('stages', 'stages', 'limit', 1);
INSERT INTO editions VALUES ('series', 'series', 1, NULL, 5);
INSERT INTO inbox VALUES (1, 10, 'budget', 'ours', 1577836805535944, NULL, NULL, NULL, NULL, 0, '\x92ceed8e9447dc0017a6627564676574a46f757273a474656c6cd9203539623038633234656238623431396437346533336438386636653630636664a4506f7374c41292cf0001c900d8aa106281a563656e747364d9203539623038633234656238623431396437346533336438386636653630636664cf00059b08c24eb8b2c000c0c0c0c0c0c00000c090c000c0', 0, 0, 0, 0);
INSERT INTO item_heads VALUES ('film', 'dawn', 8, 0, 1);
INSERT INTO item_heads VALUES ('premiere', 'flop', 3, 0, 1);
INSERT INTO items VALUES ('film', 'dawn', 1, 3, 'shoot', 1, '\x92cf0001ce1a32ed322aa973686f74206461776e');
INSERT INTO items VALUES ('premiere', 'flop', 1, 1, 'shoot', 1, '\x92cf0001ce1a32ed322aa973686f742067616c61');
INSERT INTO outcomes VALUES ('59b08c24e33cb5a9a7f0b1861dd7bb10', 'series', 'series', 'int', '\x92cf0001b61c0a41ef2101', '59b08c24e33cb5a9a7f0b1861dd7bb10', NULL, 1577836805502138, 'accepted', 0, 2, NULL, NULL, NULL, NULL, 2374558084, NULL);
INSERT INTO outcomes VALUES ('59b08c24e6fcc40f30158109a2489377', 'season', 'ticks', 'Control', '\x92cf0001f7b3fda4e11f81a6616374696f6ea57061757365', '59b08c24e6fcc40f30158109a2489377', NULL, 1577836805517845, 'accepted', 1, 2, NULL, NULL, NULL, NULL, 299925153, NULL);
INSERT INTO outcomes VALUES ('pilot', 'series', 'series', 'RunMessage', '\x92cf00012159ec71b3c086a76d65737361676582ab7061636b65645f74797065a7417070726f7665a67061636b6564c41292cf00014714fa4d181581a26279a3416e6ea776657273696f6e01ab6465736372697074696f6ed9285b227265636f7264222c22417070726f7665222c6e756c6c2c5b5b226279222c22737472225d5d5da864656661756c7473c40180a661736b5f6964a570696c6f74aa737562636c617373657390', '59b08c24e33cb5a9a7f0b1861dd7bb10', NULL, 1577836805506122, 'accepted', 2, 6, NULL, NULL, NULL, NULL, 3464380279, NULL);
INSERT INTO partition_heads VALUES (0, 1, 0, 3144330379264116576);
INSERT INTO partition_heads VALUES (1, 1, 0, 3144330379264116576);
INSERT INTO partition_heads VALUES (2, 1, 0, 3144330379264116576);
INSERT INTO partition_heads VALUES (3, 1, 33, 3144330379264116576);
INSERT INTO partition_heads VALUES (4, 1, 0, 3144330379264116576);
INSERT INTO partition_heads VALUES (5, 1, 41, 3144330379264116576);
INSERT INTO partition_heads VALUES (6, 1, 2, 3144330379264116576);
INSERT INTO partition_heads VALUES (7, 1, 0, 3144330379264116576);
INSERT INTO partition_heads VALUES (8, 1, 40, 3144330379264116576);
INSERT INTO partition_heads VALUES (9, 1, 0, 3144330379264116576);
INSERT INTO partition_heads VALUES (10, 1, 1, 3144330379264116576);
INSERT INTO partition_heads VALUES (11, 1, 0, 3144330379264116576);
INSERT INTO partition_heads VALUES (12, 1, 16, 3144330379264116576);
INSERT INTO partition_heads VALUES (13, 1, 0, 3144330379264116576);
INSERT INTO partition_heads VALUES (14, 1, 24, 3144330379264116576);
INSERT INTO partition_heads VALUES (15, 1, 14, 3144330379264116576);
INSERT INTO past_replies VALUES ('series', 'series', 'pilot', '\x92cf00011f4489acf75b85a473746570a57265706c79a2746fa6616e73776572a576616c756582ab7061636b65645f74797065a3737472a67061636b6564c41692cf0001e7114ee07a21ab7468616e6b732c20416e6ea77265667573616cc0a661736b5f6964a570696c6f74');
INSERT INTO permits VALUES ('stages', '', 'film', 'dawn/1', 6, 'running', 2, 1577836805487583);
INSERT INTO permits VALUES ('stages', '', 'film', 'dusk/1', 6, 'waiting', -1407374883553278, 1577836805500150);
INSERT INTO permits VALUES ('stages', '', 'film', 'late/1', 6, 'waiting', 3, 1577836805501138);
INSERT INTO permits VALUES ('stages', '', 'film', 'noon/1', 6, 'waiting', 2, 1577836805498959);
INSERT INTO revisions VALUES ('awards', 'ef43220f6fe812c3', 0, 1577836805479921);
INSERT INTO revisions VALUES ('film', 'f7551c86a76cddfe', 0, 1577836805479921);
INSERT INTO revisions VALUES ('premiere', 'ab51b4d179533f21', 0, 1577836805479921);
INSERT INTO revisions VALUES ('season', '0 0 1 1 * UTC', 0, 1577836805479921);
INSERT INTO revisions VALUES ('series', '0a780e5b20181296', 0, 1577836805479921);
INSERT INTO sagacity_format VALUES (3);
INSERT INTO shapes VALUES ('awards', 'NoneType', 284271479207981, 1, 6, '"None"', '\x80');
INSERT INTO shapes VALUES ('awards', 'datetime', 370496911751985, 1, 5, '"datetime"', '\x80');
INSERT INTO shapes VALUES ('budget', 'Post', 502480448917602, 1, 1, '["record","Post",null,[["cents","int"]]]', '\x80');
INSERT INTO shapes VALUES ('budget', 'Posted', 459003843465510, 1, 0, '["record","Posted",null,[["cents","int"]]]', '\x80');
INSERT INTO shapes VALUES ('film', 'str', 535536500505121, 1, 2, '"str"', '\x80');
INSERT INTO shapes VALUES ('premiere', 'str', 535536500505121, 1, 4, '"str"', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'DiscardLetter', 326019348611892, 1, 10, '["record","DiscardLetter",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'LetterDiscarded', 315153533651741, 1, 8, '["record","LetterDiscarded",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'LetterReplayed', 475512877994107, 1, 7, '["record","LetterReplayed",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'ReplayLetter', 336035945845497, 1, 9, '["record","ReplayLetter",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('series', 'Approve', 359630400985109, 1, 11, '["record","Approve",null,[["by","str"]]]', '\x80');
INSERT INTO shapes VALUES ('series', 'int', 481706524143393, 1, 3, '"int"', '\x80');
INSERT INTO shapes VALUES ('series', 'str', 535536500505121, 1, 11, '"str"', '\x80');
INSERT INTO statuses VALUES ('dawn', 'film', 'running', 'message', 1577836805000000, 1577836805485242, 0, NULL);
INSERT INTO statuses VALUES ('dusk', 'film', 'pending', 'limit', 1577836805500150, 1577836805500150, 0, NULL);
INSERT INTO statuses VALUES ('flop', 'premiere', 'failed', NULL, 1577836805513190, 1577836805510000, 0, NULL);
INSERT INTO statuses VALUES ('hit', 'premiere', 'completed', NULL, 1577836805516526, 1577836805515764, 0, NULL);
INSERT INTO statuses VALUES ('late', 'film', 'pending', 'limit', 1577836805501138, 1577836805501138, 0, NULL);
INSERT INTO statuses VALUES ('noon', 'film', 'pending', 'limit', 1577836805498959, 1577836805498959, 0, NULL);
INSERT INTO statuses VALUES ('series', 'series', 'running', 'message', 1577836805000000, 1577836805502138, 0, NULL);
INSERT INTO stored_events VALUES (1, 10, 'budget', 'ours', 0, 'Posted', '\x92cf0001a176290a512681a563656e7473fb', '59b08c24debd240f30158109a2489375', 'fee', 1577836805484219, 0, NULL, 1656425224559198624, NULL, 'Post', '\x92cf0001c900d8aa106281a563656e7473fb', 1, NULL, NULL, 1525064390);
INSERT INTO stored_events VALUES (2, 6, 'budget', 'theirs', 0, 'Posted', '\x92cf0001a176290a512681a563656e747305', '59b08c24debd240f30158109a2489375', 'fee', 1577836805484219, 0, NULL, 1656425225198098317, NULL, 'Post', '\x92cf0001c900d8aa106281a563656e747305', 1, NULL, NULL, 1823543172);
INSERT INTO stored_events VALUES (3, 8, 'film', 'dawn', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a46461776ea87265766973696f6e00a26174cf00059b08c24df2baae636f7272656c6174696f6e5f6964d9203539623038633234646632373135613961376630623138363164643762623063a86d65746164617461c0a4686f707300a57472616365c0a8646561646c696e65c0a769735f68656c64c3', '59b08c24df2715a9a7f0b1861dd7bb0c', '59b08c24df2715a9a7f0b1861dd7bb0c', 1577836805485242, 0, NULL, 5784591266202563184, NULL, 'str', '\x92cf0001e7114ee07a21a46461776e', 2, NULL, NULL, 2466426245);
INSERT INTO stored_events VALUES (4, 8, 'film', 'dawn', 1, 'RunQueued', '\x92cf00012a0fa835661b82a67065726d697484a56c696d6974a6737461676573a36b6579a0a67469636b657401aa6772616e7465645f617400a87072696f7269747900', '59b08c24df2715a9a7f0b1861dd7bb0c', '59b08c24df2715a9a7f0b1861dd7bb0c', 1577836805485242, 0, NULL, 5784591267122225651, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (5, 5, 'season', 'ticks', 0, 'Scheduled', '\x92cf0001daad41be2b9884aa65787072657373696f6ea930203020312031202aa47a6f6e65a3555443a56166746572d7ff743fb4605e0be105a87265766973696f6e00', 'opened/1577836805479873', 'opened/1577836805479873', 1577836805487583, 0, NULL, 1985926897953504481, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (6, 8, 'film', 'dawn', 2, 'RunAdmitted', '\x92cf000171ec2100295c82a26174cf00059b08c24e099ba67065726d697484a56c696d6974a6737461676573a36b6579a0a67469636b657401aa6772616e7465645f6174cf00059b08c24dfbdf', '59b08c24df2715a9a7f0b1861dd7bb0c', 'film/dawn/1', 1577836805491099, 0, NULL, 2117864249536194594, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (7, 8, 'film', 'dawn', 3, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a573686f6f74a7617474656d707401a26174cf00059b08c24e099ba46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a46461776eb06861735f636f6d70656e736174696f6ec2b069735f7472616e73616374696f6e616cc2a6686f6c646572b2333031353831303961323438393337342f30a8646561646c696e65cf00059b08c417cd1ba57175657565a0a66f726967696ecf000c696570f00000a56e616d6573a57363656e65', '59b08c24df2715a9a7f0b1861dd7bb0c', 'film/dawn/1', 1577836805491099, 0, NULL, 2117864247991639386, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (8, 8, 'film', 'dawn', 4, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570a573686f6f74a6726573756c7482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a44441574ea26174cf00059b08c24e1cf8', '59b08c24df2715a9a7f0b1861dd7bb0c', 'film/dawn/3', 1577836805496056, 0, NULL, 7891380747663377375, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (9, 8, 'film', 'dawn', 5, 'WaitingFor', '\x92cf0001f43dc91684b985a473746570ae66697273742e302f616e73776572a46b696e64a76d657373616765a9617267756d656e74739282ab7061636b65645f74797065a0a67061636b6564c40b920091a7417070726f766582ab7061636b65645f74797065a0a67061636b6564c4039200c0a26174cf00059b08c24e1cf8a5756e74696cc0', '59b08c24df2715a9a7f0b1861dd7bb0c', 'film/dawn/3', 1577836805496056, 0, NULL, 7891380748508594006, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (10, 8, 'film', 'dawn', 6, 'WaitingFor', '\x92cf0001f43dc91684b985a473746570ad66697273742e312f736c656570a46b696e64a574696d6572a9617267756d656e74739182ab7061636b65645f74797065a0a67061636b6564c40b9200cb4202a05f20000000a26174cf00059b08c24e1cf8a5756e74696ccf002921fb320f1cf8', '59b08c24df2715a9a7f0b1861dd7bb0c', 'film/dawn/3', 1577836805496056, 0, NULL, 7891380747333336565, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (11, 15, 'film', 'noon', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a46e6f6f6ea87265766973696f6e00a26174cf00059b08c24e284fae636f7272656c6174696f6e5f6964d9203539623038633234653236363635613961376630623138363164643762623064a86d65746164617461c0a4686f707300a57472616365c0a8646561646c696e65c0a769735f68656c64c3', '59b08c24e26665a9a7f0b1861dd7bb0d', '59b08c24e26665a9a7f0b1861dd7bb0d', 1577836805498959, 0, NULL, 7498379888908513281, NULL, 'str', '\x92cf0001e7114ee07a21a46e6f6f6e', 2, NULL, NULL, 2365870610);
INSERT INTO stored_events VALUES (12, 15, 'film', 'noon', 1, 'RunQueued', '\x92cf00012a0fa835661b82a67065726d697484a56c696d6974a6737461676573a36b6579a0a67469636b657401aa6772616e7465645f617400a87072696f7269747900', '59b08c24e26665a9a7f0b1861dd7bb0d', '59b08c24e26665a9a7f0b1861dd7bb0d', 1577836805498959, 0, NULL, 7498379888319839989, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (13, 15, 'film', 'dusk', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a46475736ba87265766973696f6e00a26174cf00059b08c24e2cf6ae636f7272656c6174696f6e5f6964d9203539623038633234653262343435613961376630623138363164643762623065a86d65746164617461c0a4686f707300a57472616365c0a8646561646c696e65c0a769735f68656c64c3', '59b08c24e2b445a9a7f0b1861dd7bb0e', '59b08c24e2b445a9a7f0b1861dd7bb0e', 1577836805500150, 0, NULL, 3417003857311576001, NULL, 'str', '\x92cf0001e7114ee07a21a46475736b', 2, NULL, NULL, 2048767295);
INSERT INTO stored_events VALUES (14, 15, 'film', 'dusk', 1, 'RunQueued', '\x92cf00012a0fa835661b82a67065726d697484a56c696d6974a6737461676573a36b6579a0a67469636b657401aa6772616e7465645f617400a87072696f7269747905', '59b08c24e2b445a9a7f0b1861dd7bb0e', '59b08c24e2b445a9a7f0b1861dd7bb0e', 1577836805500150, 0, NULL, 3417003857173210622, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (15, 12, 'film', 'late', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a46c617465a87265766973696f6e00a26174cf00059b08c24e30d2ae636f7272656c6174696f6e5f6964d9203539623038633234653266653035613961376630623138363164643762623066a86d65746164617461c0a4686f707300a57472616365c0a8646561646c696e65cf00059b1ce0258fd0a769735f68656c64c3', '59b08c24e2fe05a9a7f0b1861dd7bb0f', '59b08c24e2fe05a9a7f0b1861dd7bb0f', 1577836805501138, 0, NULL, 56053195363647463, NULL, 'str', '\x92cf0001e7114ee07a21a46c617465', 2, NULL, NULL, 1814096579);
INSERT INTO stored_events VALUES (16, 12, 'film', 'late', 1, 'RunQueued', '\x92cf00012a0fa835661b82a67065726d697484a56c696d6974a6737461676573a36b6579a0a67469636b657401aa6772616e7465645f617400a87072696f7269747900', '59b08c24e2fe05a9a7f0b1861dd7bb0f', '59b08c24e2fe05a9a7f0b1861dd7bb0f', 1577836805501138, 0, NULL, 56053195764054808, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (22, 14, 'series', 'series', 5, 'RunContinued', '\x92cf0001324339c3024f8ea5696e70757482ab7061636b65645f74797065a3696e74a67061636b6564c40b92cf0001b61c0a41ef2102a87265766973696f6e00a26174cf00059b08c24e34baae636f7272656c6174696f6e5f6964d9203539623038633234653333636235613961376630623138363164643762623130a86d65746164617461c0a4686f707300a57472616365c0a8646561646c696e65c0a769735f68656c64c3aa67656e65726174696f6e01a67065726d6974c0a6717565756564c0ab66697273745f696e70757482ab7061636b65645f74797065a3696e74a67061636b6564c40b92cf0001b61c0a41ef2101a76f76657264756590', '59b08c24e33cb5a9a7f0b1861dd7bb10', 'pilot', 1577836805506122, 0, NULL, 8313928742260393295, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (23, 14, 'series', 'series', 6, 'RunAdmitted', '\x92cf000171ec2100295c82a26174cf00059b08c24e444aa67065726d6974c0', '59b08c24e33cb5a9a7f0b1861dd7bb10', '59b08c24e40d169bc256cdc9020f2fb3', 1577836805506122, 0, NULL, 563478423269159368, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (24, 14, 'series', 'series', 7, 'WaitingFor', '\x92cf0001f43dc91684b985a473746570a8312e616e73776572a46b696e64a76d657373616765a9617267756d656e74739282ab7061636b65645f74797065a0a67061636b6564c40b920091a7417070726f766582ab7061636b65645f74797065a0a67061636b6564c4039200c0a26174cf00059b08c24e444aa5756e74696cc0', '59b08c24e33cb5a9a7f0b1861dd7bb10', '59b08c24e40d169bc256cdc9020f2fb3', 1577836805506122, 0, NULL, 563478420011492813, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (25, 3, 'premiere', 'flop', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a467616c61a87265766973696f6e00a26174cf00059b08c24e5370ae636f7272656c6174696f6e5f6964d9203539623038633234653532636435613961376630623138363164643762623131a86d65746164617461c0a4686f707300a57472616365c0a8646561646c696e65c0a769735f68656c64c2', '59b08c24e52cd5a9a7f0b1861dd7bb11', '59b08c24e52cd5a9a7f0b1861dd7bb11', 1577836805510000, 0, NULL, 1283332955910088354, NULL, 'str', '\x92cf0001e7114ee07a21a467616c61', 2, NULL, NULL, 478224470);
INSERT INTO stored_events VALUES (26, 3, 'premiere', 'flop', 1, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a573686f6f74a7617474656d707401a26174cf00059b08c24e5370a46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a467616c61b06861735f636f6d70656e736174696f6ec2b069735f7472616e73616374696f6e616cc2a6686f6c646572b2333031353831303961323438393337342f30a8646561646c696e65cf00059b08c41816f0a57175657565a0a66f726967696ecf000c696570f00000a56e616d6573a57363656e65', '59b08c24e52cd5a9a7f0b1861dd7bb11', '59b08c24e52cd5a9a7f0b1861dd7bb11', 1577836805510000, 0, NULL, 1283332959511287006, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (27, 3, 'premiere', 'flop', 2, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570a573686f6f74a6726573756c7482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a447414c41a26174cf00059b08c24e585b', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/flop/1', 1577836805511259, 0, NULL, 4655848531952492886, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (28, 3, 'premiere', 'flop', 3, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a673637265656ea7617474656d707401a26174cf00059b08c24e585ba46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a447414c41b06861735f636f6d70656e736174696f6ec2b069735f7472616e73616374696f6e616cc2a6686f6c646572b2333031353831303961323438393337342f30a8646561646c696e65cf00059b08c4181bdba57175657565a0a66f726967696ecf000639c308100000a56e616d6573a3637574', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/flop/1', 1577836805511259, 0, NULL, 4655848531496857751, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (29, 3, 'premiere', 'flop', 4, 'StepFailed', '\x92cf0001caeeecca442789a473746570a673637265656ea6656e64696e67a872656a6563746564a56572726f72bd52656a65637465642028656d707479293a206e6f626f64792063616d65a7617474656d707401a8646561646c696e6500a77265667573616c83a4636f6465a5656d707479a6726561736f6eab6e6f626f64792063616d65a8737562636c617373c0aa69735f72756e6e696e67c2a974726163656261636bda034854726163656261636b20286d6f737420726563656e742063616c6c206c617374293a0a202046696c65202273616761636974792f686f73742f776f726b6572732e7079222c206c696e65203135392c20696e205f72756e0a2020202076616c7565203d2073656c662e5f63616c6c28636c61696d290a2020202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c65202273616761636974792f686f73742f776f726b6572732e7079222c206c696e65203133382c20696e205f63616c6c0a2020202072657475726e2073656c662e5f776f726b28636c61696d2920696620636c61696d2e626567696e282920656c7365204e6f6e650a20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c65202273616761636974792f686f73742f776f726b6572732e7079222c206c696e65203134342c20696e205f776f726b0a2020202072657475726e20636c61696d2e776f726b2e63616c6c28776f726b6572290a20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c65202273616761636974792f776f726b666c6f77732f72756e6e696e672f617474656d7074732e7079222c206c696e652038362c20696e2063616c6c0a2020202072657475726e2073656c662e5f6170706c7928290a20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c65202273616761636974792f776f726b666c6f77732f72756e6e696e672f617474656d7074732e7079222c206c696e652039392c20696e205f6170706c790a2020202072657475726e2063616c6c2e737465702e616374696f6e2873656c662e5f636f6e746578742c202a617267756d656e7473290a20202020202020202020205e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e5e0a202046696c65202274657374732f72656c65617365642f73747564696f2e7079222c206c696e652036302c20696e2073637265656e0a2020202072616973652052656a656374656428226e6f626f64792063616d65222c2022656d70747922290a73616761636974792e6572726f72732e52656a65637465643a206e6f626f64792063616d650aa47369746583aa6572726f725f74797065a852656a6563746564a86c6f636174696f6eb673747564696f2e70793a363020696e2073637265656ea66672616d65739684a470617468b874657374732f72656c65617365642f73747564696f2e7079a46c696e653ca866756e6374696f6ea673637265656ea6736f75726365d92672616973652052656a656374656428226e6f626f64792063616d65222c2022656d707479222984a470617468d92673616761636974792f776f726b666c6f77732f72756e6e696e672f617474656d7074732e7079a46c696e6563a866756e6374696f6ea65f6170706c79a6736f75726365d93272657475726e2063616c6c2e737465702e616374696f6e2873656c662e5f636f6e746578742c202a617267756d656e74732984a470617468d92673616761636974792f776f726b666c6f77732f72756e6e696e672f617474656d7074732e7079a46c696e6556a866756e6374696f6ea463616c6ca6736f75726365b472657475726e2073656c662e5f6170706c79282984a470617468b873616761636974792f686f73742f776f726b6572732e7079a46c696e65cc90a866756e6374696f6ea55f776f726ba6736f75726365be72657475726e20636c61696d2e776f726b2e63616c6c28776f726b65722984a470617468b873616761636974792f686f73742f776f726b6572732e7079a46c696e65cc8aa866756e6374696f6ea55f63616c6ca6736f75726365d93372657475726e2073656c662e5f776f726b28636c61696d2920696620636c61696d2e626567696e282920656c7365204e6f6e6584a470617468b873616761636974792f686f73742f776f726b6572732e7079a46c696e65cc9fa866756e6374696f6ea45f72756ea6736f75726365b976616c7565203d2073656c662e5f63616c6c28636c61696d29', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/flop/3', 1577836805513190, 0, NULL, 6786531134634610357, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (30, 3, 'premiere', 'flop', 5, 'Undoing', '\x92cf000148d98381af7d82a573636f7065a673637265656ea5737465707390', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/flop/3', 1577836805513190, 0, NULL, 6786531136587591325, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (31, 3, 'premiere', 'flop', 6, 'FailureRaised', '\x92cf0001bba55c800d1182a473746570a673637265656ea26174cf00059b08c24e5fe6', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/flop/3', 1577836805513190, 0, NULL, 6786531136533516520, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (32, 3, 'premiere', 'flop', 7, 'RunCompensating', '\x92cf0001b6902bd398d084a56572726f72bd52656a65637465642028656d707479293a206e6f626f64792063616d65a5737465707390a77265667573616c83a4636f6465a5656d707479a6726561736f6eab6e6f626f64792063616d65a8737562636c617373c0a56361757365a673637265656e', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/flop/3', 1577836805513190, 0, NULL, 6786531136296790109, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (33, 3, 'premiere', 'flop', 8, 'RunEnded', '\x92cf0001023c9d22a9b082a57374617465a66661696c6564a56572726f72bd52656a65637465642028656d707479293a206e6f626f64792063616d65', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/flop/3', 1577836805513190, 0, NULL, 6786531134561148971, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (34, 8, 'premiere', 'hit', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a467616c61a87265766973696f6e00a26174cf00059b08c24e69f4ae636f7272656c6174696f6e5f6964d9203539623038633234653532636435613961376630623138363164643762623131a86d65746164617461c0a4686f707301a57472616365c0a8646561646c696e65c0a769735f68656c64c2', '59b08c24e52cd5a9a7f0b1861dd7bb11', '59b08c24e69345a9a7f0b1861dd7bb12', 1577836805515764, 1, NULL, 4006471236465352339, NULL, 'str', '\x92cf0001e7114ee07a21a467616c61', 4, 'premiere/flop/8', NULL, 145850688);
INSERT INTO stored_events VALUES (35, 8, 'premiere', 'hit', 1, 'Reused', '\x92cf0001d8b6f7f5ef8d8fa473746570a573686f6f74a46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a467616c61a6726573756c7482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a447414c41a56572726f72c0a77265667573616cc0a26174cf00059b08c24e585ba6736f75726365a4666c6f70a47365656e00a677696e6e6572a0b06861735f636f6d70656e736174696f6ec2aa6861735f6661696c6564c2a8696e5f646f756274c2aa69735f73746f70706564c2a56e616d6573a57363656e65', '59b08c24e52cd5a9a7f0b1861dd7bb11', '59b08c24e69345a9a7f0b1861dd7bb12', 1577836805515764, 1, NULL, 4006471233383242046, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (36, 8, 'premiere', 'hit', 2, 'RunForked', '\x92cf0001975961a4b97c87a86f726967696e616ca4666c6f70ae6f726967696e616c5f626567616ecf00059b08c24e5370aa67656e65726174696f6e00a77061746368657390a7736574746c656491a573686f6f74a8696e5f646f75627480a86368696c6472656e90', '59b08c24e52cd5a9a7f0b1861dd7bb11', '59b08c24e69345a9a7f0b1861dd7bb12', 1577836805515764, 1, NULL, 4006471236503956896, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (37, 8, 'premiere', 'hit', 3, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a673637265656ea7617474656d707401a26174cf00059b08c24e69f4a46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a447414c41b06861735f636f6d70656e736174696f6ec2b069735f7472616e73616374696f6e616cc2a6686f6c646572b2333031353831303961323438393337342f30a8646561646c696e65cf00059b08c4182d74a57175657565a0a66f726967696ecf000639c308100000a56e616d6573a3637574', '59b08c24e52cd5a9a7f0b1861dd7bb11', '59b08c24e69345a9a7f0b1861dd7bb12', 1577836805515764, 1, NULL, 4006471234164069975, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (38, 8, 'premiere', 'hit', 4, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570a673637265656ea6726573756c7482ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a447414c41a26174cf00059b08c24e6cee', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/hit/3', 1577836805516526, 0, NULL, 8484019229704281314, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (39, 8, 'premiere', 'hit', 5, 'RunReturned', '\x92cf00017f9a1c05ec3f81a576616c756582ab7061636b65645f74797065a3737472a67061636b6564c40f92cf0001e7114ee07a21a447414c41', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/hit/3', 1577836805516526, 0, NULL, 8484019231298614822, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (40, 8, 'premiere', 'hit', 6, 'RunEnded', '\x92cf0001023c9d22a9b082a57374617465a9636f6d706c65746564a56572726f72c0', '59b08c24e52cd5a9a7f0b1861dd7bb11', 'premiere/hit/3', 1577836805516526, 0, NULL, 8484019232664290037, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (41, 5, 'season', 'ticks', 1, 'Paused', '\x92cf0001d01f3c5d88fe80', '59b08c24e6fcc40f30158109a2489377', '59b08c24e6fcc40f30158109a2489377', 1577836805517845, 0, NULL, 2203240728002916293, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO timers VALUES ('film', 'dawn', '6', 8, 11577836805496056, '59b08c24e151f7cc05bad5cec205ce5f', '\x92cec0c56640dc0017a466696c6da46461776ea574696d6572d9203539623038633234653135316637636330356261643563656332303563653566a5416c61726dc41e92cf0001a53a608f5b5e81a473746570ad66697273742e312f736c656570d9203539623038633234646632373135613961376630623138363164643762623063cf00059b08c24e1cf8ab66696c6d2f6461776e2f3300c0c0c0c0c0a136cf002921fb320f1cf800c090c000c0', 0);
INSERT INTO timers VALUES ('film', 'late', 'deadline', 12, 1577923205500880, '59b08c24e2fe0f13c576143eb7312a46', '\x92ce9a724a75dc0017a466696c6da46c617465a574696d6572d9203539623038633234653266653066313363353736313433656237333132613436a4476f4f6ec40b92cf0001e97c8d05aa1b80d9203539623038633234653266653035613961376630623138363164643762623066cf00059b08c24e30d2d920353962303863323465326665303561396137663062313836316464376262306600c0c0c0c0c0a8646561646c696e65cf00059b1ce0258fd000c090c000c0', 0);
INSERT INTO timers VALUES ('season', 'ticks', 'tick', 5, 1609459200000000, '59b08c24e6fc9296220c6f367980132a', '\x92cefff77207dc0017a6736561736f6ea57469636b73a67369676e616cd9203539623038633234653666633932393632323063366633363739383031333261a457616b65c42a92cf0001c04b25e651eb83a96c6173745f7469636bc0a96e6578745f7469636bc0a772756e6e696e67c0d9203539623038633234653666636334306633303135383130396132343839333737cf00059b08c24e7215d920353962303863323465366663633430663330313538313039613234383933373700c0c0c0c0c0a47469636bcf0005b7cb6be5800000c090c000c0', 0);
INSERT INTO timers VALUES ('stages', '', 'window', 6, 1577836865501138, 'stages//0', '\x92ce143ae9a8dc0017a6737461676573a0a67065726d6974a97374616765732f2f30a677696e646f77c4039200c0a0cf00059b08c24e30d2c000c094a6737461676573a000cf00059b08c24e30d2c0c0c0c0cf00059b08c5e1b7d200c090c000c0', 0);
SELECT pg_catalog.setval('inbox_id_seq', 1, true);
SELECT pg_catalog.setval('positions', 41, true);
ALTER TABLE ONLY clocks
    ADD CONSTRAINT clocks_pkey PRIMARY KEY (part);
ALTER TABLE ONLY components
    ADD CONSTRAINT components_pkey PRIMARY KEY (name);
ALTER TABLE ONLY cursors
    ADD CONSTRAINT cursors_pkey PRIMARY KEY (component);
ALTER TABLE ONLY editions
    ADD CONSTRAINT editions_pkey PRIMARY KEY (key, component);
ALTER TABLE ONLY holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (holder, component, key, ticket);
ALTER TABLE ONLY inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY item_heads
    ADD CONSTRAINT item_heads_pkey PRIMARY KEY (component, key);
ALTER TABLE ONLY items
    ADD CONSTRAINT items_pkey PRIMARY KEY (component, key, "position");
ALTER TABLE ONLY leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (holder);
ALTER TABLE ONLY letters
    ADD CONSTRAINT letters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY links
    ADD CONSTRAINT links_pkey PRIMARY KEY (origin, id, component, key);
ALTER TABLE ONLY marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (component, slot);
ALTER TABLE ONLY outcomes
    ADD CONSTRAINT outcomes_pkey PRIMARY KEY (id, component, key);
ALTER TABLE ONLY partition_heads
    ADD CONSTRAINT partition_heads_pkey PRIMARY KEY (part);
ALTER TABLE ONLY past_replies
    ADD CONSTRAINT past_replies_pkey PRIMARY KEY (component, key, id);
ALTER TABLE ONLY permits
    ADD CONSTRAINT permits_pkey PRIMARY KEY (component, key, job_component, job_key);
ALTER TABLE ONLY projectors
    ADD CONSTRAINT projectors_pkey PRIMARY KEY (component);
ALTER TABLE ONLY queued_runs
    ADD CONSTRAINT queued_runs_pkey PRIMARY KEY (key, component, queue);
ALTER TABLE ONLY revisions
    ADD CONSTRAINT revisions_pkey PRIMARY KEY (component, digest);
ALTER TABLE ONLY run_labels
    ADD CONSTRAINT run_labels_pkey PRIMARY KEY (label, started, key, component);
ALTER TABLE ONLY sagacity_format
    ADD CONSTRAINT sagacity_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY shapes
    ADD CONSTRAINT shapes_pkey PRIMARY KEY (component, name, id);
ALTER TABLE ONLY snapshots
    ADD CONSTRAINT snapshots_pkey PRIMARY KEY (component, key);
ALTER TABLE ONLY statuses
    ADD CONSTRAINT statuses_pkey PRIMARY KEY (key, component);
ALTER TABLE ONLY stored_events
    ADD CONSTRAINT stored_events_pkey PRIMARY KEY ("position");
ALTER TABLE ONLY timers
    ADD CONSTRAINT timers_pkey PRIMARY KEY (component, key, name);
CREATE UNIQUE INDEX events_by_command ON stored_events USING btree (causation_id, key, component) WHERE ((command_type IS NOT NULL) AND (causation_id <> correlation_id));
CREATE INDEX events_by_correlation ON stored_events USING btree (correlation_id, "position");
CREATE INDEX events_by_partition ON stored_events USING btree (part, "position");
CREATE UNIQUE INDEX events_by_stream ON stored_events USING btree (key, component, sequence);
CREATE INDEX imported_events ON stored_events USING btree ("position", at) WHERE (hops = '-1'::integer);
CREATE INDEX inbox_by_due ON inbox USING btree (component, part, due, id) WHERE (due IS NOT NULL);
CREATE INDEX inbox_by_hold ON inbox USING btree (component, hold) WHERE (hold IS NOT NULL);
CREATE INDEX inbox_by_lane ON inbox USING btree (component, key, id);
CREATE INDEX item_heads_by_version ON item_heads USING btree (part, version);
CREATE INDEX letters_by_correlation ON letters USING btree (correlation_id, id);
CREATE INDEX letters_by_domain ON letters USING btree (domain, id);
CREATE INDEX letters_by_group ON letters USING btree (group_id, id);
CREATE INDEX letters_by_message ON letters USING btree (message_id);
CREATE INDEX letters_by_root ON letters USING btree (root, domain);
CREATE INDEX outcomes_by_correlation ON outcomes USING btree (correlation_id) WHERE (correlation_id <> id);
CREATE INDEX outcomes_by_stream ON outcomes USING btree (key, component);
CREATE INDEX pauses ON timers USING btree (component) WHERE (is_pause = 1);
CREATE INDEX permits_in_order ON permits USING btree (state, component, key, place);
CREATE INDEX queued_runs_by_place ON queued_runs USING btree (component, queue, place) WHERE (attempts > 0);
CREATE INDEX starts_by_age ON permits USING btree (component, part, since) WHERE (state = 'spent'::text);
CREATE INDEX statuses_by_end ON statuses USING btree (component, since, key) WHERE (status = ANY (ARRAY['completed'::text, 'failed'::text]));
CREATE INDEX statuses_by_start ON statuses USING btree (started, key, component);
CREATE INDEX statuses_by_status ON statuses USING btree (status, key, component);
CREATE INDEX statuses_cancelled ON statuses USING btree (started, key, component) WHERE (is_cancelled = 1);
CREATE INDEX statuses_when_over ON statuses USING btree (since, key, component) WHERE ((status || ''::text) = ANY (ARRAY['completed'::text, 'failed'::text, 'compensation_failed'::text]));
CREATE INDEX timers_by_due ON timers USING btree (component, part, due) WHERE (due IS NOT NULL);
