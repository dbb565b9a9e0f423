
/* The steps of a pull's run, in the order in which src/pull takes them. */

/* The scheduled pull that is due first.  If that is now, its next time is set. */
CREATE FUNCTION sfpipe.pull_next() RETURNS TABLE (pull_id bigint, pull_name text, wait_ms bigint)
LANGUAGE plpgsql AS $$
BEGIN
	SELECT id, name, greatest(ceil(1000 * extract(epoch FROM next_run_at - now())), 0)
	INTO pull_id, pull_name, wait_ms
	FROM sfpipe.pull WHERE next_run_at IS NOT NULL ORDER BY next_run_at LIMIT 1;
	IF FOUND THEN
		UPDATE sfpipe.pull SET next_run_at = now() + run_interval WHERE id = pull_id AND wait_ms = 0;
		RETURN NEXT;
	END IF;
END $$;

/* Rows at the cursor are asked for again, since more of them may have come. */
CREATE FUNCTION sfpipe.pull_begin(pull_id bigint, OUT owner oid, OUT connection text,
								  OUT search_path text, OUT query text, OUT has_floats boolean,
								  OUT tag text)
LANGUAGE plpgsql AS $$
DECLARE
	p sfpipe.pull;
BEGIN
	PERFORM sfpipe.lock_pipeline(pull_id);
	SELECT * INTO p FROM sfpipe.pull WHERE id = pull_id;
	IF NOT EXISTS (SELECT FROM pg_roles WHERE oid = p.owner) THEN
		RAISE undefined_object USING
			MESSAGE = 'the pull, or the role that owns it, was dropped',
			HINT = 'Create the pull again.';
	END IF;

	/* A target that is made anew needs all the rows. */
	IF p.last_value IS NOT NULL AND to_regclass(p.target) IS NULL THEN
		UPDATE sfpipe.pull SET last_value = NULL WHERE id = pull_id RETURNING * INTO p;
	END IF;

	owner := p.owner;
	connection := p.connection;
	search_path := p.search_path;
	has_floats := p.has_floats;
	tag := 'snowflake_pipe pull ' || p.name;
	query := replace(p.query, '{query_filter}', CASE WHEN p.last_value IS NULL THEN 'TRUE' ELSE
		format('(%s >= %s)', sfpipe.sf_name(p.iterate_column), CASE p.last_value_type
			WHEN 'fixed' THEN p.last_value::numeric::text
			ELSE sfpipe.sf_literal(p.last_value) || '::' || CASE p.last_value_type
				WHEN 'date' THEN 'DATE' WHEN 'timestamp_ntz' THEN 'TIMESTAMP_NTZ'
				ELSE 'TIMESTAMP_TZ' END END) END);
END $$;

/* The query with these columns' floats as text, in full.  Null if it has none. */
CREATE FUNCTION sfpipe.pull_spell_floats(pull_id bigint, query text, names text[], types text[])
RETURNS text LANGUAGE sql AS $$
	UPDATE sfpipe.pull SET has_floats = NOT has_floats
	WHERE id = pull_id AND has_floats <> ('real' = ANY (types));

	SELECT format(E'SELECT %s FROM (\n%s\n)', string_agg(
		format(CASE t WHEN 'real' THEN 'TO_VARCHAR(%1$s, ''TME'') AS %1$s' ELSE '%s' END, sfpipe.sf_name(n)),
		', ' ORDER BY i), $2)
	FROM unnest(names, types) WITH ORDINALITY c(n, t, i) HAVING 'real' = ANY (types);
$$;

/* The target's column of that name; else what the same unquoted name means here. */
CREATE FUNCTION sfpipe.pull_column(target regclass, given text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce(
	(SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = target AND attname = given),
	CASE WHEN given = sfpipe.sf_upper(given) THEN lower(given COLLATE "C") ELSE given END::name::text);

/* Null if the target exists. */
CREATE FUNCTION sfpipe.pull_create_table(pull_id bigint, names text[], types text[]) RETURNS text
LANGUAGE sql AS $$
	SELECT format('CREATE TABLE %s (%s%s)', p.target,
		(SELECT string_agg(format('%I %s', sfpipe.pull_column(NULL, n), t), ', ')
		 FROM unnest(names, types) c(n, t)),
		(SELECT ', PRIMARY KEY (' || string_agg(quote_ident(sfpipe.pull_column(NULL, k)), ', ') || ')'
		 FROM unnest(p.key) k))
	FROM sfpipe.pull p WHERE id = pull_id AND to_regclass(p.target) IS NULL
$$;

/* A pipeline of the whole schema would otherwise copy the new table back to Snowflake. */
CREATE FUNCTION sfpipe.pull_leave_out(pull_id bigint) RETURNS void LANGUAGE sql AS $$
	UPDATE sfpipe.pull SET made_target = true WHERE id = pull_id;

	SELECT sfpipe.leave_out(r.pipeline_id, c.oid), sfpipe.signal_table(r.pipeline_id, 't', c.oid)
	FROM sfpipe.pull p
	JOIN pg_class c ON c.oid = to_regclass(p.target)
	JOIN sfpipe.schema_rule r ON r.namespace = c.relnamespace
	WHERE p.id = pull_id
$$;

/* DELETE, unlike TRUNCATE, lets every reader see the old rows or the new, without waiting. */
CREATE FUNCTION sfpipe.pull_plan(pull_id bigint, names text[], OUT target oid, OUT columns text[],
								 OUT iterate_position integer, OUT clear text, OUT load text)
LANGUAGE plpgsql AS $$
DECLARE
	p sfpipe.pull := (SELECT q FROM sfpipe.pull q WHERE id = pull_id);
	list text;
	key text;
	version text;
BEGIN
	target := p.target::regclass;
	IF NOT has_any_column_privilege(p.owner, target, 'INSERT') THEN
		RAISE insufficient_privilege USING
			MESSAGE = format('permission denied for table %s', p.target),
			HINT = format('The pull runs as %s.', p.owner);
	END IF;
	IF (SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = target) THEN
		RAISE wrong_object_type USING
			MESSAGE = format('%s is not a table', p.target), HINT = 'Pull into a table.';
	END IF;

	/* Their rows show in the target, but no key covers them, and they are not the pull's to delete. */
	IF (SELECT count(*) FROM sfpipe.family(target)) > 1 THEN
		RAISE feature_not_supported USING
			MESSAGE = format('cannot pull into %s, which other tables inherit from', p.target),
			HINT = 'Pull into one of them, or into a partitioned table.';
	END IF;
	columns := ARRAY(SELECT sfpipe.pull_column(target, n) FROM unnest(names) n);
	list := (SELECT string_agg(quote_ident(c), ', ') FROM unnest(columns) c);
	load := format('INSERT INTO %s AS t (%s) OVERRIDING SYSTEM VALUE SELECT', p.target, list);

	IF p.iterate_column IS NULL THEN
		PERFORM sfpipe.refuse('dependent_objects_still_exist',
							  format('replacing the rows of %s would change %s', p.target, conrelid::regclass),
							  'Pull incrementally, or drop the foreign key''s ON DELETE action.')
		FROM pg_constraint WHERE confdeltype IN ('c', 'n', 'd') AND conrelid <> target
			AND conrelid NOT IN (SELECT relid FROM pg_partition_tree(target))
			AND (confrelid = target OR confrelid IN (SELECT relid FROM pg_partition_tree(target)));
		clear := 'DELETE FROM ' || p.target;
		load := load || ' * FROM pulled';
		RETURN;
	END IF;

	iterate_position := array_position(names, p.iterate_column);
	IF iterate_position IS NULL THEN
		RAISE undefined_column USING
			MESSAGE = format('the result has no column "%s" to iterate on', p.iterate_column),
			HINT = 'Select it in the query. Its name is upper case unless it is quoted.';
	END IF;

	PERFORM sfpipe.refuse('feature_not_supported',
						  format('cannot pull incrementally into unlogged table %s', oid::regclass),
						  'A crash would empty it, and leave the cursor. Make it logged, or pull in full.')
	FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'
		AND oid IN (SELECT target UNION SELECT relid FROM pg_partition_tree(target));

	p.key := coalesce(
		(SELECT array_agg(sfpipe.pull_column(target, k)) FROM unnest(p.key) k),
		(SELECT array_agg(attname::text) FROM pg_constraint
		 JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
		 WHERE conrelid = target AND contype = 'p'));
	IF (p.key <@ columns) IS NOT TRUE OR EXISTS (
		SELECT FROM pg_attribute WHERE attrelid = target AND attname = ANY (p.key) AND NOT attnotnull)
	THEN
		RAISE invalid_table_definition USING
			MESSAGE = format('an incremental pull needs a key of %s among its columns', p.target),
			HINT = 'Give the table a primary key, or name unique NOT NULL columns as key.';
	END IF;
	key := (SELECT string_agg(quote_ident(k), ', ') FROM unnest(p.key) k);

	/* Numbers and times do not sort as text.  The text itself still tells nanoseconds apart. */
	SELECT format(CASE typcategory WHEN 'S' THEN
		'CASE WHEN %1$I::text LIKE ''_%%-%%'' THEN extract(epoch FROM %1$I::text::timestamptz) '
		'ELSE %1$I::text::numeric END DESC NULLS LAST, %1$I::text COLLATE "C"' ELSE '%I' END, attname)
	INTO version FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
	WHERE attrelid = target AND attname = columns[iterate_position];

	/* Of a key's versions the latest counts, and a row that is unchanged is not written. */
	SELECT format('%s DISTINCT ON (%s) * FROM pulled ORDER BY %2$s, %s DESC NULLS LAST '
				  'ON CONFLICT (%2$s) DO ', load, key, version)
		|| CASE WHEN count(*) = 0 THEN 'NOTHING' ELSE format(
			'UPDATE SET (%s) = ROW(%s) WHERE ROW(%s)::pg_catalog.record '
			'OPERATOR(pg_catalog.*<>) ROW(%2$s)::pg_catalog.record', string_agg(c, ', '),
			string_agg('excluded.' || c, ', '), string_agg('t.' || c, ', ')) END
	INTO load FROM unnest(columns) n, quote_ident(n) c WHERE n <> ALL (p.key);
END $$;

/* Until pull_end(), no pipeline captures this transaction's changes to the target. */
CREATE FUNCTION sfpipe.pull_mute(target oid) RETURNS void LANGUAGE sql AS $$
	SELECT sfpipe.send_signal(0, 'p', relid)
	FROM (SELECT target UNION SELECT relid FROM pg_partition_tree(target)) t(relid)
$$;

CREATE FUNCTION sfpipe.pull_end(pull_id bigint, written bigint, highest text, highest_type text)
RETURNS void LANGUAGE sql AS $$
	SELECT sfpipe.send_signal(0, 'p', 0);
	UPDATE sfpipe.pull SET last_value = coalesce(highest, last_value),
		last_value_type = coalesce(highest_type, last_value_type),
		last_run_at = clock_timestamp(), last_rows = written,
		last_error_at = NULL, last_error = NULL, hint = NULL
	WHERE id = pull_id;
$$;
