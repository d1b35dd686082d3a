"""The routes for topics."""
# flake8: noqa: F401,F811

import pytest

from http_helpers import api, queue, server


def subscriptions_of(api, queue):
    return [row for row in api.get("/v1/subscriptions").ok()["subscriptions"]
            if row["queue"] == queue]


def test_subscribing_publishing_and_unsubscribing(api, queue):
    path, topic = f"/v1/queues/{queue}/subscriptions/{queue}%2F*", f"/v1/topics/{queue}%2Fa/jobs"
    assert api.post(topic, {}).ok(201) == {"jobs": []}
    assert api.request("PUT", path).ok() == {"subscribed": True}
    assert subscriptions_of(api, queue) == [{
        "queue": queue, "topic": f"{queue}/*", "filter": None, "filter_text": None,
        "role": "postgres", "problem": None}]
    api.request("PUT", path, {"filter": "($.a - 1).abs() > 1"}).ok()
    assert subscriptions_of(api, queue)[0]["filter"] == '(($."a" - 1).abs() > 1)'
    api.request("PUT", path, {"filter": "$.n > 1"}).ok()
    assert subscriptions_of(api, queue)[0]["filter"] == '($."n" > 1)'

    assert api.post(topic, {"payload": {"n": 1}}).ok(201) == {"jobs": []}
    body = {"payload": {"n": 2}, "priority": 5, "unique_key": "k", "on_conflict": "skip"}
    (copy,) = api.post(topic, body).ok(201)["jobs"]
    job = api.get(f"/v1/jobs/{copy['id']}").ok()
    assert (copy["queue"], job["topic"], job["priority"]) == (queue, f"{queue}/a", 5)
    assert api.post(topic, body).ok(201) == {"jobs": [{"queue": queue, "id": None}]}

    assert api.request("DELETE", path).ok() == {"subscribed": False}
    api.request("DELETE", path).refused(404, "P0002", "no subscription")


@pytest.mark.parametrize("filter", [
    "total > 1", "", "$.a = 1", "@.a", "$total", '$.a like_regex "("', '$ like_regex "a" flag "x"',
    {"total": 1}])
def test_a_bad_filter_is_the_clients_fault(api, queue, filter):
    api.request("PUT", f"/v1/queues/{queue}/subscriptions/t", {"filter": filter}).refused(
        400, "22023", "filter")


@pytest.mark.parametrize("member", ["jobs", "queue", "name", "topic"])
def test_publish_takes_one_job_and_no_queue(api, member):
    api.post("/v1/topics/t/jobs", {member: "x"}).refused(400, "22023", member)


def test_access(server, api, queue):
    api.request("PUT", f"/v1/queues/{queue}/subscriptions/news.{queue}").ok()
    publisher = server.login(server.role("produce", queue="news.*"))
    admin = server.login(server.role("admin", queue=queue))
    assert len(publisher.post(f"/v1/topics/news.{queue}/jobs", {}).ok(201)["jobs"]) == 1
    assert subscriptions_of(publisher, queue) == []
    admin.post(f"/v1/topics/news.{queue}/jobs", {}).refused(403, "42501", "topic")
    admin.request("PUT", f"/v1/queues/{queue}/subscriptions/*").refused(403, "42501", "topic")
