"""A reverse proxy on loopback, which serves an HTTP server under a path prefix."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/errand"


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        if not self.path.startswith(f"{PREFIX}/"):
            return self.send_error(404)
        path = self.path.removeprefix(PREFIX)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.interfere(self.command, path)
        if fault == "offline":
            return None
        with contextlib.closing(http.client.HTTPConnection(*self.server.upstream)) as upstream:
            upstream.request(self.command, path, body, dict(self.headers))
            reply = upstream.getresponse()
            content = reply.read()
        if fault == "gives up":
            return self.send_error(504)
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "connection":
                self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(b"" if fault == "cuts the reply" else content)

    do_GET = do_POST = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def reverse_proxy(upstream):
    """Yields a server, whose `url` stands for the upstream's root.

    Its interfere(method, path) is called before each request is passed on. Replace it to
    wait, or to return a fault: "offline", "gives up" or "cuts the reply".
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as server:
        server.request_queue_size = 64  # a page asks for all its modules at once
        server.server_bind()
        server.server_activate()
        server.upstream = upstream
        server.interfere = lambda method, path: None
        server.url = f"http://127.0.0.1:{server.server_port}{PREFIX}/"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
