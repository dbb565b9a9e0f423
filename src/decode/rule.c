/*
 * rule.c
 *		Which of the user's rules covers a table, and what it says for that table.
 *
 * The rules are read like system catalogs, so while decoding they are seen as
 * they were at that point of the WAL.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/query.h"
#include "decode/rule.h"

/* A row of sfpipe.table_rule or sfpipe.schema_rule. */
typedef struct RuleRow
{
	HeapTuple tuple;
	TupleDesc desc;
} RuleRow;

void
rulebook_open(RuleBook *book, int64 pipeline_id, Oid owner)
{
	book->pipeline_id = pipeline_id;
	book->owner = owner;
	book->own_namespace = get_namespace_oid("sfpipe", true);
	book->table_rules = get_relname_relid("table_rule", book->own_namespace);
	book->schema_rules = get_relname_relid("schema_rule", book->own_namespace);
	book->signals = get_relname_relid("signal", book->own_namespace);
}

static bool
fetch_row(const RuleBook *book, Oid catalog, Oid target, RuleRow *row)
{
	Relation rel = table_open(catalog, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(book->pipeline_id));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(target));
	scan = systable_beginscan(rel, RelationGetReplicaIndex(rel), true, NULL, 2, keys);
	row->tuple = heap_copytuple(systable_getnext(scan));
	row->desc = row->tuple ? CreateTupleDescCopy(RelationGetDescr(rel)) : NULL;
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return row->tuple != NULL;
}

/* Null reads as 0. */
static Datum
field(const RuleRow *row, const char *name)
{
	bool isnull;
	Datum value = heap_getattr(row->tuple, SPI_fnumber(row->desc, name), row->desc, &isnull);

	return isnull ? (Datum) 0 : value;
}

static char *
text_field(const RuleRow *row, const char *name)
{
	Datum value = field(row, name);

	return value ? TextDatumGetCString(value) : NULL;
}

static void
read_common_fields(const RuleRow *row, Rule *rule)
{
	rule->version = DatumGetInt64(field(row, "version"));
	rule->insert_only = DatumGetBool(field(row, "insert_only"));
	rule->backfill = DatumGetBool(field(row, "backfill"));
}

static AttrNumber
require_column(Oid relid, char *name, Rule *rule)
{
	AttrNumber number = get_attnum(relid, name);

	if (number <= 0)
		rule->missing_column = name;
	return number;
}

/* Carries a rule over to another table, by the names of the columns. */
static void
rebind(const RuleRow *row, Oid relid, Rule *rule)
{
	ListCell *cell;

	foreach(cell, rule->column_names)
		require_column(relid, lfirst(cell), rule);

	if (rule->filter)
	{
		List *names = text_array_to_list(field(row, "filter_columns"));
		Node *filter = stringToNode(rule->filter);

		foreach(cell, pull_var_clause(filter, 0))
		{
			Var *var = lfirst(cell);

			var->varattno = require_column(relid, list_nth(names, var->varattno - 1), rule);
			var->varattnosyn = var->varattno; /* what the filter's text goes by */
		}
		rule->filter = nodeToString(filter);
	}
}

/* A listed column stays listed when renamed, and so is one that takes its name. */
void
rule_list_by_name(Rule *rule, Oid relid)
{
	ListCell *cell;

	foreach(cell, rule->column_names)
	{
		AttrNumber number = get_attnum(relid, lfirst(cell));

		if (number > 0)
			rule->columns = bms_add_member(rule->columns, number);
	}
}

static void
read_table_rule(const RuleRow *row, Oid relid, const Rule *previous, Rule *rule)
{
	read_common_fields(row, rule);
	rule->origin = DatumGetObjectId(field(row, "relation"));

	if (previous && previous->version == rule->version)
		rule_copy(previous, rule);
	else
	{
		rule->keep_history = DatumGetBool(field(row, "keep_history"));
		rule->excludes = DatumGetBool(field(row, "excludes"));
		rule->column_names = text_array_to_list(field(row, "column_names"));
		rule->filter = text_field(row, "filter_tree");
		if (rule->origin == relid)
		{
			ArrayType *numbers = DatumGetArrayTypeP(field(row, "column_numbers"));

			for (int i = 0; i < list_length(rule->column_names); i++)
				rule->columns = bms_add_member(rule->columns, ((int16 *) ARR_DATA_PTR(numbers))[i]);
			rule->mirror_name = text_field(row, "mirror_name");
		}
		else
			rebind(row, relid, rule);
	}

	rule_list_by_name(rule, relid);

	/* Not to be reused as "previous": the column may yet turn up. */
	if (rule->missing_column)
		rule->version = 0;
}

static bool
fetch_inherited_row(const RuleBook *book, Oid relid, RuleRow *row)
{
	Relation inherits = table_open(InheritsRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool found = false;

	check_stack_depth();
	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(inherits, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
	while (!found && (tuple = systable_getnext(scan)) != NULL)
	{
		Oid parent = ((Form_pg_inherits) GETSTRUCT(tuple))->inhparent;

		if (fetch_row(book, book->table_rules, parent, row))
			found = !DatumGetBool(field(row, "removed"));
		else
			found = fetch_inherited_row(book, parent, row);
	}
	systable_endscan(scan);
	table_close(inherits, AccessShareLock);
	return found;
}

static bool
is_part_of_removed(const RuleBook *book, Oid relid)
{
	ListCell *cell;
	RuleRow row;

	foreach(cell, get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL)
		if (fetch_row(book, book->table_rules, lfirst_oid(cell), &row) &&
			DatumGetBool(field(&row, "removed")))
			return true;
	return false;
}

bool
rule_find(const RuleBook *book, Oid relid, const Rule *previous, Oid claimant, Rule *rule)
{
	Oid namespace = get_rel_namespace(relid);
	Oid origin = previous && rule_follows_table(previous) ? previous->origin : claimant;
	RuleRow row;

	memset(rule, 0, sizeof(Rule));
	rule->excludes = true;
	if (relid < FirstNormalObjectId || namespace == book->own_namespace)
		return false;
	if (book->pipeline_id == 0)
		return true;

	if (fetch_row(book, book->table_rules, relid, &row))
	{
		if (DatumGetBool(field(&row, "removed")))
			return false;
		read_table_rule(&row, relid, previous, rule);
	}
	else if ((OidIsValid(origin) && fetch_row(book, book->table_rules, origin, &row)) ||
			 (!get_rel_relispartition(relid) && fetch_inherited_row(book, relid, &row)))
		read_table_rule(&row, relid, previous, rule);
	else if (fetch_row(book, book->schema_rules, namespace, &row) &&
			 !is_part_of_removed(book, relid))
		read_common_fields(&row, rule);
	else
		return false;

	/* A table that takes over the name takes over the mirror; a child has its own. */
	if ((previous == NULL || previous->version != rule->version) && OidIsValid(claimant) &&
		rule->origin == claimant)
		rule->mirror_name = text_field(&row, "mirror_name");
	return true;
}

void
rule_copy(const Rule *from, Rule *to)
{
	ListCell *cell;

	*to = *from;
	to->columns = bms_copy(from->columns);
	to->filter = from->filter ? pstrdup(from->filter) : NULL;
	to->mirror_name = from->mirror_name ? pstrdup(from->mirror_name) : NULL;
	to->missing_column = NULL;
	to->column_names = NIL;
	foreach(cell, from->column_names)
		to->column_names = lappend(to->column_names, pstrdup(lfirst(cell)));
}
