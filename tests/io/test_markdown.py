"""Markdown as HTML, whole and as it streams."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cast import fenced
from convo.io import _markdown
from convo.io._blocks import Block, BlockSplitter
from convo.io._markdown import code_in, render_block, render_code, render_markdown

LONG = {
    "code": lambda n: fenced("x = 1\n" * n),
    "code in a list": lambda n: "1. Run:\n    ```python\n" + "    x = 1\n" * n + "    ```",
    "paragraph": lambda n: "x = 1 " * n,
    "one word": lambda n: "字x" * 3 * n,
    "list": lambda n: "- x = 1\n" * n,
    "table": lambda n: "| a | b |\n|---|---|\n" + "| x | 1 |\n" * n,
    "blank lines": lambda n: "x" + "\n" * 6 * n + "x",
    "brackets": lambda n: "[x](" * n,
}


def words(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def split(pieces, *limits):
    splitter = BlockSplitter(*limits)
    return [block for piece in pieces for block in splitter.feed(piece)] + splitter.finish()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("| a |\n|--:|\n| 北京 |", '<td class="convo-right">北京</td>'),
        ("3. a\n   - b", '<ol start="3">\n<li>a\n<ul>\n<li>b</li>'),
        ("**注意：**这是", "<strong>注意：</strong>这是"),
        ("2*3*4, __init__ and *this*", "2*3*4, __init__ and <em>this</em>"),
        (fenced("def f(): ..."), '<span class="tok-k">def</span>'),
        (fenced("<b>", '"><script>'), "<pre><code>&lt;b&gt;</code></pre>"),
        ("a\x1b[2J\u202e\u200f\ud800", r"a\x1b[2J\u202e\u200f?"),
        (">" * 50 + " deep", "&gt; deep"),
        ("[hidden]: http://example.invalid", "[hidden]: http://example.invalid"),
    ],
)
def test_rendering(text, expected):
    assert expected in render_markdown(text)


def test_only_an_address_that_shows_can_be_followed():
    page = render_markdown("[https://bank.invalid](https://other.invalid/?a=1&b) <http://c.invalid>")
    assert words(page) == "https://bank.invalid (https://other.invalid/?a=1&b) http://c.invalid\n"
    links = re.findall('<a href="(.*?)".*?>(.*?)</a>', page)
    assert len(links) == 2 and all(address == label for address, label in links)


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)>",
        "![a](http://example.invalid/a.png)",
        "![a](data:image/png;base64,AAAA)",
        "[a](javascript:alert(1)) [b](JaVa&#83;cript:x) <javascript:alert(1)>",
        "[a](data:text/html,x) [b](data:image/png;base64,AAAA) [c](//example.invalid) [d](/sessions)",
    ],
)
def test_nothing_is_loaded_or_run(text):
    assert re.findall("<[^>]*>", render_markdown(text)) == ["<p>", "</p>"]


def test_a_table_is_not_filled_out_of_all_proportion():
    def table(columns, rows):
        return "Before\n" + "|h" * columns + "\n" + "|-" * columns + "\n" + "|x\n" * rows

    assert render_markdown(table(3, 2)).count("<td>") == 6
    rendered = render_markdown(text := table(300, 300))
    assert len(rendered) < 3 * len(text) and rendered.count("x") == 300


def test_colours_change_no_character():
    code = "\n\nif a < b:\n\tprint('北京 &amp;')"
    assert words(render_code(code, "python")) == code + "\n"


@pytest.mark.parametrize("kind", LONG)
def test_a_long_text_is_parsed_in_bounded_parts_and_loses_nothing(kind, monkeypatch):
    sizes, text = [], LONG[kind](5000)
    monkeypatch.setattr(_markdown, "render_block", lambda block: sizes.append(len(block.markdown)) or block.markdown)
    assert render_markdown(text).count("x") == text.count("x")
    assert max(sizes) < 17_000


@pytest.mark.parametrize("kind", LONG)
def test_what_is_drawn_again_is_bounded(kind):
    text, splitter = LONG[kind](2000), BlockSplitter()
    for at in range(0, len(text), 7):
        splitter.feed(text[at : at + 7])
        assert len(splitter.tail.markdown) < 2100


@pytest.mark.parametrize(("kind", "tag"), [("code", "<pre>"), ("code in a list", "<pre>"), ("table", "<table>")])
def test_each_part_of_a_cut_block_is_whole(kind, tag):
    first, *rest = blocks = split([LONG[kind](100)])
    assert rest and all(block.continues for block in rest) and not first.continues
    assert all(render_block(block).count(tag) == 1 for block in blocks)
    assert "".join(code for block in blocks for code in code_in(block.markdown)).strip() in (
        "",
        "\n".join(["x = 1"] * 100),
    )


def test_a_block_is_finished_only_when_nothing_can_join_it():
    splitter = BlockSplitter()
    assert splitter.feed("1. One\n\n   More\n\n") == []
    assert splitter.feed("```py\na\n\nb\n``") == [Block("1. One\n\n   More")]
    assert splitter.tail == Block("```py\na\n\nb\n```")
    assert splitter.feed("`\nEnd") == [Block("```py\na\n\nb\n```")]
    assert splitter.finish() == [Block("End")]


@settings(deadline=None)
@given(st.lists(st.sampled_from(["\n", "\n\n", "```", "~~~", "  ", "- ", "x", "x x x x x ", "|-|", "| x |"])))
def test_blocks_do_not_depend_on_the_pieces(pieces):
    assert split(pieces, 20, 3) == split(["".join(pieces)], 20, 3) == split("".join(pieces), 20, 3)
