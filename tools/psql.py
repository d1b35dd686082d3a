"""`make psql`: a shell on a throw-away cluster."""

import contextlib
import signal
import subprocess
import sys
from collections.abc import Iterator

from tools.cluster import Cluster, Settings
from tools.stage import Stage


@contextlib.contextmanager
def playground(settings: Settings | None = None) -> Iterator[Cluster]:
    """A running cluster with errand in its database "postgres"."""
    print("Building errand and starting a throw-away cluster...", flush=True)
    with Stage() as stage, Cluster(stage, settings).start() as cluster:
        with cluster.connect() as conn:
            conn.execute("CREATE EXTENSION errand")
        yield cluster


def main() -> int:
    with playground() as cluster:
        print(f"From another terminal:  psql '{cluster.dsn()}'")
        print("Try:  SELECT errand.enqueue('emails');  SELECT * FROM errand.claim('emails');")
        print("Everything is removed when you quit.\n", flush=True)
        # Ctrl-C is for psql, where it cancels a query.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call([cluster.bindir / "psql"], env=cluster.environment())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
