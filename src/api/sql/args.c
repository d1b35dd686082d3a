/*
 * args.c
 *	  Taking the arguments of a SQL function, and returning a set.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "util/shmem.h"
#include "api/sql/args.h"
#include "store/catalog.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* In another version of the extension the arguments may be others. */
static bool
is_null(FunctionCallInfo fcinfo, int n)
{
	if (errand_preloaded)
		catalog_require();
	return PG_ARGISNULL(n);
}

Datum
arg_required(FunctionCallInfo fcinfo, int n, const char *name)
{
	if (is_null(fcinfo, n))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not be null", name));
	return PG_GETARG_DATUM(n);
}

char *
arg_text(FunctionCallInfo fcinfo, int n, const char *name)
{
	return TextDatumGetCString(arg_required(fcinfo, n, name));
}

char *
opt_text(FunctionCallInfo fcinfo, int n)
{
	return is_null(fcinfo, n) ? NULL : TextDatumGetCString(PG_GETARG_DATUM(n));
}

Jsonb *
opt_jsonb(FunctionCallInfo fcinfo, int n)
{
	return is_null(fcinfo, n) ? NULL : PG_GETARG_JSONB_P(n);
}

Interval *
opt_interval(FunctionCallInfo fcinfo, int n)
{
	return is_null(fcinfo, n) ? NULL : PG_GETARG_INTERVAL_P(n);
}

bool
opt_bool(FunctionCallInfo fcinfo, int n)
{
	return !is_null(fcinfo, n) && PG_GETARG_BOOL(n);
}

const char **
opt_texts(FunctionCallInfo fcinfo, int n, const char *name, int *count)
{
	const char **texts;
	Datum *values;
	bool *nulls;

	*count = 0;
	if (is_null(fcinfo, n))
		return NULL;
	deconstruct_array(PG_GETARG_ARRAYTYPE_P(n), TEXTOID, -1, false,
					  TYPALIGN_INT, &values, &nulls, count);
	texts = palloc(*count * sizeof(char *));
	for (int i = 0; i < *count; i++)
	{
		if (nulls[i])
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("%s must not contain null", name),
					errdetail("Element %d is null.", i + 1));
		texts[i] = TextDatumGetCString(values[i]);
	}
	return texts;
}

static void
check_columns(TupleDesc desc, int ncolumns)
{
	if (desc == NULL || desc->natts != ncolumns)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the errand library does not match the installed "
					   "extension"),
				errdetail("A function does not return %d columns.", ncolumns));
}

void
result_begin(FunctionCallInfo fcinfo, int ncolumns)
{
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	check_columns(((ReturnSetInfo *) fcinfo->resultinfo)->setDesc, ncolumns);
}

void
result_add(FunctionCallInfo fcinfo, Datum *values, bool *nulls)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;

	tuplestore_putvalues(set->setResult, set->setDesc, values, nulls);
}

void
result_add_id(FunctionCallInfo fcinfo, int64 id)
{
	Datum value = Int64GetDatum(id);
	bool isnull = id == 0;

	result_add(fcinfo, &value, &isnull);
}

Datum
result_row(FunctionCallInfo fcinfo, int ncolumns, Datum *values, bool *nulls)
{
	TupleDesc desc = NULL;

	get_call_result_type(fcinfo, NULL, &desc);
	check_columns(desc, ncolumns);
	return HeapTupleGetDatum(
		heap_form_tuple(BlessTupleDesc(desc), values, nulls));
}

Datum
text_or_null(const char *text, bool *isnull)
{
	*isnull = text == NULL;
	return text ? CStringGetTextDatum(text) : 0;
}
