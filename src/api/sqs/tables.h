/*
 * tables.h
 *	  Finding rows of the endpoint's own tables.  Nothing here checks access.
 */
#ifndef ERRAND_SQS_TABLES_H
#define ERRAND_SQS_TABLES_H

#include "utils/jsonb.h"

#include "api/sqs/text.h"
#include "store/spi.h"

#define MAX_ACCESS_KEY_ID 128
#define MAX_SECRET 128

/* These two use no SQL, and read the newest committed row. */
extern bool table_find_key(const char *access_key_id, char **secret, Oid *role);
extern Jsonb *table_find_attributes(const char *queue); /* or NULL */

/* The first column of spi_query(), for parameters that are all texts. */
#define table_query(writer, sql, ...) \
	spi_text_list(spi_query(writer, sql, spi_texts(__VA_ARGS__)))

#define int_of(text) ((int64) strtoll(text, NULL, 10))

#endif /* ERRAND_SQS_TABLES_H */
