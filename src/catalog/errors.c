/*
 * errors.c
 *		The record of errors behind sfpipe_errors.
 */
#include "postgres.h"

#include "compat.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/errors.h"
#include "catalog/query.h"

#define ERRORS_KEPT 100

/* An error that persists is logged again after this long. */
#define LOG_INTERVAL_MS (10 * 60 * 1000)

typedef struct LoggedError
{
	ErrorNote note;
	char *message;
	char *hint;
} LoggedError;

ErrorNote error_note;

static List *unstored = NIL;

void
raise_snowflake_error(const SfError *error)
{
	bool needs_person = error->kind == SF_ERROR_FATAL || error->kind == SF_ERROR_NO_PIPE;

	error_note.fate = needs_person ? FATE_FAIL_IF_REPEATED : FATE_RETRY;
	strlcpy(error_note.code, error->code, sizeof(error_note.code));
	sf_error_raise(error);
}

void
raise_broken_continuity(const char *message, const char *cause)
{
	strlcpy(error_note.code, "CONTINUITY_BROKEN", sizeof(error_note.code));
	raise_with_fate(FATE_RESYNC, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg_internal("%s", message), errhint("%s", cause));
	pg_unreachable();
}

/* Messages carry timings and the like, so the code decides what is the same. */
bool
error_is_news(ErrorNote *note, int sqlstate, bool is_repeat)
{
	static TimestampTz logged_at = 0;
	static char logged_code[sizeof(note->code)];

	if (note->code[0] == '\0')
		strlcpy(note->code, unpack_sql_state(sqlstate), sizeof(note->code));
	if (is_repeat && strcmp(logged_code, note->code) == 0 &&
		!TimestampDifferenceExceeds(logged_at, GetCurrentTimestamp(), LOG_INTERVAL_MS))
		return false;

	logged_at = GetCurrentTimestamp();
	strlcpy(logged_code, note->code, sizeof(logged_code));
	return true;
}

static void
forget_oldest(void)
{
	LoggedError *error = linitial(unstored);

	unstored = list_delete_first(unstored);
	pfree(error->message);
	pfree(error->hint);
	pfree(error);
}

void
error_log_add(const ErrorNote *note, const char *message, const char *hint)
{
	MemoryContext old_context = MemoryContextSwitchTo(TopMemoryContext);
	LoggedError *error = palloc(sizeof(LoggedError));

	error->note = *note;
	error->message = pstrdup(message);
	error->hint = pstrdup(hint ? hint : "");
	unstored = lappend(unstored, error);
	if (list_length(unstored) > ERRORS_KEPT)
		forget_oldest();
	MemoryContextSwitchTo(old_context);
}

bool
error_log_has_news(void)
{
	return unstored != NIL;
}

void
error_log_store(int64 pipeline_id)
{
	if (unstored == NIL)
		return;

	while (unstored != NIL)
	{
		LoggedError *error = linitial(unstored);

		/* A replay meets the same row again; its token tells. */
		catalog_query("INSERT INTO sfpipe.error"
					  " (pipeline_id, code, message, hint, relation, key, token)"
					  " SELECT $1::bigint, $2, $3, nullif($4, ''), nullif($5::oid, 0),"
					  " nullif($6, ''), nullif($7, '')"
					  " WHERE NOT EXISTS (SELECT FROM sfpipe.error"
					  " WHERE pipeline_id = $1::bigint AND message = $3 AND token = $7)",
					  arg_int(pipeline_id), error->note.code, error->message, error->hint,
					  arg_int(error->note.relation), error->note.key, error->note.token);
		forget_oldest();
	}
	catalog_query("DELETE FROM sfpipe.error WHERE pipeline_id = $1::bigint AND id <="
				  " (SELECT id FROM sfpipe.error WHERE pipeline_id = $1::bigint"
				  " ORDER BY id DESC OFFSET $2::int LIMIT 1)",
				  arg_int(pipeline_id), arg_int(ERRORS_KEPT));
}
