/*
 * settings.h
 *	  A queue's settings.
 */
#ifndef ERRAND_SETTINGS_H
#define ERRAND_SETTINGS_H

#include "catalog/pg_type_d.h"
#include "errand.h"
#include "store/pause.h"
#include "wakeup/mailbox.h"

/*
 * Every setting, in the order of the columns of errand._queue after "queue".  A
 * new one goes last.  Its struct member, checks and all its SQL follow from
 * this table (see tools/settings.awk), and HTTP and the reference follow from
 * the SQL. The comment above a row becomes that of its column in errand.queues.
 * It has the word NULL if, and only if, the setting is optional.
 *
 * X(constant, name, type, default, flags, duty)
 *
 * The duty is the scheduler's work that a change of the setting may bring
 * forward, or DUTY_ANNOUNCE if there is none.  errand._jobs repeats the default
 * of max_attempts.
 */
/* clang-format off */
#define QUEUE_SETTINGS(X) \
	/* Whether pause_queue has stopped it from handing out jobs. */ \
	X(PAUSED, paused, BOOL, false, SETTING_NO_ARGUMENT | SETTING_NO_RESET, DUTY_ANNOUNCE) \
	/* How long a claim holds a job, unless it names a length. */ \
	X(LEASE, lease, INTERVAL, SECONDS(30), SETTING_POSITIVE, DUTY_ANNOUNCE) \
	/* How many attempts a job has, unless it has its own limit. 0 is unlimited. */ \
	X(MAX_ATTEMPTS, max_attempts, INT4, 20, 0, DUTY_ANNOUNCE) \
	/* The wait after a first failure. It doubles with each further one. */ \
	X(BACKOFF, backoff, INTERVAL, SECONDS(1), 0, DUTY_ANNOUNCE) \
	/* The longest wait after a failure. */ \
	X(MAX_BACKOFF, max_backoff, INTERVAL, SECONDS(3600), 0, DUTY_ANNOUNCE) \
	/* How long completed and cancelled jobs are kept. */ \
	X(KEEP_COMPLETED, keep_completed, INTERVAL, DAYS(1), 0, DUTY_PRUNE_DONE) \
	/* How long dead jobs are kept. */ \
	X(KEEP_DEAD, keep_dead, INTERVAL, DAYS(30), 0, DUTY_PRUNE_DEAD) \
	/* The most jobs that may run at once. 0 is unlimited. */ \
	X(MAX_RUNNING, max_running, INT4, 0, 0, DUTY_ANNOUNCE) \
	/* The most jobs handed out in any one rate_period. 0 is unlimited. */ \
	X(RATE_LIMIT, rate_limit, INT4, 0, 0, DUTY_ANNOUNCE) \
	/* The span of time that rate_limit applies to. */ \
	X(RATE_PERIOD, rate_period, INTERVAL, SECONDS(1), SETTING_POSITIVE, DUTY_UNPARK_ALL) \
	/* The most jobs of one group that may run at once. */ \
	X(GROUP_CONCURRENCY, group_concurrency, INT4, 1, SETTING_POSITIVE, DUTY_ADMIT_ALL) \
	/* Whether a claim also takes the jobs that follow in a group. */ \
	X(GROUP_BATCH, group_batch, BOOL, false, 0, DUTY_ANNOUNCE) \
	/* Where a job moves instead of dying. NULL is nowhere. */ \
	X(DEAD_LETTER_QUEUE, dead_letter_queue, TEXT, NULL, SETTING_OPTIONAL, DUTY_ANNOUNCE) \
	/* How long after it first fell due an unfinished job dies. NULL is never. */ \
	X(MAX_AGE, max_age, INTERVAL, SECONDS(0), SETTING_OPTIONAL | SETTING_POSITIVE, DUTY_EXPIRE) \
	/* Whether a job past max_age dies here, even with a dead_letter_queue. The SQS endpoint \
	 * sets it, and the reset of configure_queue clears it. */ \
	X(EXPIRE_IN_PLACE, expire_in_place, BOOL, false, SETTING_NO_ARGUMENT, DUTY_ANNOUNCE) \
	/* The longest that one attempt may take, unless the job has its own limit. NULL is none. */ \
	X(TIMEOUT, timeout, INTERVAL, SECONDS(0), SETTING_OPTIONAL | SETTING_POSITIVE, DUTY_ANNOUNCE) \
	/* The most jobs of any one tenant that may run at once. 0 is unlimited. */ \
	X(TENANT_MAX_RUNNING, tenant_max_running, INT4, 0, 0, DUTY_UNPARK_ALL) \
	/* The most jobs of any one tenant handed out in any one rate_period. 0 is unlimited. */ \
	X(TENANT_RATE_LIMIT, tenant_rate_limit, INT4, 0, 0, DUTY_UNPARK_ALL) \
	/* It is on its way between shards, and reads as paused: see moves/moves.h. */ \
	X(MOVING, moving, BOOL, false, SETTING_NO_ARGUMENT | SETTING_NO_RESET | SETTING_NO_COLUMN, DUTY_ANNOUNCE) \
	/* When its pause ends. NULL if it is not paused, or if the pause has no end. */ \
	X(PAUSED_UNTIL, paused_until, TIMESTAMPTZ, NO_TIME, SETTING_OPTIONAL | SETTING_NO_ARGUMENT | SETTING_NO_RESET, DUTY_ANNOUNCE) \
	/* Claims up to this time count towards none of its rates. fast_forward sets it. */ \
	X(RATES_SINCE, rates_since, TIMESTAMPTZ, NO_TIME, SETTING_NO_ARGUMENT | SETTING_NO_RESET | SETTING_NO_COLUMN, DUTY_UNPARK_ALL)
/* clang-format on */

#define SETTING_POSITIVE 0x01	 /* zero is refused, as negative values are */
#define SETTING_OPTIONAL 0x02	 /* it has no default: see setting_is_set() */
#define SETTING_NO_ARGUMENT 0x04 /* configure_queue() does not take it */
#define SETTING_NO_RESET 0x08	 /* nor may its "reset" name it */
#define SETTING_NO_COLUMN 0x10	 /* errand.queues does not show it */

/* A setting's number is that of its column, where "queue" is 0. */
#define SETTING_CONSTANT(constant, ...) SETTING_##constant,
typedef enum Setting
{
	SETTING_NONE,
	QUEUE_SETTINGS(SETTING_CONSTANT) NUM_SETTINGS
} Setting;

#define FIRST_SETTING (SETTING_NONE + 1)

#define SETTING_TYPE_BOOL bool
#define SETTING_TYPE_INT4 int32
#define SETTING_TYPE_INTERVAL Interval
#define SETTING_TYPE_TEXT const char *
#define SETTING_TYPE_TIMESTAMPTZ TimestampTz
#define SETTING_MEMBER(constant, name, type, ...) SETTING_TYPE_##type name;

/*
 * A queue's settings, with the defaults filled in.  paused_until is the end of
 * the pause that was in force when they were read, as pause.h gives it.
 */
typedef struct Settings
{
	const char *queue;
	bool stored;	/* false if the queue has no row, and so only defaults */
	uint64 columns; /* a bit for each setting that the row has a value for */
	QUEUE_SETTINGS(SETTING_MEMBER)
} Settings;

extern const Settings default_settings;

typedef struct SettingInfo
{
	const char *name;
	Oid type;
	int flags;
	Duty duty;
	size_t offset; /* in Settings */
} SettingInfo;

/* Indexed by Setting. */
extern const SettingInfo setting_info[NUM_SETTINGS];

/* Settings to change.  A zeroed one changes nothing, but stores the queue. */
typedef struct SettingsChange
{
	bool set[NUM_SETTINGS];
	bool reset[NUM_SETTINGS];
	Datum values[NUM_SETTINGS]; /* of the setting's type */
	bool lease_may_be_zero;		/* as SQS's visibility may */
	PauseChange pause;
} SettingsChange;

static inline bool
setting_is_set(const Settings *settings, Setting setting)
{
	return (settings->columns & (UINT64CONST(1) << setting)) != 0;
}

/* The setting so named, or SETTING_NONE. */
extern Setting setting_find(const char *name);

/* The value as SQL shows it.  It may point into "settings". */
extern Datum setting_datum(const Settings *settings, Setting setting,
						   bool *isnull);

/* The newest committed settings, or our own, read once for each Store. */
extern const Settings *settings_get(Store *store, const char *queue);

/* This waits for another transaction that is changing the queue's settings. */
extern void settings_write(Store *store, const char *queue,
						   const SettingsChange *change);

/* Changes the row in memory, and returns whether it is to be stored. */
typedef bool RowChange(Row *row, const void *change);

/* The same for any row of settings.  Its key is its leading columns. */
extern void settings_row_write(Store *store, IndexId index, const char *queue,
							   int64 key_hash, const Datum *keys,
							   RowChange *apply, const void *change);

#endif /* ERRAND_SETTINGS_H */
