"""ALTER DEFAULT PRIVILEGES opens none of errand's objects, and closes no private one."""

import re

import pytest

from helpers import raises, wait_until
from releases import converted, dump_of, restart_with, restore, skip_without, update

pytestmark = pytest.mark.parametrize("extension", ["errand", "errand_router"])

OPEN_ALL = """
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {0} WITH GRANT OPTION;
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC;
    ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO {0};
    ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {0};"""
RIGHTS = """
    SELECT relname, privilege FROM pg_class, pg_roles r, unnest(
        '{SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER}'::text[]) privilege
    WHERE relnamespace = 'errand'::regnamespace AND rolname = %(role)s
        AND has_table_privilege(r.oid, pg_class.oid, privilege)
    UNION ALL
    SELECT proname, 'EXECUTE' FROM pg_proc WHERE pronamespace = 'errand'::regnamespace
        AND has_function_privilege(%(role)s, oid, 'EXECUTE')
    UNION ALL
    SELECT 'errand', 'CREATE' WHERE has_schema_privilege(%(role)s, 'errand', 'CREATE')"""


def rights(db, role):
    return set(db.execute(RIGHTS, {"role": role}).fetchall())


@pytest.fixture
def install(stage, make_db, extension):
    def install(cluster, defaults=""):
        db = make_db(cluster, extension=False)
        db.run(f"{defaults} CREATE EXTENSION {extension} CASCADE")
        return db

    skip_without(stage, extension)
    return install


def test_an_install_gives_only_what_errand_intends(cluster, install, make_db, make_role):
    role = make_role()
    intended = rights(install(cluster), role)
    assert ("jobs", "SELECT") in intended and ("_active", "SELECT") not in intended
    on_schemas = f"ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO {role};"
    db = install(cluster, OPEN_ALL.format(role) + on_schemas)
    assert rights(db, role) == intended
    assert rights(restore(make_db, cluster, dump_of(db)), role) == intended


def test_default_privileges_close_public_functions_alone(cluster, install, make_db, make_role):
    role = make_role()
    intended = rights(install(cluster), role)
    db = install(cluster, "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;")
    for closed in (db, restore(make_db, cluster, dump_of(db))):
        assert rights(closed, role) == {
            (name, right) for name, right in intended if name[0] == "_" or right != "EXECUTE"}
        with raises("42501", "function enqueue"):
            closed.connect(user=role).enqueue("q")


@pytest.mark.parametrize("history", ["0.1.0", "0.2.0", "0.1.0+0.2.0"])
def test_what_a_release_gave_away_is_taken_back(
        stage, released, make_cluster, make_db, install, extension, history):
    first, *later = history.split("+")
    cluster = make_cluster(stage=released(first))
    db = install(cluster, "CREATE ROLE analyst; CREATE ROLE friend;" + OPEN_ALL.format("analyst"))
    table = {"errand": "_sqs_key", "errand_router": "_placement"}[extension]
    db.run(f"SET ROLE analyst; GRANT DELETE ON errand.{table} TO friend; RESET ROLE")
    if extension == "errand":
        db.enqueue("q")
    for release in later:
        update(released(release), db, extension)
    assert (table, "INSERT") in rights(db, "analyst")

    # No restore can repeat a grant that was made with what its grantor should not have had.
    dump = re.sub("^GRANT .* TO friend;$", "", dump_of(db), flags=re.M)
    restart_with(stage, db)
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    db.run(f"ALTER EXTENSION {extension} UPDATE")
    assert any(re.search("opened errand's private tables to .*analyst", text) for text in warnings)
    intended = rights(install(cluster), "friend")
    for repaired in (db, restore(make_db, cluster, dump_of(db))):
        assert rights(repaired, "analyst") == rights(repaired, "friend") == intended

    assert rights(restore(make_db, cluster, converted(dump)), "analyst") == intended

    # Where the dump grants on no function, it restores as it is.
    restored = restore(make_db, cluster, re.sub(r"^(GRANT|REVOKE) .*\(.*", "", dump, flags=re.M))
    wait_until(lambda: rights(restored, "analyst") == intended, what="the private views to close")
