/*
 * bytes.h
 *	  A run of bytes that may hold zeros, and need not be valid text.
 */
#ifndef ERRAND_BYTES_H
#define ERRAND_BYTES_H

typedef struct Bytes
{
	const char *data;
	int length;
} Bytes;

static inline Bytes
bytes_of(const char *text)
{
	return (Bytes){text, (int) strlen(text)};
}

#endif /* ERRAND_BYTES_H */
