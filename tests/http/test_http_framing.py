"""A request whose end is unclear is refused, and nothing after it is run (RFC 9112)."""
# flake8: noqa: F401,F811

import itertools
import re

import pytest

from http_helpers import api, queue, read_reply, server

# Each is the end of a head. SIZE stands for the length of what follows it.
UNCLEAR = {
    "space before colon": "Content-Length : SIZE",
    "tab before colon": "Content-Length\t: SIZE",
    "space before another colon": "X-Other : 1",
    "space before chunked's colon": "Transfer-Encoding : chunked",
    "vertical tab in name": "Content-Length\v: SIZE",
    "folded value": "Content-Length: SIZE\r\n 0",
    "no colon": "Content-Length SIZE",
    "empty name": ": x",
    "only a colon": ":",
    "zero byte for a line": "\0",
    "zero byte in value": "Content-Length: 0\0 SIZE",
    "bare CR in value": "X-Other: 1\rContent-Length: SIZE",
    "bare CR before name": "\rContent-Length: SIZE",
    "two lengths": "Content-Length: 0\r\nContent-Length: SIZE",
    "listed lengths": "Content-Length: 0, SIZE",
    "plus sign": "Content-Length: +SIZE",
    "minus sign": "Content-Length: -0",
    "hexadecimal": "Content-Length: 0x10",
    "empty length": "Content-Length:",
    "length and chunked": "Content-Length: 0\r\nTransfer-Encoding: chunked",
    "chunked twice": "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
}


def statuses_until_closed(api, data):
    received = b""
    with api.connect() as sock:
        sock.sendall(data)
        while part := sock.recv(4096):
            received += part
    return {int(status) for status in re.findall(rb"HTTP/1\.[01] (\d{3}) ", received)}


def enqueue_and_close(api, queue):
    return api.encode("POST", f"/v1/queues/{queue}/jobs", {}, {"Connection": "close"})


def statuses_with_headers(api, queue, lines):
    """Sends a head that ends in these lines, and then what looks like an enqueue."""
    hidden = enqueue_and_close(api, queue)
    lines = lines.replace("SIZE", str(len(hidden)))
    head = f"GET /healthz HTTP/1.1\r\nHost: localhost\r\n{lines}\r\n\r\n"
    return statuses_until_closed(api, head.encode() + hidden)


@pytest.mark.parametrize("lines", UNCLEAR.values(), ids=UNCLEAR.keys())
def test_unclear_headers(server, api, queue, lines):
    assert statuses_with_headers(api, queue, lines) == {400}
    assert server.db.queue(queue) is None


@pytest.mark.parametrize("coding", ["identity", "gzip, chunked"])
def test_unknown_codings(server, api, queue, coding):
    """From version 1.0 the library refuses these itself, with 501."""
    assert statuses_with_headers(api, queue, f"Transfer-Encoding: {coding}") in ({400}, {501})
    assert server.db.queue(queue) is None


def test_a_folded_line_never_extends_a_name(api, queue):
    """It is refused, or is part of the value, and then the enqueue is a request of its own."""
    assert statuses_with_headers(api, queue, "Content-Len: SIZE\r\n gth") in ({400}, {200, 201})


def test_a_zero_byte_does_not_shorten_the_target(api, queue):
    """From version 1.0 the library closes the connection without a reply."""
    data = api.encode("GET", "/healthz\0x", headers={"Connection": "close"})
    assert statuses_until_closed(api, data) in ({400}, set())


@pytest.mark.parametrize("start", [
    "GET /healthz HTTP/1.0\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n0",
    "GET /healthz?\r HTTP/1.1\r\nHost: localhost",
    "GET /healthz HTTP/1.1\r\n Content-Length: 9\r\nHost: localhost",
], ids=["chunked in 1.0", "bare CR in target", "space before first header"])
def test_unclear_start(server, api, queue, start):
    data = f"{start}\r\n\r\n".encode() + enqueue_and_close(api, queue)
    assert statuses_until_closed(api, data) == {400}
    assert server.db.queue(queue) is None


CHUNKED = {"Content-Length": None, "Transfer-Encoding": "chunked"}
LINE_ENDS = ["\r\n", "\n"]
FALSE_ENDS = [":", "\0", "\0x: y", ": x"]


def replies_until_closed(sock):
    received = b""
    while part := sock.recv(4096):
        received += part
    return len(re.findall(rb"HTTP/1\.[01] \d{3} ", received))


@pytest.mark.parametrize("line", FALSE_ENDS)
@pytest.mark.parametrize("fields", [[], ["Host: localhost"]], ids=["first", "later"])
def test_only_an_empty_line_ends_a_head(server, api, queue, fields, line):
    for before, after, rest in itertools.product(LINE_ENDS, LINE_ENDS, ["", "\r\n"]):
        head = before.join(["GET /healthz HTTP/1.1", *fields, line]) + after + rest
        with api.connect() as sock:
            sock.sendall(head.encode() + enqueue_and_close(api, queue))
            assert replies_until_closed(sock) == 1, head
    assert server.db.queue(queue) is None


def test_a_false_end_that_comes_later_than_the_first_line(server, api, queue):
    with api.connect() as sock:
        sock.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n")
        assert api.health() == 200  # so the server has read that
        sock.sendall(b":\n" + enqueue_and_close(api, queue))
        assert replies_until_closed(sock) == 1
    assert server.db.queue(queue) is None


def test_a_false_end_behind_a_sound_request(server, api, queue):
    head = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
    with api.connect() as sock:
        sock.sendall(head + b"\r\n" + head + b":\n" + enqueue_and_close(api, queue))
        assert replies_until_closed(sock) == 2
    assert server.db.queue(queue) is None


@pytest.mark.parametrize("trailer", ["X-Sum: 1\r\n", "X-Sum: 1\r\n:", "X-Sum: 1\r\n\0", *FALSE_ENDS])
def test_nothing_runs_after_trailers(server, api, queue, trailer):
    for end in LINE_ENDS:
        first = api.encode("GET", "/v1/workers", f"0\r\n{trailer}{end}".encode(), CHUNKED)
        with api.connect() as sock:
            sock.sendall(first + enqueue_and_close(api, queue))
            assert replies_until_closed(sock) == 1
    assert server.db.queue(queue) is None


def test_a_pipeline_may_be_longer_than_the_buffer(api, queue):
    with api.connect() as sock:
        sock.sendall(api.encode("GET", "/healthz") * 200 + enqueue_and_close(api, queue))
        assert replies_until_closed(sock) == 201


@pytest.mark.parametrize("head", [
    "GET /healthz HTTP/1.0\r\n\r\n",
    "\r\nGET /healthz?a=b&c HTTP/1.1\nHost: localhost\nX-Last: 1\n\n",
    "GET /healthz HTTP/1.1\r\nHost:localhost \t\r\nX-Empty:\r\nx_odd.1: \t a: b  \r\n\r\n",
    "GET /healthz HTTP/1.1\r\nHost: localhost\r\nContent-Length: 000\r\nX-Empty: \r\n\r\n",
], ids=["no headers", "bare LF", "blanks", "leading zeros"])
def test_unusual_but_clear_heads_are_served(api, head):
    with api.connect() as sock:
        sock.sendall(head.encode())
        read_reply(sock).ok()
