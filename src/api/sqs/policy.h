/*
 * policy.h
 *	  The statements of a queue's Policy that deny something.
 */
#ifndef ERRAND_SQS_POLICY_H
#define ERRAND_SQS_POLICY_H

#include "api/sqs/params.h"

/* Refuses a new policy that has a Deny which cannot be enforced as written. */
extern void policy_check(const Parameter *policy, const char *queue);

/* What a stored policy denies, for policy_enforce(). */
extern List *policy_denials(const Parameter *policy, const char *queue);

/* Refuses the request if one of the denials applies to that action. */
extern void policy_enforce(List *denials, const char *action, bool secure);

#endif /* ERRAND_SQS_POLICY_H */
