/*
 * The event trigger that we put on an upstream, where that is allowed.
 *
 * It does two things inside the application's DDL.  It writes the new description of each table
 * that the statement concerns into the WAL, so the stream meets it at the right place.  And it
 * keeps the publications from getting in the application's way.  It never raises an error: what it
 * misses, the worker finds by reading the catalogs.
 *
 * Anyone can write a message into the WAL, so ours have a secret for their prefix.
 */
CREATE FUNCTION sfpipe.upstream_trigger_sql(name text, reader text) RETURNS text
LANGUAGE sql IMMUTABLE AS $function$
SELECT sfpipe.expand($$DROP SCHEMA IF EXISTS {name} CASCADE;
CREATE SCHEMA {name};
COMMENT ON SCHEMA {name} IS 'follows DDL for a snowflake_pipe pipeline on another server';

CREATE TABLE {name}.reader AS SELECT {reader_literal}::name AS role, 'sfpipe:' || gen_random_uuid() AS prefix;
CREATE TABLE {name}.wanted (relid oid PRIMARY KEY, inserts_only boolean, held_back int2[]);

CREATE FUNCTION {name}.describe(relids oid[]) RETURNS void LANGUAGE plpgsql {settings}
SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'UTC' SET extra_float_digits = 1
SET bytea_output = hex SET lc_monetary = 'C' SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
	reader oid := (SELECT r.oid FROM {name}.reader JOIN pg_roles r ON rolname = role);
	described jsonb := ({description});
BEGIN
	described := described || coalesce((SELECT jsonb_object_agg(relid, NULL::text) FROM unnest(relids) relid
		WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relid)), jsonb_build_object());

	-- Decoding sorts a message by its end, where a row could begin and come first.  So another follows.
	PERFORM pg_logical_emit_message(true, prefix, convert_to(jsonb_build_object('relations', described)::text, 'UTF8')),
		pg_logical_emit_message(true, 'sfpipe', '')
	FROM {name}.reader WHERE described <> jsonb_build_object();
END $body$;

-- Returns the tables that it has changed.  The setting keeps its own statements from the triggers.
CREATE FUNCTION {name}.republish(relids oid[], with_lists boolean, is_wanted boolean) RETURNS oid[]
LANGUAGE plpgsql {settings} AS $body$
DECLARE
	change record;
	changed oid[];
BEGIN
	PERFORM set_config('{name}.publishing', 'on', true);
	FOR change IN {publishing} LOOP
		BEGIN
			EXECUTE change.statements;
		EXCEPTION WHEN duplicate_object OR undefined_object THEN
			NULL; -- another session has just done the same
		WHEN undefined_table OR undefined_column OR invalid_schema_name THEN
			NULL; -- or has renamed or dropped something, and the worker's next poll goes by what is there
		END;
		changed := changed || change.relid;
	END LOOP;
	PERFORM set_config('{name}.publishing', '', true);
	RETURN changed;
END $body$;

-- These three are for the pipeline's worker.
CREATE FUNCTION {name}.prefix() RETURNS text LANGUAGE sql SECURITY DEFINER {settings}
AS $body$ SELECT prefix FROM {name}.reader $body$;

CREATE FUNCTION {name}.want(tables text) RETURNS void LANGUAGE sql SECURITY DEFINER {settings} AS $body$
	DELETE FROM {name}.wanted WHERE relid IN (SELECT relid FROM (TABLE {name}.wanted EXCEPT {given}) stale);
	INSERT INTO {name}.wanted {given} EXCEPT TABLE {name}.wanted;
$body$;

CREATE FUNCTION {name}.publish(relid oid) RETURNS void LANGUAGE sql SECURITY DEFINER {settings}
AS $body$ SELECT {name}.describe({name}.republish(ARRAY[relid], true, true)) $body$;

-- The tables whose place in a publication could make this ALTER TABLE fail.  Before it runs, only
-- its text tells which table it is about, so any that it names will do.
CREATE FUNCTION {name}.in_the_way(words text) RETURNS oid[] LANGUAGE sql {settings} AS $body$
	WITH RECURSIVE lineage(relid, member) AS (
		SELECT relid, relid FROM {name}.wanted
		WHERE words ~ ' unlogged ' OR cardinality(held_back) > 0 AND words ~ ' (drop|type) '
		UNION
		SELECT relid, inhparent FROM lineage JOIN pg_inherits ON inhrelid = member)
	SELECT array_agg(DISTINCT relid) FROM lineage JOIN pg_class c ON c.oid = member
	WHERE strpos(words, regexp_replace(' ' || lower(relname::text) || ' ', '\W+', ' ', 'g')) > 0
$body$;

-- The relations that the finished command has changed, also through their types and schemas.
CREATE FUNCTION {name}.altered(words text) RETURNS oid[] LANGUAGE sql {settings} AS $body$
	WITH RECURSIVE named(relid) AS (
		SELECT coalesce(indrelid, objid) FROM pg_event_trigger_ddl_commands()
		LEFT JOIN pg_index ON indexrelid = objid WHERE classid = 'pg_class'::regclass),
	used(type) AS (
		SELECT reltype FROM named JOIN pg_class ON oid = relid
		UNION
		SELECT t.oid FROM pg_event_trigger_ddl_commands(), LATERAL (
			SELECT objid WHERE classid = 'pg_type'::regclass
			UNION ALL
			SELECT oid FROM pg_type WHERE classid = 'pg_namespace'::regclass AND typnamespace = objid) t(oid)
		UNION
		SELECT coalesce(c.reltype, d.objid) FROM used JOIN pg_depend d
			ON refclassid = 'pg_type'::regclass AND refobjid = type
		LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = d.objid
		WHERE classid IN ('pg_type'::regclass, 'pg_class'::regclass)),
	-- A command names only the parent of the partitions that it changes, or detaches.
	below(relid, has_moved) AS (
		SELECT relid, false FROM named
		UNION
		SELECT oid, true FROM pg_class
		WHERE words ~ ' (at|de)tach ' AND age(xmin) <= 0 AND oid NOT IN (TABLE named)
		UNION
		SELECT inhrelid, has_moved FROM below JOIN pg_inherits ON inhparent = relid)
	SELECT ARRAY(
		SELECT typrelid FROM used JOIN pg_type ON oid = type WHERE typrelid <> 0
		UNION
		SELECT relid FROM below WHERE has_moved
			OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = relid AND age(xmin) <= 0)
			OR EXISTS (SELECT FROM pg_index WHERE indrelid = relid AND age(xmin) <= 0))
$body$;

CREATE FUNCTION {name}.follow_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER {settings} AS $body$
DECLARE
	words text := '';
	relids oid[];
BEGIN
	IF current_setting('{name}.publishing', true) = 'on' THEN
		RETURN;
	END IF;
	IF tg_tag IN ('ALTER TABLE', 'ALTER PUBLICATION') THEN
		GET DIAGNOSTICS words = PG_CONTEXT;
		words := regexp_replace(lower(concat(' ', words, ' ', current_query(), ' ')), '\W+', ' ', 'g');
	END IF;

	IF tg_event = 'ddl_command_start' THEN
		relids := {name}.in_the_way(words);
		PERFORM {name}.republish(relids, false, words !~ ' set unlogged ' OR words ~ ' concurrently ')
		WHERE relids IS NOT NULL;
		RETURN;
	ELSIF tg_event = 'sql_drop' THEN
		relids := ARRAY(
			SELECT objid FROM pg_event_trigger_dropped_objects()
			WHERE classid = 'pg_class'::regclass AND NOT is_temporary
			  AND object_type NOT IN ('index', 'sequence', 'toast table')
			UNION
			SELECT relid FROM {name}.wanted JOIN pg_class ON oid = relid AND relreplident = 'i'
			WHERE EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE object_type = 'index' AND original));
	ELSIF tg_tag = 'ALTER PUBLICATION' THEN
		PERFORM {name}.describe(ARRAY(SELECT relid FROM {name}.wanted)) WHERE words ~ ' {name}';
		RETURN;
	ELSE
		relids := {name}.altered(words) || {name}.in_the_way(words);
	END IF;

	IF cardinality(relids) > 0 THEN
		PERFORM {name}.republish(relids, true, true) FROM {name}.wanted WHERE relid = ANY (relids) LIMIT 1;
		BEGIN
			PERFORM {name}.describe(relids);
		EXCEPTION WHEN OTHERS THEN
			RAISE LOG 'snowflake_pipe could not describe a table: %', SQLERRM USING ERRCODE = SQLSTATE;
		END;
	END IF;
EXCEPTION WHEN OTHERS THEN
	RAISE LOG 'snowflake_pipe could not follow DDL: %', SQLERRM USING ERRCODE = SQLSTATE;
END $body$;

REVOKE ALL ON SCHEMA {name} FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA {name} FROM PUBLIC;
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA {name} FROM PUBLIC;
GRANT USAGE ON SCHEMA {name} TO {reader};
GRANT EXECUTE ON FUNCTION {name}.prefix, {name}.want, {name}.publish TO {reader};

CREATE EVENT TRIGGER {name}_start ON ddl_command_start WHEN TAG IN ('ALTER TABLE')
EXECUTE FUNCTION {name}.follow_ddl();
CREATE EVENT TRIGGER {name}_drop ON sql_drop EXECUTE FUNCTION {name}.follow_ddl();
CREATE EVENT TRIGGER {name}_end ON ddl_command_end EXECUTE FUNCTION {name}.follow_ddl();
ALTER EVENT TRIGGER {name}_start ENABLE ALWAYS;
ALTER EVENT TRIGGER {name}_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER {name}_end ENABLE ALWAYS;$$,
	'name', name, 'reader', quote_ident(reader), 'reader_literal', quote_literal(reader),
	'settings', 'SET search_path = pg_catalog, pg_temp SET jit = off SET standard_conforming_strings = on'
		|| E'\nSET quote_all_identifiers = off SET row_security = off',
	'description', sfpipe.upstream_description_query(name, 'c.oid = ANY (relids)', 'reader'),
	'publishing', sfpipe.upstream_publishing_query(name, format('(SELECT * FROM %s.wanted WHERE is_wanted)', name),
		'relid = ANY (relids)', 'with_lists'),
	'given', sfpipe.upstream_wanted_rows('tables'))
$function$;
