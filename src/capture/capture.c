/*
 * capture.c
 *		The set of captured tables, as of the transaction being decoded.
 *
 * The set changes only at commit records, so a transaction is captured whole or
 * not at all, whenever it began.  It is stored as of the point that a replay
 * starts from, which makes every replay send the same rows.
 */
#include "postgres.h"

#include "compat.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "nodes/value.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/hash.h"
#include "base/utf8.h"
#include "capture/capture.h"
#include "table/relinfo.h"
#include "table/shape.h"

typedef struct LeafOwner
{
	Oid leaf;
	Oid table;
} LeafOwner;

typedef struct NameHolder
{
	char name[QUALIFIED_NAME_SIZE];
	Oid table;
} NameHolder;

/* The rules' recall callback. It answers from memory, which is ahead of the stored set. */
static Recollection
recall(const RuleCatalog *rules, Oid relid, const char *name)
{
	Capture *capture = rules->recall_arg;
	CapturedTable *table = capture_find(capture, relid);
	NameBinding *binding = hash_search(capture->bound_names, name, HASH_FIND, NULL);

	return (Recollection){table ? &table->state->rule : NULL,
						  binding ? binding->origin : InvalidOid};
}

static HTAB *
create_name_table(MemoryContext context, const char *what, Size entry_size)
{
	HASHCTL control = {.keysize = QUALIFIED_NAME_SIZE, .entrysize = entry_size, .hcxt = context};

	return hash_create(what, 16, &control, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
}

Capture *
capture_create(const RuleCatalog *rules, const RowStyle *style, RowSink *sink)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "capture", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old_context = MemoryContextSwitchTo(context);
	Capture *capture = palloc0(sizeof(Capture));

	capture->context = context;
	capture->rules = *rules;
	capture->rules.recall = recall;
	capture->rules.recall_arg = capture;
	capture->epoch = 1;
	row_writer_init(&capture->writer, style, sink);
	capture->tables = hash_create_in(context, "tables", sizeof(Oid), sizeof(CapturedTable));
	capture->leaves = hash_create_in(context, "leaves", sizeof(Oid), sizeof(LeafOwner));
	capture->bound_names = create_name_table(context, "bound names", sizeof(NameBinding));
	capture->transaction_context =
		AllocSetContextCreate(context, "capture transaction", ALLOCSET_DEFAULT_SIZES);
	capture->row_context = AllocSetContextCreate(context, "capture row", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(old_context);
	return capture;
}

CapturedTable *
capture_find(Capture *capture, Oid relid)
{
	return hash_search(capture->tables, &relid, HASH_FIND, NULL);
}

CapturedTable *
capture_find_by_leaf(Capture *capture, Oid leaf)
{
	LeafOwner *owner = hash_search(capture->leaves, &leaf, HASH_FIND, NULL);

	return owner ? capture_find(capture, owner->table) : NULL;
}

/* From now on, a table that takes this name comes under the rule of "origin". */
void
capture_bind_name(Capture *capture, const char *name, Oid origin)
{
	((NameBinding *) hash_search(capture->bound_names, name, HASH_ENTER, NULL))->origin = origin;
}

/* Maps the leaves of "after" to the table, and unmaps the leaves that only "before" has. */
static void
move_leaves(Capture *capture, Oid table, const TableState *before, const TableState *after)
{
	int nbefore = before ? before->nleaves : 0;
	int nafter = after ? after->nleaves : 0;

	for (int i = 0, j = 0; i < nbefore || j < nafter;)
	{
		LeafOwner *owner;

		if (j == nafter || (i < nbefore && before->leaves[i].relid < after->leaves[j].relid))
		{
			/* Another table may have taken the leaf, earlier in the same commit. */
			owner = hash_search(capture->leaves, &before->leaves[i++].relid, HASH_FIND, NULL);
			if (owner && owner->table == table)
				hash_search(capture->leaves, &owner->leaf, HASH_REMOVE, NULL);
		}
		else if (i == nbefore || after->leaves[j].relid < before->leaves[i].relid)
		{
			owner = hash_search(capture->leaves, &after->leaves[j++].relid, HASH_ENTER, NULL);
			owner->table = table;
		}
		else
			i++, j++;
	}
	capture->generation++;
}

/* Makes a copy of "state" the table's state, in memory only. */
CapturedTable *
capture_install(Capture *capture, const TableState *state)
{
	TableState *kept = table_state_keep(state, capture->context);
	bool found;
	CapturedTable *table = hash_search(capture->tables, &kept->relid, HASH_ENTER, &found);

	if (!found)
		*table = (CapturedTable){.relid = kept->relid};
	move_leaves(capture, kept->relid, table->state, kept);
	table_state_release(table->state);
	table->state = kept;
	if (rule_follows_table(&kept->rule))
		capture_bind_name(capture, kept->name, kept->rule.origin);
	return table;
}

/* Remembers a change of the set until a checkpoint passes its commit. */
static void
queue_change(Capture *capture, Oid relid, TableState *state, const char *unbound_name)
{
	MemoryContext old_context;
	StateChange *change;

	if (capture->rules.pipeline_id == 0)
		return;

	old_context = MemoryContextSwitchTo(capture->context);
	change = palloc(sizeof(StateChange));
	*change = (StateChange){capture->commit_lsn, relid, state,
							unbound_name ? pstrdup(unbound_name) : NULL};
	if (state)
		state->refcount++;
	capture->unstored = lappend(capture->unstored, change);
	MemoryContextSwitchTo(old_context);
}

/* Makes "state" the table's state from this commit on. */
void
capture_replace(Capture *capture, const TableState *state)
{
	CapturedTable *table = capture_install(capture, state);

	queue_change(capture, table->relid, table->state, NULL);
}

/* Takes the table out of the set, from this commit on. */
void
capture_release(Capture *capture, CapturedTable *table, bool unbind_name)
{
	Oid relid = table->relid;

	queue_change(capture, relid, NULL, unbind_name ? table->state->name : NULL);
	if (unbind_name)
	{
		MemoryContext old_context = MemoryContextSwitchTo(capture->context);

		hash_search(capture->bound_names, table->state->name, HASH_REMOVE, NULL);
		capture->removed =
			list_append_unique(capture->removed, makeString(pstrdup(table->state->name)));
		MemoryContextSwitchTo(old_context);
	}
	move_leaves(capture, relid, table->state, NULL);
	table_state_release(table->state);
	hash_search(capture->tables, &relid, HASH_REMOVE, NULL);
}

/* Finds or adds the relation's note.  Any note makes the commit look for what changed. */
RelationNote *
capture_note(Capture *capture, Oid relid)
{
	RelationNote *note;
	bool found;

	if (capture->notes == NULL)
		capture->notes = hash_create_in(capture->transaction_context, "notes", sizeof(Oid),
										sizeof(RelationNote));
	note = hash_search(capture->notes, &relid, HASH_ENTER, &found);
	if (!found)
		*note = (RelationNote){.relid = relid};
	return note;
}

/* A signal from sfpipe_verify().  The payload is what sfpipe_pack_key() returned. */
static void
resend_key(Capture *capture, Oid table, Oid leaf, bytea *payload)
{
	const char *order = VARDATA(payload);
	Size offset = strlen(order) + 1;
	Size size = VARSIZE(payload) - VARHDRSZ - offset;

	if (capture_find_by_leaf(capture, leaf) == capture_find(capture, table))
		pending_add_key(capture->pending, table, leaf, capture->commit_lsn, RANGE_REPAIR, order,
						memcpy(palloc(size), order + offset, size));
}

void
capture_take_signal(Capture *capture, SignalKind kind, Oid relid, Oid part, bytea *key)
{
	switch (kind)
	{
		case SIGNAL_TABLE_RULE:
			capture_note(capture, relid)->rule_changed = true;
			break;
		case SIGNAL_SCHEMA_RULE:
			capture_note(capture, relid);
			capture->rules_changed = true;
			break;
		case SIGNAL_RESYNC:
		case SIGNAL_COPY_ALL:
			capture_note(capture, relid)->resync = true;
			capture_note(capture, relid)->copy_all |= kind == SIGNAL_COPY_ALL;
			capture->resync_all |= !OidIsValid(relid);
			break;
		case SIGNAL_ANNOUNCE:
			capture_note(capture, relid);
			capture->announce_all = true;
			break;
		case SIGNAL_RESEND_KEY:
			resend_key(capture, relid, part, key);
			break;
		case SIGNAL_ERASE:
		case SIGNAL_PULL:
			break;
	}
}

void
capture_forget_notes(Capture *capture)
{
	capture->notes = capture->name_holders = NULL;
	capture->has_rule_signal = capture->rules_changed = false;
	capture->resync_all = capture->announce_all = false;
	MemoryContextReset(capture->transaction_context);
}

Oid
capture_rule_root(Capture *capture, Oid relid, Rule *rule)
{
	Oid root = rule_find_root(&capture->rules, relid, rule);
	CapturedTable *table = capture->rules.pipeline_id == 0 ? capture_find(capture, root) : NULL;

	/* Outside a pipeline, keep the insert_only that was chosen when the table was first seen. */
	if (table)
		rule->insert_only = table->state->rule.insert_only;
	return root;
}

/* No DDL rewrites the catalog row of a system column, so its xmin is the creator's. */
bool
capture_created_relation(Capture *capture, Oid relid)
{
	HeapTuple tuple = SearchSysCache2(ATTNUM, ObjectIdGetDatum(relid),
									  Int16GetDatum(MinCommandIdAttributeNumber));
	TransactionId creator;
	dlist_iter iter;

	if (tuple == NULL)
		return false;
	creator = HeapTupleHeaderGetXmin(tuple->t_data);
	ReleaseSysCache(tuple);
	if (capture->txn == NULL)
		return false;

	dlist_foreach(iter, &capture->txn->subtxns)
	{
		if (dlist_container(ReorderBufferTXN, node, iter.cur)->xid == creator)
			return true;
	}
	return capture->txn->xid == creator;
}

const char *
capture_new_shape(Capture *capture, const CapturedTable *table, const TableState *state)
{
	const TableState *announced = table ? captured_as_announced(table) : NULL;
	const char *shape = state->shape;

	if (announced && announced->shape && state->last_column > announced->last_column)
		shape = shape_render(state, &capture->writer.style, table->state, announced->last_column);
	shape = shape_with_withheld(state, shape);
	if (capture->rules.pipeline_id == 0)
		return shape;

	/* The id lets a pipeline with mirrors detect that another pipeline writes to its log. */
	return shape_with_member(shape, "pipeline_id",
							 psprintf(INT64_FORMAT, capture->rules.pipeline_id));
}

void
capture_announce(Capture *capture, uint64 seq, const char *name, const char *shape)
{
	marker_write(&capture->writer, seq, 'S', name, InvalidOid, utf8_from_server(shape));
}

void
capture_announce_early(Capture *capture, uint64 seq, CapturedTable *table, const TableState *state)
{
	NameHolder *holder;

	capture_announce(capture, seq, state->name, capture_new_shape(capture, table, state));
	table->announced = table_state_keep(state, capture->transaction_context);
	capture_note(capture, table->relid);

	if (capture->name_holders == NULL)
		capture->name_holders =
			create_name_table(capture->transaction_context, "name holders", sizeof(NameHolder));
	holder = hash_search(capture->name_holders, state->name, HASH_ENTER, NULL);
	holder->table = table->relid;
}

bool
capture_has_lost_name(Capture *capture, const CapturedTable *table)
{
	const TableState *announced = captured_as_announced(table);
	const NameHolder *holder;

	if (capture->name_holders == NULL || announced->shape == NULL)
		return false;
	holder = hash_search(capture->name_holders, announced->name, HASH_FIND, NULL);
	return holder && holder->table != table->relid;
}

bool
capture_needs_shape(Capture *capture, const CapturedTable *table, const TableState *state)
{
	const TableState *announced = captured_as_announced(table);

	return announced->shape == NULL || strcmp(announced->shape, state->shape) != 0 ||
		   strcmp(announced->name, state->name) != 0 || capture_has_lost_name(capture, table);
}
