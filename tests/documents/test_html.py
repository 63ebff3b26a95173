import pytest

from convo.documents._html import decode_html, html_text


def test_a_page_keeps_what_a_reader_sees():
    page = """<title>Hours</title><style>p {color: red}</style><script>let secret = "<p>"</script>
    <h2>Open days</h2><p>Tea &amp; <a href="/cake">cake</a><pre>if x:\n    go()</pre>"""
    assert html_text(page) == "Title: Hours\n\n## Open days\n\nTea & cake\n\n```\nif x:\n    go()\n```"


def test_end_tags_may_be_left_out():
    table = html_text("<table><tr><th>Day<th>Opens" + "<tr><td>Mon<td><p>9" * 1000 + "</table>")
    assert table.splitlines() == ["| Day | Opens |", "| --- | --- |", *["| Mon | 9 |"] * 1000]
    assert html_text("<ul><li>tea<ul><li>green<li>black</ul><li>cake</ul>") == "* tea\n  + green\n  + black\n* cake"


def test_words_of_neighbouring_elements_stay_apart():
    page = "<header>one</header><nav>two</nav><button>three</button><select><option>four<option>five</select>"
    assert html_text(page).split() == ["one", "two", "three", "four", "five"]


def test_an_exponent_does_not_join_its_base():
    assert html_text("<p>10<sup>6</sup> on the 1<sup>st</sup>") == "10^6 on the 1st"
    assert html_text("<p>10<sup>1</sup><sup><b>2</b></sup>") == "10^12"


def test_a_cell_that_spans_rows_keeps_the_others_in_their_columns_and_its_number_counts_once():
    page = "<table><tr><th>City<th>Fee<th>Day<tr><td rowspan=2>Oslo<td rowspan=2>5<td>Mon<tr><td>Tue</table>"
    assert html_text(page).splitlines()[2:] == ["| Oslo | 5 | Mon |", "| Oslo |  | Tue |"]


def test_a_fetched_page_loses_its_navigation_and_keeps_its_links():
    page = '<nav>Menu</nav><a href="b">next</a>'
    assert html_text(page, "http://site.test/a") == "[next](http://site.test/b)"


@pytest.mark.parametrize(
    ("declared", "saved", "text"),
    [
        ("windows-1250", "cp1250", "Łódź"),
        ("windows-1250", "utf-8", "Łódź"),
        ("iso-8859-1", "cp1252", "café “noir”, 3 €"),
        ("utf-8", "cp1252", "café"),
        ("nonsense", "utf-16", "café"),
    ],
)
def test_a_declared_encoding_counts_only_where_it_fits(declared, saved, text):
    assert html_text(decode_html(f'<meta charset="{declared}"><p>{text}</p>'.encode(saved))) == text
