
-- Following S rows: which mirrors there should be, and the DDL that makes them so.
--
-- DDL cannot be part of a transaction in Snowflake, so a window's mirrors are first altered to
-- their last shape in it.  Rows of earlier shapes are then mapped to that one by column number.
--
-- Each mirror has an entry, which is kept in Snowflake:
--	epoch, table_id	whose mirror it is
--	source			NULL once the table is dropped, or while another has its name
--	wanted, name	the names that it would like, best first, and the one that it has
--	columns			[{n, field, name, type, fill, fill_type, dropped}], as they are in Snowflake
--	next_shape		the last S row that "columns" reflects
--	shape			the last S row that has been applied
--	state			current, backfilling, resyncing or dropped
--	left_behind		"failed" or "removed", while its table is not captured
--	filled			it has been complete, so that a copy must go to a table on the "side"
--	soft			it has _SFPIPE_DELETED; the columns that stand behind that are "after_mark"
--	stale_view		its _LIVE view is yet to be replaced

CREATE FUNCTION sfpipe.mirror_object(m jsonb, name text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN sfpipe.sf_name(m #>> '{config,database}', m #>> '{config,mirror_schema}', name);

-- The stored name of one of the pipeline's own objects.
CREATE FUNCTION sfpipe.helper_name(m jsonb, suffix text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN format('_SFPIPE_%s_%s', sfpipe.sf_upper(m #>> '{config,pipeline}'), suffix);

CREATE FUNCTION sfpipe.helper_object(m jsonb, suffix text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN sfpipe.mirror_object(m, sfpipe.helper_name(m, suffix));

-- The first choice that is free, also with "companion" appended.  Case tells no names apart.
CREATE FUNCTION sfpipe.free_name(choices text[], taken text[], companion text DEFAULT '')
RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	name text;
BEGIN
	taken := ARRAY(SELECT upper(t) FROM unnest(taken) t WHERE t IS NOT NULL);
	FOREACH name IN ARRAY choices LOOP
		EXIT WHEN NOT taken && ARRAY[upper(name), upper(name) || companion];
	END LOOP;
	WHILE taken && ARRAY[upper(name), upper(name) || companion] LOOP
		name := name || '_';
	END LOOP;
	RETURN name;
END
$$;

-- A mirror's columns after an S row.  Those that the row lacks are marked as dropped.
CREATE FUNCTION sfpipe.reshape_columns(columns jsonb, shape jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	result jsonb := '[]';
	taken text[] := '{_SFPIPE_DELETED}';
	c jsonb;
	wanted text;
	pair record;
BEGIN
	-- Names go first to those that hold them, then to other live columns, then to dropped ones.
	FOR pair IN
		SELECT before, after, i, keeps_name
		FROM jsonb_array_elements(columns) WITH ORDINALITY b(before, i)
		FULL JOIN jsonb_array_elements(shape -> 'columns') after ON before -> 'n' = after -> 'n',
			coalesce(before -> 'field' = after -> 'field' AND NOT before ? 'dropped', false)
				keeps_name
		ORDER BY keeps_name DESC, after IS NULL, after -> 'n', i
	LOOP
		c := coalesce(pair.before - 'dropped', '{}')
			|| coalesce(pair.after - 'key', '{"dropped": true}');
		IF pair.after ? 'fill' THEN
			c := c || jsonb_build_object('fill_type', c -> 'type');
		END IF;
		IF pair.after IS NULL THEN
			c := c || jsonb_build_object('name', sfpipe.free_name(
				ARRAY[c ->> 'name', format('%s_DROPPED_%s', c ->> 'name', abs((c -> 'n')::int))],
				taken));
		ELSIF NOT pair.keeps_name THEN
			-- Snowflake reserves these, and refuses most as column names even in quotes.
			wanted := regexp_replace(sfpipe.sf_upper(c ->> 'field'),
				'^(CONSTRAINT|CURRENT_(DATE|ROLE|TIME|TIMESTAMP|USER)|LOCALTIME|LOCALTIMESTAMP)$',
					'\1_');
			c := c || jsonb_build_object('name',
				sfpipe.free_name(ARRAY[wanted, format('%s_%s', wanted, c ->> 'n')], taken));
		END IF;
		taken := taken || (c ->> 'name');
		result := result || jsonb_build_array(jsonb_build_array(pair.i, c));
	END LOOP;
	RETURN (SELECT jsonb_agg(r -> 1 ORDER BY (r ->> 0)::int, r #> '{1,n}')
		FROM jsonb_array_elements(result) r);
END
$$;

-- Loops keep entries in arrays, since changing one member of a jsonb copies them all.
CREATE FUNCTION sfpipe.entries_by_id(ids text[], entries jsonb[]) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT coalesce(jsonb_object_agg(id, entry), '{}') FROM unnest(ids, entries) e(id, entry));

-- Takes an entry or an S row.
CREATE FUNCTION sfpipe.table_identity(item jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (item ->> 'epoch') || '_' || coalesce(item ->> 'table_id', item #>> '{meta,table_id}');

-- Why an S row is its table's last, if it is.  Its source may be another table's by then.
CREATE FUNCTION sfpipe.end_of_capture(marker jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT cause FROM unnest('{dropped,failed,removed}'::text[]) cause
	WHERE marker -> 'meta' ? cause);

-- A table's entry, if it has one yet, after an S row.
CREATE FUNCTION sfpipe.reshape(mirror jsonb, marker jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	meta jsonb := marker -> 'meta';
	shape jsonb := sfpipe.mirror_shape(marker ->> 'source', meta);
	names text[] := parse_ident(marker ->> 'source');
BEGIN
	-- After a restore, columns may have other numbers.  Only their names are the same.
	IF mirror -> 'epoch' < marker -> 'epoch' THEN
		mirror := mirror - 'shape' || jsonb_build_object('columns', (
			SELECT jsonb_agg(
				c || jsonb_build_object('n', coalesce(s -> 'n', to_jsonb(-i))) ORDER BY i)
			FROM jsonb_array_elements(mirror -> 'columns') WITH ORDINALITY o(c, i)
			LEFT JOIN jsonb_array_elements(shape -> 'columns') s
				ON s -> 'field' = c -> 'field' AND NOT c ? 'dropped'));
	END IF;

	mirror := coalesce(mirror - 'dropped', '{"columns": [], "state": "current"}');
	RETURN mirror || jsonb_build_object(
		'epoch', marker -> 'epoch', 'table_id', meta -> 'table_id', 'source', marker -> 'source',
		'wanted', CASE WHEN meta ? 'mirror_name'
			THEN ARRAY[sfpipe.sf_stored(meta ->> 'mirror_name')]
			ELSE ARRAY[sfpipe.sf_upper(names[2]), sfpipe.sf_upper(names[1] || '_' || names[2])] END,
		'columns', sfpipe.reshape_columns(mirror -> 'columns', shape),
		'next_shape', shape, 'stale_view', true);
END
$$;

-- Names the mirrors that are new or renamed.  That of a dropped table gives way to them.
CREATE FUNCTION sfpipe.name_mirrors(m jsonb, mirrors jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	taken text[];
	entry record;
	name text;
	ids text[];
	entries jsonb[];
BEGIN
	taken := ARRAY(
		SELECT jsonb_object_keys(m -> 'inventory')
		EXCEPT SELECT (value ->> 'name') || suffix
		FROM jsonb_each(m -> 'mirrors'), unnest(ARRAY['', '_LIVE']) suffix);
	FOR entry IN
		SELECT key, value, gone, settled
		FROM jsonb_each(mirrors), coalesce(value ->> 'source' IS NULL) gone,
			coalesce(value -> 'wanted' = m #> ARRAY['mirrors', key, 'wanted']
				AND m #>> ARRAY['mirrors', key, 'source'] IS NOT NULL, false) settled
		ORDER BY gone, settled DESC, value -> 'table_id'
	LOOP
		name := coalesce(entry.value ->> 'name', entry.value #>> '{wanted,0}');
		IF entry.gone THEN
			name := sfpipe.free_name(
				ARRAY[name, format('%s_DROPPED_%s', name, entry.value ->> 'table_id')], taken,
					'_LIVE');
		ELSIF NOT entry.settled THEN
			name := sfpipe.free_name(
				ARRAY(SELECT jsonb_array_elements_text(entry.value -> 'wanted'))
				|| format('%s_%s', entry.value #>> '{wanted,0}', entry.value ->> 'table_id'),
				taken, '_LIVE');
		END IF;
		taken := taken || ARRAY[name, name || '_LIVE'];
		IF name IS DISTINCT FROM entry.value ->> 'name' THEN
			ids := ids || entry.key;
			entries := entries ||
				(entry.value || jsonb_build_object('name', name, 'stale_view', true));
		END IF;
	END LOOP;
	RETURN mirrors || sfpipe.entries_by_id(ids, entries);
END
$$;

-- A step is one statement.  Unless it is harmless to repeat, "made" names what it brings about: a
-- path into the inventory, by which a later worker can tell that it has run.
CREATE FUNCTION sfpipe.ddl_step(statement text, VARIADIC made text[] DEFAULT NULL) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN jsonb_build_array(jsonb_strip_nulls(jsonb_build_object('sql', statement, 'made', made)));

-- The comment tells our table from one that someone else made under its name at the same moment.
CREATE FUNCTION sfpipe.create_table_step(m jsonb, mirror jsonb, name text, kind text) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT sfpipe.ddl_step(
	format(E'CREATE %s %s (\n  %s%s)\n  DEFAULT_DDL_COLLATION = '''' COMMENT = %s',
		kind, sfpipe.mirror_object(m, name),
		(SELECT string_agg(sfpipe.sf_name(c ->> 'name') || ' ' || (c ->> 'type'), E',\n  ')
		FROM jsonb_array_elements(mirror -> 'columns') c),
		CASE WHEN mirror @> '{"soft": true}' THEN E',\n  _SFPIPE_DELETED BOOLEAN' END,
		sfpipe.sf_literal(comment)),
	name, 'comments', comment)
	FROM format('Kept by the snowflake_pipe pipeline %s', m #>> '{config,pipeline}') comment);

CREATE FUNCTION sfpipe.add_column_step(m jsonb, name text, added text, type text) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN sfpipe.ddl_step(format('ALTER TABLE %s ADD COLUMN %s %s',
	sfpipe.mirror_object(m, name), sfpipe.sf_name(added), type), name, 'columns', added);

CREATE FUNCTION sfpipe.rename_column_step(m jsonb, name text, old_name text, new_name text)
RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN sfpipe.ddl_step(format('ALTER TABLE %s RENAME COLUMN %s TO %s',
	sfpipe.mirror_object(m, name),
	sfpipe.sf_name(old_name), sfpipe.sf_name(new_name)), name, 'columns', new_name);

CREATE FUNCTION sfpipe.drop_column_step(m jsonb, name text, dropped text) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN sfpipe.ddl_step(format('ALTER TABLE %s DROP COLUMN IF EXISTS %s',
	sfpipe.mirror_object(m, name), sfpipe.sf_name(dropped)));

CREATE FUNCTION sfpipe.fill_column_step(m jsonb, name text, filled text, value text) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN sfpipe.ddl_step(format('UPDATE %s SET %s = %s',
	sfpipe.mirror_object(m, name), sfpipe.sf_name(filled), value));

-- Snowflake can widen a NUMBER in place.  Any other change of type needs a new column.
CREATE FUNCTION sfpipe.fits_in_place(old_type text, new_type text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN (SELECT (old_type = new_type OR (was[2] = becomes[2] AND was[1]::int < becomes[1]::int))
	IS TRUE
	FROM regexp_match(old_type, '^NUMBER.(\d+),(\d+)') was,
		regexp_match(new_type, '^NUMBER.(\d+),(\d+)') becomes);

CREATE FUNCTION sfpipe.retype_steps(m jsonb, name text, retyped text, old_type text, new_type text)
RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN (SELECT CASE WHEN sfpipe.fits_in_place(old_type, new_type)
	THEN sfpipe.ddl_step(format('ALTER TABLE %s ALTER COLUMN %s SET DATA TYPE %s',
		sfpipe.mirror_object(m, name), sfpipe.sf_name(retyped), new_type))
	ELSE sfpipe.rename_column_step(m, name, retyped, aside)
		|| sfpipe.add_column_step(m, name, retyped, new_type)
		|| sfpipe.fill_column_step(m, name, retyped,
			sfpipe.sf_from_text(sfpipe.sf_to_text(sfpipe.sf_name(aside), old_type), new_type))
		|| sfpipe.drop_column_step(m, name, aside) END
	FROM format('_SFPIPE_RETYPED_%s', m ->> 'version') aside);

-- Takes the table "name" from one entry's columns to another's.  Each column of "after" says in
-- "was" which one of "before" it continues.
CREATE FUNCTION sfpipe.alter_steps(m jsonb, name text, before jsonb, after jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	clearing jsonb := '[]';
	steps jsonb := '[]';
	dropping jsonb := '[]';
	pair record;
	current_name text;
BEGIN
	FOR pair IN
		SELECT b, a, i
		FROM jsonb_array_elements(before -> 'columns') WITH ORDINALITY x(b, i)
		FULL JOIN jsonb_array_elements(after -> 'columns') WITH ORDINALITY y(a, j)
			ON a -> 'was' = b -> 'name'
		ORDER BY j
	LOOP
		current_name := pair.b ->> 'name';
		IF EXISTS (SELECT FROM jsonb_array_elements(after -> 'columns') other
			WHERE upper(other ->> 'name') = upper(current_name) AND other IS DISTINCT FROM pair.a)
		THEN
			current_name := format('_SFPIPE_MOVED_%s_%s', m ->> 'version', pair.i);
			clearing := clearing
				|| sfpipe.rename_column_step(m, name, pair.b ->> 'name', current_name);
		END IF;

		IF pair.a IS NULL THEN
			dropping := dropping || sfpipe.drop_column_step(m, name, current_name);
		ELSIF pair.b IS NULL THEN
			steps := steps || sfpipe.add_column_step(m, name, pair.a ->> 'name', pair.a ->> 'type');
			IF pair.a ? 'fill' THEN
				steps := steps || sfpipe.fill_column_step(m, name, pair.a ->> 'name',
					sfpipe.sf_from_variant(
						format('PARSE_JSON(%s)', sfpipe.sf_literal(pair.a ->> 'fill')),
						pair.a ->> 'fill_type', pair.a ->> 'type', after ->> 'binary_format'));
			END IF;
		ELSE
			IF current_name <> pair.a ->> 'name' THEN
				steps := steps ||
					sfpipe.rename_column_step(m, name, current_name, pair.a ->> 'name');
			END IF;
			IF pair.b -> 'type' <> pair.a -> 'type' THEN
				steps := steps || sfpipe.retype_steps(m, name, pair.a ->> 'name',
					pair.b ->> 'type', pair.a ->> 'type');
			END IF;
		END IF;
	END LOOP;

	IF after -> 'soft' > before -> 'soft' THEN
		steps := steps || sfpipe.add_column_step(m, name, '_SFPIPE_DELETED', 'BOOLEAN')
			|| sfpipe.fill_column_step(m, name, '_SFPIPE_DELETED', 'FALSE');
	ELSIF after -> 'soft' < before -> 'soft' THEN
		steps := steps || sfpipe.ddl_step(
				format('DELETE FROM %s WHERE _SFPIPE_DELETED', sfpipe.mirror_object(m, name)))
			|| sfpipe.drop_column_step(m, name, '_SFPIPE_DELETED');
	END IF;
	RETURN clearing || steps || dropping;
END
$$;

-- The steps that bring back what someone has dropped of a table.  Only a copy can refill it.
CREATE FUNCTION sfpipe.restore_steps(m jsonb, mirror jsonb, name text, copy_follows boolean)
RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	present jsonb := m #> ARRAY['inventory', name, 'columns'];
	steps jsonb := '[]';
	c jsonb;
	problem text := 'is missing, or not granted';
BEGIN
	IF present IS NULL THEN
		steps := sfpipe.create_table_step(m, mirror, name, 'TABLE');
	END IF;
	FOR c IN SELECT jsonb_array_elements(mirror -> 'columns' || CASE WHEN mirror @> '{"soft": true}'
		THEN '[{"name": "_SFPIPE_DELETED", "type": "BOOLEAN"}]'::jsonb ELSE '[]' END)
	LOOP
		IF NOT present ? (c ->> 'name') THEN
			steps := steps || sfpipe.add_column_step(m, name, c ->> 'name', c ->> 'type');
			problem := format('has lost its column %s', sfpipe.sf_name(c ->> 'name'));
		END IF;
	END LOOP;
	IF steps <> '[]' AND NOT copy_follows THEN
		RAISE object_not_in_prerequisite_state USING
			MESSAGE = format('mirror %s %s', sfpipe.mirror_object(m, name), problem),
			HINT = format('Restore it in Snowflake, or run SELECT sfpipe_resync(%L, %L).',
				m #>> '{config,pipeline}', mirror #>> '{next_shape,source}');
	END IF;
	RETURN steps;
END
$$;

CREATE FUNCTION sfpipe.rename_mirror_steps(m jsonb, old_name text, new_name text) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN sfpipe.ddl_step(format('ALTER TABLE %s RENAME TO %s',
		sfpipe.mirror_object(m, old_name), sfpipe.mirror_object(m, new_name)), new_name)
	|| sfpipe.ddl_step(format('ALTER VIEW IF EXISTS %s RENAME TO %s',
		sfpipe.mirror_object(m, old_name || '_LIVE'),
			sfpipe.mirror_object(m, new_name || '_LIVE')));

-- A column is dropped only after the rows that have it are applied, as it may be their key.
CREATE FUNCTION sfpipe.differs_from_options(m jsonb, mirror jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN mirror ->> 'source' IS NOT NULL AND m ->> 'altered' <= m ->> 'applied'
	AND (mirror -> 'soft' <> m #> '{config,soft_delete}'
		OR (m @> '{"config": {"drop_columns": true}}' AND mirror @? '$.columns[*].dropped'));

-- The entries that the window's markers and the options ask for.  "copy" marks an opened copy.
CREATE FUNCTION sfpipe.wanted_mirrors(m jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	ids text[];
	entries jsonb[];
	identities text[];
	sources text[];
	marker jsonb;
	own int;
	namesake int;
BEGIN
	SELECT array_agg(key), array_agg(sfpipe.table_identity(value)), array_agg(value ->> 'source'),
		array_agg(value || jsonb_build_object('columns', (
			SELECT jsonb_agg(c || jsonb_build_object('was', c -> 'name', 'was_type', c -> 'type'))
			FROM jsonb_array_elements(value -> 'columns') c
			WHERE NOT (differs AND c ? 'dropped' AND m @> '{"config": {"drop_columns": true}}')))
		|| CASE WHEN differs
			THEN jsonb_build_object('soft', m #> '{config,soft_delete}', 'stale_view', true)
			ELSE '{}' END)
	INTO ids, identities, sources, entries
	FROM jsonb_each(m -> 'mirrors'), sfpipe.differs_from_options(m, value) differs;

	FOR marker IN SELECT k FROM jsonb_array_elements(m -> 'markers') k
		WHERE k ->> 'pos' > m ->> 'altered'
	LOOP
		namesake := array_position(sources, marker ->> 'source');
		IF marker @> '{"op": "T", "part": null, "meta": {"copy": true}}' AND namesake IS NOT NULL
		THEN
			entries[namesake] := entries[namesake] || '{"copy": true}';
		END IF;
		CONTINUE WHEN marker ->> 'op' <> 'S';

		own := array_position(identities, sfpipe.table_identity(marker));
		IF own IS NOT NULL AND sfpipe.end_of_capture(marker) = 'dropped' THEN
			entries[own] := entries[own] || '{"source": null, "dropped": true, "stale_view": true}';
			sources[own] := NULL;
		END IF;
		CONTINUE WHEN sfpipe.end_of_capture(marker) IS NOT NULL;

		-- In a new epoch, a table is known by its name alone.
		IF own IS NULL AND entries[namesake] -> 'epoch' < marker -> 'epoch' THEN
			own := namesake;
		ELSIF own IS NULL THEN
			ids := ids || sfpipe.table_identity(marker);
			own := cardinality(ids);
		END IF;
		IF namesake <> own THEN
			entries[namesake] := entries[namesake] || '{"source": null, "stale_view": true}';
			sources[namesake] := NULL;
		END IF;
		entries[own] := sfpipe.reshape(entries[own], marker);
		identities[own] := sfpipe.table_identity(marker);
		sources[own] := marker ->> 'source';
	END LOOP;
	RETURN sfpipe.name_mirrors(m, sfpipe.entries_by_id(ids, entries));
END
$$;

-- Sets "mirrors" to what they should be, and "steps" to the DDL that is owed for that.
CREATE FUNCTION sfpipe.plan_schema(m jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	ids text[];
	entries jsonb[];
	restoring jsonb[];
	clearing jsonb[];
	steps jsonb[];
	id text;
	before jsonb;
	after jsonb;
	aside text;
	changes jsonb;
BEGIN
	FOR id, after IN SELECT * FROM jsonb_each(sfpipe.wanted_mirrors(m)) LOOP
		before := m #> ARRAY['mirrors', id];
		-- Whoever dropped the mirror of a dropped table meant it.
		CONTINUE WHEN before ->> 'state' = 'dropped' AND after ? 'dropped'
			AND m #> ARRAY['inventory', before ->> 'name'] IS NULL;

		IF before IS NULL THEN
			after := after || jsonb_build_object('soft', m #> '{config,soft_delete}',
				'binary_format', m #> '{config,binary_format}');
			steps := steps || sfpipe.create_table_step(m, after, after ->> 'name', 'TABLE');
		ELSE
			IF after ? 'stale_view' OR after ? 'copy'
				OR m #> ARRAY['seen', before #>> '{shape,source}'] IS NOT NULL
			THEN
				changes := sfpipe.restore_steps(m, before, before ->> 'name',
					after ? 'copy' OR after ? 'dropped' OR before ->> 'state' = 'resyncing');
				IF before ? 'side' THEN
					changes := changes
						|| sfpipe.restore_steps(m, before, before ->> 'side', after ? 'copy');
				END IF;
				restoring := restoring || changes;
				IF changes <> '[]' THEN
					after := after || '{"stale_view": true}';
				END IF;
			END IF;
			IF before -> 'name' <> after -> 'name' THEN
				aside := sfpipe.helper_name(m, format('MOVED_%s_%s', m ->> 'version', id));
				clearing := clearing || sfpipe.rename_mirror_steps(m, before ->> 'name', aside);
				steps := steps || sfpipe.rename_mirror_steps(m, aside, after ->> 'name');
			END IF;
			IF after ? 'stale_view' THEN
				steps := steps || sfpipe.alter_steps(m, after ->> 'name', before, after);
			END IF;
			IF before ? 'side' THEN
				steps := steps || sfpipe.alter_steps(m, before ->> 'side', before, after);
			ELSIF after ? 'copy' AND after ? 'filled' THEN
				after := after || jsonb_build_object('side',
					sfpipe.helper_name(m, format('COPY_%s_%s', m ->> 'version', id)));
				steps := steps ||
					sfpipe.create_table_step(m, after, after ->> 'side', 'TRANSIENT TABLE');
			END IF;
		END IF;
		-- In the table's order, where new columns come last.
		ids := ids || id;
		entries := entries || (after - 'copy' || jsonb_build_object('columns', (
			SELECT jsonb_agg(c - '{was, was_type, after_mark}'::text[]
				|| CASE WHEN before @> '{"soft": true}' AND (appended OR c ? 'after_mark')
					THEN '{"after_mark": true}'::jsonb ELSE '{}' END
				ORDER BY appended, i)
			FROM jsonb_array_elements(after -> 'columns') WITH ORDINALITY x(c, i),
				coalesce(NOT sfpipe.fits_in_place(c ->> 'was_type', c ->> 'type')) appended)));
	END LOOP;
	RETURN m || jsonb_build_object('mirrors', sfpipe.entries_by_id(ids, entries), 'steps', ARRAY(
		SELECT jsonb_array_elements(some_steps)
		FROM unnest(restoring || clearing || steps) some_steps));
END
$$;
