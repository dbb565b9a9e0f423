/*
 * window.h
 *		The statements that apply one window of the log to mirrors that have been altered for it.
 */
#ifndef SFPIPE_MIRROR_WINDOW_H
#define SFPIPE_MIRROR_WINDOW_H

#include "mirror/plan/survey.h"

typedef struct WindowPlan
{
	List *script;		/* DML, for one transaction; see script.h */
	List *statements;	/* to the same effect, with none that writes several mirrors */
	List *cleanup;		/* DDL, for after its commit */
	NameMap *by_mirror; /* for each mirror's id, those statements that write its tables */
} WindowPlan;

/*
 * For the rows after "low" up to "high".  Brings "mirrors" to their state after them.
 * "stamp" is for the rows that change; see metadata.c.  With "ends_early", the mirrors have been
 * altered for markers after "high" too.
 */
extern WindowPlan plan_window(const Target *target, const List *mirrors, const Survey *survey,
							  const Position *low, const Position *high, uint32 latest_epoch,
							  const char *stamp, bool ends_early);

#endif /* SFPIPE_MIRROR_WINDOW_H */
