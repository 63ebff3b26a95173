"""Small XLSX files, built from rows of Python values."""

import datetime
import io
import zipfile
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
STYLES = f'<styleSheet {MAIN}><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs></styleSheet>'


class Formula(NamedTuple):
    text: str
    result: object = ""  # as it was saved


def workbook(sheets, *, hidden=(), merged=()):
    """Each sheet is a list of rows, or a dict from a cell's address to its value. `merged` holds ranges like A2:A3."""
    listed = "".join(
        f'<sheet name={quoteattr(name)} sheetId="{n}" r:id="s{n}" state="{"hidden" if name in hidden else "visible"}"/>'
        for n, name in enumerate(sheets, 1)
    )
    links = {f"s{n}": ("worksheet", f"worksheets/sheet{n}.xml") for n in range(1, len(sheets) + 1)}
    parts = {
        "_rels/.rels": _relationships({"book": ("officeDocument", "xl/workbook.xml")}),
        "xl/workbook.xml": f'<workbook {MAIN} xmlns:r="{OFFICE}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": _relationships(links),
        "xl/styles.xml": STYLES,
    } | {f"xl/worksheets/sheet{n}.xml": _sheet(cells, merged) for n, cells in enumerate(sheets.values(), 1)}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return data.getvalue()


def _relationships(links):
    each = (f'<Relationship Id="{id_}" Type="{OFFICE}/{kind}" Target="{to}"/>' for id_, (kind, to) in links.items())
    return f"<Relationships>{''.join(each)}</Relationships>"


def _sheet(cells, merged):
    if not isinstance(cells, dict):
        cells = {f"{chr(65 + x)}{y}": value for y, row in enumerate(cells, 1) for x, value in enumerate(row)}
    written = "".join(_cell(address, value) for address, value in cells.items() if value != "")
    ranges = "".join(f'<mergeCell ref="{each}"/>' for each in merged)
    return f"<worksheet {MAIN}><sheetData><row>{written}</row></sheetData><mergeCells>{ranges}</mergeCells></worksheet>"


def _cell(address, value):
    if isinstance(value, Formula):
        return f'<c r="{address}"><f>{escape(value.text)}</f><v>{value.result}</v></c>'
    if isinstance(value, str):
        return f'<c r="{address}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    if isinstance(value, datetime.date):
        return f'<c r="{address}" s="1"><v>{(value - datetime.date(1899, 12, 30)).days}</v></c>'
    kind = ' t="b"' if isinstance(value, bool) else ""
    return f'<c r="{address}"{kind}><v>{value + 0}</v></c>'
