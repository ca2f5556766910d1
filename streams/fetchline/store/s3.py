"""The backend for S3 and S3-compatible services."""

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
from fetchline.store.backend import OBJECT_KEY, ObjectInfo, StoreError

_URL = re.compile(r"s3://(?P<bucket>[A-Za-z0-9][\w.-]*)(?P<prefix>(?:/[\w.=!'()-]+)*)/?", re.ASCII)
_S3_CODE = re.compile(r"<Code>(\w+)</Code>")
# Finds the operating system's message, or a TLS error's name, in the Rust error chain that obstore appends.
_ROOT_CAUSE = re.compile(r'(?:message|error): (?:"([^"\n]+)"|((?:Invalid|Alert|Peer)\w+\(\s*\w+))')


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
                client_options={"allow_http": _endpoint(settings).startswith("http://")},
                # One retry is enough here, because `Store.put` retries, and after that the job does.
                retry_config={"max_retries": 1, "retry_timeout": timedelta(seconds=5)},
                **_config(settings),
            )
        except (BaseError, ValueError) as error:
            raise UsageError(f"cannot use the store {self.url}: {_safe_cause(error)}") from None

    async def put(self, key: str, data: bytes, media_type: str) -> None:
        with self._as_store_error("write to"):
            await self._store.put_async(
                key, data, attributes={"Content-Type": media_type}, use_multipart=False
            )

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
            raise StoreError(f"cannot {action} {self.url}: {_safe_cause(error)}") from None


def _endpoint(settings: StoreSettings) -> str:
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    return settings.endpoint or next(filter(None, map(os.environ.get, names)), "")


def _config(settings: StoreSettings) -> dict[str, Any]:
    config = {"endpoint": _endpoint(settings), "region": settings.region}
    if settings.access_key_env and settings.secret_key_env:
        config["access_key_id"] = secret(settings.access_key_env, "store.access_key_env")
        config["secret_access_key"] = secret(settings.secret_key_env, "store.secret_key_env")
    return {name: value for name, value in config.items() if value}


def _safe_cause(error: Exception) -> str:
    """A short cause that is safe to log.

    Of an S3 error it keeps only the code, because the body can repeat the access key and the signed request.
    """
    text = str(error)
    if code := _S3_CODE.search(text):
        return code[1]
    if isinstance(error, FileNotFoundError):
        return "not found"
    summary = text.partition("\n")[0].partition("<")[0][:300]
    root = _ROOT_CAUSE.search(text.partition("HttpError {")[2])
    return f"{summary}: {root[1] or ' '.join(root[2].replace('(', ':').split())}" if root else summary
