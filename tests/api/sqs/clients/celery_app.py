"""The Celery application that test_sqs_clients.py runs. Tasks report to a table."""

import os

import psycopg
from celery import Celery

app = Celery("celery_app", broker=os.environ["SQS_BROKER"])
app.conf.update(
    broker_transport_options={"region": "us-east-1", "wait_time_seconds": 2, "polling_interval": 0},
    task_acks_late=True,
    task_default_queue="celery-tasks",
)


def report(what):
    with psycopg.connect(os.environ["REPORT_DSN"]) as connection:
        connection.execute("INSERT INTO celery_reports (what) VALUES (%s)", [what])


@app.task(name="add")
def add(a, b):
    report(f"sum {a + b}")


@app.task(name="flaky", bind=True)
def flaky(self):
    report(f"try {self.request.retries}")
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
