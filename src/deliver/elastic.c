/*
 * elastic.c
 *		At-least-once delivery, through the pipe's elastic channel.
 *
 * That channel has no open, no status and no tokens.  Each request in flight has
 * a lane of the ledger, and its acknowledgement counts as the commit, so the slot
 * still passes only an unbroken run of acknowledged rows.  The tokens on record
 * are our own, and may lag: what lies beyond them is sent again.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "utils/timestamp.h"

#include "catalog/errors.h"
#include "deliver/delivery.h"
#include "mirror/provision.h"

/* Only an append tells that the pipe is missing, and only between attempts can it be made. */
static bool provision_wanted = false;

/* Once rows were acknowledged, a missing pipe has taken them with it. */
static bool
may_provision(const Delivery *delivery)
{
	for (int i = 0; i < MAX_CHANNELS; i++)
		if (position_is_set(&delivery->progress->channels[i].token))
			return false;
	return provision_is_allowed(delivery->pipeline);
}

void
elastic_open(Delivery *delivery)
{
	Progress *progress = delivery->progress;
	SfError error;

	if (!sf_session_login(delivery->session, &error) ||
		(provision_wanted && may_provision(delivery) &&
		 !provision_pipe(delivery->pipeline, delivery->session, &error)))
		raise_snowflake_error(&error);

	for (int i = 0; i < progress->nchannels; i++)
	{
		ChannelRecord *record = &progress->channels[i];

		record->known = record->dirty = true;
		delivery->channel_names[i] = SF_ELASTIC_CHANNEL;
		ledger_add_lane(delivery->ledger, &record->token);
	}
	if (progress->takes_over)
		progress->epoch = Max(progress->epoch, delivery->ledger->last.epoch) + 1;
	progress->takes_over = false;

	/*
	 * Backfilled rows may have landed past the tokens on record.  No other row may
	 * get one of their positions, or a reader would take it for a duplicate.
	 */
	delivery->ledger->last = (Position){progress->epoch, GetFlushRecPtr(NULL) - 1, 0};
	delivery_apply_options(delivery);
}

void
elastic_acknowledged(Delivery *delivery, int number, TimestampTz now)
{
	Span span = *lane_span(&delivery->ledger->lanes[number], 0);
	SfChannelStatus status = {.rows_inserted =
								  delivery->progress->channels[number].rows_inserted + span.rows};

	ledger_note_token(delivery->ledger, number, &span.last);
	delivery_account(delivery, number, &status, &span.last);
	delivery->commits_seen++;
	delivery_memory.commit_latency_ms = TimestampDifferenceMilliseconds(span.appended_at, now);
}

void
elastic_refused(Delivery *delivery, SfError *error)
{
	/* A second copy is allowed, so doubt needs no replay. */
	if (error->kind == SF_ERROR_UNCLEAR)
		error->kind = SF_ERROR_RESEND;

	if (error->kind == SF_ERROR_NO_PIPE && !provision_wanted && may_provision(delivery))
	{
		provision_wanted = true;
		raise_with_fate(FATE_RESTART, errmsg_internal("starting over to create the pipe"));
	}
}
