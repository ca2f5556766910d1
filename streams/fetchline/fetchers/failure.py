"""The errors that end an HTTP request."""

from fetchline.messages.reasons import Code


class FetchError(Exception):
    """A failed request, with the reason code and the detail that the job's outcome will carry."""

    def __init__(self, code: Code, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail


def too_large(limit: int) -> FetchError:
    return FetchError(Code.CONTENT_TOO_LARGE, f"the body is over `max_body_bytes` ({limit:,})")
