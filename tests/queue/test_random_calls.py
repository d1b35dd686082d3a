"""Several clients mix every feature at once, and nothing is stranded, repeated or let through.

The model tests keep features apart, so that they can predict each result. This one predicts
nothing, and checks what must hold however the calls interleave. support/mixed_load.py adds
HTTP, transactions, cancels and crashes.

A feature joins with one function under @action, which makes a random call. If it leaves
something that would hold jobs back, a function under @afterwards undoes that.
"""

import contextlib
import random
import re
import time
from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from helpers import wait_until, wait_until_empty
from http_helpers import Server, listening
from mixed_load import Load, Refused, refusals_ignored
from ops_helpers import check_ticks, contents, server_of, start_ticks
from seeds import SEEDS, STEPS
from shard_helpers import copy_credentials, tell_layout
from webhook_helpers import LOOPBACK, Receiver, reply

CLIENTS = 4
STEPS_PER_ROUND = 100
PATIENCE = 120
TENANTS, KEYS = ["t", "u"], ["k", "l"]

# These queues keep their settings, so that their limits can be checked.
RATE_LIMIT, RATE_PERIOD = 5, 0.2
FIXED = {
    "limited": {"max_running": 4, "tenant_max_running": 2, "group_concurrency": 2,
                "rate_limit": RATE_LIMIT, "rate_period": f"{RATE_PERIOD} s"},
    "batched": {"group_batch": True},
    "ordered": {"dead_letter_queue": "c", "max_attempts": 2},
}
CHANGING = ["c", "d"]
QUEUES = [*FIXED, *CHANGING]

# Only handlers consume these, and nothing may end one of their jobs but its completion.
HANDLED = [f"handled{n}" for n in range(8)]
HANDLER = "INSERT INTO completions SELECT $3 WHERE 1 / (random() > 0.2)::int = 1"

# None of these commits its row early, so each must have its effect exactly once.
COMMANDS = [HANDLER, f"SET work_mem = '9MB'; COMMIT; {HANDLER}; SELECT 1 / (random() > 0.2)::int",
            f"BEGIN; SAVEPOINT a; {HANDLER}; ROLLBACK TO a; {HANDLER}; COMMIT"]

# Only webhooks consume this one. Their receiver answers by the path, and "/mixed" at random.
HOOKED = "hooked"
MIXED_REPLIES = [*map(reply, [200, 200, 200, 500, 502, 410]), reply(429, retry_after=1), None]

# Jobs are moved here to wait for a redrive.
PARKED = "parked"

# This one goes from shard to shard, so every call for it goes through the router. None of its
# jobs is removed, since the router would take such a job for one on another shard.
MOVING = "moving"

STATES = ["scheduled", "blocked", "ready", "completed", "dead", "cancelled"]
SETTINGS = {
    "max_attempts": [1, 2, 0], "max_running": [1, 3], "rate_limit": [2, 50],
    "keep_completed": ["0"], "keep_dead": ["0"], "group_concurrency": [2], "group_batch": [True],
    "dead_letter_queue": QUEUES, "max_age": ["30ms", "1h"], "timeout": ["20ms"],
    "tenant_max_running": [1, 2], "tenant_rate_limit": [1, 20],
}
TENANT_SETTINGS = {"max_running": [1, 2], "rate_limit": [1], "paused": [True]}

ACTIONS = {}
AFTERWARDS = []


def action(weight):
    return lambda function: ACTIONS.setdefault(function, weight) and function


def afterwards(function):
    AFTERWARDS.append(function)
    return function


class World:
    """The databases, and what the clients have been told.

    db         the first shard, which serves HTTP and has all the queues at first
    router     None without PL/Proxy
    detour     like `api`, but by way of a shard that has none of the queues
    completed  ids whose completion is not in the table `completions`
    owed       ids of jobs that a handler must complete, beyond those in the table `owed`
    claims     of the queue "limited": the server's life, and when each call began and ended
    """

    def __init__(self, cluster, front, make_db, receiver):
        self.receiver = receiver
        self.has_crashed = False
        self.db = make_db(cluster)
        self.db.call("set_node", 1)
        self.shards = {"one": self.db}
        self.router = None
        self.has_added_shard = False
        self.completed, self.owed, self.claims = [], [], []
        if (cluster.stage.sharedir / "extension/plproxy.control").exists():
            self.shards["two"] = make_db(cluster)
            self.router = make_db(cluster, extension=False)
            self.set_up_router(cluster)
        cluster.reload({"errand.http_database": self.db.name})
        self.server = server_of(self.db)
        self.server.wait_healthy()
        self.api = self.server.login(name="token")
        self.detour = self.set_up_detour(Server(front).install())

        for shard in self.shards.values():
            shard.run("CREATE TABLE completions (id bigint); CREATE TABLE owed (id bigint)")
        self.db.run("CREATE TABLE deleted (id bigint)")
        for queue in HANDLED:
            self.db.call("set_handler", queue, HANDLER)
        self.db.run("CREATE TABLE to_post (id bigint)")
        self.db.call("set_webhook", HOOKED, receiver.url)
        start_ticks(self.db)

    def set_up_detour(self, front):
        """Only that shard knows of it, so the first takes it for one more client."""
        copy_credentials(self.server, front, own_roles=False)
        tell_layout({"one": self.server, "front": front},
                    dict.fromkeys([*QUEUES, PARKED], "one"), told=["front"])
        front.db.disconnect()
        return front.client(self.api.token)

    def set_up_router(self, cluster):
        self.router.run(f"""CREATE EXTENSION errand_router CASCADE;
            ALTER DATABASE {self.router.name} SET errand_router.timeout = 0;
            ALTER DATABASE {self.router.name} SET errand_router.short_timeout = '1h'""")
        self.router.reconnect()
        self.shards["two"].call("set_node", 2)
        for name, shard in self.shards.items():
            self.router.run(f"""
                CREATE SERVER {name} FOREIGN DATA WRAPPER plproxy OPTIONS (
                    p0 'host={cluster.directory} port={cluster.port} dbname={shard.name}');
                CREATE USER MAPPING FOR PUBLIC SERVER {name}""")
        self.router.call("add_shard", "one")
        for queue in *QUEUES, PARKED, MOVING, "ticks", "audited":
            self.router.call("place_queue", queue, "one")

    def reconnect(self):
        for db in filter(None, [*self.shards.values(), self.router]):
            db.reconnect()
        self.server.wait_healthy()

    def rows(self, query):
        return [row for shard in self.shards.values() for row in shard.rows(query)]


def any_queue(client):
    return MOVING if client.router and client.chance(0.15) else client.pick(QUEUES)


def call_for(client, where, function, /, **arguments):
    """A call about the queue `where`, or about one of its jobs."""
    routed = where == MOVING or (client.router and client.chance(0.05))
    return client.call(function, routed=routed, **arguments)


def some_jobs(client, queue, count=1, like=None):
    """Ids that a job of the queue may be tied to.

    Waits are apt to close a cycle among jobs that have, or had, the group of the job `like`.
    """
    group_key = like.group_key if like and client.chance(0.8) else None
    ids = [job.id for job in client.held[-4:] if (job.queue == MOVING) == (queue == MOVING)
           and job is not like and group_key in (None, job.group_key)]
    if queue != MOVING and (not ids or client.chance(0.5 if group_key else 0.8)):
        condition = client.pick(["true", "finished_at IS NULL", "state <> 'completed'"])
        if group_key and client.chance(0.7):
            condition = f"queue = '{PARKED}' AND source_queue = '{queue}'"
        query = f"""SELECT id FROM errand.jobs WHERE queue = ANY (%s)
            AND coalesce(group_key = %s, %s) AND {condition} ORDER BY -id LIMIT 30"""
        ids = client.session.column(query, [*QUEUES, PARKED], group_key, group_key is None) or ids
    if not ids:
        raise Refused
    return client.random.choices(ids, k=count)


def job_options(client, queue):
    options = client.some({
        "priority": [-1, 1], "delay": ["2ms", "2ms", "1h"], "max_attempts": [1],
        "timeout": ["20ms"], "on_failure": ["run"]}, 0.15)
    options |= client.pick([{}, {"tenant": client.pick(TENANTS)},
                            *[{"group_key": client.pick(KEYS)}] * 3])
    if client.chance(0.1):
        options["after"] = some_jobs(client, queue, client.pick([1, 3]))
    if client.chance(0.25):
        options |= client.pick([{}, {"unique_for": "50ms"}, {"unique_until": "finished"}])
        options |= {"unique_key": client.pick(KEYS),
                    "on_conflict": client.pick(["keep", "skip", "replace", "update", "error"])}
    return options


def payload(client):
    return {"text": "x" * client.pick([1, 1, 3000])}


@action(10)
def enqueue(client):
    queue = any_queue(client)
    call_for(client, queue, "enqueue", queue=queue, payload=payload(client),
             **job_options(client, queue))


def graph_for(client, queue):
    others = {} if queue == MOVING else {"queue": QUEUES}
    entries = [{**job_options(client, queue), **client.some(others), "name": str(n)}
               for n in range(client.random.randint(1, 6))]
    for n, entry in enumerate(entries[1:]):
        entry |= client.some({"after": [[str(n)], ["0", *some_jobs(client, queue)]]})
    return entries


@action(7)
def enqueue_a_graph(client):
    queue = any_queue(client)
    call_for(client, queue, "enqueue_many", queue=queue, jobs=graph_for(client, queue))


@action(3)
def publish(client):
    client.call("publish", topic=client.pick(KEYS), payload=payload(client),
                **job_options(client, None))


@action(1)
def subscribe(client):
    function, arguments = client.pick([
        ("subscribe", {}), ("subscribe", {"filter": '$.text == "x"'}),
        ("subscribe", {"filter": '$topic == "k"'}), ("unsubscribe", {})])
    client.call(function, queue=client.pick(QUEUES), topic=client.pick(["*", "k"]), **arguments)


@action(6)
def claim(client):
    queue = any_queue(client)
    function, arguments = ("claim", {"queue": queue})
    if queue != MOVING and client.chance(0.2):
        function, arguments = ("claim_any", {"queues": client.random.sample(QUEUES, 3)})
    life, began = client.load.life, time.monotonic()
    jobs = call_for(client, queue, function, **arguments, max_jobs=client.pick([1, 4, 4]),
                    lease=client.pick(["0", "20ms", "200ms", "200ms", "1s"]))
    client.held = client.held[-8:] + jobs
    if life is not None and life == client.load.life:
        client.world.claims += [(life, began, time.monotonic())
                                for job in jobs if job.queue == "limited"]
    return jobs


def complete(client, job):
    if client.in_transaction and job.queue != MOVING:
        client.session.run("INSERT INTO completions SELECT %s WHERE errand.complete(%s)",
                           job.id, job.receipt)
        return
    call_for(client, job.queue, "complete", receipt=job.receipt, result={"a": 1})
    client.world.completed.append(job.id)


def suspend(client, job):
    after = some_jobs(client, job.queue, client.pick([1, 1, 3]), like=job)
    wait = client.pick([*[{"after": after}] * 6, {"signals": KEYS}, {"timeout": "5ms"}])
    wait |= client.some({"signals": [KEYS], "timeout": ["1h", "-1s"],
                         "until": ["2999-01-01T00:00Z"]}, 0.05)
    call_for(client, job.queue, "suspend", receipt=job.receipt, step=client.pick("xyz"), **wait)


def spawn(client, job):
    (row,) = call_for(client, job.queue, "spawn", receipt=job.receipt, step=client.pick("uv"),
                      jobs=graph_for(client, job.queue)[:3])
    if client.chance(0.4):
        ids = row.ids if hasattr(row, "ids") else row.spawn
        call_for(client, job.queue, "suspend", receipt=job.receipt, step=client.pick("xyz"),
                 after=[id for id in ids if id])
    if client.chance(0.3):
        call_for(client, job.queue, "cancel", id=job.id)


def report(client, job):
    function, arguments = client.pick([
        ("fail", {"retry_in": "0"}), ("fail", {"retry_in": "50ms"}), ("fail", {"permanent": True}),
        ("release", {}), ("release", {"delay": "2ms"}), ("extend", {"lease": "1s"}),
        ("checkpoint", {"step": client.pick("xyz")})])
    call_for(client, job.queue, function, receipt=job.receipt, **arguments)


def work_on(client, job):
    client.pick([*[complete, suspend, report] * 2, spawn])(client, job)


@action(20)
def claim_and_work(client):
    for job in claim(client):
        work_on(client, job)


@action(12)
def use_an_earlier_receipt(client):
    if client.held:
        work_on(client, client.pick(client.held[-4:]))


@action(1)
def complete_many(client):
    receipts = [job.receipt for job in client.held if job.queue != MOVING]
    if receipts:
        client.call("complete_many", receipts=client.random.choices(receipts, k=4), lost_ok=True)


@action(6)
def move_a_job(client):
    queue = client.pick(QUEUES)
    call_for(client, queue, "move_job", id=some_jobs(client, queue)[0],
             queue=client.pick([None, *QUEUES, *[PARKED] * 6]))


@action(4)
def redrive(client):
    queue = client.pick([*QUEUES, *[PARKED] * 4])
    call_for(client, queue, "redrive", queue=queue, **client.some({"max_jobs": [2]}))


@action(8)
def repair_a_job(client):
    queue = any_queue(client)
    function, arguments = client.pick([
        *[("delete_job", {})] * (queue != MOVING),
        ("cancel", {}), ("retry", {}), ("retry", {}), ("inputs", {}),
        ("steps", {}), ("update_job", {"payload": {"a": 2}}), ("reschedule", {"priority": 1}),
        ("fail_job", {"permanent": client.chance(0.5)}), ("signal", {"name": client.pick(KEYS)}),
        ("reschedule", {"run_at": client.pick(["2001-01-01", "2999-01-01"])})])
    call_for(client, queue, function, id=some_jobs(client, queue)[0], **arguments)


@action(4)
def repair_a_queue(client):
    queue, key = any_queue(client), client.pick(KEYS)
    # To skip ahead there would refill the rate that is checked.
    calls = [
        ("retry_dead", {}), ("fast_forward", {"ahead": "0" if queue == "limited" else "2h"}),
        *[("purge_tenant", {"tenant": client.pick(TENANTS)})] * (queue != MOVING),
        ("cancel_by_key", {"unique_key": key}), ("signal_by_key", {"unique_key": key, "name": key})]
    if queue in CHANGING:
        calls += [("purge_queue", {"states": client.random.sample(STATES, 3)}),
                  ("drop_queue", {"force": client.chance(0.3)})]
    function, arguments = client.pick(calls)
    call_for(client, queue, function, queue=queue, **arguments)


@action(2)
def configure_a_queue(client):
    settings = client.some(SETTINGS, 0.2)
    client.call("configure_queue", queue=client.pick(CHANGING), **settings, reset=["*"])


@action(1)
def configure_a_tenant(client):
    settings = client.some(TENANT_SETTINGS, 0.4)
    client.call("configure_tenant", queue=client.pick(CHANGING), tenant=client.pick(TENANTS),
                **settings, reset=[name for name in TENANT_SETTINGS if name not in settings])


@action(1)
def pause(client):
    client.call(client.pick(["pause_queue", *["resume_queue"] * 4]), queue=client.pick(QUEUES))


@action(3)
def pause_for_a_moment(client):
    queue = any_queue(client)
    until = datetime.now(timezone.utc) + timedelta(milliseconds=client.pick([-5, 5, 50, 300]))
    if client.chance(0.3):
        call_for(client, queue, "pause_queue", queue=queue, until=until.isoformat())
    else:
        call_for(client, queue, "configure_tenant", queue=queue, tenant=client.pick(TENANTS),
                 paused_until=until)


@afterwards
def lift_limits(world):
    for queue in QUEUES:
        world.db.call("configure_queue", queue, reset=[
            "max_running", "rate_limit", "tenant_max_running", "tenant_rate_limit", "timeout",
            "max_age"])
        world.db.call("resume_queue", queue)
        for tenant in TENANTS:
            world.db.call("configure_tenant", queue, tenant, reset=list(TENANT_SETTINGS))


@action(1)
def change_a_cron(client):
    name = client.pick(KEYS)
    client.call("set_cron", name=name, spec="* * * * * *", queue=client.pick(QUEUES),
                **client.some({"missed": ["all", "skip"], "overlap": [False], "tenant": TENANTS}))
    client.call(client.pick(["run_cron", "pause_cron", "resume_cron", "drop_cron"]), name=name)


@action(1)
def change_scheduled_sql(client):
    client.call("cron_sql", name="sql", spec="* * * * * *", command=client.pick(COMMANDS),
                **client.some({"max_attempts": [3], "overlap": [True], "timeout": ["20ms"]}))
    for _ in range(2):
        client.call(client.pick(["run_cron", "run_cron", "drop_cron"]), name="sql")


@afterwards
def drop_crons(world):
    world.db.run("SELECT errand.drop_cron(name) FROM errand.crons WHERE queue <> 'ticks'")


@action(3)
def enqueue_for_a_handler(client):
    """The first such queue is used at once. The others stay empty until a shard is added."""
    options = {"max_attempts": 0, **client.some({"group_key": KEYS, "delay": ["2ms"]})}
    if client.world.has_added_shard and client.chance(0.7):
        (row,) = client.call("enqueue", routed=True, queue=client.pick(HANDLED), **options)
        client.world.owed.append(row[0])
    else:
        client.session.run("""INSERT INTO owed SELECT errand.enqueue(%s, max_attempts => 0,
            group_key => %s)""", HANDLED[0], options.get("group_key"))


@action(0.3)
def set_a_handler(client):
    client.call("set_handler", queue=HANDLED[0], command=client.pick(COMMANDS),
                concurrency=client.pick([1, 2]))


@action(3)
def enqueue_for_a_webhook(client):
    tenant, group = client.pick([(None, None), (None, KEYS[0]), *((t, None) for t in TENANTS)])
    client.session.run("""INSERT INTO to_post SELECT errand.enqueue(%s, max_attempts => 0,
        tenant => %s, group_key => %s, priority => %s)""",
                       HOOKED, tenant, group, client.pick([0, 1]))


@action(1)
def change_a_webhook(client):
    names = {"queue": HOOKED, "tenant": client.pick([None, *TENANTS])}
    if client.chance(0.5):
        client.call("set_webhook", **names, url=client.world.receiver.url + "/mixed",
                    concurrency=client.pick([1, 16]))
    elif client.chance(0.4):
        client.call("resume_webhooks")
    else:
        client.call(client.pick(["drop_webhook", "rotate_webhook_secret"]), **names)


@afterwards
def mend_the_webhooks(world):
    for tenant in {None, *world.db.column("SELECT tenant FROM errand.webhooks")}:
        world.db.call("set_webhook", HOOKED, world.receiver.url, tenant)


@action(1)
def change_the_layout(client):
    """It waits for the shard's open transactions, so its client must not have one."""
    world = client.world
    if not client.router or client.in_transaction:
        return
    client.router.run("SET lock_timeout = 0")
    if client.router.value("SELECT count(*) FROM errand.shards") == 1:
        client.call("add_shard", routed=True, shard="two")
    world.has_added_shard = True
    move = "CALL errand.move_queue(%s, %s)", MOVING, client.pick(list(world.shards))
    if client.chance(0.6):
        client.router.run(*move)
        client.succeeded["move_queue"] += 1
        return
    # The move is cut short at whatever step it has reached.
    client.router.run(f"SET statement_timeout = {client.pick([50, 100, 200, 400, 800])}")
    with refusals_ignored():
        client.router.run(*move)
    client.router.run("RESET statement_timeout")
    client.router.run("CALL errand.abandon_move(%s)", MOVING)
    client.succeeded["abandon_move"] += 1


@afterwards
def finish_the_move(world):
    for fault in world.router.rows("SELECT * FROM errand.verify()") if world.router else []:
        if fault.queue == MOVING and (call := re.search(r"move_queue\(.*\)", fault.invariant)):
            world.router.run(f"CALL errand.{call[0]}")


@action(2)
def make_an_audited_change(client):
    client.session.run("""INSERT INTO deleted SELECT id
        FROM errand.enqueue('audited', delay => '1h') id WHERE errand.delete_job(id)""")


def check_the_audit(db):
    """It has exactly the deletions that committed, whatever was rolled back or crashed."""
    rows = db.rows("SELECT jobs, ids FROM errand.audit WHERE queue = 'audited'")
    assert all(row.jobs == len(row.ids) for row in rows)
    assert sorted(id for row in rows for id in row.ids) == sorted(db.column("TABLE deleted"))


@action(1)
def change_the_trace(client):
    session = client.pick([client.session, client.router or client.session])
    session.run("SELECT set_config('errand.traceparent', %s, false)",
                client.pick(["", "malformed", f"00-{'1' * 32}-{'2' * 16}-01"]))


@action(1)
def look(client):
    view = client.pick(["queues", "tenants", "dependencies", "metrics", "handlers", "crons",
                        "webhooks",
                        "audit"])
    client.session.run(f"TABLE errand.{view}")


@action(4)
def count_running_jobs(client):
    """One snapshot shows jobs that ran together, if their leases have yet to end."""
    jobs = client.session.rows("""SELECT queue, tenant, group_key FROM errand.jobs
        WHERE state = 'running' AND lease_until > clock_timestamp()
            AND queue IN ('limited', 'ordered')""")
    limited = [job for job in jobs if job.queue == "limited"]
    limits = FIXED["limited"]
    assert len(limited) <= limits["max_running"]
    for tenant in TENANTS:
        assert sum(job.tenant == tenant for job in limited) <= limits["tenant_max_running"]
    for key in KEYS:
        assert jobs.count(("limited", None, key)) <= limits["group_concurrency"]
        assert jobs.count(("ordered", None, key)) <= 1


def check_the_rate(claims):
    """Counts only the calls that lay wholly within a period, so a slow one proves nothing."""
    for life, start, _ in claims:
        assert sum(other == life and start <= began and ended < start + RATE_PERIOD
                   for other, began, ended in claims) <= RATE_LIMIT


def consume(world):
    """Skip every delay, send every signal, and complete what comes. Returns what is left."""
    for shard in world.shards.values():
        for queue in shard.column("SELECT DISTINCT queue FROM errand.jobs WHERE queue <> 'ticks'"):
            if queue in (*HANDLED, HOOKED):
                shard.run("""SELECT errand.reschedule(id, now()) FROM errand.jobs
                    WHERE queue = %s AND state = 'scheduled'""", queue)
                continue
            shard.call("fast_forward", queue, "1000 years")
            while jobs := shard.claim(queue, 100, "1h"):
                world.completed += [row[0] for row in shard.call_rows(
                    "complete_many", [job.receipt for job in jobs], True)]
        for id in shard.column("SELECT id FROM errand.jobs WHERE blocked_by = 'signal'"):
            shard.call("signal", id, KEYS[0])
    return world.rows("""
        SELECT id, queue, state, blocked_by, group_key, source_queue,
            ARRAY(SELECT after_id FROM errand.dependencies d WHERE d.id = j.id
                AND state NOT IN ('completed', 'dead', 'cancelled')) AS after
        FROM errand.jobs j WHERE finished_at IS NULL AND queue <> 'ticks' ORDER BY id""")


def drain(world):
    """Only a long time without any progress is a failure."""
    left = consume(world)
    while left:
        try:
            wait_until(lambda: len(consume(world)) < len(left), PATIENCE)
        except TimeoutError:
            pytest.fail("\n".join(map(str, ["these jobs are stranded:", *left])), pytrace=False)
        left = consume(world)


def leftovers(shard):
    return {table: rows for table, rows in contents(shard).items()
            if rows and table not in (
                "_node", "_router_layout", "_shard_map", "_moved_subscription", "_audit")}


def schedulers_sleep(world):
    """Whether none of them runs for longer than the pause between two retries."""
    def switches():
        pids = [row.pid for row in world.rows("""SELECT pid FROM pg_stat_activity
            WHERE backend_type = 'errand scheduler' AND wait_event = 'Extension'
                AND datname = current_database()""")]
        return [re.findall(r".*ctxt_switches.*", Path(f"/proc/{pid}/status").read_text())
                for pid in pids]

    before = switches()
    time.sleep(1.2)
    return len(before) == len(world.shards) and switches() == before


def history_shortfall(world):
    """The jobs and completions of the handled queues, which keep them all, less their history."""
    return world.db.row("""SELECT j.enqueued - h.enqueued AS enqueued,
            j.completed - h.completed AS completed
        FROM (SELECT count(*) AS enqueued, count(*) FILTER (WHERE state = 'completed') AS completed
                FROM errand.jobs WHERE queue = ANY (%s)) j,
            (SELECT coalesce(sum(enqueued), 0) AS enqueued, coalesce(sum(completed), 0) AS completed
                FROM errand.history WHERE queue = ANY (%s)) h""", HANDLED, HANDLED)


def run_a_round(world, seed):
    """Rounds are short, or a later repair would free most of what a fault had stranded."""
    for queue, settings in FIXED.items():
        world.db.call("configure_queue", queue, **settings)
    lost_in_crashes = history_shortfall(world)
    load = Load(world, ACTIONS, seed)
    succeeded = load.run(CLIENTS, min(STEPS, STEPS_PER_ROUND))
    check_the_rate(world.claims)
    world.claims.clear()
    for undo in AFTERWARDS:
        undo(world)
    wait_until_empty(lambda: (world.router or world.db).rows("SELECT * FROM errand.verify()"),
                     PATIENCE)
    drain(world)
    if load.life == 0:
        wait_until(lambda: history_shortfall(world) == lost_in_crashes, what="the history's sums")
    return succeeded


@pytest.fixture
def receiver():
    def answer(request):
        return random.choice(MIXED_REPLIES) if request.path == "/mixed" else reply()

    with contextlib.closing(Receiver(answer)) as receiver:
        yield receiver


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls_break_nothing(make_cluster, make_db, receiver, seed):
    cluster = make_cluster(listening({"log_line_prefix": "%m [%p] %b %d %e ",
                                      "errand.max_handler_workers": 4, **LOOPBACK}))
    world = World(cluster, make_cluster(listening()), make_db, receiver)
    succeeded = sum((run_a_round(world, f"{seed} {first}")
                     for first in range(0, STEPS, STEPS_PER_ROUND)), Counter())
    print(succeeded)
    assert all(succeeded[what] for what in ("enqueue", "claim", "sql", "http", "detour"))

    completions = Counter(world.completed + [row.id for row in world.rows("TABLE completions")])
    assert [id for id, count in completions.items() if count > 1] == []
    assert {*world.owed, *world.db.column("TABLE owed")} - set(completions) == set()
    assert set(world.db.column("TABLE to_post")) <= {request.id for request in receiver.requests}
    check_ticks(world.db)
    check_the_audit(world.db)

    (world.router or world.db).call("drop_token", "token")
    for shard in world.shards.values():
        for queue in *QUEUES, *HANDLED, HOOKED, PARKED, MOVING, "ticks", "audited", "cron:sql":
            shard.call("drop_queue", queue, True)
    for shard in world.shards.values():
        wait_until_empty(lambda: leftovers(shard), PATIENCE)
    wait_until(lambda: schedulers_sleep(world), PATIENCE, "the schedulers to be idle")
    assert [line for line in cluster.log().splitlines() if "errand scheduler could not" in line
            or " XX000 " in line and "is out of reach" not in line] == []
