"""The models and tasks of the Django project of test_frameworks.py."""

import time
from pathlib import Path

from django.db import models
from django.dispatch import receiver
from django.tasks import signals, task


class Order(models.Model):
    class Meta:
        app_label = "shop"
        db_table = "orders"


@task
def send_receipt(order_id):
    return {"order": Order.objects.get(id=order_id).id}


@task
async def echo(value=None):
    return value


@task
def opaque():
    return object()


class Unprintable(Exception):
    def __str__(self):
        raise AttributeError


@task
def mute():
    raise Unprintable


@task(takes_context=True)
def flaky(context, failures):
    if context.attempt <= failures:
        raise KeyError(f"run {context.attempt}")
    return context.task_result.id


@task(takes_context=True)
def napping(context):
    context.job.sleep("nap", 3600)
    return "awake"


@task(takes_context=True)
def gated(context, gate):
    """Runs until the test makes a file."""
    Path(f"{gate}.started").touch()
    try:
        while not Path(f"{gate}.open").exists():
            context.job.check()
            time.sleep(0.02)
    finally:
        Path(f"{gate}.ended").touch()


@receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
def record(task_result, **_):
    with open(f"signals.{task_result.id}", "a") as file:
        print(task_result.status, file=file)
