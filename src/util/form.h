/*
 * form.h
 *	  Decoding percent-encoded text: URL paths, query strings and forms.
 *
 * Results are in the current memory context, and each is followed by a zero
 * byte.
 */
#ifndef ERRAND_FORM_H
#define ERRAND_FORM_H

#include "nodes/pg_list.h"

#include "util/bytes.h"

/* One name=value, decoded.  A name with no "=" has an empty value. */
typedef struct FormField
{
	Bytes name;
	Bytes value;
} FormField;

typedef enum FormResult
{
	FORM_OK,
	FORM_BAD_ESCAPE, /* a "%" without two hexadecimal digits */
	FORM_TOO_MANY_FIELDS
} FormResult;

/*
 * Sets *fields to the FormFields of a query string or a form, in order.  They
 * may hold any bytes.  It raises no error for bad input, so that each protocol
 * can report that in its own terms.
 */
extern FormResult form_parse(Bytes form, int max_fields, List **fields);

/*
 * These two are for text.  They raise 22023 for a bad escape, a zero byte or
 * bad UTF-8, so the "data" of each name and value is a whole C string.  In a
 * path, unlike a form, "+" stands for itself.
 */
extern List *form_parse_text(const char *form);
extern char *path_decode_text(const char *path, int length);

#endif /* ERRAND_FORM_H */
