/*
 * secret.c
 *	  Comparing secrets.
 *
 * The server has timingsafe_bcmp(), but before version 18 only in late minor
 * releases, and a library that called it would not load into the others.
 */
#include "postgres.h"

#include "util/secret.h"

bool
secret_equal(const void *a, const void *b, size_t length)
{
	const unsigned char *left = a;
	const unsigned char *right = b;

	/* Volatile, so that the compiler cannot stop at the first difference. */
	volatile unsigned char difference = 0;

	for (size_t i = 0; i < length; i++)
		difference |= left[i] ^ right[i];
	return difference == 0;
}
