/*
 * snowpipe.c
 *		Asking Snowpipe to load files, and learning what became of them.
 *
 * A pipe ignores a name that it has seen in the last 14 days, so within that
 * time a file may be submitted any number of times.  doubt.c has the other files.
 */
#include "postgres.h"

#include "compat.h"

#include <time.h>

#include "common/string.h"
#include "datatype/timestamp.h"

#include "mirror/target.h"
#include "snowflake/statement.h"
#include "stage/stage.h"

/* A day less than a refresh reaches back. */
#define REFRESH_SECONDS ((pg_time_t) 6 * SECS_PER_DAY)
#define CLOCK_SLACK_SECONDS 900

#define FILES_PER_REQUEST 2000
#define MAX_REPORT_SIZE ((size_t) 32 * 1024 * 1024)

/* What either kind of history says of a file, in the order of sfpipe.stage_facts' query. */
typedef enum LoadField
{
	FIELD_PATH,
	FIELD_STATUS,
	FIELD_LOADED,
	FIELD_PARSED,
	FIELD_ERRORS,
	FIELD_PROBLEM,
	LOAD_FIELDS
} LoadField;

static const char *const report_keys[LOAD_FIELDS] = {"path",	   "status",	 "rowsInserted",
													 "rowsParsed", "errorsSeen", "firstError"};

bool
snowpipe_remembers(const Stage *stage, const StagedFile *file)
{
	pg_time_t limit = stage->pipeline->options.auto_ingest ? REFRESH_SECONDS : STAGE_MEMORY_SECONDS;

	return time(NULL) - file->staged_at <= limit &&
		   (file->pipe_created_ms == stage->pipe_created_ms ||
			file->staged_at > stage->pipe_created_ms / 1000 + CLOCK_SLACK_SECONDS);
}

static bool
hint_at_ddl(const Stage *stage, SfError *error)
{
	return sf_error_hint(
		error,
		"Run the output of sfpipe_ddl(%s) in Snowflake. The connection's role, and "
		"its user's default role, need OPERATE and MONITOR on the pipe.",
		pipeline_literal(stage->pipeline));
}

static bool
call(Stage *stage, const char *action, const char *endpoint, const char *body, SfReply *reply,
	 SfError *error)
{
	HttpRequest request = {
		.action = action,
		.method = body ? "POST" : "GET",
		.url = psprintf("%s/%s", stage->pipe_path, endpoint),
		.content_type = body ? "application/json" : NULL,
		.body = body,
		.body_size = body ? strlen(body) : 0,
		.max_reply_size = MAX_REPORT_SIZE,
	};

	if (!sf_account_request(stage->session, &request, reply, error))
		return false;
	if (sf_reply_ok(reply))
		return (reply->json && reply->json->type == SF_JSON_OBJECT) ||
			   sf_reply_unreadable(reply, action, error);

	sf_reply_refused(reply, action, error);
	return (reply->status == 403 || reply->status == 404) && hint_at_ddl(stage, error);
}

/* "rows" is the first, or NULL. */
static bool
query(Stage *stage, const char *statement, const SfJson **rows, SfError *error)
{
	const SfJson *table;
	char *json;

	if (!sf_execute(stage->session, list_make1(pstrdup(statement)),
					target_query_tag(stage->pipeline, "loads"), &json, error))
		return false;
	table = sf_json_parse(json, strlen(json));
	*rows = table ? table->first : NULL;
	return true;
}

static bool
unexpected(const char *statement, SfError *error)
{
	sf_error_set(error, SF_ERROR_UNCLEAR, ERRCODE_PROTOCOL_VIOLATION,
				 "unexpected result from Snowflake for %s", statement);
	return false;
}

bool
snowpipe_ask(Stage *stage, const char *statement, const char **value, SfError *error)
{
	const SfJson *row;

	if (!query(stage, statement, &row, error))
		return false;
	*value = row && row->first ? row->first->text : NULL;
	return *value != NULL || unexpected(statement, error);
}

/* Learns when the pipe was created, which tells it from others of its name. */
bool
snowpipe_identify(Stage *stage, SfError *error)
{
	char *statement = psprintf("DESCRIBE PIPE %s", stage->pipe);
	const char *created;
	int64 ms = 0;

	if (!snowpipe_ask(stage, statement, &created, error))
		return error->http_status == 422 && hint_at_ddl(stage, error);

	/* Ten digits of seconds, and the fraction with or without a dot. */
	if (strspn(created, "0123456789") < 10)
		return unexpected(statement, error);
	for (int i = 0; i < 13; i++)
	{
		created += *created == '.';
		ms = ms * 10 + (isdigit((unsigned char) *created) ? *created++ - '0' : 0);
	}
	stage->pipe_created_ms = ms;
	return true;
}

bool
snowpipe_is_idle(Stage *stage, bool *idle, SfError *error)
{
	const SfJson *status;
	const char *text;
	int64 pending;

	if (!snowpipe_ask(stage, stage->status_query, &text, error))
		return false;
	status = sf_json_parse(text, strlen(text));
	text = sf_json_text(status, "executionState");
	*idle = text && strcmp(text, "RUNNING") == 0 &&
			sf_json_int64(status, "pendingFileCount", &pending) && pending == 0;
	return true;
}

static int64
count_of(const char *text)
{
	return text ? Max(strtoi64(text, NULL, 10), 0) : 0;
}

static StagedFile *
find_file(const Stage *stage, const char *path)
{
	const char *name = path ? strrchr(path, '/') : NULL;
	StagedFile *file;
	int64 index;

	if (name == NULL || stage->files == NIL)
		return NULL;
	index = count_of(name + 1) - ((StagedFile *) linitial(stage->files))->number;
	if (index < 0 || index >= list_length(stage->files))
		return NULL;
	file = list_nth(stage->files, (int) index);
	return pg_str_endswith(path, stage_path(stage, file)) ? file : NULL;
}

static void
note_load(Stage *stage, const char *const fields[LOAD_FIELDS])
{
	StagedFile *file = find_file(stage, fields[FIELD_PATH]);
	const char *status = fields[FIELD_STATUS];
	int64 loaded = count_of(fields[FIELD_LOADED]);
	bool failed;

	if (file == NULL || file->state > LOAD_QUEUED || status == NULL)
		return;
	failed = strcmp(status, "LOAD_FAILED") == 0;
	if (!failed && strcmp(status, "LOADED") != 0 && strcmp(status, "PARTIALLY_LOADED") != 0)
	{
		/* COPY_HISTORY also has loads that were skipped, which tell nothing. */
		if (strcmp(status, "LOAD_IN_PROGRESS") == 0)
			file->state = LOAD_QUEUED;
		return;
	}
	if (loaded > file->rows || (strcmp(status, "LOADED") == 0 && loaded != file->rows))
	{
		file->state = LOAD_UNPROVABLE;
		strlcpy(file->problem,
				"Snowpipe has loaded another number of rows under its name. Files were "
				"deleted or rewritten before their loads were on record.",
				sizeof(file->problem));
		return;
	}

	/* A file also counts as failed if each of its rows was rejected, which no copy would cure. */
	if (failed && loaded == 0 &&
		(count_of(fields[FIELD_PARSED]) < file->rows ||
		 count_of(fields[FIELD_ERRORS]) < file->rows))
		file->state = LOAD_FAILED;
	else
		file->state = LOAD_DONE;
	file->rows_loaded = loaded;
	sf_copy_printable(file->problem, fields[FIELD_PROBLEM] ? fields[FIELD_PROBLEM] : status,
					  sizeof(file->problem));
}

/* Returns whether the report has left nothing out. */
static bool
note_report(Stage *stage, const SfJson *report)
{
	const SfJson *files = sf_json_member(report, "files");
	const char *complete = sf_json_text(report, "completeResult");

	for (const SfJson *entry = files ? files->first : NULL; entry; entry = entry->next)
	{
		const char *fields[LOAD_FIELDS];

		for (int i = 0; i < LOAD_FIELDS; i++)
			fields[i] = sf_json_text(entry, report_keys[i]);
		if (fields[FIELD_PROBLEM] == NULL)
			fields[FIELD_PROBLEM] = sf_json_text(entry, "systemError");
		note_load(stage, fields);
	}
	return complete && strcmp(complete, "true") == 0;
}

bool
snowpipe_read_report(Stage *stage, SfError *error)
{
	const char *mark = stage->mark[0] ? psprintf("?beginMark=%s", http_escape(stage->mark)) : "";
	SfReply reply;

	if (!call(stage, "read the pipe's report", psprintf("insertReport%s", mark), NULL, &reply,
			  error))
		return false;
	stage->needs_history |= !note_report(stage, reply.json);
	if ((mark = sf_json_text(reply.json, "nextBeginMark")) != NULL)
		sf_copy_printable(stage->mark, mark, sizeof(stage->mark));
	return true;
}

static bool
scan_history(Stage *stage, pg_time_t since, SfError *error)
{
	const char *action = "read the pipe's history";
	char start[64];

	pg_strftime(start, sizeof(start), "%Y-%m-%dT%H:%M:%SZ", pg_gmtime(&since));
	for (;;)
	{
		const char *end;
		SfReply reply;

		if (!call(stage, action,
				  psprintf("loadHistoryScan?startTimeInclusive=%s", http_escape(start)), NULL,
				  &reply, error))
			return false;
		if (note_report(stage, reply.json))
			break;
		end = sf_json_text(reply.json, "rangeEndTime");
		if (end == NULL || strcmp(end, start) == 0)
			return sf_reply_unreadable(&reply, action, error);
		sf_copy_printable(start, end, sizeof(start));
	}
	stage->needs_history = false;
	return true;
}

/* The reports are documented only for files that were submitted. */
static bool
query_history(Stage *stage, const StagedFile *first, pg_time_t since, SfError *error)
{
	char *statement =
		psprintf("%sTO_TIMESTAMP_LTZ(%lld))) WHERE CONTAINS(file_name, '%s')"
				 " AND SPLIT_PART(file_name, '/', -1) >= '%012lld' ORDER BY 1 LIMIT %d",
				 stage->history_query, (long long) since, stage->prefix, (long long) first->number,
				 FILES_PER_REQUEST);
	const SfJson *row;

	if (!query(stage, statement, &row, error))
		return false;
	for (; row; row = row->next)
	{
		const char *fields[LOAD_FIELDS] = {0};
		const SfJson *value = row->first;

		for (int i = 0; value && i < LOAD_FIELDS; i++, value = value->next)
			fields[i] = value->text;
		note_load(stage, fields);
	}
	return true;
}

bool
snowpipe_read_loads(Stage *stage, SfError *error)
{
	const StagedFile *first = NULL;
	pg_time_t since = time(NULL);
	ListCell *cell;

	foreach(cell, stage->files)
	{
		const StagedFile *file = lfirst(cell);

		if (file->state > LOAD_QUEUED)
			continue;
		first = first ? first : file;
		since = Min(since, file->staged_at);
	}
	if (first == NULL)
		return true;

	since = Max(since, time(NULL) - STAGE_MEMORY_SECONDS) - CLOCK_SLACK_SECONDS;
	if (stage->pipeline->options.auto_ingest)
		return query_history(stage, first, since, error);
	return snowpipe_read_report(stage, error) &&
		   (!stage->needs_history || scan_history(stage, since, error));
}

/* Submits the oldest of the files that the pipe is not known to have. */
bool
snowpipe_submit(Stage *stage, SfError *error)
{
	List *files = NIL;
	StringInfoData body;
	SfReply reply;
	ListCell *cell;

	if (stage->pipeline->options.auto_ingest)
		return true;
	if (stage->resubmits && !snowpipe_identify(stage, error))
		return false;
	stage->resubmits = false;

	initStringInfo(&body);
	foreach(cell, stage->files)
	{
		StagedFile *file = lfirst(cell);

		if (file->state != LOAD_UNKNOWN || !snowpipe_remembers(stage, file) ||
			list_length(files) == FILES_PER_REQUEST)
			continue;
		appendStringInfo(&body, "%s{\"path\":\"%s\"}", files ? "," : "", stage_path(stage, file));
		files = lappend(files, file);
	}
	if (files == NIL)
		return true;

	if (!call(stage, "submit files to the pipe", "insertFiles",
			  psprintf("{\"files\":[%s]}", body.data), &reply, error))
	{
		stage->resubmits = true;
		return false;
	}
	foreach(cell, files)
		((StagedFile *) lfirst(cell))->state = LOAD_QUEUED;
	return true;
}

/* One file at a time: a pipe that was created anew would load all the others again. */
bool
snowpipe_refresh(Stage *stage, const StagedFile *file, SfError *error)
{
	const SfJson *rows;

	return query(
		stage,
		psprintf("ALTER PIPE %s REFRESH PREFIX = '%s'", stage->pipe, stage_path(stage, file)),
		&rows, error);
}
