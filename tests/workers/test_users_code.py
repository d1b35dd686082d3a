"""Code that was written for a client's backend runs in every worker."""

import pytest

from handler_helpers import errors, run
from ops_helpers import serve

ABOUT_THE_CLIENT = """concat_ws(',', public.ssl_is_used(), public.ssl_client_dn(),
    public.ssl_cipher(), inet_client_addr(), inet_server_port())"""


@pytest.fixture
def sslinfo(db):
    if not db.value("SELECT true FROM pg_available_extensions WHERE name = 'sslinfo'"):
        pytest.skip("this server has no sslinfo")
    db.run("CREATE EXTENSION sslinfo")


def test_a_handler_can_ask_about_its_connection(db, sslinfo):
    db.run(f"CREATE TABLE t (client text DEFAULT {ABOUT_THE_CLIENT})")
    assert run(db, "INSERT INTO t DEFAULT VALUES RETURNING client").result == "f"


def test_a_trigger_can_ask_in_the_scheduler_and_over_http(db, sslinfo):
    db.run(f"""CREATE TABLE seen (worker text, client text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.seen SELECT backend_type, {ABOUT_THE_CLIENT}
                FROM pg_stat_activity WHERE pid = pg_backend_pid();
            RETURN NULL; END $$;
        CREATE TRIGGER note AFTER INSERT ON errand._active EXECUTE FUNCTION note()""")
    db.wait_for_state(db.enqueue("q", delay="100ms"), "ready")
    serve(db).login().post("/v1/queues/q/jobs", {"payload": {}}).ok(201)
    assert db.rows("SELECT * FROM seen ORDER BY worker") == [
        ("errand http", "f"), ("errand scheduler", "f")]


def test_a_command_that_recurses_without_end_only_fails(db):
    db.run("CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN f(); END'")
    assert errors(run(db, "SELECT f()", {}, "dead")) == ["54001: stack depth limit exceeded"]
