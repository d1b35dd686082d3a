/*
 * wal.c
 *	  Making a change to a sequence durable before its transaction ends.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "fmgr.h"

PG_FUNCTION_INFO_V1(errand_router_flush_wal);

Datum
errand_router_flush_wal(PG_FUNCTION_ARGS)
{
	if (!XLogRecPtrIsInvalid(XactLastRecEnd))
		XLogFlush(XactLastRecEnd);
	PG_RETURN_VOID();
}
