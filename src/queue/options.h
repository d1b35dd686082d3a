/*
 * options.h
 *	  What a producer can say about a job.
 */
#ifndef ERRAND_OPTIONS_H
#define ERRAND_OPTIONS_H

#include "datatype/timestamp.h"
#include "utils/jsonb.h"

#include "queue/job_ids.h"

/* What to do if the unique_key is held.  docs/producing.md explains each. */
typedef enum OnConflict
{
	CONFLICT_KEEP,
	CONFLICT_SKIP,
	CONFLICT_REPLACE,
	CONFLICT_UPDATE,
	CONFLICT_ERROR
} OnConflict;

/* How long a job holds its unique_key, if it has no unique_for. */
typedef enum UniqueUntil
{
	UNTIL_CLAIMED,
	UNTIL_FINISHED
} UniqueUntil;

/* What a job does if one of its prerequisites fails. */
typedef enum OnFailure
{
	FAILURE_DIE,
	FAILURE_RUN
} OnFailure;

/* A job to enqueue.  A zeroed one has all the defaults. */
typedef struct JobSpec
{
	/* The options: see job_options in options.c. */
	Jsonb *payload;
	int64 priority;
	const Interval *delay;
	bool has_run_at;
	TimestampTz run_at;
	bool has_max_attempts;
	int32 max_attempts;
	const char *unique_key;
	int on_conflict; /* an OnConflict */
	const Interval *unique_for;
	const char *group_key;
	Jsonb *metadata;
	const Interval *timeout;
	int unique_until; /* a UniqueUntil */
	const char *tenant;
	JobIds *after;
	int on_failure; /* an OnFailure */

	/* What only an entry of a batch can have. */
	int ordinal; /* in its JSON array, from 1 */
	const char *name;
	const char *queue; /* queue_enqueue() fills in its own where this is NULL */

	/* What only errand's own producers can ask for. */
	bool reserved_metadata_ok; /* see spec_reserve_metadata_key() */
	bool keep_run_at;		   /* even if it is past, as a cron's tick may be */
	int64 parent;	  /* the job that spawns it, which the caller owns */
	const char *cron; /* the name of the cron that makes it */

	/*
	 * The topic that this is a copy from.  publish has checked the access to
	 * that and the options, and the caller needs no access to the queue.
	 */
	const char *topic;
	Datum packed_payload; /* payload_pack() of the payload, or 0 */

	bool is_prerequisite; /* private: a later entry names it */
	bool came_in_time;	  /* private: its batch found the key's job unstarted */
	bool turned_away;	  /* private: its change would have starved that job */

	/* Results. */
	int64 id;	  /* 0 if it was skipped, or turned away */
	bool created; /* false if its key was held */
} JobSpec;

static inline bool
conflict_changes_holder(int on_conflict)
{
	return on_conflict == CONFLICT_REPLACE || on_conflict == CONFLICT_UPDATE;
}

static inline bool
spec_has_prerequisites(const JobSpec *spec)
{
	return spec->after != NULL && spec->after->count > 0;
}

/* Sets the option that an argument of enqueue() names, from its SQL value. */
extern void spec_set_option(JobSpec *spec, const char *name, Datum value);

/* The name and SQL type of each option, from 0 on.  False after the last. */
extern bool spec_describe_option(int index, const char **name, Oid *type);

/* From JSON objects whose members are named as enqueue()'s arguments are. */
extern void spec_from_json(JobSpec *spec, JsonbContainer *object);
extern JobSpec *specs_from_json(JsonbContainer *array, int *count);

/*
 * Reads such an array in parts, so that a large one needs little memory.  A
 * copy reads on from the same place.  A zeroed one has no entries.
 */
typedef struct SpecReader
{
	JsonbIterator iterator;
	int done;
	int total;

	/* For spawn, which sets these after beginning: what each entry is given. */
	int64 parent;
	const char *trace;
} SpecReader;

extern void spec_reader_begin(SpecReader *reader, JsonbContainer *array);

/* The next part, of up to "most" entries. */
extern JobSpec *spec_reader_next(SpecReader *reader, int most, int *count);

/* An error's context, for a pointer to the spec that is in hand or to NULL. */
extern void spec_name_entry(void *current);

/* Raises unless each option is sound, and they fit together. */
extern void spec_check(const JobSpec *spec);

/*
 * Keeps one key of the metadata for a front end, so that no other producer can
 * forge what it stores there.  Called once, when the library is loaded.
 */
extern void spec_reserve_metadata_key(const char *key, const char *owner);

/*
 * What to store when a user replaces a job's metadata, which may be NULL.  The
 * reserved key keeps its value, and it is an error to give it another.
 */
extern Jsonb *metadata_replace(Jsonb *stored, Jsonb *given);

#endif /* ERRAND_OPTIONS_H */
