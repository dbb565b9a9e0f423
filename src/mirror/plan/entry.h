/*
 * entry.h
 *		What is known of each mirror, and the form in which Snowflake keeps that.
 */
#ifndef SFPIPE_MIRROR_ENTRY_H
#define SFPIPE_MIRROR_ENTRY_H

#include "base/position.h"
#include "mirror/plan/document.h"
#include "mirror/plan/notice.h"
#include "mirror/plan/target.h"
#include "mirror/plan/types.h"

/* Raise this when older libraries must not use an entry, or live views must be replaced. */
#define ENTRY_FORMAT 2

/* A live view's name is its mirror's name plus this suffix. */
#define LIVE_SUFFIX "_LIVE"
#define HISTORY_SUFFIX "_HISTORY"

/* The partition counts as a column.  A table without columns gets one that is always NULL. */
#define PART_COLUMN 0
#define PLACEHOLDER_COLUMN 9999
#define UNFIT_COLUMN 10000 /* see fit.c */

typedef struct ShapeColumn
{
	int number;
	char *field;	   /* its name at the source, and so in the log's rows */
	MirrorType type;   /* its plain type, which says how the log has its values */
	char *source_type; /* NULL if release 0.1.0 read the S row */
	bool hashed;
	char *given_type; /* from column_types, or NULL */
	bool is_key;
	char *fill; /* if this S row adds it: its value in older rows, as JSON */
} ShapeColumn;

/* A table's own setting, which overrides the pipeline's option. */
typedef enum Override
{
	OVERRIDE_NONE,
	OVERRIDE_OFF,
	OVERRIDE_ON
} Override;

/* What an S row says, in Snowflake's types.  Never changed once made. */
typedef struct Shape
{
	char *source; /* NULL once the rows under that name are another table's */
	List *columns;
	bool has_key;
	bool history;
	Override soft_delete;
} Shape;

/* What users have put on a column, or on a whole table or view, as bits; see policies.c. */
typedef struct Policies
{
	int mirror;
	int view;
	int history;
} Policies;

/* A column as it is in Snowflake. */
typedef struct MirrorColumn
{
	char *field;
	char *name;
	char *fill;
	int number;
	MirrorType type;
	MirrorType fill_type; /* what "fill" was written for */
	bool dropped;		  /* it has left the S rows */
	bool holds_hashes;	  /* none of its applied rows has a value in clear text */
	bool after_flag;	  /* it comes after the mode's flag column in the table */
	/* The type it needs, while its successor column is unprotected; or NULL. */
	char *awaited_type;
	Policies policies;
	uint32 comment; /* hash of the comment last written, or 0; see declarations.c */
	char *salt;		/* unless NULL, it is masked, and its unfit texts are hashed with this */

	/* Only while DDL is planned: the column that this one continues, if any. */
	const struct MirrorColumn *previous;
} MirrorColumn;

typedef enum MirrorState
{
	MIRROR_CURRENT,
	MIRROR_BACKFILLING, /* a first copy goes into the mirror itself */
	MIRROR_RESYNCING,	/* a later copy goes into the side table */
	MIRROR_DROPPED
} MirrorState;

/* Why no more rows of a table come. */
typedef enum CaptureEnd
{
	CAPTURE_GOES_ON,
	CAPTURE_DROPPED,
	CAPTURE_FAILED,
	CAPTURE_REMOVED
} CaptureEnd;

/* The names that the log used for a table and its columns before an S row renamed them. */
typedef struct Renaming
{
	Position position;
	const char *source; /* NULL if no rows were the table's */
	List *fields;		/* pairs of the name after and the name before */
} Renaming;

/* Why a mirror gets no rows, although its table is captured. */
typedef struct Failure
{
	char *problem;
	Position position;	/* a copy that opens after this position repairs the mirror */
	bool missed_rows;	/* if false, the failure ends as soon as its cause is fixed */
	bool abandoned;		/* its tables have missed DDL too, and must be dropped first */
	char *cure;			/* hint for the user; NULL for the default */
	const char *reason; /* Snowflake's, if any; not stored */
} Failure;

/* What this process knows about a mirror's rows.  Valid only until it next writes to them. */
typedef enum KnownRows
{
	KNOWN_NOTHING,
	KNOWN_EMPTY,	   /* the mirror has just been created */
	KNOWN_SAME_AS_SIDE /* its side table has just been filled from it */
} KnownRows;

/* What the inventory has shown of a stale live view. */
typedef enum FoundView
{
	VIEW_UNKNOWN,
	VIEW_ABSENT,
	VIEW_PRESENT,
	VIEW_RIGHT /* it is present, and its query stays the same */
} FoundView;

typedef struct Mirror
{
	char *id;	/* the key of its row in Snowflake; never changes */
	int format; /* the entry's format when read; 0 for release 0.1.0 */

	/* Whose mirror it is.  A table's OID holds for one epoch. */
	uint32 epoch;
	Oid table_id;
	char *source; /* NULL once the table is dropped, or while another has its name */

	/* What is in Snowflake, once the recorded DDL has run. */
	List *wanted_names; /* best first */
	char *schema;		/* NULL for the target's mirror_schema */
	char *name;
	char *history;	   /* its history table, in the same schema; or NULL */
	char *side;		   /* the table for a resync, in the private schema; or NULL */
	List *columns;	   /* the source's, and any of metadata.h */
	Shape *next_shape; /* the last S row that "columns" reflects */
	const struct MirrorMode *mode;
	uint32 comment; /* see MirrorColumn.comment */
	bool declares_key;
	bool hex;
	bool omits_view;   /* option live_views is off */
	bool stale_view;   /* its live view is yet to be replaced */
	bool shares_views; /* its live view reads the view PENDING, not the log itself */

	/* What users have put on its objects, as of "ddl_time"; see policies.c. */
	bool view_is_plain;		/* its live view shows only the mirror, to which policies apply */
	bool view_is_held;		/* its live view lost its policies, and is empty until they are back */
	bool history_is_hidden; /* its history lacks a policy, and is in the private schema */
	Policies policies;
	List *history_readers; /* the grantees that a hidden history lost, such as ROLE "ANALYST" */
	int64 ddl_time;

	/* How far its rows are applied. */
	Shape *shape;	   /* the last S row that has been applied, or NULL */
	Failure *failure;  /* or NULL */
	List *renamings;   /* oldest first */
	char *reconciling; /* identifies the reconciling copy under way, or NULL */
	struct Seed *seed; /* until its first copy begins; or NULL */
	MirrorState state;
	CaptureEnd left_behind; /* FAILED or REMOVED, while its table is not captured */
	List *copied_parts;		/* the OIDs, as text, of the partitions being copied; NIL for all */
	bool table_dropped;
	bool filled;		  /* it has been complete, so a copy must go to a side table */
	bool history_is_open; /* its history has the source's rows, and follows their changes */
	bool erasing;		  /* it has E rows that are recorded, and not yet carried out */
	bool partial;		  /* its table was added without a copy */
	bool skipped_rows;	  /* after an ended epoch, it may differ from a replay of the log */
	bool needs_repair;	  /* a release before 0.3.0 may have rounded or lost some of its values */

	/* Not stored. */
	bool is_stored;
	bool is_dirty;		 /* it differs from what is stored */
	bool changed_unseen; /* its epoch began with columns or a key that the log had not shown */
	KnownRows known;
	FoundView found_view;
} Mirror;

extern Shape *shape_from_marker(const char *source, Document *meta);
extern const ShapeColumn *shape_find_column(const Shape *shape, int number);

/*
 * Whether two shapes differ in their key columns (compared by name or by number), or in which key
 * columns are hashed.
 */
extern bool shape_changes_key(const Shape *before, const Shape *after, bool by_name);

/* Returns a text that identifies a table.  A new mirror takes it as its id. */
extern char *table_identity(uint32 epoch, Oid table_id);

extern Mirror *mirror_from_json(const Target *target, const char *id, Document *entry);
extern char *mirror_to_json(const Mirror *mirror);

/* The stored name of its schema, and the qualified name of a table or view there. */
extern const char *mirror_schema(const Target *target, const Mirror *mirror);
extern char *mirror_qualify(const Target *target, const Mirror *mirror, const char *name);

/* The qualified names of its tables and its live view. */
extern char *mirror_table(const Target *target, const Mirror *mirror);
extern char *mirror_receiving_table(const Target *target, const Mirror *mirror); /* at present */
extern char *mirror_live_view(const Target *target, const Mirror *mirror);
extern char *mirror_history_table(const Target *target, const Mirror *mirror);
extern char *mirror_hidden_history_name(const Target *target, const Mirror *mirror);

/* The qualified names of the mirror's table, and of its side table and history, if any. */
extern List *mirror_tables(const Target *target, const Mirror *mirror);

extern MirrorColumn *mirror_find_column(const Mirror *mirror, int number);

/* Returns a deep copy, made by writing the entry as JSON and reading it back. */
extern Mirror *mirror_copy(const Target *target, const Mirror *mirror, MemoryContext scratch);

/* The STATE that users see. */
extern const char *mirror_shown_state(const Mirror *mirror);

/* The source whose rows are applied to it at present, or NULL. */
extern const char *mirror_applied_source(const Mirror *mirror);

extern bool mirror_has_dropped_columns(const Mirror *mirror);

/*
 * Stops applying rows to the mirror until a copy opens after "position".  Returns a Notice, or NULL
 * if the mirror had already failed in the same way.
 */
extern Notice *mirror_fail(const Target *target, Mirror *mirror, const char *problem,
						   const Position *position, bool abandon);

/* The message and the hint for a failed mirror. */
extern char *mirror_problem(const Mirror *mirror);
extern char *mirror_cure(const Target *target, const Mirror *mirror);

static inline bool
mirror_is_abandoned(const Mirror *mirror)
{
	return mirror->failure && mirror->failure->abandoned;
}

#endif /* SFPIPE_MIRROR_ENTRY_H */
