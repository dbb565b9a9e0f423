/*
 * stage.h
 *		A pipeline's files in its bucket, and what Snowpipe has made of them.
 */
#ifndef SFPIPE_STAGE_STAGE_H
#define SFPIPE_STAGE_STAGE_H

#include "pgtime.h"

#include "catalog/pipeline.h"
#include "catalog/progress.h"
#include "stage/bucket.h"

/* A day less than a pipe remembers a name, and than files must be kept, as clocks may differ. */
#define STAGE_MEMORY_SECONDS ((pg_time_t) 13 * SECS_PER_DAY)

typedef enum LoadState
{
	LOAD_UNKNOWN,
	LOAD_QUEUED,
	LOAD_DONE,		/* but for the rows that it rejected */
	LOAD_FAILED,	/* with no row loaded, so that a copy may be */
	LOAD_UNPROVABLE /* which rows have landed; "problem" says why, in sentences */
} LoadState;

typedef struct StagedFile
{
	int64 number;
	Position after; /* the last position of the file before */
	Position last;
	int64 rows; /* 0 in a fence */
	int copy;	/* how often it was given a new name */
	pg_time_t staged_at;
	int64 pipe_created_ms; /* of the pipe that its writer knew */

	LoadState state;
	int64 rows_loaded;
	char problem[200];
} StagedFile;

typedef struct Stage
{
	MemoryContext context;
	const Pipeline *pipeline;
	SfSession *session;
	Bucket bucket;
	char *prefix;	 /* of the files' paths */
	uint32 writer;	 /* random, to know our own uploads by */
	char *pipe_path; /* in Snowpipe's REST API */

	/* In Snowflake's SQL. */
	char *pipe;
	char *status_query;
	char *history_query; /* up to its start time */
	char *positions_query;

	List *files; /* past the record, with consecutive numbers */
	int64 next_number;
	Position last;

	char mark[128]; /* where Snowpipe's report goes on */
	bool needs_history;
	int64 pipe_created_ms;
	bool resubmits; /* the pipe, or one before it, may have had the files to submit */
} Stage;

/*
 * Only stage_create() needs SPI.  The others leave garbage in the current
 * memory context, which must be below the session's.
 */

/* chain.c */
extern Stage *stage_create(const Pipeline *pipeline, SfSession *session,
						   const ChannelRecord *record);
extern char *stage_path(const Stage *stage, const StagedFile *file);

/* Finds the number and "after" of the highest file, unless it is before the last known: -1. */
extern bool stage_find_newest(const Stage *stage, StagedFile *newest, SfError *error);

/* Adds the files that are in the bucket past those known. */
extern bool stage_discover(Stage *stage, SfError *error);

/* Ends the chain with a fence, after which no earlier writer can add to it. */
extern bool stage_fence(Stage *stage, SfError *error);

/* Describes the next file.  Once it is created, stage_add() takes it in. */
extern StagedFile stage_next_file(const Stage *stage, const Position *last, int64 rows);
extern HttpTransfer *stage_upload(const Stage *stage, const StagedFile *file, const char *body,
								  size_t size);
extern void stage_add(Stage *stage, const StagedFile *file);

/* Whether what has the file's name is an upload of it by this Stage. */
extern bool stage_has_written(const Stage *stage, const StagedFile *file, bool *ours,
							  SfError *error);

/* Copies a file of which nothing has loaded to its next name. */
extern bool stage_copy(Stage *stage, StagedFile *file, SfError *error);

/* snowpipe.c */
extern bool snowpipe_identify(Stage *stage, SfError *error);
extern bool snowpipe_read_report(Stage *stage, SfError *error);
extern bool snowpipe_read_loads(Stage *stage, SfError *error);
extern bool snowpipe_submit(Stage *stage, SfError *error);
extern bool snowpipe_refresh(Stage *stage, const StagedFile *file, SfError *error);
extern bool snowpipe_is_idle(Stage *stage, bool *idle, SfError *error);

/* Runs a statement for its first value. */
extern bool snowpipe_ask(Stage *stage, const char *statement, const char **value, SfError *error);

/* Whether the pipe is sure to load the file once, however often it is asked to. */
extern bool snowpipe_remembers(const Stage *stage, const StagedFile *file);

/* doubt.c */
extern bool doubts_settle(Stage *stage, SfError *error);

/* Counts the log table's rows past "after", up to "last".  Status 422 means that it may not. */
extern bool stage_count_rows(Stage *stage, const Position *after, const Position *last,
							 int64 *count, SfError *error);

#endif /* SFPIPE_STAGE_STAGE_H */
