/*
 * capture.h
 *		The set of captured tables, as of the transaction being decoded.
 */
#ifndef SFPIPE_CAPTURE_CAPTURE_H
#define SFPIPE_CAPTURE_CAPTURE_H

#include "replication/reorderbuffer.h"

#include "capture/pending.h"
#include "store/captured.h"
#include "table/describe.h"

/* The letters of sfpipe.signal.kind. */
typedef enum SignalKind
{
	SIGNAL_TABLE_RULE = 't',
	SIGNAL_SCHEMA_RULE = 's',
	SIGNAL_RESYNC = 'r',   /* without a relation, of all tables */
	SIGNAL_COPY_ALL = 'c', /* like SIGNAL_RESYNC, but without comparing with the mirrors */
	SIGNAL_ANNOUNCE = 'a', /* send every table's S row again */
	SIGNAL_RESEND_KEY = 'k',
	SIGNAL_ERASE = 'e', /* send an E row */
	SIGNAL_PULL = 'p'	/* to all pipelines: a pull writes the relation, or (if none) has ended */
} SignalKind;

typedef struct CapturedTable
{
	Oid relid;
	TableState *state;
	TableState *announced;				/* the state in this transaction's latest S row, or NULL */
	int64 row_counts[NUM_ROW_COUNTERS]; /* not yet stored */
} CapturedTable;

/* What the current transaction did to a relation. */
typedef struct RelationNote
{
	Oid relid;
	bool missed; /* rows changed, but the stream did not send the changes */
	bool truncated;
	bool rule_changed;
	bool resync;
	bool copy_all;
	Oid streamed_as; /* for a new partition: the table that its rows were sent under */
} RelationNote;

/* A change to the set of captured tables, to be stored once its transaction has landed. */
typedef struct StateChange
{
	XLogRecPtr lsn;
	Oid relid;
	TableState *state;	/* NULL if the table is no longer captured */
	char *unbound_name; /* a name that is no longer bound to its rule */
} StateChange;

/* The seq numbers that a WAL record's large rows have reserved; see large_row.c. */
typedef struct SpareSeqs
{
	uint64 taken;		 /* how many are reserved */
	uint64 change;		 /* the first seq of the last change that reserved any */
	bool in_use;		 /* a row of that change was sent at a spare seq */
	XLogRecPtr from_lsn; /* in commits below this, only a record's last row reserves any */
	bool is_barred;		 /* "from_lsn" forbids the current change to reserve any */
} SpareSeqs;

typedef struct Capture
{
	MemoryContext context;
	RuleCatalog rules;
	RowWriter writer;
	uint32 epoch;
	PendingCopies *pending; /* NULL where nothing backfills */
	bool has_mirrors;
	bool has_seeds;
	struct XLogReaderState *tid_reader; /* made when a copy by TID first needs it */

	HTAB *tables;
	HTAB *leaves;		   /* leaf to table */
	HTAB *bound_names;	   /* name to rule origin */
	HTAB *routes;		   /* see route.c */
	SkippedTable *skipped; /* tables whose old changes a user chose to skip */
	int nskipped;
	List *removed;	   /* names of removed tables whose mirrors have kept their rows */
	List *unstored;	   /* StateChanges, in commit order */
	uint64 generation; /* incremented whenever the routes may be out of date */

	/* What DDL on roles and schemas is compared with; see affected.c.  NULL until first needed. */
	struct
	{
		char *owner_roles;
		HTAB *schema_hashes;
	} watched;

	/* The transaction being decoded. */
	MemoryContext transaction_context;
	MemoryContext row_context;
	ReorderBufferTXN *txn;
	XLogRecPtr commit_lsn; /* invalid between transactions */
	bool has_ddl;
	bool has_rows;
	bool has_rule_signal; /* it has changed a rule so far */
	bool rules_changed;	  /* for a whole schema */
	bool resync_all;
	bool announce_all;
	HTAB *notes;		   /* or NULL */
	HTAB *name_holders;	   /* for each name, the table of its last S row so far; or NULL */
	List *pulled;		   /* relations that a pull from Snowflake is currently writing */
	XLogRecPtr record_lsn; /* of the last change */
	uint64 record_rows;	   /* changes so far from that record */
	SpareSeqs spare;
	uint32 changes_seen;
} Capture;

extern Capture *capture_create(const RuleCatalog *rules, const RowStyle *style, RowSink *sink);

extern CapturedTable *capture_find(Capture *capture, Oid relid);
extern CapturedTable *capture_find_by_leaf(Capture *capture, Oid leaf);
extern CapturedTable *capture_install(Capture *capture, const TableState *state);
extern void capture_replace(Capture *capture, const TableState *state);
extern void capture_release(Capture *capture, CapturedTable *table, bool unbind_name);
extern void capture_bind_name(Capture *capture, const char *name, Oid origin);

extern RelationNote *capture_note(Capture *capture, Oid relid);

/* Notes what a user's call asks for.  "part" and "key" are for SIGNAL_RESEND_KEY. */
extern void capture_take_signal(Capture *capture, SignalKind kind, Oid relid, Oid part, bytea *key);

/* Call this once the transaction's notes and signals have been acted on. */
extern void capture_forget_notes(Capture *capture);

/* The table that a relation's rows belong to by the rules, or InvalidOid. */
extern Oid capture_rule_root(Capture *capture, Oid relid, Rule *rule);

/* Whether the transaction being decoded created the relation. */
extern bool capture_created_relation(Capture *capture, Oid relid);

/*
 * Returns the shape of "state", with fills (the values that existing rows get) for any columns
 * that have not been announced for "table". "table" may be NULL.
 */
extern const char *capture_new_shape(Capture *capture, const CapturedTable *table,
									 const TableState *state);

/* Sends an S row. */
extern void capture_announce(Capture *capture, uint64 seq, const char *name, const char *shape);

/* Sends an S row for "state" in the middle of a transaction. */
extern void capture_announce_early(Capture *capture, uint64 seq, CapturedTable *table,
								   const TableState *state);

/*
 * Whether another table has taken the name of this one's last S row, in the current transaction.
 * The table then needs a new S row, even if it has that name again.
 */
extern bool capture_has_lost_name(Capture *capture, const CapturedTable *table);

/* Whether a reader of the log would take the table for something other than "state". */
extern bool capture_needs_shape(Capture *capture, const CapturedTable *table,
								const TableState *state);

/* The table as the last S row described it. */
static inline const TableState *
captured_as_announced(const CapturedTable *table)
{
	return table->announced ? table->announced : table->state;
}

#endif /* SFPIPE_CAPTURE_CAPTURE_H */
