"""Errors that a person can act on. The command prints them as one line, without a traceback."""


class FetchlineError(Exception):
    """Something outside the program is wrong, and the message says what."""

    exit_code = 1


class UsageError(FetchlineError):
    """A wrong call or wrong settings."""

    exit_code = 2
