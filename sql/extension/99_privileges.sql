
/*
 * Nothing is open to PUBLIC.  The public functions run as the extension's
 * owner, with a safe search_path, and check the caller's rights themselves.
 * Only sfpipe_query runs as its caller.
 */
DO $$
DECLARE
	f record;
BEGIN
	FOR f IN SELECT p.oid::pg_catalog.regprocedure AS signature, p.proname
			 FROM pg_catalog.pg_proc p
			 JOIN pg_catalog.pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid
			 JOIN pg_catalog.pg_extension e ON d.refclassid = e.tableoid AND d.refobjid = e.oid
			 WHERE e.extname = 'snowflake_pipe' AND d.deptype = 'e'
	LOOP
		EXECUTE pg_catalog.format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', f.signature);
		IF f.proname ~ '^(sfpipe|monitor)_' AND f.proname <> 'sfpipe_query' THEN
			EXECUTE pg_catalog.format(
				'ALTER FUNCTION %s SECURITY DEFINER SET search_path = pg_catalog, pg_temp '
				'SET standard_conforming_strings = on SET jit = off',
				f.signature);
		END IF;
		IF f.proname !~ '^sfpipe_' AND pg_catalog.obj_description(f.signature, 'pg_proc') IS NULL THEN
			EXECUTE pg_catalog.format('COMMENT ON FUNCTION %s IS %L', f.signature,
									  'internal to snowflake_pipe; may change in any version');
		END IF;
		IF f.proname ~ '^monitor_' THEN
			EXECUTE pg_catalog.format('GRANT EXECUTE ON FUNCTION %s TO pg_monitor', f.signature);
		END IF;
	END LOOP;
END $$;

/* Default privileges may have opened these. */
REVOKE ALL ON SCHEMA sfpipe FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA sfpipe FROM PUBLIC;
REVOKE ALL ON sfpipe_status, sfpipe_tables, sfpipe_errors, sfpipe_pulls FROM PUBLIC;

GRANT SELECT ON sfpipe_status, sfpipe_tables, sfpipe_errors, sfpipe_pulls TO pg_monitor;
