/*
 * crashes.c
 *		Noticing that a worker keeps crashing.
 *
 * Each crash restarts every session, so one that recurs must not go on.  Shared
 * memory does not outlive it, so the marks are in a file.
 */
#include "postgres.h"

#include "compat.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "storage/fd.h"

#include "catalog/crashes.h"
#include "catalog/errors.h"

static const int own_faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT};

CrashWatch crash_watch;

/* Leaves a mark, and dies as it would have. */
static void
on_own_fault(int signal_number)
{
	int file = open(crash_watch.file, O_WRONLY | O_CREAT | O_APPEND, S_IRUSR | S_IWUSR);
	ssize_t written pg_attribute_unused();

	if (file >= 0)
		written = write(file, &crash_watch.mark, sizeof(CrashMark));
	raise(signal_number);
}

void
crashes_watch(void)
{
	/* The fault may be that the stack is full. */
	static char stack[64 * 1024];
	stack_t alternate = {.ss_sp = stack, .ss_size = sizeof(stack)};
	struct sigaction action = {.sa_handler = on_own_fault, .sa_flags = SA_RESETHAND | SA_ONSTACK};

	sigaltstack(&alternate, NULL);
	for (int i = 0; i < lengthof(own_faults); i++)
		sigaction(own_faults[i], &action, NULL);
}

bool
crashes_recur(CrashMark *place)
{
	FILE *file = AllocateFile(crash_watch.file, PG_BINARY_R);
	CrashMark mark;
	int repeats = 0;

	if (file == NULL)
		return false;
	for (*place = (CrashMark){0}; fread(&mark, sizeof(mark), 1, file) == 1; *place = mark)
		repeats = memcmp(&mark, place, sizeof(mark)) == 0 ? repeats + 1 : 1;
	FreeFile(file);
	if (repeats < MAX_CRASHES)
		return false;

	unlink(crash_watch.file);
	return true;
}

void
crashes_check(void)
{
	CrashMark place;

	if (!crashes_recur(&place))
		return;
	strlcpy(error_note.code, "WORKER_CRASHED", sizeof(error_note.code));
	raise_with_fate(FATE_FAIL, errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("the %.*s worker crashed %d times at the same position",
						   (int) sizeof(place.worker), place.worker, MAX_CRASHES),
					errhint("The server's log has the signal; a type's output function or a row "
							"filter may be the cause."));
}
