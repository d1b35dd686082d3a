/*
 * params.h
 *	  A request's parameters, as one tree whichever protocol brought them.
 *
 * The tree has the shape and the names of the JSON protocol.  Its texts are
 * valid UTF-8, and hold NONCHARACTER where the request's were not.
 */
#ifndef ERRAND_SQS_PARAMS_H
#define ERRAND_SQS_PARAMS_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "api/sqs/text.h"
#include "util/form.h"

/* The largest valid request has about 400 values, 7 deep in a form. */
#define MAX_PARAMS 2000
#define MAX_PARAM_DEPTH 8

typedef enum ParameterKind
{
	PARAM_TEXT,
	PARAM_LITERAL, /* a number or a boolean, as its text */
	PARAM_LIST,
	PARAM_MAP /* or a structure */
} ParameterKind;

typedef struct Parameter
{
	ParameterKind kind;
	const char *name; /* an item of a list has the list's */
	const char *text;
	List *children;
} Parameter;

/* form.c.  form_fields() is form_parse() with the errors of SQS. */
extern List *form_fields(Bytes form);
extern Parameter *params_from_fields(List *fields);

/* params.c */
extern Parameter *params_from_json(Bytes json);
extern Parameter *params_from_jsonb(Jsonb *object);
extern Jsonb *param_to_jsonb(const Parameter *map); /* of texts and maps */
extern char *param_to_json(const Parameter *map);

extern Parameter *param_new(ParameterKind kind, const char *name);
extern Parameter *param_add(Parameter *parent, ParameterKind kind,
							const char *name);
extern void param_set(Parameter *map, const char *name, const char *text);
extern void param_remove(Parameter *map, const char *name);

/* Those below refuse a value of the wrong kind.  An absent one is NULL. */
extern Parameter *param_find(const Parameter *map, const char *name);
extern const char *param_as_text(const Parameter *param);
extern const char *param_text(const Parameter *map, const char *name);
extern const char *param_required(const Parameter *map, const char *name);
extern List *param_children(const Parameter *map, const char *name,
							ParameterKind kind);

/* Whether it is a whole number in that range, as such or as text. */
extern bool param_as_int(const Parameter *param, int least, int most,
						 int *value);
extern int param_int(const Parameter *map, const char *name, int least,
					 int most, int absent);

#endif /* ERRAND_SQS_PARAMS_H */
