/*
 * secret.h
 *	  Comparing secrets.
 */
#ifndef ERRAND_SECRET_H
#define ERRAND_SECRET_H

/* Whether the bytes are equal, in a time that depends only on the length. */
extern bool secret_equal(const void *a, const void *b, size_t length);

#endif /* ERRAND_SECRET_H */
