import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convo.knowledge._documents import read_pages, split_text
from convo.models._tokens import count_text
from sample_workbooks import workbook

CHINESE = "缓存机制\n\n为了降低成本，相同的请求会直接从缓存中返回结果，而不会再次调用模型。\n"


def text_of(content, kind):
    return "\n".join(text for _, text in read_pages(content.encode() if isinstance(content, str) else content, kind))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gb18030"])
def test_encodings(encoding):
    assert text_of(CHINESE.replace("\n", "\r\n").encode(encoding), "txt") == CHINESE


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


def test_a_workbook_is_read_like_a_table():
    data = workbook({"Parts": [["part", "price"], ["bolt", 1.5]]})
    assert read_pages(data, "xlsx") == [(None, "Sheet: Parts\npart | price\npart: bolt | price: 1.5")]


def test_a_notebook_gives_its_cells_and_not_their_output():
    notebook = '{"cells": [{"source": ["x = ", "1"], "outputs": ["noise"]}, {"source": "Done."}]}'
    assert text_of(notebook, "ipynb") == "x = 1\n\nDone."


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from(["word", " ", "\n", "\n\n", ". ", "缓存", "。", "\n# ", "x" * 90])), st.integers(3, 30))
def test_passages_fit_and_lose_nothing(parts, most):
    text = "".join(parts)
    passages = split_text(text, most, len)
    assert all(0 < len(passage) <= most for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())


def test_a_section_that_fits_stays_whole():
    first, second = "# Tea\n\nGreen or black.", "# Cake\n\nPlum.\n\nLemon, with icing."
    assert split_text(f"{first}\n\n{second}", 16, count_text) == [first, second]
