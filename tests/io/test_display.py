"""A result as HTML, and a group as SVG."""

from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

import convo
from cast import KEY, assistant, bot, fenced, proxy
from convo import graph_utils
from convo.io._view import items_of
from convo.runtime._secrets import remember_secret
from convo.teams._export import as_page
from convo.testing import tool_call

PIXEL = "data:image/png;base64,iVBORw0KGgo="
MARKUP = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</pre></div><style>*{display:none}</style>",
    "[b](javascript:alert(1))",
    f'{PIXEL}" onload="alert(1)',
    "[label]: http://example.invalid",
    "2*3*4 and __init__ &amp; 你好",
]


class Page(HTMLParser):
    def __init__(self, messages):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(convo.ChatResult(chat_history=messages)._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


@pytest.mark.parametrize("text", MARKUP)
def test_text_stays_text_wherever_it_comes_from(text):
    messages = [
        {"name": text, "content": text},
        {"name": "a", "content": fenced(text)},
        {"name": "b", "content": f"exitcode: 1\n{text}"},
        {"name": "a", "content": [{"type": "text", "text": text}, image(text)]},
        {"name": "a", "tool_calls": [{"id": text, "function": {"name": text, "arguments": text}}]},
        {"name": "a", "role": "tool", "tool_responses": [{"tool_call_id": text, "content": text}]},
    ]
    page = Page(messages)
    assert page.text.count(text) == 10
    assert set(page.tags) == {"div", "style", "b", "p", "pre", "code", "span"}
    assert page.tags.count("style") == 1
    assert {name for name, _ in page.attributes} == {"class", "style"}


def test_only_inline_images_are_shown():
    page = Page([{"content": [image(PIXEL), image("https://example.invalid/a.png")]}, {"content": f"![p]({PIXEL})"}])
    assert [value for name, value in page.attributes if name == "src"] == [PIXEL, PIXEL]
    assert "not loaded: https://example.invalid/a.png" in page.text


def test_result_shows_speakers_calls_and_the_account():
    helper, user = assistant([tool_call("echo", text="北京"), "**Done** TERMINATE"], "helper"), proxy()
    user.register_function({"echo": lambda text: text})
    result = user.initiate_chat(helper, message="Go")
    page, usage = result._repr_html_(), result.cost["usage_including_cached_inference"]
    assert Page(result.chat_history).text.count('helper calls echo{"text": "北京"}\nResult of echo北京') == 1
    assert "<strong>Done</strong>" in page
    assert f"stopped: terminated · {usage['scripted']['total_tokens']} tokens · ${usage['total_cost']:.4f}" in page


def test_long_chat_is_folded_and_bounded_in_a_notebook_but_whole_on_a_page():
    messages = [{"name": "ab"[n % 2], "content": f"m{n}."} for n in range(3000)]
    page = Page(messages)
    assert all(part in page.text for part in ("m0.", "m2999.", "2,970 more messages", "2,600 messages are left out"))
    assert page.tags.count("p") == 400
    assert as_page(items_of(messages), title="").count("<p>m") == 3000


def test_page_can_be_saved_and_shared():
    remember_secret(KEY)
    page = (
        convo.ChatResult(chat_history=[{"content": f"{KEY} \ud800 \x1b[2J " + "x" * 1_000_000}])._repr_html_().encode()
    )
    assert KEY.encode() not in page
    assert b"\x1b" not in page
    assert len(page) < 40_000


def test_drawing_is_valid_svg_with_any_names():
    names = ["<b>&\"'", "软件工程师", "nul\x00\ud800", "w" * 100]
    agents = a, b, c, _ = [bot(name) for name in names]
    graph = {a: [a, b], b: [a, c]}
    group = convo.GroupChat(agents, allowed_or_disallowed_speaker_transitions=graph, speaker_transitions_type="allowed")
    group.draw().save("graph.svg")
    svg = ElementTree.parse("graph.svg")
    assert [label.text for label in svg.findall("{*}text")] == [*names[:2], "nul  ", "w" * 39 + "…"]
    assert len(svg.findall("{*}polygon")) == 4  # a head for each transition
    with pytest.raises(ValueError, match=r"must end in \.svg"):
        group.draw().save("graph.png")


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ({}, ["a -> a, b, c", "b -> a, b, c", "c -> a, b, c"]),
        ({"allow_repeat_speaker": False}, ["a -> b, c", "b -> a, c", "c -> a, b"]),
        ({"speaker_selection_method": "round_robin"}, ["a -> b", "b -> c", "c -> a"]),
    ],
)
def test_drawing_follows_the_groups_rules(options, lines):
    assert str(convo.GroupChat([bot(name) for name in "abc"], **options).draw()).splitlines() == lines


def test_graph_utils(capsys):
    agents = a, b = bot("a"), bot("b")
    graph = graph_utils.invert_disallowed_to_allowed({a: [a], b: [a, b]}, agents)
    assert graph == {a: [b], b: []}
    assert not graph_utils.has_self_loops(graph)
    assert graph_utils.has_self_loops({a: [a]})
    with pytest.raises(ValueError, match="not among the agents"):
        graph_utils.check_graph_validity(graph, [a])
    graph_utils.visualize_speaker_transitions_dict(graph, agents)
    assert capsys.readouterr().out == "a -> b\nb -> (nobody)\n"
    with pytest.warns(UserWarning, match="SVG only"):
        graph_utils.visualize_speaker_transitions_dict(graph, agents, export_path="graph.png")
    assert Path("graph.png.svg").read_text().startswith("<svg")
