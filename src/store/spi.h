/*
 * spi.h
 *	  SQL on the extension's own tables, for the paths that are not hot.
 */
#ifndef ERRAND_SPI_H
#define ERRAND_SPI_H

#include "executor/spi.h"

typedef struct SpiSession
{
	Oid user;
	int security;
	int guc_level;
} SpiSession;

/*
 * Between these, SPI is connected and runs as the extension's owner with a
 * safe search_path.  Check the caller's access first.  An error needs no
 * spi_end().  writer is as for store_open().  Write the job, payload, key and
 * slot tables through the store, never with SQL.
 */
extern void spi_begin(SpiSession *session, const char *writer);
extern void spi_end(SpiSession *session);

/* Returns the rows processed.  nulls is as for SPI, and may be NULL. */
extern uint64 spi_run(const char *sql, int nargs, Oid *types, Datum *values,
					  const char *nulls);

#endif /* ERRAND_SPI_H */
