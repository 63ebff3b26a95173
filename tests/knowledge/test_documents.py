import io
import struct
import tracemalloc
import zipfile
from importlib.util import find_spec

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convo
from convo.knowledge._chunks import split
from convo.knowledge._documents import read
from convo.models._tokens import count_text
from needs import needs

CHINESE = "缓存机制\n\n为了降低成本，相同的请求会直接从缓存中返回结果，而不会再次调用模型。\n"


def text_of(content, kind):
    return "\n".join(text for _, text in read(content.encode() if isinstance(content, str) else content, kind))


@pytest.fixture
def docx():
    needs("python-docx", None if find_spec("docx") else "it is not installed")
    import docx

    return docx


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030"])
def test_encodings(encoding):
    assert text_of(CHINESE.replace("\n", "\r\n").encode(encoding), "txt") == CHINESE


@pytest.mark.parametrize(("text", "encoding"), [("我家的猫很可爱。", "gb18030"), ("Crème brûlée costs €4.", "cp1252")])
def test_one_sentence_is_enough_to_tell_the_encoding(text, encoding):
    assert text_of(text.encode(encoding), "txt") == text


@pytest.mark.parametrize("text", ["Vië Sôrî-Beçlânü", "Taru 👩\u200d🎨 ✅", "Foë Nânä-Guçlôgâ", "26 ℃, 93 µm, № 51"])
@pytest.mark.parametrize("around", ["{}", "region,product\nNorth,{}\nSouth,Bolt", "<title>Returns {}</title> café €5"])
def test_utf_8_is_never_taken_for_another_encoding(text, around):
    assert text_of(around.format(text), "txt") == around.format(text)


@pytest.mark.parametrize("text", ["Plain words here.", "Привет, как дела у тебя сегодня?"])
def test_utf_16_without_a_mark_is_not_taken_for_utf_8(text):
    assert text_of(text.encode("utf-16-le"), "txt") == text


def test_html_keeps_what_a_reader_sees():
    page = """<title>Hours</title><style>p {color: red}</style><script>let secret = "<p>"</script>
    <h2>Open&nbsp;days</h2><p>Tea &amp;
       <b>ca</b>ke<br>daily<table><tr><td>Mon<td>9</table><pre>if x:\n    go()</pre>"""
    assert (
        text_of(page, "html").strip() == "Hours\n\n## Open days\n\nTea & cake\ndaily\n\n | Mon | 9\n\nif x:\n    go()"
    )


@pytest.mark.parametrize(
    "table",
    [
        'part,price,note\nbolt,"1,5",\nnut,2,"in\nstock"\n',
        "part;price;note\nbolt;1,5;\n\n;;\nnut;2;in stock",
        "sep=;\npart;price;note\nbolt;1,5;\nnut;2;in stock",
        "Price list\t\t\n\npart\tprice\tnote\nbolt\t1,5\t\nnut\t2\tin stock",
        'Prices, in euros\npart,price,note\nbolt,"1,5",\nnut,2,in stock',
    ],
)
def test_each_row_of_a_table_names_its_columns(table):
    assert text_of(table, "csv").splitlines()[-2:] == [
        "part: bolt | price: 1,5",
        "part: nut | price: 2 | note: in stock",
    ]


def test_a_notebook_gives_its_cells_and_not_their_output():
    notebook = '{"cells": [{"source": ["x = ", "1"], "outputs": ["noise"]}, {"source": "Done."}]}'
    assert text_of(notebook, "ipynb") == "x = 1\n\nDone."


def test_pdf_has_pages(pdf):
    assert read(pdf("First.", "Second."), "pdf") == [(1, "First."), (2, "Second.")]
    with pytest.raises(ValueError, match="OCR"):
        read(pdf(""), "pdf")


def test_docx_has_paragraphs_tables_and_tracked_insertions(docx):
    document, file = docx.Document(), io.BytesIO()
    paragraph = document.add_paragraph("Prices ")
    inserted = f"<w:ins {docx.oxml.ns.nsdecls('w')}><w:r><w:t>in euros</w:t></w:r></w:ins>"
    paragraph._p.append(docx.oxml.parse_xml(inserted))
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "螺栓", "3"
    document.add_paragraph("End")
    document.save(file)
    assert text_of(file.getvalue(), "docx") == "Prices in euros\n\n螺栓 | 3\n\nEnd"


def test_the_limit_counts_a_pdf_unpacked(pdf, monkeypatch):
    monkeypatch.setattr(convo.limits, "document_bytes", 100_000)
    packed = pdf(*["a" * 60_000] * 2)
    assert len(packed) < 5_000
    with pytest.raises(convo.LimitError, match="document_bytes"):
        read(packed, "pdf")


@pytest.mark.parametrize("honest", [True, False])
def test_a_zip_bomb_is_never_unpacked(docx, monkeypatch, honest):
    monkeypatch.setattr(convo.limits, "document_bytes", 1_000_000)
    file, size = io.BytesIO(), 30_000_000
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", b" " * size)
    bomb = file.getvalue() if honest else file.getvalue().replace(struct.pack("<I", size), struct.pack("<I", 10))
    tracemalloc.start()
    try:
        with pytest.raises(convo.LimitError if honest else zipfile.BadZipFile):
            read(bomb, "docx")
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from(["word", " ", "\n", "\n\n", ". ", "缓存", "。", "\n# ", "x" * 90])), st.integers(3, 30))
def test_passages_fit_and_lose_nothing(parts, most):
    text = "".join(parts)
    passages = split(text, most, len)
    assert all(0 < len(passage) <= most for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_a_section_that_fits_stays_whole():
    first, second = "# Tea\n\nGreen or black.", "# Cake\n\nPlum.\n\nLemon, with icing."
    assert split(f"{first}\n\n{second}", 16, count_text) == [first, second]
