/*
 * fault.h
 *	  Errors under the names that SQS gives them.
 */
#ifndef ERRAND_SQS_FAULT_H
#define ERRAND_SQS_FAULT_H

typedef enum FaultKind
{
	FAULT_ACCESS_DENIED,
	FAULT_BATCH_EMPTY,
	FAULT_BATCH_ID_INVALID,
	FAULT_BATCH_ID_REPEATED,
	FAULT_BATCH_TOO_LONG,
	FAULT_BATCH_TOO_MANY,
	FAULT_INCOMPLETE_SIGNATURE,
	FAULT_INTERNAL,
	FAULT_INVALID_ACTION,
	FAULT_INVALID_ATTRIBUTE_NAME,
	FAULT_INVALID_ATTRIBUTE_VALUE,
	FAULT_INVALID_CONTENTS,
	FAULT_INVALID_HANDLE,
	FAULT_INVALID_PARAMETER,
	FAULT_MALFORMED_QUERY,
	FAULT_MISSING_ACTION,
	FAULT_MISSING_PARAMETER,
	FAULT_NO_QUEUE,
	FAULT_NO_RESOURCE,
	FAULT_NOT_IN_FLIGHT,
	FAULT_OVER_LIMIT,
	FAULT_QUEUE_EXISTS,
	FAULT_UNAVAILABLE,
	FAULT_UNKNOWN_KEY,
	FAULT_UNSIGNED,
	FAULT_UNSUPPORTED,
	FAULT_WRONG_SIGNATURE
} FaultKind;

#define NUM_FAULT_KINDS (FAULT_WRONG_SIGNATURE + 1)

typedef struct Fault
{
	const char *shape; /* the name in the JSON protocol */
	const char *code;  /* the older name, which both protocols carry */
	int status;
	const char *message;
} Fault;

static inline const char *
fault_party(const Fault *fault)
{
	return fault->status < 500 ? "Sender" : "Receiver";
}

/* Raises an error whose SQLSTATE stands for the kind. */
#define refuse(kind, ...) \
	ereport(ERROR, errcode(fault_sqlstate(kind)), errmsg(__VA_ARGS__))

#define refuse_parameter(...) refuse(FAULT_INVALID_PARAMETER, __VA_ARGS__)
#define refuse_missing(name) \
	refuse(FAULT_MISSING_PARAMETER, \
		   "the request must contain the parameter %s", name)

extern int fault_sqlstate(FaultKind kind);

/* Any error, as SQS would name it. */
extern Fault *fault_from_error(const ErrorData *error, int status);

/*
 * Calls the function.  If that calls refuse(), returns the fault, and otherwise
 * NULL; other errors pass through.  There is no subtransaction, so the function
 * may refuse only before it has written, and while it holds no resource.
 */
extern Fault *fault_catch(void (*function)(void *), void *arg);

#endif /* ERRAND_SQS_FAULT_H */
