/*
 * signature.h
 *	  AWS Signature Version 4, in a header or in a presigned URL.
 */
#ifndef ERRAND_SQS_SIGNATURE_H
#define ERRAND_SQS_SIGNATURE_H

#include "http/request.h"

#define MAX_ACCESS_KEY_ID 128
#define MAX_SECRET 128

typedef struct Signature
{
	const char *access_key_id;
	const char *region;
	const char *date;  /* of the credential, as YYYYMMDD */
	const char *scope; /* the credential without its key */
	const char *time;
	const char *signed_headers;
	const char *value;
	bool presigned;
	List *query; /* of FormField */
} Signature;

/* Refuses a request that is unsigned, malformed or out of date. */
extern void signature_read(const Request *request, Signature *signature);

/* Refuses one that was not signed with this secret. */
extern void signature_verify(const Request *request, const Signature *signature,
							 const char *secret);

#endif /* ERRAND_SQS_SIGNATURE_H */
