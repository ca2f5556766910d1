"""Access control for the dashboard, which shows URLs, tenants and notes and has no login."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from fetchline.settings.worker import WorkerSettings


def denial_reason(settings: WorkerSettings, client: str | None, host: str) -> str | None:
    """Why a client with this address and Host header may not see the dashboard, or None if it may."""
    address = _address(client or "")
    if not (
        address and any(address in ip_network(cidr, strict=False) for cidr in settings.dashboard_clients)
    ):
        return f"the dashboard is not shown to {client}; see `worker.dashboard_clients`"
    # This stops DNS rebinding. A hostile site can point its own name at this address, but it cannot make
    # a browser send an IP address, `localhost` or a configured name as the Host of its own origin.
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    known = (known.lower().removesuffix(".") for known in ("localhost", *settings.dashboard_hosts))
    if _address(name) is None and name.lower().removesuffix(".") not in known:
        return "the dashboard is not shown under this host name; see `worker.dashboard_hosts`"
    return None


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
