import pytest

import convo
from convo.documents._formats import document_pages
from sample_documents import pdf


def test_pages_have_numbers():
    assert document_pages(pdf("First.", "Second.")) == [(1, "First."), (2, "Second.")]


def test_a_scan_is_refused():
    with pytest.raises(ValueError, match="OCR"):
        document_pages(pdf(""))


@pytest.mark.parametrize(
    ("field", "lines"),
    [
        ({"FT": "/Tx", "T": "total", "V": "310 euros"}, ["total: 310 euros"]),
        ({"FT": "/Tx", "T": "f7", "TU": "City", "V": "北京\r海淀"}, ["City: 北京", "海淀"]),
        ({"T": "city", "Parent": {"FT": "/Tx", "T": "home", "V": "Oslo"}}, ["home.city: Oslo"]),
        ({"FT": "/Btn", "T": "agreed", "V": "/Yes"}, ["agreed: Yes"]),
        ({"Parent": {"FT": "/Btn", "T": "size", "V": "/1", "Opt": ["Small", "Large"]}}, ["size: Large"]),
        ({"FT": "/Ch", "T": "to", "V": ["NO", "Peru"], "Opt": [["NO", "Norway"], "Peru"]}, ["to: Norway, Peru"]),
        ({"FT": "/Tx", "T": "empty", "V": ""}, []),
        ({"FT": "/Tx", "T": "pin", "V": "1234", "Ff": 1 << 13}, []),
    ],
)
def test_a_field_is_on_its_page_once(field, lines):
    form = pdf("Cover", "Form", annotations=[{"Subtype": "/Widget", **field}] * 2)
    assert document_pages(form) == [(1, "Cover"), (2, "\n".join(["Form", *lines]))]


def test_comments_and_typed_notes_are_kept():
    notes = [{"Subtype": "/FreeText", "Contents": "Paid in May"}, {"Subtype": "/Text", "Contents": "Check this"}]
    assert document_pages(pdf("", annotations=notes)) == [(1, "Paid in May\nCheck this")]


def test_a_form_may_keep_its_values_as_xml():
    xml = '<x:datasets xmlns:x="urn:xfa"><x:data><claim><total>310</total><note/></claim></x:data></x:datasets>'
    assert document_pages(pdf("Please wait", xfa=xml)) == [(1, "Please wait"), (None, "total: 310")]


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-256"])
def test_only_a_password_to_open_it_stops_the_reading(algorithm):
    assert document_pages(pdf("Open", user_password="", owner_password="x", algorithm=algorithm)) == [(1, "Open")]
    with pytest.raises(ValueError, match="it is encrypted"):
        document_pages(pdf("Shut", user_password="x", algorithm=algorithm))


def test_the_limit_counts_it_unpacked(monkeypatch):
    monkeypatch.setattr(convo.limits, "document_bytes", 100_000)
    packed = pdf(*["a" * 60_000] * 2)
    assert len(packed) < 5_000
    with pytest.raises(convo.LimitError, match="document_bytes"):
        document_pages(packed)
