
-- The statements that apply one window of the log to mirrors that have been altered for it.

-- Applies the rows of the mirror's present shape, from where it "reached" up to "high".
CREATE FUNCTION sfpipe.segment_statements(m jsonb, mirror jsonb, high text) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(
	SELECT sfpipe.apply_statement(mirror, mirror -> 'shape',
		sfpipe.mirror_object(m,
			mirror ->> CASE mirror ->> 'state' WHEN 'resyncing' THEN 'side' ELSE 'name' END),
		sfpipe.logged_rows(sfpipe.helper_object(m, 'LOG'), mirror #>> '{shape,source}',
			sfpipe.sf_window(low, high)),
		seen)
	FROM coalesce(mirror ->> 'reached', m ->> 'applied') low,
		jsonb_extract_path(m, 'seen', mirror #>> '{shape,source}') seen
	WHERE seen ->> 'first' <= high AND seen ->> 'last' > low);

CREATE FUNCTION sfpipe.truncate_statement(m jsonb, mirror jsonb, part bigint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format(CASE WHEN mirror @> '{"soft": true}'
		THEN 'UPDATE %s SET _SFPIPE_DELETED = TRUE WHERE NOT _SFPIPE_DELETED AND %s'
		ELSE 'DELETE FROM %s WHERE %s' END,
	sfpipe.mirror_object(m,
		mirror ->> CASE mirror ->> 'state' WHEN 'resyncing' THEN 'side' ELSE 'name' END),
	coalesce('_SFPIPE_PART = ' || part, 'TRUE'));

-- Ends a resync.  Unlike a swap, an overwrite keeps grants and policies, and is transactional.
CREATE FUNCTION sfpipe.overwrite_statements(m jsonb, mirror jsonb) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	columns sfpipe.mirror_column[] := sfpipe.mirror_columns(mirror, mirror -> 'shape');
	names text := sfpipe.column_list(columns, '%2$s');
	target text := sfpipe.mirror_object(m, mirror ->> 'name');
	side text := sfpipe.mirror_object(m, mirror ->> 'side');
	statements text[] := '{}';
BEGIN
	IF mirror @> '{"soft": true}' THEN
		names := names || ', _SFPIPE_DELETED';
		statements := ARRAY[format(
			E'INSERT INTO %s (%s)\n  SELECT %s, TRUE\n  FROM %s t LEFT JOIN %1$s s ON %5$s\n'
			'  WHERE s._SFPIPE_DELETED IS NULL',
			side, names, sfpipe.column_list(columns, 't.%2$s'), target,
			sfpipe.column_list(sfpipe.key_columns(columns), 't.%2$s %3$s s.%2$s', ' AND ')
				|| CASE WHEN mirror @? '$.shape.columns[*].key' THEN ''
					ELSE ' AND NOT t._SFPIPE_DELETED' END)];
	END IF;
	RETURN statements || ARRAY[
		format(E'INSERT OVERWRITE INTO %s (%s)\n  SELECT %2$s FROM %s', target, names, side),
		format('DELETE FROM %s', side)];
END
$$;

-- A mirror's entry after one of its markers, and the statements for it and the rows before it.
CREATE FUNCTION sfpipe.apply_marker(m jsonb, INOUT mirror jsonb, marker jsonb,
	OUT statements text[])
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	whole boolean := marker @> '{"op": "T", "part": null}';
	copy boolean := marker @> '{"meta": {"copy": true}}';
	ending text := sfpipe.end_of_capture(marker);
BEGIN
	statements := sfpipe.segment_statements(m, mirror, marker ->> 'pos');
	mirror := mirror || jsonb_build_object('reached', marker -> 'pos');
	IF marker ->> 'op' = 'S' THEN
		mirror := mirror - 'left_behind';
		IF ending = 'dropped' THEN
			mirror := mirror - 'shape' || '{"state": "dropped"}';
		ELSIF ending IS NOT NULL THEN
			mirror := mirror || jsonb_build_object('left_behind', ending);
		ELSE
			mirror := mirror
				|| jsonb_build_object('shape',
					sfpipe.mirror_shape(marker ->> 'source', marker -> 'meta'))
				|| CASE mirror ->> 'state' WHEN 'dropped' THEN '{"state": "current"}'::jsonb
					ELSE '{}' END;
		END IF;
	ELSIF marker ->> 'op' = 'C' THEN
		IF mirror ->> 'state' = 'resyncing' THEN
			statements := statements || sfpipe.overwrite_statements(m, mirror);
		END IF;
		mirror := mirror || '{"state": "current"}';
	ELSIF whole AND copy AND mirror ? 'side' THEN
		mirror := mirror || '{"state": "resyncing"}';
		statements := statements
			|| format('DELETE FROM %s', sfpipe.mirror_object(m, mirror ->> 'side'));
	ELSE
		IF whole AND mirror @> '{"soft": false}' THEN
			statements := '{}';
		END IF;
		statements := statements
			|| sfpipe.truncate_statement(m, mirror, (marker ->> 'part')::bigint);
		IF copy AND mirror ->> 'state' = 'current' THEN
			mirror := mirror || '{"state": "backfilling"}';
		END IF;
	END IF;
END
$$;

-- Rows whose S row is gone cannot be read.  That is harmless only if a copy replaces them.
CREATE FUNCTION sfpipe.check_shapes_known(m jsonb) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	source text;
BEGIN
	SELECT min(unknown) INTO source FROM (
		SELECT jsonb_object_keys(m -> 'seen')
		EXCEPT
		SELECT unnest(ARRAY[value #>> '{shape,source}', value ->> 'source'])
		FROM jsonb_each(m -> 'mirrors')
		EXCEPT
		SELECT k ->> 'source' FROM jsonb_array_elements(m -> 'markers') k
		WHERE k @> '{"op": "T", "part": null}'
			OR (k ->> 'op' = 'S' AND k ->> 'pos' < m #>> ARRAY['seen', k ->> 'source', 'first'])
		) s(unknown);
	IF source IS NOT NULL THEN
		RAISE object_not_in_prerequisite_state USING
			MESSAGE = format('the log no longer holds the first rows of table %s', source),
			HINT = format('Run SELECT sfpipe_resync(%L).', m #>> '{config,pipeline}');
	END IF;
END
$$;

-- Sets "mirrors" to their entries after the window, and "statements" to what gets them there.
CREATE FUNCTION sfpipe.plan_window(m jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
	ids text[];
	entries jsonb[];
	identities text[];
	sources text[];
	statements text[] := '{}';
	marker jsonb;
	own int;
	holder int;
	mirror jsonb;
	done record;
BEGIN
	SELECT array_agg(key), array_agg(value), array_agg(sfpipe.table_identity(value)),
		array_agg(value #>> '{shape,source}')
	INTO ids, entries, identities, sources FROM jsonb_each(m -> 'mirrors');

	FOR marker IN SELECT jsonb_array_elements(m -> 'markers') LOOP
		holder := array_position(sources, marker ->> 'source');
		own := CASE marker ->> 'op' WHEN 'S'
			THEN array_position(identities, sfpipe.table_identity(marker))
			ELSE holder END;
		CONTINUE WHEN own IS NULL;

		-- From here on, rows under this name are another table's.
		IF holder <> own AND sfpipe.end_of_capture(marker) IS NULL THEN
			statements := statements
				|| sfpipe.segment_statements(m, entries[holder], marker ->> 'pos');
			entries[holder] := entries[holder] #- '{shape,source}';
			sources[holder] := NULL;
		END IF;
		done := sfpipe.apply_marker(m, entries[own], marker);
		entries[own] := done.mirror;
		sources[own] := done.mirror #>> '{shape,source}';
		statements := statements || done.statements;
	END LOOP;

	FOR i IN 1 .. coalesce(cardinality(ids), 0) LOOP
		mirror := entries[i];
		statements := statements || sfpipe.segment_statements(m, mirror, m ->> 'target');
		entries[i] := mirror - 'reached' - 'stale_view'
			- CASE mirror ->> 'state' WHEN 'resyncing' THEN '' ELSE 'side' END
			|| CASE mirror ->> 'state' WHEN 'current' THEN '{"filled": true}'::jsonb ELSE '{}' END;
	END LOOP;
	RETURN m || jsonb_build_object('statements', statements,
		'mirrors', sfpipe.entries_by_id(ids, entries));
END
$$;
