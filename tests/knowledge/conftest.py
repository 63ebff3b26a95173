import io
import zlib
from importlib.util import find_spec
from pathlib import Path

import pytest

from needs import needs


@pytest.fixture
def write():
    """`write({"docs/a.txt": "text"})` makes files in the working folder."""

    def make(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    return make


@pytest.fixture
def pdf():
    """`pdf("page one", "page two")` gives the bytes of a PDF."""
    needs("pypdf", None if find_spec("pypdf") else "it is not installed")
    import pypdf
    from pypdf.generic import DictionaryObject, NameObject, StreamObject

    def dictionary(**entries):
        named = {key: NameObject(value) if isinstance(value, str) else value for key, value in entries.items()}
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in named.items()})

    def make(*pages):
        writer, file = pypdf.PdfWriter(), io.BytesIO()
        font = dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        for text in pages:
            drawing = zlib.compress(f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET".encode())
            stream = StreamObject.initialize_from_dictionary(
                {**dictionary(Filter="/FlateDecode"), "__streamdata__": drawing}
            )
            page = writer.add_blank_page(400, 200)
            page.update(dictionary(Resources=dictionary(Font=dictionary(F1=font)), Contents=writer._add_object(stream)))
        writer.write(file)
        return file.getvalue()

    return make
