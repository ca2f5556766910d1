"""The [network] section."""

from ipaddress import ip_address, ip_network

from fetchline.messages.urls import parse_url
from fetchline.settings.section import Section


class NetworkSettings(Section, frozen=True):
    """Which private addresses direct fetches may reach, with fixed host addresses and a CA file."""

    allow_private: tuple[str, ...] = ()
    hosts: dict[str, str] = {}
    ca_file: str | None = None

    def __post_init__(self) -> None:
        check_cidrs(self.allow_private, "allow_private")
        _ = self.addresses  # computing it validates `hosts`

    @property
    def addresses(self) -> dict[str, str]:
        """`hosts`, with each name normalised as a domain and each address in its shortest form."""
        return {_domain(name): _address(name, address) for name, address in self.hosts.items()}


def check_cidrs(cidrs: tuple[str, ...], key: str) -> None:
    for cidr in cidrs:
        try:
            ip_network(cidr, strict=False)
        except ValueError:
            raise ValueError(f'{key} has {cidr!r}; give a CIDR, as "10.0.0.0/8"') from None


def _domain(name: str) -> str:
    try:
        if any(mark in name for mark in "/\\:@*?#"):
            raise ValueError
        return parse_url(f"http://{name}").domain
    except ValueError:
        raise ValueError(f"hosts has the name {name!r}; give a host alone, as shop.example") from None


def _address(name: str, address: str) -> str:
    try:
        return str(ip_address(address.removeprefix("[").removesuffix("]")))
    except ValueError:
        raise ValueError(f"hosts maps {name!r} to {address!r}; give an IP address, with no port") from None
