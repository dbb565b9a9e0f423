/*
 * files.c
 *		Exactly-once delivery through files in a bucket.
 *
 * Each batch is a file in the chain that stage/chain.c keeps, and the ledger has
 * one lane.  Snowpipe loads files in any order, so a batch counts as committed
 * once its file and all before it are loaded.  Opening fences the chain and waits
 * for its loads, which makes its end a final token, as a reopened channel's is.
 */
#include "postgres.h"

#include "compat.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/errors.h"
#include "catalog/query.h"
#include "deliver/delivery.h"
#include "stage/stage.h"

struct Files
{
	Stage *stage;
	MemoryContext scratch; /* this and the next are below the session's */
	MemoryContext upload_context;
	HttpTransfer *upload;
	StagedFile uploading;
};

/* Raises an error if the first file that has not landed is not going to. */
static void
check_prospects(Delivery *delivery, const StagedFile *file, TimestampTz now)
{
	char *path = stage_path(delivery->files->stage, file);
	char *name = pipeline_literal(delivery->pipeline);
	int64 timeout = delivery->pipeline->options.commit_timeout;

	if (file->state == LOAD_FAILED)
	{
		strlcpy(error_note.code, "LOAD_FAILED", sizeof(error_note.code));
		position_format(&file->last, error_note.token);
		raise_with_fate(FATE_FAIL, errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
						errmsg("Snowpipe could not load file %s: %s", path, file->problem),
						errhint("Mend the cause, and run sfpipe_refresh(%s).", name));
	}
	if (file->state == LOAD_UNPROVABLE)
		raise_broken_continuity(psprintf("file %s may or may not have been loaded", path),
								file->problem);
	if (now > TimestampTzPlusMilliseconds(delivery->channels[0].progress_at, timeout))
		raise_with_fate(FATE_RETRY, errcode(ERRCODE_CONNECTION_FAILURE),
						errmsg("Snowpipe has not loaded file %s within commit_timeout", path),
						errhint("See sfpipe_check(%s). If a notification was lost, run "
								"sfpipe_refresh(%s).",
								name, name));
}

/* Counts the unbroken run of loaded files as committed. */
static void
commit_loaded(Delivery *delivery, TimestampTz now)
{
	Stage *stage = delivery->files->stage;
	ChannelRecord *record = &delivery->progress->channels[0];
	Lane *lane = &delivery->ledger->lanes[0];

	while (stage->files != NIL)
	{
		StagedFile file = *(StagedFile *) linitial(stage->files);
		SfChannelStatus status = {
			.rows_inserted = record->rows_inserted + file.rows_loaded,
			.rows_rejected = record->rows_rejected + file.rows - file.rows_loaded,
		};

		if (file.state != LOAD_DONE)
			return;
		pfree(linitial(stage->files));
		stage->files = list_delete_first(stage->files);

		if (lane->appended > 0)
		{
			delivery_memory.commit_latency_ms =
				TimestampDifferenceMilliseconds(lane_span(lane, 0)->appended_at, now);
			delivery->commits_seen++;
			ledger_note_token(delivery->ledger, 0, &file.last);
		}
		delivery->channels[0].progress_at = now;

		snprintf(status.rejection_message, sizeof(status.rejection_message), "in file %s: %s",
				 stage_path(stage, &file), file.problem);
		position_format(&file.last, status.rejection_token);
		record->next_file = file.number + 1;
		record->dirty = true;
		delivery_account(delivery, 0, &status, &file.last);
	}
}

/* While a call blocks, the worker must still heed its limits and its options. */
static void
watch(Delivery *delivery, bool on)
{
	http_set_watcher(delivery->session->http, on ? delivery->on_pump : NULL, delivery->on_pump_arg);
}

/* One exchange with Snowpipe.  Returns the pause before the next, in milliseconds. */
static long
follow_loads(Delivery *delivery)
{
	Stage *stage = delivery->files->stage;
	SfError error;

	/* Asking first keeps what is known to be loaded from being submitted again. */
	bool ok = snowpipe_read_loads(stage, &error) && doubts_settle(stage, &error) &&
			  snowpipe_submit(stage, &error);

	commit_loaded(delivery, GetCurrentTimestamp());
	if (!ok)
	{
		if ((error.kind != SF_ERROR_RESEND && error.kind != SF_ERROR_UNCLEAR) ||
			delivery->failed_polls >= MAX_REFUSALS)
			raise_snowflake_error(&error);
		delivery_memory.retries++;
		return sf_backoff_ms(delivery->failed_polls++);
	}

	delivery->failed_polls = 0;
	if (stage->files != NIL)
		check_prospects(delivery, linitial(stage->files), GetCurrentTimestamp());
	return (long) delivery->pipeline->options.commit_poll_interval;
}

static void
judge(Delivery *delivery, const Position *token, XLogRecPtr history_end,
	  bool (*in_history)(XLogRecPtr lsn))
{
	const Progress *progress = delivery->progress;
	const ChannelRecord *record = &progress->channels[0];
	History history = {progress->epoch, progress->resume_lsn, history_end};

	if (position_cmp(token, &record->token) == 0)
		return;
	if (ledger_judge(&history, record->known ? &record->token : NULL, token) != TOKEN_GOOD ||
		!in_history(token->lsn) ||
		(delivery_memory.fenced && position_cmp(token, &delivery_memory.appended[0]) > 0))
		raise_broken_continuity(
			"the bucket has files that are not in this server's history",
			"This server was restored, cloned, or promoted without the last commits. "
			"If the original still runs, drop this pipeline instead.");
}

static void
raise_missing_file(const Stage *stage)
{
	raise_broken_continuity(
		psprintf("file number " INT64_FORMAT " is missing from the bucket", stage->next_number),
		"It was deleted before its load was on record.");
}

/*
 * With the last file on record gone, later ones may have loaded and expired too.
 * The log table then has rows that a replay would send again.  If it cannot be
 * read, only rows that are too young for that are sent without asking.
 */
static void
check_for_expired_files(Delivery *delivery, XLogRecPtr history_end)
{
	Stage *stage = delivery->files->stage;
	Position after = {delivery->progress->epoch, delivery->progress->resume_lsn};
	Position end = {after.epoch, history_end};
	int64 count = 0;
	SfError error;

	if (position_cmp(&stage->last, &after) > 0)
		after = stage->last;
	if (!stage_count_rows(stage, &after, &end, &count, &error))
	{
		if (error.http_status != 422)
			raise_snowflake_error(&error);
		delivery->channels[0].unsent_since =
			GetCurrentTimestamp() - STAGE_MEMORY_SECONDS * USECS_PER_SEC;
	}
	if (count > 0)
		raise_missing_file(stage);
}

/* Follows the chain from the record to its end, and writes nothing unless that is ours. */
static void
find_end(Delivery *delivery, XLogRecPtr history_end, bool (*in_history)(XLogRecPtr lsn))
{
	Stage *stage = delivery->files->stage;
	bool takes_over = delivery->progress->takes_over;
	StagedFile newest;
	SfError error;

	/* A restored record may be older than the oldest file that the bucket has kept. */
	if (!stage_find_newest(stage, &newest, &error))
		raise_snowflake_error(&error);
	if (newest.number >= stage->next_number && takes_over)
	{
		stage->next_number = newest.number;
		stage->last = newest.after;
	}
	else if (newest.number >= stage->next_number)
		judge(delivery, &newest.after, history_end, in_history);
	else if (newest.number < 0 && stage->next_number > 0 && !takes_over)
		check_for_expired_files(delivery, history_end);

	if (!stage_discover(stage, &error))
		raise_snowflake_error(&error);
	if (takes_over && stage->next_number == 0)
		raise_with_fate(FATE_FAIL, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("neither the catalog nor the bucket tells which files were written"),
						errhint("Drop the pipeline, and create it again with a new log table."));
	if (takes_over)
		return;

	if (stage->next_number <= newest.number)
		raise_missing_file(stage);
	judge(delivery, &stage->last, history_end, in_history);
}

/* A new epoch copies every table, so the files of older ones need not load. */
static void
take_over(Delivery *delivery)
{
	Progress *progress = delivery->progress;
	ChannelRecord *record = &progress->channels[0];
	Stage *stage = delivery->files->stage;

	list_free_deep(stage->files);
	stage->files = NIL;
	record->token = stage->last;
	record->next_file = stage->next_number;
	record->rows_accepted = record->rows_rejected;
	progress->epoch = Max(progress->epoch, stage->last.epoch) + 1;
	progress->takes_over = false;
}

void
files_open(Delivery *delivery, XLogRecPtr history_end, bool (*in_history)(XLogRecPtr lsn))
{
	Progress *progress = delivery->progress;
	ChannelRecord *record = &progress->channels[0];
	Files *files = delivery->files = palloc0(sizeof(Files));
	Stage *stage;
	SfError error;

	catalog_begin();
	stage = files->stage = stage_create(delivery->pipeline, delivery->session, record);
	catalog_commit();
	files->upload_context = AllocSetContextCreate(stage->context, "upload", ALLOCSET_SMALL_SIZES);
	files->scratch = AllocSetContextCreate(stage->context, "files scratch", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(files->scratch);
	watch(delivery, true);

	if (!snowpipe_identify(stage, &error))
		raise_snowflake_error(&error);
	find_end(delivery, history_end, in_history);
	if (!stage_fence(stage, &error))
		raise_snowflake_error(&error);

	if (progress->takes_over)
		take_over(delivery);
	record->known = record->dirty = true;
	ledger_add_lane(delivery->ledger, &stage->last);
	delivery_memory.appended[0] = stage->last;
	delivery_memory.reopens += delivery_memory.opened;
	delivery_memory.opened = true;
	delivery_memory.fenced = false;

	delivery->channels[0].progress_at = GetCurrentTimestamp();
	while (stage->files != NIL)
	{
		long pause = follow_loads(delivery);

		MemoryContextReset(files->scratch);
		if (stage->files != NIL)
			sf_session_pause(delivery->session, pause);
	}
	watch(delivery, false);
	MemoryContextSwitchTo(delivery->context);
	delivery_apply_options(delivery);
}

void
files_upload(Delivery *delivery, Batch *batch, TimestampTz now)
{
	Files *files = delivery->files;
	MemoryContext old_context = MemoryContextSwitchTo(files->upload_context);

	delivery->ledger->lanes[0].appended++;
	batch->span->appended_at = now;
	delivery_memory.appended[0] = batch->span->last;

	if (delivery->channels[0].refusals == 0)
		files->uploading = stage_next_file(files->stage, &batch->span->last, batch->span->rows);
	files->upload =
		stage_upload(files->stage, &files->uploading, batch->job.output, batch->job.result);
	delivery->channels[0].uploading = true;
	MemoryContextSwitchTo(old_context);
}

static void
finish_upload(Delivery *delivery, TimestampTz now)
{
	Files *files = delivery->files;
	Channel *channel = &delivery->channels[0];
	SfError error;
	bool created;
	bool ok = bucket_put_finish(files->upload, &created, &error);

	/* An earlier try, ours or libcurl's, may have arrived. */
	if (ok && !created)
		ok = stage_has_written(files->stage, &files->uploading, &created, &error);
	MemoryContextReset(files->upload_context);
	channel->uploading = false;

	if (!ok && error.kind != SF_ERROR_UNCLEAR)
		raise_snowflake_error(&error);
	if (!ok)
	{
		delivery_batch_refused(delivery, channel, &error, now);
		return;
	}
	if (!created)
	{
		delivery_memory.fenced = true;
		raise_with_fate(
			FATE_RETRY, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("file %s is already in the bucket", stage_path(files->stage, &files->uploading)),
			errhint("The bucket will be read again, and its continuity checked."));
	}

	if (files->stage->files == NIL)
		channel->progress_at = now;
	stage_add(files->stage, &files->uploading);
	delivery_batch_sent(delivery, channel);
}

void
files_pump(Delivery *delivery, TimestampTz now)
{
	Files *files = delivery->files;
	MemoryContext old_context = MemoryContextSwitchTo(files->scratch);

	watch(delivery, true);
	if (delivery->channels[0].uploading && http_done(files->upload))
		finish_upload(delivery, now);
	if (files->stage->files != NIL && now >= delivery->poll_at)
	{
		long pause = follow_loads(delivery);

		delivery->poll_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), pause);
	}
	if (files->stage->files != NIL)
		delivery->wake_at = Min(delivery->wake_at, delivery->poll_at);
	watch(delivery, false);
	MemoryContextSwitchTo(old_context);
	MemoryContextReset(files->scratch);
}
