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
INSERT INTO components VALUES ('census', 'census', 'workflow', 1);
INSERT INTO components VALUES ('census/steps', 'census/steps', 'steps', 1);
INSERT INTO components VALUES ('greeting', 'greeting', 'workflow', 1);
INSERT INTO components VALUES ('greeting/expiry', 'greeting/expiry', 'retention', 1);
INSERT INTO components VALUES ('greeting/steps', 'greeting/steps', 'steps', 1);
INSERT INTO components VALUES ('june', 'june', 'cron', 1);
INSERT INTO components VALUES ('member', 'member', 'aggregate', 1);
INSERT INTO components VALUES ('printer', 'printer', 'limit', 1);
INSERT INTO components VALUES ('renewal', 'renewal', 'workflow', 1);
INSERT INTO components VALUES ('renewal/steps', 'renewal/steps', 'steps', 1);
INSERT INTO components VALUES ('sagacity.dlq', 'sagacity.dlq', 'aggregate', 1);
INSERT INTO components VALUES ('vetting', 'vetting', 'workflow', 1);
INSERT INTO components VALUES ('vetting/steps', 'vetting/steps', 'steps', 1);
INSERT INTO editions VALUES ('ben', 'member', -1, NULL, 0);
INSERT INTO editions VALUES ('cy', 'member', 1, NULL, 0);
INSERT INTO editions VALUES ('greeting-1', 'greeting', -2, 'completed', 0);
INSERT INTO outcomes VALUES ('second', 'member', 'ann', 'Join', '\x92cf0001e9363ced0a2181a764657461696c7385a5656d61696ca0a47469657202a7706179735f627982a85f5f747970655f5fa7566f7563686572a5746f6b656ed92430303030303030302d303030302d303030302d303030302d303030303030303030303037a573696e6365c72800323031392d31302d32375430323a33303a30302b30313a30302031204575726f70652f5061726973a95f5f756e7365745f5f91a5656d61696c', '59b08c2196a3b551ef7bc52fbc443181', NULL, 1577836802042449, 'rejected', 1, 1, NULL, 'joined', 'joined already', '{"classes":[["JoinedAlready",2786490725]],"attributes":{"args":"ks8AAbe8yYsw8JGuam9pbmVkIGFscmVhZHk=","tier":"ks8AAdDFbEmSMKRHT0xE"},"text":"joined already"}', 3086267920, NULL);
INSERT INTO partition_heads VALUES (0, 1, 22, 3425648864669803447);
INSERT INTO partition_heads VALUES (1, 1, 32, 3425648864669803447);
INSERT INTO partition_heads VALUES (2, 1, 40, 3425648864669803447);
INSERT INTO partition_heads VALUES (3, 1, 7, 3425648864669803447);
INSERT INTO partition_heads VALUES (4, 1, 0, 3425648864669803447);
INSERT INTO partition_heads VALUES (5, 1, 0, 3425648864669803447);
INSERT INTO partition_heads VALUES (6, 1, 43, 3425648864669803447);
INSERT INTO partition_heads VALUES (7, 1, 0, 3425648864669803447);
INSERT INTO partition_heads VALUES (8, 1, 0, 3425648864669803447);
INSERT INTO partition_heads VALUES (9, 1, 35, 3425648864669803447);
INSERT INTO partition_heads VALUES (10, 1, 0, 3425648864669803447);
INSERT INTO partition_heads VALUES (11, 1, 4, 3425648864669803447);
INSERT INTO partition_heads VALUES (12, 1, 13, 3425648864669803447);
INSERT INTO partition_heads VALUES (13, 1, 0, 3425648864669803447);
INSERT INTO partition_heads VALUES (14, 1, 5, 3425648864669803447);
INSERT INTO partition_heads VALUES (15, 1, 0, 3425648864669803447);
INSERT INTO permits VALUES ('printer', '', '', '1', 1, 'spent', 1, 1577836804063739);
INSERT INTO permits VALUES ('printer', '', '', '2', 1, 'spent', 2, 1577836804066417);
INSERT INTO permits VALUES ('printer', '', '', '3', 1, 'spent', 3, 1577836804069463);
INSERT INTO permits VALUES ('printer', '', '', '4', 1, 'spent', 4, 1577836804071108);
INSERT INTO revisions VALUES ('census', 'db5c6f5d468a3ef2', 0, 1577836802037040);
INSERT INTO revisions VALUES ('greeting', 'd061eac399984189', 0, 1577836802037040);
INSERT INTO revisions VALUES ('june', '0 0 1 6 * UTC', 0, 1577836802037040);
INSERT INTO revisions VALUES ('renewal', '8d3ebc50c53aeb41', 0, 1577836802037040);
INSERT INTO revisions VALUES ('vetting', '60e42c61b658f682', 0, 1577836802037040);
INSERT INTO run_labels VALUES ('\xdf48c03cf8cfec31674bc34dcaaad0ba', 1577836804054448, 'renewal-ann', 'renewal');
INSERT INTO run_labels VALUES ('\xdf48c03cf8cfec31674bc34dcaaad0ba', 1577836804059457, 'renewal-cy', 'renewal');
INSERT INTO run_labels VALUES ('\xdf48c03cf8cfec31674bc34dcaaad0ba', 1577836804066417, 'renewal-ann/143c4f1c0052a34a', 'vetting');
INSERT INTO run_labels VALUES ('\xdf48c03cf8cfec31674bc34dcaaad0ba', 1577836804071108, 'renewal-cy/5c1f54080b26b586', 'vetting');
INSERT INTO sagacity_format VALUES (3);
INSERT INTO shapes VALUES ('census', 'NoneType', 284271479207981, 1, 10, '"None"', '\x80');
INSERT INTO shapes VALUES ('census', 'datetime', 370496911751985, 1, 9, '"datetime"', '\x80');
INSERT INTO shapes VALUES ('greeting', 'NoneType', 284271479207981, 1, 8, '"None"', '\x80');
INSERT INTO shapes VALUES ('greeting', 'str', 535536500505121, 1, 7, '"str"', '\x80');
INSERT INTO shapes VALUES ('member', 'Join', 537894136384033, 1, 2, '["record","Join",null,[["details",["record","Details",null,[["email","str"],["pays_by",["union",[["Card",true,["dict"],["record","Card",null,[["token","UUID"]]]],["None",false,["NoneType"],"None"],["Voucher",true,["dict"],["record","Voucher",null,[["token","UUID"]]]]]]],["since",["union",[["None",false,["NoneType"],"None"],["datetime",false,["datetime"],"datetime"]]]],["tier",["enum","Tier",[["GOLD",2],["PLAIN",1]]]]]]]]]', '\x84ad44657461696c732e656d61696c92a3737472c401a0ac44657461696c732e746965729293a4656e756da4546965729292a4474f4c440292a5504c41494e01c40101af44657461696c732e706179735f62799292a5756e696f6e9394a443617264c391a46469637494a67265636f7264a443617264c09192a5746f6b656ea45555494494a44e6f6e65c291a84e6f6e6554797065a44e6f6e6594a7566f7563686572c391a46469637494a67265636f7264a7566f7563686572c09192a5746f6b656ea455554944c401c0ad44657461696c732e73696e63659292a5756e696f6e9294a44e6f6e65c291a84e6f6e6554797065a44e6f6e6594a86461746574696d65c291a86461746574696d65a86461746574696d65c401c0');
INSERT INTO shapes VALUES ('member', 'Joined', 311584520302794, 2, 0, '["record","Joined",null,[["details",["record","Details",null,[["email","str"],["pays_by",["union",[["Card",true,["dict"],["record","Card",null,[["token","UUID"]]]],["None",false,["NoneType"],"None"],["Voucher",true,["dict"],["record","Voucher",null,[["token","UUID"]]]]]]],["since",["union",[["None",false,["NoneType"],"None"],["datetime",false,["datetime"],"datetime"]]]],["tier",["enum","Tier",[["GOLD",2],["PLAIN",1]]]]]]]]]', '\x84ad44657461696c732e656d61696c92a3737472c401a0ac44657461696c732e746965729293a4656e756da4546965729292a4474f4c440292a5504c41494e01c40101af44657461696c732e706179735f62799292a5756e696f6e9394a443617264c391a46469637494a67265636f7264a443617264c09192a5746f6b656ea45555494494a44e6f6e65c291a84e6f6e6554797065a44e6f6e6594a7566f7563686572c391a46469637494a67265636f7264a7566f7563686572c09192a5746f6b656ea455554944c401c0ad44657461696c732e73696e63659292a5756e696f6e9294a44e6f6e65c291a84e6f6e6554797065a44e6f6e6594a86461746574696d65c291a86461746574696d65a86461746574696d65c401c0');
INSERT INTO shapes VALUES ('member', 'Owe', 405114758724879, 1, 3, '["record","Owe",null,[["amount","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('member', 'Owed', 540945560034640, 1, 1, '["record","Owed",null,[["amount","Decimal"]]]', '\x80');
INSERT INTO shapes VALUES ('renewal', 'Signed', 314264471011641, 1, 15, '["record","Signed",null,[["by","str"]]]', '\x80');
INSERT INTO shapes VALUES ('renewal', 'str', 535536500505121, 1, 6, '"str"', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'DiscardLetter', 326019348611892, 1, 14, '["record","DiscardLetter",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'LetterDiscarded', 315153533651741, 1, 12, '["record","LetterDiscarded",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'LetterReplayed', 475512877994107, 1, 11, '["record","LetterReplayed",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('sagacity.dlq', 'ReplayLetter', 336035945845497, 1, 13, '["record","ReplayLetter",null,[["component","str"],["error","str"],["letter_id","str"],["message_id","str"],["message_type","str"],["root","str"]]]', '\x80');
INSERT INTO shapes VALUES ('vetting', 'UUID', 437181541499205, 1, 5, '"UUID"', '\x80');
INSERT INTO shapes VALUES ('vetting', 'str', 535536500505121, 1, 4, '"str"', '\x80');
INSERT INTO statuses VALUES ('renewal-ann', 'renewal', 'running', 'child', 1577836804000000, 1577836804054448, 0, '{"user":"zoë"}');
INSERT INTO statuses VALUES ('renewal-ann/143c4f1c0052a34a', 'vetting', 'running', 'timer', 1577836804000000, 1577836804066417, 0, '{"user":"zoë"}');
INSERT INTO statuses VALUES ('renewal-cy', 'renewal', 'running', 'child', 1577836804000000, 1577836804059457, 0, '{"user":"zoë"}');
INSERT INTO statuses VALUES ('renewal-cy/5c1f54080b26b586', 'vetting', 'running', 'timer', 1577836804000000, 1577836804071108, 0, '{"user":"zoë"}');
INSERT INTO stored_events VALUES (1, 12, 'member', 'ann', 0, 'Joined', '\x92cf00011b626ca670ca81a764657461696c7385a5656d61696ca0a47469657202a7706179735f627982a85f5f747970655f5fa7566f7563686572a5746f6b656ed92430303030303030302d303030302d303030302d303030302d303030303030303030303037a573696e6365c72800323031392d31302d32375430323a33303a30302b30313a30302031204575726f70652f5061726973a95f5f756e7365745f5f91a5656d61696c', '59b08c2196462551ef7bc52fbc443180', 'first', 1577836802041468, 0, NULL, 1260079871586639946, '{"user":"zoë"}', 'Join', '\x92cf0001e9363ced0a2181a764657461696c7385a5656d61696ca0a47469657202a7706179735f627982a85f5f747970655f5fa7566f7563686572a5746f6b656ed92430303030303030302d303030302d303030302d303030302d303030303030303030303037a573696e6365c72800323031392d31302d32375430323a33303a30302b30313a30302031204575726f70652f5061726973a95f5f756e7365745f5f91a5656d61696c', 1, NULL, NULL, 3625864161);
INSERT INTO stored_events VALUES (3, 0, 'member', 'cy', 0, 'Joined', '\x92cf00011b626ca670ca81a764657461696c7385a5656d61696ca0a47469657201a7706179735f6279c0a573696e6365c0a95f5f756e7365745f5f94a5656d61696ca7706179735f6279a573696e6365a474696572', '59b08c21977975a9a1503c24ba25bdf5', '59b08c21977975a9a1503c24ba25bdf5', 1577836802046028, 0, NULL, 2613332298472718064, NULL, 'Join', '\x9200c0', 1, NULL, NULL, 1493378069);
INSERT INTO stored_events VALUES (4, 11, 'june', 'ticks', 0, 'Scheduled', '\x92cf0001daad41be2b9884aa65787072657373696f6ea930203020312036202aa47a6f6e65a3555443a56166746572d7ff0b3051a05e0be102a87265766973696f6e00', 'opened/1577836802036977', 'opened/1577836802036977', 1577836802046929, 0, NULL, 3651472132956792121, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (5, 14, 'member', 'ben', -1, 'Erased', '\x92cf0001691c5c46f4c883a6646f6d61696ea66d656d626572a4726f6f74a362656ea6726561736f6ea561736b6564', '59b08c2197afc551ef7bc52fbc443183', '59b08c2197afc551ef7bc52fbc443183', 1577836802049741, 0, NULL, 8978799072206137370, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (6, 0, 'member', 'cy', -1, 'Rewritten', '\x92cf00011a9b8ec6479783a6646f6d61696ea66d656d626572a4726f6f74a26379a6726561736f6ea561736b6564', '59b08c2199724551ef7bc52fbc443184', '59b08c2199724551ef7bc52fbc443184', 1577836802055208, 0, NULL, 8631920917488990145, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (7, 3, 'member', 'di', 0, 'Owed', '\x92cf0001ebfcb3f2dd5081a6616d6f756e74a133', '59b08c219a112551ef7bc52fbc443185', '59b08c219a112551ef7bc52fbc443185', 1572139800000000, -1, NULL, 6987081749292576974, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (11, 1, 'renewal', 'renewal-ann', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40e92cf0001e7114ee07a21a3616e6ea87265766973696f6e00a26174cf00059b08c2381db0ae636f7272656c6174696f6e5f6964d9203539623038633233383137393935613961313530336332346261323562646637a86d65746164617461af7b2275736572223a227a6fc3ab227da4686f707300a57472616365c0a8646561646c696e65c0a769735f68656c64c2', '59b08c23817995a9a1503c24ba25bdf7', '59b08c23817995a9a1503c24ba25bdf7', 1577836804054448, 0, NULL, 5315401677233501790, '{"user":"zoë"}', 'str', '\x92cf0001e7114ee07a21a3616e6e', 2, NULL, NULL, 3686421332);
INSERT INTO stored_events VALUES (12, 1, 'renewal', 'renewal-ann', 1, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a361736ba7617474656d707401a26174cf00059b08c2381db0a46b696e64a7636f6d6d616e64a9617267756d656e74739382ab7061636b65645f74797065a0a67061636b6564c4099200a66d656d62657282ab7061636b65645f74797065a0a67061636b6564c4069200a3616e6e82ab7061636b65645f74797065a34f7765a67061636b6564c41792cf0001707321497d0f81a6616d6f756e74a4392e3930b06861735f636f6d70656e736174696f6ec3b069735f7472616e73616374696f6e616cc2a6686f6c646572a0a8646561646c696e6500a57175657565a0a66f726967696e00a56e616d6573a0', '59b08c23817995a9a1503c24ba25bdf7', '59b08c23817995a9a1503c24ba25bdf7', 1577836804054448, 0, NULL, 5315401676374391789, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (13, 12, 'member', 'ann', 1, 'Owed', '\x92cf0001ebfcb3f2dd5081a6616d6f756e74a4392e3930', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2381799bc2ea00d1fe8fe1ae49', 1577836804054448, 1, NULL, 2469576028792305405, '{"user":"zoë"}', 'Owe', '\x92cf0001707321497d0f81a6616d6f756e74a4392e3930', 1, 'renewal/renewal-ann/1', 'renewal', 1031421060);
INSERT INTO stored_events VALUES (14, 1, 'renewal', 'renewal-ann', 2, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570a361736ba6726573756c7482ab7061636b65645f74797065a752656365697074a67061636b6564c4ed92cf0001db42b4d9935a88aa636f6d6d616e645f6964d9203539623038633233383137393962633265613030643166653866653161653439ae636f7272656c6174696f6e5f6964d9203539623038633233383137393935613961313530336332346261323562646637ad6e6578745f73657175656e636502a26174cf00059b08c2381db0a8706f736974696f6e0da66576656e74739182ab7061636b65645f74797065a44f776564a67061636b6564c41792cf0001ebfcb3f2dd5081a6616d6f756e74a4392e3930a86d65746164617461af7b2275736572223a227a6fc3ab227da9706f736974696f6e73910da26174cf00059b08c2381db0', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2381db0b7e022941e5b51f581f', 1577836804054448, 0, NULL, 8442149570014870169, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (15, 1, 'renewal', 'renewal-ann', 3, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570b36761746865722e302f7072696e745f70617373a7617474656d707401a26174cf00059b08c2381db0a46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c41492cf0001e7114ee07a21a9616e6e2066726f6e74b06861735f636f6d70656e736174696f6ec3b069735f7472616e73616374696f6e616cc2a6686f6c646572a0a8646561646c696e6500a57175657565a0a66f726967696ecf0008cc981f500000a56e616d6573a473696465', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2381db0b7e022941e5b51f581f', 1577836804054448, 0, NULL, 8442149571333203630, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (16, 1, 'renewal', 'renewal-ann', 4, 'AttemptQueued', '\x92cf0001ed5cad1ab02185a473746570b36761746865722e302f7072696e745f70617373a57175657565ad6c696d69743a7072696e746572a5756e74696cc0a46e6f7465a0a67065726d697484a56c696d6974a77072696e746572a36b6579a0a67469636b657404aa6772616e7465645f617400', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2381db0b7e022941e5b51f581f', 1577836804054448, 0, NULL, 8442149573279706534, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (17, 1, 'renewal', 'renewal-ann', 5, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570b36761746865722e312f7072696e745f70617373a7617474656d707401a26174cf00059b08c2381db0a46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c41392cf0001e7114ee07a21a8616e6e206261636bb06861735f636f6d70656e736174696f6ec3b069735f7472616e73616374696f6e616cc2a6686f6c646572a0a8646561646c696e6500a57175657565a0a66f726967696ecf0008cc981f500000a56e616d6573a473696465', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2381db0b7e022941e5b51f581f', 1577836804054448, 0, NULL, 8442149569858362092, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (18, 1, 'renewal', 'renewal-ann', 6, 'AttemptQueued', '\x92cf0001ed5cad1ab02185a473746570b36761746865722e312f7072696e745f70617373a57175657565ad6c696d69743a7072696e746572a5756e74696cc0a46e6f7465a0a67065726d697484a56c696d6974a77072696e746572a36b6579a0a67469636b657406aa6772616e7465645f617400', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2381db0b7e022941e5b51f581f', 1577836804054448, 0, NULL, 8442149571485412780, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (19, 2, 'renewal', 'renewal-cy', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40d92cf0001e7114ee07a21a26379a87265766973696f6e00a26174cf00059b08c2383141ae636f7272656c6174696f6e5f6964d9203539623038633233383330376535613961313530336332346261323562646638a86d65746164617461af7b2275736572223a227a6fc3ab227da4686f707300a57472616365c0a8646561646c696e65c0a769735f68656c64c2', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c238307e5a9a1503c24ba25bdf8', 1577836804059457, 0, NULL, 906935772303240512, '{"user":"zoë"}', 'str', '\x92cf0001e7114ee07a21a26379', 2, NULL, NULL, 4189139463);
INSERT INTO stored_events VALUES (20, 2, 'renewal', 'renewal-cy', 1, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a361736ba7617474656d707401a26174cf00059b08c2383141a46b696e64a7636f6d6d616e64a9617267756d656e74739382ab7061636b65645f74797065a0a67061636b6564c4099200a66d656d62657282ab7061636b65645f74797065a0a67061636b6564c4059200a2637982ab7061636b65645f74797065a34f7765a67061636b6564c41792cf0001707321497d0f81a6616d6f756e74a4392e3930b06861735f636f6d70656e736174696f6ec3b069735f7472616e73616374696f6e616cc2a6686f6c646572a0a8646561646c696e6500a57175657565a0a66f726967696e00a56e616d6573a0', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c238307e5a9a1503c24ba25bdf8', 1577836804059457, 0, NULL, 906935772499235422, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (21, 1, 'renewal', 'renewal-ann', 7, 'AttemptBegan', '\x92cf0001b6f6cf3f61dd85a473746570b36761746865722e302f7072696e745f70617373a26174cf00059b08c2383141a6686f6c646572b2656637626335326662633434333137662f30a8646561646c696e65cf00059b08c401f4c1a67065726d697484a56c696d6974a77072696e746572a36b6579a0a67469636b657404aa6772616e7465645f6174cf00059b08c2381db0', '59b08c23817995a9a1503c24ba25bdf7', 'renewal/renewal-ann/4', 1577836804059457, 0, NULL, 4900947872275414147, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (22, 0, 'member', 'cy', 1, 'Owed', '\x92cf0001ebfcb3f2dd5081a6616d6f756e74a4392e3930', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c238307ebf2a71dee103e5b9563', 1577836804059457, 1, NULL, 727322739908650391, '{"user":"zoë"}', 'Owe', '\x92cf0001707321497d0f81a6616d6f756e74a4392e3930', 1, 'renewal/renewal-cy/1', 'renewal', 4164822394);
INSERT INTO stored_events VALUES (23, 2, 'renewal', 'renewal-cy', 2, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570a361736ba6726573756c7482ab7061636b65645f74797065a752656365697074a67061636b6564c4ed92cf0001db42b4d9935a88aa636f6d6d616e645f6964d9203539623038633233383330376562663261373164656531303365356239353633ae636f7272656c6174696f6e5f6964d9203539623038633233383330376535613961313530336332346261323562646638ad6e6578745f73657175656e636502a26174cf00059b08c2383141a8706f736974696f6e16a66576656e74739182ab7061636b65645f74797065a44f776564a67061636b6564c41792cf0001ebfcb3f2dd5081a6616d6f756e74a4392e3930a86d65746164617461af7b2275736572223a227a6fc3ab227da9706f736974696f6e739116a26174cf00059b08c2383141', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c238314162e0ebabaf65a68f4a1', 1577836804059457, 0, NULL, 7577924487535928050, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (24, 2, 'renewal', 'renewal-cy', 3, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570b36761746865722e302f7072696e745f70617373a7617474656d707401a26174cf00059b08c2383141a46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c41392cf0001e7114ee07a21a863792066726f6e74b06861735f636f6d70656e736174696f6ec3b069735f7472616e73616374696f6e616cc2a6686f6c646572a0a8646561646c696e6500a57175657565a0a66f726967696ecf0008cc981f500000a56e616d6573a473696465', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c238314162e0ebabaf65a68f4a1', 1577836804059457, 0, NULL, 7577924487160038058, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (25, 2, 'renewal', 'renewal-cy', 4, 'AttemptQueued', '\x92cf0001ed5cad1ab02185a473746570b36761746865722e302f7072696e745f70617373a57175657565ad6c696d69743a7072696e746572a5756e74696cc0a46e6f7465a0a67065726d697484a56c696d6974a77072696e746572a36b6579a0a67469636b657404aa6772616e7465645f617400', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c238314162e0ebabaf65a68f4a1', 1577836804059457, 0, NULL, 7577924484859519316, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (26, 2, 'renewal', 'renewal-cy', 5, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570b36761746865722e312f7072696e745f70617373a7617474656d707401a26174cf00059b08c2383141a46b696e64a473746570a9617267756d656e74739182ab7061636b65645f74797065a3737472a67061636b6564c41292cf0001e7114ee07a21a76379206261636bb06861735f636f6d70656e736174696f6ec3b069735f7472616e73616374696f6e616cc2a6686f6c646572a0a8646561646c696e6500a57175657565a0a66f726967696ecf0008cc981f500000a56e616d6573a473696465', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c238314162e0ebabaf65a68f4a1', 1577836804059457, 0, NULL, 7577924485842711573, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (27, 2, 'renewal', 'renewal-cy', 6, 'AttemptQueued', '\x92cf0001ed5cad1ab02185a473746570b36761746865722e312f7072696e745f70617373a57175657565ad6c696d69743a7072696e746572a5756e74696cc0a46e6f7465a0a67065726d697484a56c696d6974a77072696e746572a36b6579a0a67469636b657406aa6772616e7465645f617400', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c238314162e0ebabaf65a68f4a1', 1577836804059457, 0, NULL, 7577924484005273950, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (28, 1, 'renewal', 'renewal-ann', 8, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570b36761746865722e302f7072696e745f70617373a6726573756c7482ab7061636b65645f74797065a3737472a67061636b6564c41492cf0001e7114ee07a21a9414e4e2046524f4e54a26174cf00059b08c23841fb', '59b08c23817995a9a1503c24ba25bdf7', 'renewal/renewal-ann/7', 1577836804063739, 0, NULL, 5470962110520256416, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (29, 1, 'renewal', 'renewal-ann', 9, 'MessageArrived', '\x92cf0001175bbf37023f84a76d65737361676582ab7061636b65645f74797065a65369676e6564a67061636b6564c41292cf00011dd26629013981a26279a3416e6ea26174cf00059b08c238411caa69735f756e6b6e6f776ec2a661736b5f6964a0', '59b08c23817995a9a1503c24ba25bdf7', '59b08c238411c5a9a1503c24ba25bdf9', 1577836804063739, 0, NULL, 3566060505713937239, NULL, 'RunMessage', '\x92cf00012159ec71b3c086a76d65737361676582ab7061636b65645f74797065a65369676e6564a67061636b6564c41292cf00011dd26629013981a26279a3416e6ea776657273696f6e01ab6465736372697074696f6ed9275b227265636f7264222c225369676e6564222c6e756c6c2c5b5b226279222c22737472225d5d5da864656661756c7473c40180a661736b5f6964a0aa737562636c617373657390', 1, NULL, NULL, 3440748861);
INSERT INTO stored_events VALUES (30, 1, 'renewal', 'renewal-ann', 10, 'AttemptBegan', '\x92cf0001b6f6cf3f61dd85a473746570b36761746865722e312f7072696e745f70617373a26174cf00059b08c23841fba6686f6c646572b2656637626335326662633434333137662f30a8646561646c696e65cf00059b08c402057ba67065726d697484a56c696d6974a77072696e746572a36b6579a0a67469636b657406aa6772616e7465645f6174cf00059b08c23841fb', '59b08c23817995a9a1503c24ba25bdf7', 'renewal/renewal-ann/6', 1577836804063739, 0, NULL, 5419586836067858060, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (31, 1, 'renewal', 'renewal-ann', 11, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570b36761746865722e312f7072696e745f70617373a6726573756c7482ab7061636b65645f74797065a3737472a67061636b6564c41392cf0001e7114ee07a21a8414e4e204241434ba26174cf00059b08c2384c71', '59b08c23817995a9a1503c24ba25bdf7', 'renewal/renewal-ann/10', 1577836804066417, 0, NULL, 7007727679868240442, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (32, 1, 'renewal', 'renewal-ann', 12, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a56368696c64a7617474656d707401a26174cf00059b08c2384c71a46b696e64a56368696c64a9617267756d656e74739382ab7061636b65645f74797065a0a67061636b6564c40a9200a776657474696e6782ab7061636b65645f74797065a0a67061636b6564c41f9200bc72656e6577616c2d616e6e2f3134336334663163303035326133346182ab7061636b65645f74797065a3737472a67061636b6564c40e92cf0001e7114ee07a21a3616e6eb06861735f636f6d70656e736174696f6ec3b069735f7472616e73616374696f6e616cc2a6686f6c646572a0a8646561646c696e6500a57175657565a0a66f726967696e00a56e616d6573a0', '59b08c23817995a9a1503c24ba25bdf7', 'renewal/renewal-ann/10', 1577836804066417, 0, NULL, 7007727682545649760, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (33, 9, 'vetting', 'renewal-ann/143c4f1c0052a34a', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40e92cf0001e7114ee07a21a3616e6ea87265766973696f6e00a26174cf00059b08c2384c71ae636f7272656c6174696f6e5f6964d9203539623038633233383137393935613961313530336332346261323562646637a86d65746164617461af7b2275736572223a227a6fc3ab227da4686f707301a57472616365c0a8646561646c696e65c0a769735f68656c64c2', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2384c7149b126d22844cfcbe74', 1577836804066417, 1, NULL, 8933420990014576861, '{"user":"zoë"}', 'str', '\x92cf0001e7114ee07a21a3616e6e', 3, 'renewal/renewal-ann/12', 'renewal', 1868641448);
INSERT INTO stored_events VALUES (34, 9, 'vetting', 'renewal-ann/143c4f1c0052a34a', 1, 'RunAwaited', '\x92cf00018416df0041e684a9636f6d706f6e656e74a772656e6577616ca36b6579ab72656e6577616c2d616e6ea5746f6b656ea83132206368696c64a969735f726563616c6cc2', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2384c7149b126d22844cfcbe74', 1577836804066417, 1, NULL, 8933420990617254954, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (35, 9, 'vetting', 'renewal-ann/143c4f1c0052a34a', 2, 'WaitingFor', '\x92cf0001f43dc91684b985a473746570a5736c656570a46b696e64a574696d6572a9617267756d656e74739182ab7061636b65645f74797065a0a67061636b6564c40b9200cb40f5180000000000a26174cf00059b08c2384c71a5756e74696ccf00059b1ce00fac71', '59b08c23817995a9a1503c24ba25bdf7', '59b08c2384c7149b126d22844cfcbe74', 1577836804066417, 1, NULL, 8933420992759387229, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (36, 2, 'renewal', 'renewal-cy', 7, 'AttemptBegan', '\x92cf0001b6f6cf3f61dd85a473746570b36761746865722e302f7072696e745f70617373a26174cf00059b08c2384c71a6686f6c646572b2656637626335326662633434333137662f30a8646561646c696e65cf00059b08c4020ff1a67065726d697484a56c696d6974a77072696e746572a36b6579a0a67469636b657404aa6772616e7465645f6174cf00059b08c2384c71', '59b08c238307e5a9a1503c24ba25bdf8', 'renewal/renewal-cy/4', 1577836804066417, 0, NULL, 4133868713239915979, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (37, 2, 'renewal', 'renewal-cy', 8, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570b36761746865722e302f7072696e745f70617373a6726573756c7482ab7061636b65645f74797065a3737472a67061636b6564c41392cf0001e7114ee07a21a843592046524f4e54a26174cf00059b08c2385857', '59b08c238307e5a9a1503c24ba25bdf8', 'renewal/renewal-cy/7', 1577836804069463, 0, NULL, 3641422666177258328, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (38, 2, 'renewal', 'renewal-cy', 9, 'AttemptBegan', '\x92cf0001b6f6cf3f61dd85a473746570b36761746865722e312f7072696e745f70617373a26174cf00059b08c2385857a6686f6c646572b2656637626335326662633434333137662f30a8646561646c696e65cf00059b08c4021bd7a67065726d697484a56c696d6974a77072696e746572a36b6579a0a67469636b657406aa6772616e7465645f6174cf00059b08c2385857', '59b08c238307e5a9a1503c24ba25bdf8', 'renewal/renewal-cy/6', 1577836804069463, 0, NULL, 3625978318236461940, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (39, 2, 'renewal', 'renewal-cy', 10, 'StepSucceeded', '\x92cf00015850f27fbacb83a473746570b36761746865722e312f7072696e745f70617373a6726573756c7482ab7061636b65645f74797065a3737472a67061636b6564c41292cf0001e7114ee07a21a74359204241434ba26174cf00059b08c2385ec4', '59b08c238307e5a9a1503c24ba25bdf8', 'renewal/renewal-cy/9', 1577836804071108, 0, NULL, 7030789581029461228, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (40, 2, 'renewal', 'renewal-cy', 11, 'StepStarted', '\x92cf00016f5e02b1d9af8ca473746570a56368696c64a7617474656d707401a26174cf00059b08c2385ec4a46b696e64a56368696c64a9617267756d656e74739382ab7061636b65645f74797065a0a67061636b6564c40a9200a776657474696e6782ab7061636b65645f74797065a0a67061636b6564c41e9200bb72656e6577616c2d63792f3563316635343038306232366235383682ab7061636b65645f74797065a3737472a67061636b6564c40d92cf0001e7114ee07a21a26379b06861735f636f6d70656e736174696f6ec3b069735f7472616e73616374696f6e616cc2a6686f6c646572a0a8646561646c696e6500a57175657565a0a66f726967696e00a56e616d6573a0', '59b08c238307e5a9a1503c24ba25bdf8', 'renewal/renewal-cy/9', 1577836804071108, 0, NULL, 7030789580834548021, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (41, 6, 'vetting', 'renewal-cy/5c1f54080b26b586', 0, 'RunStarted', '\x92cf0001be6f3a08345889a5696e70757482ab7061636b65645f74797065a3737472a67061636b6564c40d92cf0001e7114ee07a21a26379a87265766973696f6e00a26174cf00059b08c2385ec4ae636f7272656c6174696f6e5f6964d9203539623038633233383330376535613961313530336332346261323562646638a86d65746164617461af7b2275736572223a227a6fc3ab227da4686f707301a57472616365c0a8646561646c696e65c0a769735f68656c64c2', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c2385ec42c6a27a58985b9884fe', 1577836804071108, 1, NULL, 9130957944974922330, '{"user":"zoë"}', 'str', '\x92cf0001e7114ee07a21a26379', 3, 'renewal/renewal-cy/11', 'renewal', 302208728);
INSERT INTO stored_events VALUES (42, 6, 'vetting', 'renewal-cy/5c1f54080b26b586', 1, 'RunAwaited', '\x92cf00018416df0041e684a9636f6d706f6e656e74a772656e6577616ca36b6579aa72656e6577616c2d6379a5746f6b656ea83131206368696c64a969735f726563616c6cc2', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c2385ec42c6a27a58985b9884fe', 1577836804071108, 1, NULL, 9130957946288709355, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO stored_events VALUES (43, 6, 'vetting', 'renewal-cy/5c1f54080b26b586', 2, 'WaitingFor', '\x92cf0001f43dc91684b985a473746570a5736c656570a46b696e64a574696d6572a9617267756d656e74739182ab7061636b65645f74797065a0a67061636b6564c40b9200cb40f5180000000000a26174cf00059b08c2385ec4a5756e74696ccf00059b1ce00fbec4', '59b08c238307e5a9a1503c24ba25bdf8', '59b08c2385ec42c6a27a58985b9884fe', 1577836804071108, 1, NULL, 9130957944826963797, '{"user":"zoë"}', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO timers VALUES ('greeting/expiry', '', 'next', 8, 1577836805054096, '59b08c2380e175952cd40a2446827acd', '\x92cecb5e1bd4dc0017af6772656574696e672f657870697279a0a67369676e616cd9203539623038633233383065313735393532636434306132343436383237616364a55377656570c43c92cf0001b6520bb7e35f85a46b656570ce000f4240a5616674657290a66f6c64657374cf4000000000000000a5626567616e00a768656c645f627990b76f70656e65642f31353737383336383032303336393737cf00059b08c2381bfad920353962303863323238633430346433373332343563653136373830393961656300c0c0c0c0c0a46e657874cf00059b08c2475e9000c090c000c0', 0);
INSERT INTO timers VALUES ('june', 'ticks', 'tick', 11, 1590969600000000, '59b08c21954f31a4792d83620cb3a003', '\x92ce4fd24e83dc0017a46a756e65a57469636b73a67369676e616cd9203539623038633231393534663331613437393264383336323063623361303033a457616b65c44b92cf0001c04b25e651eb83a96c6173745f7469636bc0a96e6578745f7469636bc71f00323032302d30362d30315430303a30303a30302b30303a3030203020555443a772756e6e696e67c0b76f70656e65642f31353737383336383032303336393737cf00059b08c2197bd1b76f70656e65642f3135373738333638303230333639373700c0c0c0c0c0a47469636bcf0005a6fa79db400000c090c000c0', 0);
INSERT INTO timers VALUES ('vetting', 'renewal-ann/143c4f1c0052a34a', '2', 9, 1577923204066417, '59b08c2384c71ea381e7fba737993b57', '\x92cec448bd41dc0017a776657474696e67bc72656e6577616c2d616e6e2f31343363346631633030353261333461a574696d6572d9203539623038633233383463373165613338316537666261373337393933623537a5416c61726dc41692cf0001a53a608f5b5e81a473746570a5736c656570d9203539623038633233383137393935613961313530336332346261323562646637cf00059b08c2384c71d920353962303863323338346337313439623132366432323834346366636265373400c0c0c0c0c0a132cf00059b1ce00fac7100c090af7b2275736572223a227a6fc3ab227d00c0', 0);
INSERT INTO timers VALUES ('vetting', 'renewal-cy/5c1f54080b26b586', '2', 6, 1577923204071108, '59b08c2385ec4a68faa2cd95f5bce15d', '\x92ce44eed17ddc0017a776657474696e67bb72656e6577616c2d63792f35633166353430383062323662353836a574696d6572d9203539623038633233383565633461363866616132636439356635626365313564a5416c61726dc41692cf0001a53a608f5b5e81a473746570a5736c656570d9203539623038633233383330376535613961313530336332346261323562646638cf00059b08c2385ec4d920353962303863323338356563343263366132376135383938356239383834666500c0c0c0c0c0a132cf00059b1ce00fbec400c090af7b2275736572223a227a6fc3ab227d00c0', 0);
SELECT pg_catalog.setval('inbox_id_seq', 1, false);
SELECT pg_catalog.setval('positions', 43, true);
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
