"""A backend for Django's tasks, which keeps them in errand.

    TASKS = {"default": {"BACKEND": "errand_tasks.backend.Backend", "QUEUES": ["default"]}}

It uses the default database, unless "OPTIONS": {"DATABASE": ALIAS} names another.
"""

import json
import re
from traceback import TracebackException
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TASK_MAX_PRIORITY, TASK_MIN_PRIORITY, TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

# A job in any other state waits for its turn.
STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "completed": TaskResultStatus.SUCCESSFUL,
    "dead": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}


class Backend(BaseTaskBackend):
    supports_async_task = supports_defer = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self.database = self.options.get("DATABASE", DEFAULT_DB_ALIAS)

    def enqueue(self, task: Task, args: list[Any], kwargs: dict[str, Any]) -> TaskResult:
        """Uses Django's connection, so the job commits or rolls back with the caller's data."""
        self.validate_task(task)
        payload = normalize_json({"task": task.module_path, "args": args, "kwargs": kwargs})
        with connections[self.database].cursor() as cursor:
            # Django runs a higher priority first, and errand a lower one.
            cursor.execute(
                "SELECT errand.enqueue(%s, %s::jsonb, priority => %s, run_at => %s)",
                [task.queue_name, json.dumps(payload, allow_nan=False), -int(task.priority),
                 task.run_after])
            (id,) = cursor.fetchone()
        result = TaskResult(
            task=task, id=str(id), status=TaskResultStatus.READY, args=args, kwargs=kwargs,
            backend=self.alias, enqueued_at=timezone.now(), started_at=None,
            last_attempted_at=None, finished_at=None, errors=[], worker_ids=[])
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        job = self.find_job(str(result_id))
        payload, errors = json.loads(job["payload"]), json.loads(job["errors"] or "[]")
        task = import_string(payload["task"])
        if not isinstance(task, Task):
            raise TypeError(f"{payload['task']} is not a task")

        queue, status = job["queue"], STATUSES.get(job["state"], TaskResultStatus.READY)
        if job["source_queue"] and queue not in self.queues:
            # The job has moved to a dead-letter queue.
            queue, status = job["source_queue"], STATUSES.get(job["state"], TaskResultStatus.FAILED)
        task = task.using(
            backend=self.alias, queue_name=queue,
            priority=max(TASK_MIN_PRIORITY, min(-job["priority"], TASK_MAX_PRIORITY)),
            run_after=job["run_at"] if job["run_at"] > job["enqueued_at"] else None)

        # Django counts attempts by this list. errand remembers the workers of the last ten.
        workers = {error["attempt"]: error["worker"] for error in errors}
        workers[job["attempt"]] = job["worker"]
        result = TaskResult(
            task=task, id=str(job["id"]), status=status, args=payload.get("args", []),
            kwargs=payload.get("kwargs", {}), backend=self.alias, enqueued_at=job["enqueued_at"],
            started_at=job["started_at"], last_attempted_at=job["started_at"],
            finished_at=job["finished_at"],
            errors=[task_error(error["error"] or "") for error in errors],
            worker_ids=[workers.get(n + 1) or "" for n in range(job["attempt"])])
        object.__setattr__(result, "_return_value", json.loads(job["result"] or "null"))
        return result

    def find_job(self, id: str) -> dict[str, Any]:
        """The task's row of errand.jobs, in which Django leaves JSON as text."""
        if re.fullmatch(r"[0-9]{1,19}", id) and int(id) < 2**63:
            with connections[self.database].cursor() as cursor:
                cursor.execute(
                    "SELECT * FROM errand.jobs WHERE id = %s AND payload ->> 'task' IS NOT NULL",
                    [int(id)])
                if row := cursor.fetchone():
                    return {column.name: value for column, value in zip(cursor.description, row)}
        raise TaskResultDoesNotExist(id)


def describe(error: BaseException) -> str:
    """What is stored for a failure. errand keeps 8 kB, so the class and the cause come first."""
    kind, trace = type(error), TracebackException.from_exception(error)  # str(error) may raise
    return f"{kind.__module__}.{kind.__qualname__}: {trace}\n{''.join(trace.format())}"


def task_error(text: str) -> TaskError:
    """Reads what describe() wrote. errand's own errors, such as a lapsed lease, name no class."""
    named = re.match(r"(\w+\.[\w.<>]+): ", text)
    return TaskError(
        exception_class_path=named[1] if named else "builtins.RuntimeError", traceback=text)
