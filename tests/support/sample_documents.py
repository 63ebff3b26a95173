"""Small PDF and Word files, as bytes."""

import io
import zipfile
import zlib

import pypdf
from pypdf.generic import ArrayObject, DictionaryObject, NameObject, NumberObject, StreamObject, TextStringObject

RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
NAMESPACES = (
    'xmlns="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"'
)


def pdf_object(value):
    """A string that starts with a slash is a name."""
    if isinstance(value, dict):
        return DictionaryObject({NameObject(f"/{key}"): pdf_object(item) for key, item in value.items()})
    if isinstance(value, list):
        return ArrayObject(map(pdf_object, value))
    if isinstance(value, str):
        return NameObject(value) if value.startswith("/") else TextStringObject(value)
    return NumberObject(value) if isinstance(value, int) else value


def pdf(*pages, annotations=(), xfa=None, **encryption):
    """`annotations` go on the last page. `encryption` is for pypdf's `encrypt`."""
    writer, file = pypdf.PdfWriter(), io.BytesIO()

    def stream(text):
        entries = {**pdf_object({"Filter": "/FlateDecode"}), "__streamdata__": zlib.compress(text.encode())}
        return writer._add_object(StreamObject.initialize_from_dictionary(entries))

    fonts = {"F1": {"Type": "/Font", "Subtype": "/Type1", "BaseFont": "/Helvetica"}}
    for text in pages:
        page = writer.add_blank_page(400, 200)
        drawing = stream(f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET")
        page.update(pdf_object({"Resources": {"Font": fonts}, "Contents": drawing}))
    page.update(pdf_object({"Annots": [writer._add_object(pdf_object(each)) for each in annotations]}))
    if xfa:
        writer.root_object.update(pdf_object({"AcroForm": {"Fields": [], "XFA": ["datasets", stream(xfa)]}}))
    if encryption:
        writer.encrypt(**encryption)
    writer.write(file)
    return file.getvalue()


def archive(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return file.getvalue()


def relationships(links):
    entries = [
        f'<Relationship Id="rId{number}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(links)
    ]
    return f"<Relationships>{''.join(entries)}</Relationships>"


def word(body, **parts):
    """`body` and each of `parts`, such as `footnotes`, is the XML inside that part's root."""
    return archive(
        {
            "_rels/.rels": relationships([("officeDocument", "/word/document.xml")]),
            "word/document.xml": f"<document {NAMESPACES}><body>{body}</body></document>",
            "word/_rels/document.xml.rels": relationships((kind, f"{kind}.xml") for kind in parts),
            **{f"word/{kind}.xml": f"<{kind} {NAMESPACES}>{xml}</{kind}>" for kind, xml in parts.items()},
        }
    )
