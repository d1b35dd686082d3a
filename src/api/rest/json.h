/*
 * json.h
 *	  The JSON of errand's own routes, in both directions.
 */
#ifndef ERRAND_HTTP_JSON_H
#define ERRAND_HTTP_JSON_H

#include "http/request.h"
#include "store/spi.h"
#include "util/fields.h"
#include "util/json_text.h"

/*
 * decode.c.  The body's JSON; an empty body is an empty object.  With "repair",
 * what jsonb cannot hold is replaced rather than refused.
 */
extern Jsonb *body_json(const Request *request, bool repair);

/* The same, for a body that must be an object. */
extern JsonbContainer *body_object(const Request *request, bool repair);

/* The body's text, whatever that is, as a JSON string. */
extern Jsonb *body_as_string(const Request *request);

/* fields_read() of the body, for an array of names. */
#define body_fields(request, names, values) \
	fields_read(body_object(request, false), names, lengthof(names), values)

/*
 * The same with "repair", for a report of work that has been done.  To refuse
 * that would only make the work run again, and end in the same report.
 */
#define report_fields(request, names, values) \
	fields_read(body_object(request, true), names, lengthof(names), values)

/* Sets values[i] to the query's parameter names[i] or NULL; refuses others. */
extern void query_read(const Request *request, const char *const *names,
					   int count, const char **values);

/*
 * A parameter's text, as the value that a body would have for an argument of
 * that SQL type.  NULL gives null.
 */
extern JsonbValue query_value(const char *name, Oid type, const char *text);
extern Jsonb *text_to_jsonb(const char *name, const char *text);
extern int64 text_to_int64(const char *name, const char *text);
extern JobState text_to_state(const char *name, const char *text);

static inline bool
is_given(const JsonbValue *value)
{
	return value->type != jbvNull;
}

/* Each returns NULL for a field that is absent or null. */
extern char *optional_text(const char *name, const JsonbValue *value);
extern Interval *optional_duration(const char *name, const JsonbValue *value);
extern Jsonb *optional_jsonb(JsonbValue *value);
extern const char **optional_texts(const char *name, const JsonbValue *value,
								   int *count);
extern void require_field(const char *name, const JsonbValue *value);

/* When a request that may wait for so long, or not at all, must be answered. */
extern TimestampTz wait_deadline(const Request *request, const Interval *wait);

/* encode.c.  Opens the reply's object, which the handler must close. */
extern StringInfo reply_object(Request *request, int status);

/* Appends a member for each column of the row. */
extern void put_columns(StringInfo out, const SpiRows *rows, int64 row);

/*
 * Appends an array with an object for each row.  It stops once "out" has
 * reached max_bytes, but writes at least one.  Returns how many it wrote.
 */
extern int64 put_rows(StringInfo out, const char *name, const SpiRows *rows,
					  int64 max_bytes);

/* Whole replies: a result's first row, one member, or a job's new state. */
extern void reply_row(Request *request, const SpiRows *rows);
extern void reply_count(Request *request, const char *name, int64 count);
extern void reply_flag(Request *request, const char *name, bool value);
extern void reply_job_state(Request *request, const Job *job);

/* The id of a job that was enqueued: 201, or 200 if its key was held. */
extern void reply_enqueued(Request *request, const JobSpec *spec);

#endif /* ERRAND_HTTP_JSON_H */
