/*-------------------------------------------------------------------------
 *
 * embedded.c
 *	  Static files that are built into the library.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/rest/embedded.h"

#define EMBED(name, bytes) {name, bytes, sizeof(bytes) - 1},

static const EmbeddedFile files[] = {
#include "build/embedded.inc"
};

const EmbeddedFile *
embedded_file(const char *name)
{
	for (size_t i = 0; i < lengthof(files); i++)
	{
		if (strcmp(files[i].name, name) == 0)
			return &files[i];
	}
	return NULL;
}
