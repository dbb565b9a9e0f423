/*
 * publish.c
 *		Showing the stream worker's state in shared memory.
 *
 * The views and sfpipe_wait() read only what is published here.  Activity is for people,
 * and is refreshed many times a second.  Landed is a promise, and is set only from what a
 * checkpoint has stored.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "utils/timestamp.h"

#include "mirror/plan/retention.h"
#include "worker/handover.h"
#include "worker/stream.h"

/* How long a passing condition goes on being shown. */
#define LINGER_MS 1500

static const struct
{
	const char *name;
	const char *hint;
} bottlenecks[] = {
	{"channel", "The channel's rate limit holds the pipeline back: raise the option \"channels\"."},
	{"throttled",
	 "Snowflake asks us to slow down: lower max_channel_rate or max_channel_requests."},
	{"login", "Snowflake is slow to answer a login: check the network, and any proxy."},
	{"commits", "Snowflake commits more slowly than we append: raise max_in_flight."},
	{"network",
	 "Requests wait for their replies: raise the option \"channels\"; or with at_least_once delivery, max_in_flight; or with files, batch_bytes."},
	{"standby", "A standby in synchronized_standby_slots is behind, or away."},
};

/* Tells the launcher what it needs of the options: the WAL limit, and whether to run mirrors. */
void
publish_options(Stream *stream)
{
	const Pipeline *pipeline = stream->pipeline;
	pid_t launcher;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	stream->entry->changes_taken = stream->changes_seen;
	stream->entry->max_retained_wal = pipeline ? pipeline->options.max_retained_wal : 0;
	shared_set_source(stream->entry, stream->source);
	stream->entry->wanted[WORKER_MIRROR] =
		pipeline && pipeline->running && pipeline->options.mirror_schema != NULL;
	if (!stream->entry->wanted[WORKER_MIRROR])
		stream->entry->mirror = (MirrorActivity){0};
	launcher = shared->launcher_pid;
	LWLockRelease(shared->lock);
	wake_process(launcher);
}

/* What holds the pipeline back, as sfpipe_status names it. */
static const char *
find_bottleneck(Stream *stream, const SourceStatus *source, TimestampTz now)
{
	DeliveryStatus delivery = delivery_status(stream->delivery);

	if (delivery.bottleneck && !TimestampDifferenceExceeds(delivery.bottleneck_at, now, LINGER_MS))
		return delivery.bottleneck;
	if (TimestampDifferenceExceeds(stream->caught_up_at, now, LINGER_MS))
		return "decoding";
	if (source->awaits_standby && TimestampDifferenceExceeds(source->commit_time, now, LINGER_MS))
		return "standby";
	return source->copy_is_ready ? "backfill" : "none";
}

/* The most urgent advice there is, or an empty string. */
static const char *
find_hint(Stream *stream, const SourceStatus *source, const char *bottleneck)
{
	if (stream->warning[0])
		return stream->warning;
	if (delivery_status(stream->delivery).trouble)
		return delivery_status(stream->delivery).trouble->hint;
	if (source->copy_obstacle)
		return source->copy_obstacle;
	for (int i = 0; i < lengthof(bottlenecks); i++)
		if (strcmp(bottleneck, bottlenecks[i].name) == 0)
			return bottlenecks[i].hint;
	return "";
}

/* The commit time of the oldest transaction that has not landed, or 0. */
static TimestampTz
find_behind_since(Stream *stream, const SourceStatus *source)
{
	TimestampTz since = 0;

	if (!delivery_is_idle(stream->delivery))
		since = delivery_status(stream->delivery).oldest_source_time;
	else if (!stream->caught_up && source->frontier >= stream->progress->resume_lsn)
		since = source->commit_time;
	return source->stale_since != 0 && (since == 0 || source->stale_since < since)
			   ? source->stale_since
			   : since;
}

/* "shown" is the state that was published last. */
static PipelineState
find_state(Stream *stream, const SourceStatus *source, PipelineState shown)
{
	/* After an error, only rows that land show that its cause has passed. */
	if (delivery_status(stream->delivery).trouble ||
		(shown == PIPELINE_RETRYING && !stream->healthy))
		return PIPELINE_RETRYING;
	if (!source->has_tables)
		return PIPELINE_STARTING;
	return source->has_copies || source->has_unstored_copies ? PIPELINE_BACKFILLING
															 : PIPELINE_STREAMING;
}

void
publish_activity(Stream *stream)
{
	DeliveryCounts counts = carryover_counts(stream->carryover);
	DeliveryStatus delivery = delivery_status(stream->delivery);
	SourceStatus source = source_status(stream->source);
	Activity *activity = &stream->entry->activity;
	const char *bottleneck = find_bottleneck(stream, &source, GetCurrentTimestamp());
	const char *hint = find_hint(stream, &source, bottleneck);

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	activity->state = find_state(stream, &source, activity->state);
	if (activity->state != PIPELINE_RETRYING || delivery.trouble)
	{
		set_text(activity->error, delivery.trouble ? delivery.trouble->message : "");
		set_text(activity->hint, hint);
	}
	set_text(activity->bottleneck, bottleneck);

	activity->committed = delivery.committed;
	activity->low_water = stream_low_water(stream);
	activity->read_lsn = source.read_lsn;
	activity->behind_since = find_behind_since(stream, &source);
	activity->spill_bytes = stream->spill_bytes + stream->entry->usage.remote_spill_bytes;
	activity->totals = stream->progress->totals;
	activity->batches_sent = counts.batches_sent;
	activity->retries = counts.retries;
	activity->reopens = counts.reopens;
	activity->commit_latency_ms = counts.commit_latency_ms;
	LWLockRelease(shared->lock);
}

static void
publish_tally(Stream *stream, const SourceStatus *source)
{
	const Options *options = &stream->pipeline->options;
	Position committed = delivery_status(stream->delivery).committed;
	XLogRecPtr written_lsn = source->frontier;

	if (!source->in_transaction && written_lsn > 0)
		written_lsn--;

	/* A replay does not write rows that have already landed. */
	if (committed.epoch == stream->progress->epoch)
		written_lsn = Max(written_lsn, committed.lsn);

	if (options->mirror_schema == NULL)
		tally_stop();
	else
		tally_start(stream->progress->epoch, written_lsn,
					age_group_seconds(options->log_retention));
	handover_put(stream->entry);
}

/*
 * Right after a checkpoint: tells the mirror worker and sfpipe_wait() how far the log is
 * complete.
 */
void
publish_landed(Stream *stream)
{
	const Progress *progress = stream->progress;
	Landed *landed = &stream->entry->landed;
	SourceStatus source = source_status(stream->source);
	pid_t mirror;

	publish_tally(stream, &source);
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);

	/* A round must not see an epoch without its S rows, which would look as if it had no tables. */
	landed->epoch = progress->resume_lsn >= progress->start_lsn ? progress->epoch : 0;
	landed->lsn = progress->resume_lsn;
	landed->last_row_lsn = progress->last_row_lsn;
	if (!XLogRecPtrIsInvalid(source.last_marker_lsn))
		landed->last_marker_lsn = source.last_marker_lsn;

	/* A change that we have yet to read may be a resync, onto a server with lower LSNs. */
	if (landed->epoch != 0 && !source.has_copies && !stream->has_unstored_row_counts &&
		stream->entry->changes == stream->changes_seen)
		landed->complete_lsn = progress->resume_lsn;
	mirror = stream->entry->pid[WORKER_MIRROR];
	LWLockRelease(shared->lock);
	wake_process(mirror);
}

/* Passes on to the source what sfpipe_wait() has asked, and back what it has answered. */
void
publish_syncs(Stream *stream)
{
	SharedPipeline *entry = stream->entry;
	Source *source = stream->source;

	if (source->ops->sync == NULL)
		return;
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	entry->syncs_done = source->ops->sync(source, entry->syncs_wanted, &entry->sync_lsn);
	LWLockRelease(shared->lock);
}

/* After an error that will be retried. */
void
publish_trouble(Stream *stream, const char *message, const char *hint)
{
	Activity *activity = &stream->entry->activity;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	activity->state = PIPELINE_RETRYING;
	set_text(activity->error, message);
	set_text(activity->hint, hint);
	set_text(activity->bottleneck, "none");
	activity->retries = carryover_counts(stream->carryover).retries;
	activity->spill_bytes = 0;
	if (activity->behind_since == 0)
		activity->behind_since = GetCurrentTimestamp();
	LWLockRelease(shared->lock);
}
