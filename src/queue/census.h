/*
 * census.h
 *	  Counting the jobs in the tables, to start the depths from.
 */
#ifndef ERRAND_CENSUS_H
#define ERRAND_CENSUS_H

#include "shmem/tally_board.h"
#include "store/store.h"

/* Whether the board can keep depths: not if another server writes the rows. */
extern bool census_can_last(void);

/* Whether the tables are small enough to count without a noticeable pause. */
extern bool census_is_quick(Store *store);

/* The committed depths of every queue, which the board keeps if it can. */
extern Tally *census_take(Store *store, int *count);

#endif /* ERRAND_CENSUS_H */
