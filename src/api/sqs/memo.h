/*
 * memo.h
 *	  What the requests of one commit have looked up, by name.
 */
#ifndef ERRAND_SQS_MEMO_H
#define ERRAND_SQS_MEMO_H

#include "nodes/pg_list.h"

/* A zeroed one is empty. */
typedef struct Memo
{
	uint64 batch;
	bool suspended;
	List *entries;
} Memo;

extern void *memo_find(Memo *memo, const char *name); /* or NULL */

/* Zeroed space, which the caller must fill in without raising an error. */
extern void *memo_add(Memo *memo, const char *name, Size size);

/* Finds nothing until the commit: call it before a write that may roll back. */
extern void memo_suspend(Memo *memo);

#endif /* ERRAND_SQS_MEMO_H */
