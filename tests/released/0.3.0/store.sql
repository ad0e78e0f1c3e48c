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
INSERT INTO components VALUES ('bill', 'bill', 'aggregate', 1);
INSERT INTO components VALUES ('billing', 'billing', 'saga', 1);
INSERT INTO components VALUES ('catalogue', 'catalogue', 'projector', 1);
INSERT INTO components VALUES ('fines', 'fines', 'process manager', 1);
INSERT INTO components VALUES ('purchase', 'purchase', 'workflow', 1);
INSERT INTO components VALUES ('purchase/steps', 'purchase/steps', 'steps', 1);
INSERT INTO components VALUES ('reader', 'reader', 'aggregate', 1);
INSERT INTO components VALUES ('sagacity.dlq', 'sagacity.dlq', 'aggregate', 1);
INSERT INTO cursors VALUES ('billing', '[0, 0, 0, 0, 0, 12, 0, 0, 0, 17, 22, 0, 10, 16, 14, 22]');
INSERT INTO cursors VALUES ('catalogue', '[0, 0, 0, 0, 0, 12, 0, 0, 0, 17, 22, 0, 10, 16, 14, 22]');
INSERT INTO cursors VALUES ('fines', '[0, 0, 0, 0, 0, 12, 0, 0, 0, 17, 22, 0, 10, 16, 14, 22]');
INSERT INTO inbox VALUES (1, 9, 'billing', 'ben', NULL, NULL, 'dead', NULL, 13, 0, '\x92ce2f928439dc0017a762696c6c696e67a362656ea56576656e74ac7265616465722f62656e2f30a44c656e74c42b92cf0001eb118e19a24383a4626f6f6ba4456d6d61a3666565a4312e3030a26174d7ff183fc3805e0be100d9203539623038633166626363633435613064623863626165623063663862653466cf00059b08c1fbcd4ca4456d6d6100c094a6726561646572a362656e00cf00059b08c1fbcd4cc0c00dc00000c090c000c0', 1, 1577836800102641, 0, 0);
INSERT INTO inbox VALUES (2, 9, 'billing', 'ben', NULL, NULL, NULL, NULL, 14, 0, '\x92ce2f9112fcdc0017a762696c6c696e67a362656ea56576656e74ac7265616465722f62656e2f31a44c656e74c42c92cf0001eb118e19a24383a4626f6f6ba54661757374a3666565a4322e3030a26174d7ff18585c605e0be100d9203539623038633166626365636135613064623863626165623063663862653530cf00059b08c1fbcedfa5466175737400c094a6726561646572a362656e01cf00059b08c1fbcedfc0c00ec00000c090c000c0', 0, 0, 0, 0);
INSERT INTO inbox VALUES (4, 11, 'bill', 'cy', 1577840400108755, NULL, NULL, 'attempt 1 at Charge failed: LookupError: bill cy is broken', NULL, 0, '\x92ce1542e309dc0017a462696c6ca26379a473656e64d9203539623038633166626534376334666566636362356432633633303965653365a6436861726765c41792cf00010f0116fd434981a6616d6f756e74a4332e3030d9203539623038633166626533663735613064623863626165623063663862653533cf00059b08c1fbe8d3ab7265616465722f63792f3001c094a6726561646572a2637900cf00059b08c1fbe47c96a762696c6c696e67a47361676192a6726561646572a2637992a44c656e74c42d92cf0001eb118e19a24383a4626f6f6ba648616d6c6574a3666565a4332e3030a26174d7ff19aa11805e0be100c0c2c0c0c00000c090c000c0', 1, 1577836800108755, 0, 0);
INSERT INTO inbox VALUES (5, 15, 'purchase', 'purchase-1', 1577836800525368, NULL, NULL, NULL, NULL, 0, '\x92ce005f1df0dc0017a87075726368617365aa70757263686173652d31a67369676e616cb570757263686173652f70757263686173652d312f33ac417474656d7074456e646564c48692cf0001ac1e0fb379f08aa473746570a764656c69766572a67469636b657403a6656e64696e67a46c6f7374a6726573756c74c0a56572726f72b26974732072756e74696d6520636c6f736564a974726163656261636ba0a473697465c0a8646561646c696e65cf00059b08c3c5db31a77265667573616cc0ab69735f686f70656c657373c2d9203539623038633166633130646135613961353838333835373533653162613632cf00059b08c2024438b570757263686173652f70757263686173652d312f3100c0c0c0c0c0c00000c090c000c0', 0, 0, 0, 0);
INSERT INTO letters VALUES ('59b08c1fbd5665a0db8cbaeb0cf8be51', 9, 'reader', 'ben', 'billing', 'ben', 'reader/ben/0', 'Lent', '59b08c1fbccc45a0db8cbaeb0cf8be4f', 1, 'LookupError: book Emma is broken', 'Traceback (most recent call last):
  File "sagacity/engine/turns.py", line 63, in take_turn
    effects = actor.on_receive(turn)
              ^^^^^^^^^^^^^^^^^^^^^^
  File "sagacity/engine/lanes/actor.py", line 89, in on_receive
    effects: Effects = self.behavior.turn(message)
                       ^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "sagacity/sagas/saga.py", line 148, in turn
    outputs = listed(handler.function(*receiver, event, *extras))
                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "tests/released/lending.py", line 100, in bill
    _need(f"book {event.book}")
  File "tests/released/lending.py", line 34, in _need
    raise LookupError(f"{part} is broken")
LookupError: book Emma is broken
', 1, 1577836800102641, 1577836800102641, '\x92ce2f928439dc0017a762696c6c696e67a362656ea56576656e74ac7265616465722f62656e2f30a44c656e74c42b92cf0001eb118e19a24383a4626f6f6ba4456d6d61a3666565a4312e3030a26174d7ff183fc3805e0be100d9203539623038633166626363633435613064623863626165623063663862653466cf00059b08c1fbcd4ca4456d6d6100c094a6726561646572a362656e00cf00059b08c1fbcd4cc0c00dc00000c090c000c0', '9097629164f3', '{"error_type":"LookupError","location":"lending.py:34 in _need","frames":[{"path":"tests/released/lending.py","line":34,"function":"_need","source":"raise LookupError(f\"{part} is broken\")"},{"path":"tests/released/lending.py","line":100,"function":"bill","source":"_need(f\"book {event.book}\")"},{"path":"sagacity/sagas/saga.py","line":148,"function":"turn","source":"outputs = listed(handler.function(*receiver, event, *extras))"},{"path":"sagacity/engine/lanes/actor.py","line":89,"function":"on_receive","source":"effects: Effects = self.behavior.turn(message)"},{"path":"sagacity/engine/turns.py","line":63,"function":"take_turn","source":"effects = actor.on_receive(turn)"}]}');
INSERT INTO partition_heads VALUES (0, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (1, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (2, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (3, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (4, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (5, 1, 12, 2017867861362137170);
INSERT INTO partition_heads VALUES (6, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (7, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (8, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (9, 1, 17, 2017867861362137170);
INSERT INTO partition_heads VALUES (10, 1, 23, 2017867861362137170);
INSERT INTO partition_heads VALUES (11, 1, 0, 2017867861362137170);
INSERT INTO partition_heads VALUES (12, 1, 10, 2017867861362137170);
INSERT INTO partition_heads VALUES (13, 1, 16, 2017867861362137170);
INSERT INTO partition_heads VALUES (14, 1, 14, 2017867861362137170);
INSERT INTO partition_heads VALUES (15, 1, 22, 2017867861362137170);
INSERT INTO projectors VALUES ('catalogue', '["reader/Erased", "reader/Rewritten"]', NULL);
INSERT INTO revisions VALUES ('purchase', '4abc45a9f29b6722', 0, 1577836800059378);
INSERT INTO sagacity_format VALUES (3);
INSERT INTO shapes VALUES ('bill', 'Charge', 297972331791177, 1, 3, '["record","Charge",null,[["amount","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('bill', 'Charged', 341550247789560, 1, 2, '["record","Charged",null,[["amount","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('fines', 'Counted', 529065497304363, 1, 4, '["record","Counted",null,[]]', '\x80');
INSERT INTO shapes VALUES ('fines', 'Lent', 539935607726659, 1, 5, '["record","Lent",null,[["at","datetime"],["book","str"],["fee","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('fines', 'Overdue', 555619659485922, 1, 6, '["record","Overdue",null,[["fine","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('purchase', 'Invoice', 469494812641492, 1, 8, '["record","Invoice",null,[["total","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('purchase', 'NoneType', 284271479207981, 1, 9, '"None"', '\x80');
INSERT INTO shapes VALUES ('purchase', 'Order', 427634331787626, 1, 7, '["record","Order",null,[["book","str"]]]', '\x80');
INSERT INTO shapes VALUES ('purchase', 'str', 535536500505121, 1, 10, '"str"', '\x80');
INSERT INTO shapes VALUES ('reader', 'Lend', 329623639879654, 1, 1, '["record","Lend",null,[["book","str"],["fee","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('reader', 'Lent', 539935607726659, 1, 0, '["record","Lent",null,[["at","datetime"],["book","str"],["fee","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'DiscardLetter', 326019348611892, 1, 14, '["record","DiscardLetter",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'LetterDiscarded', 315153533651741, 1, 12, '["record","LetterDiscarded",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'LetterReplayed', 475512877994107, 1, 11, '["record","LetterReplayed",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'ReplayLetter', 336035945845497, 1, 13, '["record","ReplayLetter",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO snapshots VALUES ('bill', 'ann', 3, 'cde2fcbaa153c2c4', '\x92cee8c79b6f92cf0001fcfeba326d8f81a76368617267657393a4312e3530a4322e3530a4332e3530');
INSERT INTO snapshots VALUES ('fines', 'ann', 3, '498db2fa8a2d3d9e', '\x92cedbf66ef692cf000186caa2d6973981a56c6f616e7303');
INSERT INTO snapshots VALUES ('purchase', 'purchase-1', 4, 'bd8003a998b4f7c1', '\x92ceb5cc67e892cf0001e16abd35f0a0de0031a57374617465a772756e6e696e67a5696e70757482ab7061636b65645f74797065a54f72646572a67061636b6564c41892cf000184ee6070a16a81a4626f6f6ba74976616e686f65ab66697273745f696e70757482ab7061636b65645f74797065a54f72646572a67061636b6564c41892cf000184ee6070a16a81a4626f6f6ba74976616e686f65a576616c7565c0a56572726f72c0a77265667573616cc0ab61636365707465645f6174cf00059b08c1fc125daa737461727465645f6174cf00059b08c1fc125daa67656e65726174696f6e00ae66697273745f73657175656e636500a76f76657264756590ae636f7272656c6174696f6e5f6964d9203539623038633166633130646135613961353838333835373533653162613632a86d65746164617461c0a4686f707300a57472616365c0a96861735f626567756ec3a8646561646c696e65c0a67065726d6974c0a6717565756564c0b06861735f7472616e73616374696f6e73c2a4666f726bc0a56361757365a0a963616e63656c6c6564c0a969735f68616c746564c2a77265706c61797300a87265766973696f6e00a761776169746572c0a77061746368657390a86d6573736167657380a77265706c69657380ad756e6b6e6f776e5f747970657380aa6f7065726174696f6e7382a3627579de0038a46b696e64a473746570a9617267756d656e747390b06861735f636f6d70656e736174696f6ec2a66f726967696e00a56e616d6573a0a573696e6365cf00059b08c1fc125da5756e74696cc0a67469636b6574c0a6686f6c646572a0a8626567616e5f6174cf00059b08c1fc125da974696d65735f6f7574cf00059b08c3c5d5dda57175657565a0a67065726d6974c0a46e6f7465a0a664656c61797300a8617474656d70747301a76372617368657300a8656e6465645f627902a6726573756c7482ab7061636b65645f74797065a7496e766f696365a67061636b6564c41792cf0001ab00c78808d481a5746f74616ca531322e3530a56572726f72c0a77265667573616cc0aa736574746c65645f6174cf00059b08c1fc17b6a574616b656ec0a661736b5f6964a0a47365656e00a6736f75726365a0a677696e6e6572a0a769646c655f696e90aa69735f73746f70706564c2ac69735f6162616e646f6e6564c2a7756e77696e6473c2a6646f7562747390a7756e656e64656490a772756e6e696e6790aa6c6f73745f756e646f7390b06561726c6965725f617474656d70747300aa756e646f5f6572726f72a0af69735f6c6566745f72756e6e696e67c2a8646561646c696e6500ab6c6174655f726573756c74c0ad656e6465645f6c6174655f617400aa69735f77616974696e67c2b069735f7472616e73616374696f6e616cc2aa69735f766f6964696e67c2aa766f69645f636175736593a0a0c0a5766f69647300aa6861735f6661696c6564c2a8696e5f646f756274c2a573636f7065c0ac74696d65735f71756575656400a969735f706173736564c2ac69735f6f76657274616b656ec2ae69735f756e646f6e655f6c617465c2ab69735f676976656e5f7570c2aa756e646f5f626567616e00a9756e646f6e655f6174c0a764656c69766572de0038a46b696e64a473746570a9617267756d656e747390b06861735f636f6d70656e736174696f6ec2a66f726967696e00a56e616d6573a0a573696e6365cf00059b08c1fc17b6a5756e74696cc0a67469636b657403a6686f6c646572b2646238636261656230636638626534362f30a8626567616e5f6174cf00059b08c1fc17b6a974696d65735f6f7574cf00059b08c3c5db36a57175657565a0a67065726d6974c0a46e6f7465a0a664656c61797300a8617474656d70747301a76372617368657300a8656e6465645f627900a6726573756c74c0a56572726f72c0a77265667573616cc0aa736574746c65645f6174c0a574616b656ec0a661736b5f6964a0a47365656e01a6736f75726365a0a677696e6e6572a0a769646c655f696e90aa69735f73746f70706564c2ac69735f6162616e646f6e6564c2a7756e77696e6473c2a6646f7562747390a7756e656e64656490a772756e6e696e6790aa6c6f73745f756e646f7390b06561726c6965725f617474656d70747300aa756e646f5f6572726f72a0af69735f6c6566745f72756e6e696e67c2a8646561646c696e6500ab6c6174655f726573756c74c0ad656e6465645f6c6174655f617400aa69735f77616974696e67c2b069735f7472616e73616374696f6e616cc2aa69735f766f6964696e67c2aa766f69645f636175736593a0a0c0a5766f69647300aa6861735f6661696c6564c2a8696e5f646f756274c2a573636f7065c0ac74696d65735f71756575656400a969735f706173736564c2ac69735f6f76657274616b656ec2ae69735f756e646f6e655f6c617465c2ab69735f676976656e5f7570c2aa756e646f5f626567616e00a9756e646f6e655f6174c0a46275737981a764656c69766572c0a87265747279696e6780a671756575657380a9726563656976696e6780a6726163696e6780a67061726b656480a76d656d6265727380ac627573795f6d656d6265727380a7736574746c656491a3627579ae6661696c65645f6761746865727390a5726163657380a7746f5f756e646f80ad746f5f756e646f5f616761696e80a8746f5f617761697480a76177616974656480b3636f6d70656e736174696f6e5f6572726f727380b16861735f6c6f73745f617474656d707473c2');
INSERT INTO snapshots VALUES ('reader', 'ann', 3, 'a78cf7213036b4d8', '\x92ceb1abfc5492cf0001013edd2b0a7f81a5626f6f6b7393a742656c6f766564a743616e64696465a744726163756c61');
INSERT INTO statuses VALUES ('purchase-1', 'purchase', 'running', 'step', 1577836800000000, 1577836800119389, 0, NULL);
INSERT INTO stored_events VALUES (1, 12, 'reader', 'ann', 0, 'Lent', '\x92cf0001eb118e19a24383a4626f6f6ba742656c6f766564a3666565a4312e3530a26174d7ff12e40f405e0be100', '59b08c1fb71c05a0db8cbaeb0cf8be47', 'Beloved', 1577836800079234, 0, NULL, 3757396176614139825, NULL, 'Lend', '\x92cf00012bca7bf6efe682a4626f6f6ba742656c6f766564a3666565a4312e3530', 1, NULL, NULL, 1734093686);
INSERT INTO stored_events VALUES (2, 15, 'fines', 'ann', 0, 'Counted', '\x92cf0001e12ea9079d2b80', '59b08c1fb71c05a0db8cbaeb0cf8be47', 'reader/ann/0', 1577836800081017, 0, NULL, 6288218474099237331, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (3, 5, 'bill', 'ann', 0, 'Charged', '\x92cf000136a35d3143f881a6616d6f756e74a4312e3530', '59b08c1fb71c05a0db8cbaeb0cf8be47', '59b08c1fb75827baa6ee9485cabc8578', 1577836800081017, 1, NULL, 6096524059106077414, NULL, 'Charge', '\x92cf00010f0116fd434981a6616d6f756e74a4312e3530', 1, 'reader/ann/0', 'billing', 383073035);
INSERT INTO stored_events VALUES (4, 12, 'reader', 'ann', 1, 'Lent', '\x92cf0001eb118e19a24383a4626f6f6ba743616e64696465a3666565a4322e3530a26174d7ff14fdd7205e0be100', '59b08c1fb97ce5a0db8cbaeb0cf8be49', 'Candide', 1577836800088045, 0, NULL, 368078115365634599, NULL, 'Lend', '\x92cf00012bca7bf6efe682a4626f6f6ba743616e64696465a3666565a4322e3530', 1, NULL, NULL, 595025177);
INSERT INTO stored_events VALUES (5, 15, 'fines', 'ann', 1, 'Counted', '\x92cf0001e12ea9079d2b80', '59b08c1fb97ce5a0db8cbaeb0cf8be49', 'reader/ann/1', 1577836800088689, 0, NULL, 8731329249060142611, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (6, 5, 'bill', 'ann', 1, 'Charged', '\x92cf000136a35d3143f881a6616d6f756e74a4322e3530', '59b08c1fb97ce5a0db8cbaeb0cf8be49', '59b08c1fb97eda995862c752033ac18d', 1577836800088689, 1, NULL, 8332024263442018268, NULL, 'Charge', '\x92cf00010f0116fd434981a6616d6f756e74a4322e3530', 1, 'reader/ann/1', 'billing', 4185215208);
INSERT INTO stored_events VALUES (7, 12, 'reader', 'ann', 2, 'Lent', '\x92cf0001eb118e19a24383a4626f6f6ba744726163756c61a3666565a4332e3530a26174d7ff160e8ba05e0be100', '59b08c1fba9445a0db8cbaeb0cf8be4b', 'Dracula', 1577836800092513, 0, NULL, 4294842222921166233, NULL, 'Lend', '\x92cf00012bca7bf6efe682a4626f6f6ba744726163756c61a3666565a4332e3530', 1, NULL, NULL, 3045723639);
INSERT INTO stored_events VALUES (8, 15, 'fines', 'ann', 2, 'Counted', '\x92cf0001e12ea9079d2b80', '59b08c1fba9445a0db8cbaeb0cf8be4b', 'reader/ann/2', 1577836800093137, 0, NULL, 2929861614860982290, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (9, 5, 'bill', 'ann', 2, 'Charged', '\x92cf000136a35d3143f881a6616d6f756e74a4332e3530', '59b08c1fba9445a0db8cbaeb0cf8be4b', '59b08c1fba9613379a976e7eaedecb25', 1577836800093137, 1, NULL, 2484903842172081533, NULL, 'Charge', '\x92cf00010f0116fd434981a6616d6f756e74a4332e3530', 1, 'reader/ann/2', 'billing', 2789727278);
INSERT INTO stored_events VALUES (10, 12, 'reader', 'ann', 3, 'Lent', '\x92cf0001eb118e19a24383a4626f6f6ba8c38976656c696e61a3666565a4342e3530a26174d7ff17396f405e0be100', '59b08c1fbbc645a0db8cbaeb0cf8be4d', 'Évelina', 1577836800097410, 0, NULL, 4551566603081131649, NULL, 'Lend', '\x92cf00012bca7bf6efe682a4626f6f6ba8c38976656c696e61a3666565a4342e3530', 1, NULL, NULL, 863766160);
INSERT INTO stored_events VALUES (11, 15, 'fines', 'ann', 3, 'Counted', '\x92cf0001e12ea9079d2b80', '59b08c1fbbc645a0db8cbaeb0cf8be4d', 'reader/ann/3', 1577836800098016, 0, NULL, 3481866547437864914, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (12, 5, 'bill', 'ann', 3, 'Charged', '\x92cf000136a35d3143f881a6616d6f756e74a4342e3530', '59b08c1fbbc645a0db8cbaeb0cf8be4d', '59b08c1fbbc82d87c432594f0ea87577', 1577836800098016, 1, NULL, 6784563381309228816, NULL, 'Charge', '\x92cf00010f0116fd434981a6616d6f756e74a4342e3530', 1, 'reader/ann/3', 'billing', 3522597495);
INSERT INTO stored_events VALUES (13, 14, 'reader', 'ben', 0, 'Lent', '\x92cf0001eb118e19a24383a4626f6f6ba4456d6d61a3666565a4312e3030a26174d7ff183fc3805e0be100', '59b08c1fbccc45a0db8cbaeb0cf8be4f', 'Emma', 1577836800101708, 0, NULL, 4065777499042345163, NULL, 'Lend', '\x92cf00012bca7bf6efe682a4626f6f6ba4456d6d61a3666565a4312e3030', 1, NULL, NULL, 708747620);
INSERT INTO stored_events VALUES (14, 14, 'reader', 'ben', 1, 'Lent', '\x92cf0001eb118e19a24383a4626f6f6ba54661757374a3666565a4322e3030a26174d7ff18585c605e0be100', '59b08c1fbceca5a0db8cbaeb0cf8be50', 'Faust', 1577836800102111, 0, NULL, 4789450499092859113, NULL, 'Lend', '\x92cf00012bca7bf6efe682a4626f6f6ba54661757374a3666565a4322e3030', 1, NULL, NULL, 2914684077);
INSERT INTO stored_events VALUES (15, 13, 'fines', 'ben', 0, 'Counted', '\x92cf0001e12ea9079d2b80', '59b08c1fbccc45a0db8cbaeb0cf8be4f', 'reader/ben/0', 1577836800102641, 0, NULL, 7506056613593073414, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (16, 13, 'fines', 'ben', 1, 'Counted', '\x92cf0001e12ea9079d2b80', '59b08c1fbceca5a0db8cbaeb0cf8be50', 'reader/ben/1', 1577836800102641, 0, NULL, 31110975253977286, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (17, 9, 'reader', 'cy', 0, 'Lent', '\x92cf0001eb118e19a24383a4626f6f6ba648616d6c6574a3666565a4332e3030a26174d7ff19aa11805e0be100', '59b08c1fbe3f75a0db8cbaeb0cf8be53', 'Hamlet', 1577836800107644, 0, NULL, 4768508581343023089, NULL, 'Lend', '\x92cf00012bca7bf6efe682a4626f6f6ba648616d6c6574a3666565a4332e3030', 1, NULL, NULL, 500544645);
INSERT INTO stored_events VALUES (18, 10, 'fines', 'cy', 0, 'Counted', '\x92cf0001e12ea9079d2b80', '59b08c1fbe3f75a0db8cbaeb0cf8be53', 'reader/cy/0', 1577836800108755, 0, NULL, 3939544315075441020, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (19, 15, 'purchase', 'purchase-1', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a54f72646572a67061636b6564c41892cf000184ee6070a16a81a4626f6f6ba74976616e686f65a87265766973696f6e00a26174cf00059b08c1fc125dae636f7272656c6174696f6e5f6964d9203539623038633166633130646135613961353838333835373533653162613632a86d65746164617461c0a4686f707300a57472616365c0a8646561646c696e65c0a769735f68656c64c2', '59b08c1fc10da5a9a588385753e1ba62', '59b08c1fc10da5a9a588385753e1ba62', 1577836800119389, 0, NULL, 8503396839753741051, NULL, 'Order', '\x92cf000184ee6070a16a81a4626f6f6ba74976616e686f65', 2, NULL, NULL, 2766411619);
INSERT INTO stored_events VALUES (20, 15, 'purchase', 'purchase-1', 1, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a3627579a7617474656d707401a26174cf00059b08c1fc125da46b696e64a473746570a9617267756d656e7473c0b06861735f636f6d70656e736174696f6ec2b069735f7472616e73616374696f6e616cc2a6686f6c646572b2646238636261656230636638626534362f30a8646561646c696e65cf00059b08c3c5d5dda57175657565a0a66f726967696e00a56e616d6573a0', '59b08c1fc10da5a9a588385753e1ba62', '59b08c1fc10da5a9a588385753e1ba62', 1577836800119389, 0, NULL, 8503396839900373709, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (21, 15, 'purchase', 'purchase-1', 2, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570a3627579a6726573756c7482ab7061636b65645f74797065a7496e766f696365a67061636b6564c41792cf0001ab00c78808d481a5746f74616ca531322e3530a26174cf00059b08c1fc17b6', '59b08c1fc10da5a9a588385753e1ba62', 'purchase/purchase-1/1', 1577836800120758, 0, NULL, 4776543977678222831, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (22, 15, 'purchase', 'purchase-1', 3, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a764656c69766572a7617474656d707401a26174cf00059b08c1fc17b6a46b696e64a473746570a9617267756d656e7473c0b06861735f636f6d70656e736174696f6ec2b069735f7472616e73616374696f6e616cc2a6686f6c646572b2646238636261656230636638626534362f30a8646561646c696e65cf00059b08c3c5db36a57175657565a0a66f726967696e00a56e616d6573a0', '59b08c1fc10da5a9a588385753e1ba62', 'purchase/purchase-1/1', 1577836800120758, 0, NULL, 4776543977783110892, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (23, 10, 'reader', 'di', 0, 'Lent', '\x92cf0001eb118e19a24383a4626f6f6ba34b696da3666565a4342e3030a26174d7ff805286605e0be100', '59b08c202735f5b48a8f57e5374071c8', 'Kim', 1577836800538223, 0, NULL, 1641538073768713420, NULL, 'Lend', '\x92cf00012bca7bf6efe682a4626f6f6ba34b696da3666565a4342e3030', 1, NULL, NULL, 198457006);
INSERT INTO timers VALUES ('fines', 'ann', 'overdue', 15, 1579046400098016, '59b08c1fbbc821c77c4a1d1d0ffc805a', '\x92ce98a26dbddc0017a566696e6573a3616e6ea574696d6572d9203539623038633166626263383231633737633461316431643066666338303561a74f766572647565c41392cf0001f955486f12e281a466696e65a23430d9203539623038633166626263363435613064623863626165623063663862653464cf00059b08c1fbbee0ac7265616465722f616e6e2f3300c0c0c0c0c0a76f766572647565cf00059c2263c2fee000c090c000c0', 0);
INSERT INTO timers VALUES ('fines', 'ben', 'overdue', 13, 1579046400102641, '59b08c1fbcedfa91661f1aa1eb3b15ae', '\x92cefaa2185adc0017a566696e6573a362656ea574696d6572d9203539623038633166626365646661393136363166316161316562336231356165a74f766572647565c41392cf0001f955486f12e281a466696e65a23230d9203539623038633166626365636135613064623863626165623063663862653530cf00059b08c1fbd0f1ac7265616465722f62656e2f3100c0c0c0c0c0a76f766572647565cf00059c2263c310f100c090c000c0', 0);
INSERT INTO timers VALUES ('fines', 'cy', 'overdue', 10, 1579046400108755, '59b08c1fbe47ca36c804cb9c6de262c3', '\x92ceb95cccb5dc0017a566696e6573a26379a574696d6572d9203539623038633166626534376361333663383034636239633664653236326333a74f766572647565c41392cf0001f955486f12e281a466696e65a23130d9203539623038633166626533663735613064623863626165623063663862653533cf00059b08c1fbe8d3ab7265616465722f63792f3000c0c0c0c0c0a76f766572647565cf00059c2263c328d300c090c000c0', 0);
SELECT pg_catalog.setval('inbox_id_seq', 5, true);
SELECT pg_catalog.setval('positions', 23, true);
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
