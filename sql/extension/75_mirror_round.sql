
-- A round, as a conversation with Snowflake that does no I/O itself.  The worker passes a state "m"
-- to round_begin(), sends the statements in its "request", and hands the last one's rows to
-- round_continue(), until there is no request.  So no transaction is open while Snowflake works.
--
-- Why no window is applied twice or skipped: what has been applied is recorded in Snowflake alone,
-- in the watermark, by the transaction that applies it.  Every write first moves the watermark's
-- version on from the one that we last saw, and fails if it is another.  A worker in any doubt
-- forgets "m", moves the version on, which fences out whatever it or an earlier one may still have
-- running, and reads everything again.
--
-- DDL stands outside transactions, so its steps are recorded first, and each is counted before it
-- runs.  Then only the last one counted can be in doubt.
--
-- Besides "config" and the watermark's columns, "m" holds:
--	mirrors		their entries, by id
--	target		where the window ends
--	markers		its S, T and C rows
--	seen		for each source, what kinds of rows it has
--	inventory	the tables in the mirror schema, while a round needs them

CREATE FUNCTION sfpipe.ask(m jsonb, phase text, VARIADIC statements text[]) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN m || jsonb_build_object('phase', phase, 'request', array_remove(statements, NULL));

-- A NOT NULL column is the only assertion that Snowflake enforces.
CREATE FUNCTION sfpipe.fence(m jsonb, ahead int, assignments text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format('UPDATE %s SET version = IFF(version = %s, version + 1, NULL), %s',
	sfpipe.helper_object(m, 'WATERMARK'), (m -> 'version')::bigint + ahead, assignments);

CREATE FUNCTION sfpipe.fenced(m jsonb, fences int) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN m || jsonb_build_object('version', (m -> 'version')::bigint + fences);

-- Runs "statements" and stores the entries that differ from those in "before", all or nothing.
CREATE FUNCTION sfpipe.fenced_transaction(before jsonb, m jsonb, assignments text,
	statements text[])
RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN ARRAY['ALTER SESSION SET TRANSACTION_ABORT_ON_ERROR = TRUE', 'BEGIN TRANSACTION',
	sfpipe.fence(m, 0, assignments)] || statements || (
	SELECT ARRAY[
		'DELETE FROM ' || sfpipe.helper_object(m, 'TABLES') || ' WHERE id IN ('
			|| string_agg(sfpipe.sf_literal(key), ', ') FILTER (WHERE b.value IS NOT NULL) || ')',
		'INSERT INTO ' || sfpipe.helper_object(m, 'TABLES')
			|| E' (id, source, mirror, state, entry) VALUES\n  '
			|| string_agg(format('(%s, %s, %s, %s, %s)', sfpipe.sf_literal(key),
				sfpipe.sf_literal(a.value ->> 'source'), sfpipe.sf_literal(a.value ->> 'name'),
				sfpipe.sf_literal(CASE WHEN a.value ? 'stale_view' THEN 'altering'
					ELSE coalesce(a.value ->> 'left_behind', a.value ->> 'state') END),
				sfpipe.sf_literal(a.value::text)), E',\n  ') FILTER (WHERE a.value IS NOT NULL),
		'COMMIT']
	FROM jsonb_each(before -> 'mirrors') b FULL JOIN jsonb_each(m -> 'mirrors') a USING (key)
	WHERE a.value IS DISTINCT FROM b.value);

CREATE FUNCTION sfpipe.ask_inventory(m jsonb, phase text) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN sfpipe.ask(m, phase, sfpipe.expand(
$$SELECT t.table_name, t.comment, TO_JSON(ARRAY_AGG(c.column_name))
FROM {database}.INFORMATION_SCHEMA.TABLES t
LEFT JOIN {database}.INFORMATION_SCHEMA.COLUMNS c
	ON c.table_schema = {schema} AND c.table_name = t.table_name
WHERE t.table_schema = {schema}
GROUP BY t.table_name, t.comment
UNION ALL
SELECT '', NULL, '[]' FROM {database}.INFORMATION_SCHEMA.SCHEMATA WHERE schema_name = {schema}$$,
	'database', sfpipe.sf_name(m #>> '{config,database}'),
	'schema', sfpipe.sf_literal(m #>> '{config,mirror_schema}')));

-- The schema itself is listed under an empty name.
CREATE FUNCTION sfpipe.with_inventory(m jsonb, result jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN m || jsonb_build_object('inventory', (
	SELECT coalesce(jsonb_object_agg(r ->> 0, jsonb_build_object(
		'comments', jsonb_build_object(coalesce(r ->> 1, ''), true),
		'columns', (SELECT coalesce(jsonb_object_agg(c, true), '{}')
			FROM jsonb_array_elements_text((r ->> 2)::jsonb) c))), '{}')
	FROM jsonb_array_elements(result) r));

CREATE FUNCTION sfpipe.ask_claim(m jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (SELECT sfpipe.ask(m, 'claimed',
	-- Even with IF NOT EXISTS, this needs a privilege that the role may well lack.
	CASE WHEN NOT m -> 'inventory' ? '' THEN format('CREATE SCHEMA IF NOT EXISTS %s',
		sfpipe.sf_name(m #>> '{config,database}', m #>> '{config,mirror_schema}')) END,
	CASE WHEN is_new THEN format(E'CREATE TABLE IF NOT EXISTS %s (\n  id VARCHAR, source VARCHAR, '
		'mirror VARCHAR, state VARCHAR, entry VARCHAR) DEFAULT_DDL_COLLATION = ''''', entries) END,
	CASE WHEN is_new THEN sfpipe.expand($$CREATE TABLE IF NOT EXISTS {watermark} (
	version NUMBER(38,0) NOT NULL, log_table VARCHAR, applied VARCHAR, epoch NUMBER(38,0),
	lsn NUMBER(38,0), applied_at TIMESTAMP_TZ(6), altered VARCHAR, steps VARCHAR, step NUMBER(38,0),
	striped BOOLEAN)
AS SELECT 0, {log}, {zero}, 0, 0, NULL, {zero}, '[]', 0, FALSE$$,
		'watermark', watermark, 'log', sfpipe.sf_literal(m #>> '{config,log}'),
		'zero', sfpipe.sf_literal(sfpipe.position_of_token('0-0-0'))) END,
	format('UPDATE %s SET version = version + 1, striped = %s WHERE log_table = %s', watermark,
		m #>> '{config,striped}', sfpipe.sf_literal(m #>> '{config,log}')),
	format(E'SELECT NULL, steps, version, log_table, applied, altered, step FROM %s\n'
		'UNION ALL\nSELECT id, entry, NULL, NULL, NULL, NULL, NULL FROM %s', watermark, entries))
	FROM sfpipe.helper_object(m, 'WATERMARK') watermark, sfpipe.helper_object(m, 'TABLES') entries,
		coalesce(NOT m -> 'inventory' ? sfpipe.helper_name(m, 'WATERMARK')) is_new);

CREATE FUNCTION sfpipe.with_claim(m jsonb, result jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	marks jsonb := jsonb_path_query_array(result, 'strict $[*] ? (@[0] == null)');
BEGIN
	IF jsonb_array_length(marks) <> 1 OR marks #>> '{0,3}' <> m #>> '{config,log}' THEN
		RAISE object_not_in_prerequisite_state USING
			MESSAGE = format('%s is not this pipeline''s watermark',
				sfpipe.helper_object(m, 'WATERMARK')),
			HINT = format('Restore that table, or choose a new schema with '
				'sfpipe_set(%L, ''mirror_schema'', ...).', m #>> '{config,pipeline}');
	END IF;
	RETURN m || jsonb_build_object('steps', (marks #>> '{0,1}')::jsonb,
		'version', (marks #>> '{0,2}')::bigint, 'applied', marks #> '{0,4}',
		'altered', marks #> '{0,5}', 'step', (marks #>> '{0,6}')::int,
		'mirrors', (SELECT coalesce(jsonb_object_agg(r ->> 0, (r ->> 1)::jsonb), '{}')
			FROM jsonb_array_elements(result) r WHERE r ->> 0 IS NOT NULL));
END
$$;

-- The log with its positions, and the whole transactions in it that are yet to be applied.  Those
-- end before any that changes a shape or opens a copy, which only a round can follow.
CREATE FUNCTION sfpipe.helper_views(m jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN ARRAY[
	format(E'CREATE OR REPLACE VIEW %s COPY GRANTS AS\nSELECT %s AS pos,\n  epoch, lsn, xid, '
		'committed_at, op, source, part, new, old, unchanged, txn_end, meta\nFROM %s',
		sfpipe.helper_object(m, 'LOG'), sfpipe.sf_position('epoch', 'lsn', 'seq'),
		m #>> '{config,log}'),
	sfpipe.expand($$CREATE OR REPLACE VIEW {pending} COPY GRANTS AS
WITH unapplied AS (
	SELECT l.*, LEFT(l.pos, 31) AS txn, w.striped
	FROM {log} l JOIN {watermark} w ON (l.epoch > w.epoch OR l.lsn >= w.lsn) AND l.pos > w.applied
	WHERE w.altered <= w.applied),
low_water AS (SELECT MAX({marked}) AS pos FROM unapplied WHERE op = 'W'),
landed AS (
	SELECT u.* FROM unapplied u CROSS JOIN low_water w WHERE NOT u.striped OR u.pos <= w.pos),
bounds AS (
	SELECT MAX(IFF(txn_end, pos, NULL)) AS last_end, MAX(txn) AS last_txn,
		MIN(IFF(op = 'S' OR (op = 'T' AND part IS NULL AND GET(meta, 'copy')::BOOLEAN), txn, NULL))
			AS barrier
	FROM landed)
SELECT l.pos, l.op, l.source, l.part, l.new, l.old, l.unchanged
FROM landed l CROSS JOIN bounds b
LEFT JOIN {entries} e ON e.source = l.source AND e.state = 'resyncing'
WHERE (l.pos <= b.last_end OR l.txn < b.last_txn) AND (b.barrier IS NULL OR l.txn < b.barrier)
	AND e.id IS NULL$$,
		'pending', sfpipe.helper_object(m, 'PENDING'), 'log', sfpipe.helper_object(m, 'LOG'),
		'watermark', sfpipe.helper_object(m, 'WATERMARK'),
		'entries', sfpipe.helper_object(m, 'TABLES'),
		'marked', sfpipe.sf_position($$GET(meta, 'epoch')$$, $$GET(meta, 'lsn')$$,
			$$GET(meta, 'seq')$$))];

-- One statement, so that all its answers are about the same rows.
CREATE FUNCTION sfpipe.ask_survey(m jsonb, VARIADIC first text[] DEFAULT '{}') RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN sfpipe.ask(m, 'surveyed', VARIADIC first || sfpipe.expand(
$$WITH unapplied AS (SELECT * FROM {log} WHERE {window})
SELECT DISTINCT op, source, pos, part::VARCHAR, TO_JSON(meta), NULL, NULL, NULL, NULL
FROM unapplied WHERE op IN ('S', 'T', 'C')
UNION ALL
SELECT 'rows', source, MIN(pos), MAX(pos), NULL, COUNT_IF(op IN ('U', 'D')), COUNT_IF(op = 'R'),
	COUNT(unchanged), COUNT_IF(unchanged IS NOT NULL AND old IS NOT NULL)
FROM unapplied WHERE op IN ('I', 'U', 'D', 'R') GROUP BY source{visible}$$,
	'log', sfpipe.helper_object(m, 'LOG'),
	'window', sfpipe.sf_window(m ->> 'applied', m ->> 'target'),
	'visible', (
		SELECT string_agg(format(
			E'\nUNION ALL\nSELECT ''visible'', NULL, pos, NULL, NULL, NULL, NULL, NULL, NULL\n'
			'FROM %s WHERE lsn = %s AND pos = %s', sfpipe.helper_object(m, 'LOG'),
			sfpipe.position_part(pos, 2), sfpipe.sf_literal(pos)), '')
		FROM jsonb_array_elements_text(m -> 'expected') pos
		WHERE pos > m ->> 'applied')));

CREATE FUNCTION sfpipe.with_survey(m jsonb, result jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN m || (
	SELECT jsonb_build_object(
		'markers', coalesce(jsonb_agg(jsonb_build_object(
				'op', r -> 0, 'source', r -> 1, 'pos', r -> 2,
				'epoch', sfpipe.position_part(r ->> 2, 1), 'part', r -> 3, 'meta', (r ->> 4)::jsonb)
			ORDER BY r ->> 2) FILTER (WHERE r ->> 0 IN ('S', 'T', 'C')), '[]'),
		'seen', coalesce(jsonb_object_agg(r ->> 1, jsonb_build_object(
				'first', r -> 2, 'last', r -> 3,
				'removals', coalesce(r ->> 5, '0') <> '0', 'reads', coalesce(r ->> 6, '0') <> '0',
				'unchanged', r ->> 7 <> '0', 'heirs', coalesce(r ->> 8, '0') <> '0'))
			FILTER (WHERE r ->> 0 = 'rows'), '{}'),
		'too_early', EXISTS (
			SELECT pos FROM jsonb_array_elements_text(m -> 'expected') pos
			WHERE pos > m ->> 'applied'
			EXCEPT SELECT v ->> 2 FROM jsonb_array_elements(result) v WHERE v ->> 0 = 'visible'))
	FROM jsonb_array_elements(result) r);

-- Sends the next few of the recorded steps.  "step" counts those that have been begun.
CREATE FUNCTION sfpipe.ask_steps(m jsonb, phase text) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (
	SELECT sfpipe.ask(sfpipe.fenced(m, (count(*) / 2)::int) || jsonb_build_object('step', max(i)),
		phase, VARIADIC array_agg(statement ORDER BY i, j))
	FROM CAST(m -> 'step' AS int) begun,
		jsonb_array_elements(m -> 'steps') WITH ORDINALITY s(step, i),
		unnest(ARRAY[sfpipe.fence(m, (i - begun - 1)::int, 'step = ' || i), step ->> 'sql'])
			WITH ORDINALITY p(statement, j)
	WHERE i BETWEEN begun + 1 AND begun + 100);

-- Un-counts the last step that was begun, unless the inventory shows that it ran.
CREATE FUNCTION sfpipe.settle_last_step(m jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (
	SELECT m || jsonb_build_object('step', CASE
		WHEN cardinality(made) > 0 AND m -> 'inventory' #> made IS NOT NULL THEN begun
		ELSE greatest(begun - 1, 0) END)
	FROM CAST(m -> 'step' AS int) begun,
		LATERAL (SELECT ARRAY(
			SELECT jsonb_array_elements_text(m -> 'steps' -> (begun - 1) -> 'made')
			WHERE begun > 0)) s(made));

CREATE FUNCTION sfpipe.ask_plan(m jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	planned jsonb := sfpipe.plan_schema(m) - 'inventory' || '{"step": 0}';
BEGIN
	IF planned -> 'mirrors' = m -> 'mirrors' AND planned -> 'steps' = '[]' THEN
		RETURN sfpipe.ask_apply(planned);
	END IF;
	planned := planned || jsonb_build_object('altered', m -> 'target');
	RETURN sfpipe.ask(sfpipe.fenced(planned, 1), 'altering', VARIADIC sfpipe.fenced_transaction(
		m, planned, format('altered = %s, step = 0, steps = %s',
			sfpipe.sf_literal(m ->> 'target'), sfpipe.sf_literal(planned ->> 'steps')), '{}'));
END
$$;

-- Replaces the next few stale _LIVE views; NULL if there are no more.  It is harmless to repeat.
CREATE FUNCTION sfpipe.ask_views(m jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (
	SELECT sfpipe.ask(sfpipe.fenced(m, 1) || jsonb_build_object('last_view', max(key)), 'altering',
		VARIADIC sfpipe.fence(m, 0, 'step = step') || array_agg(
			format(E'CREATE OR REPLACE VIEW %s COPY GRANTS AS\n%s',
				sfpipe.mirror_object(m, (value ->> 'name') || '_LIVE'),
				sfpipe.live_query(value, sfpipe.mirror_object(m, value ->> 'name'),
					sfpipe.helper_object(m, 'PENDING'),
						m @> '{"config": {"drop_columns": true}}'))))
	FROM (SELECT * FROM jsonb_each(m -> 'mirrors')
		WHERE value ? 'stale_view' AND key > coalesce(m ->> 'last_view', '')
		ORDER BY key LIMIT 40) stale
	HAVING count(*) > 0);

CREATE FUNCTION sfpipe.ask_apply(m jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	after jsonb := sfpipe.ask_views(m);
	tidying text[];
BEGIN
	IF after IS NOT NULL THEN
		RETURN after;
	END IF;

	after := sfpipe.plan_window(m - 'last_view');
	tidying := ARRAY(
		SELECT format('DROP TABLE IF EXISTS %s', sfpipe.mirror_object(m, value ->> 'side'))
		FROM jsonb_each(m -> 'mirrors')
		WHERE value ? 'side' AND after #> ARRAY['mirrors', key, 'side'] IS NULL);
	RETURN sfpipe.ask(
		sfpipe.fenced(after, 1) - 'statements' || jsonb_build_object('applied', m -> 'target'),
		'applied', VARIADIC sfpipe.fenced_transaction(m, after,
			format(E'applied = %s,\n  epoch = %s, lsn = %s, applied_at = CURRENT_TIMESTAMP(), '
				'steps = ''[]'', step = 0', sfpipe.sf_literal(m ->> 'target'),
				sfpipe.position_part(m ->> 'target', 1), sfpipe.position_part(m ->> 'target', 2)),
			ARRAY(SELECT jsonb_array_elements_text(after -> 'statements'))) || tidying);
END
$$;

-- Prunes a prefix of the log, so that what remains has no gaps.
CREATE FUNCTION sfpipe.prune_statement(m jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN sfpipe.expand($$DELETE FROM {log}
WHERE {pos} <= (
	SELECT MAX(pos) FROM {positioned}
	WHERE pos <= {applied} AND committed_at < DATEADD(second, -{seconds}, CURRENT_TIMESTAMP()))$$,
	'log', m #>> '{config,log}', 'pos', sfpipe.sf_position('epoch', 'lsn', 'seq'),
	'positioned', sfpipe.helper_object(m, 'LOG'), 'applied', sfpipe.sf_literal(m ->> 'applied'),
	'seconds', m #>> '{config,log_retention}');

-- The window ends at the token "target".  It waits for the log to show the "expected" tokens.
CREATE FUNCTION sfpipe.round_begin(m jsonb, config jsonb, target text, expected text[])
RETURNS jsonb LANGUAGE plpgsql IMMUTABLE SET jit = off AS $$
BEGIN
	IF m -> 'config' IS DISTINCT FROM config THEN
		m := jsonb_build_object('config', config);
	END IF;
	m := m - 'too_early' || jsonb_build_object(
		'target', greatest(sfpipe.position_of_token(target), m ->> 'altered', m ->> 'applied'),
		'expected', ARRAY(SELECT DISTINCT sfpipe.position_of_token(t) FROM unnest(expected) t));
	RETURN CASE WHEN m ? 'version' THEN sfpipe.ask_survey(m)
		ELSE sfpipe.ask_inventory(m, 'looked') END;
END
$$;

CREATE FUNCTION sfpipe.round_continue(m jsonb, result jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET jit = off AS $$
DECLARE
	steps_left boolean := (m -> 'step')::int < jsonb_array_length(m -> 'steps');
BEGIN
	m := m - 'request';
	CASE m ->> 'phase'
		WHEN 'looked' THEN
			RETURN sfpipe.ask_claim(sfpipe.with_inventory(m, result));

		WHEN 'claimed' THEN
			m := sfpipe.with_claim(m, result);
			RETURN sfpipe.ask_inventory(m || jsonb_build_object('target',
				greatest(m ->> 'target', m ->> 'altered', m ->> 'applied')), 'inspected');

		WHEN 'inspected' THEN
			m := sfpipe.settle_last_step(sfpipe.with_inventory(m, result));
			RETURN sfpipe.round_continue(m || '{"phase": "resuming"}', NULL);

		WHEN 'resuming' THEN
			RETURN CASE WHEN steps_left THEN sfpipe.ask_steps(m - 'inventory', 'resuming')
				ELSE sfpipe.ask_survey(m, VARIADIC sfpipe.helper_views(m)) END;

		WHEN 'surveyed' THEN
			m := sfpipe.with_survey(m, result);
			IF m @> '{"too_early": true}' THEN
				RETURN m - 'inventory';
			END IF;
			PERFORM sfpipe.check_shapes_known(m);
			IF m ? 'inventory' THEN
				RETURN sfpipe.ask_plan(m);
			ELSIF m @? '$.markers[*] ? (@.op == "S" || @.meta.copy == true)' OR EXISTS (
				SELECT FROM jsonb_each(m -> 'mirrors') WHERE sfpipe.differs_from_options(m, value))
			THEN
				RETURN sfpipe.ask_inventory(m, 'planning');
			END IF;
			RETURN sfpipe.ask_apply(m);

		WHEN 'planning' THEN
			RETURN sfpipe.ask_plan(sfpipe.with_inventory(m, result));

		WHEN 'altering' THEN
			RETURN CASE WHEN steps_left THEN sfpipe.ask_steps(m, 'altering')
				ELSE sfpipe.ask_apply(m) END;

		WHEN 'applied' THEN
			m := m || '{"markers": [], "seen": {}, "steps": [], "step": 0}';
			IF EXISTS (SELECT FROM jsonb_each(m -> 'mirrors')
				WHERE sfpipe.differs_from_options(m, value))
			THEN
				RETURN sfpipe.ask_inventory(m, 'planning');
			END IF;
			RETURN CASE WHEN m #>> '{config,log_retention}' IS NULL THEN m
				ELSE sfpipe.ask(m, 'pruned', sfpipe.prune_statement(m)) END;

		WHEN 'pruned' THEN
			RETURN m;
	END CASE;
END
$$;
