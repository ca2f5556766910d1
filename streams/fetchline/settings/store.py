"""The [store] section."""

from fetchline.settings.section import Count, Section


class StoreSettings(Section, frozen=True):
    """Where content goes that does not fit in an outcome record."""

    url: str = ".fetchline/pages"
    inline_max_bytes: Count = 524_288

    # For S3. What is not set here comes from the standard AWS variables, or the machine's role.
    endpoint: str | None = None
    region: str | None = None
    access_key_env: str | None = None
    secret_key_env: str | None = None

    def __post_init__(self) -> None:
        if (self.access_key_env is None) != (self.secret_key_env is None):
            raise ValueError("access_key_env and secret_key_env go together")
        if self.endpoint is not None and not self.endpoint.startswith(("http://", "https://")):
            raise ValueError("endpoint must start with http:// or https://")
