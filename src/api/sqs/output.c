/*-------------------------------------------------------------------------
 *
 * output.c
 *	  Writing a reply in either protocol.
 *
 * In XML, lists and maps have no element of their own: their items repeat.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/sqs/output.h"
#include "api/sqs/text.h"
#include "util/json_text.h"

#define XML_PROLOG "<?xml version=\"1.0\"?>"
#define XML_NAMESPACE " xmlns=\"http://queue.amazonaws.com/doc/2012-11-05/\""
#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

static void
append_xml_text(StringInfo buffer, const char *text)
{
	const char *plain = text;

	while (*text != '\0')
	{
		int barred = barred_length(text);
		const char *escape = barred > 0		 ? REPLACEMENT_CHARACTER
							 : *text == '&'	 ? "&amp;"
							 : *text == '<'	 ? "&lt;"
							 : *text == '>'	 ? "&gt;"
							 : *text == '\r' ? "&#xD;" /* or it is read as LF */
											 : NULL;

		if (escape == NULL)
		{
			text++;
			continue;
		}
		appendBinaryStringInfo(buffer, plain, text - plain);
		appendStringInfoString(buffer, escape);
		plain = text += Max(barred, 1);
	}
	appendBinaryStringInfo(buffer, plain, text - plain);
}

static void
append_tag(StringInfo buffer, const char *opening, const char *name)
{
	appendStringInfoString(buffer, opening);
	appendStringInfoString(buffer, name);
	appendStringInfoChar(buffer, '>');
}

/* Counts a value of the open level, and returns its name in JSON, if any. */
static const char *
begin_json_value(Output *out, const char *name)
{
	OutputLevel *parent = &out->levels[out->depth];

	parent->count++;
	return parent->item == NULL || parent->key != NULL ? name : NULL;
}

static void
begin_xml_value(Output *out, const char *name)
{
	OutputLevel *parent = &out->levels[out->depth];

	append_tag(out->buffer, "<", parent->item != NULL ? parent->item : name);
	if (parent->key != NULL)
	{
		append_tag(out->buffer, "<", parent->key);
		append_xml_text(out->buffer, name);
		append_tag(out->buffer, "</", parent->key);
		append_tag(out->buffer, "<", "Value");
	}
}

static void
end_xml_value(Output *out, const char *name)
{
	OutputLevel *parent = &out->levels[out->depth];

	if (parent->key != NULL)
		append_tag(out->buffer, "</", "Value");
	append_tag(out->buffer, "</", parent->item != NULL ? parent->item : name);
}

void
out_text(Output *out, const char *name, const char *text)
{
	if (text == NULL)
		return;
	if (out->json)
	{
		put_text(out->buffer, begin_json_value(out, name), text);
		return;
	}
	begin_xml_value(out, name);
	append_xml_text(out->buffer, text);
	end_xml_value(out, name);
}

/* A number or a boolean, which JSON writes without quotes. */
static void
out_literal(Output *out, const char *name, const char *literal)
{
	if (out->json)
		put_raw(out->buffer, begin_json_value(out, name), literal);
	else
		out_text(out, name, literal);
}

void
out_int(Output *out, const char *name, int64 value)
{
	char digits[MAXINT8LEN + 1];

	pg_lltoa(value, digits);
	out_literal(out, name, digits);
}

void
out_bool(Output *out, const char *name, bool value)
{
	out_literal(out, name, value ? "true" : "false");
}

void
out_map(Output *out, const char *name, const char *item, const char *key)
{
	OutputLevel level = {name, item, key, out->buffer->len, 0};

	Assert(out->depth + 1 < MAX_OUTPUT_DEPTH);
	if (out->json)
		put_raw(out->buffer, begin_json_value(out, name),
				item != NULL && key == NULL ? "[" : "{");
	else if (item == NULL)
		begin_xml_value(out, name);
	out->levels[++out->depth] = level;
}

void
out_list(Output *out, const char *name, const char *item)
{
	out_map(out, name, item, NULL);
}

void
out_struct(Output *out, const char *name)
{
	out_map(out, name, NULL, NULL);
}

void
out_close(Output *out)
{
	OutputLevel *level = &out->levels[out->depth--];

	if (!out->json)
	{
		if (level->item == NULL)
			end_xml_value(out, level->name);
	}
	else if (level->item != NULL && level->count == 0)
	{
		/* SQS leaves out an empty list or map. */
		out->buffer->len = level->start;
		out->buffer->data[level->start] = '\0';
		out->levels[out->depth].count--;
	}
	else
		appendStringInfoChar(
			out->buffer, level->item != NULL && level->key == NULL ? ']' : '}');
}

void
out_begin(Output *out, const char *action, bool has_result)
{
	resetStringInfo(out->buffer);
	out->depth = 0;
	out->levels[0] = (OutputLevel){0};
	if (out->json)
	{
		appendStringInfoChar(out->buffer, '{');
		return;
	}
	appendStringInfo(out->buffer, XML_PROLOG "<%sResponse" XML_NAMESPACE ">",
					 action);
	if (has_result)
		appendStringInfo(out->buffer, "<%sResult>", action);
}

void
out_end(Output *out, const char *action, bool has_result)
{
	if (out->json)
	{
		appendStringInfoChar(out->buffer, '}');
		return;
	}
	if (has_result)
		appendStringInfo(out->buffer, "</%sResult>", action);
	out_struct(out, "ResponseMetadata");
	out_text(out, "RequestId", out->request_id);
	out_close(out);
	appendStringInfo(out->buffer, "</%sResponse>", action);
}

void
out_fault(Output *out, const Fault *fault)
{
	out_begin(out, "Error", false);
	if (out->json)
	{
		out_text(out, "__type", psprintf("com.amazonaws.sqs#%s", fault->shape));
		out_text(out, "message", fault->message);
		appendStringInfoChar(out->buffer, '}');
		return;
	}
	out_struct(out, "Error");
	out_text(out, "Type", fault_party(fault));
	out_text(out, "Code", fault->code);
	out_text(out, "Message", fault->message);
	out_close(out);
	out_text(out, "RequestId", out->request_id);
	append_tag(out->buffer, "</", "ErrorResponse");
}
