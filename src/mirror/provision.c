/*
 * provision.c
 *		Creating a pipeline's objects in Snowflake, and looking into its log.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/query.h"
#include "mirror/provision.h"
#include "mirror/target.h"
#include "snowflake/reply.h"
#include "snowflake/statement.h"

/* "query" makes "statements" from the pipeline's target, $1, and a token, $2. */
static List *
write_statements(const Pipeline *pipeline, const char *query, const char *token)
{
	MemoryContext caller_context = CurrentMemoryContext;
	List *statements;

	catalog_begin();
	catalog_query(query, target_config(pipeline), token);
	MemoryContextSwitchTo(caller_context);
	statements = result_strings(0, "statements");
	catalog_commit();
	return statements;
}

/* A flat pipeline's table is the user's own. */
bool
provision_is_allowed(const Pipeline *pipeline)
{
	return pipeline->options.provision && pipeline->options.layout != LAYOUT_FLAT;
}

/* One statement at a time, since several would need a warehouse. */
bool
provision_pipe(const Pipeline *pipeline, SfSession *session, SfError *error)
{
	List *statements = write_statements(
		pipeline, "SELECT sfpipe.provision_statements($1::jsonb) AS statements", NULL);
	char *tag = target_query_tag(pipeline, "provision");
	ListCell *cell;

	foreach(cell, statements)
	{
		bool is_schema = foreach_current_index(cell) == 0;

		if (sf_execute(session, list_make1(lfirst(cell)), tag, NULL, error))
			continue;

		/* A role that may not create schemas is refused even if this one exists. */
		if (is_schema && error->http_status == 422)
			continue;
		if (error->http_status == 422)
			sf_error_hint(error,
						  "The pipe could not be created. Run the output of sfpipe_ddl(%s) in "
						  "Snowflake.",
						  pipeline_literal(pipeline));
		return false;
	}
	return true;
}

/* The highest position in the log; if there is a "token", among rows at that position. */
static bool
probe_log(const Pipeline *pipeline, SfSession *session, const char *token, Position *highest,
		  SfError *error)
{
	List *statements = write_statements(
		pipeline, "SELECT ARRAY[sfpipe.log_probe($1::jsonb, $2)] AS statements", token);
	uint64 parts[3] = {0};
	const SfJson *value = NULL;
	const SfJson *table;
	char *rows;

	if (!sf_execute(session, statements, target_query_tag(pipeline, "recover"), &rows, error))
		return false;

	table = sf_json_parse(rows, strlen(rows));
	if (table && table->first)
		value = table->first->first;
	for (int i = 0; value && value->text && i < lengthof(parts); i++, value = value->next)
		parts[i] = strtou64(value->text, NULL, 10);
	*highest = (Position){.epoch = (uint32) parts[0], .lsn = parts[1], .seq = parts[2]};
	return true;
}

bool
log_highest_position(const Pipeline *pipeline, SfSession *session, Position *highest,
					 SfError *error)
{
	return probe_log(pipeline, session, NULL, highest, error);
}

bool
log_has_position(const Pipeline *pipeline, SfSession *session, const Position *position,
				 bool *found, SfError *error)
{
	char token[TOKEN_SIZE];
	Position match;

	if (!probe_log(pipeline, session, position_format(position, token), &match, error))
		return false;
	*found = position_is_set(&match);
	return true;
}
