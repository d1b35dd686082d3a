/*
 * tables.h
 *	  Finding rows of the endpoint's own tables.  Nothing here checks access.
 */
#ifndef ERRAND_SQS_TABLES_H
#define ERRAND_SQS_TABLES_H

#include "utils/jsonb.h"

#define MAX_ACCESS_KEY_ID 128
#define MAX_SECRET 128

/* These use no SQL, and read the newest committed row. */
extern bool table_find_key(const char *access_key_id, char **secret, Oid *role);
extern Jsonb *table_find_attributes(const char *queue); /* or NULL */

#endif /* ERRAND_SQS_TABLES_H */
