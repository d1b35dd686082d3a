"""What the tests of handlers share."""

SLEEP = "SELECT pg_sleep(600)"


def run(db, command, payload=None, state="completed", **options):
    """Have a handler run one job, which has one attempt. Returns the job's row."""
    db.call("configure_queue", "q", keep_completed="1 hour")
    db.call("set_handler", "q", command, **options)
    return db.wait_for_state(db.enqueue("q", payload or {}, max_attempts=1), state)


def workers(db, condition="true"):
    """The pids of this database's handler workers."""
    return db.column(f"""SELECT pid FROM pg_stat_activity WHERE datname = current_database()
        AND backend_type = 'errand handler' AND {condition}""")


def sleepers(db):
    return workers(db, "wait_event = 'PgSleep'")


def errors(job):
    return [entry["error"] for entry in job.errors or []]
