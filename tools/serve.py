"""`make serve`: the HTTP API and dashboard on a throw-away cluster."""

import contextlib
import socket
import sys

from tools.cluster import free_port, wait_until
from tools.psql import playground
from tools.traffic import Traffic

USUAL_PORT = 8432


def choose_port(arguments: list[str]) -> int:
    """The one asked for, or else the usual one if that is free."""
    if arguments and not (arguments[0].isdecimal() and 0 < int(arguments[0]) < 65536):
        sys.exit(f"PORT must be a number from 1 to 65535, not {arguments[0]!r}")
    port = int(arguments[0]) if arguments else USUAL_PORT
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        if arguments:
            sys.exit(f"cannot listen on port {port}: {error.strerror}")
        return free_port()
    return port


def main() -> None:
    address = f"127.0.0.1:{choose_port(sys.argv[1:])}"
    with playground({"errand.http_listen": address}) as cluster, cluster.connect() as conn:
        ((token,),) = conn.execute("SELECT errand.create_token('serve', current_user)")
        serving = "SELECT FROM errand.workers WHERE kind = 'http' AND state = 'running'"
        wait_until(lambda: conn.execute(serving).rowcount, what="the HTTP worker")
        with Traffic(cluster) as traffic:
            print(f"""
Dashboard  http://{address}/ui/
Token      {token}

Metrics    curl -H 'Authorization: Bearer {token}' http://{address}/metrics
SQL        psql '{cluster.dsn()}'

Sample jobs are flowing. Ctrl-C stops the server and removes everything.""", flush=True)
            traffic.wait()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
