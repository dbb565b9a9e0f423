/*
 * target.c
 *		A pipeline's side in Snowflake, for the SQL that writes Snowflake's SQL.
 */
#include "postgres.h"

#include "compat.h"

#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "catalog/query.h"
#include "encode/row.h"
#include "mirror/target.h"
#include "snowflake/statement.h"

char *
target_config(const Pipeline *pipeline)
{
	const Options *options = &pipeline->options;

	catalog_query("SELECT sfpipe.make_target(pipeline => $1, database => $2, schema => $3,"
				  " pipe => $4, log_table => $5, flat => $6::bool, binary_format => $7,"
				  " striped => $8::bool, mirror_schema => $9, soft_delete => $10::bool,"
				  " drop_columns => $11::bool, log_retention_ms => $12::bigint) AS config",
				  pipeline->name, pipeline->pipe.database, pipeline->pipe.schema, options->pipe,
				  options->log_table, arg_bool(options->layout == LAYOUT_FLAT),
				  options->binary_format == BINARY_HEX ? "hex" : "base64",
				  arg_bool(options->channels > 1), options->mirror_schema,
				  arg_bool(options->soft_delete), arg_bool(options->drop_columns),
				  arg_int(options->log_retention));
	return result_text(0, "config");
}

char *
target_query_tag(const Pipeline *pipeline, const char *purpose)
{
	return psprintf("snowflake_pipe:%s:%s", pipeline->name, purpose);
}

char *
target_rows_to_server(const char *rows)
{
	return pg_any_to_server(rows, (int) strlen(rows), PG_UTF8);
}

/* Ends SPI, and returns "json" as a jsonb of the caller's. */
static Datum
finish_with_jsonb(const char *json, MemoryContext caller_context)
{
	Datum result;

	MemoryContextSwitchTo(caller_context);
	result = DirectFunctionCall1(jsonb_in, CStringGetDatum(json));
	SPI_finish();
	return result;
}

PG_FUNCTION_INFO_V1(sfpipe_target);
Datum
sfpipe_target(PG_FUNCTION_ARGS)
{
	MemoryContext caller_context = CurrentMemoryContext;

	SPI_connect();
	return finish_with_jsonb(target_config(pipeline_require(PG_GETARG_INT64(0))), caller_context);
}

PG_FUNCTION_INFO_V1(sfpipe_ask_snowflake);
Datum
sfpipe_ask_snowflake(PG_FUNCTION_ARGS)
{
	MemoryContext caller_context = CurrentMemoryContext;
	char *purpose = text_to_cstring(PG_GETARG_TEXT_PP(1));
	char *statement = text_to_cstring(PG_GETARG_TEXT_PP(2));
	Pipeline *pipeline;
	SfSession *session;
	SfError error;
	char *rows;

	SPI_connect();
	pipeline = pipeline_require(PG_GETARG_INT64(0));
	session = sf_session_create(&pipeline->connection, (int) pipeline->options.request_timeout);
	if (!sf_execute(session, list_make1(statement), target_query_tag(pipeline, purpose), &rows,
					&error))
		sf_error_raise(&error);
	return finish_with_jsonb(target_rows_to_server(rows), caller_context);
}
