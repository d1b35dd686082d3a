/*
 * handler_row.c
 *	  The table of handlers.
 *
 * A worker reads its handler's row with every claim, so that is done without
 * SQL.  The rest is rare.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "store/handler_row.h"
#include "store/spi.h"
#include "store/store.h"
#include "wakeup/pending_wakeups.h"

Oid
handler_table(void)
{
	catalog_require();
	return catalog_table(TABLE_HANDLER);
}

bool
handler_find(const char *queue, Handler *handler)
{
	Datum key = CStringGetTextDatum(queue);
	Store store;
	Row row;
	bool found;

	store_open(&store, NULL);
	found = row_find(&store, INDEX_HANDLER, 1, &key, &row);
	if (found)
		*handler = (Handler){
			.queue = queue,
			.command = TextDatumGetCString(row.values[HANDLER_COMMAND]),
			.role = DatumGetObjectId(row.values[HANDLER_ROLE]),
			.concurrency = DatumGetInt32(row.values[HANDLER_CONCURRENCY]),
			.signature = DatumGetByteaP(row.values[HANDLER_SIGNATURE])};
	store_close(&store);
	return found;
}

List *
handler_queues(void)
{
	return spi_text_list(spi_read("SELECT queue FROM errand._handler", NULL));
}

void
handler_write(const Handler *handler)
{
	SpiParams *params = spi_texts(handler->queue, handler->command);

	spi_add(params, REGROLEOID, ObjectIdGetDatum(handler->role));
	spi_add(params, INT4OID, Int32GetDatum(handler->concurrency));
	spi_add(params, BYTEAOID, PointerGetDatum(handler->signature));
	spi_query("set_handler",
			  "INSERT INTO errand._handler VALUES ($1, $2, $3, $4, $5) "
			  "ON CONFLICT (queue) DO UPDATE SET command = $2, role = $3, "
			  "concurrency = $4, signature = $5, last_error = NULL",
			  params);
	pending_duty(handler->queue, DUTY_DISPATCH, AT_ONCE);
}

bool
handler_delete(const char *queue)
{
	SpiRows *deleted = spi_query("drop_handler",
								 "DELETE FROM errand._handler WHERE queue = $1",
								 spi_texts(queue));

	if (deleted->count > 0)
		pending_duty(queue, DUTY_DISPATCH, AT_ONCE);
	return deleted->count > 0;
}

void
handler_note_error(const char *queue, const char *error)
{
	spi_query("fail",
			  "UPDATE errand._handler SET last_error = $2 WHERE queue = ("
			  "SELECT queue FROM errand._handler "
			  "WHERE queue = $1 AND last_error IS DISTINCT FROM $2 "
			  "FOR UPDATE SKIP LOCKED)",
			  spi_texts(queue, error));
}
