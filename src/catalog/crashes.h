/*
 * crashes.h
 *		Noticing that a worker keeps crashing.
 */
#ifndef SFPIPE_CATALOG_CRASHES_H
#define SFPIPE_CATALOG_CRASHES_H

#define MAX_CRASHES 3

typedef struct CrashMark
{
	char worker[8];
	uint64 position; /* an LSN, or whatever else tells one piece of work from another */
} CrashMark;

typedef struct CrashWatch
{
	char file[MAXPGPATH];
	CrashMark mark;
} CrashWatch;

/* What a crash of this process would write, and where.  Parallel workers copy their leader's. */
extern CrashWatch crash_watch;

extern void crashes_watch(void);

/* Whether the last crashes were all at one place.  If so, returns it, and forgets them. */
extern bool crashes_recur(CrashMark *place);

/* Raises the error that fails a pipeline, if they do. */
extern void crashes_check(void);

#endif /* SFPIPE_CATALOG_CRASHES_H */
