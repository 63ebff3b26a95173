"""The ZIP archive of XML parts that an office file is."""

import io
import posixpath
import zipfile
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

from convo.documents._refusals import ENCRYPTED, UnreadableError, within_limit
from convo.runtime._limits import MB

_ENCRYPTED_FLAG = 1


def open_archive(data: bytes) -> zipfile.ZipFile:
    """An archive that is known to unpack within `limits.document_bytes`, whichever library goes on to read it."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = archive.infolist()
    within_limit(member.file_size for member in members)
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise UnreadableError(ENCRYPTED)
    # zipfile unpacks other methods with no bound on a single step.
    is_usual = all(member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members)
    if not is_usual or not all(_ends_as_stated(archive, member) for member in members):
        raise UnreadableError("it is damaged, or is not packed as Office packs a file")
    return archive


def _ends_as_stated(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    """An archive may understate its sizes. This reads in small pieces, and stops at the size that is stated."""
    stated, member.file_size = member.file_size, member.file_size + 1  # so that a byte too many would show
    with archive.open(member) as file:
        found = sum(map(len, iter(lambda: file.read(MB), b"")))
    member.file_size = stated
    return found == stated


class Link(NamedTuple):
    id: str
    kind: str  # the last word of the relationship's type, such as "footnotes"
    part: str


class Package:
    def __init__(self, data: bytes) -> None:
        self._archive = open_archive(data)
        self._members = {unquote(name).lower(): name for name in self._archive.namelist()}
        self._bytes_read = 0

    def read(self, part: str) -> bytes:
        data = self._archive.read(self._members.get(part.lower(), part))
        self._bytes_read += len(data)  # one part can be linked to any number of times
        within_limit([self._bytes_read])
        return data

    def parse(self, part: str) -> Element:
        return parse_xml(self.read(part))

    def links(self, part: str = "") -> list[Link]:
        """The parts that `part`, or else the package itself, refers to."""
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        links = []
        for each in self.parse(listing) if listing.lower() in self._members else ():
            target = posixpath.normpath(posixpath.join(folder, unquote(each.get("Target", "")))).lstrip("/")
            if each.get("TargetMode") != "External" and target.lower() in self._members:
                links.append(Link(each.get("Id", ""), each.get("Type", "").rpartition("/")[2], target))
        return links


def parse_xml(data: bytes) -> Element:
    """A tree whose names have no namespaces, since Office's strict and transitional formats differ only in those."""
    parser = XMLParser(target=_LocalNames())
    parser.feed(data)
    root: Element = parser.close()
    return root


class _LocalNames(TreeBuilder):
    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        local = {_attribute_name(name): value for name, value in attributes.items()}
        return super().start(tag.rpartition("}")[2], local)

    def doctype(self, *_: object) -> None:
        raise UnreadableError("it declares XML entities, which can expand without limit")


def _attribute_name(name: str) -> str:
    """A slide has both an `id` and an `r:id`."""
    namespace, _, local = name.rpartition("}")
    return f"r:{local}" if namespace.endswith("/relationships") else local
