
/* S3's settings move to the tables that all stores share. */
INSERT INTO sfpipe.store_access
SELECT name, 's3', s3_region, s3_endpoint FROM sfpipe.connection WHERE s3_region IS NOT NULL;
INSERT INTO sfpipe.store_secret
SELECT connection, 's3', s3_key_id, s3_secret_key FROM sfpipe.secret WHERE s3_secret_key IS NOT NULL;

UPDATE sfpipe.connection SET s3_region = NULL, s3_endpoint = NULL;
UPDATE sfpipe.secret SET s3_key_id = NULL, s3_secret_key = NULL;
ALTER TABLE sfpipe.secret DROP s3_key_id, DROP s3_secret_key;

SELECT sfpipe.store_column_policy(p) FROM sfpipe.pipeline p;

/* 0.1.0 let readers drain the log table, and a pipeline of theirs must not begin to fail for it. */
UPDATE sfpipe.pipeline SET options = options || '{"check_log_table": "false"}'
WHERE sfpipe.option_value(options, 'transport') = 'files'
  AND sfpipe.option_value(options, 'mirror_schema') IS NULL AND NOT options ? 'check_log_table';

/* Drops what 00_begin.sql set aside.  Without CASCADE, so that nothing of a user's goes with it. */
DO $$
DECLARE
	g record;
BEGIN
	/* Whoever was let read a view needs its function too. */
	FOR g IN SELECT p.proname, a.grantee
			 FROM pg_catalog.pg_proc p, pg_catalog.aclexplode(p.proacl) a
			 WHERE p.pronamespace = 'sfpipe_replaced'::pg_catalog.regnamespace
			   AND p.proname ~ '^monitor_' AND a.grantee <> p.proowner
			   AND a.grantee <> 'pg_monitor'::pg_catalog.regrole
	LOOP
		EXECUTE pg_catalog.format('GRANT EXECUTE ON FUNCTION sfpipe.%I TO %s', g.proname,
			CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::pg_catalog.regrole::text END);
	END LOOP;

	EXECUTE (SELECT 'DROP FUNCTION ' || pg_catalog.string_agg(oid::pg_catalog.regprocedure::text, ', ')
			 FROM pg_catalog.pg_proc WHERE pronamespace = 'sfpipe_replaced'::pg_catalog.regnamespace);
	EXECUTE (SELECT 'DROP TYPE ' || pg_catalog.string_agg(reltype::pg_catalog.regtype::text, ', ')
			 FROM pg_catalog.pg_class WHERE relnamespace = 'sfpipe_replaced'::pg_catalog.regnamespace);
END $$;

DROP SCHEMA sfpipe_replaced;
