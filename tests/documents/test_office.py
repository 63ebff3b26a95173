import io
import struct
import tracemalloc
import zipfile

import docx
import pptx
import pytest
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

import convo
from convo.documents._formats import document_pages, document_text
from sample_documents import archive, pdf, relationships, word

BOX = (0, 0, 1000, 1000)


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def run(text):
    return f"<r><t>{text}</t></r>"


def paragraph(text):
    return f"<p>{run(text)}</p>"


def math(**children):
    """Each keyword is an element of an equation. Its value is XML, or the text of one run."""
    inside = {tag: each if each.startswith("<") else f"<m:r><m:t>{each}</m:t></m:r>" for tag, each in children.items()}
    return "".join(f"<m:{tag}>{xml}</m:{tag}>" for tag, xml in inside.items())


def test_a_word_document_has_its_headings_tables_comments_and_margins():
    document = docx.Document()
    document.add_heading("Prices", 2)
    line = document.add_paragraph("Bolts\tand nuts")
    line.paragraph_format.tab_stops.add_tab_stop(1000)
    document.add_comment(line.runs, "Too low?", author="Ada")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text = "螺栓"
    cells[1].add_table(1, 1).cell(0, 0).text = "3"
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.sections[0].footer.paragraphs[0].text = "Acme"
    assert document_text(saved(document)).split("\n\n") == [
        *("## Prices", "Bolts\tand nuts", "螺栓 | 3"),
        *("Comment by Ada: Too low?", "Draft", "Acme"),
    ]


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        (f"<ins>{run('new')}</ins><del><r><delText>old</delText></r></del>", "new"),
        (f"<moveFrom>{run('moved')}</moveFrom><moveTo>{run('moved')}</moveTo>", "moved"),
        (f"<sdt><sdtContent><hyperlink>{run('inside')}</hyperlink></sdtContent></sdt>", "inside"),
        (f"<r><instrText>REF total</instrText></r>{run('12')}<r><noBreakHyphen/></r>{run('B')}", "12-B"),
        ("<r><ffData><checkBox><checked/></checkBox><checkBox><default val='0'/></checkBox></ffData></r>", "☒☐"),
        ("<ddList><result val='1'/><listEntry val='tea'/><listEntry val='coffee'/></ddList>", "coffee"),
        (f"{run('10')}<r><rPr><vertAlign val='superscript'/></rPr><t>6</t></r>", "10^6"),
        (f"{run('10')}<r><rPr baseline='30000'/><t>-6</t></r><r><rPr baseline='0'/><t> g</t></r>", "10^-6 g"),
        (run("10") + "<r><rPr><vertAlign val='superscript'/></rPr><t>1</t></r>" * 2, "10^11"),
        ("<r><rPr><strike/></rPr><t>5</t></r>" * 2 + "<r><rPr><strike val='0'/></rPr><t>40</t></r>", "~~55~~40"),
        ("<r><drawing><docPr descr='A map'/></drawing></r>", "[A map]"),
        (
            f"{run('Body')}<mc:AlternateContent><mc:Choice><txbxContent>{paragraph('Box')}</txbxContent></mc:Choice>"
            f"<mc:Fallback><txbxContent>{paragraph('Box')}</txbxContent></mc:Fallback></mc:AlternateContent>",
            "Body\n\nBox",
        ),
    ],
)
def test_text_is_kept_once_wherever_it_is_in_a_paragraph(xml, text):
    assert document_text(word(f"<p>{xml}</p>")) == text


def test_notes_are_tied_to_their_marks():
    document = word(
        f'<p>{run("Tea")}<r><footnoteReference id="2"/><endnoteReference id="2"/></r></p>',
        footnotes=f'<footnote id="0"><separator/></footnote><footnote id="2">{paragraph("Green")}</footnote>',
        endnotes=f'<endnote id="2">{paragraph("Black")}</endnote>',
    )
    assert document_text(document) == "Tea[^2][^end2]\n\n[^2]: Green\n\n[^end2]: Black"


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        (math(e="E=3v"), "E=3v"),
        (math(f=math(num="a+1", den="2b")), "((a+1)/(2b))"),
        (math(f=math(fPr='<m:type m:val="noBar"/>', num="n", den="k")), "(n; k)"),
        (math(sSup=math(e="10", sup="3")), "10^3"),
        (math(rad=math(deg="", e=math(sSub=math(e="x", sub="i")))), "√(x_i)"),
        (math(nary=math(naryPr='<m:chr m:val="∑"/>', sub="i=1", sup="n", e="i")), "∑_(i=1)^n i"),
        (math(d=math(e=math(m=math(mr=math(e="1") + math(e="2")) + math(mr=math(e="3"))))), "(1, 2; 3)"),
    ],
)
def test_an_equation_keeps_its_meaning(xml, text):
    assert document_text(word(f"<p>{run('So ')}{math(oMath=xml)}</p>")) == f"So {text}"


def test_slides_come_in_their_order_with_all_that_is_on_them():
    deck = pptx.Presentation()
    last, first = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    order = deck.element.sldIdLst
    order.append(order[0])
    first.shapes.title.text = "Plan\vfor May"
    first.shapes.add_group_shape().shapes.add_group_shape().shapes.add_textbox(*BOX).text = "Grouped"
    first.notes_slide.notes_text_frame.text = "Speak slowly"
    table = last.shapes.add_table(1, 2, *BOX).table
    table.cell(0, 0).text, table.cell(0, 1).text = "North", "12"
    sales = CategoryChartData()
    sales.categories = ["April", "May"]
    sales.add_series("Sales", [3, 4.5])
    last.shapes.add_chart(XL_CHART_TYPE.LINE, *BOX, sales)
    assert document_pages(saved(deck)) == [
        (1, "Plan\nfor May\n\nGrouped\n\nSpeak slowly"),
        (2, "North | 12\n\nSales | April: 3 | May: 4.5"),
    ]


def main_part(content, **more):
    return archive({"_rels/.rels": relationships([("officeDocument", "main.xml")]), "main.xml": content, **more})


def test_html_that_is_embedded_in_a_document_is_kept():
    parts = {"_rels/main.xml.rels": relationships([("aFChunk", "chunk.html")]), "chunk.html": "<p>Generated"}
    assert document_text(main_part(f"<document>{paragraph('Report')}</document>", **parts)) == "Report\n\nGenerated"


BAD_FILES = {
    "it is empty": b"",
    "not a PDF, Word or PowerPoint file": b"Just text",
    "it is encrypted": b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"),
    "old format": b"\xd0\xcf\x11\xe0" + bytes(500),
    "a ZIP archive, but not": archive({"a.txt": "text"}),
    "not packed as Office": archive({"a.txt": "text"}, zipfile.ZIP_BZIP2),
    "damaged .*zip": word(paragraph("Cut short"))[:300],
    "damaged .*no element found": main_part("<document><p>"),
    "damaged .*recursion": main_part("<document>" + "<sdt>" * 5000 + "</sdt>" * 5000 + "</document>"),
    "damaged": pdf("Cut short")[:300],
    "XML entities": main_part('<!DOCTYPE document [<!ENTITY a "b">]><document>&a;</document>'),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_gets_one_line_with_the_cause(cause):
    with pytest.raises(convo.ConvoError, match=cause) as raised:
        document_pages(BAD_FILES[cause])
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("honest", [True, False])
def test_a_zip_bomb_is_never_unpacked(monkeypatch, honest):
    monkeypatch.setattr(convo.limits, "document_bytes", 1_000_000)
    bomb = main_part(b" " * (size := 30_000_000))
    bomb = bomb if honest else bomb.replace(struct.pack("<I", size), struct.pack("<I", 10))
    tracemalloc.start()
    try:
        with pytest.raises(convo.ConvoError, match="document_bytes" if honest else "damaged"):
            document_pages(bomb)
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()


def test_a_part_counts_each_time_that_it_is_linked_to(monkeypatch):
    monkeypatch.setattr(convo.limits, "document_bytes", 100_000)
    parts = {"_rels/main.xml.rels": relationships([("header", "h.xml")] * 5), "h.xml": paragraph("a" * 30_000)}
    with pytest.raises(convo.LimitError):
        document_pages(main_part("<document/>", **parts))
