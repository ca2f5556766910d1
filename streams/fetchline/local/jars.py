"""Apache Kafka's jars: fetched once into the user's cache, and checked against pinned sums.

Each list beside this file is `sha256sum` output for paths in a Maven repository. A broker's list holds
the runtime dependencies that Maven resolves for `org.apache.kafka:kafka_2.13`, and `slf4j-simple`.
"""

import hashlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from fetchline.errors import FetchlineError
from fetchline.local.folders import lock_folder

KAFKA_VERSION = "4.2.2"
MIRROR_VARIABLE = "FETCHLINE_MAVEN_MIRROR"

# Kafka cannot open the data of a newer release, so a release stays here while folders may use it.
BROKER_LISTS = {KAFKA_VERSION: "kafka.sha256", "4.4.0": "kafka-4.4.0.sha256"}

_DOWNLOADS_AT_ONCE = 6
_TRIES = 3
_WAIT_FOR_OTHER_DOWNLOAD_S = 900


class PinnedJar(NamedTuple):
    """A jar's path in a Maven repository, with the SHA-256 sum that it must have."""

    sha256: str
    maven_path: str

    @property
    def name(self) -> str:
        return self.maven_path.rpartition("/")[2]

    def is_intact_in(self, folder: Path) -> bool:
        try:
            with (folder / self.name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
        except FileNotFoundError:
            return False


def kafka_jars(version: str = KAFKA_VERSION, *, tools: bool = False) -> list[Path]:
    """The broker's class path, downloaded if needed.

    `tools` adds Kafka's command-line tools, which are pinned for `KAFKA_VERSION` only.
    """
    lists = [BROKER_LISTS[version], "kafka-tools.sha256"] if tools else [BROKER_LISTS[version]]
    lines = [line for name in lists for line in files(__package__).joinpath(name).read_text().splitlines()]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return ensure_jars([PinnedJar(*line.split()) for line in lines], cache / "fetchline" / f"kafka-{version}")


def ensure_jars(jars: list[PinnedJar], folder: Path) -> list[Path]:
    """Downloads the jars that are missing from the folder or damaged, and returns all their paths."""
    try:
        if not all(jar.is_intact_in(folder) for jar in jars):
            with lock_folder(folder, wait_s=_WAIT_FOR_OTHER_DOWNLOAD_S):
                # Another process may have fetched them while this one waited.
                if missing := [jar for jar in jars if not jar.is_intact_in(folder)]:
                    _download_all(missing, folder)
    except OSError as error:
        raise FetchlineError(
            f"cannot keep Kafka in {folder}: {error.strerror}; set XDG_CACHE_HOME to another folder"
        ) from None
    return [folder / jar.name for jar in jars]


def _download_all(jars: list[PinnedJar], folder: Path) -> None:
    from jgo.constants import MAVEN_CENTRAL_URL
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    repository = (os.environ.get(MIRROR_VARIABLE) or MAVEN_CENTRAL_URL).rstrip("/")
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), "jars", TimeElapsedColumn())
    pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task(f"Fetching {folder.name}, once", total=len(jars))
        try:
            for _ in pool.map(lambda jar: _download(jar, repository, folder), jars):
                progress.advance(task)
        finally:
            pool.shutdown(cancel_futures=True)


def _download(jar: PinnedJar, repository: str, folder: Path) -> None:
    import httpx

    cause = ""
    for _ in range(_TRIES):
        try:
            response = httpx.get(f"{repository}/{jar.maven_path}", follow_redirects=True, timeout=30)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            continue
        if response.status_code != 200:
            cause = f"the repository answered {response.status_code}"
        elif hashlib.sha256(response.content).hexdigest() != jar.sha256:
            cause = "its SHA-256 sum is not the pinned one"
        else:
            with tempfile.NamedTemporaryFile(dir=folder, suffix=".part", delete=False) as part:
                part.write(response.content)
            os.chmod(part.name, 0o644)
            os.replace(part.name, folder / jar.name)
            return
    raise FetchlineError(
        f"cannot fetch {jar.name} for the local broker: {cause}. "
        f"Set {MIRROR_VARIABLE} to a Maven mirror, or `kafka.bootstrap` to a running broker"
    )
