/*
 * output.h
 *	  Writing a reply in any of the three formats.
 */
#ifndef ERRAND_SQS_OUTPUT_H
#define ERRAND_SQS_OUTPUT_H

#include "lib/stringinfo.h"

#include "api/sqs/fault.h"

#define MAX_OUTPUT_DEPTH 6

typedef enum OutputFormat
{
	FORMAT_JSON,	  /* the JSON protocol */
	FORMAT_QUERY_XML, /* the Query protocol */
	FORMAT_QUERY_JSON /* the same, for a client that accepts only JSON */
} OutputFormat;

typedef struct OutputLevel
{
	const char *name;
	const char *item; /* of a list or map: the element that XML repeats */
	const char *key;  /* of a map: the element that names each Value */
	int start;		  /* where it began in the buffer */
	int count;
} OutputLevel;

typedef struct Output
{
	StringInfo buffer;
	OutputFormat format;
	const char *request_id;
	int depth;
	OutputLevel levels[MAX_OUTPUT_DEPTH];
} Output;

/* The caller must first set buffer, format and request_id. */
extern void out_begin(Output *out, const char *action, bool has_result);
extern void out_end(Output *out, const char *action, bool has_result);
extern void out_fault(Output *out, const Fault *fault);

/*
 * name is a member's in a structure and a key in a map; a list ignores it.
 * A NULL text is left out.  So is an empty list or map, except that
 * FORMAT_QUERY_JSON writes null.
 */
extern void out_text(Output *out, const char *name, const char *text);
extern void out_struct(Output *out, const char *name);
extern void out_list(Output *out, const char *name, const char *item);
extern void out_map(Output *out, const char *name, const char *item,
					const char *key);
extern void out_close(Output *out); /* the last of those three */

/* A number or a boolean, which JSON writes without quotes. */
extern void out_literal(Output *out, const char *name, const char *literal);

#endif /* ERRAND_SQS_OUTPUT_H */
