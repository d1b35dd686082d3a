"""The filters of GET /v1/queues/{queue}/jobs.

ERRAND_SEARCH_JOBS sets the size of the large queue.
"""
# flake8: noqa: F401,F811

import os
from urllib.parse import urlencode

import pytest

from http_helpers import answered, api, queue, read_reply, server

# More than one page may read.
JOBS = int(os.environ.get("ERRAND_SEARCH_JOBS", 110_000))


def search(api, queue, **filters):
    """The ids on all the pages."""
    ids, after = [], ""
    while after is not None:
        page = api.get(f"/v1/queues/{queue}/jobs?{urlencode(filters)}&after={after}").ok()
        ids += [job["id"] for job in page["jobs"]]
        after = page["next"]
    return ids


@pytest.fixture(scope="module")
def few(server):
    db = server.db
    ids = {}
    for name, error, payload in [
            ("refused", "Connection REFUSED: 100% o'clock", {"user": 7, "tags": ["a", "b"]}),
            ("large", "timeout\\n", {"user": 7, "text": "x" * 5000}),
            ("silent", None, {"user": 8})]:
        ids[name] = db.enqueue("few", payload, group_key=name[0])
        job = db.claim_one("few", worker=f"host {name}")
        db.call_rows("fail", job.receipt, error, retry_in="1 hour", permanent=name == "large")
    ids["new"] = db.enqueue("few", '"7"')
    db.enqueue("other", {"user": 7}, group_key="r")
    return ids


@pytest.mark.parametrize("filters, names", [
    ({"error": "connection refused"}, ["refused"]),
    ({"error": "O"}, ["refused", "large"]),
    ({"error": "% O'"}, ["refused"]),
    ({"error": "\\"}, ["large"]),
    ({"error": "_"}, []),
    ({"payload": '{"user": 7}'}, ["refused", "large"]),
    ({"payload": '{"tags": ["b"]}'}, ["refused"]),
    ({"payload": '"7"'}, ["new"]),
    ({"worker": "host silent"}, ["silent"]),
    ({"worker": "host"}, []),
    ({"group_key": "r"}, ["refused"]),
    ({"payload": '{"user": 7}', "error": "o", "state": "dead"}, ["large"]),
])
def test_filters(api, few, filters, names):
    ids = [few[name] for name in names]
    assert search(api, "few", **filters) == search(api, "few", limit=1, **filters) == ids
    assert search(api, "few", limit=1, order="desc", **filters) == ids[::-1]


def test_a_payload_filter_must_be_json(api):
    api.get("/v1/queues/few/jobs?payload=user").refused(400, "22P02", 'parameter "payload"')


@pytest.fixture(scope="module")
def many(server):
    """The ids of the few jobs whose payload has "rare": at both ends, and around a page's end."""
    places = [1, 99_999, 100_000, 100_001, JOBS - 100_000, JOBS - 99_999, JOBS]
    for first in range(1, JOBS + 1, 50_000):
        server.db.run("""
            SELECT count(*) FROM errand.enqueue_many('many', (
                SELECT jsonb_agg(jsonb_build_object('payload', jsonb_build_object(
                    CASE WHEN n = ANY (%s) THEN 'rare' ELSE 'common' END, true)))
                FROM generate_series(%s::int, %s::int) n))
            """, places, first, min(first + 49_999, JOBS))
    ids = server.db.column(
        "SELECT id FROM errand.jobs WHERE queue = 'many' AND payload ? 'rare' ORDER BY id")
    assert len(ids) == len(places)
    return ids


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_pages_miss_and_repeat_nothing(api, many, order):
    found = search(api, "many", payload='{"rare": true}', order=order, limit=4)
    assert found == sorted(many, reverse=order == "desc")


def test_others_are_served_during_a_search_that_matches_nothing(server, api, many, queue):
    other = server.login()
    after, pages, served, workers = "", 0, 0, set()
    while after is not None:
        with api.start("GET", f"/v1/queues/many/jobs?payload=1&after={after}") as sock:
            while not answered(sock):
                served += other.health() == 200
                workers.update(server.db.column(
                    "SELECT pid FROM pg_stat_activity WHERE backend_type = 'errand http offload'"))
            page = read_reply(sock).ok()
        assert page["jobs"] == []
        after, pages = page["next"], pages + 1
    assert pages == JOBS // 100_000 + 1
    assert workers and served > pages
