"""psql's \\df+, \\dv+, \\dT+ and \\d+ explain everything that is public."""

import re

import pytest

PUBLIC_OBJECTS = """
    WITH relation AS (
        SELECT * FROM pg_class WHERE relnamespace = 'errand'::regnamespace AND relname !~ '^_')
    SELECT proname::text AS name, obj_description(oid, 'pg_proc') AS comment
    FROM pg_proc WHERE pronamespace = 'errand'::regnamespace AND proname !~ '^_'
    UNION ALL
    SELECT relname, obj_description(oid, 'pg_class') FROM relation WHERE relkind <> 'c'
    UNION ALL
    SELECT typname, obj_description(oid, 'pg_type')
    FROM pg_type WHERE typnamespace = 'errand'::regnamespace AND typname !~ '^_'
        AND typrelid NOT IN (SELECT oid FROM relation WHERE relkind <> 'c')
    UNION ALL
    SELECT relname || '.' || attname, col_description(r.oid, attnum)
    FROM relation r JOIN pg_attribute ON attrelid = r.oid AND attnum > 0"""


@pytest.mark.parametrize("extension", ["errand", "errand_router"])
def test_everything_public_has_a_comment(stage, cluster, make_db, extension):
    if extension == "errand_router" and not (stage.sharedir / "extension/plproxy.control").exists():
        pytest.skip(f"PL/Proxy is not installed for {stage.version}")
    db = make_db(cluster, extension=False)
    db.run(f"CREATE EXTENSION {extension} CASCADE")
    comments = dict(db.rows(PUBLIC_OBJECTS))
    assert {"enqueue", "wait", "jobs", "jobs.id", "claimed_job", "claimed_job.id"} <= set(comments)
    assert [name for name, comment in comments.items()
            if not re.fullmatch(r"\S+( \S+)+\.", comment or "")] == []
