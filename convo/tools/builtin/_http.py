"""HTTP for the web tools: which addresses are allowed, one GET within limits of size and time, and a page's text.

The GET is async even in sync chats. A socket's timeout restarts with each byte, so only cancelling limits the total
time.
"""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, TypeVar

import httpx2

from convo.documents._formats import document_text, is_document
from convo.documents._html import decode_html, html_text
from convo.documents._plain import plain_text
from convo.documents._refusals import UnreadableError, naming
from convo.runtime._drive import await_if_needed, run_blocking, run_sync
from convo.runtime._errors import ConfigError
from convo.tools.builtin._sizes import truncate
from convo.version import __version__

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Python calls these global: some in older releases only, and the last, Azure's host service, in all.
_ALSO_PRIVATE = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20", "168.63.129.16/32")))

T = TypeVar("T")

_CONNECT_SECONDS = 5.0  # before moving on to the host's next address

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_TEXT_TYPE = re.compile(r"text/.+|application/(?:.+\+)?(?:json|xml|javascript|(?:x-)?yaml|toml|x-ndjson)|")


def is_private(address: str) -> bool:
    """Whether it is anything but the address of one host on the public internet."""
    parsed = _parse_address(address)
    if parsed.version == 6 and parsed not in _GLOBAL_UNICAST:
        return True
    return not parsed.is_global or parsed.is_multicast or any(parsed in network for network in _ALSO_PRIVATE)


class AllowedAddresses:
    """The addresses that a tool may connect to: all public ones, and the private ones that `allow_private` names."""

    def __init__(self, allow_private: bool | Iterable[str]) -> None:
        if isinstance(allow_private, bool):
            allow_private = ("0.0.0.0/0", "::/0") if allow_private else ()
        try:
            entries = [allow_private] if isinstance(allow_private, str) else allow_private
            self._networks = [ip_network(each) for each in entries]
        except (TypeError, ValueError) as error:
            raise ConfigError(f'allow_private is True, False or a list such as ["10.1.0.0/16"]: {error}.') from None

    def includes(self, address: str) -> bool:
        return not is_private(address) or any(_parse_address(address) in network for network in self._networks)


def _parse_address(address: str) -> IPv4Address | IPv6Address:
    """An IPv6 address that stands for an IPv4 one is judged as that one."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address) and (parsed.ipv4_mapped or parsed in _NAT64):
        return IPv4Address(parsed.packed[-4:])
    return parsed


class Download(NamedTuple):
    response: httpx2.Response
    body: bytes
    was_cut: bool


def web_url(text: str, base: httpx2.URL | None = None) -> httpx2.URL:
    try:
        url = base.join(text) if base else httpx2.URL(text.strip())
    except (httpx2.InvalidURL, ValueError):
        raise ValueError("That is not a valid URL.") from None
    if url.scheme not in ("http", "https") or not url.raw_host or not 0 < (url.port or 80) < 2**16:
        raise ValueError("Only a URL that starts with http:// or https:// and names a host can be used.")
    return url


def run_with_deadline(seconds: float, subject: str, job: Callable[[], Awaitable[T]]) -> T:
    async def run() -> T:
        try:
            async with asyncio.timeout(seconds):
                return await job()
        except TimeoutError:
            raise TimeoutError(f"{subject} was stopped at the limit of {seconds:g} s.") from None

    async def wait() -> T:
        return await await_if_needed(run())

    return run_sync(wait())


async def get(url: httpx2.URL, allowed: AllowedAddresses, max_bytes: int) -> Download:
    """GET `url`, following no redirect. DNS is asked once, so a name cannot pass the check and then point elsewhere."""
    try:
        *others, last = await _checked_addresses(url, allowed)
        for address in others:
            try:
                return await _get_from(address, url, max_bytes, _CONNECT_SECONDS)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await _get_from(last, url, max_bytes, None)
    except (httpx2.HTTPError, socket.gaierror, UnicodeError) as error:
        raise ConnectionError(f"The request to {url.host} failed: {str(error) or type(error).__name__}") from None


async def _checked_addresses(url: httpx2.URL, allowed: AllowedAddresses) -> list[str]:
    found = await run_blocking(partial(socket.getaddrinfo, url.raw_host.decode(), None, type=socket.SOCK_STREAM))
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not all(map(allowed.includes, addresses)):
        raise PermissionError(f"{url.host} has a private address, which this tool may not reach (allow_private).")
    return addresses


async def _get_from(address: str, url: httpx2.URL, max_bytes: int, connect_seconds: float | None) -> Download:
    # A proxy would look the name up again, so none is taken from the environment. Certificates are.
    client = httpx2.AsyncClient(
        trust_env=False,
        verify=httpx2.create_ssl_context(),
        timeout=httpx2.Timeout(None, connect=connect_seconds),
        headers={"Host": url.netloc.decode(), "User-Agent": f"convo/{__version__}"},
        auth=(url.username, url.password) if url.userinfo else None,
    )
    pinned = url.copy_with(host=address, userinfo=b"")  # the client logs this URL
    async with client, client.stream("GET", pinned, extensions={"sni_hostname": url.raw_host.decode()}) as response:
        body = bytearray()
        if "," in response.headers.get("Content-Encoding", ""):  # inner layers can take any time and yield nothing
            raise httpx2.DecodingError("the reply is compressed more than once.")
        if response.is_success:
            async for chunk in response.aiter_bytes():  # unpacked, a bounded piece at a time
                body += chunk
                if len(body) > max_bytes:
                    break
        return Download(response, bytes(body[:max_bytes]), len(body) > max_bytes)


def page_text(body: bytes, response: httpx2.Response, url: httpx2.URL) -> str:
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    # httpx2 gives the server's charset as the encoding only if Python knows it.
    encodings = [response.encoding] if response.encoding and response.encoding == response.charset_encoding else []
    with naming(url_label(url)):
        if is_document(body):
            return document_text(body)
        if media_type in _HTML_TYPES:
            return html_text(decode_html(body, encodings), str(url))
        if not _TEXT_TYPE.fullmatch(media_type):
            raise UnreadableError(f"it is not a page of text. Its type is {media_type[:100]}")
        return plain_text(body, encodings)


def url_label(url: httpx2.URL) -> str:
    """Return a URL for use in a message, without its credentials and its query, which may be secret."""
    return truncate(url.host + url.path, 200)
