/*
 * old_signatures.h
 *	  GRANT and REVOKE on a function, by the arguments that it used to have.
 */
#ifndef ERRAND_OLD_SIGNATURES_H
#define ERRAND_OLD_SIGNATURES_H

extern void old_signatures_install_hook(void);

#endif /* ERRAND_OLD_SIGNATURES_H */
