/*
 * owner.h
 *		Running a user's code with that user's rights.
 *
 * Filters, domains' checks and triggers are called from workers and from SECURITY
 * DEFINER functions, whose own rights are a superuser's.
 */
#ifndef SFPIPE_CATALOG_OWNER_H
#define SFPIPE_CATALOG_OWNER_H

#include "miscadmin.h"
#include "utils/guc.h"

typedef struct FormerSelf
{
	Oid user;
	int security;
	int guc_level;
} FormerSelf;

/* An abort undoes this too. */
static inline FormerSelf
become_owner(Oid owner)
{
	FormerSelf self = {.guc_level = NewGUCNestLevel()};

	GetUserIdAndSecContext(&self.user, &self.security);
	SetUserIdAndSecContext(owner, self.security | SECURITY_LOCAL_USERID_CHANGE |
									  SECURITY_RESTRICTED_OPERATION);
	return self;
}

/* Also undoes whatever settings the owner's code has changed. */
static inline void
leave_owner(const FormerSelf *self)
{
	AtEOXact_GUC(false, self->guc_level);
	SetUserIdAndSecContext(self->user, self->security);
}

#endif /* SFPIPE_CATALOG_OWNER_H */
