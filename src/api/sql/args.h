/*
 * args.h
 *	  Taking the arguments of a SQL function.
 *
 * Given a name, a NULL argument raises 22004.  The opt_ forms return NULL.
 */
#ifndef ERRAND_ARGS_H
#define ERRAND_ARGS_H

#include "datatype/timestamp.h"
#include "fmgr.h"
#include "utils/jsonb.h"

extern Datum arg_required(FunctionCallInfo fcinfo, int n, const char *name);
extern char *arg_text(FunctionCallInfo fcinfo, int n, const char *name);
extern char *opt_text(FunctionCallInfo fcinfo, int n);
extern Jsonb *opt_jsonb(FunctionCallInfo fcinfo, int n);
extern Interval *opt_interval(FunctionCallInfo fcinfo, int n);
extern bool opt_bool(FunctionCallInfo fcinfo, int n); /* NULL is false */

/* A NULL array has no elements; a NULL element is refused. */
extern const char **opt_texts(FunctionCallInfo fcinfo, int n, const char *name,
							  int *count);

/* Returning a set.  Raises 55000 unless SQL expects that many columns. */
extern void result_begin(FunctionCallInfo fcinfo, int ncolumns);
extern void result_add(FunctionCallInfo fcinfo, Datum *values, bool *nulls);
extern void result_add_id(FunctionCallInfo fcinfo, int64 id); /* 0 is NULL */

/* Returning one row. */
extern Datum result_row(FunctionCallInfo fcinfo, int ncolumns, Datum *values,
						bool *nulls);
extern Datum text_or_null(const char *text, bool *isnull);

#endif /* ERRAND_ARGS_H */
