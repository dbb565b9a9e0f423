/*
 * ledger.h
 *		The rules of exactly-once delivery, free of I/O.
 */
#ifndef SFPIPE_DELIVER_LEDGER_H
#define SFPIPE_DELIVER_LEDGER_H

#include "position.h"

/* More than the batches in flight and queued that the options allow. */
#define LEDGER_SPANS 2048

/* The rows of one batch, from when it is begun until it has landed. */
typedef struct Span
{
	Position first;
	Position last;
	Position last_row; /* W rows aside; unset if there are only those */
	int64 rows;
	int64 source_time; /* for the caller's use */
	int64 appended_at;
} Span;

/* One channel's account. */
typedef struct Lane
{
	Position committed;
	int oldest; /* a ring of "count" spans, of which the first "appended" were sent */
	int count;
	int appended;
	Span spans[LEDGER_SPANS];
} Lane;

typedef struct Ledger
{
	int nlanes;
	Position last;	   /* the highest position committed or handed to a lane */
	Position last_row; /* the highest that has landed, W rows aside as far as we know */
	Lane lanes[FLEXIBLE_ARRAY_MEMBER];
} Ledger;

/* What the catalog and the server know, to judge a token by. */
typedef struct History
{
	uint32 epoch;
	XLogRecPtr resume_lsn;
	XLogRecPtr end_lsn; /* of the WAL that this server shares with the one that sent rows */
} History;

typedef enum Verdict
{
	TOKEN_GOOD,
	TOKEN_FOREIGN,
	TOKEN_BEHIND,
	TOKEN_NOT_IN_HISTORY
} Verdict;

static inline Size
ledger_size(int nlanes)
{
	return offsetof(Ledger, lanes) + sizeof(Lane) * nlanes;
}

/* "recorded" is NULL for a channel that we have never opened. */
extern Verdict ledger_judge(const History *history, const Position *recorded,
							const Position *token);

/* On zeroed memory: call once for each channel, with the token that opening it returned. */
extern void ledger_add_lane(Ledger *ledger, const Position *token);

/* The lane of a streamed row, or -1 if the row has landed. */
static inline int
ledger_route(const Ledger *ledger, const Position *position)
{
	/* Stripes of 32 kB of WAL.  Stored tokens depend on this staying as it is. */
	int lane = ledger->nlanes == 1 ? 0 : (int) ((position->seq >> 15) % ledger->nlanes);

	return position_cmp(position, &ledger->lanes[lane].committed) > 0 ? lane : -1;
}

extern Span *ledger_begin_span(Ledger *ledger, int lane, const Position *first);

static inline void
ledger_extend_span(Ledger *ledger, Span *span, const Position *last, int64 rows, bool watermark)
{
	span->last = *last;
	span->rows += rows;
	if (!watermark)
		span->last_row = *last;
	if (position_cmp(last, &ledger->last) > 0)
		ledger->last = *last;
}

static inline Span *
lane_span(Lane *lane, int index)
{
	return &lane->spans[(lane->oldest + index) % LEDGER_SPANS];
}

/* Returns false if the token is past all that we sent: someone else has written. */
extern bool ledger_note_token(Ledger *ledger, int lane, const Position *token);

/* The oldest span that has not landed, or NULL. */
extern const Span *ledger_oldest(Ledger *ledger);

/* Every row with a lower lsn has landed.  No row below "frontier" is yet to be decoded. */
extern XLogRecPtr ledger_low_water(Ledger *ledger, XLogRecPtr frontier);

/* Has decoding passed the recorded mark, and every row that a token says to skip? */
extern bool ledger_has_replayed(const Ledger *ledger, const History *history,
								XLogRecPtr decoded_end);

/* The position for a row that comes from no WAL record; false if there is none yet. */
extern bool ledger_next_position(const Ledger *ledger, const History *history,
								 XLogRecPtr decoded_end, Position *position);

/* How far the slot may be confirmed, and where decoding starts. */
static inline XLogRecPtr
ledger_slot_lsn(XLogRecPtr resume_lsn)
{
	return resume_lsn + resume_lsn % 2;
}

#endif /* SFPIPE_DELIVER_LEDGER_H */
