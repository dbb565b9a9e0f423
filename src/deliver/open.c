/*
 * open.c
 *		Opening the channels, once continuity is proved.
 *
 * Opening a channel fences out its writer, so what its status shows is judged
 * first.  Only the token that the open returns is final, so that is judged again.
 */
#include "postgres.h"

#include "compat.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "catalog/errors.h"
#include "deliver/delivery.h"
#include "encode/row.h"
#include "mirror/provision.h"

/* Snowflake deletes a channel after 30 days without rows; clocks may differ. */
#define CHANNEL_LIFETIME (29 * USECS_PER_DAY)

#define MIN_SETTLE_MS 200

/* Queries see rows a moment after their commit. */
#define VISIBILITY_MS 2000

typedef struct Opening
{
	Delivery *delivery;
	History history;
	bool (*in_history)(XLogRecPtr lsn);
	SfChannelStatus *statuses;
	TimestampTz deadline; /* for uncommitted rows to land */
	bool pipe_missing;
} Opening;

Delivery *
delivery_create(const Pipeline *pipeline, Progress *progress)
{
	Delivery *delivery = palloc0(sizeof(Delivery));
	int nchannels = progress->nchannels;

	delivery->context = CurrentMemoryContext;
	delivery->scratch =
		AllocSetContextCreate(CurrentMemoryContext, "delivery scratch", ALLOCSET_DEFAULT_SIZES);
	delivery->pipeline = pipeline;
	delivery->progress = progress;
	delivery->session =
		sf_session_create(&pipeline->connection, (int) pipeline->options.request_timeout);
	delivery->ledger = palloc0(ledger_size(nchannels));
	delivery->channels = palloc0(sizeof(Channel) * nchannels);
	delivery->channel_names = palloc(sizeof(char *) * nchannels);
	delivery->wait_event = register_wait_event("SnowflakePipeDeliver");

	for (int i = 0; i < nchannels; i++)
	{
		delivery->channels[i].number = i;
		delivery->channels[i].unsent_since = DT_NOBEGIN;
		dlist_init(&delivery->channels[i].queue);
		delivery->channel_names[i] = pipeline_channel_name(pipeline, i);
	}
	delivery_init_batching(delivery);
	return delivery;
}

static void
report_rejection(Delivery *delivery, ChannelRecord *record, const SfChannelStatus *status)
{
	int64 count = record->rows_rejected - record->rows_accepted;
	const char *where = "With ERROR_LOGGING = TRUE on the table, its error table holds the rows.";
	char *message = psprintf("Snowflake rejected " INT64_FORMAT " %s: %s", count,
							 count == 1 ? "row" : "rows", status->rejection_message);
	ErrorNote note = {FATE_FAIL, "ROWS_REJECTED"};

	strlcpy(note.token, status->rejection_token, sizeof(note.token));
	if (!delivery->pipeline->options.skip_rejected_rows)
	{
		error_note = note;
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg_internal("%s", message),
				errhint("%s Resuming accepts their loss; sfpipe_resync() copies the tables again.",
						where));
	}
	error_log_add(&note, message, where);
	record->rows_accepted = record->rows_rejected;
}

/* Takes in what Snowflake reports of a channel.  Its counts make rejections outlive a crash. */
void
delivery_account(Delivery *delivery, int number, const SfChannelStatus *status,
				 const Position *token)
{
	Progress *progress = delivery->progress;
	ChannelRecord *record = &progress->channels[number];
	int64 inserted = Max(status->rows_inserted - record->rows_inserted, 0);
	int64 rejected = Max(status->rows_rejected - record->rows_rejected, 0);

	if (position_cmp(token, &record->token) != 0)
	{
		record->token = *token;
		record->token_at = GetCurrentTimestamp();
		record->dirty = true;
		if (token->epoch == progress->epoch && delivery->ledger->last_row.epoch == progress->epoch)
			progress->last_row_lsn = Max(progress->last_row_lsn, delivery->ledger->last_row.lsn);
	}

	record->dirty |= inserted + rejected > 0;
	record->rows_inserted += inserted;
	record->rows_rejected += rejected;
	progress->totals.rows_committed += inserted;
	progress->totals.rows_rejected += rejected;
	progress->totals.rows_sent = Max(progress->totals.rows_sent, progress->totals.rows_committed);

	if (record->rows_rejected > record->rows_accepted)
		report_rejection(delivery, record, status);
}

static void
back_off_or_raise(Delivery *delivery, const SfError *error, int *refusals)
{
	if (error->kind != SF_ERROR_RESEND || *refusals >= MAX_REFUSALS)
		raise_snowflake_error(error);
	delivery_memory.retries++;
	sf_session_pause(delivery->session, sf_backoff_ms((*refusals)++));
}

static void
break_continuity(Opening *opening, int number, const char *what, const char *cause)
{
	strlcpy(error_note.token, opening->statuses[number].token, sizeof(error_note.token));
	raise_broken_continuity(
		psprintf("channel %s %s", opening->delivery->channel_names[number], what), cause);
}

/* Returns the channel's token, if it continues our history. */
static Position
judge(Opening *opening, int number)
{
	const ChannelRecord *record = &opening->delivery->progress->channels[number];
	const char *text = opening->statuses[number].token;
	char recorded[TOKEN_SIZE];
	Position token;
	Verdict verdict = TOKEN_FOREIGN;

	if (position_parse(text, &token))
		verdict = ledger_judge(&opening->history, record->known ? &record->token : NULL, &token);
	if (opening->delivery->progress->takes_over)
		return token;

	if (verdict == TOKEN_GOOD && position_cmp(&token, &record->token) > 0)
	{
		if (delivery_memory.fenced && position_cmp(&token, &delivery_memory.appended[number]) > 0)
			verdict = TOKEN_FOREIGN;
		else if (!opening->in_history(token.lsn))
			verdict = TOKEN_NOT_IN_HISTORY;
	}

	if (verdict == TOKEN_FOREIGN)
		break_continuity(
			opening, number, psprintf("has an offset token that is not ours: %s", text),
			"Another writer uses this channel, or did; stop it, or drop this pipeline.");
	if (verdict == TOKEN_BEHIND)
		break_continuity(opening, number,
						 psprintf("is behind the token %s that we saw it commit",
								  position_format(&record->token, recorded)),
						 "Its table or pipe may have been replaced.");
	if (verdict == TOKEN_NOT_IN_HISTORY)
		break_continuity(opening, number,
						 psprintf("has a token, %s, that is not in this server's history", text),
						 "This server was restored, cloned, or promoted without the last commits. "
						 "If the original still runs, drop this pipeline instead.");
	return token;
}

/* A default pipe does not exist until its first open, so a missing pipe has no channels. */
static void
fetch_statuses(Opening *opening)
{
	Delivery *delivery = opening->delivery;
	int nchannels = delivery->progress->nchannels;
	int refusals = 0;
	SfError error;

	while (!sf_status_finish(sf_status_start(delivery->session, &delivery->pipeline->pipe,
											 nchannels, delivery->channel_names),
							 opening->statuses, &error))
	{
		if (error.kind == SF_ERROR_NO_PIPE)
		{
			memset(opening->statuses, 0, sizeof(SfChannelStatus) * nchannels);
			opening->pipe_missing = true;
			return;
		}
		back_off_or_raise(delivery, &error, &refusals);
	}
}

/*
 * Whether a commit that is under way can outlive a reopen is not documented, so
 * what was appended gets time to land: until we know that it has, or until the
 * tokens have stood still for longer than a commit takes.
 */
static void
settle(Opening *opening)
{
	Delivery *delivery = opening->delivery;
	Position *seen = palloc0(sizeof(Position) * delivery->progress->nchannels);
	TimestampTz moved_at = GetCurrentTimestamp();

	for (;;)
	{
		int64 latency = delivery_memory.commit_latency_ms;
		bool pending = false;

		fetch_statuses(opening);
		for (int i = 0; i < delivery->progress->nchannels; i++)
		{
			SfChannelStatus *status = &opening->statuses[i];
			Position token;

			if (!status->exists || !status->healthy)
				continue;
			token = judge(opening, i);
			if (position_cmp(&token, &seen[i]) != 0)
				moved_at = GetCurrentTimestamp();
			seen[i] = token;
			latency = Max(latency, status->commit_latency_ms);
			pending |=
				!delivery_memory.opened || position_cmp(&token, &delivery_memory.appended[i]) < 0;
		}

		if (!pending || GetCurrentTimestamp() >= opening->deadline ||
			TimestampDifferenceExceeds(moved_at, GetCurrentTimestamp(),
									   (int) Min(latency * 3 / 2 + MIN_SETTLE_MS, PG_INT32_MAX)))
			return;
		sf_session_pause(delivery->session,
						 Min(delivery->pipeline->options.commit_poll_interval, MIN_SETTLE_MS));
	}
}

/*
 * With one channel and a log table of its own, the log's last row is the lost
 * token, provided that the last row on record is still there.  Without a
 * warehouse or the grant to read the log, nothing is proved.
 */
static bool
find_token_in_log(Opening *opening, Position *token)
{
	Delivery *delivery = opening->delivery;
	const Pipeline *pipeline = delivery->pipeline;
	bool found = false;
	SfError error;

	if (delivery->progress->nchannels > 1 || pipeline->options.layout == LAYOUT_FLAT ||
		pipeline->options.log_table != NULL || strcmp(pipeline->pipe.name, pipeline->name) != 0)
		return false;

	sf_session_pause(delivery->session, VISIBILITY_MS);
	if (log_has_position(pipeline, delivery->session, &delivery->progress->channels[0].token,
						 &found, &error) &&
		(!found || log_highest_position(pipeline, delivery->session, token, &error)))
		return found;
	if (error.kind != SF_ERROR_FATAL && error.http_status != 404)
		raise_snowflake_error(&error);
	return false;
}

/* The token to restore on a channel that has gone, if it is safe to; else NULL. */
static char *
token_to_restore(Opening *opening, int number)
{
	ChannelRecord *record = &opening->delivery->progress->channels[number];
	TimestampTz expiry = GetCurrentTimestamp() - CHANNEL_LIFETIME;
	Position token;

	if (opening->statuses[number].exists || opening->pipe_missing ||
		!position_is_set(&record->token) || opening->delivery->progress->takes_over)
		return NULL;

	if (find_token_in_log(opening, &token))
		return position_format(&token, palloc(TOKEN_SIZE));
	if (record->token_at > expiry)
		break_continuity(opening, number, "has disappeared, although it was in use",
						 "It was dropped, or its table or pipe was replaced.");
	opening->delivery->channels[number].unsent_since = expiry;
	return position_format(&record->token, palloc(TOKEN_SIZE));
}

/* Only before the first open: later, a missing pipe has taken rows with it. */
static bool
may_provision(const Delivery *delivery)
{
	return provision_is_allowed(delivery->pipeline) && !delivery->progress->channels[0].known;
}

static void
open_channel(Opening *opening, int number)
{
	Delivery *delivery = opening->delivery;
	char *restored = token_to_restore(opening, number);
	bool provisioned = false;
	int refusals = 0;
	SfError error;

	while (!sf_channel_open(
		delivery->session, &delivery->pipeline->pipe, delivery->channel_names[number],
		GetCurrentTimestamp() < opening->deadline, restored, &opening->statuses[number],
		&delivery->channels[number].continuation, &error))
	{
		if (error.kind == SF_ERROR_NO_PIPE && !provisioned && may_provision(delivery))
		{
			if (!provision_pipe(delivery->pipeline, delivery->session, &error))
				raise_snowflake_error(&error);
			provisioned = true;
		}
		else if (error.kind == SF_ERROR_UNCOMMITTED && GetCurrentTimestamp() < opening->deadline)
			sf_session_pause(delivery->session, sf_backoff_ms(1));
		else if (error.kind == SF_ERROR_UNCOMMITTED)
		{
			error.kind = SF_ERROR_RESEND;
			back_off_or_raise(delivery, &error, &refusals);
		}
		else
			back_off_or_raise(delivery, &error, &refusals);
	}
}

/* Counts run from a channel's creation, and those of earlier writers are not ours. */
static void
rebase_counts(ChannelRecord *record, const SfChannelStatus *status, bool foreign)
{
	bool recreated = status->created_on_ms != 0 && record->created_on_ms != 0
						 ? status->created_on_ms != record->created_on_ms
						 : status->rows_inserted < record->rows_inserted;

	if (foreign || recreated)
	{
		record->rows_inserted = foreign ? status->rows_inserted : 0;
		record->rows_rejected = record->rows_accepted = foreign ? status->rows_rejected : 0;
		record->token_at = GetCurrentTimestamp();
	}
	record->created_on_ms = status->created_on_ms;
	record->known = record->dirty = true;
}

void
delivery_open(Delivery *delivery, XLogRecPtr history_end, bool (*in_history)(XLogRecPtr lsn))
{
	Progress *progress = delivery->progress;
	Opening opening = {delivery, {progress->epoch, progress->resume_lsn, history_end}, in_history};
	Position tokens[MAX_CHANNELS];

	opening.statuses = palloc0(sizeof(SfChannelStatus) * progress->nchannels);
	opening.deadline = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(),
		delivery_memory.stalled ? 0 : delivery->pipeline->options.commit_timeout);

	settle(&opening);
	for (int i = 0; i < progress->nchannels; i++)
	{
		open_channel(&opening, i);
		tokens[i] = judge(&opening, i);
	}

	for (int i = 0; i < progress->nchannels; i++)
	{
		ledger_add_lane(delivery->ledger, &tokens[i]);
		delivery_memory.appended[i] = tokens[i];
	}
	delivery_memory.reopens += delivery_memory.opened;
	delivery_memory.opened = true;
	delivery_memory.fenced = delivery_memory.stalled = false;

	if (progress->takes_over)
		progress->epoch = Max(progress->epoch, delivery->ledger->last.epoch) + 1;
	for (int i = 0; i < progress->nchannels; i++)
	{
		ChannelRecord *record = &progress->channels[i];

		rebase_counts(record, &opening.statuses[i], !record->known || progress->takes_over);
		delivery_account(delivery, i, &opening.statuses[i], &tokens[i]);
	}
	progress->takes_over = false;
	delivery_apply_options(delivery);
}
