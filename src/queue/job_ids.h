/*
 * job_ids.h
 *	  The argument "after": a list of jobs.
 */
#ifndef ERRAND_JOB_IDS_H
#define ERRAND_JOB_IDS_H

#include "utils/jsonb.h"

#define MAX_PREREQUISITES 1000000

typedef struct JobIds
{
	int count;
	int64 *ids;

	/*
	 * In a batch, an element may be the name of an earlier entry instead, whose
	 * id is filled in later.  names is NULL unless there is one such.
	 */
	const char **names;
	int *entries; /* for each name, the place of that entry in the batch */
} JobIds;

/* From a bigint[], and from a JSON array of ids and names. */
extern JobIds *job_ids_from_array(Datum array);
extern JobIds *job_ids_from_json(const JsonbValue *array, bool names_ok);

#endif /* ERRAND_JOB_IDS_H */
