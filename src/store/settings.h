/*
 * settings.h
 *	  A queue's settings.
 */
#ifndef ERRAND_SETTINGS_H
#define ERRAND_SETTINGS_H

#include "catalog/pg_type_d.h"
#include "errand.h"
#include "store/store.h"
#include "wakeup/mailbox.h"

/*
 * Every setting, in the order of the columns of errand._queue after "queue".
 * The struct, the defaults, the checks and the fields of the HTTP route follow
 * from this table.  configure_queue()'s arguments and the columns of
 * errand.queues are declared in SQL, and matched with it by name.
 *
 * X(constant, name, type, default, flags, duty)
 *
 * The duty is the scheduler's work that a change of the setting may bring
 * forward, or DUTY_ANNOUNCE if there is none.  errand._jobs repeats the default
 * of max_attempts.
 */
/* clang-format off */
#define QUEUE_SETTINGS(X) \
	X(PAUSED,            paused,            BOOL,     false,         SETTING_NO_ARGUMENT | SETTING_NO_RESET, DUTY_ANNOUNCE) \
	X(LEASE,             lease,             INTERVAL, SECONDS(30),   SETTING_POSITIVE,    DUTY_ANNOUNCE) \
	X(MAX_ATTEMPTS,      max_attempts,      INT4,     20,            0,                   DUTY_ANNOUNCE) \
	X(BACKOFF,           backoff,           INTERVAL, SECONDS(1),    0,                   DUTY_ANNOUNCE) \
	X(MAX_BACKOFF,       max_backoff,       INTERVAL, SECONDS(3600), 0,                   DUTY_ANNOUNCE) \
	X(KEEP_COMPLETED,    keep_completed,    INTERVAL, DAYS(1),       0,                   DUTY_PRUNE_DONE) \
	X(KEEP_DEAD,         keep_dead,         INTERVAL, DAYS(30),      0,                   DUTY_PRUNE_DEAD) \
	X(MAX_RUNNING,       max_running,       INT4,     0,             0,                   DUTY_ANNOUNCE) \
	X(RATE_LIMIT,        rate_limit,        INT4,     0,             0,                   DUTY_ANNOUNCE) \
	X(RATE_PERIOD,       rate_period,       INTERVAL, SECONDS(1),    SETTING_POSITIVE,    DUTY_UNPARK_ALL) \
	X(GROUP_CONCURRENCY, group_concurrency, INT4,     1,             SETTING_POSITIVE,    DUTY_ADMIT_ALL) \
	X(GROUP_BATCH,       group_batch,       BOOL,     false,         0,                   DUTY_ANNOUNCE) \
	X(DEAD_LETTER_QUEUE, dead_letter_queue, TEXT,     NULL,          SETTING_OPTIONAL,    DUTY_ANNOUNCE) \
	X(MAX_AGE,           max_age,           INTERVAL, SECONDS(0),    SETTING_OPTIONAL | SETTING_POSITIVE, DUTY_EXPIRE) \
	X(EXPIRE_IN_PLACE,   expire_in_place,   BOOL,     false,         SETTING_NO_ARGUMENT, DUTY_ANNOUNCE) \
	X(TIMEOUT,           timeout,           INTERVAL, SECONDS(0),    SETTING_OPTIONAL | SETTING_POSITIVE, DUTY_ANNOUNCE) \
	X(TENANT_MAX_RUNNING, tenant_max_running, INT4,   0,             0,                   DUTY_UNPARK_ALL) \
	X(TENANT_RATE_LIMIT, tenant_rate_limit, INT4,     0,             0,                   DUTY_UNPARK_ALL) \
	/* It is on its way between shards, and reads as paused: see moves/moves.h. */ \
	X(MOVING,            moving,            BOOL,     false,         SETTING_NO_ARGUMENT | SETTING_NO_RESET, DUTY_ANNOUNCE)
/* clang-format on */

#define SETTING_POSITIVE 0x01	 /* zero is refused, as negative values are */
#define SETTING_OPTIONAL 0x02	 /* it has no default: see setting_is_set() */
#define SETTING_NO_ARGUMENT 0x04 /* configure_queue() does not take it */
#define SETTING_NO_RESET 0x08	 /* nor may its "reset" name it */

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
#define SETTING_MEMBER(constant, name, type, ...) SETTING_TYPE_##type name;

/* A queue's settings, with the defaults filled in. */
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

#endif /* ERRAND_SETTINGS_H */
