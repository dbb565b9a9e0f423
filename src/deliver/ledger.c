/*
 * ledger.c
 *		The rules of exactly-once delivery, free of I/O.
 *
 * Why each row lands once, and in order:
 *
 * 1. A streamed row's position and channel follow from the WAL alone, so every
 *	  replay offers each channel the same rows in the same, rising, order.
 * 2. A batch carries its last row's position as its offset token, and a channel
 *	  commits batches whole and in order.  So the rows that have landed are exactly
 *	  those at or below the committed token.
 * 3. Opening a channel discards what is uncommitted, so the token that it returns
 *	  is final.  After any doubt we reopen, replay, and skip up to that token.
 * 4. A replay starts at the low-water mark, below which everything has landed.
 *	  The mark is recorded before the slot is confirmed up to it.
 * 5. Rows that come from no WAL record cannot be replayed.  They take positions
 *	  above every token, so they hide no streamed row from a replay; whoever sends
 *	  one records its position, and learns from the token whether it landed.
 *
 * That an append commits whole, and that nothing commits after a reopen, is
 * implied by Snowflake's documentation but not promised.
 */
#include "postgres.h"

#include "deliver/ledger.h"

Verdict
ledger_judge(const History *history, const Position *recorded, const Position *token)
{
	int order;

	if (recorded == NULL)
		return position_is_set(token) ? TOKEN_FOREIGN : TOKEN_GOOD;

	order = position_cmp(token, recorded);
	if (order <= 0)
		return order == 0 ? TOKEN_GOOD : TOKEN_BEHIND;

	/* Tokens are recorded along with the mark, so ours below it are all on record. */
	if (token->epoch != history->epoch || token->lsn < history->resume_lsn)
		return TOKEN_FOREIGN;
	return token->lsn < history->end_lsn ? TOKEN_GOOD : TOKEN_NOT_IN_HISTORY;
}

void
ledger_add_lane(Ledger *ledger, const Position *token)
{
	ledger->lanes[ledger->nlanes++].committed = *token;
	if (position_cmp(token, &ledger->last) > 0)
		ledger->last = ledger->last_row = *token;
}

Span *
ledger_begin_span(Ledger *ledger, int lane, const Position *first)
{
	Span *span = lane_span(&ledger->lanes[lane], ledger->lanes[lane].count++);

	*span = (Span){.first = *first, .last = *first};
	return span;
}

bool
ledger_note_token(Ledger *ledger, int number, const Position *token)
{
	Lane *lane = &ledger->lanes[number];

	/* A status reply may be older than the one before. */
	if (position_cmp(token, &lane->committed) <= 0)
		return true;
	if (lane->appended == 0 || position_cmp(token, &lane_span(lane, lane->appended - 1)->last) > 0)
		return false;

	lane->committed = *token;
	while (lane->appended > 0 && position_cmp(&lane_span(lane, 0)->last, token) <= 0)
	{
		if (position_cmp(&lane_span(lane, 0)->last_row, &ledger->last_row) > 0)
			ledger->last_row = lane_span(lane, 0)->last_row;
		lane->oldest = (lane->oldest + 1) % LEDGER_SPANS;
		lane->count--;
		lane->appended--;
	}
	return true;
}

const Span *
ledger_oldest(Ledger *ledger)
{
	const Span *oldest = NULL;

	for (Lane *lane = ledger->lanes; lane < ledger->lanes + ledger->nlanes; lane++)
		if (lane->count > 0 &&
			(oldest == NULL || position_cmp(&lane_span(lane, 0)->first, &oldest->first) < 0))
			oldest = lane_span(lane, 0);
	return oldest;
}

XLogRecPtr
ledger_low_water(Ledger *ledger, XLogRecPtr frontier)
{
	const Span *oldest = ledger_oldest(ledger);

	return oldest ? Min(oldest->first.lsn, frontier) : frontier;
}

bool
ledger_has_replayed(const Ledger *ledger, const History *history, XLogRecPtr decoded_end)
{
	Position end = {history->epoch, decoded_end, 0};

	for (int i = 0; i < ledger->nlanes; i++)
		if (position_cmp(&ledger->lanes[i].committed, &end) >= 0)
			return false;
	return decoded_end > history->resume_lsn;
}

bool
ledger_next_position(const Ledger *ledger, const History *history, XLogRecPtr decoded_end,
					 Position *position)
{
	/* Records are aligned, so no commit has this lsn. */
	*position = (Position){history->epoch, decoded_end - 1, 1};

	/* What lies below the recorded mark has been declared complete. */
	if (position->lsn < history->resume_lsn)
		return false;
	if (position_cmp(position, &ledger->last) > 0)
		return true;

	position->seq = ledger->last.seq + 1;
	return position->lsn == ledger->last.lsn;
}
