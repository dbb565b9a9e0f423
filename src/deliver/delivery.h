/*
 * delivery.h
 *		Gathering rows into batches, and seeing them land.
 *
 * batch.c fills the batches, send.c appends them and follows their commits, and
 * open.c opens the channels.  Any doubt is raised as an error, upon which the
 * worker discards the Delivery and starts over from the slot.
 */
#ifndef SFPIPE_DELIVER_DELIVERY_H
#define SFPIPE_DELIVER_DELIVERY_H

#include "lib/ilist.h"

#include "catalog/pipeline.h"
#include "catalog/progress.h"
#include "deliver/compressor.h"
#include "deliver/ledger.h"

/* Refusals in a row that are borne before the attempt ends. */
#define MAX_REFUSALS 5

typedef struct Batch
{
	dlist_node node;
	Span *span;
	StringInfoData lines;
	TimestampTz begun_at;
	XLogRecPtr held_until; /* not to be sent until the WAL is safe up to here */
	bool compressed;
	CompressJob job;
	size_t output_capacity;
	char request_id[SF_REQUEST_ID_SIZE];
} Batch;

typedef struct Channel
{
	int number;
	char *continuation;
	Batch *filling;	  /* or NULL */
	dlist_head queue; /* closed batches; the first may be on its way */
	int queued;
	SfCall *append;
	bool uploading;		 /* the first batch, as a file */
	TimestampTz send_at; /* the earliest that pacing and backoff allow */
	int refusals;		 /* of the first batch */
	TimestampTz progress_at;
	TimestampTz unsent_since; /* if set, older rows may have been sent before it expired */
	const char *blocker;
} Channel;

/* What outlives a Delivery in its process. */
typedef struct DeliveryMemory
{
	size_t max_lines; /* lowered when Snowflake finds a request too large */
	size_t max_body;
	bool opened;
	bool fenced;  /* the last Delivery ended because a channel was taken from it */
	bool stalled; /* or because nothing committed */
	Position appended[MAX_CHANNELS];
	int64 batches_sent;
	int64 retries;
	int64 reopens;
	int64 commit_latency_ms;
} DeliveryMemory;

extern DeliveryMemory delivery_memory;

typedef struct Files Files;

typedef struct Delivery Delivery;
struct Delivery
{
	RowSink sink; /* for streamed rows */
	MemoryContext context;
	MemoryContext scratch;
	const Pipeline *pipeline;
	Progress *progress;
	SfSession *session;
	Ledger *ledger;
	Channel *channels;
	const char **channel_names;
	uint32 wait_event;
	Files *files; /* NULL unless that is the transport */

	/* Set by the owner. */
	const RowWriter *stream;	  /* tells the time of the transaction at hand */
	XLogRecPtr (*safe_end)(void); /* see wal_safe_end() */
	void (*on_pump)(void *arg);	  /* may raise an error */
	void *on_pump_arg;

	/* The row being written, and the last one of the open transaction. */
	Channel *writing;
	Position position;
	int row_start;
	bool row_is_watermark;
	Channel *last_written;
	int bytes_since_pump;

	int batch_target;
	int batch_limit;
	int parcel_target; /* less than a batch only where that is a file */
	int max_queued;
	int chunk_channel;
	List *spare_batches;
	int64 streamed_bytes;

	SfCall *status;
	TimestampTz poll_at;
	int failed_polls;
	TimestampTz wake_at;
	int64 commits_seen;

	RowWriter watermarks;
	Position watermark;
	TimestampTz watermark_at;

	const char *bottleneck;
	TimestampTz bottleneck_at;
	bool troubled; /* by "trouble", again and again */
	SfError trouble;
};

/*
 * Rows written ahead, which land together or not at all.  Delivery may trade
 * buffers with it, unless "lines" has a maxlen of 0.
 */
typedef struct Parcel
{
	StringInfoData lines;
	int64 rows;
	Position first;
	Position last;
} Parcel;

/* open.c */
extern Delivery *delivery_create(const Pipeline *pipeline, Progress *progress);

/* Checks continuity and opens the channels.  "progress" must be stored before any row is sent. */
extern void delivery_open(Delivery *delivery, XLogRecPtr history_end,
						  bool (*in_history)(XLogRecPtr lsn));
extern void delivery_account(Delivery *delivery, int number, const SfChannelStatus *status,
							 const Position *token);

/* elastic.c, which takes the place of opening and of following commits */
extern void elastic_open(Delivery *delivery);
extern void elastic_acknowledged(Delivery *delivery, int number, TimestampTz now);
extern void elastic_refused(Delivery *delivery, SfError *error);

/* files.c, which takes the place of opening, of appending and of following commits */
extern void files_open(Delivery *delivery, XLogRecPtr history_end,
					   bool (*in_history)(XLogRecPtr lsn));
extern void files_upload(Delivery *delivery, Batch *batch, TimestampTz now);
extern void files_pump(Delivery *delivery, TimestampTz now);

/* batch.c */
extern void delivery_init_batching(Delivery *delivery);
extern void delivery_apply_options(Delivery *delivery);
extern void delivery_close_batch(Delivery *delivery, Channel *channel);
extern void delivery_free_batch(Delivery *delivery, Batch *batch);
extern bool delivery_next_position(Delivery *delivery, XLogRecPtr decoded_end, Position *position);
extern void delivery_send_watermark(Delivery *delivery, XLogRecPtr decoded_end, bool at_once);

/* The most that one append takes, and whether a longer line can go alone. */
extern int delivery_line_limit(void);
extern bool delivery_line_fits(const Options *options, const char *line, int size);

/* The size to aim the next parcel at; 0 if the channels have enough to do, unless "insist". */
extern int delivery_parcel_room(Delivery *delivery, bool insist);

/* Returns its channel.  It is held until delivery_release_parcels(). */
extern int delivery_add_parcel(Delivery *delivery, Parcel *parcel);
extern void delivery_release_parcels(Delivery *delivery, XLogRecPtr record_lsn);

/* send.c */
extern void delivery_pump(Delivery *delivery);
extern void delivery_batch_sent(Delivery *delivery, Channel *channel);
extern void delivery_batch_refused(Delivery *delivery, Channel *channel, const SfError *error,
								   TimestampTz now);
extern void delivery_wait(Delivery *delivery, long timeout_ms);

/* When there is nothing more to decode: closes the batches whose rows have waited enough. */
extern void delivery_flush(Delivery *delivery, bool at_once);
extern void delivery_note_bottleneck(Delivery *delivery, const char *bottleneck);

#endif /* SFPIPE_DELIVER_DELIVERY_H */
