"""Some of the dashboard's tests again: over TLS, and behind a proxy's path prefix."""

import contextlib

import pytest
from browser import db, driver, ui
from http_helpers import api, make_certificate, queue, server
from proxy import reverse_proxy
from test_dashboard import test_cancel_asks_first_and_retry_undoes_it
from test_dashboard_truth import test_the_place_is_in_the_address


@contextlib.contextmanager
def over_tls(server):
    names = ["errand.http_tls_cert_file", "errand.http_tls_key_file"]
    server.tls = make_certificate(server.cluster)
    server.cluster.reload(dict(zip(names, ["http.crt", "http.key"])))
    server.wait_healthy()
    yield "https://{}:{}/".format(*server.address)
    server.tls = None
    server.cluster.reload(dict.fromkeys(names))
    server.wait_healthy()


@contextlib.contextmanager
def under_a_prefix(server):
    with reverse_proxy(server.address) as proxy:
        yield proxy.url


@pytest.fixture(scope="module", params=[over_tls, under_a_prefix])
def root(request, server):
    with request.param(server) as root:
        yield root


@pytest.fixture
def url(root):
    return f"{root}ui/"


def test_the_root_leads_to_the_dashboard(driver, root, url):
    for address in (root, f"{root}ui"):
        driver.get(address)
        assert driver.current_url == url
