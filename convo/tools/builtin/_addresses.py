"""Which addresses are private. Nothing here touches the network."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from convo.runtime._errors import ConfigError

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Python calls these global: some in older releases only, and the last, Azure's host service, in all.
_ALSO_PRIVATE = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16/32")))


def is_private(address: str) -> bool:
    """Whether it is anything but the address of one host on the public internet."""
    parsed = _unwrapped(address)
    if parsed.version == 6 and parsed not in _GLOBAL_UNICAST:
        return True
    return not parsed.is_global or parsed.is_multicast or any(parsed in network for network in _ALSO_PRIVATE)


class Reach:
    """The public internet, with no private address, all of them, or those of some networks."""

    def __init__(self, allow_private: bool | Iterable[str]) -> None:
        if isinstance(allow_private, bool):
            allow_private = ("0.0.0.0/0", "::/0") if allow_private else ()
        try:
            entries = [allow_private] if isinstance(allow_private, str) else allow_private
            self._networks = [ip_network(each) for each in entries]
        except (TypeError, ValueError) as error:
            raise ConfigError(f'allow_private is True, False or a list such as ["10.1.0.0/16"]: {error}.') from None

    def includes(self, address: str) -> bool:
        return not is_private(address) or any(_unwrapped(address) in network for network in self._networks)


def _unwrapped(address: str) -> IPv4Address | IPv6Address:
    """An IPv6 address that stands for an IPv4 one is judged as that one."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address) and (parsed.ipv4_mapped or parsed in _NAT64):
        return IPv4Address(parsed.packed[-4:])
    return parsed
