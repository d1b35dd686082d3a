/*-------------------------------------------------------------------------
 *
 * params.c
 *	  The tree of parameters, and its way from and to JSON.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "compat.h"
#include "http/settings.h"
#include "util/check.h"
#include "util/json_input.h"
#include "api/sqs/fault.h"
#include "api/sqs/params.h"

Parameter *
param_new(ParameterKind kind, const char *name)
{
	Parameter *param = palloc0(sizeof(Parameter));

	param->kind = kind;
	param->name = name;
	return param;
}

Parameter *
param_add(Parameter *parent, ParameterKind kind, const char *name)
{
	Parameter *param = param_new(kind, name);

	parent->children = lappend(parent->children, param);
	return param;
}

void
param_remove(Parameter *map, const char *name)
{
	map->children = list_delete_ptr(map->children, param_find(map, name));
}

void
param_set(Parameter *map, const char *name, const char *text)
{
	param_remove(map, name);
	param_add(map, PARAM_TEXT, name)->text = text;
}

/* Leaves out nulls.  *count is the number of values in the tree so far. */
static void
read_container(Parameter *parent, JsonbContainer *container, int depth,
			   int *count)
{
	JsonbIterator *iterator = JsonbIteratorInit(container);
	const char *name = parent->name;
	JsonbIteratorToken token;
	JsonbValue value;

	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			name = pnstrdup(value.val.string.val, value.val.string.len);
		if (token != WJB_VALUE && token != WJB_ELEM)
			continue;
		if (++*count > MAX_PARAMS || depth > MAX_PARAM_DEPTH)
			refuse_parameter("the JSON has more than %d values or %d levels",
							 MAX_PARAMS, MAX_PARAM_DEPTH);

		if (value.type == jbvString)
			param_add(parent, PARAM_TEXT, name)->text =
				pnstrdup(value.val.string.val, value.val.string.len);
		else if (value.type == jbvNumeric)
			param_add(parent, PARAM_LITERAL, name)->text =
				numeric_normalize(value.val.numeric);
		else if (value.type == jbvBool)
			param_add(parent, PARAM_LITERAL, name)->text =
				value.val.boolean ? "true" : "false";
		else if (value.type == jbvBinary)
		{
			JsonbContainer *inner = value.val.binary.data;
			ParameterKind kind =
				JsonContainerIsObject(inner) ? PARAM_MAP : PARAM_LIST;

			read_container(param_add(parent, kind, name), inner, depth + 1,
						   count);
		}
	}
}

Parameter *
params_from_jsonb(Jsonb *object)
{
	Parameter *root = param_new(PARAM_MAP, "request");
	int count = 0;

	if (!JB_ROOT_IS_OBJECT(object))
		refuse_parameter("the JSON must be an object");
	read_container(root, &object->root, 1, &count);
	return root;
}

Parameter *
params_from_json(Bytes json)
{
	char *text = text_from_bytes(json.length > 0 ? json : bytes_of("{}"));

	return params_from_jsonb(json_parse(text, (int) strlen(text), JSON_MARK,
										(int64) http_max_body_size * 1024));
}

static void
push_text(JsonbParseState **state, JsonbIteratorToken token, const char *text)
{
	JsonbValue value = {.type = jbvString};

	value.val.string.val = unconstify(char *, text);
	value.val.string.len = strlen(text);
	pushJsonbValue(state, token, &value);
}

static JsonbValue *
push_map(JsonbParseState **state, const Parameter *map)
{
	pushJsonbValue(state, WJB_BEGIN_OBJECT, NULL);
	foreach_ptr (const Parameter, member, map->children)
	{
		push_text(state, WJB_KEY, member->name);
		if (member->kind == PARAM_MAP)
			push_map(state, member);
		else
			push_text(state, WJB_VALUE, param_as_text(member));
	}
	return pushJsonbValue(state, WJB_END_OBJECT, NULL);
}

Jsonb *
param_to_jsonb(const Parameter *map)
{
	JsonbParseState *state = NULL;

	return JsonbValueToJsonb(push_map(&state, map));
}

char *
param_to_json(const Parameter *map)
{
	Jsonb *jsonb = param_to_jsonb(map);

	return JsonbToCString(NULL, &jsonb->root, VARSIZE(jsonb));
}

static void
expect_kind(const Parameter *param, ParameterKind kind)
{
	if (param->kind != kind)
		refuse_parameter("parameter %s must be %s", excerpt(param->name),
						 kind == PARAM_TEXT	  ? "a string"
						 : kind == PARAM_LIST ? "a list"
											  : "a map");
}

Parameter *
param_find(const Parameter *map, const char *name)
{
	expect_kind(map, PARAM_MAP);
	foreach_ptr (Parameter, member, map->children)
	{
		if (strcmp(member->name, name) == 0)
			return member;
	}
	return NULL;
}

const char *
param_as_text(const Parameter *param)
{
	expect_kind(param, PARAM_TEXT);
	return param->text;
}

const char *
param_text(const Parameter *map, const char *name)
{
	const Parameter *param = param_find(map, name);

	return param == NULL ? NULL : param_as_text(param);
}

const char *
param_required(const Parameter *map, const char *name)
{
	const char *text = param_text(map, name);

	if (text == NULL || text[0] == '\0')
		refuse_missing(name);
	return text;
}

List *
param_children(const Parameter *map, const char *name, ParameterKind kind)
{
	const Parameter *param = param_find(map, name);

	if (param == NULL)
		return NIL;
	expect_kind(param, kind);
	return param->children;
}

bool
param_as_int(const Parameter *param, int least, int most, int *value)
{
	if (param->text == NULL || !text_is_word(param->text, DIGITS, 9))
		return false;
	*value = pg_strtoint32(param->text);
	return *value >= least && *value <= most;
}

int
param_int(const Parameter *map, const char *name, int least, int most,
		  int absent)
{
	const Parameter *param = param_find(map, name);
	int value = absent;

	if (param != NULL && !param_as_int(param, least, most, &value))
		refuse_parameter("parameter %s must be a whole number from %d to %d",
						 name, least, most);
	return value;
}
