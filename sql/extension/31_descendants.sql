
/*
 * What a rule holds back stays held back in the tables that descend from its table.
 *
 * While they are partitions or children, the worker applies their ancestor's rule.  When one
 * leaves, the DDL that makes it leave also gives it a copy of that rule: so it holds in a
 * pipeline that is not running, after a resync, and in a dump.
 */

/* A dropped column keeps its place in the list. */
CREATE FUNCTION sfpipe.names_by_number(relation oid, numbers int2[]) RETURNS text[] LANGUAGE sql STABLE
RETURN ARRAY(SELECT coalesce(attname::text, '(dropped)') FROM unnest(numbers) number
			 LEFT JOIN sfpipe.attributes(relation) ON attnum = number ORDER BY number);

/* A function that is not inlined, so that a join cannot come to read all of a pipeline's rules. */
CREATE FUNCTION sfpipe.own_rule(id bigint, target oid) RETURNS SETOF sfpipe.table_rule
LANGUAGE plpgsql STABLE STRICT ROWS 1 AS $$
BEGIN
	RETURN QUERY SELECT * FROM sfpipe.table_rule WHERE pipeline_id = id AND relation = target;
END $$;

/*
 * The rule that covers a table now, if any but a schema's does, with the present names of its
 * columns.  It may be an ancestor's, or that of a table whose name this one has taken.
 */
CREATE FUNCTION sfpipe.covering_rule(p sfpipe.pipeline, target oid) RETURNS sfpipe.table_rule
LANGUAGE plpgsql STABLE AS $$
DECLARE
	found_rule record;
	r sfpipe.table_rule;
BEGIN
	WITH RECURSIVE lineage(member, depth) AS (
		SELECT target, 0
		UNION ALL
		SELECT inhparent, depth + 1 FROM lineage JOIN sfpipe.inherits ON inhrelid = member)
	SELECT t AS rule, member,
		   CASE WHEN c.rule_version = t.version THEN c.column_numbers::int[] END
		   || CASE WHEN t.relation = member THEN t.column_numbers::int[] END AS numbers,
		   CASE WHEN c.rule_version = t.version THEN c.hash_numbers::int[] END
		   || CASE WHEN t.relation = member AND NOT t.unbound THEN t.hash_numbers::int[] END AS hash_numbers
	INTO found_rule
	FROM lineage
	JOIN sfpipe.class k ON k.oid = member
	CROSS JOIN sfpipe.qualified_name(member) present_name
	LEFT JOIN sfpipe.captured c ON c.pipeline_id = p.id AND c.relation = member
	LEFT JOIN sfpipe.claim n ON n.pipeline_id = p.id AND n.source = present_name
	CROSS JOIN LATERAL (
		SELECT unnest(ARRAY[member, c.rule_origin, n.rule_origin])
		UNION ALL
		SELECT relation FROM sfpipe.table_rule
		WHERE pipeline_id = p.id AND relation_name = present_name AND NOT removed) candidates(origin)
	CROSS JOIN sfpipe.own_rule(p.id, origin) t
	/* The root's rule covers a partition, and the nearest one a child. */
	ORDER BY CASE WHEN k.relkind = 'p' OR k.relispartition THEN t.removed::int * 1000 - depth
				  ELSE depth END,
			 t.relation <> member, t.relation IS DISTINCT FROM c.rule_origin
	LIMIT 1;
	IF NOT FOUND THEN
		RETURN NULL;
	END IF;

	r := found_rule.rule;
	r.removed := r.removed AND r.relation = found_rule.member;
	IF p.home = sfpipe.this_database() THEN
		r.column_names := r.column_names || ARRAY(
			SELECT attname::text FROM sfpipe.attributes(found_rule.member)
			WHERE attnum = ANY (found_rule.numbers));
		r.hash_names := r.hash_names || ARRAY(
			SELECT attname::text FROM sfpipe.attributes(found_rule.member)
			WHERE attnum = ANY (found_rule.hash_numbers));
	END IF;

	/* A table that has taken the name has other numbers, which only the worker may know. */
	SELECT r.column_names || array_agg(column_name) FILTER (
			   WHERE r.excludes AND former_name = ANY (r.column_names) AND column_name <> ALL (r.column_names)),
		   r.hash_names || array_agg(column_name) FILTER (
			   WHERE former_name = ANY (r.hash_names) AND column_name <> ALL (r.hash_names))
	INTO r.column_names, r.hash_names FROM sfpipe.former_names(p.id, target);

	IF p.home = sfpipe.this_database() AND r.relation = found_rule.member AND r.key_names <> '{}' THEN
		r.key_names := sfpipe.names_by_number(r.relation, r.key_numbers);
	END IF;
	IF p.home = sfpipe.this_database() AND r.relation = found_rule.member AND r.typed_names IS NOT NULL THEN
		r.typed_names := sfpipe.names_by_number(r.relation, r.typed_numbers);
	END IF;
	IF p.home = sfpipe.this_database() AND r.relation = found_rule.member AND NOT r.filter_by_name THEN
		r.filter_columns := nullif(ARRAY(
			SELECT CASE WHEN name <> '' THEN coalesce(attname, '(dropped)') ELSE '' END
			FROM unnest(r.filter_columns) WITH ORDINALITY f(name, number)
			LEFT JOIN sfpipe.attributes(r.relation) ON attnum = number ORDER BY number), '{}');
	END IF;
	RETURN r;
END $$;

/* Whether a rule holds any column or row back. */
CREATE FUNCTION sfpipe.restricts(r sfpipe.table_rule) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN r.column_names <> '{}' OR NOT r.excludes OR r.row_filter IS NOT NULL OR r.hash_names <> '{}';

/* The names under which a table's columns were held back before they were renamed. */
CREATE FUNCTION sfpipe.former_names(pipeline_id bigint, relation oid)
RETURNS TABLE (column_name text, former_name text)
AS 'MODULE_PATHNAME', 'sfpipe_former_names' LANGUAGE C STABLE STRICT ROWS 1;

/* What a rule's own lists make of each column of a table.  "names" has the former ones too. */
CREATE FUNCTION sfpipe.listed_treatments(r sfpipe.table_rule, target oid)
RETURNS TABLE (number int2, name text, names text[], treatment text) LANGUAGE sql STABLE ROWS 20 AS $$
	SELECT attnum, name, name || former, CASE
		WHEN attgenerated = 'v' THEN 'excluded'
		WHEN r.excludes AND (name || former) && r.column_names THEN 'excluded'
		WHEN NOT r.excludes AND name <> ALL (r.column_names) THEN 'excluded'
		WHEN (name || former) && r.hash_names THEN 'hashed'
		ELSE 'sent' END
	FROM (SELECT attnum, attname::text COLLATE "default" AS name, attgenerated FROM sfpipe.attributes(target)) a
	LEFT JOIN (SELECT column_name AS name, array_agg(former_name) AS former
			   FROM sfpipe.former_names(r.pipeline_id, target) GROUP BY 1) f USING (name)
$$;

/* Gives a table the columns, hashing and filter of rule "r".  If it has a rule, that keeps all else. */
CREATE FUNCTION sfpipe.pass_rule_down(r sfpipe.table_rule, target oid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	SELECT coalesce(array_agg(attname::text ORDER BY attnum), '{}'),
		   coalesce(array_agg(attnum ORDER BY attnum), '{}')
	INTO r.column_names, r.column_numbers
	FROM sfpipe.attributes(target)
	WHERE attname = ANY (r.column_names);

	SELECT coalesce(array_agg(attname::text ORDER BY attnum), '{}'),
		   coalesce(array_agg(attnum ORDER BY attnum), '{}')
	INTO r.hash_names, r.hash_numbers
	FROM sfpipe.attributes(target)
	WHERE attname = ANY (r.hash_names);

	UPDATE sfpipe.table_rule
	SET (excludes, column_names, column_numbers, filter_tree, filter_columns, row_filter)
	  = (r.excludes, r.column_names, r.column_numbers, r.filter_tree, r.filter_columns, r.row_filter),
		hash_names = r.hash_names, hash_numbers = r.hash_numbers,
		filter_by_name = true, unbound = r.unbound, version = sfpipe.new_id()
	WHERE pipeline_id = r.pipeline_id AND relation = target;
	IF NOT FOUND THEN
		r.relation := target;
		r.relation_name := sfpipe.qualified_name(target);
		r.mirror_name := NULL;
		r.filter_by_name := true;
		r := sfpipe.bind_types(sfpipe.bind_key(r));
		INSERT INTO sfpipe.table_rule SELECT r.*;
	END IF;
END $$;

/* Called after DETACH PARTITION and NO INHERIT, in the application's transaction. */
CREATE FUNCTION sfpipe.keep_restrictions(parent oid, child oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	was_partition boolean := (SELECT relkind = 'p' FROM sfpipe.class WHERE oid = parent);
	p sfpipe.pipeline;
	r sfpipe.table_rule;
BEGIN
	IF EXISTS (SELECT FROM sfpipe.inherits WHERE inhparent = parent AND inhrelid = child) THEN
		RETURN;
	END IF;
	FOR p IN SELECT * FROM sfpipe.pipelines_over(child) LOOP
		INSERT INTO sfpipe.renamed_column
		SELECT p.id, child, sfpipe.qualified_name(child), f.* FROM (
			SELECT * FROM sfpipe.former_names(p.id, parent)
			EXCEPT SELECT * FROM sfpipe.former_names(p.id, child)) f;

		r := sfpipe.covering_rule(p, parent);
		CONTINUE WHEN r.relation IS NULL OR r.relation = child
			OR NOT (r.removed OR sfpipe.restricts(r))
			OR EXISTS (SELECT FROM sfpipe.table_rule WHERE pipeline_id = p.id AND relation = child
					   AND (r.removed OR NOT was_partition));

		/* A child was captured as a table of its own, and still is.  A partition was not. */
		r.restricts_only := r.restricts_only OR was_partition;
		PERFORM sfpipe.pass_rule_down(r, child);
		UPDATE sfpipe.table_rule SET passed_down = true WHERE pipeline_id = p.id AND relation = child;
	END LOOP;
END $$;

/*
 * Rule "r", which sfpipe_add_table() has made, with the columns hashed that are so now: in its
 * table, or by a partition's own rule.  That call has no argument that could say otherwise.
 */
CREATE FUNCTION sfpipe.with_present_hashing(p sfpipe.pipeline, r sfpipe.table_rule)
RETURNS sfpipe.table_rule LANGUAGE plpgsql AS $$
DECLARE
	covering sfpipe.table_rule := sfpipe.covering_rule(p, r.relation);
	hashed text[] := covering.hash_names || ARRAY(
		SELECT l.name FROM sfpipe.partition_tree(r.relation), sfpipe.own_rule(p.id, relid) t,
			sfpipe.listed_treatments(t, relid) l
		WHERE relid <> r.relation AND (l.names && t.hash_names OR l.number = ANY (t.hash_numbers)));
BEGIN
	SELECT coalesce(array_agg(l.name ORDER BY l.number), '{}'), coalesce(array_agg(l.number ORDER BY l.number), '{}')
	INTO r.hash_names, r.hash_numbers FROM sfpipe.listed_treatments(r, r.relation) l WHERE l.names && hashed;

	/* A name that is gone still holds for a column that takes it. */
	SELECT t.hash_names INTO hashed FROM sfpipe.table_rule t
	WHERE t.pipeline_id = p.id AND t.relation = r.relation AND t.hash_numbers = r.hash_numbers AND NOT t.unbound;
	r.hash_names := coalesce(hashed, r.hash_names);
	RETURN r;
END $$;

/*
 * Before rule "r" takes effect on its table: lets it replace the restrictions that partitions
 * have of their own.  Returns those rules as they were, and the one that covered the table.
 */
CREATE FUNCTION sfpipe.replace_restrictions(p sfpipe.pipeline, r sfpipe.table_rule)
RETURNS sfpipe.table_rule[] LANGUAGE plpgsql AS $$
DECLARE
	of_table sfpipe.table_rule := sfpipe.covering_rule(p, r.relation);
	of_partitions sfpipe.table_rule[] := ARRAY(
		SELECT t FROM sfpipe.partition_tree(r.relation), sfpipe.own_rule(p.id, relid) t
		WHERE relid <> r.relation AND sfpipe.restricts(t));
BEGIN
	PERFORM sfpipe.pass_rule_down(r, relation) FROM unnest(of_partitions);
	RETURN of_table || of_partitions;
END $$;

/* Names what rule "r" is going to send that the former rules held back. */
CREATE FUNCTION sfpipe.warn_of_lifted(former sfpipe.table_rule[], r sfpipe.table_rule) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	freed text;
	filters text;
BEGIN
	/* Most tables had nothing held back, and the query below is costly to plan. */
	IF NOT EXISTS (SELECT FROM unnest(former) f WHERE sfpipe.restricts(f)) THEN
		RETURN;
	END IF;

	SELECT string_agg(DISTINCT concat(quote_ident(now.name), CASE now.treatment WHEN 'hashed' THEN ' (hashed)' END), ', ')
	INTO freed
	FROM unnest(former) f, sfpipe.listed_treatments(f, r.relation) was
	JOIN sfpipe.column_treatments(r, r.relation) now USING (number)
	WHERE was.treatment NOT IN ('sent', now.treatment) AND now.treatment <> 'excluded';
	IF freed IS NOT NULL THEN
		RAISE WARNING 'these columns of % were held back, and will now be sent: %',
			sfpipe.shown_name(r.relation), freed
			USING ERRCODE = '01000',
				  HINT = 'The arguments replace the earlier ones. To keep a column out, roll back, '
						 'or call again with it in the list.';
	END IF;

	SELECT string_agg(DISTINCT row_filter, ', ') INTO filters FROM unnest(former);
	IF filters IS NOT NULL AND r.row_filter IS NULL THEN
		RAISE WARNING 'all rows of % will now be sent, not only those with %', sfpipe.shown_name(r.relation), filters
			USING ERRCODE = '01000',
				  HINT = 'The arguments replace the earlier ones. To keep the filter, roll back, '
						 'or call again with it in row_filter.';
	END IF;
END $$;
