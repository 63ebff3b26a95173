"""A table gives the same cells however it was saved, and whatever is left out, changed or in doubt is said."""

import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_workbooks import workbook

from convo.documents._clean_table import clean_table
from convo.documents._refusals import UnreadableError
from convo.documents._table_text import csv_text, workbook_text
from convo.documents._tables import find_table, read_sheets
from convo.documents._workbooks import TooManyCellsError

FIXTURES = Path(__file__).with_name("fixtures")
HEADER = "day,shop,amount\n"
BODY = "2026-01-05,Café,1250.50\n2026-01-16,Mill,-3.25\n2026-02-03,Café,40.00\n"
PLAIN = HEADER + BODY
EUROPEAN = "day;shop;amount\n05.01.2026;Café;1.250,50\n16.01.2026;Mill;-3,25\n03.02.2026;Café;40,00\n"


def cleaned(content):
    [sheet] = read_sheets(content if isinstance(content, bytes) else content.encode(), 10**6)
    return clean_table(find_table(sheet))


def text_of(content):
    return cleaned(content).as_csv().decode().replace("\r\n", "\n")


def column(*cells, delimiter=";"):
    table = cleaned(f"key{delimiter}value\n" + "".join(f'k{delimiter}"{cell}"\n' for cell in cells))
    return [row[1] for row in table.rows], " ".join([*table.ambiguous.values(), *table.notes])


@pytest.mark.parametrize(
    "content",
    [
        EUROPEAN.encode("cp1252"),
        ("sep=;\r\n" + EUROPEAN).encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("é", "e\N{COMBINING ACUTE ACCENT}", 1).replace("Mill", "Mill\0"),
        ",,,,\n" + "".join(f",{line},\n\n" for line in PLAIN.splitlines()),
        "Sales, first quarter\nMade on 5 March, 2026\nBy Kim, for Lee\n" + EUROPEAN,
        "Account;12345;\nBalance;1.287,25;\nOwner;Kim;\nBank;Mine;\n;;\n" + EUROPEAN,
        "Where,,What\n" + PLAIN,
        HEADER + ",,(EUR)\n" + BODY,
        f"```csv\n{PLAIN}```\n",
        PLAIN + "Total,,1287.25\nAverage,,429.08\nVAT,,244.58\n",
        PLAIN + ",,1287.25\n",
        PLAIN + "\n,,1287.25\n",
        PLAIN + "Kokku,,1287.25\n",
        EUROPEAN + ";Gesamtsumme Q1;1.287,25 €\n",
        HEADER + "Total,,1287.25\n" + BODY,
        PLAIN.replace("2026-02", "January total,,1247.25\n2026-02") + "February total,,40\nGrand Total,,1287.25\n",
        PLAIN + "Prices include tax,,\n",
        PLAIN + "Exported:,2026-03-01,\n",
        PLAIN.replace("Café,40", "CAFÉ,40"),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(content):
    assert text_of(content) == PLAIN


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "vendor,amount\nShell,50\nTotal,40\nBP,30\n",
        "product,amount\nSoap,5\nTotal Care,5\nComb,2\n",
        "name,score\nA,1\nB,2\nC,3\n",
        "item,amount\ntea,pending\nmilk,2\nrice,3\n",
        "item,amount,note\ntea,1,\nmilk,2,\nrice,,\n",
        "name,city\nKim,Oslo\n\nLee,Rome\n",
        "name,tags\nKim,a;b\nLee,c;d\n",
        "part,version,code\nA,1.2.10,00501\nB,1.3.11,00210\n",
        "id,unit\naB3,mW\nAb3,MW\n",
        "region,2025,2026\nNorth,1,2\nSouth,3,4\n",
        "region,2026-01-01,2026-02-01\nNorth,1,2\nSouth,3,4\n",
        "size\n1e-300\n+4\n",
    ],
)
def test_a_clean_table_is_not_changed(content):
    assert cleaned(content).is_same_as(content.encode())


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Betrag\n1,5\n2,25\n", "Betrag\n1.5\n2.25\n"),
        ("Owner;Kim\nBalance;7\n\nitem;amount\ntea;3\nmilk;4\n", "item,amount\ntea,3\nmilk,4\n"),
        ("item,,amount\ntea,x,3\nmilk,y,4\n", "item,column 2,amount\ntea,x,3\nmilk,y,4\n"),
        ("n,n\n1,2\n", "n,n 2\n1,2\n"),
        ("shop,Q1,,Q2,\n,in,out,in,out\nA,1,2,3,4\n", "shop,Q1 in,Q1 out,Q2 in,Q2 out\nA,1,2,3,4\n"),
        ('"net\nweight",ok\n1,TRUE\n', "net weight,ok\n1,true\n"),
        ("tea,1\nmilk,2\n", "column 1,column 2\ntea,1\nmilk,2\n"),
        ("2026-01-05,tea\n2026-01-06,milk\n", "column 1,column 2\n2026-01-05,tea\n2026-01-06,milk\n"),
    ],
)
def test_every_column_gets_a_name_of_its_own(content, expected):
    assert text_of(content) == expected


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("Report\n" + PLAIN, 'Left out line 1, above the header: "Report"'),
        (PLAIN + "Total,,9\n", 'Left out line 5, a total: "Total | 9"'),
        ("vendor,amount\nShell,50\nTotal,40\nBP,30\n", "Kept line 3, which may be a total"),
        ("shop,amount\nA,10\nB,20\nC,5\nAll shops,35\n", "Kept line 5, which may be a total"),
        ("tea,1\nmilk,2\n", "may be a header"),
    ],
)
def test_each_choice_of_rows_is_said(content, said):
    assert said in " ".join(cleaned(content).notes)


@pytest.mark.parametrize(
    ("cells", "expected", "said"),
    [
        (["1.250", "2.500,50", "12,-"], ["1250", "2500.50", "12.00"], '"1.250" became "1250"'),
        (["($1,200.50)", "$ 7"], ["-1200.50", "7"], "in $"),
        (["1.250 €", "7 €"], ["1250", "7"], 'ambiguous numbers: line 2 has "1.250 €", which is 1.25 or 1250'),
        (["1,5 kg", "2 kg"], ["1.5", "2"], "in kg"),
        (["1", "n/a", "3", "about 4"], ["1", "", "3", "about 4"], 'line 5 has "about 4"'),
        (["13/01/2026", "02/03/2026 9:30"], ["2026-01-13", "2026-03-02 9:30"], "ISO dates"),
        (["1/13/26", "2/3/26"], ["2026-01-13", "2026-02-03"], '"1/13/26" became "2026-01-13"'),
        (["5. März 2026", "Jan 2nd, 2026", "2026年4月1日"], ["2026-03-05", "2026-01-02", "2026-04-01"], "ISO dates"),
        (["north", "North.", "North"], ["North"] * 3, '"north" became "North"'),
    ],
)
def test_values_are_rewritten_and_that_is_said(cells, expected, said):
    found, notes = column(*cells)
    assert found == expected and said in notes


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["1,250", "7"], "1250 or 1.25. It is left as written"),
        (["01/02/2026", "03/04/2026"], 'line 2 has "01/02/2026", which is 2026-02-01 or 2026-01-02'),
        (["13/01/2026", "01/13/2026", "01/02/2026"], "ambiguous dates"),
        (["$5", "€5"], "different units"),
        (["5m", "300"], "and plain numbers"),
    ],
)
def test_values_in_doubt_are_left_alone_and_that_is_said(cells, said):
    found, notes = column(*cells)
    assert found == cells and said in notes


def test_the_rest_of_the_file_suggests_a_decimal_mark_and_the_doubt_is_still_said():
    found, notes = column("1,250", "7", delimiter=",")
    assert found == ["1250", "7"] and 'decimal mark was taken to be "."' in notes
    table = cleaned("units;price\n1.250;0,5\n")
    assert table.rows == [["1250", "0.5"]] and list(table.ambiguous) == ["units"]


def test_day_numbers_are_pointed_out():
    assert "46027 is 2026-01-05" in cleaned("Due date,amount\n46027,46027\n").ambiguous["Due date"]


def test_a_workbook_keeps_its_numbers_exact_and_its_dates_and_merged_labels():
    day = datetime.date(2026, 2, 1)
    rows = [
        [],
        ["", "Report"],
        ["", "shop", "day", "rate", "paid"],
        ["", "A", day, 1.234, True],
        ["", "", day, 0, False],
    ]
    table = cleaned(workbook({"Till": [*rows, ["", "B", day, 0.1 + 0.2, True]]}, merged=["B4:B5"]))
    assert [",".join(row) for row in table.rows] == [
        "A,2026-02-01,1.234,true",
        "A,2026-02-01,0,false",
        "B,2026-02-01,0.3,true",
    ]
    assert not table.ambiguous and table.notes == ['Left out row 2, above the header: "Report".']


@pytest.mark.parametrize("name", ["till.xls", "till.ods"])
def test_other_formats_of_workbook(name):
    assert text_of((FIXTURES / name).read_bytes()) == "item,amount\ntea,1.234\ncafé,40\n"


@pytest.mark.parametrize("corner", ["XFD1048576", "ZZ100000", "C1048576"])
def test_one_cell_in_a_far_corner_does_not_end_the_program(corner):
    with pytest.raises(TooManyCellsError):
        cleaned(workbook({"Till": {"A1": "item", corner: "stray"}}))


def test_text_for_retrieval_loses_no_cell():
    rows = [["Prices"], ["part", "price"], ["bolt", 1.5], ["nut", 2], ["Total", 3.5]]
    assert workbook_text(workbook({"Parts": rows, "Empty": [], "Notes": [["Ask Kim"]]})).splitlines() == [
        *("Sheet: Parts", "Prices", "part | price", "part: bolt | price: 1.5", "part: nut | price: 2"),
        *("part: Total | price: 3.5", "", "Sheet: Notes", "Ask Kim"),
    ]
    assert csv_text("a,b\n1,2\n3,4\n5,6,extra\n").endswith("a: 5 | b: 6 | extra")
    assert "never closed" in csv_text('a,b\n1,"never closed\n')


CELLS = ["", "", "a", "b", "Total", "Note:", "kg", "0", "1", "2", "1,5", "1.250", "$3", "2026", "01/02/2026", "-", '"']


@settings(deadline=None, max_examples=500)
@given(st.lists(st.lists(st.sampled_from(CELLS), max_size=4), max_size=7), st.sampled_from(",;"))
def test_any_rows_give_an_even_table_or_a_refusal(rows, delimiter):
    try:
        table = cleaned("\n".join(map(delimiter.join, rows)))
    except UnreadableError as error:
        assert "line " in str(error) or "empty" in str(error)
    else:
        assert {len(row) for row in table.rows} <= {len(set(table.names))} and all(table.names)
