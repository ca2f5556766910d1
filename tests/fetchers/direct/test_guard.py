"""No test here can reach a refused address: the guard is pure, and sockets go to our own loopback server."""

import pytest

from fetchline.errors import UsageError
from fetchline.fetchers.direct.guard import AddressGuard
from fetchline.fetchers.direct.target import target_of
from fetchline.messages.reasons import Code
from fetchline.messages.urls import parse_url
from fetchline.settings import settings_from
from tests.support.fetching import fetching
from tests.support.sites import Sites, page, redirect

NOTHING_PRIVATE = {"allow_private": []}


def address_in(host):
    return target_of(parse_url(f"http://{host}/").href).origin.host


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "127.1", "2130706433", "0x7f000001", "0177.0.0.1", "0x7f.1", "127.0.0.1.", "0"),
        *("①②⑦。0。0。1", "%31%32%37.0.0.1", "10.0.0.1", "172.31.255.255", "192.168.1.1", "100.64.0.1"),
        *("169.254.169.254", "168.63.129.16", "192.0.0.192", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
        *("[::]", "[::1]", "[0:0:0:0:0:0:0:1]", "[::ffff:127.0.0.1]", "[::ffff:a9fe:a9fe]", "[::127.0.0.1]"),
        *("[::ffff:0:7f00:1]", "[64:ff9b::10.0.0.1]", "[64:ff9b:1::1]", "[2002:7f00:1::]", "[2001::1]"),
        *("[fe80::1]", "[fec0::1]", "[fd00:ec2::254]", "[ff02::1]", "[2001:db8::1]", "[100::1]"),
    ],
)
def test_an_address_that_is_not_public_is_refused_in_every_spelling(host):
    assert not AddressGuard([]).permits(address_in(host))


@pytest.mark.parametrize(
    "host",
    [
        *("1.0.0.0", "172.32.0.1", "100.128.0.1", "223.255.255.255", "[2606:4700::1]", "[::ffff:1.2.3.4]"),
        *("[64:ff9b::1.2.3.4]", "[2002:102:304::]"),
    ],
)
def test_a_public_address_is_permitted(host):
    assert AddressGuard([]).permits(address_in(host))


def test_allow_private_opens_its_networks_and_no_others():
    guard = AddressGuard(["10.1.0.0/16", "fd00::/8", "192.168.0.7"])
    assert all(map(guard.permits, ["10.1.2.3", "::ffff:10.1.2.3", "fd00::1", "192.168.0.7"]))
    assert not any(map(guard.permits, ["10.2.0.1", "fc00::1", "192.168.0.8", "127.0.0.1", "fe80::1%1"]))


def test_the_refused_addresses_of_a_mixed_answer_are_left_out():
    assert AddressGuard([]).permitted_addresses("a.test", ["10.0.0.1", "1.2.3.4", "::1"]) == ["1.2.3.4"]


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "2130706433", "[::ffff:127.0.0.1]", "resolved.test", "mapped.test"]
)
async def test_a_refused_page_or_robots_txt_gets_no_connection(sites, host):
    async with fetching(network={**NOTHING_PRIVATE, "hosts": {"mapped.test": "127.0.0.1"}}) as web:
        for failed in (await web.get(sites.url(host)), await web.robots(sites.url(host))):
            assert failed.code is Code.ADDRESS
            assert "network.allow_private" in failed.detail
            assert "127.0.0.1" in failed.detail or "7f00:1" in failed.detail
    assert sites.connections == 0


async def test_a_redirect_to_a_refused_address_is_stopped_for_pages_and_robots_txt(sites):
    network = {"allow_private": ["127.0.0.1/32"], "hosts": {"inside.test": "127.0.0.2"}}
    with Sites(address="127.0.0.2") as inside:
        sites.serve("a.test/robots.txt", redirect(inside.url("inside.test")))
        url = sites.serve("a.test/", redirect(inside.url("inside.test")))
        async with fetching(network=network) as web:
            assert (await web.follow(url)).code is Code.ADDRESS
            assert (await web.robots(url)).code is Code.ADDRESS
        assert inside.connections == 0


async def test_an_answer_that_changes_is_judged_again_before_it_is_used(sites, monkeypatch):
    monkeypatch.setattr("fetchline.fetchers.direct.resolver.CACHE_S", 0)
    answers = [["127.0.0.1"], ["127.0.0.2"]]

    async def rebinding(host):
        return answers.pop(0)

    url = sites.serve("a.test/", page(headers={"Connection": "close"}))
    async with fetching(rebinding, {"allow_private": ["127.0.0.1/32"]}) as web:
        assert (await web.get(url)).status == 200
        assert len(answers) == 1, "the address that was judged is the one that was used"
        assert (await web.get(url)).code is Code.ADDRESS


@pytest.mark.parametrize(
    ("network", "named"),
    [
        ({"allow_private": ["10.0.0.0/33"]}, "10.0.0.0/33"),
        ({"allow_private": ["localhost"]}, "localhost"),
        ({"hosts": {"a.test": "b.test"}}, "b.test"),
        ({"hosts": {"a.test": "127.0.0.1:80"}}, "127.0.0.1:80"),
        ({"hosts": {"a.test:80": "127.0.0.1"}}, "a.test:80"),
        ({"hosts": {"*.test": "127.0.0.1"}}, r"\*.test"),
    ],
)
def test_a_wrong_network_setting_stops_the_start_and_is_named(network, named):
    with pytest.raises(UsageError, match=named):
        settings_from({"network": network})
