/*
 * shared.h
 *		What backends, the launcher and the workers share in memory.
 */
#ifndef SFPIPE_WORKER_SHARED_H
#define SFPIPE_WORKER_SHARED_H

#include "datatype/timestamp.h"
#include "mb/pg_wchar.h"
#include "storage/dsm.h"
#include "storage/lwlock.h"

#include "base/position.h"
#include "source/source.h"

typedef enum WorkerKind
{
	WORKER_STREAM,
	WORKER_MIRROR,
	WORKER_PULL,
	WORKER_KINDS
} WorkerKind;

extern const char *const worker_names[WORKER_KINDS];

/* A database's scheduled pulls share one worker, and the entry with this id. */
#define PULLS_ID 0

typedef enum PipelineState
{
	PIPELINE_STARTING,
	PIPELINE_BACKFILLING,
	PIPELINE_STREAMING,
	PIPELINE_RETRYING
} PipelineState;

/* What the stream worker shows of itself. */
typedef struct Activity
{
	PipelineState state;
	Position committed;
	XLogRecPtr low_water;
	XLogRecPtr read_lsn; /* no commit below it is still to be decoded */
	TimestampTz behind_since;
	char bottleneck[32];
	char error[1024];
	char hint[1024];
	int64 spill_bytes;
	Totals totals;
	int64 batches_sent;
	int64 retries;
	int64 reopens;
	int64 commit_latency_ms;
} Activity;

/* How far the change log is complete.  Set only once a checkpoint has stored it. */
typedef struct Landed
{
	uint32 epoch;				/* 0 until the S rows that open the epoch have landed */
	XLogRecPtr lsn;				/* every row of the epoch with a lower lsn has landed, for good */
	XLogRecPtr last_row_lsn;	/* of the latest row seen to land, W and H rows aside */
	XLogRecPtr last_marker_lsn; /* see encode/row.h; it need not have landed */
	XLogRecPtr complete_lsn;	/* "lsn" as of the last time that no copy was pending */
} Landed;

typedef struct MirrorActivity
{
	XLogRecPtr applied_lsn; /* every row with a lower lsn is applied */
	XLogRecPtr goal_lsn;	/* applied_lsn once the latest round is over */
	bool is_repairing;		/* it may yet find rows that an earlier release damaged */
	TimestampTz behind_since;
	char error[1024];
	char hint[1024];
	int64 rounds;
	int64 statements;
	int64 request_microseconds;
} MirrorActivity;

/* Copies as much of a text as fits one of the fields above. */
#define set_text(field, text) \
	strlcpy(field, text, pg_mbcliplen(text, (int) strlen(text), sizeof(field) - 1) + 1)

/* Everything here is protected by shared->lock. */
typedef struct SharedPipeline
{
	Oid database; /* InvalidOid in a free entry */
	int64 id;
	int reservations; /* uncommitted calls that will start it */
	bool wanted[WORKER_KINDS];
	pid_t pid[WORKER_KINDS];
	uint64 changes;		   /* raised by each commit that concerns the workers */
	uint64 changes_taken;  /* "changes" when the stream worker read the options that it runs by */
	XLogRecPtr waited_for; /* the highest LSN that an sfpipe_wait() wants */
	uint64 waits;		   /* the last ticket that an sfpipe_wait() has drawn */
	uint64 waits_due;	   /* the highest ticket whose rows have landed */
	uint64 waits_served;   /* the last ticket drawn before the mirror worker looked at Snowflake */
	uint64 mirror_signals; /* raised when the mirror worker has asked the stream for rows */
	NameData slot;
	int64 max_retained_wal; /* for the launcher to watch while there is no worker */
	bool has_lost_slot;		/* the launcher dropped it to save the disk; see guard.c */
	/* Last WAL limit warning; no lock, since only one process watches at a time. */
	TimestampTz warned_at;
	TimestampTz waited_at; /* when an sfpipe_wait() last waited */
	TimestampTz retry_at;  /* when the failed pipeline is to be tried again, or 0; see heal.c */
	int failed_retries;
	XLogRecPtr flushed_lsn; /* the launcher's note of how far the WAL went at "flushed_at" */
	TimestampTz flushed_at;
	Activity activity;
	Landed landed;
	dsm_handle tally; /* see handover.c */
	MirrorActivity mirror;

	SlotWatch watch; /* its source's; every process has the library at the same address */
	SlotUsage usage;
	TimestampTz measured_at;
	uint64 syncs_wanted; /* see SourceOps */
	uint64 syncs_done;
	XLogRecPtr sync_lsn;
} SharedPipeline;

typedef struct PullFailure
{
	Oid database;
	int64 id;
	TimestampTz at;
	char message[1024];
	char hint[512];
} PullFailure;

#define MAX_PULL_FAILURES 32
#define MAX_SLOTS_TO_DROP 64
#define MAX_OWN_XIDS 256

typedef struct Shared
{
	LWLock *lock;
	pid_t launcher_pid;
	bool discovery_wanted;
	Oid discovered; /* the database that discovery has just finished with */
	int nslots_to_drop;
	NameData slots_to_drop[MAX_SLOTS_TO_DROP];
	uint32 nown_xids;
	TransactionId own_xids[MAX_OWN_XIDS]; /* a ring of the workers' own transactions */
	PullFailure pull_failures[MAX_PULL_FAILURES];
	SharedPipeline pipelines[FLEXIBLE_ARRAY_MEMBER];
} Shared;

/* NULL unless the library was preloaded. */
extern Shared *shared;

/* Settings. */
extern bool workers_enabled;
extern int max_pipelines;

extern void shared_install_hooks(void);

/* For a pipeline of this database.  The caller holds the lock. */
extern SharedPipeline *shared_find(int64 id);
extern SharedPipeline *shared_find_or_add(int64 id); /* NULL if there is no room */
extern SharedPipeline *shared_find_or_add_in(Oid database, int64 id);
extern void shared_stop_workers(SharedPipeline *entry);

/* "source" is NULL for a pipeline that is gone, or cannot be read. */
extern void shared_set_source(SharedPipeline *entry, const Source *source);
extern SlotOutlook shared_outlook(const SharedPipeline *entry);

/* Whether a worker must come to measure the slot, although the pipeline may not be running. */
extern bool shared_needs_guard(const SharedPipeline *entry);

extern void wake_process(pid_t pid);

/*
 * Commits a worker's own transaction, and remembers its xid.  The WAL of such a transaction must
 * not prompt any worker to write more.
 */
extern void shared_commit_own(void);
extern bool shared_is_own_xid(TransactionId xid);

/*
 * How each worker of a pipeline begins: takes the entry that its argument
 * names until it exits, connects to the database and fixes its settings.
 */
extern SharedPipeline *worker_attach(Datum argument, WorkerKind kind);
extern void worker_connect(Oid database);
extern void worker_reload_settings(void);

/* The TimeZone that the worker's session began with. */
extern const char *database_time_zone;

/* Exits.  The worker is not restarted, unless "changes" has moved since it read the catalog. */
pg_noreturn extern void worker_retire(uint64 changes_seen);

#endif /* SFPIPE_WORKER_SHARED_H */
