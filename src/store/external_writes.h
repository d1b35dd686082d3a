/*
 * external_writes.h
 *	  Rows that something other than errand writes.
 */
#ifndef ERRAND_EXTERNAL_WRITES_H
#define ERRAND_EXTERNAL_WRITES_H

#include "access/xact.h"
#include "miscadmin.h"

/* The security context of errand's own SQL, which is no outside write. */
#define SECURITY_OWN_SQL \
	(SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION | \
	 SECURITY_NOFORCE_RLS)

/* Why nothing may be written now, or NULL.  Follows catalog_require(). */
extern const char *external_writer(void);

/* Raises unless this transaction may change the queue. */
extern void check_writable(const char *writer);

extern void external_writes_note(int64 id);
extern bool external_writes_pending(void);
extern void external_writes_settle(void);
extern void external_writes_at_xact(XactEvent event);

#endif /* ERRAND_EXTERNAL_WRITES_H */
