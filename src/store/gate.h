/*
 * gate.h
 *	  Rows that something other than errand writes.
 */
#ifndef ERRAND_GATE_H
#define ERRAND_GATE_H

#include "miscadmin.h"

/* The security context of errand's own SQL, which is no outside write. */
#define GATE_OWN_SQL \
	(SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION | \
	 SECURITY_NOFORCE_RLS)

/* Why nothing may be written now, or NULL.  Follows catalog_require(). */
extern const char *gate_closed_reason(void);

/* Raises unless this transaction may change the queue. */
extern void gate_check(const char *writer);

extern void gate_note_write(int64 id);
extern void gate_settle(void);
extern void gate_install_hooks(void);

#endif /* ERRAND_GATE_H */
