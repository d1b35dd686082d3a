/*
 * bearer.h
 *	  Checking a request's bearer token.
 */
#ifndef ERRAND_BEARER_H
#define ERRAND_BEARER_H

#include "http/request.h"

/* Sets request->credential, and returns the token's role; or raises 28000. */
extern Oid bearer_authenticate(Request *request);

/* The same as a FrontEnd's identify(), since the head has the whole token. */
extern void bearer_identify(Request *request);

/* Whether both show the same token, valid or not. */
extern bool bearer_is_same(const Request *a, const Request *b);

/* The name of the token of the request that is running. */
extern const char *api_token_name(void);

#endif /* ERRAND_BEARER_H */
