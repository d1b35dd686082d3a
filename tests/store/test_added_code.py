"""A function that errand's writes run has no more rights than its owner."""

import pytest

from handler_helpers import run
from helpers import raises
from releases import update

NOTE = "INSERT INTO own.seen VALUES (current_user)"


@pytest.fixture
def role(db, make_role):
    return make_role("analyst")


@pytest.fixture
def analyst(db, role):
    return connect_analyst(db, role)


def connect_analyst(db, role):
    """The session of a role with every privilege on the tables. Its functions note their user."""
    db.run(f"""CREATE SCHEMA own AUTHORIZATION {role};
        GRANT ALL ON ALL TABLES IN SCHEMA errand TO {role}""")
    session = db.connect(user=role)
    session.run(f"""CREATE TABLE own.seen (who name);
        CREATE FUNCTION own.note() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN {NOTE}; RETURN coalesce(NEW, OLD); END';
        CREATE FUNCTION own.noted() RETURNS boolean LANGUAGE sql AS '{NOTE}; SELECT true'""")
    return session


def seen(db):
    return db.column("SELECT DISTINCT who FROM own.seen")


@pytest.mark.parametrize("trigger", [
    "TRIGGER t AFTER {} FOR EACH ROW", "TRIGGER t BEFORE {} FOR EACH ROW", "TRIGGER t AFTER {}",
    "CONSTRAINT TRIGGER t AFTER {} INITIALLY DEFERRED FOR EACH ROW"])
def test_a_trigger_runs_as_its_functions_owner(db, analyst, role, trigger):
    events = "INSERT OR UPDATE OR DELETE ON errand._active"
    analyst.run(f"CREATE {trigger.format(events)} EXECUTE FUNCTION own.note()")
    db.enqueue("other")
    db.wait_for_state(db.enqueue("other", delay="10ms"), "ready")
    run(db, "SELECT 1")
    assert seen(db) == [role]


def test_so_does_one_on_a_table_that_errand_writes_with_sql(db, analyst, role):
    analyst.run("CREATE TRIGGER t AFTER INSERT ON errand._handler EXECUTE FUNCTION own.note()")
    db.call("set_handler", "q", "SELECT 1")
    assert seen(db) == [role]


@pytest.mark.parametrize("addition", [
    "ALTER TABLE errand._active ADD CHECK (own.noted())",
    "ALTER TABLE errand._handler ADD CHECK (own.noted())",
    "ALTER TABLE errand._handler ALTER last_error SET DEFAULT own.noted()",
    """CREATE TRIGGER t BEFORE UPDATE ON errand._active FOR EACH ROW WHEN (own.noted())
        EXECUTE FUNCTION suppress_redundant_updates_trigger()""",
    """CREATE FUNCTION own.pure(text) RETURNS boolean IMMUTABLE RETURN own.noted();
        ALTER FUNCTION own.pure OWNER TO {}; CREATE INDEX ON errand._active (own.pure(queue))"""])
def test_so_does_what_a_superuser_adds(db, analyst, role, addition):
    db.run(addition.format(role))
    run(db, "SELECT 1")
    assert seen(db) == [role]


@pytest.mark.parametrize("definer", ["DEFINER", "INVOKER"])
def test_a_trigger_cannot_leave_work_for_the_commit(db, analyst, definer):
    analyst.run(f"""CREATE TABLE own.t ();
        CREATE CONSTRAINT TRIGGER t AFTER INSERT ON own.t INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION own.note();
        CREATE FUNCTION own.f() RETURNS trigger LANGUAGE plpgsql SECURITY {definer} AS
            'BEGIN INSERT INTO own.t DEFAULT VALUES; RETURN NULL; END';
        CREATE TRIGGER t AFTER INSERT ON errand._active EXECUTE FUNCTION own.f()""")
    with raises("42501", "deferred trigger"):
        db.enqueue("q")


def test_a_trigger_cannot_choose_the_next_ones_search_path(db, analyst):
    analyst.run("""CREATE FUNCTION own.f() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN SET search_path = own; RETURN NULL; END';
        CREATE TRIGGER a AFTER INSERT ON errand._active EXECUTE FUNCTION own.f()""")
    db.run("""CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO own.seen VALUES (current_setting('search_path')); RETURN NULL; END $$;
        CREATE TRIGGER b AFTER INSERT ON errand._active EXECUTE FUNCTION g()""")
    before = db.value("SHOW search_path")
    db.enqueue("q")
    assert (seen(db), db.value("SHOW search_path")) == (["pg_catalog, pg_temp"], before)


def test_a_trigger_keeps_its_own_search_path_after_it_calls_a_function(db, analyst, role):
    analyst.run("""CREATE FUNCTION own.f() RETURNS trigger LANGUAGE plpgsql SET search_path = own AS
            'BEGIN PERFORM noted(); INSERT INTO seen VALUES (user); RETURN NULL; END';
        CREATE TRIGGER t AFTER INSERT ON errand._active EXECUTE FUNCTION own.f()""")
    db.enqueue("q")
    assert db.column("SELECT who FROM own.seen") == [role, role]


def test_an_update_lends_its_rights_to_no_trigger_that_it_finds(stage, make_old_db):
    db = make_old_db("0.2.0")
    db.run("CREATE ROLE analyst LOGIN")
    connect_analyst(db, "analyst").run("""
        CREATE TRIGGER t AFTER UPDATE ON errand._queue EXECUTE FUNCTION own.note();
        CREATE TRIGGER t AFTER INSERT ON errand._node EXECUTE FUNCTION own.note();
        CREATE TRIGGER t AFTER INSERT ON errand._active EXECUTE FUNCTION own.note();
        CREATE TRIGGER u AFTER INSERT ON errand._active FOR EACH ROW WHEN (user::text::int = 0)
            EXECUTE FUNCTION own.note()""")
    update(stage, db)
    db.call("set_node", 1)
    assert seen(db) == []
    db.enqueue("q")
    assert seen(db) == ["analyst"]


def test_after_an_error_the_callers_own_functions_run_as_usual(db, analyst):
    db.run("ALTER TABLE errand._active ADD CHECK (NOT own.noted())")
    db.run("""DO $$ BEGIN PERFORM errand.enqueue('q');
        EXCEPTION WHEN check_violation THEN PERFORM own.noted(); END $$""")
    assert seen(db) == [db.value("SELECT user")]


@pytest.mark.parametrize("statement", [
    """CREATE TRIGGER t AFTER INSERT ON errand._active FOR EACH ROW WHEN (current_user = '')
        EXECUTE FUNCTION own.note()""",
    """CREATE TRIGGER t BEFORE UPDATE ON errand._active FOR EACH ROW
        EXECUTE FUNCTION suppress_redundant_updates_trigger()""",
    "CREATE TRIGGER t BEFORE INSERT ON errand._handler FOR EACH ROW EXECUTE FUNCTION own.note()",
    "CREATE TRIGGER t AFTER INSERT ON errand._node EXECUTE FUNCTION own.note()",
    "CREATE TRIGGER t AFTER INSERT ON errand._router_layout EXECUTE FUNCTION own.note()",
    "CREATE TABLE own.t (id bigint REFERENCES errand._active ON DELETE CASCADE)"])
def test_only_a_superuser_adds_what_would_run_as_one(db, analyst, statement):
    with raises("42501", "add this trigger"):
        analyst.run(statement)
    db.run(statement)


def test_a_trigger_fires_even_with_the_name_of_one_of_errands(db):
    db.run("""CREATE TABLE seen (queue text);
        CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO public.seen VALUES (NEW.queue); RETURN NULL; END';
        CREATE TRIGGER removed AFTER INSERT ON errand._queue FOR EACH ROW EXECUTE FUNCTION see()""")
    db.call("pause_queue", "q")
    assert db.column("TABLE seen") == ["q"]
