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
 * decode.c.  The body's object; an empty body is an empty one.  With "repair",
 * what a string cannot hold is replaced rather than refused.
 */
extern JsonbContainer *body_object(const Request *request, bool repair);

/* fields_read() of the body, for an array of names. */
#define body_fields(request, names, values) \
	fields_read(body_object(request, false), names, lengthof(names), values)

/* Sets values[i] to the query's parameter names[i] or NULL; refuses others. */
extern void query_read(const Request *request, const char *const *names,
					   int count, const char **values);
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

#endif /* ERRAND_HTTP_JSON_H */
