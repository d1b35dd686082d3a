/*
 * settings.h
 *	  A queue's settings.
 */
#ifndef ERRAND_SETTINGS_H
#define ERRAND_SETTINGS_H

#include "store/store.h"

/* The columns of errand._queue, and the arguments of configure_queue(). */
typedef enum Setting
{
	SETTING_PAUSED = 1,
	SETTING_LEASE,
	SETTING_MAX_ATTEMPTS,
	SETTING_BACKOFF,
	SETTING_MAX_BACKOFF,
	SETTING_KEEP_COMPLETED,
	SETTING_KEEP_DEAD,
	SETTING_MAX_RUNNING,
	SETTING_RATE_LIMIT,
	SETTING_RATE_PERIOD,
	SETTING_GROUP_CONCURRENCY,
	SETTING_GROUP_BATCH,
	SETTING_DEAD_LETTER_QUEUE,
	SETTING_MAX_AGE,
	SETTING_EXPIRE_IN_PLACE
} Setting;

#define NUM_SETTINGS (SETTING_EXPIRE_IN_PLACE + 1)

typedef struct Settings
{
	const char *queue;
	bool stored; /* false if these are only the defaults */
	bool paused;
	Interval lease;
	int32 max_attempts;
	Interval backoff;
	Interval max_backoff;
	Interval keep_completed;
	Interval keep_dead;
	int32 max_running;
	int32 rate_limit;
	Interval rate_period;
	int32 group_concurrency;
	bool group_batch;
	const char *dead_letter_queue;
	bool has_max_age;
	Interval max_age;
	bool expire_in_place;
} Settings;

/* Settings to change.  A zeroed one changes nothing, but stores the queue. */
typedef struct SettingsChange
{
	bool set[NUM_SETTINGS];
	bool reset[NUM_SETTINGS];
	Datum values[NUM_SETTINGS]; /* of the column's type */
} SettingsChange;

/* The newest committed settings, read once for each Store. */
extern const Settings *settings_get(Store *store, const char *queue);
extern void settings_write(Store *store, const char *queue,
						   const SettingsChange *change);
extern bool settings_delete(Store *store, const char *queue);

#endif /* ERRAND_SETTINGS_H */
