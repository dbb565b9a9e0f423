/*
 * query.c
 *		Running SQL on the extension's own tables.
 *
 * The library works only with a catalog of its own version.  A worker's transaction locks the
 * extension before any of its tables, so that version holds until the transaction ends.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "commands/extension.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/hash.h"
#include "store/query.h"

typedef struct PreparedSql
{
	const char *sql; /* the hash key is the address */
	SPIPlanPtr plan;
} PreparedSql;

static MemoryContext context_before_begin;

/*
 * DROP EXTENSION and update scripts lock our tables in their own order.  They lock
 * the extension first, so a worker that does the same cannot deadlock with them.
 */
static void
catalog_lock(LOCKMODE mode)
{
	Oid extension = get_extension_oid("snowflake_pipe", true);

	if (OidIsValid(extension))
		LockDatabaseObject(ExtensionRelationId, extension, 0, mode);
}

/* The extension's version in this database, or NULL if it is not installed. */
static char *
catalog_version(void)
{
	Relation extensions = table_open(ExtensionRelationId, AccessShareLock);
	char *version = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("snowflake_pipe"));
	scan = systable_beginscan(extensions, ExtensionNameIndexId, true, NULL, 1, &key);
	if ((tuple = systable_getnext(scan)) != NULL)
		version = TextDatumGetCString(heap_getattr(tuple, Anum_pg_extension_extversion,
												   RelationGetDescr(extensions), &isnull));
	systable_endscan(scan);
	table_close(extensions, AccessShareLock);
	return version;
}

bool
catalog_is_current(void)
{
	char *version = catalog_version();

	return version != NULL && strcmp(version, SFPIPE_VERSION) == 0;
}

char *
catalog_mismatch(void)
{
	char *version = catalog_version();

	if (version == NULL || strcmp(version, SFPIPE_VERSION) == 0)
		return NULL;
	return psprintf("extension snowflake_pipe has version %s in this database, but its library "
					"has version %s",
					version, SFPIPE_VERSION);
}

void
catalog_refuse_mismatch(void)
{
	char *mismatch = catalog_mismatch();

	if (mismatch)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg("%s", mismatch),
				errhint(CATALOG_MISMATCH_HINT));
}

PG_FUNCTION_INFO_V1(sfpipe_lock_catalog);
Datum
sfpipe_lock_catalog(PG_FUNCTION_ARGS)
{
	catalog_lock(ExclusiveLock);
	PG_RETURN_VOID();
}

static void
begin_transaction(void)
{
	/* With this flag, others would ignore our xid and snapshot. */
	if (MyProc->statusFlags & PROC_IN_LOGICAL_DECODING)
		elog(ERROR, "decoding context was created outside a transaction");

	context_before_begin = CurrentMemoryContext;
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	catalog_lock(ShareLock);
	SPI_connect();
	PushActiveSnapshot(GetTransactionSnapshot());
}

void
catalog_begin(void)
{
	begin_transaction();
	catalog_refuse_mismatch();
}

static void
explain_failed_update(void *mismatch)
{
	errcontext("automatic update, without which no pipeline or pull runs: %s", (char *) mismatch);
}

void
catalog_update(void)
{
	ErrorContextCallback context = {error_context_stack, explain_failed_update};

	begin_transaction();
	if ((context.arg = catalog_mismatch()) != NULL)
	{
		/* Use a short lock timeout, because readers of our views would queue behind our wait. */
		error_context_stack = &context;
		SPI_execute("SET LOCAL lock_timeout = '2s';"
					"ALTER EXTENSION snowflake_pipe UPDATE TO '" SFPIPE_VERSION "'",
					false, 0);
		error_context_stack = context.previous;
		ereport(LOG, errmsg("updated extension snowflake_pipe to version %s in database \"%s\"",
							SFPIPE_VERSION, get_database_name(MyDatabaseId)));
	}
	catalog_commit();
}

void
catalog_commit(void)
{
	SPI_finish();
	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(context_before_begin);

	/* Without these statistics, autovacuum would never visit our tables. */
	pgstat_report_stat(false);
}

void
catalog_rollback(void)
{
	SPI_finish();
	PopActiveSnapshot();
	AbortCurrentTransaction();
	MemoryContextSwitchTo(context_before_begin);
}

/* The plan of a statement, which is prepared when this process first runs it. */
static SPIPlanPtr
find_plan(const char *sql, int nargs, const CatalogArg *args)
{
	static HTAB *statements = NULL;
	PreparedSql *statement;
	Oid types[MAX_CATALOG_ARGS];
	SPIPlanPtr plan;

	if (statements == NULL)
		statements = hash_create_in(TopMemoryContext, "snowflake_pipe statements", sizeof(char *),
									sizeof(PreparedSql));
	if ((statement = hash_search(statements, &sql, HASH_FIND, NULL)) != NULL)
	{
		for (int i = 0; i < nargs; i++)
			Assert(SPI_getargtypeid(statement->plan, i) == args[i].type);
		return statement->plan;
	}

	for (int i = 0; i < nargs; i++)
		types[i] = args[i].type;
	if ((plan = SPI_prepare(sql, nargs, types)) == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare a catalog query: %s", SPI_result_code_string(SPI_result));
	statement = hash_search(statements, &sql, HASH_ENTER, NULL);
	statement->plan = plan;
	return plan;
}

int
catalog_query_array(const char *sql, int nargs, const CatalogArg *args)
{
	MemoryContext caller_context = CurrentMemoryContext;
	Datum values[MAX_CATALOG_ARGS];
	char nulls[MAX_CATALOG_ARGS];
	int result;

	/* Under a historic snapshot, the query would read old rows, and could not write. */
	Assert(!HistoricSnapshotActive());
	Assert(nargs <= MAX_CATALOG_ARGS);

	for (int i = 0; i < nargs; i++)
	{
		values[i] = args[i].value;
		nulls[i] = args[i].isnull ? 'n' : ' ';
	}
	result = SPI_execute_plan(find_plan(sql, nargs, args), values, nulls, false, 0);
	if (result < 0)
		elog(ERROR, "catalog query failed: %s", SPI_result_code_string(result));

	MemoryContextSwitchTo(caller_context);
	return (int) SPI_processed;
}

CatalogArg
arg_text(const char *value)
{
	return (CatalogArg){TEXTOID, value ? CStringGetTextDatum(value) : (Datum) 0, value == NULL};
}

CatalogArg
arg_strings(List *strings)
{
	Datum *elements = palloc(sizeof(Datum) * list_length(strings));

	for (int i = 0; i < list_length(strings); i++)
		elements[i] = CStringGetTextDatum(list_nth(strings, i));
	return (CatalogArg){TEXTARRAYOID,
						PointerGetDatum(construct_array(elements, list_length(strings), TEXTOID, -1,
														false, TYPALIGN_INT))};
}

CatalogArg
arg_oids(const Oid *oids, int count)
{
	Datum *elements = palloc(sizeof(Datum) * count);

	for (int i = 0; i < count; i++)
		elements[i] = ObjectIdGetDatum(oids[i]);
	return (CatalogArg){
		OIDARRAYOID,
		PointerGetDatum(construct_array(elements, count, OIDOID, sizeof(Oid), true, TYPALIGN_INT))};
}

CatalogArg
arg_oid_list(const List *list)
{
	Oid *oids = palloc(sizeof(Oid) * list_length(list));

	for (int i = 0; i < list_length(list); i++)
		oids[i] = list_nth_oid(list, i);
	return arg_oids(oids, list_length(list));
}

static int
column_number(const char *column)
{
	int number = SPI_fnumber(SPI_tuptable->tupdesc, column);

	if (number <= 0)
		elog(ERROR, "catalog query has no column \"%s\"", column);
	return number;
}

char *
result_text(int row, const char *column)
{
	return SPI_getvalue(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column_number(column));
}

Datum
result_datum(int row, const char *column, bool *isnull)
{
	return SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column_number(column),
						 isnull);
}

/* Any integer type, or oid; null reads as 0. */
int64
result_int(int row, const char *column)
{
	Oid type = SPI_gettypeid(SPI_tuptable->tupdesc, column_number(column));
	bool isnull;
	Datum value = result_datum(row, column, &isnull);

	if (isnull)
		return 0;
	switch (type)
	{
		case INT2OID:
			return DatumGetInt16(value);
		case INT4OID:
			return DatumGetInt32(value);
		case INT8OID:
			return DatumGetInt64(value);
		case OIDOID:
			return DatumGetObjectId(value);
		default:
			elog(ERROR, "column \"%s\" of a catalog query is no integer", column);
	}
}

bool
result_bool(int row, const char *column)
{
	bool isnull;
	Datum value = result_datum(row, column, &isnull);

	return !isnull && DatumGetBool(value);
}

XLogRecPtr
result_lsn(int row, const char *column)
{
	bool isnull;
	Datum value = result_datum(row, column, &isnull);

	return isnull ? InvalidXLogRecPtr : DatumGetLSN(value);
}

List *
text_array_to_list(Datum array)
{
	List *strings = NIL;
	Datum *values;
	bool *nulls;
	int count;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &values, &nulls,
					  &count);
	for (int i = 0; i < count; i++)
		strings = lappend(strings, nulls[i] ? pstrdup("") : TextDatumGetCString(values[i]));
	return strings;
}

List *
result_strings(int row, const char *column)
{
	bool isnull;
	Datum array = result_datum(row, column, &isnull);

	return isnull ? NIL : text_array_to_list(array);
}

Oid *
oid_array_elements(Datum array, int *count)
{
	ArrayType *oids = DatumGetArrayTypeP(array);

	Assert(ARR_ELEMTYPE(oids) == OIDOID && !array_contains_nulls(oids));
	*count = ArrayGetNItems(ARR_NDIM(oids), ARR_DIMS(oids));
	return memcpy(palloc(sizeof(Oid) * *count), ARR_DATA_PTR(oids), sizeof(Oid) * *count);
}
