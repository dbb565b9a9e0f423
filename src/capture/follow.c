/*
 * follow.c
 *		Following DDL and changes of the rules.
 *
 * At the commit of a transaction with DDL, each table that it may concern (see affected.c) is
 * described again and compared with its previous state. That covers every kind of DDL alike,
 * whether or not the table is ever written again. What differs becomes markers, whose positions
 * follow from the commit and the table alone, so that a replay sends the same markers.
 */
#include "postgres.h"

#include "compat.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/error_queue.h"
#include "base/hash.h"
#include "capture/affected.h"
#include "capture/follow.h"
#include "table/relinfo.h"
#include "table/shape.h"

typedef struct DdlPass
{
	Capture *capture;
	bool at_start;
	EpochStart start;  /* valid if "at_start" */
	List *invalidated; /* relations */
	List *markers;
} DdlPass;

/* What the transaction did to a relation; a blank note if nothing. */
static const RelationNote *
find_note(Capture *capture, Oid relid)
{
	static const RelationNote blank;
	RelationNote *note =
		capture->notes ? hash_search(capture->notes, &relid, HASH_FIND, NULL) : NULL;

	return note ? note : &blank;
}

/*
 * Queues a marker.  Its seq follows from its step and its relation, so it is the same on a
 * replay.
 */
static Marker *
add_marker(DdlPass *pass, Step step, const TableState *state, Oid part)
{
	Marker *marker = palloc0(sizeof(Marker));

	marker->offset = ((uint64) step << 32) + (OidIsValid(part) ? part : state->relid);
	marker->step = step;
	marker->name = pstrdup(state->name);
	marker->part = rel_source_id(part);
	pass->markers = lappend(pass->markers, marker);
	return marker;
}

static void
cancel_copy(DdlPass *pass, Oid table, Oid leaf)
{
	if (pass->capture->pending)
		pending_cancel_copy(pass->capture->pending, table, leaf, pass->capture->commit_lsn);
}

/*
 * Opens a copy of one partition, or of the whole table if "part" is invalid. Unless "reconciles"
 * is set, the copy begins with a T row.
 */
static void
begin_copy(DdlPass *pass, const TableState *state, Oid part, bool reconciles)
{
	Capture *capture = pass->capture;

	if (capture->pending == NULL)
		return;

	if (!reconciles)
		add_marker(pass, STEP_COPY, state, part)->meta = "{\"copy\":true}";
	cancel_copy(pass, state->relid, part);
	pending_begin_copy(capture->pending, state->relid, part, capture->commit_lsn);
	for (int i = 0; !OidIsValid(part) && i < state->nleaves; i++)
	{
		Oid leaf = state->leaves[i].relid;

		pending_begin_copy(capture->pending, state->relid, leaf, capture->commit_lsn);
		if (reconciles)
			pending_reconcile(capture->pending, state->relid, leaf, capture->commit_lsn);
	}
	if (reconciles && state->partitioned)
		pending_reconcile(capture->pending, state->relid, InvalidOid, capture->commit_lsn);
}

/*
 * Whether the table's mirror may start from a seed. A seed includes the rows and values that
 * filters and hashing withhold, and does not say which partition a row is in.
 */
static bool
may_seed(const Capture *capture, const TableState *state)
{
	for (int n = -1; (n = bms_next_member(state->sent, n)) >= 0;)
		if (table_hash_key(state, n))
			return false;
	return capture->has_seeds && state->rule.filter == NULL && !state->partitioned;
}

/*
 * Whether a table's copy is to send only what its mirror lacks. Options can change before a
 * replay, which does no harm: a copy starts over if it finds that it was opened the other way.
 */
static bool
may_reconcile(DdlPass *pass, const TableState *before, const TableState *after)
{
	Capture *capture = pass->capture;

	return capture->has_mirrors && after->key != NULL && !after->rule.insert_only &&
		   pass->start != START_COPY_ALL &&
		   (before != NULL || pass->start == START_RESYNC || may_seed(capture, after) ||
			list_member(capture->removed, makeString(after->name))) &&
		   !find_note(capture, InvalidOid)->copy_all && !find_note(capture, after->relid)->copy_all;
}

/* Tells readers why no more rows will come. */
static void
announce_end(DdlPass *pass, const TableState *announced, const char *cause)
{
	if (announced->shape)
		add_marker(pass, STEP_RELEASE, announced, InvalidOid)->meta =
			shape_with_member(announced->shape, cause, "true");
}

/*
 * Reports that a table has gained or lost a problem. A table that has never been announced sends
 * no marker when it fails or is released, but the mirror worker must still check the tables.
 * "after" is NULL for a table that is no longer captured.
 */
static void
follow_problem(DdlPass *pass, const TableState *before, const TableState *after)
{
	Capture *capture = pass->capture;
	bool had_problem = before && before->problem;

	if (had_problem || (after && after->problem))
		capture->writer.last_marker_lsn = capture->commit_lsn;
	if (!had_problem && after && after->problem && capture->rules.pipeline_id != 0)
	{
		ErrorNote note = {.code = "TABLE_FAILED", .relation = after->relid};

		position_format(&(Position){capture->epoch, capture->commit_lsn}, note.token);
		error_queue_add(&note,
						psprintf("table %s is not captured: %s", after->name, after->problem),
						after->hint);
	}
}

/*
 * Stops capturing a table.  If it is "gone", its name stays bound, for a table that takes
 * it later.
 */
static void
release_table(DdlPass *pass, CapturedTable *table, bool gone)
{
	follow_problem(pass, table->state, NULL);
	announce_end(pass, captured_as_announced(table), gone ? "dropped" : "removed");
	cancel_copy(pass, table->relid, InvalidOid);
	capture_release(pass->capture, table, !gone);
}

/* Whether the stored rows keep the xmins that tell the backfill who wrote them. */
static bool
rewrite_kept_xmins(DdlPass *pass, const Leaf *before)
{
	ListCell *cell;

	/* VACUUM FULL and CLUSTER decode no rows, and drop the relation that holds the old file. */
	if (pass->capture->has_rows)
		return false;
	foreach(cell, pass->invalidated)
	{
		HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(lfirst_oid(cell)));
		bool holds_old_file =
			tuple && ((Form_pg_class) GETSTRUCT(tuple))->relfilenode == before->file;

		if (tuple)
			ReleaseSysCache(tuple);
		if (holds_old_file)
			return false;
	}
	return true;
}

/*
 * Whether ALTER TABLE rewrote the leaf while it was empty, for example by SET UNLOGGED, DELETE and
 * SET LOGGED. Such a rewrite inserts no rows that would reveal it, but only ALTER TABLE's rewrites
 * leave a table without statistics.
 */
static bool
rewritten_empty(const Leaf *before, const Leaf *after)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(after->relid));
	bool unmeasured = ((Form_pg_class) GETSTRUCT(tuple))->reltuples < 0;

	ReleaseSysCache(tuple);
	return unmeasured && before->tablespace == after->tablespace;
}

/* Whether Snowflake's rows of this leaf can no longer be trusted. */
static bool
leaf_needs_copy(DdlPass *pass, const TableState *before, const TableState *after, const Leaf *leaf)
{
	Capture *capture = pass->capture;
	const RelationNote *note = find_note(capture, leaf->relid);
	const Leaf *was = table_find_leaf(before, leaf->relid);

	if (note->missed)
		return true;
	if (was == NULL)
		return !capture_created_relation(capture, leaf->relid) ||
			   (OidIsValid(note->streamed_as) && note->streamed_as != after->relid);
	if (was->file == leaf->file && was->tablespace == leaf->tablespace)
		return false;

	/* A rewrite also erases the default that a new column's fill is read from. */
	if (after->last_column > before->last_column)
		return true;
	if (note->truncated)
		return false;
	if (rewritten_empty(was, leaf))
		return true;

	if (capture->pending)
		pending_note_rewrite(capture->pending, after->relid, leaf->relid, capture->commit_lsn,
							 after->key != NULL, rewrite_kept_xmins(pass, was));
	return false;
}

/* A partition has left its table: tells readers to delete its rows, unless they are to be kept. */
static void
forget_partition(DdlPass *pass, const TableState *state, Oid part)
{
	if (!state->rule.keep_history)
		add_marker(pass, STEP_FORGET_PARTITION, state, part);
	cancel_copy(pass, state->relid, part);
}

static List *
add_leaf_oids(List *oids, const TableState *state)
{
	for (int i = 0; i < state->nleaves; i++)
		oids = lappend_oid(oids, state->leaves[i].relid);
	return oids;
}

/*
 * Returns whether the whole table needs a copy; single partitions are handled here.
 * "changed" has the partitions to look at, or is NIL for all.
 */
static bool
follow_leaves(DdlPass *pass, const TableState *before, const TableState *after, List *changed)
{
	HASH_SEQ_STATUS scan;
	RelationNote *note;
	ListCell *cell;

	if (!after->partitioned)
		return leaf_needs_copy(pass, before, after, &after->leaves[0]);

	if (changed == NIL)
		changed = oid_set_from(add_leaf_oids(add_leaf_oids(NIL, before), after));
	foreach(cell, changed)
	{
		const Leaf *leaf = table_find_leaf(after, lfirst_oid(cell));

		if (leaf && leaf_needs_copy(pass, before, after, leaf))
			begin_copy(pass, after, leaf->relid, false);
		else if (leaf == NULL && table_find_leaf(before, lfirst_oid(cell)))
			forget_partition(pass, after, lfirst_oid(cell));
	}

	/* Partitions that were created and then dropped or detached within the transaction. */
	hash_seq_init(&scan, pass->capture->notes);
	while ((note = hash_seq_search(&scan)) != NULL)
		if (note->streamed_as == after->relid && table_find_leaf(after, note->relid) == NULL)
			forget_partition(pass, after, note->relid);
	return false;
}

/* Whether a table that was not captured before this commit has to be copied. */
static bool
needs_first_copy(DdlPass *pass, const TableState *state)
{
	Capture *capture = pass->capture;
	bool rule_is_new = pass->at_start || capture->rules_changed ||
					   find_note(capture, state->rule.origin)->rule_changed;

	/* A table that comes under an existing rule is always copied: none of its rows was sent. */
	return state->rule.backfill || pass->start != START_FIRST || !rule_is_new ||
		   state->partition_problem || find_note(capture, state->relid)->resync;
}

/* Whether a table that was captured before this commit has to be copied again. */
static bool
needs_new_copy(DdlPass *pass, const CapturedTable *table, const TableState *after, List *changed)
{
	Capture *capture = pass->capture;
	const TableState *before = table->state;

	if (before->problem || before->rule.version != after->rule.version || capture->resync_all ||
		find_note(capture, after->relid)->resync || shape_changed_values(before, after) ||
		(table->announced && shape_changed_values(table->announced, after)))
		return true;

	/* The flat layout has no S row to carry a fill. */
	if (capture->writer.style.layout == LAYOUT_FLAT &&
		strcmp(after->shape,
			   shape_render(after, &capture->writer.style, before, before->last_column)) != 0)
		return true;

	/* If the key is gone, a running copy cannot rely on it to merge rows that are sent twice. */
	for (int i = 0; capture->pending && before->key && !after->key && i < after->nleaves; i++)
		pending_note_rewrite(capture->pending, after->relid, after->leaves[i].relid,
							 capture->commit_lsn, false, false);

	return follow_leaves(pass, before, after, changed);
}

/* Suspends a table that can no longer be captured. Its state keeps what was last announced. */
static void
suspend(DdlPass *pass, TableState *state, const TableState *announced)
{
	if (announced && announced->shape)
	{
		state->name = announced->name;
		state->shape = announced->shape;
		state->last_column = announced->last_column;
	}
	cancel_copy(pass, state->relid, InvalidOid);
}

/* Compares a table with its previous state, and queues the resulting markers and copies. */
static void
follow_table(DdlPass *pass, const AffectedTable *affected)
{
	Capture *capture = pass->capture;
	Oid relid = affected->relid;
	List *changed = affected->leaves;
	CapturedTable *table = capture_find(capture, relid);
	const TableState *before = table ? table->state : NULL;
	const TableState *announced = table ? captured_as_announced(table) : NULL;
	TableState *after = NULL;
	Rule rule;
	Oid root = capture_rule_root(capture, relid, &rule);

	if (root != relid)
	{
		if (table)
			release_table(pass, table, OidIsValid(root) || rel_name(relid) == NULL);
		return;
	}
	if (table == NULL && capture->rules.pipeline_id == 0)
		return;

	if (before && changed != NIL)
		after =
			table_describe_changes(&capture->rules, &capture->writer.style, before, &rule, changed);
	if (after == NULL)
	{
		after = table_describe(&capture->rules, &capture->writer.style, relid, &rule);
		changed = NIL;
	}
	affected_watch_table(capture, after);
	follow_problem(pass, before, after);

	if (after->problem)
	{
		if (announced && announced->problem == NULL)
			announce_end(pass, announced, "failed");
		suspend(pass, after, announced);
	}
	else
	{
		bool copy =
			before ? needs_new_copy(pass, table, after, changed) : needs_first_copy(pass, after);
		bool reconciles = copy && may_reconcile(pass, before, after);

		/* The log must list every column that a pattern withholds; see mirror/run/predecessor.c. */
		if (copy || capture->announce_all || announced == NULL ||
			capture_needs_shape(capture, table, after) ||
			!bms_is_subset(after->rule.excluded_by_pattern, announced->rule.excluded_by_pattern))
		{
			const char *shape = capture_new_shape(capture, table, after);

			if (reconciles)
				shape = shape_with_member(shape, "reconcile", "true");
			if (reconciles && may_seed(capture, after))
				shape = shape_with_member(shape, "seed", "true");
			add_marker(pass, STEP_SHAPE, after, InvalidOid)->meta = shape;
		}
		if (copy)
			begin_copy(pass, after, InvalidOid, reconciles);
	}

	if (table)
		table->announced = NULL;
	if (before == NULL || !table_state_equal(before, after))
		capture_replace(capture, after);
}

static int
compare_markers(const ListCell *a, const ListCell *b)
{
	uint64 left = ((Marker *) lfirst(a))->offset;
	uint64 right = ((Marker *) lfirst(b))->offset;

	return left < right ? -1 : left > right;
}

static void
send_markers(DdlPass *pass)
{
	Capture *capture = pass->capture;
	ListCell *cell;

	foreach(cell, pass->markers)
	{
		Marker *marker = lfirst(cell);
		uint64 seq = capture->commit_lsn + marker->offset;

		if (marker_op(marker) == 'S')
			capture_announce(capture, seq, marker->name, marker->meta);
		else
			marker_write(&capture->writer, seq, 'T', marker->name, marker->part, marker->meta);
	}
}

static void
follow_tables(DdlPass *pass, List *affected)
{
	ListCell *cell;

	foreach(cell, affected)
	{
		CHECK_FOR_INTERRUPTS();
		follow_table(pass, lfirst(cell));
	}
	list_sort(pass->markers, compare_markers);
}

List *
follow_upstream(Capture *capture, List *affected, bool at_start, EpochStart start)
{
	DdlPass pass = {.capture = capture, .at_start = at_start, .start = start};

	Assert(capture->notes != NULL && capture->txn == NULL);
	follow_tables(&pass, affected);
	return pass.markers;
}

void
follow_commit(Capture *capture)
{
	MemoryContext old_context = MemoryContextSwitchTo(capture->transaction_context);
	DdlPass pass = {capture};

	capture_note(capture, InvalidOid);
	pass.invalidated = affected_invalidated_relations(capture);
	follow_tables(&pass, affected_by_commit(capture, pass.invalidated));
	send_markers(&pass);
	MemoryContextSwitchTo(old_context);
}

/* This works like a transaction that commits just before "start_lsn", at an odd lsn. */
void
follow_start(Capture *capture, Snapshot historic, XLogRecPtr start_lsn, EpochStart start)
{
	MemoryContext old_context = CurrentMemoryContext;
	DdlPass pass = {.capture = capture, .at_start = true, .start = start};

	StartTransactionCommand();
	MemoryContextSwitchTo(capture->transaction_context);
	SetupHistoricSnapshot(historic, NULL);
	InvalidateSystemCaches();

	capture->txn = NULL;
	capture->commit_lsn = start_lsn - 1;
	row_writer_begin(&capture->writer, capture->epoch, capture->commit_lsn, InvalidTransactionId,
					 GetCurrentTimestamp());
	follow_tables(&pass, affected_by_start(capture));
	send_markers(&pass);
	capture->writer.sink->end_transaction(capture->writer.sink);
	capture->commit_lsn = InvalidXLogRecPtr;

	TeardownHistoricSnapshot(false);
	AbortCurrentTransaction();
	MemoryContextSwitchTo(old_context);
	MemoryContextReset(capture->transaction_context);
}
