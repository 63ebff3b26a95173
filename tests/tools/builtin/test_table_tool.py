import random
import re
import statistics
from pathlib import Path

import pytest

import convo
from convo.tools.builtin import table_tool
from sample_workbooks import workbook

PLAIN = "item,amount\ntea,1200.5\ncafé,-3\ntea,40\n"
COLUMNS = [
    '"item": text; 2 distinct; most common "tea" (2), "café" (1); missing 0',
    '"amount": numbers; min -3, median 40, max 1200.5, sum 1237.5, mean 412.5, std 682.76661459096; missing 0',
]


def describe(content, **options):
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return table_tool(".")("table.csv", **options)


def column(*cells, **options):
    return describe("key;value\n" + "".join(f"k;{cell}\n" for cell in cells), **options).splitlines()[-1]


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        (PLAIN, []),
        (PLAIN.replace("\n", "\r\n").encode("utf-8-sig"), []),
        (PLAIN.replace("\n", "\r"), []),
        (PLAIN.encode("cp1252"), []),
        (PLAIN.replace(",", "\t").encode("utf-16"), []),
        ("item;amount\ntea;1.200,5\ncafé;-3\ntea;40", []),
        ("sep=|\n" + PLAIN.replace(",", "|"), []),
        ('item, amount,,\n\ntea, "1,200.50",,\n,,,\ncafé ,(3),,\ntea,40,,\n', []),
        ("Sales report,\n\n" + PLAIN + "Total,1237.5\n\nSource: the till,\n", [1, 7, 9]),
        (PLAIN + "item,amount\n", [5]),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content, left_out):
    opening, *notes, item, amount = describe(content).splitlines()
    assert [opening, item, amount] == ["Rows: 3. Columns: 2.", *COLUMNS]
    assert [int(re.match(r"Left out line (\d+)", note)[1]) for note in notes] == left_out


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "5"], 'ambiguous numbers, so no statistics: line 2 has "1,234", which is 1234 or 1.234'),
        (["5", "1.234"], 'line 3 has "1.234", which is 1.234 or 1234'),
        (["1.5", "2,5", "1,234"], "ambiguous numbers"),
        (["1,234", "0.5"], "sum 1234.5,"),
        (["1,234", "0,5"], "sum 1.734,"),
        (["1.234.567", "1.000"], "sum 1235567,"),
        (["1\u202f234,5 €", "\u22124 €"], "numbers in €; min -4, median 615.25"),
        (["12,34,567", "1'000", "1e3", "5-"], "sum 1236562,"),
        (["($5)", "-$1.50", "$ 7"], "sum 0.5,"),
        (["0.1", "0.2"], "sum 0.3,"),
        (["9007199254740993", "0"], "max 9007199254740993,"),
        (["$5", "€5"], "different units"),
        (["5%", "0.05"], "percentages and plain numbers"),
        (["1", "N/A", "", "3"], "mean 2, std 1.4142135623731; missing 2"),
        (["1", "10²", "3"], 'left out 1 that are not numbers (line 3 has "10²")'),
        (["01234", "00501"], "text; 2 distinct"),
        (["NA", "DE"], '"NA" (1), "DE" (1); missing 0'),
        (["North", "north"], 'spellings vary, and count apart, as in "North" and "north"'),
        (["01/02/2024", "03/02/2024"], "ambiguous dates, so no range"),
        (["01/02/2024", "13/02/2024"], "from 2024-02-01 to 2024-02-13"),
        (["2024-03-01T10:00:00", "2023-12-31 09:00"], "from 2023-12-31 to 2024-03-01"),
    ],
)
def test_what_a_column_holds(cells, expected):
    assert expected in column(*cells)


def test_statistics_agree_with_the_standard_library():
    chance = random.Random(1)
    for size in (2, 3, 10, 101):
        values = [chance.randint(-5, 20) / 4 for _ in range(size)]
        found = dict(re.findall(r"(median|mean|std) ([-\d.]+)", column(*values)))
        expected = [statistics.median(values), statistics.mean(values), statistics.stdev(values)]
        assert list(map(float, found.values())) == pytest.approx(expected)


def test_options_settle_what_the_file_leaves_open():
    assert "sum 1239," in column("1,234", "5", decimal=".")
    assert "sum 6.234," in column("1,234", "5", decimal=",")
    assert describe(PLAIN.encode("cp1252"), encoding="cp1252").splitlines()[1:] == COLUMNS
    assert '"column 2": numbers; min 1' in describe("tea,1\ncafé,2\n", header_line=0)
    assert '"10": numbers; min 1' in describe("size:10\na:1\n", header_line=1, delimiter=":")


def test_a_last_row_with_gaps_and_a_header_with_one_are_kept():
    assert describe(PLAIN + "milk,\n").startswith("Rows: 4.")
    assert '"2024": numbers; min 2' in describe(",2023,2024\nNorth,1,2\nSouth,3,4\n")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("\n\n", "empty"),
        ("tea,1\ncafé,2\n", "header_line=0"),
        (PLAIN + "milk,1,200\n", "table.csv: line 5 has 3 cells.* call again with delimiter"),
        (PLAIN + '"milk,1\nsugar,2\n', "line 5 .* never closed"),
        (bytes(range(32)) * 9 + bytes(99), "binary"),
    ],
)
def test_a_file_in_doubt_is_refused_with_the_cause(content, problem):
    with pytest.raises(ValueError, match=problem):
        describe(content)


def test_each_sheet_of_a_workbook_is_described():
    rows = [["Sales"], [], ["item", "amount"], ["tea", 1200.5], ["café", -3], ["tea", 40]]
    Path("book.xlsx").write_bytes(workbook({"Till": rows, "Rates": [["rate"], [1.234]]}))
    lines = table_tool(".")("book.xlsx").splitlines()
    assert lines[:5] == [
        'Sheet "Till":',
        "Rows: 3. Columns: 2.",
        'Left out row 1, above the header: "Sales".',
        *COLUMNS,
    ]
    assert lines[5] == 'Sheet "Rates":' and "sum 1.234," in lines[-1]
    Path("book.xlsx").write_bytes(workbook({"Long": [["text" * 100]] * 100}))
    with pytest.raises(convo.LimitError, match=r"book\.xlsx.*max_bytes"):
        table_tool(".", max_bytes=10_000)("book.xlsx")


def test_a_wide_table_is_cut_and_the_folder_is_kept_to():
    result = describe(",".join(f"c{n}" for n in range(2000)) + "\n" + "1," * 2000)
    assert result.endswith("of 2000 columns.]")
    assert len(result.encode()) <= convo.limits.output_bytes
    Path("inner").mkdir()
    with pytest.raises(PermissionError):
        table_tool("inner")("../table.csv")
    with pytest.raises(convo.ConvoError, match="takes the folder"):
        table_tool("table.csv")


def test_tables_views_and_queries_of_a_database(shop):
    tool = table_tool(shop)
    assert tool.idempotent
    assert re.search(r'Rows: 3.*"amount": numbers; min 1.234,.* sum 5.234,.* missing 1', tool("SALES"), re.DOTALL)
    assert tool('the "best" ones').startswith("Rows: 1.")
    assert 'row 1 has "1,234"' in tool("SELECT '1,234' AS stored_as_text")
    with pytest.raises(ValueError, match="There are: sales"):
        tool("sale")
    with pytest.raises(PermissionError, match="read-only"):
        tool("DELETE FROM sales RETURNING *")
    with pytest.raises(ValueError, match="limit of 20 bytes"):
        table_tool(shop, max_bytes=20)("sales")
