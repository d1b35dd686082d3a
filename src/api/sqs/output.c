/*-------------------------------------------------------------------------
 *
 * output.c
 *	  Writing a reply in any of the three formats.
 *
 * In XML, lists and maps have no element of their own: their items repeat.
 * The Query protocol's JSON keeps the envelope of the XML, and writes a map as
 * a list of pairs.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/json.h"

#include "api/sqs/output.h"
#include "api/sqs/text.h"
#include "util/json_text.h"

#define XML_PROLOG "<?xml version=\"1.0\"?>"
#define XML_NAMESPACE " xmlns=\"http://queue.amazonaws.com/doc/2012-11-05/\""
#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

/* A character that XML cannot hold at all becomes U+FFFD. */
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

static bool
writes_json(const Output *out)
{
	return out->format != FORMAT_QUERY_XML;
}

static bool
is_json_array(const Output *out, const OutputLevel *level)
{
	return level->item != NULL &&
		   (level->key == NULL || out->format == FORMAT_QUERY_JSON);
}

/* Writes what precedes a value of the open level. */
static void
begin_value(Output *out, const char *name)
{
	OutputLevel *parent = &out->levels[out->depth];

	parent->count++;
	if (!writes_json(out))
	{
		append_tag(out->buffer, "<",
				   parent->item != NULL ? parent->item : name);
		if (parent->key == NULL)
			return;
		append_tag(out->buffer, "<", parent->key);
		append_xml_text(out->buffer, name);
		append_tag(out->buffer, "</", parent->key);
		append_tag(out->buffer, "<", "Value");
	}
	else if (is_json_array(out, parent) && parent->key != NULL)
	{
		put_raw(out->buffer, NULL, "{");
		put_text(out->buffer, parent->key, name);
		put_raw(out->buffer, "Value", "");
	}
	else
		put_raw(out->buffer, is_json_array(out, parent) ? NULL : name, "");
}

static void
end_value(Output *out, const char *name)
{
	const OutputLevel *parent = &out->levels[out->depth];

	if (!writes_json(out))
	{
		if (parent->key != NULL)
			append_tag(out->buffer, "</", "Value");
		append_tag(out->buffer, "</",
				   parent->item != NULL ? parent->item : name);
	}
	else if (is_json_array(out, parent) && parent->key != NULL)
		appendStringInfoChar(out->buffer, '}');
}

void
out_text(Output *out, const char *name, const char *text)
{
	if (text == NULL)
		return;
	begin_value(out, name);
	if (writes_json(out))
		escape_json(out->buffer, text);
	else
		append_xml_text(out->buffer, text);
	end_value(out, name);
}

void
out_literal(Output *out, const char *name, const char *literal)
{
	begin_value(out, name);
	appendStringInfoString(out->buffer, literal);
	end_value(out, name);
}

void
out_map(Output *out, const char *name, const char *item, const char *key)
{
	OutputLevel level = {name, item, key, out->buffer->len, 0};

	Assert(out->depth + 1 < MAX_OUTPUT_DEPTH);
	if (writes_json(out) || item == NULL)
		begin_value(out, name);
	if (writes_json(out))
		appendStringInfoChar(out->buffer,
							 is_json_array(out, &level) ? '[' : '{');
	out->levels[++out->depth] = level;
}

void
out_list(Output *out, const char *name, const char *item)
{
	/* SQS spells these two differently in the Query protocol's JSON. */
	if (out->format == FORMAT_QUERY_JSON && strcmp(name, "Messages") == 0)
		name = "messages";
	else if (out->format == FORMAT_QUERY_JSON && strcmp(name, "QueueUrls") == 0)
		name = "queueUrls";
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

	if (!writes_json(out))
	{
		if (level->item == NULL)
			end_value(out, level->name);
	}
	else if (level->item == NULL || level->count > 0)
	{
		appendStringInfoChar(out->buffer,
							 is_json_array(out, level) ? ']' : '}');
		end_value(out, level->name);
	}
	else
	{
		/* Take back the opening of an empty list or map. */
		out->buffer->len = level->start;
		out->buffer->data[level->start] = '\0';
		if (out->format == FORMAT_QUERY_JSON)
			put_raw(out->buffer, level->name, "null");
	}
}

static void
start_document(Output *out)
{
	resetStringInfo(out->buffer);
	out->depth = 0;
	out->levels[0] = (OutputLevel){0};
	appendStringInfoString(out->buffer, writes_json(out) ? "{" : XML_PROLOG);
}

void
out_begin(Output *out, const char *action, bool has_result)
{
	start_document(out);
	if (out->format == FORMAT_QUERY_XML)
		appendStringInfo(out->buffer, "<%sResponse" XML_NAMESPACE ">", action);
	else if (out->format == FORMAT_QUERY_JSON)
		put_raw(out->buffer, psprintf("%sResponse", action), "{");
	if (has_result && out->format != FORMAT_JSON)
		out_struct(out, psprintf("%sResult", action));
}

void
out_end(Output *out, const char *action, bool has_result)
{
	if (out->format == FORMAT_JSON)
	{
		appendStringInfoChar(out->buffer, '}');
		return;
	}
	if (has_result)
		out_close(out);
	out_struct(out, "ResponseMetadata");
	out_text(out, "RequestId", out->request_id);
	out_close(out);
	if (out->format == FORMAT_QUERY_XML)
		appendStringInfo(out->buffer, "</%sResponse>", action);
	else
		appendStringInfoString(out->buffer, "}}");
}

void
out_fault(Output *out, const Fault *fault)
{
	start_document(out);
	if (out->format == FORMAT_QUERY_XML)
		appendStringInfoString(out->buffer, "<ErrorResponse" XML_NAMESPACE ">");
	if (out->format == FORMAT_JSON)
	{
		out_text(out, "__type", psprintf("com.amazonaws.sqs#%s", fault->shape));
		out_text(out, "message", fault->message);
	}
	else
	{
		out_struct(out, "Error");
		out_text(out, "Type", fault_party(fault));
		out_text(out, "Code", fault->code);
		out_text(out, "Message", fault->message);
		out_close(out);
		out_text(out, "RequestId", out->request_id);
	}
	appendStringInfoString(out->buffer,
						   writes_json(out) ? "}" : "</ErrorResponse>");
}
