/*
 * disown.c
 *		Making DROP OWNED and REASSIGN OWNED cover pipelines, pulls and connections.
 *
 * These are rows, for which PostgreSQL keeps no dependency on their owner.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/pg_authid.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"

#include "catalog/disown.h"
#include "catalog/pipeline.h"
#include "catalog/query.h"

static ProcessUtility_hook_type next_utility_hook;

/* PostgreSQL has checked that the user may act for these roles.  An error restores the user. */
static void
disown(List *roles, RoleSpec *heir)
{
	ListCell *cell;

	foreach(cell, extension_is_installed() ? roles : NIL)
	{
		char *owner = arg_int(get_rolespec_oid(lfirst(cell), false));
		char *new_owner = heir ? arg_int(get_rolespec_oid(heir, false)) : NULL;
		Oid user;
		int security;

		GetUserIdAndSecContext(&user, &security);
		SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_LOCAL_USERID_CHANGE);
		SPI_connect();
		catalog_query("SELECT sfpipe.disown($1::pg_catalog.oid, $2::pg_catalog.oid)", owner,
					  new_owner);
		SPI_finish();
		SetUserIdAndSecContext(user, security);
	}
}

static void
on_utility(PlannedStmt *planned, const char *text, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
		   DestReceiver *receiver, QueryCompletion *completion)
{
	Node *statement = planned->utilityStmt;

	/* Read beforehand, as ROLLBACK can free its own statement. */
	NodeTag tag = nodeTag(statement);

	next_utility_hook(planned, text, read_only_tree, context, params, environment, receiver,
					  completion);
	if (tag == T_DropOwnedStmt)
		disown(((DropOwnedStmt *) statement)->roles, NULL);
	else if (tag == T_ReassignOwnedStmt)
		disown(((ReassignOwnedStmt *) statement)->roles,
			   ((ReassignOwnedStmt *) statement)->newrole);
}

void
disown_install_hook(void)
{
	next_utility_hook = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = on_utility;
}
