/*
 * json.h
 *	  The JSON of errand's own routes, in both directions.
 */
#ifndef ERRAND_HTTP_JSON_H
#define ERRAND_HTTP_JSON_H

#include "api/rest/api.h"
#include "store/spi.h"
#include "util/fields.h"
#include "util/json_text.h"

/*
 * decode.c.  Each finds its argument by name, and returns NULL if that is
 * absent.  So is a parameter that is empty, and any null field but "payload".
 */
extern const char *path_text(const Call *call, const char *name);
extern const char *query_text(Call *call, const char *name);
extern const JsonbValue *body_value(Call *call, const char *name);

/*
 * The same from wherever the route takes it.  Text from the address becomes
 * what a body would have for an argument of that SQL type.
 */
extern const JsonbValue *input_value(Call *call, const char *name, Oid type);

/* Refuse any parameter, and in the second any field, that was not asked for. */
extern void query_end(Call *call);
extern void input_end(Call *call);

/* The whole body.  In the first two, an empty one is an empty object. */
extern Jsonb *body_json(const Call *call);
extern JsonbContainer *body_object(Call *call);
extern Jsonb *body_as_string(const Call *call); /* its text, whatever it is */

/* Each raises, naming the argument, for a value that is not of its kind. */
extern Jsonb *text_to_jsonb(const char *name, const char *text);
extern int64 text_to_int64(const char *name, const char *text);
extern JsonbContainer *value_to_array(const char *name, const JsonbValue *value,
									  const char *elements);
extern const char **optional_texts(const char *name, const JsonbValue *value,
								   int *count);
extern Datum value_to_datum(const char *name, Oid type,
							const JsonbValue *value);
extern void require_field(const char *name, const JsonbValue *value);

/* When a request must be answered, if it may "wait"; AT_ONCE if it may not. */
extern TimestampTz wait_deadline(Call *call);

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

/* Raises the 404 for the job, cron, subscription or queue in the path. */
#define refuse_absent(call) not_found("%s", describe_absent(call))
extern char *describe_absent(const Call *call);

#endif /* ERRAND_HTTP_JSON_H */
