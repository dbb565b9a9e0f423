/*
 * query.h
 *		Running SQL on the extension's own tables.
 *
 * Only the files in this directory call catalog_query(), and only they know the tables' columns.
 * Their callers are connected to SPI.
 */
#ifndef SFPIPE_STORE_QUERY_H
#define SFPIPE_STORE_QUERY_H

#include "access/xlogdefs.h"
#include "catalog/pg_type.h"
#include "nodes/pg_list.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

extern bool catalog_is_current(void);

/* A message if the installed version is not the library's, or else NULL. */
extern char *catalog_mismatch(void);
extern void catalog_refuse_mismatch(void);

#define CATALOG_MISMATCH_HINT \
	"No pipeline runs until the versions agree. If the extension is the older one, run ALTER " \
	"EXTENSION snowflake_pipe UPDATE as a superuser, which shows what is in the way. Otherwise " \
	"install the newer library, and restart the server."

/* Updates the extension to the library's version, in a transaction of its own. */
extern void catalog_update(void);

/* A worker's transaction, with SPI and a snapshot. */
extern void catalog_begin(void);
extern void catalog_commit(void);
extern void catalog_rollback(void);

#define MAX_CATALOG_ARGS 56

/* A statement's parameter. */
typedef struct CatalogArg
{
	Oid type;
	Datum value;
	bool isnull;
} CatalogArg;

/*
 * Runs a statement with CatalogArgs, and returns the number of rows processed.  Its plan is
 * kept under the address of "sql", which must therefore never change or be freed.
 */
#define catalog_query(sql, ...) \
	catalog_query_array(sql, lengthof(((const CatalogArg[]){__VA_ARGS__})), \
						(const CatalogArg[]){__VA_ARGS__})
extern int catalog_query_array(const char *sql, int nargs, const CatalogArg *args);

#define arg_bool(value) ((CatalogArg){BOOLOID, BoolGetDatum(value)})
#define arg_int32(value) ((CatalogArg){INT4OID, Int32GetDatum(value)})
#define arg_int64(value) ((CatalogArg){INT8OID, Int64GetDatum(value)})
#define arg_oid(value) ((CatalogArg){OIDOID, ObjectIdGetDatum(value)})
#define arg_lsn(value) ((CatalogArg){PG_LSNOID, LSNGetDatum(value)})
#define arg_time(value) ((CatalogArg){TIMESTAMPTZOID, TimestampTzGetDatum(value)})
extern CatalogArg arg_text(const char *value); /* NULL is the SQL null */
extern CatalogArg arg_strings(List *strings);
extern CatalogArg arg_oids(const Oid *oids, int count);
extern CatalogArg arg_oid_list(const List *list);

/* From the last query's result, into the current memory context. */
extern char *result_text(int row, const char *column);
extern int64 result_int(int row, const char *column);
extern bool result_bool(int row, const char *column);
extern XLogRecPtr result_lsn(int row, const char *column);
extern Datum result_datum(int row, const char *column, bool *isnull);
extern List *result_strings(int row, const char *column);

/* The elements of a text[]; a null becomes the empty string. */
extern List *text_array_to_list(Datum array);

/* A copy of the elements of an oid[] without nulls. */
extern Oid *oid_array_elements(Datum array, int *count);

#endif /* SFPIPE_STORE_QUERY_H */
