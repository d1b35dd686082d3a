"""For the tests of tenants. A job's payload names its tenant, since a claim does not."""

from helpers import wait_until


def add(session, tenants, count=1, queue="q", **options):
    """Enqueue `count` jobs for a tenant, or for each of a list. Returns their ids."""
    tenants = tenants if isinstance(tenants, list) else [tenants]
    return session.column("""
        SELECT errand.enqueue_many(%s, jsonb_agg(
            %s || jsonb_build_object('tenant', tenant, 'payload', tenant) ORDER BY n, place))
        FROM generate_series(0, %s::int - 1) n, unnest(%s::text[]) WITH ORDINALITY t (tenant, place)
        GROUP BY (n * %s::int + place) / 10000 ORDER BY min(n), min(place)""",
                          queue, options, count, tenants, len(tenants))


def tenants_of(jobs):
    return [job.payload for job in jobs]


def drain(session, queue="q"):
    """Claim and complete until a claim is empty."""
    while jobs := session.claim(queue, 1000):
        session.call_rows("complete_many", [job.receipt for job in jobs])


def wait_until_nothing_is_left(db, timeout=30):
    wait_until(lambda: not db.value("SELECT EXISTS (TABLE errand._turn)"), timeout,
               "the turns to be removed")
