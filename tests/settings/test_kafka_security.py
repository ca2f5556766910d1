import sys

import pytest
import trustme

from fetchline.errors import UsageError
from fetchline.kafka.connection import client_options
from fetchline.settings import settings_from
from tests.deploy.secured import issue

SASL = {"security_protocol": "SASL_PLAINTEXT", "username": "ann", "password_env": "UNSET_PASSWORD"}
OAUTH = {
    "security_protocol": "SASL_SSL",
    "sasl_mechanism": "OAUTHBEARER",
    "oauth_token_url": "https://127.0.0.1/token",
    "oauth_client_id": "ann",
    "oauth_client_secret_env": "UNSET_SECRET",
}
MSK = {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}
TLS = {"security_protocol": "SSL"}


def refusal_of(kafka):
    with pytest.raises(UsageError) as refusal:
        client_options(settings_from({"kafka": kafka}).kafka)
    assert "s3cret" not in str(refusal.value)
    return str(refusal.value)


@pytest.mark.parametrize(
    ("kafka", "cause"),
    [
        ({"username": "ann"}, "username is set, but security_protocol is PLAINTEXT"),
        ({"sasl_mechanism": "PLAIN"}, "sasl_mechanism is set, but"),
        (TLS | {"password_env": "X"}, "password_env is set, but security_protocol is SSL"),
        (
            {"ca_file": "ca.pem"},
            "ca_file is set, but security_protocol is PLAINTEXT; make it SSL or SASL_SSL",
        ),
        (SASL | {"cert_file": "me.pem"}, "cert_file is set, but security_protocol is SASL_PLAINTEXT"),
        (TLS | {"key_file": "me.key"}, "key_file needs cert_file"),
        ({"security_protocol": "SASL_SSL", "username": "ann"}, "needs username and password_env"),
        (SASL, "UNSET_PASSWORD, which `kafka.password_env` names, is not set"),
        (SASL | {"password_env": "s3cret!"}, "the name of an environment variable"),
        (SASL | {"password": "s3cret"}, "the nearest is 'password_env'"),
        (OAUTH, "UNSET_SECRET, which `kafka.oauth_client_secret_env` names, is not set"),
        (OAUTH | {"oauth_client_secret_env": "s3cret!"}, "the name of an environment variable"),
        (OAUTH | {"oauth_client_id": ""}, "OAUTHBEARER needs oauth_token_url and oauth_client_id"),
        (OAUTH | {"oauth_token_url": "https://ann:s3cret@127.0.0.1/"}, "with no login in it"),
        (OAUTH | {"oauth_token_url": "127.0.0.1/token"}, "must be an https:// or http:// URL"),
        (OAUTH | {"oauth_ca_file": __file__}, "`kafka.oauth_ca_file`"),
        (OAUTH | {"oauth_extensions": {"pool": "a\x01auth=b"}}, "kafka.oauth_extensions"),
        (OAUTH | {"username": "ann"}, "username is set, but sasl_mechanism is OAUTHBEARER"),
        (SASL | {"oauth_scope": "kafka"}, "oauth_scope is set, but sasl_mechanism is PLAIN"),
        ({"aws_region": "eu-west-1"}, "aws_region is set, but security_protocol is PLAINTEXT"),
        (MSK, "AWS_MSK_IAM needs aws_region"),
        ({"topic_config": {"cleanup.policy": ["compact"]}}, "cleanup.policy must be text"),
        ({"topic_prefix": "fetch\n"}, "kafka.topic_prefix"),
        ({"compression": "brotli"}, "kafka.compression"),
        ({"bootstrap": "ann:s3cret@kafka.test:9092"}, "bootstrap is only host:port"),
        ({"bootstrap": "SASL_SSL://kafka.test:9092"}, "which is not host:port"),
        (TLS | {"ca_file": "absent.pem"}, "`kafka.ca_file`: cannot read absent.pem"),
        (TLS | {"ca_file": __file__}, "holds no certificate"),
        (TLS | {"cert_file": __file__, "key_file": "-----BEGIN PRIVATE KEY-----\ns3cret"}, "name of a file"),
        (TLS | {"cert_file": __file__}, "not a certificate and a private key"),
    ],
)
def test_a_setting_that_is_wrong_or_would_be_ignored_is_refused(kafka, cause):
    assert cause in refusal_of(kafka)


def test_msk_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    assert "its extra `aws`" in refusal_of(MSK | {"aws_region": "eu-west-1"})


def test_a_key_that_is_locked_or_another_certificates_is_named(tmp_path, monkeypatch):
    authority = trustme.CA()
    ann, bob = issue(authority, tmp_path, "ann", "s3cret"), issue(authority, tmp_path, "bob")
    monkeypatch.setenv("WRONG", "s3cret-not")
    assert "ann.key is encrypted; set `kafka.key_password_env`" in refusal_of(TLS | ann)
    assert "the key's password is wrong" in refusal_of(TLS | ann | {"key_password_env": "WRONG"})
    assert "do not belong together" in refusal_of(TLS | ann | {"key_file": bob["key_file"]})
