/*
 * round_trial.c
 *		Finding the mirror for which Snowflake has refused a window.
 *
 * Snowflake's error does not tell reliably which statement of a request failed.  So the next round
 * runs each mirror's statements on their own, and rolls them back.  A mirror whose statements are
 * refused again fails, and the window is applied to the others.
 *
 * The cause may be no mirror's.  The first trial has only the fence, and must succeed.  Nor is any
 * mirror blamed if there are several and Snowflake refuses all of them.
 */
#include "postgres.h"

#include "compat.h"

#include "utils/memutils.h"

#include "mirror/plan/history.h"
#include "mirror/plan/round_state.h"
#include "mirror/plan/window.h"

#define SEVERAL_MIRRORS 3

static Request continue_trials(MirrorSet *set, const List *rows);

/*
 * Fails a mirror.  Snowflake's reason may quote a value, so it is not stored in the entry, which
 * readers can see.
 */
void
fail_for_refusal(MirrorSet *set, Mirror *mirror, const char *action, const char *reason,
				 bool abandon)
{
	char *problem =
		psprintf("Snowflake refused to %s table %s", action, mirror_table(set->target, mirror));
	Position position = set->end;

	position_raise(&position, &set->watermark.altered);
	(void) mirror_fail(set->target, mirror, problem, &position, abandon);
	mirror->failure->missed_rows = true;
	mirror->failure->reason = reason;
	notices_add(&set->notices,
				notice_create(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION,
							  psprintf("the mirror of %s has failed: %s",
									   mirror->next_shape->source, mirror_problem(mirror)),
							  mirror_cure(set->target, mirror)));
}

static void
add_trial(MirrorSet *set, Mirror *mirror, List *statements)
{
	Trial *trial = palloc(sizeof(Trial));

	*trial = (Trial){mirror, statements};
	set->trials = lappend(set->trials, trial);
}

/* Plans a trial for each of "suspects".  Planning a window changes the entries, so use copies. */
static void
plan_trials(MirrorSet *set, const List *suspects)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "mirror entry", ALLOCSET_DEFAULT_SIZES);
	const Position *applied = &set->watermark.applied;
	List *copies = NIL;
	WindowPlan plan;
	ListCell *cell;

	foreach(cell, set->mirrors)
		copies = lappend(copies, mirror_copy(set->target, lfirst(cell), scratch));
	plan = plan_window(set->target, copies, set->survey, applied, &set->end, set->goal.epoch,
					   next_stamp(set), window_ends_early(set));

	set->trials = NIL;
	set->trials_run = 0;
	add_trial(set, NULL, NIL);
	foreach(cell, suspects)
	{
		Mirror *mirror = lfirst(cell);
		List *statements = name_map_get(plan.by_mirror, mirror->id);

		if (statements != NIL)
			add_trial(set, mirror,
					  mirror->history
						  ? with_transaction_times(set->target, statements, applied, &set->end)
						  : statements);
	}
}

/*
 * Withheld values are still removed from a failed mirror.  If that is refused too, it is abandoned.
 */
static Request
judge_trials(MirrorSet *set)
{
	List *refused = NIL;
	List *failed = NIL;
	bool all_had_failed = true;
	ListCell *cell;

	foreach(cell, set->trials)
		if (((Trial *) lfirst(cell))->refusal)
			refused = lappend(refused, lfirst(cell));
	if (refused == NIL)
		return apply_window(set);

	foreach(cell, refused)
		all_had_failed &= ((Trial *) lfirst(cell))->mirror->failure != NULL;
	if (list_length(refused) >= SEVERAL_MIRRORS &&
		list_length(refused) == list_length(set->trials) - 1 && !all_had_failed)
		ereport(ERROR, errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
				errmsg("Snowflake refuses to write any mirror: %s",
					   ((Trial *) linitial(refused))->refusal),
				errhint("Run sfpipe_check() to find missing grants. The pipeline keeps trying by "
						"itself."));

	foreach(cell, refused)
	{
		const Trial *trial = lfirst(cell);
		const Failure *failure = trial->mirror->failure;

		fail_for_refusal(set, trial->mirror, "write", trial->refusal,
						 failure && position_cmp(&failure->position, &set->end) >= 0);
		failed = lappend(failed, trial->mirror);
	}
	plan_trials(set, failed);
	return continue_trials(set, NIL);
}

static Request
follow_refused_trial(MirrorSet *set, const char *reason)
{
	((Trial *) list_nth(set->trials, set->trials_run - 1))->refusal = pstrdup(reason);
	return continue_trials(set, NIL);
}

static Request
continue_trials(MirrorSet *set, const List *rows)
{
	const Trial *trial;
	Request request;

	if (set->trials_run == list_length(set->trials))
		return judge_trials(set);
	trial = list_nth(set->trials, set->trials_run++);
	request = send_command(set, deparse_trial(set->target, &set->watermark, trial->statements),
						   continue_trials);
	return trial->mirror ? tolerating(set, request, TOLERATE_REFUSAL, follow_refused_trial)
						 : request;
}

Request
run_trials(MirrorSet *set)
{
	plan_trials(set, set->mirrors);
	return continue_trials(set, NIL);
}
