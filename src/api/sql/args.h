/*
 * args.h
 *	  Taking the arguments of a SQL function.
 *
 * Arguments are found by name.  One that the function lacks counts as NULL.
 */
#ifndef ERRAND_ARGS_H
#define ERRAND_ARGS_H

#include "datatype/timestamp.h"
#include "fmgr.h"
#include "nodes/pg_list.h"
#include "queue/options.h"
#include "utils/jsonb.h"

/* These raise 22004 for NULL. */
extern Datum required_arg(FunctionCallInfo fcinfo, const char *name);
extern char *required_text_arg(FunctionCallInfo fcinfo, const char *name);

/* Returns false for NULL, and then leaves *value alone. */
extern bool optional_arg(FunctionCallInfo fcinfo, const char *name,
						 Datum *value);

/* For NULL, these return NULL or "absent". */
extern char *text_arg(FunctionCallInfo fcinfo, const char *name);
extern Jsonb *jsonb_arg(FunctionCallInfo fcinfo, const char *name);
extern Interval *interval_arg(FunctionCallInfo fcinfo, const char *name);
extern bool bool_arg(FunctionCallInfo fcinfo, const char *name, bool absent);
extern int32 int32_arg(FunctionCallInfo fcinfo, const char *name, int32 absent);

/* A NULL array gives NULL and a count of 0.  A NULL element is refused. */
extern const char **texts_arg(FunctionCallInfo fcinfo, const char *name,
							  int *count);

/* The name of argument n, from 0.  It lasts until the next of these calls. */
extern const char *arg_name(FunctionCallInfo fcinfo, int n);

/* Takes every argument after the first as an option of a job. */
extern JobSpec job_spec_args(FunctionCallInfo fcinfo);

/* Returning a set.  Raises 55000 unless SQL expects that many columns. */
extern void result_begin(FunctionCallInfo fcinfo, int ncolumns);
extern void result_add(FunctionCallInfo fcinfo, Datum *values, bool *nulls);
extern void result_add_id(FunctionCallInfo fcinfo, int64 id); /* 0 is NULL */

/* Returning one row. */
extern Datum result_row(FunctionCallInfo fcinfo, int ncolumns, Datum *values,
						bool *nulls);
extern Datum text_or_null(const char *text, bool *isnull);

/* Returns a list of strings as a set of texts. */
extern Datum result_of_texts(FunctionCallInfo fcinfo, List *texts);

#endif /* ERRAND_ARGS_H */
