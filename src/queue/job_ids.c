/*
 * job_ids.c
 *	  The argument "after": a list of jobs.
 */
#include "postgres.h"

#include "utils/array.h"

#include "queue/job_ids.h"
#include "util/check.h"
#include "util/fields.h"

static JobIds *
make_list(int count)
{
	JobIds *list = palloc0(sizeof(JobIds));

	if (count > MAX_PREREQUISITES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("after may name at most %d jobs, not %d",
					   MAX_PREREQUISITES, count));
	list->count = count;
	list->ids = palloc0(count * sizeof(int64));
	return list;
}

static void
refuse_null(void)
{
	ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("after must not contain null"));
}

JobIds *
job_ids_from_array(Datum array)
{
	ArrayType *ids = DatumGetArrayTypeP(array);
	JobIds *list = make_list(ArrayGetNItems(ARR_NDIM(ids), ARR_DIMS(ids)));

	if (array_contains_nulls(ids))
		refuse_null();
	memcpy(list->ids, ARR_DATA_PTR(ids), list->count * sizeof(int64));
	return list;
}

JobIds *
job_ids_from_json(const JsonbValue *array, bool names_ok)
{
	JsonbIterator *iterator;
	JsonbValue element;
	JobIds *list;

	if (array->type != jbvBinary ||
		!JsonContainerIsArray(array->val.binary.data))
		raise_invalid(errmsg("after must be an array"));

	list = make_list((int) JsonContainerSize(array->val.binary.data));
	iterator = JsonbIteratorInit(array->val.binary.data);
	JsonbIteratorNext(&iterator, &element, true);
	for (int i = 0; JsonbIteratorNext(&iterator, &element, true) == WJB_ELEM;
		 i++)
	{
		if (element.type == jbvNull)
			refuse_null();
		if (element.type != jbvString || !names_ok)
		{
			list->ids[i] = field_int64("an element of after", &element);
			continue;
		}
		if (list->names == NULL)
		{
			list->names = palloc0(list->count * sizeof(char *));
			list->entries = palloc0(list->count * sizeof(int));
		}
		list->names[i] = field_text("an element of after", &element);
	}
	return list;
}
