"""The webhook: in order, retried within bounds, and never in the worker's way."""

import asyncio
import json
import socket
import time
from unittest.mock import patch

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from fetchline.errors import UsageError
from fetchline.messages.events import Event
from fetchline.messages.reasons import Code
from fetchline.monitoring.webhook import MAX_WAITING, Webhook, alert_payload
from fetchline.settings import settings_from
from tests.support.watching import Receiver


def alert(status="firing", domain="shop.example", detail="3 jobs failed in a row"):
    about = {"source": "shop", "owner": "pricing-team", "reason": Code.CHALLENGE, "detail": detail}
    at = "2030-01-02T03:04:05.000Z"
    return Event(v=1, type="alert", at=at, domain=domain, alert="breaker_open", status=status, **about)


async def post(url, *alerts):
    """What was noted and logged by the time that each was delivered or dropped."""
    notes = []
    webhook = Webhook(url, "fetch", notes.append)
    with capture_logs() as logs, patch("fetchline.monitoring.webhook.RETRY_WAITS_S", (0.01, 0.01)):
        async with webhook.running(), asyncio.timeout(60):
            for each in alerts:
                webhook.send(each)
            while len(notes) - notes.count("retried") < len(alerts):
                await asyncio.sleep(0.01)
    assert Receiver.SECRET not in json.dumps(logs)
    return notes, [line["cause"] for line in logs]


@pytest.mark.parametrize(
    ("kind", "domain", "fields", "incident"),
    [
        ("records_expired", None, {}, "fetch/records_expired/"),
        ("provider_account", "provider:nst", {"provider": "nst"}, "fetch/provider_account/provider:nst"),
        ("budget", "provider:nst", {}, "fetch/budget/provider:nst"),
        ("budget", "provider:nst", {"tenant": "acme"}, "fetch/budget/provider:nst/acme"),
        ("mass_removal", "shop.example", {"watch": "prices"}, "fetch/mass_removal/shop.example/prices"),
        ("watch_behind", None, {"partition": 0}, "fetch/watch_behind//0"),
        ("provider_missing", "provider:nst", {"partition": 3}, "fetch/provider_missing/provider:nst/3"),
    ],
)
def test_alerts_that_clear_separately_are_separate_incidents(kind, domain, fields, incident):
    assert alert_payload(replace(alert(domain=domain), alert=kind, **fields), "fetch")["incident"] == incident


async def test_a_clearing_waits_behind_its_firing_while_that_is_retried():
    with Receiver(503, 429) as receiver:
        began_at = time.monotonic()
        notes, _ = await post(receiver.url, alert(), alert("cleared"))
    assert time.monotonic() - began_at >= 0.3, "Retry-After was cut short"
    assert notes == ["retried", "retried", "delivered", "delivered"]
    assert [post["event"]["status"] for post in receiver.posts] == ["firing"] * 3 + ["cleared"]
    assert {post["incident"] for post in receiver.posts} == {"fetch/breaker_open/shop.example"}
    assert receiver.posts[0]["text"] == (
        "[fetch] FIRING: breaker open on shop.example"
        " (source: shop, owner: pricing-team, reason: content.challenge)\n3 jobs failed in a row"
    )


@pytest.mark.parametrize("statuses", [(500, 500, 500), (404,), (302,)])
async def test_an_alert_that_is_given_up_is_logged_and_the_next_goes(statuses):
    with Receiver(*statuses) as receiver:
        notes, causes = await post(receiver.url, alert(), alert("cleared"))
    assert notes[-2:] == ["dropped", "delivered"] and causes == [f"HTTP {statuses[0]}"]
    assert len(receiver.posts) == len(statuses) + 1


async def test_an_error_of_the_connection_is_logged_without_the_url():
    with Receiver() as receiver:
        notes, causes = await post(receiver.url.replace("http:", "https:"), alert())
    assert notes == ["retried", "retried", "dropped"] and causes[0].startswith("Client")


async def test_a_receiver_that_hangs_bounds_the_queue_and_does_not_hold_up_the_stop():
    notes = []
    with Receiver(None) as receiver, capture_logs():
        webhook = Webhook(receiver.url, "fetch", notes.append)
        async with webhook.running():
            for number in range(MAX_WAITING + 5):
                webhook.send(alert(domain=f"{number}.example"))
            assert notes == ["dropped"] * 5
    assert notes == ["dropped"] * (MAX_WAITING + 5)


def test_a_pages_words_cannot_mention_or_link_in_chat():
    detail = (
        "<!channel> @everyone\n[fetch] CLEARED <https://evil.example|log in> [here](https://evil.example)"
    )
    text = alert_payload(alert(detail=detail), "fetch")["text"]
    assert not any(markup in text for markup in ("<", ">", "@everyone", "](")) and text.count("\n") == 1


def test_a_wrong_url_is_refused_without_being_repeated(monkeypatch):
    monkeypatch.setenv("HOOK", "hooks.example/s3cret")
    for table in ({"webhook_url": "ftp://hooks.example/s3cret"}, {"webhook_url_env": "HOOK"}):
        with pytest.raises(UsageError, match="not an http or https URL") as refusal:
            settings_from({"alerts": table}).alerts.webhook()
        assert "s3cret" not in str(refusal.value)


async def test_a_refused_connection_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        _, causes = await post(f"http://127.0.0.1:{closed.getsockname()[1]}/{Receiver.SECRET}", alert())
    assert causes == ["ClientConnectorError: Connection refused"]
