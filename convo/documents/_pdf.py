"""The text of a PDF, with what was typed into its form and written in its comments.

A form's values, those of an XFA form too, are given as `name: value`.
"""

import io
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from convo.documents._package import parse_xml
from convo.documents._refusals import ENCRYPTED, UnreadableError, within_limit
from convo.runtime._imports import require
from convo.runtime._text import decode

_DEEPEST_FIELD = 32  # a field's parents may form a loop
_PASSWORD_FLAG = 1 << 13

# With no handler, each flaw that pypdf works around is printed.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def pdf_pages(data: bytes) -> list[tuple[int | None, str]]:
    reader = require("pypdf", extra="rag", purpose="Reading PDF").PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):  # one that only restricts printing or copying has no password
        raise UnreadableError(ENCRYPTED)
    within_limit(len(stream.get_data()) for page in reader.pages for stream in _drawings(page))
    pages: list[tuple[int | None, str]] = []
    has_fields = False
    for number, page in enumerate(reader.pages, 1):
        annotations = [each.get_object() for each in _get(page, "/Annots") or ()]
        fields = dict.fromkeys(filter(None, map(_field, annotations)))  # each radio button repeats its group's value
        has_fields = has_fields or bool(fields)
        pages.append((number, "\n".join(filter(None, [page.extract_text(), *fields, *map(_comment, annotations)]))))
    if not has_fields and (values := "\n".join(_xfa_values(reader))):
        pages.append((None, values))
    if not any(text.strip() for _, text in pages):
        raise UnreadableError("it holds no text. If it is a scan, put it through OCR first")
    return pages


def _get(dictionary: Any, key: str) -> Any:
    """pypdf's `get` does not follow a reference, and its null is true."""
    value = dictionary[key] if isinstance(dictionary, dict) and key in dictionary else None
    return None if type(value).__name__ == "NullObject" else value


def _drawings(page: Any) -> Iterable[Any]:
    """The streams that extracting a page's text unpacks: its own, and those of the forms on it, but no pictures."""
    contents = _get(page, "/Contents")
    waiting, seen = [page], set()
    for part in contents if isinstance(contents, list) else [contents]:
        if part is not None and hasattr(stream := part.get_object(), "get_data"):
            yield stream
    while waiting:
        for reference in (_get(_get(waiting.pop(), "/Resources"), "/XObject") or {}).values():
            form = reference.get_object()
            if hasattr(form, "get_data") and form.get("/Subtype") != "/Image" and id(form) not in seen:
                seen.add(id(form))
                waiting.append(form)
                yield form


def _field(annotation: Any) -> str:
    """A filled-in field, as "name: value"."""
    if _get(annotation, "/Subtype") != "/Widget":
        return ""
    lineage = [annotation]
    while len(lineage) < _DEEPEST_FIELD and (parent := _get(lineage[-1], "/Parent")):
        lineage.append(parent)

    def inherited(key: str) -> Any:
        return next((value for each in lineage if (value := _get(each, key)) is not None), None)

    value, kind = inherited("/V"), inherited("/FT")
    if value is None or kind == "/Sig" or (inherited("/Ff") or 0) & _PASSWORD_FLAG:
        return ""
    chosen = [_string(each) for each in (value if isinstance(value, list) else [value])]
    options = [option.get_object() for option in inherited("/Opt") or ()]
    if kind == "/Btn":  # its value is a name, which may be the position of an option
        labels = {f"/{position}": _string(option) for position, option in enumerate(options)}
        chosen = [labels.get(each, each.removeprefix("/")) for each in chosen]
    else:  # an option may be a pair of what is stored and what is shown
        labels = {_string(option[0]): _string(option[-1]) for option in options if isinstance(option, list)}
        chosen = [labels.get(each, each) for each in chosen]
    path = ".".join(_string(part) for each in reversed(lineage) if (part := _get(each, "/T")))
    name = _string(label) if (label := inherited("/TU")) else path
    return f"{name}: {', '.join(chosen)}" if any(chosen) else ""


def _comment(annotation: Any) -> str:
    text = _get(annotation, "/Contents")
    return _string(text) if text and _get(annotation, "/Subtype") not in ("/Widget", "/Link", "/Popup") else ""


def _string(value: Any) -> str:
    value = value.get_object()
    if hasattr(value, "get_data"):
        within_limit([len(value := value.get_data())])
    return "\n".join((decode(value).text if isinstance(value, bytes) else str(value)).splitlines())


def _xfa_values(reader: Any) -> Iterator[str]:
    """A form made with LiveCycle may have no fields on its pages, and keeps its values as XML."""
    packets = _get(_get(reader.root_object, "/AcroForm"), "/XFA")
    if isinstance(packets, list) and "datasets" in packets:
        xml = packets[packets.index("datasets") + 1].get_object().get_data()
        within_limit([len(xml)])
        for element in parse_xml(xml).iterfind("data//*"):
            if value := (element.text or "").strip():
                yield f"{element.tag}: {value}"
