"""What the soak's clients were told, and what must therefore survive a crash.

Jobs are known by a number in their payload, since the id of a job whose
asynchronous commit was lost can be given out again.

A commit is durable once it is acknowledged, if it was synchronous. WAL is
written in order, so a synchronous commit also makes durable every commit that
was acknowledged before it was sent. Any other commit may survive or not.
"""

import itertools
import math
import threading
from collections import Counter
from collections.abc import Collection

# The time of the acknowledgement of a commit that has had none.
IN_DOUBT = math.inf


class History:
    """The enqueues and completions since the last crash. Threads may share it.

    Times come from now(), and say only which of two events came first.
    """

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._clock = itertools.count(1)
        # When each job's enqueue was acknowledged; 0 if it has survived a crash.
        self._enqueued: dict[int, float] = {}
        self._completed: dict[int, int] = {}
        # Two consumers can be completing one job, if the first one's lease lapsed.
        self._completing: Counter[int] = Counter()
        self._durable_until = 0
        self._faults: list[str] = []

    def now(self) -> int:
        return next(self._clock)

    def backlog(self) -> int:
        return len(self._enqueued) - len(self._completed)

    def count(self, event: str) -> None:
        with self._lock:
            self.totals[event] += 1

    def begin_enqueue(self, count: int) -> list[int]:
        """Numbers for new jobs, which may exist from now on."""
        with self._lock:
            jobs = [self.now() for _ in range(count)]
            self._enqueued.update(dict.fromkeys(jobs, IN_DOUBT))
            return jobs

    def end_enqueue(self, jobs: list[int], made: list[int], sent: int, synchronous: bool) -> None:
        """Record the answer to a statement that was sent at `sent`, and made some of the jobs."""
        with self._lock:
            for job in jobs:
                del self._enqueued[job]
            if made:
                self._enqueued.update(dict.fromkeys(made, self._acknowledge(sent, synchronous)))
            self.totals["jobs enqueued"] += len(made)

    def begin_complete(self, jobs: list[int]) -> None:
        with self._lock:
            self._completing.update(jobs)

    def end_complete(self, jobs: list[int], done: list[int], sent: int, synchronous: bool) -> None:
        """Record the answer to a statement that was sent at `sent`, and completed some jobs."""
        with self._lock:
            self._completing.subtract(jobs)
            for job in done:
                if job in self._completed or job not in self._enqueued:
                    self._faults.append(f"job {job} was completed twice, or never enqueued")
                self._completed[job] = self._acknowledge(sent, synchronous)
            self.totals["jobs completed"] += len(done)

    def _acknowledge(self, sent: int, synchronous: bool) -> int:
        """The time to record for a commit: it is durable once _durable_until reaches that.

        Only for a statement that changed a job, as any other need not wait for WAL.
        """
        if not synchronous:
            return self.now()
        self._durable_until = max(self._durable_until, sent)
        return sent

    def check(self, unfinished: Collection[int]) -> list[str]:
        """Return the faults, given the unfinished jobs after a crash, and go on from those.

        No client may be at work.
        """
        faults, found = self._faults, Counter(unfinished)
        for job, copies in found.items():
            if copies > 1:
                faults.append(f"job {job} exists {copies} times")
            elif job not in self._enqueued:
                faults.append(f"job {job} is back, or was never enqueued")
            elif self._completed.get(job, IN_DOUBT) <= self._durable_until:
                faults.append(f"job {job} is back after a durable completion")
            elif job in self._completed:
                self.totals["asynchronous completions undone"] += 1

        for job, acknowledged in self._enqueued.items():
            if job in found or job in self._completed or self._completing[job]:
                continue
            if acknowledged <= self._durable_until:
                faults.append(f"job {job} is lost after a durable enqueue")
            elif acknowledged != IN_DOUBT:
                self.totals["asynchronous enqueues undone"] += 1

        self._enqueued = dict.fromkeys(found, 0)
        self._completed, self._completing, self._faults = {}, Counter(), []
        return faults
