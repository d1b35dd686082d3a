/*
 * maintenance.h
 *	  What the scheduler does to the jobs whose time has come.
 *
 * None of these checks access or waits for a row.  Each needs a Store that is
 * open for writing, and an active snapshot.
 */
#ifndef ERRAND_MAINTENANCE_H
#define ERRAND_MAINTENANCE_H

#include "policy/groups/groups.h"
#include "store/store.h"

/*
 * Acts on rows that a scan has just returned.  Returns false if it passed over
 * one because another transaction holds it.
 */
typedef bool Maintenance(Store *store, Row *rows, int count);

extern Maintenance maintenance_promote;	   /* scheduled jobs that are due */
extern Maintenance maintenance_reap;	   /* running jobs past their lease */
extern Maintenance maintenance_expire;	   /* unfinished jobs past max_age */
extern Maintenance maintenance_prune_jobs; /* final jobs kept long enough */
extern Maintenance maintenance_prune_keys; /* keys past unique_for */

/* follow_up.c */
extern Maintenance maintenance_wake;	  /* waiting jobs past their wake_at */
extern Maintenance maintenance_follow_up; /* rows of errand._followup */

/* When max_age takes the job in this row, or NEVER. */
extern TimestampTz maintenance_expires_at(Store *store, const Row *row);

/* Gives a group's free slots to its blocked jobs, up to a batch of them. */
extern Admission maintenance_admit(Store *store, const char *queue, int64 hash);

#endif /* ERRAND_MAINTENANCE_H */
