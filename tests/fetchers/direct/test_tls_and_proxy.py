import asyncio
import gzip
import socket
import ssl
from datetime import UTC, datetime

import pytest
import trustme

from fetchline.errors import UsageError
from fetchline.fetchers.direct.proxy import Proxies
from fetchline.fetchers.direct.target import WebOrigin
from fetchline.messages.reasons import Code
from tests.support.fetching import fetching, until
from tests.support.sites import Sites, article, hang, head, page, raw, status, tunnel_to


@pytest.fixture
def secure(authority):
    with Sites(authority.server("a.test", "127.0.0.1")) as secure:
        yield secure


@pytest.fixture
def trusting(authority):
    return {"ca_file": authority.file}


@pytest.mark.parametrize("host", ["a.test", "a.test.", "127.0.0.1"])
async def test_a_private_ca_is_trusted_when_it_is_set(secure, trusting, host):
    async with fetching(network=trusting) as web:
        for _ in range(2):
            assert (await web.get(secure.url(host))).body == article()
    assert secure.connections == 1


async def test_an_unknown_ca_is_refused_and_the_setting_is_named(secure, web):
    failed = await web.get(secure.url("a.test/"))
    assert failed.code is Code.TLS
    assert "issuer" in failed.detail
    assert "network.ca_file" in failed.detail
    assert not secure.log


async def test_a_certificate_for_another_name_or_out_of_date_says_so(authority, secure, trusting):
    dates = {"not_before": datetime(2001, 1, 1, tzinfo=UTC), "not_after": datetime(2002, 1, 1, tzinfo=UTC)}
    with Sites(authority.server("a.test", **dates)) as old:
        async with fetching(network=trusting) as web:
            mismatch, expired = await web.get(secure.url("b.test/")), await web.get(old.url("a.test/"))
    assert mismatch.code is expired.code is Code.TLS
    assert "not valid for 'b.test'" in mismatch.detail
    assert "expired" in expired.detail


@pytest.mark.parametrize(
    ("answer", "code", "words"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", Code.TLS, "plain http"),
        (b"\x15\x03\x03\x00\x02\x02\x46", Code.TLS, "protocol version"),
        (b"", Code.CONNECT, "during the TLS handshake"),
    ],
)
async def test_a_handshake_that_fails_says_how(web, answer, code, words):
    async def answer_the_hello(reader, writer):
        await reader.read(65536)
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(answer_the_hello, "127.0.0.1", 0) as server:
        failed = await web.get(f"https://a.test:{server.sockets[0].getsockname()[1]}/")
    assert failed.code is code
    assert words in failed.detail


async def test_a_handshake_that_hangs_times_out_and_its_socket_closes(web):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        failed = await web.get(f"https://a.test:{silent.getsockname()[1]}/", timeout_s=0.5)
        await asyncio.sleep(0.05)
        with silent.accept()[0] as peer:
            peer.settimeout(10)
            while peer.recv(65536):
                pass
    assert failed.code is Code.TIMEOUT
    assert "TLS handshake" in failed.detail


async def test_bodies_end_under_tls_as_they_do_without(secure, trusting):
    large = article() * 2000
    url = secure.serve(
        "a.test/", raw(head(200) + large), raw(head(200, {"Content-Length": 9}) + b"x"), hang()
    )
    async with fetching(network=trusting) as web:
        assert (await web.get(url)).body == large
        assert (await web.get(url)).code is Code.INCOMPLETE
        assert (await web.get(url, timeout_s=0.5)).code is Code.TIMEOUT
        await until(lambda: secure.open_connections == 0)


@pytest.mark.parametrize(
    ("message", "alert", "whole"),
    [
        (head(200) + b"<html><p>half", False, False),
        (head(200) + b"<html><p>all", True, True),
        (head(200) + b"<HTML lang=en><p>all</HTML>\n<!-- 12 ms -->", False, True),
        (head(200) + b"plain text", False, True),
        (head(200, {"Content-Encoding": "gzip"}) + gzip.compress(b"<html><p>all", mtime=0), False, True),
    ],
    ids=["cut", "alert", "end tag", "no html", "gzip"],
)
async def test_a_page_that_ends_with_neither_its_end_tag_nor_a_closure_alert_is_cut(
    secure, trusting, message, alert, whole
):
    async def reply(peer):
        await peer.send(message)
        if alert:
            peer.writer.close()
        else:
            peer.writer.get_extra_info("socket").shutdown(socket.SHUT_WR)

    async with fetching(network=trusting) as web:
        result = await web.get(secure.serve("a.test/", reply))
    assert result.status == 200 if whole else result.code is Code.INCOMPLETE


@pytest.mark.parametrize("suite", ["ECDHE-RSA-AES128-SHA", "AES128-GCM-SHA256", "AES256-SHA"])
async def test_an_older_server_that_browsers_reach_is_reached(authority, trusting, suite):
    context = authority.server("a.test", key_type=trustme.KeyType.RSA)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(suite)
    with Sites(context) as old:
        async with fetching(network=trusting) as web:
            assert (await web.get(old.url("a.test/"))).status == 200


async def test_a_server_that_wants_a_client_certificate_says_so(authority, trusting):
    context = authority.server("a.test")
    context.verify_mode = ssl.CERT_REQUIRED

    def refuse(listener):
        with context.wrap_socket(listener.accept()[0], True, do_handshake_on_connect=False) as peer:
            with pytest.raises(ssl.SSLError):
                peer.do_handshake()
            while socket.socket.recv(peer, 65536):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        refusing = asyncio.create_task(asyncio.to_thread(refuse, listener))
        async with fetching(network=trusting) as web:
            failed = await web.get(f"https://a.test:{listener.getsockname()[1]}/")
        await refusing
    assert failed.code is Code.TLS
    assert "certificate required" in failed.detail


@pytest.mark.parametrize(("text", "message"), [(None, "cannot read"), ("hello", "no PEM certificate")])
async def test_a_wrong_ca_file_stops_the_start(tmp_path, text, message):
    if text:
        (tmp_path / "ca.pem").write_text(text)
    with pytest.raises(UsageError, match=message):
        async with fetching(network={"ca_file": str(tmp_path / "ca.pem")}):
            pass


async def test_plain_http_is_sent_to_the_proxy_which_needs_no_allow_private(sites, monkeypatch):
    async def only_the_proxy_resolves(host):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setenv("HTTP_PROXY", f"ann:p%40ss@127.0.0.1:{sites.port}")
    sites.serve("a.test/*", page(), status(407))
    async with fetching(only_the_proxy_resolves, {"allow_private": []}) as web:
        assert (await web.get("http://bob:pw@a.test/x?y#z")).status == 200
        assert "407" in (await web.get("http://a.test/")).detail
        assert (await web.get("http://app.localhost/")).code is Code.ADDRESS
    assert sites.log[0].path == "http://a.test/x?y"
    assert sites.log[0].headers["proxy-authorization"] == "Basic YW5uOnBAc3M="


@pytest.mark.parametrize("proxy_tls", [False, True])
async def test_https_is_tunnelled_and_still_verified(authority, secure, trusting, monkeypatch, proxy_tls):
    with Sites(authority.server("proxy.test") if proxy_tls else None) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url("proxy.test").replace("//", "//ann:pw@"))
        for host in ("a.test", "b.test"):
            proxy.serve(f"{host}:{secure.port}/*", tunnel_to(secure.port))
        async with fetching(network=trusting) as web:
            for _ in range(2):
                assert (await web.get(secure.url("a.test/"))).body == article()
            assert (await web.get(secure.url("b.test/"))).code is Code.TLS
    assert [hit.path for hit in proxy.log] == [f"a.test:{secure.port}", f"b.test:{secure.port}"]
    assert "proxy-authorization" in proxy.log[0].headers
    assert "proxy-authorization" not in secure.log[0].headers


async def test_a_refused_tunnel_is_blamed_on_the_proxy_without_its_password(sites, monkeypatch):
    monkeypatch.setenv("all_proxy", f"http://ann:hunter2@127.0.0.1:{sites.port}")
    sites.serve("a.test:443/*", status(403))
    async with fetching() as web:
        failed = await web.get("https://a.test/")
    assert failed.code is Code.EGRESS
    assert failed.detail == f"the proxy 127.0.0.1:{sites.port} opened no tunnel to a.test:443: status 403"


async def test_the_guard_judges_what_it_can_see_before_the_proxy_is_asked(sites, monkeypatch):
    monkeypatch.setenv("http_proxy", sites.url("127.0.0.1"))
    async with fetching(network={"allow_private": []}) as web:
        for host in ("127.1", "resolves-to-loopback.test"):
            assert (await web.get(sites.url(host))).code is Code.ADDRESS
    assert sites.connections == 0


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", "a.test", True),
        ("b.test, A.test", "www.a.test", True),
        (".a.test", "a.test", True),
        ("a.test", "nota.test", False),
        ("a.test:80", "a.test", True),
        ("a.test:81", "a.test", False),
        ("10.0.0.0/8,[::1]", "10.1.2.3", True),
        ("10.0.0.0/8,[::1]", "::1", True),
        ("2.3", "10.1.2.3", False),
    ],
)
def test_no_proxy_exempts_names_ports_and_networks(no_proxy, host, direct):
    proxies = Proxies({"http_proxy": "proxy.test:3128", "NO_PROXY": no_proxy})
    assert (proxies.choose(WebOrigin(False, host, 80)) is None) is direct


@pytest.mark.parametrize("value", ["socks5://ann:hunter2@proxy.test", "http://ann:hunter2@[bad"])
def test_a_proxy_that_cannot_be_used_stops_the_start_without_showing_its_password(value):
    with pytest.raises(UsageError, match="HTTPS_PROXY") as raised:
        Proxies({"HTTPS_PROXY": value})
    assert "hunter2" not in str(raised.value)
