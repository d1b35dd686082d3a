/*
 * json_text.h
 *	  Writing JSON text.
 *
 * Each put_ function appends a member to the object that is open at the end of
 * "out", with a comma before it if one is needed.  With a NULL name it appends
 * an element to an open array.  The caller writes the outermost bracket.
 */
#ifndef ERRAND_JSON_TEXT_H
#define ERRAND_JSON_TEXT_H

#include "datatype/timestamp.h"
#include "lib/stringinfo.h"
#include "utils/jsonb.h"

/* "json" is copied as it is.  Pass "{" or "[" to open an object or array. */
extern void put_raw(StringInfo out, const char *name, const char *json);

extern void put_int(StringInfo out, const char *name, int64 value);
extern void put_bool(StringInfo out, const char *name, bool value);

/* These write null for a NULL pointer, for NO_TIME, and for the id 0. */
extern void put_text(StringInfo out, const char *name, const char *text);
extern void put_jsonb(StringInfo out, const char *name, Jsonb *value);
extern void put_time(StringInfo out, const char *name, TimestampTz time);
extern void put_id(StringInfo out, const char *name, int64 id);

/* A value of an SQL type that errand's views use; an interval in seconds. */
extern void put_datum(StringInfo out, const char *name, Oid type, Datum value);

#endif /* ERRAND_JSON_TEXT_H */
