"""A secret that is pasted in place of its variable's name is never quoted."""

import pytest

from fetchline.cli.providers import _describe_key
from fetchline.errors import UsageError
from fetchline.fetchers.direct.headers import SourceHeaders
from fetchline.fetchers.providers import Providers
from fetchline.kafka.connection import client_options
from fetchline.settings import secret, settings_from
from fetchline.settings.provider import ProviderSettings
from fetchline.store.objects import Store

PASTED = "sk_live_s3cret"
LOCAL = "http://127.0.0.1:9"


@pytest.mark.parametrize(
    ("tables", "use", "key"),
    [
        ({"providers": {"p": {"base_url": LOCAL, "api_key_env": PASTED}}}, Providers, "p.api_key_env"),
        ({"providers": {"p": {"base_url": LOCAL, "api_key_file": PASTED}}}, Providers, "p.api_key_file"),
        (
            {"defaults": {"headers_env": {"X-Key": PASTED}}},
            lambda settings: SourceHeaders(settings.defaults, "defaults"),
            "defaults.headers_env",
        ),
        ({"alerts": {"webhook_url_env": PASTED}}, lambda settings: settings.alerts.webhook(), "url_env"),
        (
            {"store": {"url": "s3://b", "endpoint": LOCAL, "access_key_env": PASTED, "secret_key_env": "B"}},
            lambda settings: Store(settings.store),
            "store.access_key_env",
        ),
        (
            {"kafka": {"security_protocol": "SASL_PLAINTEXT", "username": "ann", "password_env": PASTED}},
            lambda settings: client_options(settings.kafka),
            "kafka.password_env",
        ),
    ],
)
def test_the_error_names_the_setting_and_not_its_value(tables, use, key):
    with pytest.raises(UsageError, match=key) as refusal:
        use(settings_from(tables))
    assert PASTED not in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "is_quoted"),
    [
        ("SHOP_TOKEN", True),
        ("CRAWL4AI_API_KEY", True),
        ("S3_KEY_2", True),
        ("empty_but_set", True),
        ("Bearer abc", False),
        ("https://hooks.test/T0/B0/abc", False),
        ("AKIAIOSFODNN7EXAMPLE", False),
        ("SWORDFISH", False),
        ("SK_QHZLYJWDARJTTZDPDC", False),
        ("AB12_CD34_EF56", False),
    ],
)
def test_only_an_ordinary_name_or_an_existing_variable_is_quoted(monkeypatch, value, is_quoted):
    monkeypatch.setenv("empty_but_set", "")
    with pytest.raises(UsageError, match="is not set") as refusal:
        secret(value, "api_key_env")
    assert (value in str(refusal.value)) == is_quoted


def test_the_list_of_providers_does_not_show_a_pasted_key():
    assert _describe_key(ProviderSettings(api_key_env=PASTED), "providers.p") == "its variable is not set"
