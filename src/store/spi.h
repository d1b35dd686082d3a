/*
 * spi.h
 *	  Running SQL from the library, for the paths that are not hot.
 *
 * Write the job, payload, key and slot tables through the store, never with
 * SQL.  Nothing here checks access: the caller must have done so.
 */
#ifndef ERRAND_SPI_H
#define ERRAND_SPI_H

#include "datatype/timestamp.h"
#include "executor/spi.h"

#define MAX_SPI_PARAMS 32

/* The values of $1, $2 and so on.  A zeroed one has none. */
typedef struct SpiParams
{
	int count;
	Oid types[MAX_SPI_PARAMS];
	Datum values[MAX_SPI_PARAMS];
	char nulls[MAX_SPI_PARAMS];
} SpiParams;

/* Each adds the next parameter, and returns its number. */
extern int spi_add(SpiParams *params, Oid type, Datum value);
extern int spi_add_nullable(SpiParams *params, Oid type, Datum value,
							bool present);
extern int spi_add_int64(SpiParams *params, int64 value);
extern int spi_add_text(SpiParams *params, const char *text); /* or NULL */
extern int spi_add_time(SpiParams *params, TimestampTz time); /* or NO_TIME */

/* New parameters that are these texts, any of which may be NULL. */
#define spi_texts(...) \
	spi_text_params((const char *[]){__VA_ARGS__}, \
					lengthof(((const char *[]){__VA_ARGS__})))

extern SpiParams *spi_text_params(const char **texts, int count);

/*
 * A statement's result, in the caller's memory context.  Large values stay in
 * their TOAST tables until they are read, so read them while the snapshot that
 * was active for the statement still is.
 */
typedef struct SpiRows
{
	int64 count;	   /* of rows returned, or else of rows changed */
	TupleDesc columns; /* NULL for a statement that returns no rows */
	HeapTuple *tuples;
} SpiRows;

/*
 * Each runs one statement, and needs an active snapshot.  params may be NULL.
 *
 * spi_query() runs as the extension's owner, and sees what this transaction
 * has written so far.  writer is as for store_open().
 *
 * spi_read() runs as the owner too, but reads with the active snapshot, so
 * that several calls see the same state.
 *
 * spi_query_as_caller() is for the public views, which show only what the
 * current user may see.
 */
extern SpiRows *spi_query(const char *writer, const char *sql,
						  SpiParams *params);
extern SpiRows *spi_read(const char *sql, SpiParams *params);
extern SpiRows *spi_query_as_caller(const char *sql, SpiParams *params);

/*
 * One value; rows and columns count from 0.  spi_text() takes a column of any
 * type.  For a null they return if_null, NULL, 0 and NO_TIME.
 */
extern Datum spi_value(const SpiRows *rows, int64 row, int column,
					   Datum if_null);
extern char *spi_text(const SpiRows *rows, int64 row, int column);
extern int64 spi_int64(const SpiRows *rows, int64 row, int column);
extern TimestampTz spi_time(const SpiRows *rows, int64 row, int column);

/* The texts of the first column, as a list. */
extern List *spi_text_list(const SpiRows *rows);

#endif /* ERRAND_SPI_H */
