"""Shards that serve HTTP on loopback, for tests of one address for them all."""

import contextlib
import itertools

from psycopg.types.json import Jsonb

# These are later than any that a router gives out.
_versions = itertools.count(1_000_000)


def url_of(server):
    return f"https://localhost:{server.address[1]}" if server.tls \
        else f"http://127.0.0.1:{server.address[1]}"


def tell_layout(servers, placed, told=None, **changes):
    """Give the shards a layout as a router would. Their nodes follow their order."""
    layout = {
        "version": next(_versions), "placed": placed, "moves": {}, "moved": [],
        "secret": "between the shards",
        "shards": [{"shard": name, "url": url_of(server), "nodes": [node]}
                   for node, (name, server) in enumerate(servers.items(), 1)], **changes}
    for name in servers if told is None else told:
        servers[name].db.call("_remember_map", Jsonb({**layout, "self": name}))
    return layout["version"]


def copy_credentials(source, target, own_roles=True):
    """Make the target know the source's tokens and keys, and no others."""
    with contextlib.closing(target.db.connect()) as session, session.transaction():
        for table in ("_token", "_sqs_key"):
            role = "" if own_roles else "|| jsonb_build_object('role', current_user)"
            rows = source.db.value(
                f"SELECT coalesce(jsonb_agg(to_jsonb(t) {role}), '[]') FROM errand.{table} t")
            session.run(f"DELETE FROM errand.{table}")
            session.run(f"""INSERT INTO errand.{table}
                SELECT * FROM jsonb_populate_recordset(NULL::errand.{table}, %s)""", Jsonb(rows))


def share_credentials(db):
    """If the database is served behind another shard, give that its new tokens and keys."""
    vars(db).get("share_credentials", lambda: None)()
