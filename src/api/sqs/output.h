/*
 * output.h
 *	  Writing a reply in either protocol.
 */
#ifndef ERRAND_SQS_OUTPUT_H
#define ERRAND_SQS_OUTPUT_H

#include "lib/stringinfo.h"

#include "api/sqs/fault.h"

#define MAX_OUTPUT_DEPTH 6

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
	bool json;
	const char *request_id;
	int depth;
	OutputLevel levels[MAX_OUTPUT_DEPTH];
} Output;

/* These follow the caller's setting of the first three members. */
extern void out_begin(Output *out, const char *action, bool has_result);
extern void out_end(Output *out, const char *action, bool has_result);
extern void out_fault(Output *out, const Fault *fault);

/*
 * name is a member's in a structure and a key in a map; a list ignores it.
 * A NULL text, an empty list and an empty map are left out.
 */
extern void out_text(Output *out, const char *name, const char *text);
extern void out_int(Output *out, const char *name, int64 value);
extern void out_bool(Output *out, const char *name, bool value);
extern void out_struct(Output *out, const char *name);
extern void out_list(Output *out, const char *name, const char *item);
extern void out_map(Output *out, const char *name, const char *item,
					const char *key);
extern void out_close(Output *out); /* the last of those three */

#endif /* ERRAND_SQS_OUTPUT_H */
