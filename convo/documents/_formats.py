"""PDF, Word and PowerPoint files, known by their first bytes whatever they are called."""

from convo.documents._plain import PDF_SIGNATURE
from convo.documents._refusals import ENCRYPTED, UnreadableError, reporting_damage

# The text of each page or slide, with its number if the format has pages.
Pages = list[tuple[int | None, str]]

DOCUMENT_KINDS = ("pdf", "docx", "docm", "dotx", "pptx", "pptm", "ppsx")

_ZIP = b"PK\x03\x04"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # Office's old format, and its wrapping for an encrypted file of the new one
_PDF_HEADER_BYTES = 1024  # viewers accept a PDF with other bytes before its signature


def is_document(data: bytes) -> bool:
    """Whether `data` is for `document_pages` to read, or to refuse with a cause."""
    return data.startswith((PDF_SIGNATURE, _ZIP, _COMPOUND_FILE))


def is_office_file(data: bytes) -> bool:
    return data.startswith((_ZIP, _COMPOUND_FILE))


def is_encrypted_office_file(data: bytes) -> bool:
    return data.startswith(_COMPOUND_FILE) and "EncryptedPackage".encode("utf-16-le") in data


def document_pages(data: bytes) -> Pages:
    """Raises `UnreadableError`, `LimitError` or `MissingExtraError`, none of which names the file."""
    if is_encrypted_office_file(data):
        raise UnreadableError(ENCRYPTED)
    if data.startswith(_COMPOUND_FILE):
        raise UnreadableError("it is in Office's old format. Save it in the current one")
    with reporting_damage():
        if data.startswith(_ZIP):
            from convo.documents._office import office_pages

            return office_pages(data)
        if PDF_SIGNATURE in data[:_PDF_HEADER_BYTES]:
            from convo.documents._pdf import pdf_pages

            return pdf_pages(data)
    raise UnreadableError("it is not a PDF, Word or PowerPoint file inside" if data else "it is empty")


def document_text(data: bytes) -> str:
    """All pages as one text, each under its number."""
    return "\n\n".join(f"[Page {number}]\n{text}" if number else text for number, text in document_pages(data))
