
ALTER TABLE sfpipe.channel ADD rows_checked bigint NOT NULL DEFAULT 0;

/* 0.1.0 let readers drain the log table, and a pipeline of theirs must not begin to fail for it. */
UPDATE sfpipe.pipeline SET options = options || '{"check_log_table": "false"}'
WHERE pg_catalog.lower(pg_catalog.btrim(options ->> 'transport')) = 'files'
  AND coalesce(options ->> 'mirror_schema', '') = '' AND NOT options ? 'check_log_table';
