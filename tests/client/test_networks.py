"""The rule for addresses, as a pure function. Nothing here opens a socket."""

import ctypes
import ipaddress
import os
import random

import pytest

from tools.stage import ROOT, run


@pytest.fixture(scope="module")
def rule(stage, tmp_path_factory):
    """rule(list) is a function that judges an address, or the reason why the list is refused."""
    path = tmp_path_factory.mktemp("networks") / "networks.so"
    headers = run(stage.pg_config, "--includedir-server").strip()

    # A conda server's headers need the compiler that is beside it.
    run(*stage.config("cc").split(), "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}/src",
        f"-I{headers}", "-o", path, ROOT / "src/client/networks.c",
        env={"PATH": stage.config("bindir") + os.pathsep + os.environ["PATH"]})
    library = ctypes.CDLL(str(path))
    library.networks_parse.restype = ctypes.c_char_p
    library.networks_allow.restype = ctypes.c_bool

    def parse(text):
        networks = ctypes.create_string_buffer(8192)
        if problem := library.networks_parse(text.encode(), networks):
            return problem.decode()
        return lambda address: library.networks_allow(networks, str(address).encode())
    return parse


RESERVED = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12
    192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24
    203.0.113.0/24 224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20""".split()


@pytest.mark.parametrize("text", RESERVED)
def test_public_excludes_each_reserved_range_and_not_its_neighbours(rule, text):
    public = rule("public")
    network = ipaddress.ip_network(text)
    for address in network[0], network[-1]:
        assert not public(address)
        if network.version == 4:
            assert not public(f"::ffff:{address}") and not public(f"64:ff9b::{address}")
    for number in int(network[0]) - 1, int(network[-1]) + 1:
        if 0 <= number < 2**network.max_prefixlen:
            assert public(type(network[0])(number))


def test_public_covers_only_the_global_part_of_ipv6(rule):
    public = rule("public")
    assert all(map(public, ["2600::1", "::ffff:11.0.0.1", "64:ff9b::11.0.0.1"]))
    assert not any(map(public, [
        "::", "::1", "::11.0.0.1", "::127.0.0.1", "64:ff9b:1::1", "100::1", "5f00::1", "fc00::1",
        "fd00:ec2::254", "fe80::1", "fe80::1%lo", "fec0::1", "ff02::1", "", "localhost", "11.1"]))


def test_a_range_covers_what_it_says(rule):
    choose = random.Random(0)
    for kind, width in (ipaddress.IPv4Address, 32), (ipaddress.IPv6Address, 128):
        for bits in range(width + 1):
            inside = choose.getrandbits(width)
            network = ipaddress.ip_network((kind(inside), bits), strict=False)
            allows = rule(str(network))
            for bit in range(width):
                address = kind(inside ^ 1 << bit)
                assert allows(address) == (address in network)


def test_a_list_allows_what_any_item_does(rule):
    allows = rule(" Public,127.0.0.0/8 ,\t::1 10.1.2.3, ")
    assert all(map(allows, ["11.0.0.1", "127.9.9.9", "::ffff:127.0.0.1", "::1", "10.1.2.3"]))
    assert not allows("10.1.2.4")
    assert not rule("")("11.0.0.1") and not rule("127.0.0.0/8")("11.0.0.1")
    assert not rule("::/0")("127.0.0.1") and not rule("0.0.0.0/0")("::1")


@pytest.mark.parametrize("text, reason", [
    ("private", "Each item"), ("10/8", "Each item"), ("010.0.0.0/8", "Each item"),
    ("10.0.0.0/33", "length"), ("10.0.0.0/", "length"), ("10.0.0.0/-1", "length"),
    ("::/129", "length"), ("10.1.2.3/8", "bits set"), ("1" * 64, "too long"),
    (",".join(["::1"] * 129), "at most 128")])
def test_a_malformed_list_is_refused_with_its_reason(rule, text, reason):
    assert reason in rule(text)
