/*
 * round.c
 *		Applying one window of the log to the mirrors, as a conversation with Snowflake.
 *
 * Why no window is applied twice or skipped: what has been applied is recorded in
 * Snowflake alone, in the watermark, by the transaction that applies it.  Every
 * write first moves the watermark's version on from the one that we last saw, and
 * fails if it is another.  A worker in any doubt forgets its MirrorSet, moves the
 * version on, which fences out whatever it or an earlier one may still have
 * running, and reads everything again.  So the set may run ahead of Snowflake: it
 * is updated when a request is written, and discarded if that request fails.
 *
 * A plain round is one transaction, planned from a forecast or else a survey.  round_open.c has
 * what precedes a set's first round, round_alter.c the DDL that a window may need, and
 * round_trial.c the search for a mirror that Snowflake refuses.  docs/internals/mirror-protocol.md
 * follows a round from end to end.
 *
 * Memory: the entries live in a context of their own.  A round changes them in
 * place, to point into its own context, and so copies them if it did, before it resets that.
 */
#include "postgres.h"

#include "compat.h"

#include "utils/memutils.h"

#include "mirror/plan/deparse.h"
#include "mirror/plan/erasure.h"
#include "mirror/plan/fit.h"
#include "mirror/plan/forecast.h"
#include "mirror/plan/private.h"
#include "mirror/plan/report.h"
#include "mirror/plan/round_state.h"
#include "mirror/plan/script.h"
#include "mirror/plan/views.h"
#include "mirror/plan/window.h"

static Request survey_window(MirrorSet *set, List *first_statements);
static Request continue_review(MirrorSet *set);
static Request finish_round(MirrorSet *set, const List *rows);

MirrorSet *
mirror_set_create(const Target *target, const Owner *self, XLogRecPtr wal_end, RoundMemory *memory)
{
	MirrorSet *set = palloc0(sizeof(MirrorSet));

	set->target = memcpy(palloc(sizeof(Target)), target, sizeof(Target));
	set->self = *self;
	set->wal_end = wal_end;
	set->memory = memory;
	set->mirrors_context =
		AllocSetContextCreate(CurrentMemoryContext, "mirror entries", ALLOCSET_DEFAULT_SIZES);
	set->round_context =
		AllocSetContextCreate(CurrentMemoryContext, "mirror round", ALLOCSET_DEFAULT_SIZES);
	return set;
}

Request
send_command(MirrorSet *set, List *statements, OnRows on_rows)
{
	if (statements == NIL)
		return on_rows(set, NIL);
	set->on_rows = on_rows;
	set->on_refusal = NULL;
	return (Request){.script = statements};
}

Request
send_commands(MirrorSet *set, List *requests, OnRows on_rows)
{
	Assert(set->queued == NIL);
	set->queued = list_copy_tail(requests, 1);
	return send_command(set, linitial(requests), on_rows);
}

Request
send_query(MirrorSet *set, List *statements, OnRows on_rows)
{
	Request request = send_command(set, statements, on_rows);

	Assert(statements != NIL);
	request.wants_rows = true;
	return request;
}

Request
tolerating(MirrorSet *set, Request request, Tolerance tolerance, OnRefusal on_refusal)
{
	set->on_refusal = on_refusal;
	request.tolerance = tolerance;
	return request;
}

bool
any_is_dirty(const List *mirrors)
{
	ListCell *cell;

	foreach(cell, mirrors)
		if (((Mirror *) lfirst(cell))->is_dirty)
			return true;
	return false;
}

/*
 * Returns the next transaction's stamp, which exceeds all earlier ones even if the clock steps
 * back.
 */
char *
next_stamp(MirrorSet *set)
{
	set->watermark.stamp = Max(set->watermark.stamp + 1, set->now);
	return deparse_time(set->watermark.stamp);
}

/* Moves the entries out of the round's memory. */
static void
keep_mirrors(MirrorSet *set)
{
	MemoryContext old_context = set->mirrors_context;
	MemoryContext scratch =
		AllocSetContextCreate(set->round_context, "mirror entry", ALLOCSET_DEFAULT_SIZES);
	List *copies = NIL;
	ListCell *cell;

	set->mirrors_context = AllocSetContextCreate(MemoryContextGetParent(old_context),
												 "mirror entries", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(set->mirrors_context);
	foreach(cell, set->mirrors)
	{
		copies = lappend(copies, mirror_copy(set->target, lfirst(cell), scratch));
		((Mirror *) llast(copies))->is_dirty = ((Mirror *) lfirst(cell))->is_dirty;
		((Mirror *) llast(copies))->known = ((Mirror *) lfirst(cell))->known;
	}
	MemoryContextSwitchTo(set->round_context);
	set->mirrors = copies;
	MemoryContextDelete(old_context);
}

/* Frees the last window's memory.  The caller must have taken its notices. */
static void
forget_window(MirrorSet *set)
{
	if (set->mirrors_changed)
		keep_mirrors(set);
	MemoryContextReset(set->round_context);
	set->watermark.steps = NIL;
	set->watermark.steps_begun = 0;
	memset(&set->queued, 0, sizeof(MirrorSet) - offsetof(MirrorSet, queued));
}

static Request
end_round(MirrorSet *set)
{
	set->on_rows = NULL;
	return (Request){0};
}

static SurveyScope
survey_scope(const MirrorSet *set)
{
	return (SurveyScope){set->watermark.applied, set->end, set->memory->ages.through, set->expected,
						 set->mirrors};
}

/* Whether the survey or the review has found anything that the mirrors must be altered for. */
static bool
window_needs_ddl(const MirrorSet *set)
{
	ListCell *cell;

	foreach(cell, set->mirrors)
		if (mirror_differs_from_policies(lfirst(cell)))
			return true;
	return set->needs_first_plan || survey_may_need_ddl(set->survey) ||
		   review_needs_inventory(set->review) || options_need_ddl(set) ||
		   measures_may_need_ddl(set->measures, set->mirrors, set->survey);
}

static Request
follow_definitions(MirrorSet *set, const List *rows)
{
	review_read(set->review, rows);
	return continue_review(set);
}

static Request
continue_review(MirrorSet *set)
{
	char *next = review_next_query(set->review);

	if (next)
		return send_query(set, list_make1(next), follow_definitions);
	return window_needs_ddl(set) ? alter_mirrors(set) : prepare_to_apply(set);
}

static Request
follow_survey(MirrorSet *set, const List *rows)
{
	SurveyScope scope = survey_scope(set);
	Position earlier;
	Owner *owner;

	set->survey = survey_read(set->target, rows, &scope);
	measures_read(set->measures, rows);
	owner = owner_read(set->survey->owner_rows);
	if (!owner_is_self(owner, &set->self))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("log table %s no longer names this pipeline as its owner", set->target->log));
	owner_check_markers(&set->self, set->target, set->survey->markers);
	if (!set->survey->shows_expected)
	{
		(void) end_round(set);
		return (Request){.too_early = true};
	}
	survey_check_shapes(set->survey, set->mirrors, set->target);

	if (survey_finds_earlier_end(set->survey, set->mirrors, &earlier))
	{
		set->end = earlier;
		return survey_window(set, NIL);
	}
	set->owner_serial = owner->serial;
	set->owner_rows = list_length(set->survey->owner_rows);
	set->is_reviewed = true;
	set->review = review_create(set->target, set->mirrors, set->survey);
	return continue_review(set);
}

static Request
survey_window(MirrorSet *set, List *first_statements)
{
	SurveyScope scope = survey_scope(set);
	char *measuring;

	set->measures = measures_create();
	scope.branches = list_make1(deparse_ddl_times(set->target, set->mirrors));
	if ((measuring = measures_survey_branch(set->measures, set->mirrors)) != NULL)
		scope.branches = lappend(scope.branches, measuring);
	return send_query(set, lappend(first_statements, deparse_survey(set->target, &scope)),
					  follow_survey);
}

static Request
follow_cut(MirrorSet *set, const List *rows)
{
	set->memory->timed_out = false;
	set->memory->window_rows = survey_read_cut(rows, &set->end);
	return survey_window(set, NIL);
}

/* Whether the mirrors need nothing but rows, as far as can be known without asking Snowflake. */
static bool
only_rows_are_due(const MirrorSet *set)
{
	const RoundMemory *memory = set->memory;
	const Watermark *watermark = &set->watermark;
	ListCell *cell;

	foreach(cell, set->mirrors)
	{
		const Mirror *mirror = lfirst(cell);
		bool is_copied = mirror->state == MIRROR_BACKFILLING || mirror->state == MIRROR_RESYNCING;

		if (mirror->is_dirty || mirror->needs_repair || mirror_differs_from_policies(mirror) ||
			(is_copied && mirror->left_behind == CAPTURE_GOES_ON))
			return false;
	}
	return set->is_reviewed && !set->needs_first_plan && !memory->was_refused &&
		   !memory->timed_out && memory->window_rows == 0 && !options_need_ddl(set) &&
		   position_cmp(&watermark->altered, &watermark->applied) <= 0 &&
		   (set->target->log_retention == 0 ||
			position_cmp(&memory->ages.through, &watermark->applied) == 0);
}

/* Returns whether the window has a forecast, which then stands for its survey. */
static bool
try_forecast(MirrorSet *set)
{
	SurveyScope scope = survey_scope(set);

	if (set->memory->tally == NULL || set->only_reviews || !only_rows_are_due(set))
		return false;
	set->survey = forecast_window(set->memory->tally, set->memory->applied_lsn, &scope);
	set->is_forecast = set->survey != NULL;
	set->measures = measures_create();
	return set->is_forecast;
}

/*
 * An earlier round may have gone further than our catalog recorded, so extend the window to cover
 * what that round applied or ran DDL for.
 */
Request
begin_window(MirrorSet *set, List *first_statements)
{
	const Position *applied = &set->watermark.applied;
	RoundMemory *memory = set->memory;
	ListCell *cell;

	position_raise(&set->goal, applied);
	position_raise(&set->goal, &set->watermark.altered);
	set->end = set->goal;
	foreach(cell, set->expected)
		if (position_cmp(lfirst(cell), applied) <= 0)
			set->expected = foreach_delete_current(set->expected, cell);

	/* Someone has restored an older watermark, and what is to be applied again must stay. */
	if (position_cmp(&memory->ages.through, applied) > 0)
		memory->ages = (LogAges){0};

	if (first_statements == NIL && try_forecast(set))
		return apply_window(set);
	if (position_cmp(&set->end, applied) == 0 || (!memory->timed_out && memory->window_rows == 0))
		return survey_window(set, first_statements);
	return send_query(
		set,
		lappend(first_statements, deparse_cut(set->target, applied, &set->end, memory->window_rows,
											  memory->timed_out)),
		follow_cut);
}

/* The first survey has seen the expected rows, so the later ones need not look for them. */
static Request
begin_next_window(MirrorSet *set, const List *rows)
{
	forget_window(set);
	return begin_window(set, NIL);
}

static Request
follow_counts(MirrorSet *set, const List *rows)
{
	bool has_news = set->mirrors_changed || set->uncounted != NIL;
	char *report = has_news ? report_to_json(set->target, set->mirrors, rows) : NULL;
	Request request;

	set->uncounted = NIL;
	if (position_cmp(&set->end, &set->goal) >= 0)
		request = finish_round(set, NIL);
	else
	{
		/* The caller must have the report and the notices before their memory goes. */
		set->on_rows = begin_next_window;
		request = (Request){0};
	}
	request.report = report;
	return request;
}

static Request
follow_commit(MirrorSet *set, const List *rows)
{
	if (options_need_ddl(set))
		return alter_mirrors(set);
	if (set->uncounted != NIL)
		return send_query(set, list_make1(deparse_unfit_counts(set->target, set->uncounted)),
						  follow_counts);
	return follow_counts(set, NIL);
}

/* After a start, the catalog may lack a count that an earlier worker did not get to store. */
static void
note_uncounted(MirrorSet *set, const WindowPlan *plan)
{
	ListCell *cell;

	set->uncounted = NIL;
	foreach(cell, set->mirrors)
	{
		Mirror *mirror = lfirst(cell);

		if (unfit_column_find(mirror) && mirror->source && mirror->failure == NULL &&
			mirror->left_behind == CAPTURE_GOES_ON &&
			(set->changes != NIL || set->has_stale_counts ||
			 name_map_get(plan->by_mirror, mirror->id)))
			set->uncounted = lappend(set->uncounted, mirror);
	}

	/* A count is not worth waking the warehouse for, unless a user is waiting for the round. */
	set->has_stale_counts = set->uncounted != NIL && set->is_forecast && !set->memory->is_awaited;
	if (set->has_stale_counts)
		set->uncounted = NIL;
}

static void
note_repairs(MirrorSet *set)
{
	ListCell *cell;

	foreach(cell, set->memory->is_repaired ? set->mirrors : NIL)
	{
		Mirror *mirror = lfirst(cell);

		mirror->is_dirty |= mirror->needs_repair;
		mirror->needs_repair = false;
	}
}

Request
apply_window(MirrorSet *set)
{
	Watermark *watermark = &set->watermark;
	WindowPlan plan =
		plan_window(set->target, set->mirrors, set->survey, &watermark->applied, &set->end,
					set->goal.epoch, next_stamp(set), window_ends_early(set));
	SurveyScope scope = survey_scope(set);
	Transaction transaction = {.mirrors = set->mirrors};
	char *complete_at = NULL;
	List *requests;
	Request request;

	/* A statement for several mirrors may be what Snowflake has refused. */
	transaction.statements =
		list_concat(set->memory->was_refused ? plan.statements : plan.script,
					deparse_unmirrored(set->target, watermark, set->memory->failed, set->mirrors));
	if (set->is_forecast)
	{
		transaction.condition = deparse_forecast_check(set->target, set->survey, &scope,
													   set->owner_serial, set->owner_rows);
		complete_at =
			psprintf("COALESCE(%s, complete_at)", deparse_complete_at(set->target, &scope));
	}
	else if (set->survey->complete_at > 0)
		complete_at = deparse_time(set->survey->complete_at);

	/* A change of options may make this round go on, with nothing left of the window. */
	log_ages_add(&set->memory->ages, set->target, set->survey->age_groups, &set->end);
	set->survey = survey_read(set->target, NIL, &(SurveyScope){0});
	note_uncounted(set, &plan);
	note_repairs(set);

	set->mirrors_changed |= any_is_dirty(set->mirrors);
	watermark->applied = set->end;
	watermark->steps = NIL;
	watermark->steps_begun = 0;
	transaction.assignments =
		psprintf("applied = %s,\n"
				 "  epoch = %u, lsn = " UINT64_FORMAT ", applied_at = CURRENT_TIMESTAMP()",
				 deparse_position(&set->end), set->end.epoch, set->end.lsn);
	if (complete_at)
		transaction.assignments =
			psprintf("%s,\n  complete_at = %s", transaction.assignments, complete_at);
	requests = deparse_transaction(set->target, watermark, &transaction);
	llast(requests) =
		lappend(list_concat(list_concat(llast(requests), concurrently(plan.cleanup)), set->cleanup),
				deparse_view_advance(set->target, watermark, set->mirrors));
	set->cleanup = NIL;
	request = send_commands(set, requests, follow_commit);
	request.is_forecast = set->is_forecast;
	return request;
}

static Request
follow_revocations(MirrorSet *set, const List *rows)
{
	Watermark unmoved = set->watermark;

	/* A review that has found nothing to store leaves the watermark alone. */
	if (set->only_reviews && set->changes == NIL && set->cleanup == NIL && !set->has_stale_counts &&
		!any_is_dirty(set->mirrors) &&
		deparse_unmirrored(set->target, &unmoved, set->memory->failed, set->mirrors) == NIL)
		return follow_counts(set, NIL);
	return set->memory->was_refused ? run_trials(set) : apply_window(set);
}

/* In a schema with managed access, only its owner can revoke. */
static Request
follow_refused_revocation(MirrorSet *set, const char *reason)
{
	notices_add(
		&set->notices,
		notice_create(
			ERRCODE_INSUFFICIENT_PRIVILEGE,
			psprintf("could not keep other roles from the pipeline's private objects: %s", reason),
			psprintf(
				"Revoke the grants on the objects named %s in schema %s, and on the log table.",
				private_name(set->target, helper_name(set->target, "...")),
				set->target->private_schema)));
	return follow_revocations(set, NIL);
}

static Request
follow_exposure(MirrorSet *set, const List *rows)
{
	List *notices = NIL;
	List *statements = deparse_revocations(set->target, rows, set->mirrors, &notices);

	/* Before the first round, nobody can have come to rely on a grant. */
	if (set->watermark.applied.lsn != InvalidXLogRecPtr)
		set->notices = list_concat(set->notices, notices);
	if (statements == NIL)
		return follow_revocations(set, NIL);
	return tolerating(set, send_command(set, statements, follow_revocations),
					  TOLERATE_LACK_OF_PRIVILEGE, follow_refused_revocation);
}

/*
 * Call once the mirrors are ready for the window.  First revokes other roles' access to the private
 * objects.
 */
Request
prepare_to_apply(MirrorSet *set)
{
	if (!set->may_be_exposed && !private_schema_is_exposed(set->target))
		return follow_revocations(set, NIL);
	set->may_be_exposed = false;
	return send_query(set, list_make1(deparse_exposure_query(set->target)), follow_exposure);
}

static Mirror *
find_mirror_to_erase_from(const MirrorSet *set)
{
	ListCell *cell;

	foreach(cell, set->mirrors)
		if (erasure_is_due(lfirst(cell)))
			return lfirst(cell);
	return NULL;
}

static Request
follow_erasure_query(MirrorSet *set, const List *rows)
{
	Mirror *mirror = find_mirror_to_erase_from(set);
	Transaction transaction = {.assignments = "applied = applied", .mirrors = set->mirrors};

	transaction.statements =
		deparse_erasure(set->target, mirror, &set->watermark.applied, rows, &set->notices);
	mirror->erasing = false;
	mirror->is_dirty = true;
	return send_commands(set, deparse_transaction(set->target, &set->watermark, &transaction),
						 finish_round);
}

/* Erasures come last, so that an erasure that keeps failing does not hold up the mirrors. */
static Request
finish_round(MirrorSet *set, const List *rows)
{
	const Mirror *mirror = find_mirror_to_erase_from(set);

	set->memory->was_refused = false;
	if (mirror == NULL)
		return end_round(set);
	return send_query(
		set, list_make1(deparse_erasure_query(set->target, mirror, &set->watermark.applied)),
		follow_erasure_query);
}

static Request
review_thoroughly(MirrorSet *set, const char *reason)
{
	return begin_window(set, NIL);
}

/* If a definition differs from what the entry records, run a full round. */
static Request
continue_quick_review(MirrorSet *set, const List *rows)
{
	char *next;

	if (set->review == NULL)
		set->review = review_create(set->target, set->mirrors, NULL);
	else
		review_read(set->review, rows);
	if ((next = review_next_query(set->review)) != NULL)
		return tolerating(set, send_query(set, list_make1(next), continue_quick_review),
						  TOLERATE_REFUSAL, review_thoroughly);
	return any_is_dirty(set->mirrors) ? begin_window(set, NIL) : end_round(set);
}

/* Starts a round and switches to its memory context.  Returns the caller's context. */
static MemoryContext
enter_round(MirrorSet *set, const Position *goal, bool only_reviews, int64 now)
{
	MemoryContext caller_context = MemoryContextSwitchTo(set->round_context);

	Assert(set->on_rows == NULL);
	forget_window(set);
	set->goal = *goal;
	set->only_reviews = only_reviews;
	set->now = now;
	return caller_context;
}

static Request
leave_round(MemoryContext caller_context, Request request)
{
	MemoryContextSwitchTo(caller_context);
	return request;
}

Request
round_begin(MirrorSet *set, const Position *end, const List *expected, int64 now)
{
	MemoryContext caller_context = enter_round(set, end, false, now);
	ListCell *cell;

	foreach(cell, expected)
		set->expected = lappend(set->expected,
								memcpy(palloc(sizeof(Position)), lfirst(cell), sizeof(Position)));
	return leave_round(caller_context, set->is_open ? begin_window(set, NIL) : open_mirrors(set));
}

Request
round_begin_review(MirrorSet *set, bool thorough, int64 now)
{
	MemoryContext caller_context = enter_round(set, &(Position){0}, true, now);

	if (!set->is_open)
		return leave_round(caller_context, open_mirrors(set));
	return leave_round(caller_context,
					   thorough ? begin_window(set, NIL) : continue_quick_review(set, NIL));
}

Request
round_continue(MirrorSet *set, const List *rows)
{
	MemoryContext caller_context = MemoryContextSwitchTo(set->round_context);
	Request request = {0};

	Assert(set->on_rows != NULL);
	if (set->queued == NIL)
		return leave_round(caller_context, set->on_rows(set, rows));
	request.script = linitial(set->queued);
	set->queued = list_delete_first(set->queued);
	return leave_round(caller_context, request);
}

Request
round_continue_refused(MirrorSet *set, const char *reason)
{
	MemoryContext caller_context = MemoryContextSwitchTo(set->round_context);

	Assert(set->on_refusal != NULL && set->queued == NIL);
	return leave_round(caller_context, set->on_refusal(set, pstrdup(reason)));
}

bool
round_is_over(const MirrorSet *set)
{
	return set->on_rows == NULL;
}

List *
round_take_notices(MirrorSet *set)
{
	List *notices = set->notices;

	set->notices = NIL;
	return notices;
}
