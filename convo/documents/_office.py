"""Word documents and PowerPoint slides: which of their parts hold text, and in what order."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from convo.documents._office_text import text_in
from convo.documents._package import Package
from convo.documents._refusals import UnreadableError

# Layouts and masters are not here, since their text is only the prompts in empty placeholders.
_LINKED_TEXT = ("chart", "diagramData", "footnotes", "endnotes", "notesSlide", "comments", "header", "footer")


def office_pages(data: bytes) -> list[tuple[int | None, str]]:
    """Each slide with its number, or the whole of a Word document, which stores no page breaks."""
    package = Package(data)
    for link in package.links():
        if link.kind == "officeDocument":
            root = package.parse(link.part)
            if root.tag == "document":
                return [(None, _whole_text(package, link.part, root))]
            if root.tag == "presentation":
                return list(enumerate(_slides(package, link.part, root), 1))
            if root.tag == "workbook":
                raise UnreadableError("it is an Excel workbook, not a text document")
    raise UnreadableError("it is a ZIP archive, but not a Word or PowerPoint file")


def _slides(package: Package, part: str, presentation: Element) -> Iterator[str]:
    parts = {link.id: link.part for link in package.links(part)}
    for entry in presentation.iterfind("sldIdLst/sldId"):
        slide = parts[entry.attrib["r:id"]]
        yield _whole_text(package, slide, package.parse(slide))


def _whole_text(package: Package, part: str, root: Element) -> str:
    links = package.links(part)
    texts = [text_in(root)]
    for link in links:
        # Report generators embed HTML, which Word converts only when it next saves the file.
        if link.kind == "aFChunk" and link.part.lower().endswith((".htm", ".html", ".xhtml")):
            from convo.documents._html import decode_html, html_text

            texts.append(html_text(decode_html(package.read(link.part))))
    for kind in _LINKED_TEXT:
        texts += [text_in(package.parse(link.part)) for link in links if link.kind == kind]
    return "\n\n".join(dict.fromkeys(filter(None, texts)))  # each section may repeat the same header
