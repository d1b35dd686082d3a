/*-------------------------------------------------------------------------
 *
 * memo.c
 *	  What the requests of one commit have looked up, by name.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "http/request.h"
#include "api/sqs/memo.h"

typedef struct MemoEntry
{
	const char *name;
	void *value;
} MemoEntry;

/* An earlier batch's entries went with its transaction's memory. */
static void
refresh(Memo *memo)
{
	if (memo->batch != batch_number())
		*memo = (Memo){.batch = batch_number()};
}

void *
memo_find(Memo *memo, const char *name)
{
	ListCell *cell;

	refresh(memo);
	foreach (cell, memo->suspended ? NIL : memo->entries)
	{
		const MemoEntry *entry = lfirst(cell);

		if (strcmp(entry->name, name) == 0)
			return entry->value;
	}
	return NULL;
}

void *
memo_add(Memo *memo, const char *name, Size size)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	MemoEntry *entry = palloc(sizeof(MemoEntry));

	refresh(memo);
	entry->name = pstrdup(name);
	entry->value = palloc0(size);
	memo->entries = lappend(memo->entries, entry);
	MemoryContextSwitchTo(caller);
	return entry->value;
}

void
memo_suspend(Memo *memo)
{
	refresh(memo);
	memo->suspended = true;
}
