/*
 * route.c
 *		For each relation with decoded changes: the table that they are sent under.
 *
 * An ordinary transaction is routed by the set of captured tables alone. A transaction with DDL
 * may have changed a table before writing to it, so the catalogs are read again, and whatever
 * cannot be streamed is noted for a copy at commit.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/partition.h"
#include "storage/sinval.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/error_note.h"
#include "base/hash.h"
#include "capture/route.h"
#include "table/shape.h"

/* Invalidation callbacks cannot be unregistered, so they find their capture here. */
static Capture *current = NULL;
static Route *last_route = NULL;
static uint64 invalidations = 0;

/* A route may be in use when these callbacks run, so they only mark it as stale. */
static void
on_relation_invalidated(Datum arg, Oid relid)
{
	Route *route;

	invalidations++;
	if (current == NULL)
		return;
	if (!OidIsValid(relid))
		current->generation++;
	else if ((route = hash_search(current->routes, &relid, HASH_FIND, NULL)) != NULL)
		route->valid = false;
}

static void
on_catalog_invalidated(Datum arg, int cache, uint32 hash)
{
	invalidations++;
	if (current && cache == NAMESPACEOID)
		current->generation++;
}

static void
on_capture_freed(void *capture)
{
	if (current == capture)
	{
		current = NULL;
		last_route = NULL;
	}
}

/* A process caches routes for one capture at a time. */
static void
start_caching(Capture *capture)
{
	static bool registered = false;
	MemoryContextCallback *callback =
		MemoryContextAllocZero(capture->context, sizeof(MemoryContextCallback));

	if (!registered)
	{
		CacheRegisterRelcacheCallback(on_relation_invalidated, (Datum) 0);
		CacheRegisterSyscacheCallback(NAMESPACEOID, on_catalog_invalidated, (Datum) 0);
		CacheRegisterSyscacheCallback(TYPEOID, on_catalog_invalidated, (Datum) 0);
		CacheRegisterSyscacheCallback(ENUMOID, on_catalog_invalidated, (Datum) 0);
		registered = true;
	}
	capture->routes = hash_create_in(capture->context, "routes", sizeof(Oid), sizeof(Route));
	callback->func = on_capture_freed;
	callback->arg = capture;
	MemoryContextRegisterResetCallback(capture->context, callback);
	current = capture;
	last_route = NULL;
}

void
route_note_rule_signal(Capture *capture)
{
	capture->has_rule_signal = true;
	capture->generation++;
}

/* Whether this transaction adopted the table, and has sent nothing of it yet. */
static bool
is_just_adopted(const Capture *capture, const CapturedTable *table)
{
	return capture->has_rule_signal && table->state->shape == NULL &&
		   table->state->problem == NULL && table->announced == NULL;
}

void
route_adopt(Capture *capture, Oid relid)
{
	const RowStyle *style = &capture->writer.style;
	Rule rule;
	Oid root = capture_rule_root(capture, relid, &rule);
	CapturedTable *table = capture_find(capture, root);
	TableState *state;

	/* Settings made right after sfpipe_add_table() are part of the first rule, and need no copy. */
	if (!OidIsValid(root) || rule.backfill || (table && !is_just_adopted(capture, table)))
		return;

	state = table_describe(&capture->rules, style, root, &rule);
	if (state->problem && capture->rules.pipeline_id == 0)
	{
		rule.insert_only = true;
		state = table_describe(&capture->rules, style, root, &rule);
	}
	if (state->problem)
		return;

	/* The rule asks for no backfill, so earlier changes in this transaction need no copy. */
	for (int i = 0; capture->notes && i < state->nleaves; i++)
		capture_note(capture, state->leaves[i].relid)->missed = false;
	state->shape = NULL;
	capture_replace(capture, state);
}

/* The table that the relation belongs to at this point of a transaction with DDL. */
static CapturedTable *
find_present_owner(Capture *capture, Relation rel)
{
	Oid relid = RelationGetRelid(rel);
	CapturedTable *owner = capture_find(capture, relid);
	ListCell *cell;

	foreach(cell, rel->rd_rel->relispartition ? get_partition_ancestors(relid) : NIL)
	{
		CapturedTable *ancestor = capture_find(capture, lfirst_oid(cell));

		owner = ancestor ? ancestor : owner;
	}
	if (owner == NULL || table_find_leaf(owner->state, relid))
		return owner;

	/* An attached partition has rows to be copied; a newly created partition has none. */
	if (!capture_created_relation(capture, relid) || capture_note(capture, relid)->missed)
		return NULL;
	capture_note(capture, relid)->streamed_as = owner->relid;
	return owner;
}

/*
 * Whether the rules, as this transaction has changed them so far, hold back more of a column than
 * "state" does. The new rules take effect only at the commit. But a migration may add a column,
 * exclude it and fill it, so from here on the table's rows are left to the copy that the commit
 * begins.
 */
static bool
new_rule_holds_back_more(Capture *capture, const TableState *state)
{
	Rule rule;

	if (!capture->has_rule_signal ||
		capture_rule_root(capture, state->relid, &rule) != state->relid)
		return false;

	for (int n = -1; (n = bms_next_member(state->sent, n)) >= 0;)
		if (rule_excludes_column(&rule, n) ||
			(rule_hashes_column(&rule, n) && !rule_hashes_column(&state->rule, n)))
			return true;
	return false;
}

/*
 * Returns the table's current state, after sending an S row if the shape or name has changed.
 * Returns NULL if the table's rows cannot be sent.
 */
static const TableState *
refresh_shape(Capture *capture, CapturedTable *table, Oid leaf, uint64 seq)
{
	const TableState *announced = captured_as_announced(table);
	TableState *state;
	Rule rule;

	rule_copy(&table->state->rule, &rule);
	state = table_describe_leaf(&capture->rules, &capture->writer.style, table->state, &rule, leaf);
	if (state->problem || new_rule_holds_back_more(capture, state))
		return NULL;

	/* Request the copy here, because the transaction may undo this DDL before it commits. */
	if (shape_changed_values(announced, state))
		capture_note(capture, table->relid)->resync = true;

	if (capture_needs_shape(capture, table, state))
		capture_announce_early(capture, seq, table, state);
	return state;
}

static bool
is_skipped(Capture *capture, Oid relid)
{
	for (int i = 0; i < capture->nskipped; i++)
		if (capture->skipped[i].relid == relid &&
			capture->commit_lsn < capture->skipped[i].until_lsn)
			return true;
	return false;
}

/*
 * Finds the relation's table and makes its codec. If a transaction with DDL writes rows that have
 * no codec, they are noted for a copy.
 */
static void
build_route(Capture *capture, Route *route, Relation rel, uint64 seq)
{
	MemoryContext old_context = MemoryContextSwitchTo(capture->row_context);
	const TableState *state = NULL;
	CapturedTable *table;

	if (route->context)
		MemoryContextDelete(route->context);
	*route = (Route){.relid = route->relid, .depends_on_others = rel->rd_rel->relispartition};

	if (capture->rules.pipeline_id == 0 && !OidIsValid(rel->rd_rel->relrewrite))
		route_adopt(capture, route->relid);
	route->generation = capture->generation;
	route->invalidations = invalidations;

	table = capture->has_ddl ? find_present_owner(capture, rel)
							 : capture_find_by_leaf(capture, route->relid);
	if (table && !table->state->problem && !is_skipped(capture, table->relid))
		state = capture->has_ddl || table->state->shape == NULL
					? refresh_shape(capture, table, route->relid, seq)
					: table->state;

	if (state)
	{
		route->context = AllocSetContextCreate(capture->context, "route", ALLOCSET_SMALL_SIZES);
		MemoryContextSwitchTo(route->context);
		error_note_set_table(table->relid);
		route->codec = codec_create(state, &capture->writer.style, route->relid);
		error_note_set_table(InvalidOid);
		route->table = table;
		route->depends_on_others |= state->dependencies != NIL;
	}
	else if (capture->has_ddl)
	{
		Oid rewritten = rel->rd_rel->relrewrite;

		capture_note(capture, OidIsValid(rewritten) ? rewritten : route->relid)->missed = true;
	}
	route->valid = true;
	MemoryContextSwitchTo(old_context);
}

Route *
route_find(Capture *capture, Relation rel, uint64 seq)
{
	Oid relid = RelationGetRelid(rel);
	Route *route;

	if (unlikely(capture->routes == NULL))
		start_caching(capture);

	route = last_route;
	if (route == NULL || route->relid != relid)
	{
		bool found;

		route = hash_search(capture->routes, &relid, HASH_ENTER, &found);
		if (!found)
			*route = (Route){.relid = relid};
		last_route = route;
	}
	if (unlikely(!route->valid || route->generation != capture->generation ||
				 (route->depends_on_others && route->invalidations != invalidations)))
		build_route(capture, route, rel, seq);
	return route;
}

void
route_sweep(Capture *capture)
{
	last_route = NULL;
	for (uint32 i = 0; capture->routes && i < capture->txn->ninvalidations; i++)
	{
		SharedInvalidationMessage *message = &capture->txn->invalidations[i];
		Route *route;

		if (message->id != SHAREDINVALRELCACHE_ID)
			continue;
		route = hash_search(capture->routes, &message->rc.relId, HASH_FIND, NULL);
		if (route && route->context)
			MemoryContextDelete(route->context);
		hash_search(capture->routes, &message->rc.relId, HASH_REMOVE, NULL);
	}
}
