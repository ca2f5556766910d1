"""The backend for S3 and S3-compatible services."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store

from fetchline.errors import UsageError
from fetchline.settings.store import StoreSettings
from fetchline.store.backend import CHECK_KEY, OBJECT_KEY, MisconfiguredStore, ObjectInfo, StoreError
from fetchline.store.s3_options import s3_options

_URL = re.compile(r"s3://(?P<bucket>[A-Za-z0-9][\w.-]*)(?P<prefix>(?:/[\w.=!'()-]+)*)/?", re.ASCII)
_S3_CODE = re.compile(r"<Code>(\w+)</Code>")
# Finds the operating system's message, or a TLS error's name, in the Rust error chain that obstore appends.
_ROOT_CAUSE = re.compile(r'(?:message|error): (?:"([^"\n]+)"|((?:Invalid|Alert|Peer)\w+\(\s*\w+))')
_EXPECTED_REGION = re.compile(r"<Region>([a-z0-9-]{1,40})</Region>")
# The causes that only a change of the settings mends.
_SUSPECTS = {
    "InvalidAccessKeyId|SignatureDoesNotMatch|InvalidToken|ExpiredToken": "the access key and its secret",
    "AccessDenied|Unauthorized|403 Forbidden": "that the key may do this in the bucket",
    "NoSuchBucket|InvalidBucketName": "the bucket's name in `store.url`",
    "Redirect|AuthorizationHeaderMalformed|InvalidRegion": "`store.region`",
}
# With no keys, obstore asks the instance metadata service, and begins with this path.
_NO_ROLE = "/latest/api/token"


class S3Backend:
    """Keeps objects under a prefix of a bucket, through obstore."""

    def __init__(self, url: str, settings: StoreSettings) -> None:
        parts = _URL.fullmatch(url)
        if parts is None:
            raise UsageError("`store.url` must be s3://bucket/prefix, in letters, digits and . _ - =")
        self.url = url.removesuffix("/")
        try:
            self._store = S3Store(
                parts["bucket"],
                prefix=parts["prefix"].lstrip("/") or None,
                # One retry is enough here, because `Store.put` retries, and after that the job does.
                retry_config={"max_retries": 1, "retry_timeout": timedelta(seconds=5)},
                **s3_options(settings),
            )
        except (BaseError, ValueError) as error:
            raise UsageError(f"cannot use the store {self.url}: {_safe_cause(error)}") from None

    async def put(self, key: str, data: bytes, media_type: str) -> None:
        with self._as_store_error("write to"):
            await self._store.put_async(
                key, data, attributes={"Content-Type": media_type}, use_multipart=False
            )

    async def check(self) -> None:
        """Writes an empty object. It is not deleted, because a worker needs no right to delete."""
        await self.put(CHECK_KEY, b"", "text/plain")

    async def get(self, key: str) -> bytes:
        with self._as_store_error(f"read {key} in"):
            return bytes(await (await self._store.get_async(key)).bytes_async())

    async def list_objects(self) -> AsyncIterator[list[ObjectInfo]]:
        with self._as_store_error("list"):
            async for batch in self._store.list(chunk_size=1000):
                yield [
                    ObjectInfo(item["path"], item["size"], item["last_modified"].timestamp())
                    for item in batch
                    if OBJECT_KEY.fullmatch(item["path"])
                ]

    async def delete(self, keys: list[str]) -> None:
        with self._as_store_error("delete from"):
            await self._store.delete_async(keys)

    @contextmanager
    def _as_store_error(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise _store_error(f"cannot {action} {self.url}", error) from None


def _store_error(failure: str, error: Exception) -> StoreError:
    """An error with the cause, and with the settings to check if the service's answer points to any."""
    cause = _safe_cause(error)
    if region := _EXPECTED_REGION.search(str(error)):
        return MisconfiguredStore(f"{failure}: {cause}; set `store.region` to {region[1]}")
    for pattern, suspects in _SUSPECTS.items():
        if re.search(pattern, cause):
            return MisconfiguredStore(f"{failure}: {cause}; check {suspects}")
    if _NO_ROLE in cause:
        cause = (
            "no keys are set, and the machine has no role; set `store.access_key_env` or the AWS variables"
        )
    return StoreError(f"{failure}: {cause}")


def _safe_cause(error: Exception) -> str:
    """A short cause that is safe to log.

    Of an S3 error it keeps only the code, because the body can repeat the access key and the signed request.
    """
    text = str(error)
    if code := _S3_CODE.search(text):
        return code[1]
    if isinstance(error, FileNotFoundError):
        return "not found"
    if "redirect without LOCATION" in text:  # obstore drops the body of S3's PermanentRedirect
        return "PermanentRedirect"
    summary = text.partition("\n")[0].partition("<")[0][:300]
    root = _ROOT_CAUSE.search(text.partition("HttpError {")[2])
    return f"{summary}: {root[1] or ' '.join(root[2].replace('(', ':').split())}" if root else summary
