/*-------------------------------------------------------------------------
 *
 * fault.c
 *	  Errors under the names that SQS gives them.
 *
 * A refusal is an ordinary error, so it rolls its request back like any other.
 * Its SQLSTATE, of class ES, says which of SQS's names it goes by.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "errand.h"
#include "api/sqs/fault.h"

#define FAULT_CLASS MAKE_SQLSTATE('E', 'S', '0', '0', '0')

#define PLAIN(name, status) \
	{ \
		name, name, status, NULL \
	}
#define PREFIXED(name) \
	{ \
		name, "AWS.SimpleQueueService." name, 400, NULL \
	}

static const Fault faults[NUM_FAULT_KINDS] = {
	[FAULT_ACCESS_DENIED] = {"AccessDeniedException", "AccessDenied", 403,
							 NULL},
	[FAULT_BATCH_EMPTY] = PREFIXED("EmptyBatchRequest"),
	[FAULT_BATCH_ID_INVALID] = PREFIXED("InvalidBatchEntryId"),
	[FAULT_BATCH_ID_REPEATED] = PREFIXED("BatchEntryIdsNotDistinct"),
	[FAULT_BATCH_TOO_LONG] = PREFIXED("BatchRequestTooLong"),
	[FAULT_BATCH_TOO_MANY] = PREFIXED("TooManyEntriesInBatchRequest"),
	[FAULT_INCOMPLETE_SIGNATURE] = PLAIN("IncompleteSignature", 400),
	[FAULT_INTERNAL] = PLAIN("InternalFailure", 500),
	[FAULT_INVALID_ACTION] = PLAIN("InvalidAction", 400),
	[FAULT_INVALID_ATTRIBUTE_NAME] = PLAIN("InvalidAttributeName", 400),
	[FAULT_INVALID_ATTRIBUTE_VALUE] = PLAIN("InvalidAttributeValue", 400),
	[FAULT_INVALID_CONTENTS] = PLAIN("InvalidMessageContents", 400),
	[FAULT_INVALID_HANDLE] = PLAIN("ReceiptHandleIsInvalid", 404),
	[FAULT_INVALID_PARAMETER] = {"InvalidParameterValueException",
								 "InvalidParameterValue", 400, NULL},
	[FAULT_MALFORMED_QUERY] = PLAIN("MalformedQueryString", 400),
	[FAULT_MISSING_ACTION] = PLAIN("MissingAction", 400),
	[FAULT_MISSING_PARAMETER] = {"MissingRequiredParameterException",
								 "MissingParameter", 400, NULL},
	[FAULT_NO_QUEUE] = {"QueueDoesNotExist",
						"AWS.SimpleQueueService.NonExistentQueue", 400, NULL},
	[FAULT_NO_RESOURCE] = PLAIN("ResourceNotFoundException", 404),
	[FAULT_NOT_IN_FLIGHT] = PREFIXED("MessageNotInflight"),
	[FAULT_OVER_LIMIT] = PLAIN("OverLimit", 403),
	[FAULT_QUEUE_EXISTS] = {"QueueNameExists", "QueueAlreadyExists", 400, NULL},
	[FAULT_UNAVAILABLE] = PLAIN("ServiceUnavailable", 503),
	[FAULT_UNKNOWN_KEY] = PLAIN("InvalidClientTokenId", 403),
	[FAULT_UNSIGNED] = PLAIN("MissingAuthenticationToken", 403),
	[FAULT_UNSUPPORTED] = PREFIXED("UnsupportedOperation"),
	[FAULT_WRONG_SIGNATURE] = PLAIN("SignatureDoesNotMatch", 403),
};

int
fault_sqlstate(FaultKind kind)
{
	return MAKE_SQLSTATE('E', 'S', '1', '0' + kind / 10, '0' + kind % 10);
}

/* The kind that refuse() was given, or the nearest for any other error. */
static FaultKind
kind_of(int sqlstate, int status)
{
	for (int kind = 0; kind < NUM_FAULT_KINDS; kind++)
	{
		if (fault_sqlstate(kind) == sqlstate)
			return kind;
	}
	switch (sqlstate)
	{
		case ERRCODE_INSUFFICIENT_PRIVILEGE:
			return FAULT_ACCESS_DENIED;
		case ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION:
			return FAULT_UNKNOWN_KEY;
		case ERRCODE_RECEIPT_ENDED:
			return FAULT_NOT_IN_FLIGHT;
		case ERRCODE_OBJECT_IN_USE:
		case ERRCODE_UNIQUE_VIOLATION: /* a race, which a retry settles */
			return FAULT_UNAVAILABLE;
		default:
			break;
	}
	if (status < 500)
		return FAULT_INVALID_PARAMETER;
	return status == 503 ? FAULT_UNAVAILABLE : FAULT_INTERNAL;
}

/* The native API's status says who is to blame, if SQS has no name for it. */
Fault *
fault_from_error(const ErrorData *error, int status)
{
	Fault *fault = palloc(sizeof(Fault));

	*fault = faults[kind_of(error->sqlerrcode, status)];
	fault->message = error->detail == NULL
						 ? error->message
						 : psprintf("%s. %s", error->message, error->detail);
	return fault;
}

Fault *
fault_catch(void (*function)(void *), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	Fault *volatile fault = NULL;

	PG_TRY();
	{
		function(arg);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != FAULT_CLASS)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		fault = fault_from_error(CopyErrorData(), 400);
		FlushErrorState();
	}
	PG_END_TRY();
	return fault;
}
