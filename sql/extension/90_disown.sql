
/* DROP OWNED, or with an heir REASSIGN OWNED; see src/catalog/disown.c. */
CREATE FUNCTION sfpipe.disown(old_owner oid, heir oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF heir IS NULL THEN
		PERFORM @extschema@.sfpipe_drop(name) FROM sfpipe.pipeline WHERE owner = old_owner;
		PERFORM @extschema@.sfpipe_drop_pull(name) FROM sfpipe.pull WHERE owner = old_owner;
		PERFORM @extschema@.sfpipe_drop_connection(name) FROM sfpipe.connection
		WHERE owner = old_owner;
	ELSE
		PERFORM sfpipe.at_commit(id, 'reload') FROM sfpipe.pipeline WHERE owner = old_owner;
		UPDATE sfpipe.pipeline SET owner = heir WHERE owner = old_owner;
		UPDATE sfpipe.pull SET owner = heir WHERE owner = old_owner;
		UPDATE sfpipe.connection SET owner = heir WHERE owner = old_owner;
	END IF;
END $$;
