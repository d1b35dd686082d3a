/*
 * embedded.h
 *	  Static files that are built into the library; embed.mk lists them.
 */
#ifndef ERRAND_EMBEDDED_H
#define ERRAND_EMBEDDED_H

typedef struct EmbeddedFile
{
	const char *name; /* such as "ui/index.html" */
	const char *data; /* followed by a zero byte */
	int size;
} EmbeddedFile;

extern const EmbeddedFile *embedded_file(const char *name); /* or NULL */

#endif /* ERRAND_EMBEDDED_H */
