/* What an update script is likely to do; see t/027_update.pl. */
SELECT sfpipe.lock_catalog();
ALTER TABLE sfpipe.progress ADD added_later bigint NOT NULL DEFAULT 0;
ALTER TABLE sfpipe.captured ADD added_later text;
ALTER TABLE sfpipe.table_rule ADD added_later text;
CREATE OR REPLACE VIEW sfpipe_status AS SELECT *, true AS added_later FROM sfpipe.monitor_pipelines();
