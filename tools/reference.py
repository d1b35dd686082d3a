"""`make reference`: rewrites docs/reference.md from what a throw-away server declares."""

import json
import re
import urllib.request
from collections.abc import Iterable, Iterator
from typing import Any

from tools.cluster import Cluster, free_port, wait_until
from tools.psql import playground
from tools.stage import ROOT

PAGE = ROOT / "docs/reference.md"

INTRODUCTION = """\
# Functions, views and routes

`make reference` writes this page from the declarations in `sql/errand/`. Everything is in the
schema `errand`, where psql's `\\df+` and `\\d+` show the same. An argument shown with `=` is
optional, and passing NULL for it means its default. All calls share some
[common rules](sql.md), and routes have [their own](http.md#requests-and-replies).
"""

FUNCTIONS = """
    SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid),
        obj_description(oid, 'pg_proc'), coalesce(proargnames, '{}')
    FROM pg_proc WHERE pronamespace = 'errand'::regnamespace AND proname !~ '^_'"""

COLUMNS = """
    SELECT relname,
        coalesce(obj_description(c.oid, 'pg_class'), obj_description(reltype, 'pg_type')),
        attname, format_type(atttypid, NULL), col_description(c.oid, attnum)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE relnamespace = 'errand'::regnamespace AND relname !~ '^_' AND relkind IN ('v', 'c')
    ORDER BY relname, attnum"""

Json = dict[str, Any]


def table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"

    heads = list(heads)
    return line(heads) + "|---" * len(heads) + "|\n" + "".join(map(line, rows))


def prose(comment: str) -> str:
    """A comment as Markdown. Words that are plainly names or patterns are set as code."""
    code = r"\w+\.\w+|\w+_\w+|\$\d|\{.*?\}|\d[\d *]+\* \w+|\*+"
    return re.sub(code, lambda word: f"`{word[0]}`", comment)


def short(declaration: str) -> str:
    """Arguments or a result as the server prints them, in the manual's shorter form."""
    declaration = declaration.replace("timestamp with time zone", "timestamptz")
    declaration = re.sub(r"::\w+(\[\])?|\bIN |errand\.", "", declaration)
    return declaration.replace(" DEFAULT ", " = ")


def function_sections(functions: dict[str, Any]) -> Iterator[str]:
    """One for each part of the SQL, with its public functions in its order."""
    for part in sorted((ROOT / "sql/errand").glob("*.sql")):
        rows = []
        for name in re.findall(r"^CREATE .*(?:FUNCTION|PROCEDURE) errand\.([a-z]\w*)",
                               part.read_text(), re.M):
            arguments, result, comment, _ = functions[name]
            call = f"{name}({short(arguments)})"
            rows.append([f"`{call}` → `{short(result)}`" if result else f"`CALL {call}`",
                         prose(comment)])
        if rows:
            yield "### " + part.stem.partition("-")[2].replace("-", " ").capitalize() + "\n"
            yield table(["Function", "What it does"], rows)


def resolve(spec: Json, schema: Json) -> Json:
    name = schema.get("$ref", "").rpartition("/")[2]
    return dict(spec["components"]["schemas"][name]) if name else schema


def json_schemas(message: Json) -> list[Json]:
    """The forms that the JSON of a request or a reply may take."""
    schema = message.get("content", {}).get("application/json", {}).get("schema", {})
    return list(schema.get("oneOf", [schema]))


def describe_reply(spec: Json, schema: Json, views: Iterable[str]) -> str:
    view = schema.get("$ref", "").rpartition("/")[2].lower() + "s"
    if view in views:
        return f"A row of [`{view}`](#{view})"
    members = resolve(spec, schema).get("required", [])
    return "`{" + ", ".join(f'"{name}"' for name in members) + "}`" if members else ""


def route_row(spec: Json, method: str, path: str, functions: dict[str, Any],
              views: Iterable[str]) -> list[str]:
    operation = spec["paths"][path][method]
    called = [name for name in operation.get("x-sql", []) if name in functions]
    order = ["ids", *(argument for name in called for argument in functions[name][3])]
    body = {name for schema in json_schemas(operation.get("requestBody", {}))
            for name in resolve(spec, schema).get("properties", [])}
    query = {parameter["name"] for parameter in operation.get("parameters", [])
             if parameter["in"] == "query"}
    fields = sorted(body | query, key=lambda name: ((order + [name]).index(name), name))
    replies = dict.fromkeys(
        describe_reply(spec, schema, views)
        for status, response in sorted(operation["responses"].items()) if status != "default"
        for schema in json_schemas(response))
    return [f"`{method.upper()} {path}`",
            ", ".join(f"`{name}`" for name in called) or prose(operation["summary"]),
            ", ".join(f"`{'?' if name in query else ''}{name}`" for name in fields),
            " or ".join(replies)]


def render(cluster: Cluster) -> str:
    """The page, for a cluster that has errand in its database "postgres" and serves HTTP."""
    with cluster.connect() as conn:
        wait_until(lambda: conn.execute(
            "SELECT 1 FROM errand.workers WHERE kind = 'http' AND state = 'running'").fetchone())
        functions = {name: rest for name, *rest in conn.execute(FUNCTIONS)}
        views: dict[str, tuple[str, dict[str, list[str]]]] = {}
        for view, about, column, sql_type, comment in conn.execute(COLUMNS):
            views.setdefault(view, (about, {}))[1][column] = [
                f"`{column}`", f"`{short(sql_type)}`", prose(comment)]
        with conn.transaction(force_rollback=True):
            conn.execute("SELECT errand.configure_queue('new')")
            [(defaults,)] = conn.execute(
                "SELECT to_jsonb(q) FROM errand.queues q WHERE queue = 'new'")
    url = f"http://{cluster.settings['errand.http_listen']}/openapi.json"
    spec = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url))

    columns = views["queues"][1]
    # The settings leave the table of the view's columns, for one of their own.
    settings = [[f"`{name}`", json.dumps(defaults[name]).strip('"').replace("null", "None"),
                 *columns.pop(name)[1:]]
                for name in functions["configure_queue"][3][1:] if name in columns]
    columns["settings"] = ["Each setting", "", "See [queue settings](#queue-settings)."]
    routes = [route_row(spec, method, path, functions, views) for path in sorted(spec["paths"])
              for method in sorted(spec["paths"][path]) if method != "parameters"]

    sections = [INTRODUCTION, "## Functions\n", *function_sections(functions),
                "## Queue settings\n", table(["Setting", "Default", "Type", "Meaning"], settings),
                "## Views and types\n"]
    for view, (about, columns) in views.items():
        sections += [f"### {view}\n", prose(about) + "\n",
                     table(["Column", "Type", "Meaning"], columns.values())]
    sections += ["## Routes\n",
                 "A field with `?` goes in the query. A claim takes those in its body too.\n",
                 table(["Route", "Function or purpose", "Fields", "Reply"], routes)]
    return "\n".join(sections)


def main() -> None:
    with playground({"errand.http_listen": f"127.0.0.1:{free_port()}"}) as cluster:
        PAGE.write_text(render(cluster))
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    main()
