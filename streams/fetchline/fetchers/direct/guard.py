"""The address guard, which decides which IP addresses a direct fetch may connect to."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code

# These come from IANA's special-purpose registries. Python's `is_global` differs between its releases.
_NOT_PUBLIC_CIDRS = (
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "168.63.129.16/32",  # Azure's host agent, at a public address
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",  # multicast, reserved and broadcast
    "::/3",  # this and the next two: all but global unicast
    "4000::/2",
    "8000::/1",
    "2001::/23",  # Teredo is in here
    "2001:db8::/32",
    "3fff::/20",
)
_NOT_PUBLIC = tuple(map(ip_network, _NOT_PUBLIC_CIDRS))
_NAT64 = ip_network("64:ff9b::/96")


class AddressGuard:
    """Permits public addresses, and those in the networks of `network.allow_private`."""

    def __init__(self, allow_private: Iterable[str]) -> None:
        self._allowed = tuple(ip_network(cidr, strict=False) for cidr in allow_private)

    def permits(self, address: str) -> bool:
        given = ip_address(address)
        reached = _embedded_ipv4(given) or given
        if any(given in network or reached in network for network in self._allowed):
            return True
        return not any(reached in network for network in _NOT_PUBLIC)

    def permitted_addresses(self, host: str, addresses: Sequence[str]) -> list[str]:
        """Returns those of a host's addresses that may be used. Raises FetchError if there are none."""
        permitted = [address for address in addresses if self.permits(address)]
        if not permitted:
            raise address_refused(host, addresses[0])
        return permitted


def address_refused(host: str, address: str) -> FetchError:
    subject = address if host == address else f"{host} is at {address}, which"
    return FetchError(Code.ADDRESS, f"{subject} is not a public address, nor in `network.allow_private`")


def _embedded_ipv4(address: IPv4Address | IPv6Address) -> IPv4Address | None:
    """Returns the IPv4 address that an IPv4-mapped, 6to4 or NAT64 address leads to."""
    if isinstance(address, IPv4Address):
        return None
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour
