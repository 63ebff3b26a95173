"""Pure functions: nothing here is looked up or connected to."""

import pytest

import convo
from convo.tools.builtin._http import AllowedAddresses, is_private, web_url

PRIVATE = """
0.0.0.0 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192
198.18.0.1 168.63.129.16 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fec0::1 fd00::1 ff0e::1 2001:db8::1
::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1
"""
PUBLIC = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::8.8.8.8"


def test_which_addresses_are_private():
    assert [address for address in PRIVATE.split() if not is_private(address)] == []
    assert [address for address in PUBLIC.split() if is_private(address)] == []


def test_what_allow_private_adds():
    addresses = ["8.8.8.8", "10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1", "::1"]
    for allowed, count in [(False, 1), ([], 1), (["10.1.0.0/16"], 3), ("10.1.2.3", 3), (True, 5)]:
        assert list(filter(AllowedAddresses(allowed).includes, addresses)) == addresses[:count]
    with pytest.raises(convo.ConvoError, match="allow_private"):
        AllowedAddresses("false")


@pytest.mark.parametrize(
    "text", ["", "file:///a", "data:,a", "a.test/b", "http://", "http://[z]", "http://a.test:99999"]
)
def test_only_web_urls_are_taken(text):
    with pytest.raises(ValueError, match="URL"):
        web_url(text)
