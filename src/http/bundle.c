/*-------------------------------------------------------------------------
 *
 * bundle.c
 *	  Finding the queued requests that can be handled as one.
 *
 * A member may overtake other requests.  None of them has been answered, and
 * each is on a connection of its own, so no client can rely on their order.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "http/buffers.h"
#include "http/bundle.h"

/*
 * The search ends after this many misses in a row.  Otherwise, among requests
 * that all differ, each would be compared with every other.
 */
#define MAX_MISSES 8

/* Only a small request's first run is worth the risk of being repeated. */
static bool
is_candidate(const Exchange *exchange)
{
	return !exchange->runs_alone && exchange->mode == RUN_WITH_BUDGET &&
		   exchange->nwaits == 0 && exchange->request.note == NULL &&
		   exchange->request.body.len <= SMALL_MESSAGE;
}

int
bundle_collect(Exchange **members)
{
	Exchange *first = exchanges_first(EXCHANGE_QUEUED);
	const FrontEnd *front_end = exchange_front_end(first);
	int count = 0;
	int misses = 0;

	members[count++] = first;
	if (front_end->can_bundle == NULL || !is_candidate(first))
		return count;

	for (Exchange *other = exchanges_next(first);
		 other != NULL && count < MAX_BUNDLE && misses < MAX_MISSES;
		 other = exchanges_next(other))
	{
		if (is_candidate(other) && exchange_front_end(other) == front_end &&
			front_end->can_bundle(&first->request, &other->request))
		{
			members[count++] = other;
			misses = 0;
		}
		else
			misses++;
	}
	return count;
}
