/*
 * followups.c
 *	  Work on workflows and keys that a transaction leaves to the scheduler.
 *
 * A row of errand._followup commits with the change that calls for it, so it
 * survives a crash or a dump.  queue/follow_up.c does the work.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "policy/followups.h"
#include "store/mark_counter.h"
#include "store/scan.h"
#include "wakeup/pending_wakeups.h"

/* FOLLOW_MARK is listed apart, under a name that no queue can have. */
#define MARK_LIST "*"

void
followup_add(Store *store, const char *queue, FollowUp work)
{
	const char *list = work.kind == FOLLOW_MARK ? MARK_LIST : queue;
	Row row;

	row_clear(&row);
	row_set(&row, FOLLOWUP_ID, Int64GetDatum(work.id));
	row_set(&row, FOLLOWUP_TURN, Int64GetDatum(store_next_id()));
	row_set(&row, FOLLOWUP_FIRST, Int64GetDatum(work.first));
	row_set(&row, FOLLOWUP_LAST, Int64GetDatum(work.last));
	row_set(&row, FOLLOWUP_KIND, CharGetDatum(work.kind));
	row_set(&row, FOLLOWUP_QUEUE, CStringGetTextDatum(list));
	rows_insert(store, TABLE_FOLLOWUP, &row, 1);
	if (work.kind == FOLLOW_MARK)
		mark_counter_advance();
	pending_duty(list, DUTY_FOLLOW_UP, AT_ONCE);
}

void
dependent_tell_later(Store *store, const char *queue, const Edge *edge)
{
	followup_add(store, queue,
				 (FollowUp){FOLLOW_TELL, edge->after_id, edge->id, edge->id});
}

FollowUp
followup_from_row(const Row *row)
{
	return (FollowUp){.kind = DatumGetChar(row->values[FOLLOWUP_KIND]),
					  .id = DatumGetInt64(row->values[FOLLOWUP_ID]),
					  .first = DatumGetInt64(row->values[FOLLOWUP_FIRST]),
					  .last = DatumGetInt64(row->values[FOLLOWUP_LAST])};
}

/*
 * A dependent must not wait for the holder of its prerequisite, so it may have
 * to leave the marking of that row to the scheduler.  For as long as any such
 * follow-up exists, committed or not, every job that ends looks for edges.
 *
 * Nearly always there is none.  A backend that has seen so need not look again
 * until the shared counter moves, and so reads no page.
 */
bool
followups_may_mark(Store *store)
{
	static uint64 none_as_of = 0;
	uint64 counter = mark_counter_read();
	QueueScan scan;

	if (likely(counter == none_as_of))
		return false;

	scan_begin(&scan, store, INDEX_FOLLOWUPS, MARK_LIST, POSITION_MIN);
	if (!scan_next(&scan))
		none_as_of = counter;
	scan_end(&scan);

	/* The scan can miss a follow-up that the scheduler was just replacing. */
	return counter != none_as_of || counter != mark_counter_read();
}
