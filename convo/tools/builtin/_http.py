"""One GET, to an address that has been checked, within limits of size and time.

It is async in sync chats too. A socket's own timeout starts again with each byte, so only cancelling bounds the total.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, TypeVar

import httpx2

from convo.runtime._drive import await_if_needed, run_blocking, run_sync
from convo.tools.builtin._addresses import Reach
from convo.version import __version__

T = TypeVar("T")

_CONNECT_SECONDS = 5.0  # for an address that has others behind it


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


def in_time(seconds: float, subject: str, job: Callable[[], Awaitable[T]]) -> T:
    async def run() -> T:
        try:
            async with asyncio.timeout(seconds):
                return await job()
        except TimeoutError:
            raise TimeoutError(f"{subject} was stopped at the limit of {seconds:g} s.") from None

    async def wait() -> T:
        return await await_if_needed(run())

    return run_sync(wait())


async def get(url: httpx2.URL, reach: Reach, max_bytes: int) -> Download:
    """Follows no redirect. The name is looked up once, so it cannot pass the check and then lead elsewhere."""
    try:
        *others, last = await _checked_addresses(url, reach)
        for address in others:
            try:
                return await _get_from(address, url, max_bytes, _CONNECT_SECONDS)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await _get_from(last, url, max_bytes, None)
    except (httpx2.HTTPError, socket.gaierror, UnicodeError) as error:
        raise ConnectionError(f"The request to {url.host} failed: {str(error) or type(error).__name__}") from None


async def _checked_addresses(url: httpx2.URL, reach: Reach) -> list[str]:
    found = await run_blocking(partial(socket.getaddrinfo, url.raw_host.decode(), None, type=socket.SOCK_STREAM))
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not all(map(reach.includes, addresses)):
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
