/*-------------------------------------------------------------------------
 *
 * ui.c
 *	  The dashboard's files, which are in ui/.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/string.h"

#include "api/rest/embedded.h"
#include "api/rest/json.h"
#include "api/dashboard/ui.h"

/* Only our own files run, and no script may turn a string into markup. */
#define CONTENT_SECURITY_POLICY \
	"default-src 'none'; script-src 'self'; style-src 'self'; " \
	"img-src 'self'; connect-src 'self'; base-uri 'none'; " \
	"form-action 'none'; frame-ancestors 'none'; " \
	"require-trusted-types-for 'script'; trusted-types 'none'"

static const Pair content_types[] = {{".html", "text/html; charset=utf-8"},
									 {".css", "text/css; charset=utf-8"},
									 {".js", "text/javascript; charset=utf-8"},
									 {".svg", "image/svg+xml"}};

/* The address is relative, as a proxy may serve us under a prefix. */
void
route_ui_redirect(Call *call)
{
	reply_begin(call->request, 302, "text/plain");
	reply_header(call->request, "Location", "ui/");
}

void
route_ui_file(Call *call)
{
	const char *path = path_text(call, "file");
	const char *name = path[0] != '\0' ? path : "index.html";
	const EmbeddedFile *file = embedded_file(psprintf("ui/%s", name));

	for (size_t i = 0; file != NULL && i < lengthof(content_types); i++)
	{
		if (!pg_str_endswith(name, content_types[i].name))
			continue;
		appendBinaryStringInfo(
			reply_begin(call->request, 200, content_types[i].value), file->data,
			file->size);
		reply_header(call->request, "Content-Security-Policy",
					 CONTENT_SECURITY_POLICY);
		reply_header(call->request, "Referrer-Policy", "no-referrer");
		reply_header(call->request, "X-Content-Type-Options", "nosniff");
		reply_header(call->request, "Cache-Control", "no-cache");
		return;
	}
	not_found("the dashboard has no file \"%s\"", name);
}
