/*
 * send.c
 *		Appending batches, and following their commits.
 *
 * A channel has one append under way at a time, but none waits for a commit.
 * Nothing here blocks, or needs a transaction, so it also runs from within the
 * decoder's callbacks.
 */
#include "postgres.h"

#include "compat.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/errors.h"
#include "deliver/delivery.h"

/* Snowflake times requests as they arrive, which may be closer than they were sent. */
#define PACING_SLACK 1.02

/* Fewer refusals in a row than this are not worth showing. */
#define REFUSALS_TO_REPORT 3

static inline void
wake_by(Delivery *delivery, TimestampTz time)
{
	delivery->wake_at = Min(delivery->wake_at, time);
}

static inline Batch *
first_batch(Channel *channel)
{
	return dlist_head_element(Batch, node, &channel->queue);
}

static inline size_t
body_size(Batch *batch)
{
	return batch->compressed ? batch->job.result : (size_t) batch->lines.len;
}

void
delivery_note_bottleneck(Delivery *delivery, const char *bottleneck)
{
	delivery->bottleneck = bottleneck;
	delivery->bottleneck_at = GetCurrentTimestamp();
}

/* Returns how long to back off. */
static long
note_refusal(Delivery *delivery, int *refusals, const SfError *error)
{
	delivery_memory.retries++;
	delivery->trouble = *error;
	delivery->troubled |= ++*refusals >= REFUSALS_TO_REPORT;
	return sf_backoff_ms(*refusals - 1);
}

/* The limit is lower than documented: start over with smaller requests. */
static void
lower_size_limit(Batch *batch)
{
	size_t size = batch->lines.len;

	if (batch->span->rows == 1)
		delivery_memory.max_body = body_size(batch) - 1;
	delivery_memory.max_lines = Min(delivery_memory.max_lines, Max(size / 2, 1024));
}

/* Counts the channel's first batch, and lets go of it.  Its span stays in the ledger. */
void
delivery_batch_sent(Delivery *delivery, Channel *channel)
{
	Totals *totals = &delivery->progress->totals;
	Batch *batch = first_batch(channel);

	totals->rows_sent += batch->span->rows;
	totals->bytes_raw += batch->lines.len;
	totals->bytes_sent += (int64) body_size(batch);
	delivery_memory.batches_sent++;
	channel->refusals = 0;
	delivery->troubled = false;

	dlist_delete(&batch->node);
	channel->queued--;
	delivery_free_batch(delivery, batch);
}

/* Has the channel send its first batch again, after a pause. */
void
delivery_batch_refused(Delivery *delivery, Channel *channel, const SfError *error, TimestampTz now)
{
	long pause = note_refusal(delivery, &channel->refusals, error);

	delivery->ledger->lanes[channel->number].appended--;
	channel->send_at = Max(channel->send_at, TimestampTzPlusMilliseconds(now, pause));
}

static void
finish_append(Delivery *delivery, Channel *channel, TimestampTz now)
{
	Lane *lane = &delivery->ledger->lanes[channel->number];
	Batch *batch = first_batch(channel);
	SfCall *call = channel->append;
	char *continuation;
	SfError error;

	channel->append = NULL;
	if (!sf_append_finish(call, &continuation, &error))
	{
		if (delivery->pipeline->options.elastic)
			elastic_refused(delivery, &error);
		if (error.kind == SF_ERROR_TOO_LARGE)
			lower_size_limit(batch);
		delivery_memory.fenced = error.kind == SF_ERROR_REOPEN;
		if (error.kind != SF_ERROR_RESEND || lane->appended == 0)
			raise_snowflake_error(&error);
		delivery_batch_refused(delivery, channel, &error, now);
		return;
	}

	delivery_batch_sent(delivery, channel);

	if (delivery->pipeline->options.elastic)
		elastic_acknowledged(delivery, channel->number, now);
	else
	{
		pfree(channel->continuation);
		channel->continuation = MemoryContextStrdup(delivery->context, continuation);
	}
}

/* What keeps the channel from appending now, or NULL. */
static const char *
find_blocker(Delivery *delivery, Channel *channel, TimestampTz now)
{
	if (channel->append || channel->uploading)
		return now < channel->send_at ? "channel" : "network";
	if (delivery->ledger->lanes[channel->number].appended >=
		delivery->pipeline->options.max_in_flight)
		return "commits";
	if (now < channel->send_at)
	{
		if (channel->queued > 0 || channel->filling)
			wake_by(delivery, channel->send_at);
		return channel->refusals > 0 ? "throttled" : "channel";
	}
	if (channel->queued == 0)
		return NULL;

	if (!XLogRecPtrIsInvalid(first_batch(channel)->held_until) &&
		first_batch(channel)->held_until > delivery->safe_end())
	{
		wake_by(delivery, TimestampTzPlusMilliseconds(now, 10));
		return "standby";
	}
	if (first_batch(channel)->compressed && !compressor_is_done(&first_batch(channel)->job))
		return "compression";
	return NULL;
}

static void
pace(Channel *channel, const Options *options, int size, TimestampTz now)
{
	double seconds = 0;

	if (options->max_channel_requests > 0)
		seconds = 1.0 / (double) options->max_channel_requests;
	if (options->max_channel_rate > 0)
		seconds = Max(seconds, size / (double) options->max_channel_rate);

	/* A wake-up that was a little late is made up for. */
	channel->send_at = Max(channel->send_at, now - 2000) + (int64) (seconds * PACING_SLACK * 1e6);
}

static void
start_append(Delivery *delivery, Channel *channel, TimestampTz now)
{
	Lane *lane = &delivery->ledger->lanes[channel->number];
	Batch *batch = first_batch(channel);
	char first_token[TOKEN_SIZE];
	char last_token[TOKEN_SIZE];
	SfAppend append = {
		.channel = delivery->channel_names[channel->number],
		.continuation = channel->continuation,
		.retries = channel->refusals,
		.first_token = position_format(&batch->span->first, first_token),
		.last_token = position_format(&batch->span->last, last_token),
		.request_id = batch->request_id,
		.body = batch->compressed ? batch->job.output : batch->lines.data,
		.body_size = body_size(batch),
		.raw_size = batch->lines.len,
		.zstd = batch->compressed,
	};

	/* It may commit before its reply arrives. */
	if (lane->appended++ == 0)
		channel->progress_at = now;
	batch->span->appended_at = now;
	delivery_memory.appended[channel->number] = batch->span->last;

	channel->append = sf_append_start(delivery->session, &delivery->pipeline->pipe, &append);
	pace(channel, &delivery->pipeline->options, batch->lines.len, GetCurrentTimestamp());
}

/* While the channel is busy anyway, its batch may as well grow. */
static void
close_if_older(Delivery *delivery, Channel *channel, TimestampTz since, TimestampTz now)
{
	TimestampTz due =
		TimestampTzPlusMilliseconds(since, delivery->pipeline->options.flush_interval);

	if (channel == delivery->last_written || channel->queued > 0)
		return;
	if (now < due)
		wake_by(delivery, due);
	else if (find_blocker(delivery, channel, now) == NULL)
		delivery_close_batch(delivery, channel);
}

static void
pump_channel(Delivery *delivery, Channel *channel, TimestampTz now)
{
	if (channel->append && sf_call_done(channel->append))
		finish_append(delivery, channel, now);
	if (channel->filling && channel->filling->span)
		close_if_older(delivery, channel, channel->filling->begun_at, now);

	channel->blocker = find_blocker(delivery, channel, now);
	if (channel->blocker == NULL && channel->queued > 0)
	{
		if (delivery->files)
			files_upload(delivery, first_batch(channel), now);
		else
			start_append(delivery, channel, now);
		channel->blocker = "network";
		if (channel->append && sf_call_done(channel->append))
			wake_by(delivery, now);
	}
}

static void
reopen(Delivery *delivery, int number, const char *why)
{
	raise_with_fate(FATE_RETRY, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("channel %s %s", delivery->channel_names[number], why),
					errhint("It will be opened again, and its continuity checked."));
}

static void
read_status(Delivery *delivery, Channel *channel, const SfChannelStatus *status, TimestampTz now)
{
	Lane *lane = &delivery->ledger->lanes[channel->number];
	TimestampTz appended_at = lane_span(lane, 0)->appended_at;
	int before = lane->count;
	Position token;

	if (!status->exists)
		reopen(delivery, channel->number, "has disappeared");
	if (!status->healthy)
		raise_snowflake_error(&status->problem);
	if (!position_parse(status->token, &token) ||
		!ledger_note_token(delivery->ledger, channel->number, &token))
	{
		delivery_memory.fenced = true;
		reopen(delivery, channel->number, "has committed rows that this worker did not send");
	}

	delivery_account(delivery, channel->number, status, &lane->committed);
	if (lane->count < before)
	{
		channel->progress_at = now;
		delivery->commits_seen++;
		delivery_memory.commit_latency_ms = TimestampDifferenceMilliseconds(appended_at, now);
	}
}

static void
finish_poll(Delivery *delivery, TimestampTz now)
{
	SfChannelStatus *statuses = palloc(sizeof(SfChannelStatus) * delivery->ledger->nlanes);
	SfCall *call = delivery->status;
	SfError error;

	delivery->status = NULL;
	if (!sf_status_finish(call, statuses, &error))
	{
		if (error.kind != SF_ERROR_RESEND && error.kind != SF_ERROR_UNCLEAR)
			raise_snowflake_error(&error);
		delivery->poll_at = TimestampTzPlusMilliseconds(
			now, note_refusal(delivery, &delivery->failed_polls, &error));
		return;
	}

	if (delivery->failed_polls > 0)
		delivery->troubled = false;
	delivery->failed_polls = 0;
	for (int i = 0; i < delivery->ledger->nlanes; i++)
		read_status(delivery, &delivery->channels[i], &statuses[i], now);
}

/* Returns whether the channel has an acknowledged batch that is not known to have landed. */
static bool
awaits_commit(Delivery *delivery, Channel *channel, TimestampTz now)
{
	int64 timeout = delivery->pipeline->options.commit_timeout;

	if (delivery->ledger->lanes[channel->number].appended <= (channel->append ? 1 : 0))
		return false;

	if (now > TimestampTzPlusMilliseconds(channel->progress_at, timeout))
	{
		delivery_memory.stalled = true;
		reopen(
			delivery, channel->number,
			psprintf("has committed nothing within commit_timeout (" INT64_FORMAT " ms)", timeout));
	}
	wake_by(delivery, TimestampTzPlusMilliseconds(channel->progress_at, timeout + 1));
	return true;
}

static void
poll_commits(Delivery *delivery, TimestampTz now)
{
	int64 interval = delivery->pipeline->options.commit_poll_interval;
	bool awaited = false;

	for (int i = 0; i < delivery->ledger->nlanes; i++)
		awaited |= awaits_commit(delivery, &delivery->channels[i], now);
	if (!awaited || delivery->status)
		return;

	if (now < delivery->poll_at)
	{
		wake_by(delivery, delivery->poll_at);
		return;
	}
	delivery->poll_at = TimestampTzPlusMilliseconds(now, interval);
	delivery->status = sf_status_start(delivery->session, &delivery->pipeline->pipe,
									   delivery->ledger->nlanes, delivery->channel_names);
	if (sf_call_done(delivery->status))
		wake_by(delivery, now);
}

void
delivery_pump(Delivery *delivery)
{
	MemoryContext old_context = MemoryContextSwitchTo(delivery->scratch);
	Oid encoding = error_note.relation;
	TimestampTz now;

	/* What fails here is no fault of the row at hand. */
	error_note.relation = InvalidOid;
	sf_session_pump(delivery->session);
	now = GetCurrentTimestamp();
	delivery->bytes_since_pump = 0;
	delivery->wake_at = DT_NOEND;

	if (delivery->files)
		files_pump(delivery, now);
	else if (delivery->status && sf_call_done(delivery->status))
		finish_poll(delivery, now);
	for (int i = 0; i < delivery->ledger->nlanes; i++)
		pump_channel(delivery, &delivery->channels[i], now);
	if (!delivery->files)
		poll_commits(delivery, now);
	delivery->on_pump(delivery->on_pump_arg);

	error_note.relation = encoding;
	MemoryContextSwitchTo(old_context);
	MemoryContextReset(delivery->scratch);
}

/* Follows a pump, which has worked out when there is next something to do. */
void
delivery_wait(Delivery *delivery, long timeout_ms)
{
	if (delivery->wake_at != DT_NOEND)
		timeout_ms = Min(timeout_ms,
						 TimestampDifferenceMilliseconds(GetCurrentTimestamp(), delivery->wake_at));
	sf_session_wait(delivery->session, timeout_ms, compressor_wake_fd(), delivery->wait_event);
	compressor_clear_wake();
	delivery_pump(delivery);
}

void
delivery_flush(Delivery *delivery, bool at_once)
{
	TimestampTz now = GetCurrentTimestamp();

	for (int i = 0; i < delivery->ledger->nlanes; i++)
	{
		Channel *channel = &delivery->channels[i];

		if (channel->filling == NULL || channel->filling->span == NULL)
			continue;
		close_if_older(delivery, channel, at_once ? 0 : channel->filling->span->source_time, now);
		if (channel->filling == NULL)
			wake_by(delivery, now);
	}
}
