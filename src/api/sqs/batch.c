/*-------------------------------------------------------------------------
 *
 * batch.c
 *	  What the three batch actions share.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/sqs/message.h"

#define MAX_ENTRY_ID 80

List *
batch_entries(const SqsCall *call)
{
	List *entries = param_children(call->params, "Entries", PARAM_LIST);

	if (entries == NIL)
		refuse(FAULT_BATCH_EMPTY, "a batch must have at least one entry");
	if (list_length(entries) > MAX_BATCH)
		refuse(FAULT_BATCH_TOO_MANY,
			   "a batch can have at most %d entries, not %d", MAX_BATCH,
			   list_length(entries));
	for (int i = 0; i < list_length(entries); i++)
	{
		const char *id = param_text(list_nth(entries, i), "Id");

		if (id == NULL || !text_is_word(id, ALPHANUMERICS "_-", MAX_ENTRY_ID))
			refuse(
				FAULT_BATCH_ID_INVALID,
				"an entry's Id must be 1 to %d letters, digits, hyphens or underscores",
				MAX_ENTRY_ID);
		for (int earlier = 0; earlier < i; earlier++)
		{
			if (strcmp(id, param_text(list_nth(entries, earlier), "Id")) == 0)
				refuse(FAULT_BATCH_ID_REPEATED, "Id \"%s\" is repeated", id);
		}
	}
	return entries;
}

void
batch_reply(SqsCall *call, List *entries, Fault **faults,
			ResultWriter *write_result, void *results)
{
	Output *out = call->out;

	out_list(out, "Successful", psprintf("%sResultEntry", call->action));
	for (int i = 0; i < list_length(entries); i++)
	{
		if (faults[i] != NULL)
			continue;
		out_struct(out, NULL);
		out_text(out, "Id", param_text(list_nth(entries, i), "Id"));
		if (write_result != NULL)
			write_result(call, results, i);
		out_close(out);
	}
	out_close(out);

	out_list(out, "Failed", "BatchResultErrorEntry");
	for (int i = 0; i < list_length(entries); i++)
	{
		if (faults[i] == NULL)
			continue;
		out_struct(out, NULL);
		out_text(out, "Id", param_text(list_nth(entries, i), "Id"));
		out_literal(out, "SenderFault", "true");
		out_text(out, "Code", faults[i]->code);
		out_text(out, "Message", faults[i]->message);
		out_close(out);
	}
	out_close(out);
}
