/*
 * window.c
 *		The statements that apply one window of the log to mirrors that have been altered for it.
 *
 * A table's markers cut its rows into segments, each of one shape and bound for
 * one table.  A window without markers has one segment for each table that changed.
 *
 * The statements for one mirror keep their order, and run beside those for other mirrors.  Only
 * the tables MOVES and KEYS are written for several mirrors, so all that uses them keeps its order.
 */
#include "postgres.h"

#include "compat.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "mirror/plan/deparse.h"
#include "mirror/plan/erasure.h"
#include "mirror/plan/fit.h"
#include "mirror/plan/history.h"
#include "mirror/plan/inserts.h"
#include "mirror/plan/mode.h"
#include "mirror/plan/script.h"
#include "mirror/plan/seed.h"
#include "mirror/plan/window.h"
#include "snowflake/name.h"

/* A mirror, and how far into the window its statements have been written. */
typedef struct Cursor
{
	Mirror *mirror;
	Position reached;
	uint32 epoch_opened; /* of the last reconciliation that has opened in this window, or 0 */
	bool has_new_hashes; /* a column has begun to be hashed in this window */
} Cursor;

typedef struct Planner
{
	const Target *target;
	const Survey *survey;
	const char *stamp;
	const Position *low;
	bool is_of_ended_epoch; /* the window was cut before the S rows of the latest epoch */
	bool needs_times;		/* a table with a history has rows or markers */
	NameMap *by_identity;	/* Cursors */
	NameMap *by_source;
	List *written;		   /* all statements, in order */
	List *writers;		   /* for each, the Mirror whose tables it writes, or NULL */
	List *insertions;	   /* Changes that are their mirror's first statement, and only add rows */
	MemoryContext scratch; /* writing a statement leaves many times its size behind */
	WindowPlan plan;
} Planner;

/* "mirror" is the one whose tables they write, or NULL. */
static void
append_statements(Planner *planner, Mirror *mirror, const List *statements)
{
	WindowPlan *plan = &planner->plan;
	ListCell *cell;

	foreach(cell, statements)
	{
		char *statement = pstrdup(lfirst(cell));

		planner->written = lappend(planner->written, statement);
		planner->writers = lappend(planner->writers, mirror);
		if (mirror == NULL)
			continue;
		name_map_set(plan->by_mirror, mirror->id,
					 lappend(name_map_get(plan->by_mirror, mirror->id), statement));
		mirror->known = KNOWN_NOTHING;
	}
}

/* A mirror that has failed follows the markers in its entry, but its tables stay as they are. */
static void
add_statements(Planner *planner, Mirror *mirror, const List *statements)
{
	if (mirror->failure == NULL)
	{
		append_statements(planner, mirror, statements);
		return;
	}
	mirror->known = KNOWN_NOTHING;
	if (statements != NIL && !mirror->failure->missed_rows)
		mirror->failure->missed_rows = mirror->is_dirty = true;
}

/*
 * Adds a statement that removes values which the user withholds.  Such statements run even for a
 * failed mirror, unless it is abandoned.
 */
static void
add_clearing(Planner *planner, Mirror *mirror, char *statement)
{
	if (!mirror_is_abandoned(mirror))
		append_statements(planner, mirror, list_make1(statement));
}

/* Returns Changes for statements about a whole table, which read none of the log. */
static Changes *
whole_table(const Planner *planner, const Mirror *mirror, const char *table)
{
	return changes_create(mirror, mirror->shape, table, deparse_log(planner->target), NULL,
						  (RowKinds){0}, planner->stamp);
}

/* Advances the cursor to "high" without applying the rows, except to record what erasure needs. */
static void
pass_segment(Planner *planner, Cursor *cursor, const Position *high)
{
	Mirror *mirror = cursor->mirror;
	const KeyEvents *events =
		name_map_get(planner->survey->key_events, mirror_applied_source(mirror));
	List *statements =
		events ? erasure_record(planner->target, mirror, events, &cursor->reached, high) : NIL;

	planner->needs_times |= statements != NIL && mirror->history != NULL;
	append_statements(planner, NULL, statements);
	cursor->reached = *high;
}

static Changes *
segment_changes(const Planner *planner, const Mirror *mirror, const SourceRows *rows,
				const Position *low, const Position *high)
{
	return changes_create(mirror, mirror->shape, mirror_receiving_table(planner->target, mirror),
						  deparse_log(planner->target), deparse_log_range(low, high), rows->kinds,
						  planner->stamp);
}

/* Notes a segment that a multi-table INSERT can apply.  Such an INSERT reads the whole window. */
static void
note_insertion(Planner *planner, const Mirror *mirror, const SourceRows *rows, const Position *low,
			   const Position *high)
{
	Changes *changes;

	if (mirror->failure || name_map_get(planner->plan.by_mirror, mirror->id) ||
		rows->kinds.removals || rows->kinds.pieces || position_cmp(&rows->first, low) <= 0 ||
		position_cmp(&rows->last, high) > 0)
		return;
	changes = segment_changes(planner, mirror, rows, low, high);
	changes->repeats_keys = !mirror->mode->only_inserts(changes);
	if (!changes->repeats_keys || (mirror->known == KNOWN_EMPTY && !unfit_column_find(mirror)))
		planner->insertions = lappend(planner->insertions, changes);
}

/*
 * With several channels, the last rows of an ended epoch can have gaps.  Returns whether some of
 * these rows take unchanged values from an earlier row, which may then be missing.  A change of key
 * counts even with one channel, since the epoch may have had more.
 */
static bool
may_follow_gap(const Planner *planner, const SourceRows *rows)
{
	return rows->kinds.moves > 0 || (rows->kinds.unchanged && planner->target->striped);
}

/* Applies the mirror's rows up to "high". */
static void
apply_segment(Planner *planner, Cursor *cursor, const Position *high)
{
	Mirror *mirror = cursor->mirror;
	const SourceRows *rows =
		name_map_get(planner->survey->by_source, mirror_applied_source(mirror));
	Position low = cursor->reached;
	MemoryContext plan_context;
	Changes *changes;
	List *statements;

	pass_segment(planner, cursor, high);
	if (rows == NULL || position_cmp(&rows->first, high) > 0 ||
		position_cmp(&rows->last, &low) <= 0)
		return;

	CHECK_FOR_INTERRUPTS();
	if (planner->is_of_ended_epoch && may_follow_gap(planner, rows))
		mirror->skipped_rows = mirror->is_dirty = true;
	note_insertion(planner, mirror, rows, &low, high);
	plan_context = MemoryContextSwitchTo(planner->scratch);
	changes = segment_changes(planner, mirror, rows, &low, high);
	changes_set_bounds(changes, rows->key_ranges);
	changes->moves_table = private_object(planner->target, "MOVES");
	statements = mirror->mode->apply(changes);
	if (mirror->history)
	{
		planner->needs_times |= mirror->shape->history;
		statements =
			list_concat(statements, history_follow_rows(planner->target, mirror, rows, &low, high));
	}
	MemoryContextSwitchTo(plan_context);
	add_statements(planner, mirror, statements);
	MemoryContextReset(planner->scratch);
}

static void
make_keys_unique(Planner *planner, Mirror *mirror)
{
	if (mirror->mode->make_keys_unique && mirror->known != KNOWN_EMPTY)
		add_statements(planner, mirror,
					   mirror->mode->make_keys_unique(whole_table(
						   planner, mirror, mirror_receiving_table(planner->target, mirror))));
}

/* Whether rows with distinct keys under "before" also have distinct keys under "after". */
static bool
keys_stay_distinct(const Shape *before, const Shape *after)
{
	ListCell *cell;

	foreach(cell, before->columns)
	{
		const ShapeColumn *was = lfirst(cell);
		const ShapeColumn *column = shape_find_column(after, was->number);

		if (was->is_key && (column == NULL || !column->is_key))
			return false;
	}
	return before->has_key;
}

static void
apply_shape(Planner *planner, Cursor *cursor, const Marker *marker)
{
	Mirror *mirror = cursor->mirror;
	const Shape *former = mirror->shape;

	if (marker->end == CAPTURE_FAILED || marker->end == CAPTURE_REMOVED)
	{
		mirror->left_behind = marker->end;
		return;
	}

	name_map_set(planner->by_source, mirror_applied_source(mirror), NULL);
	mirror->left_behind = CAPTURE_GOES_ON;
	erasure_note_shape(mirror, marker->shape, marker);
	mirror->shape = marker->shape;
	name_map_set(planner->by_source, mirror_applied_source(mirror), cursor);

	if (marker->end == CAPTURE_DROPPED)
		mirror->state = MIRROR_DROPPED;
	else if (mirror->state == MIRROR_DROPPED)
		mirror->state = MIRROR_CURRENT;

	if (mirror->shape && (former ? !keys_stay_distinct(former, mirror->shape) : mirror->filled))
		make_keys_unique(planner, mirror);
}

static char *
deparse_emptying(const char *table)
{
	return psprintf("DELETE FROM %s", table);
}

/* Sets some of its MirrorColumns to NULL in one of a mirror's tables. */
static void
clear_columns(Planner *planner, Mirror *mirror, const char *table, const List *columns,
			  const char *stamp_column)
{
	List *names = NIL;
	List *assignments = NIL;
	List *conditions = NIL;
	ListCell *cell;

	if (columns == NIL)
		return;
	foreach(cell, columns)
	{
		char *name = sf_quote_name(((MirrorColumn *) lfirst(cell))->name);

		assignments = lappend(assignments, psprintf("%s = NULL", name));
		conditions = lappend(conditions, psprintf("%s IS NOT NULL", name));
		names = lappend(names, ((MirrorColumn *) lfirst(cell))->name);
	}
	if (unfit_column_find(mirror))
	{
		assignments = lappend(assignments, deparse_unfit_removal(names));
		conditions = lappend(conditions, UNFIT " IS NOT NULL");
	}
	if (stamp_column)
		assignments = lappend(assignments, psprintf("%s = %s", stamp_column, planner->stamp));
	add_clearing(planner, mirror,
				 psprintf("UPDATE %s SET %s WHERE %s", table, join_strings(assignments, ", "),
						  join_strings(conditions, " OR ")));
}

/*
 * A copy leaves no values in the columns that the S rows no longer have, neither in the rows that
 * readers see meanwhile nor in deleted ones.  Release 0.1.0 did not say which were withheld.
 */
static void
clear_dropped_columns(Planner *planner, Mirror *mirror, bool keeps_side)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, mirror->columns)
	{
		MirrorColumn *column = lfirst(cell);

		if (column->dropped && !shape_find_column(mirror->shape, column->number))
			columns = lappend(columns, column);
	}
	clear_columns(planner, mirror, mirror_table(planner->target, mirror), columns,
				  metadata_stamp_column(mirror));
	if (keeps_side)
		clear_columns(planner, mirror, private_table(planner->target, mirror->side), columns, NULL);
}

/*
 * What the user now excludes or hashes must go from the past as well.  A column with a negative
 * number was missing when an epoch began, and may be any of those.
 */
static void
clear_withheld_columns(Planner *planner, Cursor *cursor, const Marker *marker)
{
	const Target *target = planner->target;
	Mirror *mirror = cursor->mirror;
	List *columns = NIL;
	bool clears_key = false;
	ListCell *cell;

	foreach(cell, marker->shape ? mirror->columns : NIL)
	{
		MirrorColumn *column = lfirst(cell);
		const ShapeColumn *logged = shape_find_column(marker->shape, column->number);

		if (logged ? logged->hashed && !column->holds_hashes
				   : list_member_int(marker->withheld, column->number) ||
						 (column->number < 0 && marker->withheld != NIL))
		{
			columns = lappend(columns, column);
			clears_key |= logged && logged->is_key;
			cursor->has_new_hashes |= logged != NULL;
		}
		if (logged)
			column->holds_hashes = logged->hashed;
	}

	/* The moves that erasure keeps hold the values of the key, or of a former one. */
	if (columns != NIL && erasure_needs_moves(mirror))
		append_statements(
			planner, NULL,
			list_make1(deparse_forget_moves(target, mirror, clears_key ? NULL : marker->shape)));

	/* Rows without their key would stay for ever as deleted ones. */
	if (clears_key && mirror->mode->flag_column)
	{
		add_clearing(planner, mirror, deparse_emptying(mirror_table(target, mirror)));
		if (mirror->state == MIRROR_RESYNCING)
			add_clearing(planner, mirror, deparse_emptying(private_table(target, mirror->side)));
	}
	clear_columns(planner, mirror, mirror_table(target, mirror), columns,
				  metadata_stamp_column(mirror));
	if (mirror->state == MIRROR_RESYNCING)
		clear_columns(planner, mirror, private_table(target, mirror->side), columns, NULL);
	if (mirror->history)
		clear_columns(planner, mirror, mirror_history_table(target, mirror), columns, NULL);
}

static bool
opens_resync(const Mirror *mirror, const Marker *marker)
{
	return marker_truncates_table(marker) && marker->opens_copy && mirror->side != NULL;
}

static void
apply_truncation(Planner *planner, Mirror *mirror, const Marker *marker)
{
	/*
	 * When a resync starts over, only the side table has the last values of the rows that were
	 * deleted meanwhile.  Erasure relies on a kept row being the last that had its key.
	 */
	bool keeps_side =
		mirror->state == MIRROR_RESYNCING && mirror->mode->flag_column && mirror->shape->has_key;

	if (opens_resync(mirror, marker) && !keeps_side)
	{
		mirror->state = MIRROR_RESYNCING;
		add_statements(
			planner, mirror,
			list_make1(deparse_emptying(mirror_receiving_table(planner->target, mirror))));
	}
	else
	{
		const char *condition =
			OidIsValid(marker->part) ? psprintf("_SFPIPE_PART = %u", marker->part) : "TRUE";

		if (mirror->known != KNOWN_EMPTY)
			add_statements(
				planner, mirror,
				mirror->mode->truncate(
					whole_table(planner, mirror, mirror_receiving_table(planner->target, mirror)),
					condition, deparse_time(marker->time)));
		if (marker->opens_copy && mirror->state == MIRROR_CURRENT)
			mirror->state = MIRROR_BACKFILLING;

		/* Rows that were out of date may share a key that the source has been given since. */
		if (marker_truncates_table(marker) && marker->opens_copy)
			make_keys_unique(planner, mirror);
	}
	if (marker_truncates_table(marker) && marker->opens_copy)
	{
		clear_dropped_columns(planner, mirror, keeps_side);
		mirror->reconciling = NULL;
	}
	if (marker_truncates_table(marker))
		mirror->partial = mirror->skipped_rows = false;
}

static bool
has_hashed_column(const Shape *shape)
{
	ListCell *cell;

	foreach(cell, shape->columns)
		if (((ShapeColumn *) lfirst(cell))->hashed)
			return true;
	return false;
}

/*
 * The mirror skips the rows of an earlier epoch, whose last transaction may be incomplete.  Apply
 * them to the table being compared anyway, so that the differences also hold for a reader who
 * replays the log.
 *
 * Returns false if the result might differ from that reader's.  The rows are found by their table's
 * name and read by its new shape, which is wrong after DDL.  The opening of an earlier resync does
 * no harm, since it keeps the table's name and rows.  A gap in the last rows can also hide an S
 * row.  Finally, the rows may have plain values of a column that is hashed now.
 */
static bool
apply_former_epochs(Planner *planner, const Cursor *cursor, const Marker *marker)
{
	const SourceRows *rows = name_map_get(planner->survey->by_source, marker->source);
	Mirror *mirror = cursor->mirror;
	Position high = {marker->position.epoch};
	Changes *changes;
	ListCell *cell;

	foreach(cell, planner->survey->markers)
	{
		const Marker *former = lfirst(cell);

		if (former->position.epoch >= high.epoch)
			break;
		if (former->op != 'C' && strcmp(former->source, marker->source) == 0 &&
			(!former->reconciles || former->position.epoch == planner->low->epoch ||
			 has_hashed_column(mirror->shape)))
			return false;
	}
	if (rows == NULL || rows->first.epoch >= high.epoch)
		return true;
	if (mirror->changed_unseen || cursor->has_new_hashes || may_follow_gap(planner, rows))
		return false;
	changes = segment_changes(planner, mirror, rows, planner->low, &high);
	changes->moves_table = private_object(planner->target, "MOVES");
	add_statements(planner, mirror, mirror->mode->apply(changes));
	return true;
}

/*
 * Opens a copy that starts from the existing rows.  For a complete mirror, it uses the side table.
 */
static void
open_reconciliation(Planner *planner, Cursor *cursor, const Marker *marker)
{
	Mirror *mirror = cursor->mirror;
	Changes *changes = whole_table(planner, mirror, mirror_table(planner->target, mirror));

	clear_dropped_columns(planner, mirror, mirror->state == MIRROR_RESYNCING);
	if (mirror->side && mirror->state != MIRROR_RESYNCING)
	{
		mirror->state = MIRROR_RESYNCING;
		add_statements(
			planner, mirror,
			deparse_side_filling(changes, mirror_receiving_table(planner->target, mirror)));
		if (mirror->failure == NULL && mirror->mode->flag_column == NULL)
			mirror->known = KNOWN_SAME_AS_SIDE;
	}
	else if (mirror->state == MIRROR_CURRENT)
		mirror->state = MIRROR_BACKFILLING;

	if (cursor->epoch_opened != marker->position.epoch &&
		!apply_former_epochs(planner, cursor, marker))
		mirror->skipped_rows = true;
	cursor->epoch_opened = marker->position.epoch;

	/*
	 * Without an identifier, the stream worker finds nothing to compare with, and sends every row.
	 * That must hold until its T row, as DDL can open another reconciliation before then.
	 */
	mirror->reconciling = NULL;
	if (mirror->skipped_rows)
		return;
	if (mirror->seed && mirror->state == MIRROR_BACKFILLING)
	{
		add_statements(planner, mirror,
					   list_make1(deparse_seeding(changes, deparse_time(marker->time))));
		make_keys_unique(planner, mirror);
	}
	mirror->reconciling =
		psprintf(UINT64_FORMAT, hash_bytes_extended((const unsigned char *) planner->stamp,
													(int) strlen(planner->stamp), 0));
}

static void
apply_end_of_copy(Planner *planner, Mirror *mirror, const Marker *marker)
{
	/* The side table is emptied in any case, so that it keeps no rows if its DROP is lost. */
	if (mirror->state == MIRROR_RESYNCING && mirror->known == KNOWN_SAME_AS_SIDE)
		add_statements(
			planner, mirror,
			list_make1(deparse_emptying(mirror_receiving_table(planner->target, mirror))));
	else if (mirror->state == MIRROR_RESYNCING)
	{
		Changes *changes = whole_table(planner, mirror, mirror_table(planner->target, mirror));

		add_statements(planner, mirror,
					   mirror->mode->finish_resync(changes,
												   mirror_receiving_table(planner->target, mirror),
												   deparse_time(marker->time)));
	}
	mirror->state = MIRROR_CURRENT;

	/*
	 * A mirror rebuilt from the log gets differences that were computed against another mirror, and
	 * so stays partial.
	 */
	if (mirror->reconciling && marker->compared &&
		strcmp(marker->compared, mirror->reconciling) == 0)
		mirror->partial = false;
	mirror->reconciling = NULL;
}

/*
 * Once another table's S row takes the source's name, rows under that name are no longer this
 * mirror's.
 */
static void
give_up_source(Planner *planner, Cursor *cursor, const Marker *marker)
{
	Shape *nameless = palloc(sizeof(Shape));

	apply_segment(planner, cursor, &marker->position);
	*nameless = *cursor->mirror->shape;
	nameless->source = NULL;
	erasure_note_shape(cursor->mirror, nameless, marker);
	cursor->mirror->shape = nameless;
	cursor->mirror->is_dirty = true;
	name_map_set(planner->by_source, marker->source, NULL);
}

/* Whether a copy of the table opens later in the transaction of the marker at "index". */
static bool
copy_follows(const List *markers, int index)
{
	const Marker *marker = list_nth(markers, index);
	ListCell *cell;

	for_each_from(cell, markers, index + 1)
	{
		const Marker *next = lfirst(cell);

		if (next->position.epoch != marker->position.epoch ||
			next->position.lsn != marker->position.lsn)
			break;
		if (marker_truncates_table(next) && next->opens_copy &&
			strcmp(next->source, marker->source) == 0)
			return true;
	}
	return false;
}

static void
apply_marker(Planner *planner, int index)
{
	const Marker *marker = list_nth(planner->survey->markers, index);
	Cursor *holder = name_map_get(planner->by_source, marker->source);
	Cursor *cursor = holder;
	Mirror *mirror;
	bool was_complete;

	if (marker->op == 'S')
		cursor = name_map_get(planner->by_identity,
							  table_identity(marker->position.epoch, marker->table_id));
	if (cursor == NULL)
		return;
	if (holder && holder != cursor && marker->end == CAPTURE_GOES_ON)
		give_up_source(planner, holder, marker);

	/* Rows that are about to be deleted need not be applied. */
	mirror = cursor->mirror;
	if (marker_truncates_table(marker) && !opens_resync(mirror, marker) &&
		mirror->mode->flag_column == NULL && !mirror->history_is_open)
		pass_segment(planner, cursor, &marker->position);
	else
		apply_segment(planner, cursor, &marker->position);

	if (marker_truncates_table(marker) && marker->opens_copy && mirror->failure &&
		!mirror->failure->abandoned &&
		position_cmp(&marker->position, &mirror->failure->position) > 0)
		mirror->failure = NULL;

	was_complete = mirror->state == MIRROR_CURRENT;
	if (marker->op == 'S')
	{
		/* The capture of a table begins here, and only a copy brings the rows that it has. */
		if (marker->shape && (mirror->shape == NULL || mirror->left_behind != CAPTURE_GOES_ON))
			mirror->partial = marker->reconciles || !copy_follows(planner->survey->markers, index);
		apply_shape(planner, cursor, marker);
		clear_withheld_columns(planner, cursor, marker);
	}
	else if (marker->reconciles)
		open_reconciliation(planner, cursor, marker);
	else if (marker->op == 'T')
		apply_truncation(planner, mirror, marker);
	else
		apply_end_of_copy(planner, mirror, marker);
	if (marker->opens_copy)
		mirror->seed = NULL;
	mirror->is_dirty = true;

	if (mirror->history)
	{
		planner->needs_times = true;
		add_statements(planner, mirror,
					   history_follow_marker(planner->target, mirror, marker, was_complete,
											 copy_follows(planner->survey->markers, index)));
	}
}

/* Records what the window's end means for a mirror, whose live view has been replaced by now. */
static void
finish_mirror(Planner *planner, Mirror *mirror, uint32 epoch)
{
	mirror->is_dirty |= mirror->stale_view;
	mirror->stale_view = false;

	if (mirror->side && mirror->state != MIRROR_RESYNCING)
	{
		planner->plan.cleanup =
			lappend(planner->plan.cleanup, psprintf("DROP TABLE IF EXISTS %s",
													private_table(planner->target, mirror->side)));
		mirror->side = NULL;
		mirror->is_dirty = true;
	}
	if (mirror->state == MIRROR_CURRENT && !mirror->filled)
		mirror->filled = mirror->is_dirty = true;

	/* An epoch opens with an S row for each of its tables, and this one had none. */
	if (mirror->epoch < epoch && mirror->state != MIRROR_DROPPED &&
		mirror->left_behind == CAPTURE_GOES_ON)
	{
		mirror->left_behind = CAPTURE_REMOVED;
		mirror->is_dirty = true;
	}
}

/* A script of all that has been written.  "range" is the window's. */
static List *
arrange_statements(const Planner *planner, const List *mirrors, const char *range)
{
	const char *moves = private_object(planner->target, "MOVES");
	NameMap *own_lanes = name_map_create();
	List *insertions = NIL;
	List *common_lane = NIL;
	List *lanes = NIL;
	ListCell *cell;
	ListCell *other;

	foreach(cell, mirrors)
	{
		const char *id = ((Mirror *) lfirst(cell))->id;
		List *lane = list_copy(name_map_get(planner->plan.by_mirror, id));
		bool uses_moves = false;

		foreach(other, lane)
			uses_moves |= strstr(lfirst(other), moves) != NULL;
		if (lane == NIL || uses_moves)
			continue;
		name_map_set(own_lanes, id, lane);
		lanes = lappend(lanes, lane);
	}
	forboth(cell, planner->written, other, planner->writers)
		if (lfirst(other) == NULL || !name_map_get(own_lanes, ((Mirror *) lfirst(other))->id))
			common_lane = lappend(common_lane, lfirst(cell));

	foreach(cell, planner->insertions)
		if (name_map_get(own_lanes, ((Changes *) lfirst(cell))->mirror->id))
			insertions = lappend(insertions, lfirst(cell));
	if (list_length(insertions) > 1)
	{
		foreach(cell, insertions)
			linitial((List *) name_map_get(own_lanes, ((Changes *) lfirst(cell))->mirror->id)) =
				NULL;
		foreach(cell, deparse_shared_inserts(planner->target, insertions, range))
			lanes = lappend(lanes, list_make1(lfirst(cell)));
	}
	return side_by_side(lappend(lanes, common_lane));
}

WindowPlan
plan_window(const Target *target, const List *mirrors, const Survey *survey, const Position *low,
			const Position *high, uint32 latest_epoch, const char *stamp, bool ends_early)
{
	Planner planner = {target, survey, stamp, low, high->epoch < latest_epoch};
	Cursor *cursors = palloc(sizeof(Cursor) * list_length(mirrors));
	ListCell *cell;

	planner.by_identity = name_map_create();
	planner.by_source = name_map_create();
	planner.plan.by_mirror = name_map_create();
	planner.scratch =
		AllocSetContextCreate(CurrentMemoryContext, "mirror statement", ALLOCSET_DEFAULT_SIZES);
	foreach(cell, mirrors)
	{
		Mirror *mirror = lfirst(cell);
		Cursor *cursor = &cursors[foreach_current_index(cell)];

		*cursor = (Cursor){mirror, *low};
		name_map_set(planner.by_identity, table_identity(mirror->epoch, mirror->table_id), cursor);
		name_map_set(planner.by_source, mirror_applied_source(mirror), cursor);
	}

	foreach(cell, survey->markers)
		apply_marker(&planner, foreach_current_index(cell));
	for (int i = 0; i < list_length(mirrors); i++)
	{
		apply_segment(&planner, &cursors[i], high);
		if (!ends_early)
			finish_mirror(&planner, cursors[i].mirror, high->epoch);
	}
	planner.plan.script = arrange_statements(&planner, mirrors, deparse_log_range(low, high));
	planner.plan.statements = planner.written;
	if (planner.needs_times)
	{
		planner.plan.script = with_transaction_times(target, planner.plan.script, low, high);
		planner.plan.statements = with_transaction_times(target, planner.written, low, high);
	}
	MemoryContextDelete(planner.scratch);
	return planner.plan;
}
