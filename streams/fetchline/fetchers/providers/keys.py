"""Reads an account's API key, from an environment variable or from a file."""

import os

from fetchline.errors import UsageError
from fetchline.fetchers.providers.description import AuthSection
from fetchline.settings.provider import ProviderSettings
from fetchline.settings.section import secret
from fetchline.text_files import UNICODE, decode_text

MAX_FILE_BYTES = 16 * 1024


def read_key(auth: AuthSection, configured: ProviderSettings, section: str) -> str | None:
    """Returns the key, or None if the account needs none. Raises UsageError, which never quotes the key."""
    variable, file = configured.api_key_env, configured.api_key_file
    if variable is None and file is None:
        if auth.optional or auth.type == "none":
            return None
        raise UsageError(
            f"`{section}.api_key_env` is required: the environment variable that holds the provider's key;"
            " or name a file in `api_key_file`"
        )
    setting = f"{section}.{'api_key_env' if file is None else 'api_key_file'}"
    if auth.type == "none":
        raise UsageError(f"`{setting}` is set, but this provider takes no key")
    key = secret(variable or "", setting) if file is None else read_key_file(file, setting)
    if not key.isprintable() or (auth.type in ("bearer", "header") and not key.isascii()):
        raise UsageError(
            f"the key in {variable or file} has a line break or another character that no key has"
        )
    if auth.type == "basic" and ":" not in key:
        raise UsageError(f"the key in {variable or file} must be USERNAME:PASSWORD")
    return key


def read_key_file(file: str, setting: str) -> str:
    """Returns the file's text, without what an editor or a shell adds around a key. Raises UsageError."""
    try:
        with open(os.path.expanduser(file), "rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        # A value that does not start like a path may be the key itself.
        shown = file if file.startswith(("/", "~", ".")) else "the file"
        raise UsageError(f"cannot read {shown}, which `{setting}` names: {error.strerror}") from None
    decoded = decode_text(data, UNICODE) if len(data) <= MAX_FILE_BYTES else None
    if decoded is None:
        raise UsageError(f"{file}, which `{setting}` names, is not a short text file in UTF-8")
    key = str(decoded).strip()
    # The `echo` of Windows keeps the quotes.
    if key[:1] in ('"', "'") and key.endswith(key[0]):
        key = key[1:-1].strip()
    if not key:
        raise UsageError(f"{file}, which `{setting}` names, is empty")
    return key
