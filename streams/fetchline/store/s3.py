"""A store in an S3 bucket, or in anything that speaks S3."""

import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from fetchline.errors import UsageError
from fetchline.settings.section import secret
from fetchline.settings.store import StoreSettings
from fetchline.store.backend import KEY, ObjectInfo, StoreError

_URL = re.compile(r"s3://(?P<bucket>[A-Za-z0-9][\w.-]*)(?P<prefix>(?:/[\w.=!'()-]+)*)/?", re.ASCII)
_S3_CODE = re.compile(r"<Code>(\w+)</Code>")
# In the Rust error chain that follows the message: the system's own words, or else a TLS error's name.
_ROOT_CAUSE = re.compile(r'(?:message|error): (?:"([^"\n]+)"|((?:Invalid|Alert|Peer)\w+\(\s*\w+))')


class S3Backend:
    def __init__(self, url: str, settings: StoreSettings) -> None:
        parts = _URL.fullmatch(url)
        if parts is None:
            raise UsageError("`store.url` must be s3://bucket/prefix, in letters, digits and . _ - =")
        self.url = url.removesuffix("/")
        try:
            self._store = S3Store(
                parts["bucket"],
                prefix=parts["prefix"].lstrip("/") or None,
                client_options={"allow_http": _endpoint(settings).startswith("http://")},
                # The caller retries, and the job after it.
                retry_config={"max_retries": 1, "retry_timeout": timedelta(seconds=5)},
                **_config(settings),
            )
        except (BaseError, ValueError) as error:
            raise UsageError(f"cannot use the store {self.url}: {_cause(error)}") from None

    async def put(self, key: str, data: bytes, media_type: str) -> None:
        with self._explained("write to"):
            await self._store.put_async(
                key, data, attributes={"Content-Type": media_type}, use_multipart=False
            )

    async def get(self, key: str) -> bytes:
        with self._explained(f"read {key} in"):
            return bytes(await (await self._store.get_async(key)).bytes_async())

    async def entries(self) -> AsyncIterator[list[ObjectInfo]]:
        with self._explained("list"):
            async for batch in self._store.list(chunk_size=1000):
                yield [
                    ObjectInfo(item["path"], item["size"], item["last_modified"].timestamp())
                    for item in batch
                    if KEY.fullmatch(item["path"])
                ]

    async def delete(self, keys: list[str]) -> None:
        with self._explained("delete from"):
            await self._store.delete_async(keys)

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            raise StoreError(f"cannot {action} {self.url}: {_cause(error)}") from None


def _endpoint(settings: StoreSettings) -> str:
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    return settings.endpoint or next(filter(None, map(os.environ.get, names)), "")


def _config(settings: StoreSettings) -> dict[str, Any]:
    config = {"endpoint": _endpoint(settings), "region": settings.region}
    if settings.access_key_env and settings.secret_key_env:
        config["access_key_id"] = secret(settings.access_key_env, "store.access_key_env")
        config["secret_access_key"] = secret(settings.secret_key_env, "store.secret_key_env")
    return {name: value for name, value in config.items() if value}


def _cause(error: Exception) -> str:
    """Only the code of an S3 error: its body can repeat the access key and the signed request."""
    text = str(error)
    if code := _S3_CODE.search(text):
        return code[1]
    if isinstance(error, FileNotFoundError):
        return "not found"
    summary = text.partition("\n")[0].partition("<")[0][:300]
    root = _ROOT_CAUSE.search(text.partition("HttpError {")[2])
    return f"{summary}: {root[1] or ' '.join(root[2].replace('(', ':').split())}" if root else summary
