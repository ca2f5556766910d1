"""Where the server listens, and whom the dashboard answers."""

import pytest

from fetchline.errors import UsageError
from fetchline.monitoring.server import denial_reason
from fetchline.settings import settings_from


def worker(**table):
    return settings_from({"worker": table}).worker


@pytest.mark.parametrize("client", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("host", ["localhost", "LocalHost.:8642", "127.0.0.1:9", "[::1]:8642", "192.0.2.7"])
def test_loopback_may_look_under_any_name_that_dns_cannot_move(client, host):
    assert denial_reason(worker(), client, host) is None


@pytest.mark.parametrize(
    "host", ["", "evil.example", "localhost.evil.example", "127.0.0.1.evil.example:8642", "[evil.example]"]
)
def test_any_other_name_is_refused(host):
    assert "dashboard_hosts" in denial_reason(worker(), "127.0.0.1", host)


@pytest.mark.parametrize("client", ["192.0.2.7", "172.17.0.1", "2001:db8::1", "", None])
def test_listening_on_every_interface_does_not_show_the_dashboard_to_others(client):
    assert "dashboard_clients" in denial_reason(worker(listen="0.0.0.0:8642"), client, "localhost")


def test_the_settings_widen_it_or_turn_it_off():
    wider = worker(dashboard_clients=["192.0.2.0/24"], dashboard_hosts=["Fetch.example"])
    assert denial_reason(wider, "192.0.2.7", "fetch.example:443") is None
    assert denial_reason(worker(dashboard_clients=[]), "127.0.0.1", "localhost")


@pytest.mark.parametrize(
    ("listen", "address"), [("", None), (":80", ("", 80)), ("[::1]:0", ("::1", 0)), ("a.b:1", ("a.b", 1))]
)
def test_listen_is_a_host_and_a_port(listen, address):
    assert worker(listen=listen).address == address


@pytest.mark.parametrize(
    "table",
    [
        *({"listen": text} for text in ("8642", "::1:8642", "http://a:1", "a:65536", "a:٨", "a..b:1")),
        {"dashboard_clients": ["everyone"]},
        {"dashboard_hosts": ["https://a.example"]},
    ],
)
def test_a_wrong_value_is_named(table):
    with pytest.raises(UsageError, match=next(iter(table))):
        worker(**table)
