"""What is sent to S3 when the settings and the AWS variables disagree, and a worker's trial write."""

import json
import sys

import pytest

from fetchline.errors import UsageError
from fetchline.faults import Faults
from fetchline.settings import settings_from
from fetchline.store import MisconfiguredStore, Store
from fetchline.worker.store_check import StoreCheck
from tests.support.aws import NOWHERE
from tests.support.http_server import LoopbackServer, QuietHandler

OUR_KEYS = {"access_key_env": "PAGES_KEY", "secret_key_env": "PAGES_SECRET"}
AMBIENT = {
    "AWS_ACCESS_KEY_ID": "AMBIENT",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_SESSION_TOKEN": "ambient-token",
}


class RecordingS3(LoopbackServer):
    """Takes every write, but answers with `refusal` for a path that contains `refused`."""

    def __init__(self):
        super().__init__(RecordingHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.writes, self.refused, self.refusal = [], "", None

    @property
    def last_login(self):
        """The access key, the region and the session token."""
        headers = self.writes[-1][1]
        key, _, region, *_ = headers["Authorization"].partition("Credential=")[2].split("/")
        return key, region, headers["x-amz-security-token"]


class RecordingHandler(QuietHandler):
    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.writes.append((self.path, self.headers))
        status, body = (self.server.refused in self.path and self.server.refusal) or (200, "")
        self.reply(status, body.encode(), [("ETag", '"1"')])


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setenv("PAGES_KEY", "OURS")
    monkeypatch.setenv("PAGES_SECRET", "dummy")
    monkeypatch.setattr("fetchline.store.objects.RETRY_DELAYS_S", ())
    with RecordingS3() as server:
        yield server


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


def settings_with(**store):
    return settings_from({"store": {"url": "s3://pages/x", **store}})


async def write(**store):
    await Store(settings_with(**store).store).put(b"x", "text/plain")


async def test_the_settings_win_over_every_aws_variable(s3, setenv):
    setenv(**AMBIENT, AWS_PROFILE="absent", AWS_REGION="us-west-2", AWS_DEFAULT_REGION="us-west-1")
    setenv(
        AWS_ENDPOINT_URL_S3=NOWHERE, AWS_ENDPOINT_URL=NOWHERE, AWS_SKIP_SIGNATURE="true", AWS_BUCKET="other"
    )
    await write(endpoint=s3.url, region="eu-north-1", **OUR_KEYS)
    assert s3.last_login == ("OURS", "eu-north-1", None)
    assert s3.writes[-1][0].startswith("/pages/x/")


@pytest.mark.parametrize(
    "store", [{}, {"access_key_env": "AWS_ACCESS_KEY_ID", "secret_key_env": "AWS_SECRET_ACCESS_KEY"}]
)
async def test_the_standard_keys_keep_their_session_token_and_win_over_a_profile(s3, setenv, store):
    setenv(**AMBIENT, AWS_PROFILE="absent", AWS_DEFAULT_REGION="us-west-1")
    setenv(AWS_ENDPOINT_URL_S3=s3.url, AWS_ENDPOINT_URL=NOWHERE)
    await write(**store)
    assert s3.last_login == ("AMBIENT", "us-west-1", "ambient-token")


async def test_a_profile_gives_its_keys_region_and_endpoint(s3, setenv, aws_files, tmp_path):
    keys = {"Version": 1, "AccessKeyId": "PROCESS", "SecretAccessKey": "dummy", "SessionToken": "fresh"}
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    aws_files.write_text(
        f"[profile fixed]\naws_access_key_id = FIXED\naws_secret_access_key = dummy\n"
        f"region = eu-west-3\nendpoint_url = {s3.url}\n"
        f"[profile program]\ncredential_process = cat {tmp_path / 'keys.json'}\n"
        f"region = eu-west-3\nendpoint_url = {NOWHERE}\n"
    )
    setenv(AWS_PROFILE="fixed", AWS_SESSION_TOKEN="ambient-token")
    await write()
    assert s3.last_login == ("FIXED", "eu-west-3", None)
    setenv(AWS_PROFILE="program")
    await write(endpoint=s3.url, region="eu-north-1")
    assert s3.last_login == ("PROCESS", "eu-north-1", "fresh")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "could not be found"), ("empty", "has no credentials"), ("no-extra", "extra `aws`")],
)
def test_a_profile_that_cannot_be_used_is_never_passed_over(setenv, aws_files, monkeypatch, name, cause):
    aws_files.write_text("[profile empty]\nregion = eu-west-3\n")
    setenv(AWS_PROFILE=name)
    if name == "no-extra":
        monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(UsageError, match=cause):
        Store(settings_with(endpoint=NOWHERE).store)


def refusal(status, code, more=""):
    return status, f"<Error><Code>{code}</Code><Message>OURS</Message>{more}</Error>"


@pytest.mark.parametrize(
    ("answer", "line"),
    [
        (
            refusal(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"),
            "AuthorizationHeaderMalformed; set `store.region` to eu-west-1",
        ),
        (refusal(301, "PermanentRedirect"), "x: PermanentRedirect; check `store.region`"),
        (refusal(403, "InvalidAccessKeyId"), "InvalidAccessKeyId; check the access key and its secret"),
        (refusal(403, "AccessDenied"), "AccessDenied; check that the key may do this in the bucket"),
        ((403, ""), "; check that the key may do this in the bucket"),
        (refusal(404, "NoSuchBucket"), "NoSuchBucket; check the bucket's name in `store.url`"),
    ],
)
async def test_wrong_settings_stop_the_start_with_one_line(s3, answer, line):
    s3.refusal = answer
    with pytest.raises(MisconfiguredStore) as raised:
        await StoreCheck(settings_with(endpoint=s3.url, **OUR_KEYS), Faults()).check(at_start=True)
    (said,) = str(raised.value).splitlines()
    assert said.startswith("cannot write to s3://pages/x: ") and said.endswith(line) and "OURS" not in said


@pytest.mark.parametrize(
    ("refused", "answer", "url"),
    [
        ("", refusal(503, "SlowDown"), "s3://pages/x"),
        ("fetch.pages", refusal(403, "AccessDenied"), "s3://pages/x/fetch.pages"),
    ],
)
async def test_an_outage_or_a_closed_folder_for_watches_is_a_fault_until_it_ends(s3, refused, answer, url):
    s3.refused, s3.refusal, faults = refused, answer, Faults()
    store_check = StoreCheck(settings_with(endpoint=s3.url, **OUR_KEYS), faults)
    await store_check.check(at_start=True)
    (fault,) = faults.lasting
    assert fault.kind == "store_failing" and fault.cause.startswith(f"cannot write to {url}: ")
    s3.refusal = None
    await store_check.check()
    assert faults.lasting == []
    assert {path for path, _ in s3.writes} == {"/pages/x/.write-check", "/pages/x/fetch.pages/.write-check"}


async def test_a_machine_with_no_keys_and_no_role_is_told_so(s3):
    faults = Faults()
    await StoreCheck(settings_with(endpoint=s3.url), faults).check(at_start=True)
    assert "no keys are set" in faults.lasting[0].cause and s3.writes == []


@pytest.mark.parametrize(("folder", "causes"), [("new/pages", []), ("file/pages", ["Not a directory"])])
async def test_a_folder_is_tried_without_being_made(tmp_path, folder, causes):
    (tmp_path / "file").touch()
    faults, before = Faults(), sorted(tmp_path.iterdir())
    await StoreCheck(settings_with(url=str(tmp_path / folder)), faults).check(at_start=True)
    assert [fault.cause.rpartition(": ")[2] for fault in faults.lasting] == causes
    assert sorted(tmp_path.iterdir()) == before
