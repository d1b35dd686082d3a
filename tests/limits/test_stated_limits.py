"""Each row of docs/limits.md, tried at its limit, one past it, and far past it.

The manual supplies the figure and the error. PROBES has, under each row's first
cell, the constant in the code and the calls that try a value `n`.
"""

import base64
import contextlib
import functools
import itertools
import json
import re
from pathlib import Path
from typing import Callable, NamedTuple

import psycopg
import pytest
from botocore.auth import SigV4QueryAuth
from botocore.exceptions import ClientError

import sqs_helpers
from capped import CAP, FULL, MB, cpu_seconds, server
from helpers import SANITIZED, Database, wait_until
from http_helpers import Server, listening, make_certificate
from sqs_helpers import Endpoint, JsonClient, arn, create_queue, redrive
from tools.stage import run
from webhook_helpers import LOOPBACK, Receiver, reply

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "docs/limits.md", Path(__file__).with_name("aws_limits.md")]

FAR = 200_000 if FULL else 20_000

# No refusal takes a tenth of this in a plain build.
REFUSAL_CPU_SECONDS = 10

# What is far past its own limit may meet one of these first.
OUTER_LIMITS = ["The request line and headers", "A request's body", "A request's parameters",
                "A message with its attributes", "A policy", "A filter", "A cron's name",
                "A body's objects and arrays",
                "A body's values, other than objects and arrays that hold values"]


class Stated(NamedTuple):
    most: int
    past: str

    def is_named_in(self, text):
        forms = [self.most, f"{self.most / 1024:g} kB", f"{self.most / MB:g} MB"]
        return any(re.search(rf"\b{re.escape(str(form))}\b", text) for form in forms)


def read_manual():
    text = "".join(page.read_text() for page in PAGES)
    rows = re.findall(r"^\| (?!What \|)(.*) \| (.*) \| (.*) \|$", text, re.M)
    for what, limit, past in rows:
        figure, unit = re.match(r"(\d[\d,]*)(?: (kB|MB))?", limit).groups()
        scale = {None: 1, "kB": 1024, "MB": MB}[unit]
        yield what, Stated(int(figure.replace(",", "")) * scale, past)


STATED = dict(read_manual())


class Refused(Exception):
    """Its arguments are the error's code, or None if it has none, and its text."""


class World:
    """What a probe uses. `db` and `sqs` are those of the way that is being tried."""

    _numbers = itertools.count(1)

    def __init__(self, request, way):
        self.fixture = request.getfixturevalue
        self.server = self.fixture("server")
        self.api, self.endpoint, self.receiver = self.fixture("clients")
        self.db = self.fixture("router") if way == "router" else self.server.db
        self.sqs = self.fixture("boto") if way == "query" else JsonClient(self.endpoint)
        self.q = f"limits{next(self._numbers)}"
        self.url = self.receiver.url

    @functools.cached_property
    def id(self):
        return self.db.enqueue(self.q)

    @functools.cached_property
    def receipt(self):
        id, job = self.id, self.db.claim_one(self.q, lease="1 day")
        assert job.id == id
        return job.receipt

    def run(self, query, n=None):
        """The first value, of SQL in which :n, :q, :id, :receipt and :url are filled in."""
        def value(match):
            value = n if match[1] == "n" else getattr(self, match[1])
            return f"'{value}'" if isinstance(value, str) else str(value)

        rows = self.db.run(re.sub(r"(?<!:):(n|q|id|receipt|url)\b", value, query))
        return rows.description and (rows.fetchone() or [None])[0]

    def request(self, method, path, body=b"", headers=None):
        answer = self.api.request(method, path.replace(":q", self.q), body, headers)
        if answer.status >= 300:
            error = answer.json["error"]
            raise Refused(error["code"], " ".join(filter(None, error.values())))
        return answer.json

    def sign_and_send(self, **request):
        answer = self.endpoint.send(**self.endpoint.sign(**request))
        if answer.status != 200:
            raise Refused(re.search("<Code>(.*)</Code>", answer.text)[1], answer.text)

    def deliver(self, answer):
        """The row of a job whose webhook has answered thus."""
        self.receiver.answer = answer
        self.db.call("set_webhook", self.q, self.url)
        id = self.db.enqueue(self.q, max_attempts=1)
        wait_until(lambda: self.db.job(id).finished_at)
        return self.db.job(id)


class Probe(NamedTuple):
    call: Callable  # of a World and n. Where the limit cuts, it returns how much was kept
    ways: tuple = ("direct",)
    far: bool = True  # whether to try a value far past the limit
    slow: bool = False  # whether the allowed value is tried only at full size


def sql(query, ways=("direct", "router"), **options):
    return Probe(lambda w, n: w.run(query, n), ways, **options)


def unrouted(query, **options):
    return sql(query, ("direct",), **options)


def http(method, path, body=lambda w, n: b"", **options):
    return Probe(lambda w, n: w.request(method, path.replace(":n", str(n)), body(w, n)), **options)


def posted(text, **options):
    """A body that has this JSON as its payload."""
    return http("POST", "/v1/queues/:q/jobs", lambda w, n: b'{"payload":%s}' % text(n), **options)


def sqs(call, ways=("query", "json"), fifo=False, **options):
    """`call` takes a new queue and n."""
    return Probe(lambda w, n: call(create_queue(w.sqs, fifo), n), ways, **options)


def queue_attribute(name, value=str):
    return sqs(lambda q, n: q.set_queue_attributes(Attributes={name: value(n)}))


def message_attribute(name=lambda n: "a", type=lambda n: "String", value=lambda n: "1"):
    return sqs(lambda q, n: q.send("x", MessageAttributes={
        name(n): {"DataType": type(n), "StringValue": value(n)}}))


def subscribe(filter, **options):
    return sql(f"SELECT errand.subscribe(:q, :q, ({filter})::jsonpath)", **options)


def webhook(arguments):
    return sql(f"SELECT errand.set_webhook(:q, :url, {arguments})")


def batch_of_one(member, value):
    entry = f"jsonb_build_object('{member}', {value})"
    return f"SELECT errand.enqueue_many(:q, jsonb_build_array({entry}))"


def each_json_value(value):
    return [sql(f"SELECT errand.{call}".replace("VALUE", value), ways) for call, ways in [
        ("enqueue(:q, VALUE)", ("direct", "router")),
        *[(call, ("direct",)) for call in [
            "enqueue(:q, metadata => VALUE)", "schedule(:q, VALUE, now())", "publish(:q, VALUE)",
            "enqueue_many(:q, jsonb_build_array(jsonb_build_object('payload', VALUE)))",
            "complete(:receipt, VALUE)", "extend(:receipt, progress => VALUE)",
            "update_job(:id, VALUE)", "update_job(:id, metadata => VALUE)",
            "checkpoint(:receipt, 's', VALUE)", "signal(:id, 's', VALUE)"]]]]


NAME = "lpad(:q, :n, 'x')"
NAMES = "ARRAY(SELECT :q || i FROM generate_series(1, :n) i)"
YEARLY = "'@yearly'"

# PostgreSQL itself needs more than the smaller cap to make a million objects.
ENTRY = "'{}'::jsonb" if FULL else "true"

# As jsonb, it takes n bytes.
OBJECT = "jsonb_build_object('a', repeat('x', :n - 17))"

# They have n digits.
NUMBERS = """(SELECT jsonb_agg(('1e' || least(:n - i, 100000) - 1)::numeric)
    FROM generate_series(0, :n - 1, 100000) i)"""

# Jobs of 1 MB each, and of at least n bytes in all.
LARGE_JOBS = f"""SELECT count(errand.enqueue(:q, to_jsonb(repeat('x', {MB}))))
    FROM generate_series(1, :n, {MB})"""


def string(value):
    return {"DataType": "String", "StringValue": value}


def array(element, n):
    return b"[%s]" % b",".join([element] * n)


def nested(n):
    return json.loads('{"a":' * n + '"x"' + "}" * n)


def steps_and_signals(last):
    """The nth is made by the call `last`."""
    def probe(w, n):
        w.run("SELECT count(errand.checkpoint(:receipt, i::text)) FROM generate_series(1, 99) i")
        w.run("SELECT count(errand.signal(:id, i::text)) FROM generate_series(101, :n) i", n)
        w.run(f"SELECT errand.{last}")
        if "suspend" not in last:
            w.run("SELECT errand.checkpoint(:receipt, '1')")  # which is stored already
    return Probe(probe, far=False)


def rounds_of_waiting(w, n):
    """Nobody can wait for millions of calls, so all but the last are planted."""
    again = """SELECT errand.enqueue(:q, unique_key => 'k', on_conflict => 'replace',
        after => ARRAY[:id])"""
    id = w.run(again)
    w.run(f"UPDATE errand._waiting SET awaited_rank = (:n - 1)::bigint << 40 WHERE id = {id}", n)
    try:
        assert w.run(again) == id
    finally:
        w.run(f"SELECT errand.delete_job({id})")


def cron_behind(missed, count):
    """A daily cron that has missed n ticks. `count` is SQL for what its catch-up came to."""
    def probe(w, n):
        w.run("SELECT errand.set_cron(:q, format('0 %s * * *', extract(hour FROM"
              f" timezone('UTC', now() + '12 hours'))), :q, missed => '{missed}')")
        w.run("UPDATE errand._cron SET next_run_at = next_run_at - :n * interval '24 hours'"
              " WHERE name = :q", n)
        wait_until(lambda: w.run("SELECT next_run_at > now() FROM errand.crons WHERE name = :q"))
        return w.run(count)
    return Probe(probe)


def node_number(w, n):
    with w.db.connect().transaction(force_rollback=True) as transaction:
        transaction.connection.call("set_node", n, force=True)


def networks(w, n):
    w.run("ALTER SYSTEM SET errand.webhook_networks = '%s'" % ",".join(["::1"] * n))
    w.run("ALTER SYSTEM RESET errand.webhook_networks")


def head(w, n):
    bare = len(w.api.encode("GET", "/v1/workers", headers={"X": ""}))
    w.request("GET", "/v1/workers", headers={"X": "x" * (n - bare)})


def list_of_crons(w, n):
    w.run(f"""SELECT count(errand.set_cron(:q || i, {YEARLY}, :q, to_jsonb(repeat('x', {MB}))))
        FROM generate_series(1, :n, {MB}) i""", n)
    try:
        client = w.server.login(w.server.role("read", queue=w.q))
        answer = client.get("/v1/crons")
        if answer.status != 200:
            raise Refused(answer.json["error"]["code"], answer.body.decode())
    finally:
        w.run("SELECT errand.drop_queue(:q, force => true)")


def cancel_list(w, n):
    ids = w.db.column("SELECT errand.enqueue(%s) FROM generate_series(1, %s)", w.q, min(n, 10_001))
    assert w.request("POST", "/v1/jobs/cancel", {"ids": ids + [1] * (n - len(ids))})["ids"] == ids


def claim_and_complete(w, n):
    w.run("SELECT count(errand.enqueue(:q)) FROM generate_series(1, 10000)")
    receipts = [job.receipt for job in w.db.claim(w.q, 10_000, "1 day")]
    w.request("POST", "/v1/queues/:q/claim", {"complete": receipts + receipts[:1] * (n - 10_000)})
    assert w.db.queue(w.q) is None or w.db.queue(w.q).running == 0


def move_task(action):
    """`action` takes a client, a dead-letter queue's ARN and n."""
    def call(q, n):
        create_queue(q.client, RedrivePolicy=redrive(q, 1))
        action(q.client, q.arn, n)
    return sqs(call)


def region(w, n):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqs_helpers, "REGION", "r" * n)
        w.sign_and_send(body=b"Action=ListQueues")


def certificate_file(w, n):
    cluster = w.fixture("make_cluster")(start=False)
    tls = make_certificate(cluster)
    path = cluster.datadir / "http.crt"
    path.write_text(path.read_text().ljust(n, "\n"))
    cluster.configure(listening(
        {"errand.http_tls_cert_file": "http.crt", "errand.http_tls_key_file": "http.key"}))
    server = Server(cluster.start(), tls)
    server.db.run("CREATE EXTENSION errand")
    try:
        wait_until(lambda: server.client(None).health() == 200 or refuse_for_file(server))
    finally:
        server.db.disconnect()


def refuse_for_file(server):
    for worker in server.workers():
        if "http.crt" in (worker.detail or ""):
            raise Refused(None, worker.detail)


def reply_head(w, n):
    job = w.deliver(reply(x="x" * (n - len(reply(x="")))))
    if job.state != "completed":
        raise Refused(None, job.last_error)


def errors_kept(w, n):
    w.db.call("configure_queue", w.q, max_attempts=0)
    for _ in range(n):
        id = w.id
        w.db.call("fail", w.db.claim_one(w.q).receipt, retry_in="0")
    return len(w.db.job(id).errors)


def after_large_jobs(count, first=None):
    """`count` says how many of them came."""
    def probe(w, n):
        w.run(first or "SELECT")
        w.run(LARGE_JOBS, n)
        return count(w) * MB
    return Probe(probe, far=False)


def attributes_received(w, n):
    queue = create_queue(w.sqs)
    w.db.enqueue(queue.name, metadata={f"a{i}": "x" for i in range(n)})
    return len(queue.receive_one()["MessageAttributes"])


def after_running(first, query):
    def probe(w, n):
        w.run(first, n)
        return w.run(query)
    return Probe(probe)


PROBES = {
    "The name of a queue or a topic": [
        "MAX_QUEUE_NAME", sql(f"SELECT errand.enqueue({NAME})"),
        sql(f"SELECT errand.publish({NAME})"),
        unrouted(f"SELECT errand.subscribe(:q, {NAME})"),
        unrouted("SELECT errand.subscribe(:q, lpad('*', :n, 'x'))"),
        unrouted(f"SELECT errand.configure_queue(:q, dead_letter_queue => {NAME})"),
        http("POST", "/v1/claim", lambda w, n: {"queues": ["x" * n]})],
    "A `unique_key`, `group_key`, `tenant` or `worker`": [
        "MAX_KEY_LENGTH",
        *[sql(f"SELECT errand.enqueue(:q, {key} => {NAME})")
          for key in ("unique_key", "group_key", "tenant")],
        sql(f"SELECT errand.claim(:q, worker => {NAME}) WHERE :id > 0"),
        sql(f"SELECT errand.configure_tenant(:q, {NAME}, 1)"), webhook(f"tenant => {NAME}")],
    "The name of a step, a signal, a batch's entry, a token or a key": [
        "MAX_KEY_LENGTH", sql(f"SELECT errand.checkpoint(:receipt, {NAME})"),
        sql(f"SELECT errand.spawn(:receipt, {NAME}, '[{{}}]')"),
        sql(f"SELECT errand.suspend(:receipt, 's', signals => ARRAY[{NAME}])"),
        sql(f"SELECT errand.signal(:id, {NAME})"),
        sql(batch_of_one("name", NAME)),
        sql(f"SELECT errand.create_token({NAME}, current_user)"),
        sql(f"SELECT errand.create_sqs_key({NAME}, current_user)")],
    "A payload, result, progress, metadata, or value of a step or a signal": [
        None, *each_json_value(OBJECT),
        unrouted(f"SELECT errand.set_cron(:q, {YEARLY}, :q, {OBJECT})"),
        posted(lambda n: b'{"a": "%s"}' % (b"x" * (n - 17)))],
    "The numbers in such a JSON value, written out": [
        None, sql(f"SELECT errand.enqueue(:q, {NUMBERS})")],
    "A duration that is given as a JSON string": [
        "MAX_DURATION_BYTES",
        http("POST", "/v1/queues/:q/jobs", lambda w, n: {"delay": "1" + " " * (n - 2) + "s"})],
    "`max_jobs` in a claim": [
        "MAX_CLAIM_JOBS", sql("SELECT errand.claim(:q, :n) WHERE :id > 0"),
        http("POST", "/v1/queues/:q/claim?max_jobs=:n")],
    "The queues of a claim or a wait": [
        "MAX_CLAIM_QUEUES", sql(f"SELECT errand.claim_any({NAMES})"),
        sql("CALL errand.wait(array_fill(:q::text, ARRAY[:n]), '1ms')")],
    "The jobs in `after`": [
        "MAX_PREREQUISITES",
        sql("SELECT errand.enqueue(:q, after => array_fill(:id::bigint, ARRAY[:n]))"),
        unrouted("SELECT errand.suspend(:receipt, 's',"
                 " array_fill(errand.enqueue(:q), ARRAY[:n]))")],
    "The children of one `spawn`": [
        "MAX_PREREQUISITES",
        unrouted(f"SELECT errand.spawn(:receipt, 's', to_jsonb(array_fill({ENTRY}, ARRAY[:n])))",
                 slow=True, far=False)],
    "The times that `replace`, `update` or `suspend` gives one job an `after`": [
        "MAX_ROUND", Probe(rounds_of_waiting)],
    "A job's steps and signals": [
        "MAX_STEPS_AND_SIGNALS", *map(steps_and_signals, [
            "checkpoint(:receipt, 'last')", "signal(:id, 'last')",
            "suspend(:receipt, 'last', timeout => '1 day')"])],
    "The signals that one `suspend` names": [
        "MAX_STEPS_AND_SIGNALS", sql(f"SELECT errand.suspend(:receipt, 's', signals => {NAMES})")],
    "A cron's name": ["MAX_CRON_NAME", sql(f"SELECT errand.set_cron({NAME}, {YEARLY}, :q)")],
    "A cron's name in `cron_sql`": [
        "MAX_CRON_SQL_NAME", sql(f"SELECT errand.cron_sql({NAME}, {YEARLY}, 'SELECT')")],
    "A cron's spec": ["MAX_SPEC_BYTES", sql(f"SELECT errand.set_cron(:q, rpad({YEARLY}, :n), :q)")],
    "The period of `@every`": [
        "CRON_MAX_PERIOD_DAYS", sql("SELECT errand.set_cron(:q, '@every :n days', :q)")],
    "`count` in `cron_times`": [
        "MAX_CRON_TIMES",
        unrouted("SELECT count(*) FROM errand.cron_times('@daily', count => :n)")],
    "A filter": [
        "MAX_FILTER_LENGTH", subscribe("""'($ == "' || repeat('x', :n - 9) || '")'"""),
        http("PUT", "/v1/queues/:q/subscriptions/:q", lambda w, n: {"filter": "$ == 1".ljust(n)})],
    "A filter's regular expressions": [
        "MAX_REGEXES",
        subscribe("""'true == true' || repeat(' && $ like_regex "a"', :n)""", far=False)],
    "A filter's regular expressions in all, with repetitions written out": [
        "MAX_REGEX_LENGTH", subscribe("""'$ like_regex "' || repeat('a', :n) || '"'""", far=False)],
    "A number in a filter": [
        "MAX_NUMBER_LENGTH", subscribe("'$ > ' || repeat('9', :n)", far=False)],
    "A webhook's URL": [
        "MAX_URL_LENGTH", sql("SELECT errand.set_webhook(:q, rpad(:url || '/', :n, 'x'))")],
    "A webhook's secret": [
        "LONGEST_SECRET", Probe(lambda w, n: w.db.call(
            "set_webhook", w.q, w.url, secret="whsec_" + base64.b64encode(bytes(n)).decode()))],
    "A webhook's `headers`": [
        "MAX_HEADERS_SIZE", webhook("headers => jsonb_build_object('a', repeat('x', :n - 5))")],
    "The name of a webhook's header": [
        "MAX_HEADER_NAME_LENGTH", webhook(f"headers => jsonb_build_object({NAME}, 'x')")],
    "A webhook's `concurrency`": ["MAX_CONCURRENCY", webhook("concurrency => :n")],
    "The id or the secret of an SQS key": [
        "MAX_ACCESS_KEY_ID MAX_SECRET",
        sql(f"SELECT errand.create_sqs_key(:q, current_user, {NAME})"),
        sql(f"SELECT errand.create_sqs_key(:q, current_user, secret => {NAME})")],
    "A shard's node number": [None, Probe(node_number)],

    "The request line and headers": ["MAX_HEAD_SIZE", Probe(head, far=False)],
    "A request's body": [None, http("POST", "/v1/queues/:q/jobs", lambda w, n: b"{}".ljust(n))],
    "A body's levels of JSON": ["MAX_DEPTH", posted(lambda n: b"[" * (n - 1) + b"]" * (n - 1))],
    "A body's objects and arrays": ["MAX_CONTAINERS", posted(lambda n: array(b"{}", n - 2))],
    "A body's values, other than objects and arrays that hold values": [
        "MAX_VALUES", posted(lambda n: array(b"true", n))],
    "The sum of the exponents in a body's numbers": [
        None, http("POST", "/v1/queues/:q/jobs", lambda w, n: b'{"jobs": [%s]}' % b",".join(
            b'{"payload": 1e%d}' % min(n - i, 100_000) for i in range(0, n, 100_000)))],
    "`wait`": [
        "MAX_WAIT_SECONDS", http("POST", "/v1/queues/:q/claim", lambda w, n: w.id and {"wait": n})],
    "`queues` in a claim over HTTP": [
        "MAX_POLL_QUEUES",
        http("POST", "/v1/claim", lambda w, n: {"queues": [f"{w.q}.{i}" for i in range(n)]})],
    "`complete` in a claim": ["MAX_CLAIM_JOBS", Probe(claim_and_complete, far=False)],
    "`ids` in a list of jobs": ["MAX_IDS", Probe(cancel_list)],
    "A page's `limit`": ["MAX_PAGE", http("GET", "/v1/queues/:q/jobs?limit=:n")],
    "A list that has no pages, such as that of crons": ["MAX_CLAIM_BYTES", Probe(list_of_crons)],

    "A message with its attributes": [
        "MAX_MESSAGE_SIZE", sqs(lambda q, n: q.send("x" * n)),
        sqs(lambda q, n: q.send("x" * (n - 8), MessageAttributes={"a": string("x")}))],
    "The messages of a batch, in all": [
        "MAX_MESSAGE_SIZE", sqs(lambda q, n: q.send_message_batch(Entries=[
            {"Id": "a", "MessageBody": "x" * 9}, {"Id": "b", "MessageBody": "x" * (n - 9)}]))],
    "A batch's entries": ["MAX_BATCH", sqs(lambda q, n: q.send_message_batch(
        Entries=[{"Id": str(i), "MessageBody": "x"} for i in range(n)]))],
    "An entry's `Id`": ["MAX_ENTRY_ID", sqs(lambda q, n: q.send_message_batch(
        Entries=[{"Id": "x" * n, "MessageBody": "x"}]))],
    "A message's attributes": ["MAX_ATTRIBUTES", sqs(lambda q, n: q.send(
        "x", MessageAttributes={f"a{i}": string("x") for i in range(n)}))],
    "An attribute's name or `DataType`": [
        "MAX_ATTRIBUTE_NAME", message_attribute(name=lambda n: "é" * n),
        message_attribute(type=lambda n: "String.".ljust(n, "é"))],
    "A `Number`": [
        "MAX_NUMBER_DIGITS", message_attribute(type=lambda n: "Number", value=lambda n: "9" * n)],
    "`AWSTraceHeader`": ["MAX_TRACE_HEADER", sqs(lambda q, n: q.send(
        "x", MessageSystemAttributes={"AWSTraceHeader": string("x" * n)}))],
    "`MessageGroupId`, `MessageDeduplicationId`, `ReceiveRequestAttemptId`": [
        "MAX_TOKEN", sqs(lambda q, n: q.send("x", "g" * n), fifo=True),
        sqs(lambda q, n: q.send("x", "g", "d" * n), fifo=True),
        sqs(lambda q, n: q.receive(ReceiveRequestAttemptId="r" * n), fifo=True)],
    "A message's `DelaySeconds`": [
        "MAX_DELAY_SECONDS", sqs(lambda q, n: q.send("x", DelaySeconds=n))],
    "`MaxNumberOfMessages`": ["MAX_BATCH", sqs(lambda q, n: q.receive(n))],
    "`WaitTimeSeconds`": [
        "MAX_WAIT_SECONDS", sqs(lambda q, n: q.send("x") and q.receive(WaitTimeSeconds=n))],
    "A receive's `VisibilityTimeout`": [
        "MAX_VISIBILITY_SECONDS", sqs(lambda q, n: q.send("x") and q.receive(VisibilityTimeout=n))],
    "`QueueName`": [
        "MAX_NAME", sqs(lambda q, n: q.client.create_queue(QueueName=q.name.ljust(n, "x")))],
    **{f"{whose}`{name}`": [None, queue_attribute(name)] for whose, names in [
        ("A queue's ", ["DelaySeconds", "ReceiveMessageWaitTimeSeconds", "VisibilityTimeout"]),
        ("", ["MessageRetentionPeriod", "MaximumMessageSize", "KmsDataKeyReusePeriodSeconds"]),
    ] for name in names},
    "`KmsMasterKeyId`": [None, queue_attribute("KmsMasterKeyId", lambda n: "k" * n)],
    "A policy": ["MAX_POLICY_SIZE", queue_attribute("Policy", "{}".ljust)],
    "A policy's values": [
        "MAX_PARAMS", queue_attribute("Policy", lambda n: json.dumps({"Id": [0] * (n - 1)}))],
    "A policy's levels": [
        "MAX_PARAM_DEPTH", queue_attribute("Policy", lambda n: '{"a":' * n + "0" + "}" * n)],
    "`maxReceiveCount`": [
        "MAX_RECEIVE_COUNT", sqs(lambda q, n: create_queue(q.client, RedrivePolicy=redrive(q, n)))],
    "`sourceQueueArns`": [
        "MAX_ALLOWED_SOURCES", queue_attribute("RedriveAllowPolicy", lambda n: json.dumps(
            {"redrivePermission": "byQueue", "sourceQueueArns": [arn(i) for i in range(n)]}))],
    "A permission's `Label`": ["MAX_LABEL", sqs(lambda q, n: q.add_permission(
        Label="x" * n, AWSAccountIds=["1"], Actions=["SendMessage"]))],
    "A permission's actions": ["MAX_ACTIONS", sqs(lambda q, n: q.add_permission(
        Label="x", AWSAccountIds=["1"], Actions=["SendMessage"] * n))],
    "A queue's tags": [
        "MAX_TAGS", sqs(lambda q, n: q.tag_queue(Tags={str(i): "x" for i in range(n)}))],
    "A tag's key": ["MAX_TAG_KEY", sqs(lambda q, n: q.tag_queue(Tags={"é" * n: "x"}))],
    "A tag's value": ["MAX_TAG_VALUE", sqs(lambda q, n: q.tag_queue(Tags={"x": "é" * n}))],
    "`MaxResults` in a list of queues": [
        "MAX_LISTED", sqs(lambda q, n: q.client.list_queues(QueueNamePrefix=q.name, MaxResults=n))],
    "`MaxResults` in a list of message-move tasks": ["MAX_KEPT", move_task(
        lambda sqs, arn, n: sqs.list_message_move_tasks(SourceArn=arn, MaxResults=n))._replace(
            ways=("json",))],
    "`MaxNumberOfMessagesPerSecond`": ["MAX_RATE", move_task(
        lambda sqs, arn, n: sqs.start_message_move_task(
            SourceArn=arn, MaxNumberOfMessagesPerSecond=n))._replace(ways=("json",))],
    "A request's parameters": [
        "MAX_PARAMS", Probe(lambda w, n: w.sign_and_send(
            body=b"Action=ListQueues" + b"".join(b"&a%d=" % i for i in range(n - 1)))),
        Probe(lambda w, n: w.sqs.list_queues(a=[0] * (n - 1)))],
    "The levels of a request's parameters": [
        "MAX_PARAM_DEPTH",
        Probe(lambda w, n: w.sign_and_send(body=b"Action=ListQueues&a" + b".a" * (n - 1) + b"=")),
        Probe(lambda w, n: w.sqs.list_queues(**nested(n)), far=False)],
    "Signed headers": ["MAX_SIGNED_HEADERS", Probe(lambda w, n: w.sign_and_send(
        body=b"Action=ListQueues", headers={
            **sqs_helpers.FORM, **{f"x{i}": "x" for i in range(n - 3)}}), far=False)],
    "A signature's region": ["MAX_REGION", Probe(region, far=False)],
    "`X-Amz-Expires`": ["MAX_EXPIRY_SECONDS", Probe(lambda w, n: w.sign_and_send(
        method="GET", headers={}, target="/?Action=ListQueues", signer=SigV4QueryAuth, expires=n))],

    "The ranges in `errand.webhook_networks`": ["MAX_NETWORKS", Probe(networks, far=False)],
    "A TLS certificate's or key's file": ["MAX_PEM_SIZE", Probe(certificate_file, far=False)],
    "The status line and headers of a reply to a webhook": [
        "MAX_REPLY_HEAD", Probe(reply_head, far=False)],

    "A failure's `error`": ["MAX_ERROR_LENGTH", after_running(
        "SELECT errand.fail(:receipt, repeat('x', :n))",
        "SELECT length(last_error) FROM errand.jobs WHERE id = :id")],
    "A job's `errors`": ["MAX_ERRORS", Probe(errors_kept, far=False)],
    "The missed ticks that a cron runs with `missed => 'all'`": ["MAX_MISSED_TICKS", cron_behind(
        "all", "SELECT count(*) FROM errand.jobs WHERE queue = :q")],
    "The ticks that one catch-up adds to a cron's `skipped`": ["MAX_COUNTED_TICKS", cron_behind(
        "skip", "SELECT skipped FROM errand.crons WHERE name = :q")],
    "The jobs of one claim": ["MAX_CLAIM_BYTES", after_large_jobs(
        lambda w: w.run("SELECT count(*) FROM errand.claim(:q, 100, '1 day')"))],
    "A claim over HTTP, under a rate limit or if a tenant has settings": [None, after_large_jobs(
        lambda w: len(w.api.claim(w.q, max_jobs=100, lease="1 day")),
        first="SELECT errand.configure_queue(:q, rate_limit => 1000000)")],
    "A page of jobs": [
        None, after_large_jobs(lambda w: len(w.request("GET", "/v1/queues/:q/jobs")["jobs"]))],
    "The body of a reply to a webhook": [
        "MAX_REPLY_SIZE", Probe(lambda w, n: len(w.deliver(reply(200, b"x" * n)).result["body"]))],
    "A webhook's reply in a failure's `error`": [
        "MAX_BODY_IN_ERROR",
        Probe(lambda w, n: w.deliver(reply(400, b"x" * n)).last_error.count("x"))],
    "The attributes that an SQS consumer gets with a message": [
        "MAX_ATTRIBUTES", Probe(attributes_received, far=False)],
    "`ids` in a row of the audit": ["MAX_AUDIT_IDS", after_running(
        "SELECT count(errand.delete_job(errand.enqueue(:q))) FROM generate_series(1, :n)",
        "SELECT cardinality(ids) FROM errand.audit WHERE queue = :q")._replace(far=False)],
    "The calls whose arguments a row of the audit keeps": ["MAX_DETAILS", after_running(
        "SELECT count(errand.configure_queue(:q, max_running => i)) FROM generate_series(1, :n) i",
        "SELECT 1 + jsonb_array_length(details->'other_calls') FROM errand.audit WHERE queue = :q",
    )._replace(far=False)],
}

# Small inputs that would take gigabytes if they were written out or parsed before being judged.
SWOLLEN = "to_jsonb(array_fill('1e131071'::jsonb, '{10000}'))"
HUNGRY = {
    "a payload": ("54000", "digits", sql(f"SELECT errand.enqueue(:q, {SWOLLEN})")),
    "a small payload under a low limit": ("54000", "digits", sql(
        "SET LOCAL errand.max_payload_size = '1MB';"
        "SELECT errand.enqueue(:q, to_jsonb(array_fill('1e131071'::jsonb, '{9}')))")),
    "jobs that are no array": ("22023", "array", sql(
        f"SELECT errand.enqueue_many(:q, jsonb_build_object('a', {SWOLLEN}))")),
    "an entry that is no object": ("22023", "object", sql(
        f"SELECT errand.enqueue_many(:q, jsonb_build_array({SWOLLEN}))")),
    "an option of the wrong type": ("22023", "priority", sql(batch_of_one("priority", SWOLLEN))),
    "keys that are numbers": ("22023", "unique_key", sql(
        """SELECT errand.enqueue_many(:q, jsonb_agg('{"unique_key": 1e131071}'::jsonb))
        FROM generate_series(1, 10000)""")),
    "ids with long fractions": ("22023", "does not exist", sql(
        batch_of_one("after", "array_fill('0e-16383'::jsonb, '{40000}')"))),
    "a filter's numbers": ("54000", "8192", subscribe(
        "'$[0' || repeat(', 1e131071', 10000) || '] == 1'")),
    "a filter over HTTP": ("54000", "8192", http(
        "PUT", "/v1/queues/:q/subscriptions/:q",
        lambda w, n: {"filter": "$[0" + ",0" * 7_000_000 + "] == 1"})),
    "a report of NaNs": ("22P02", "json", Probe(lambda w, n: w.request(
        "POST", f"/v1/receipts/{w.receipt}/complete", b'{"result": %s}' % (b"NaN" * 5_000_000)))),
}


@pytest.fixture(scope="module")
def clients(server):
    with contextlib.closing(Receiver()) as receiver:
        yield server.login(), Endpoint(server.db, server.address[1]), receiver


@pytest.fixture(scope="module")
def boto(clients):
    return clients[1].boto()


@pytest.fixture(scope="module")
def router(server):
    """It has one shard. Both are databases of the capped server."""
    if not server.db.rows("SELECT FROM pg_available_extensions WHERE name = 'plproxy'"):
        pytest.skip("this server has no PL/Proxy")
    router, shard = Database(server.cluster, "router"), Database(server.cluster, "shard")
    for database in router, shard:
        server.db.run(f"CREATE DATABASE {database.name}")
    shard.run("CREATE EXTENSION errand; SELECT errand.set_node(1)")
    router.run(f"""CREATE EXTENSION errand_router CASCADE;
        CREATE SERVER a FOREIGN DATA WRAPPER plproxy OPTIONS (
            p0 'host={server.cluster.directory} port={server.cluster.port} dbname=shard');
        CREATE USER MAPPING FOR PUBLIC SERVER a""")
    router.call("add_shard", "a")
    yield router
    router.disconnect()
    shard.disconnect()


def refusal(probe, world, n):
    """The code and the text of the error, which must come at little cost."""
    before = cpu_seconds(world.server.cluster)
    with pytest.raises((Refused, psycopg.Error, ClientError)) as caught:
        probe.call(world, n)
    assert cpu_seconds(world.server.cluster) - before < REFUSAL_CPU_SECONDS
    error = caught.value
    if isinstance(error, ClientError):
        return error.response["Error"]["Code"].rpartition(".")[2], str(error)
    return (error.sqlstate, str(error)) if isinstance(error, psycopg.Error) else error.args


@pytest.mark.parametrize("what, probe, way", [
    pytest.param(what, probe, way, id=f"{what.replace('`', '')}-{number}-{way}")
    for what, (_, *probes) in PROBES.items()
    for number, probe in enumerate(probes) for way in probe.ways])
def test_limit(request, what, probe, way):
    stated = STATED[what]
    beyond = [stated.most + 1] + [FAR] * (probe.far and FAR > stated.most)
    if stated.past.startswith("Cut"):
        for n in stated.most, *beyond:
            assert probe.call(World(request, way), n) == stated.most
        return

    if FULL or not probe.slow:
        probe.call(World(request, way), stated.most)
    for n in beyond:
        code, text = refusal(probe, World(request, way), n)
        if n != FAR or not any(STATED[outer].is_named_in(text) for outer in OUTER_LIMITS):
            assert code is None or f"`{code}`" in stated.past, text
            assert stated.is_named_in(text), text
        assert len(text) < 2000


@pytest.mark.parametrize("what", HUNGRY)
def test_input_is_judged_before_it_swells(request, what):
    expected, word, probe = HUNGRY[what]
    code, text = refusal(probe, World(request, "direct"), None)
    assert code == expected and word in text, text


def test_a_receive_does_not_compare_each_name_with_each_member(request):
    w = World(request, "json")
    queue = create_queue(w.sqs)
    w.db.run("SELECT errand.enqueue(%s, metadata => jsonb_object_agg('m' || i, 'x'))"
             " FROM generate_series(1, 50000) i", queue.name)

    def cost(names):
        before = cpu_seconds(w.server.cluster)
        message = queue.receive_one(MessageAttributeNames=["m7", *names], VisibilityTimeout=0)
        assert list(message["MessageAttributes"]) == ["m7"]
        return cpu_seconds(w.server.cluster) - before

    names = [f"{i:04000}{suffix}" for i in range(900) for suffix in ("", ".*")]
    assert cost(names) < 10 * cost([]) + 2


def test_webhooks_that_hang_each_get_half_of_the_sockets_that_are_left(make_cluster):
    """With so few open files the worker has room for 16 requests, and not 20,000."""
    cluster = make_cluster({**LOOPBACK, "max_files_per_process": 64})
    run("prlimit", f"--pid={cluster.pid}", "--nofile=216", **cluster.stage.as_owner())
    db = Database(cluster, "postgres")
    db.run("CREATE EXTENSION errand")
    with contextlib.ExitStack() as stack:
        stack.callback(db.disconnect)
        receivers = {n: stack.enter_context(contextlib.closing(Receiver())) for n in (8, 4, 2)}
        for most, receiver in receivers.items():
            receiver.answer = receiver.later()
            db.call("set_webhook", f"q{most}", receiver.url, concurrency=100)
            db.call_rows("enqueue_many", f"q{most}", json.dumps([{"timeout": 600}] * 20))
            receiver.wait_for(most)
        assert db.column("SELECT running FROM errand.webhooks ORDER BY 1 DESC") == [8, 4, 2]
        for receiver in receivers.values():
            receiver.go()
        wait_until(lambda: db.value("SELECT bool_and(state = 'completed' AND attempt = 1)"
                                    " FROM errand.jobs"))


def test_the_dashboards_warning_looks_at_100000_jobs(request):
    w = World(request, "direct")
    for added, seen in (99_999, (99_999, False)), (2, (100_000, True)):
        w.db.call_rows("enqueue_many", w.q, json.dumps([{}] * added))
        survey = w.api.post("/ui/data/survey", {"queue": w.q}).ok()
        assert (survey["jobs"], survey["more"]) == seen


def test_the_dashboards_charts_read_200000_periods(make_cluster):
    """They read each queue whole, and begin no other once they have that many."""
    own = Server(make_cluster(listening())).install()
    for first, last, left in (1, 2000, 0), (2001, 2003, 3):
        own.db.run("""INSERT INTO errand._history
            SELECT 'q' || queue, 3600, date_trunc('hour', now()) - hour * interval '1 hour',
                1, 1, 0, 0, 0, NULL, '', ''
            FROM generate_series(%s::int, %s) queue, generate_series(31, 130) hour""", first, last)
        chart = own.login().get("/ui/data/history?span=7d").ok()
        assert (chart["total"]["enqueued"], chart["queues_left"]) == (200_000, left)
    own.db.disconnect()


@pytest.mark.skipif(SANITIZED, reason="the sanitizers need more memory")
def test_the_cap_is_in_force(server):
    for pid in server.db.pid, server.workers()[0].pid:
        assert re.search(rf"data size +{CAP}", Path(f"/proc/{pid}/limits").read_text())


def test_each_row_of_the_manual_has_a_probe():
    assert sorted(PROBES) == sorted(what for what, _ in read_manual())


def test_each_limit_that_an_error_states_is_in_the_manual():
    """To mend this, give the limit a row in docs/limits.md, and a probe."""
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.[ch]"))
    source = re.sub(r"/\* .*?\*/|/\*[-\n].*?\*/", "", source, flags=re.S)
    reporters = r"err(?:msg|detail|hint)|refuse\w*|\w+_error|check_limit"
    errors = re.findall(rf"(?<!\n)\b(?:{reporters})\(.*?\);\n", source, re.S)
    in_errors = set(re.findall(r"\b\w*(?:MAX|LONGEST)_\w+", "".join(errors)))
    probed = {name for constants, *_ in PROBES.values() for name in (constants or "").split()}
    assert in_errors - probed == set()
    assert [name for name in probed if f"#define {name} " not in source] == []
