/*
 * gate.h
 *	  Rows that something other than errand writes.
 */
#ifndef ERRAND_GATE_H
#define ERRAND_GATE_H

/* Why nothing may be written now, or NULL.  Follows catalog_require(). */
extern const char *gate_closed_reason(void);

/* Raises unless this transaction may change the queue. */
extern void gate_check(const char *writer);

extern void gate_note_write(int64 id);
extern void gate_settle(void);
extern void gate_set_own_sql(bool own);
extern void gate_install_hooks(void);

#endif /* ERRAND_GATE_H */
