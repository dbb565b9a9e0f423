/*
 * worker.c
 *		The mirror worker: when to run a round, and what to do when one fails.
 *
 * It never fails its pipeline.  The log keeps whatever is not applied, so it
 * shows its error and tries again while ingestion goes on.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/crashes.h"
#include "catalog/errors.h"
#include "catalog/query.h"
#include "mirror/round.h"
#include "mirror/target.h"
#include "worker/shared.h"

#define NAP_MS 1000L
#define FIRST_RETRY_MS 250L
#define HURRIED_RETRY_MS 2000L /* the longest pause while someone waits */

typedef struct MirrorWorker
{
	SharedPipeline *entry;
	MemoryContext setup_context; /* holds what load_setup() makes */
	Pipeline *pipeline;			 /* NULL until loaded, and after an error */
	uint64 changes_seen;
	char *config;
	Rounds rounds;

	uint32 epoch;
	XLogRecPtr applied_lsn; /* every row of the epoch below it is applied */
	TimestampTz applied_at; /* 0 if what is pending should not wait */
	XLogRecPtr awaited_lsn; /* the oldest unserved wish of an sfpipe_wait() */

	int failures;
	TimestampTz failed_at;
	int64 interval;
} MirrorWorker;

extern PGDLLEXPORT void sfpipe_mirror_main(Datum argument);

static bool
has_passed(TimestampTz since, int64 ms)
{
	return GetCurrentTimestamp() >= TimestampTzPlusMilliseconds(since, ms);
}

/* Our own record only spares the warehouse after a restart.  The truth is in Snowflake. */
static void
load_record(MirrorWorker *worker)
{
	bool found = catalog_query("SELECT * FROM sfpipe.mirror_progress"
							   " WHERE pipeline_id = $1::bigint AND config = $2::jsonb",
							   arg_int(worker->pipeline->id), worker->config) > 0;

	worker->epoch = found ? (uint32) result_int(0, "epoch") : 0;
	worker->applied_lsn = found ? result_lsn(0, "applied_lsn") : InvalidXLogRecPtr;
	worker->applied_at = 0;
}

static void
load_setup(MirrorWorker *worker, uint64 changes)
{
	Pipeline *pipeline;

	worker->pipeline = NULL;
	MemoryContextReset(worker->setup_context);
	catalog_begin();
	MemoryContextSwitchTo(worker->setup_context);
	pipeline = pipeline_load(worker->entry->id);
	if (pipeline == NULL || !pipeline->running || pipeline->options.mirror_schema == NULL)
	{
		catalog_commit();
		worker_retire(changes);
	}

	worker->pipeline = pipeline;
	worker->changes_seen = changes;
	worker->interval = pipeline->options.mirror_interval;
	worker->config = target_config(pipeline);
	load_record(worker);
	worker->rounds = (Rounds){.context = worker->setup_context,
							  .session = sf_session_create(
								  &pipeline->connection, (int) pipeline->options.request_timeout)};
	catalog_commit();
}

/* The _LIVE views cannot see past a change of shape or a copy, so those do not wait. */
static bool
round_is_due(const MirrorWorker *worker, const Landed *landed)
{
	return has_passed(worker->applied_at, worker->interval) ||
		   (worker->awaited_lsn != InvalidXLogRecPtr && landed->lsn >= worker->awaited_lsn) ||
		   (landed->last_marker_lsn != InvalidXLogRecPtr &&
			landed->last_marker_lsn >= worker->applied_lsn &&
			landed->last_marker_lsn < landed->lsn);
}

/* Each attempt may wake the warehouse, so they grow as rare as rounds are. */
static bool
retry_is_due(const MirrorWorker *worker, bool hurried)
{
	int64 longest = hurried ? HURRIED_RETRY_MS : Max(worker->interval, HURRIED_RETRY_MS);

	return has_passed(worker->failed_at,
					  Min((int64) FIRST_RETRY_MS << Min(worker->failures - 1, 20), longest));
}

static void
publish(MirrorWorker *worker, TimestampTz behind_since)
{
	MirrorActivity *activity = &worker->entry->mirror;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	activity->applied_lsn = worker->applied_lsn;
	activity->behind_since = behind_since;
	if (worker->failures == 0)
		activity->error[0] = activity->hint[0] = '\0';
	LWLockRelease(shared->lock);
}

static void
apply(MirrorWorker *worker, const Landed *landed)
{
	TimestampTz began = GetCurrentTimestamp();

	pgstat_report_activity(STATE_RUNNING, "applying changes to the mirrors");
	crash_watch.mark.position = worker->applied_lsn;
	round_run(&worker->rounds, worker->pipeline, landed);
	pgstat_report_activity(STATE_IDLE, NULL);

	worker->applied_lsn = landed->lsn;
	worker->applied_at = began;
	worker->failures = 0;

	catalog_begin();
	catalog_query("INSERT INTO sfpipe.mirror_progress"
				  " VALUES ($1::bigint, $2::jsonb, $3::int, $4::pg_lsn) ON CONFLICT (pipeline_id)"
				  " DO UPDATE SET config = $2::jsonb, epoch = $3::int, applied_lsn = $4::pg_lsn",
				  arg_int(worker->pipeline->id), worker->config, arg_int(landed->epoch),
				  arg_lsn(landed->lsn));
	shared_note_routine(GetTopTransactionIdIfAny());
	catalog_commit();
	publish(worker, began);
}

/* Does whatever is due, and returns how long to sleep. */
static long
take_turn(MirrorWorker *worker)
{
	SharedPipeline *entry = worker->entry;
	Landed landed;
	uint64 changes;
	XLogRecPtr waited_for;
	TimestampTz waited_at;
	TimestampTz behind_since;

	LWLockAcquire(shared->lock, LW_SHARED);
	landed = entry->landed;
	changes = entry->changes;
	waited_for = entry->waited_for;
	waited_at = entry->waited_at;
	behind_since = entry->mirror.behind_since;
	LWLockRelease(shared->lock);

	if (worker->failures > 0 && changes == worker->changes_seen &&
		!retry_is_due(worker, waited_at > worker->failed_at))
		return FIRST_RETRY_MS;
	if (worker->pipeline == NULL || changes != worker->changes_seen)
		load_setup(worker, changes);
	if (landed.epoch == 0)
		return NAP_MS;
	if (landed.epoch != worker->epoch)
	{
		worker->epoch = landed.epoch;
		worker->applied_lsn = InvalidXLogRecPtr;
	}

	/* No rows, no statement. */
	if (landed.last_row_lsn == InvalidXLogRecPtr || landed.last_row_lsn < worker->applied_lsn ||
		landed.lsn <= worker->applied_lsn)
	{
		worker->applied_lsn = Max(worker->applied_lsn, landed.lsn);
		if (worker->applied_at == 0)
			worker->applied_at = GetCurrentTimestamp();
		worker->failures = 0;
		publish(worker, 0);
		return NAP_MS;
	}

	publish(worker, behind_since != 0 ? behind_since : GetCurrentTimestamp());
	if (worker->awaited_lsn <= worker->applied_lsn)
		worker->awaited_lsn = waited_for > worker->applied_lsn ? waited_for : InvalidXLogRecPtr;
	if (!round_is_due(worker, &landed))
		return Min(NAP_MS, worker->interval);
	apply(worker, &landed);
	return 0;
}

/* Forgets all that the failed round believed, so that the next one asks Snowflake. */
static void
survive_error(MirrorWorker *worker, MemoryContext turn_context)
{
	MirrorActivity *activity = &worker->entry->mirror;
	ErrorData *error;
	const char *hint;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(turn_context);
	error = CopyErrorData();
	FlushErrorState();
	AbortOutOfAnyTransaction();
	LWLockReleaseAll();
	MemoryContextSwitchTo(turn_context);
	pgstat_report_activity(STATE_IDLE, NULL);
	RESUME_INTERRUPTS();

	worker->pipeline = NULL;
	worker->failures++;
	worker->failed_at = GetCurrentTimestamp();
	hint = error->hint ? error->hint
					   : "The mirrors are tried again by themselves. If one was altered in "
						 "Snowflake, undo that, or drop it and run sfpipe_resync().";

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	set_text(activity->error, error->message);
	set_text(activity->hint, hint);
	LWLockRelease(shared->lock);

	if (error_is_news(&error_note, error->sqlerrcode, worker->failures > 1))
	{
		ereport(WARNING, errcode(error->sqlerrcode),
				errmsg("could not update the mirrors: %s", error->message), errhint("%s", hint),
				error->context ? errcontext("%s", error->context) : 0);
		error_log_add(&error_note, error->message, hint);
		catalog_begin();
		if (pipeline_load(worker->entry->id))
			error_log_store(worker->entry->id);
		catalog_commit();
	}
	error_note = (ErrorNote){0};
}

void
sfpipe_mirror_main(Datum argument)
{
	MirrorWorker *worker = MemoryContextAllocZero(TopMemoryContext, sizeof(MirrorWorker));
	MemoryContext turn_context =
		AllocSetContextCreate(TopMemoryContext, "mirror turn", ALLOCSET_DEFAULT_SIZES);

	worker->entry = worker_attach(argument, WORKER_MIRROR);
	worker->setup_context =
		AllocSetContextCreate(TopMemoryContext, "mirror setup", ALLOCSET_DEFAULT_SIZES);

	for (;;)
	{
		volatile long sleep_ms = FIRST_RETRY_MS;

		MemoryContextReset(turn_context);
		MemoryContextSwitchTo(turn_context);
		PG_TRY();
		{
			CHECK_FOR_INTERRUPTS();
			sleep_ms = take_turn(worker);
		}
		PG_CATCH();
		{
			survive_error(worker, turn_context);
		}
		PG_END_TRY();

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, sleep_ms,
						 register_wait_event("SnowflakePipeMirror"));
		ResetLatch(MyLatch);
		worker_reload_settings();
	}
}
