"""Keeps two processes out of one folder."""

import fcntl
import time
from pathlib import Path
from typing import IO

from fetchline.errors import FetchlineError


def lock_folder(folder: Path, *, wait_s: float = 0) -> IO[bytes]:
    """Creates the folder and locks it. The lock lasts until the returned file is closed everywhere."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "fetchline.lock").open("ab")
    except OSError as error:
        raise FetchlineError(f"cannot write to the folder {folder}: {error.strerror}") from None
    give_up_at = time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except BlockingIOError:
            if time.monotonic() >= give_up_at:
                lock.close()
                raise FetchlineError(f"the folder {folder} is in use by another fetchline process") from None
            time.sleep(0.05)
