/*-------------------------------------------------------------------------
 *
 * route_admin.c
 *	  The routes that show and manage queues, crons and workers.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "admin/admin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "cron/cron.h"
#include "cron/crons.h"
#include "policy/access.h"
#include "store/spi.h"
#include "util/check.h"

void
reply_view(Request *request, const char *name, const char *query)
{
	SpiRows *rows = spi_query_as_caller(query, NULL);
	StringInfo out = reply_object(request, 200);

	if (put_rows(out, name, rows, MAX_CLAIM_BYTES) < rows->count)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("list of %s is too large for a reply", name),
				errhint("Query the view errand.%s.", name));
	appendStringInfoChar(out, '}');
}

void
route_list_queues(Request *request, const char *const *args)
{
	reply_view(request, "queues", "SELECT * FROM errand.queues ORDER BY queue");
}

void
route_list_crons(Request *request, const char *const *args)
{
	reply_view(request, "crons", "SELECT * FROM errand.crons ORDER BY name");
}

void
route_list_handlers(Request *request, const char *const *args)
{
	reply_view(request, "handlers",
			   "SELECT * FROM errand.handlers ORDER BY queue");
}

void
route_list_workers(Request *request, const char *const *args)
{
	reply_view(request, "workers", "SELECT * FROM errand.workers");
}

#define no_such_queue(queue) \
	not_found("queue \"%s\" has no jobs and no settings", queue)

void
route_get_queue(Request *request, const char *const *args)
{
	SpiRows *rows;

	check_queue_name("queue", args[0]);
	access_require(args[0], ACCESS_READ);
	rows = spi_query_as_caller("SELECT * FROM errand.queues WHERE queue = $1",
							   spi_texts(args[0]));
	if (rows->count == 0)
		no_such_queue(args[0]);
	reply_row(request, rows);
}

static Datum
setting_from_json(const SettingInfo *setting, const JsonbValue *value)
{
	switch (setting->type)
	{
		case BOOLOID:
			return BoolGetDatum(field_bool(setting->name, value));
		case INT4OID:
			return Int32GetDatum(field_int32(setting->name, value));
		case INTERVALOID:
			return IntervalPGetDatum(field_duration(setting->name, value));
		case TEXTOID:
			return CStringGetTextDatum(field_text(setting->name, value));
		default:
			elog(ERROR, "setting \"%s\" has unexpected type %u", setting->name,
				 setting->type);
	}
}

/* Its fields are "reset", and each setting that configure_queue() takes. */
void
route_configure_queue(Request *request, const char *const *args)
{
	const char *names[NUM_SETTINGS] = {"reset"};
	JsonbValue values[NUM_SETTINGS];
	int count = 1;
	SettingsChange change = {0};
	const char **resets;
	int nresets;

	for (int setting = FIRST_SETTING; setting < NUM_SETTINGS; setting++)
	{
		if (!(setting_info[setting].flags & SETTING_NO_ARGUMENT))
			names[count++] = setting_info[setting].name;
	}
	fields_read(body_object(request, false), names, count, values);

	resets = optional_texts(names[0], &values[0], &nresets);
	for (int i = 0; i < nresets; i++)
		change.reset[setting_from_name(resets[i])] = true;
	for (int i = 1; i < count; i++)
	{
		Setting setting = setting_from_name(names[i]);

		change.set[setting] = is_given(&values[i]);
		if (change.set[setting])
			change.values[setting] =
				setting_from_json(&setting_info[setting], &values[i]);
	}
	queue_configure(args[0], &change);
	route_get_queue(request, args);
}

/* Some clients cannot send a body with DELETE, so the query will do too. */
void
route_drop_queue(Request *request, const char *const *args)
{
	static const char *const names[] = {"force"};
	JsonbValue value;
	const char *text;
	bool force = false;

	body_fields(request, names, &value);
	query_read(request, names, lengthof(names), &text);
	if (text != NULL && !parse_bool(text, &force))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("force must be true or false, not \"%s\"", excerpt(text)));
	if (is_given(&value))
		force = field_bool(names[0], &value);
	if (!queue_drop(args[0], force))
		no_such_queue(args[0]);
	reply_flag(request, "dropped", true);
}

void
route_pause_queue(Request *request, const char *const *args)
{
	queue_set_paused(args[0], true);
	reply_flag(request, "paused", true);
}

void
route_resume_queue(Request *request, const char *const *args)
{
	queue_set_paused(args[0], false);
	reply_flag(request, "paused", false);
}

void
route_purge_queue(Request *request, const char *const *args)
{
	static const char *const names[] = {"states"};
	JsonbValue value;
	const char **texts;
	JobState *states;
	int count;

	body_fields(request, names, &value);
	texts = optional_texts(names[0], &value, &count);
	states = palloc((count + 1) * sizeof(JobState));
	for (int i = 0; i < count; i++)
		states[i] = text_to_state(names[0], texts[i]);
	if (texts == NULL)
		states[count++] = JOB_READY;
	reply_count(request, "purged", queue_purge(args[0], states, count));
}

void
route_retry_dead(Request *request, const char *const *args)
{
	reply_count(request, "retried", queue_retry_dead(args[0]));
}

/* A client of HTTP does not see the server's warnings, so the reply has them.
 */
static void
put_cron_warnings(StringInfo out, const CronSpec *cron)
{
	CronSchedule schedule;
	ListCell *cell;

	cron_parse(cron->spec, cron->timezone ? cron->timezone : DEFAULT_CRON_ZONE,
			   &schedule);
	if (schedule.warnings == NIL)
		return;

	put_raw(out, "warnings", "[");
	foreach (cell, schedule.warnings)
	{
		const CronWarning *warning = lfirst(cell);

		put_raw(out, NULL, "{");
		put_text(out, "message", warning->message);
		put_text(out, "hint", warning->hint);
		appendStringInfoChar(out, '}');
	}
	appendStringInfoChar(out, ']');
}

void
route_set_cron(Request *request, const char *const *args)
{
	enum
	{
		SPEC,
		QUEUE,
		PAYLOAD,
		TIMEZONE,
		PRIORITY,
		MISSED,
		OVERLAP,
		MAX_ATTEMPTS,
		TIMEOUT,
		TENANT
	};
	static const char *const names[] = {
		"spec",	  "queue",	 "payload",		 "timezone", "priority",
		"missed", "overlap", "max_attempts", "timeout",	 "tenant"};
	JsonbValue values[lengthof(names)];
	uint32 present = body_fields(request, names, values);
	CronSpec cron = {.name = args[0]};
	StringInfo out;

	require_field(names[SPEC], &values[SPEC]);
	require_field(names[QUEUE], &values[QUEUE]);
	cron.spec = field_text(names[SPEC], &values[SPEC]);
	cron.queue = field_text(names[QUEUE], &values[QUEUE]);
	if (present & (1 << PAYLOAD))
		cron.payload = JsonbValueToJsonb(&values[PAYLOAD]);
	cron.timezone = optional_text(names[TIMEZONE], &values[TIMEZONE]);
	cron.missed = optional_text(names[MISSED], &values[MISSED]);
	if (is_given(&values[PRIORITY]))
		cron.priority = field_int64(names[PRIORITY], &values[PRIORITY]);
	if (is_given(&values[OVERLAP]))
		cron.no_overlap = !field_bool(names[OVERLAP], &values[OVERLAP]);
	cron.has_max_attempts = is_given(&values[MAX_ATTEMPTS]);
	if (cron.has_max_attempts)
		cron.max_attempts =
			field_int32(names[MAX_ATTEMPTS], &values[MAX_ATTEMPTS]);
	if (is_given(&values[TIMEOUT]))
		cron.timeout = field_duration(names[TIMEOUT], &values[TIMEOUT]);
	cron.tenant = optional_text(names[TENANT], &values[TENANT]);

	out = reply_object(request, 200);
	put_time(out, "next_run_at", crons_set(&cron));
	put_cron_warnings(out, &cron);
	appendStringInfoChar(out, '}');
}

static void
require_cron(bool found, const char *name)
{
	if (!found)
		not_found("cron \"%s\" does not exist", excerpt(name));
}

void
route_drop_cron(Request *request, const char *const *args)
{
	require_cron(crons_drop(args[0]), args[0]);
	reply_flag(request, "dropped", true);
}

void
route_pause_cron(Request *request, const char *const *args)
{
	require_cron(crons_set_paused(args[0], true), args[0]);
	reply_flag(request, "paused", true);
}

void
route_resume_cron(Request *request, const char *const *args)
{
	require_cron(crons_set_paused(args[0], false), args[0]);
	reply_flag(request, "paused", false);
}
