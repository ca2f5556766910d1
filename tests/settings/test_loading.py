import pytest
import trustme

from fetchline.errors import UsageError
from fetchline.fetchers.egress import tls_context
from fetchline.settings import load_settings, settings_from

TOML = '[sources.shop]\r\ndomains = ["shop.example"]\r\nowner = "naïve™ ÉÉ"\r\n'


@pytest.mark.parametrize("coding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_file_with_a_byte_order_mark_loads_like_a_plain_one(tmp_path, coding):
    (tmp_path / "plain.toml").write_bytes(TOML.encode())
    (tmp_path / "marked.toml").write_bytes(f"\ufeff{TOML}".encode(coding))
    for name in ("plain.toml", "marked.toml"):
        assert load_settings(tmp_path / name).sources["shop"].owner == "naïve™ ÉÉ"


def test_a_file_in_a_legacy_code_page_is_refused(tmp_path):
    (tmp_path / "old.toml").write_bytes(TOML.encode("cp1252"))
    with pytest.raises(UsageError, match="is not UTF-8; save it as UTF-8"):
        load_settings(tmp_path / "old.toml")


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ('bootstrap =\xa0"a:1"', "column 12); the character there is NO-BREAK SPACE"),
        ("bootstrap = “a:1”", "the character there is LEFT DOUBLE QUOTATION MARK"),
        ("bootstrap =\n", "(at line 2, column 12)"),
        ("bootstrap =", "(at end of document)"),
    ],
)
def test_a_character_that_only_looks_like_toml_is_named(tmp_path, line, ending):
    (tmp_path / "pasted.toml").write_text(f"[kafka]\n{line}", "utf-8")
    with pytest.raises(UsageError) as refusal:
        load_settings(tmp_path / "pasted.toml")
    assert str(refusal.value).endswith(ending)


def test_a_tilde_in_a_path_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    trustme.CA(organization_name="Ours").cert_pem.write_to_path(tmp_path / "ca.pem")
    settings = settings_from({"worker": {"state_dir": "~/state"}, "network": {"ca_file": "~/ca.pem"}})
    assert settings.worker.state_dir == str(tmp_path / "state")
    assert "'Ours'" in repr(tls_context(settings.network.ca_file).get_ca_certs())
