# Turns each line "-- http: METHOD PATH [REPAIR] SHAPE [DETAIL]" of the SQL into a
# row of the table in api.c, for the function or view that is created next.  The
# row's handler is shape_SHAPE.  docs/architecture.md lists the shapes.

function quoted(text) {
	gsub(/"/, "\\\"", text)
	return "\"" text "\""
}

$1 == "--" && $2 == "http:" {
	flags = $3 == "GET" ? "QUERY" : $3 == "DELETE" ? "QUERY | BODY" : "BODY"
	word = 5
	if ($word == "REPAIR")
		flags = flags " | " $(word++)
	shape = $(word++)
	for (detail = $word; word < NF; )
		detail = detail " " $(++word)

	before[++count] = "{" quoted($3) ", " quoted($4) ", shape_" shape ", " flags ", "
	after[count] = ", " quoted(shape) ", " quoted(detail) "},"
}

/^CREATE / && match($0, /errand\.[a-z0-9_]+/) {
	while (printed < count) {
		printed++
		print before[printed] quoted(substr($0, RSTART + 7, RLENGTH - 7)) after[printed]
	}
}
