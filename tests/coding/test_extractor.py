import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convo.coding import CodeBlock, CodeExtractor, MarkdownCodeExtractor

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def extract(message):
    return [(block.language, block.code) for block in MarkdownCodeExtractor().extract_code_blocks(message)]


ONE_BLOCK = {
    "crlf": "Try:\r\n```python\r\nrun()\r\n```\r\n",
    "capitals and padding": "``` Python  \nrun()\n```  ",
    "title": '```python title="a.py"\nrun()\n```',
    "path after the tag": "```python:src/a.py\nrun()\n```",
    "attributes": "```{.python .numberLines}\nrun()\n```",
    "tildes": "~~~~python\nrun()\n~~~~",
    "longer closing fence": "```python\nrun()\n````",
    "indented closing fence": "```python\nrun()\n        ```",
    "byte order mark": "\ufeff```python\nrun()\n```",
    "nested list": "1. a\n   - ```python\n     run()\n     ```",
    "tab indent": "- a\n\t```python\n\trun()\n\t```",
    "list in a quote": "> 1. a\n>    ```python\n>    run()\n>    ```",
    "glued opening": "Run this:```python\nrun()\n```",
    "glued opening in a list": "1. Run:```python\n   run()\n   ```",
    "glued opening without a tag": "Run this: ```\nrun()\n```",
    "glued closing": "```python\nrun()```\nDone.",
    "glued stop word": "```python\nrun()\n```TERMINATE",
    "prose after the closing fence": "```python\nrun()\n``` and that is all.",
    "prose that names a fence": "I will use ```python\nas you asked.\n```python\nrun()\n```",
    "prose that ends in a fence": "It is wrapped in ```\n\n```python\nrun()\n```",
    "wrapped twice": "```\n```python\nrun()\n```\n```",
    "underlined heading": "Plan\n~~~~~~~~\n```python\nrun()\n```",
    "answer tags": "<answer>```python\nrun()\n```</answer>",
    "draft": "<think>\n```python\ndraft()\n```\n</think>\n```python\nrun()\n```",
    "draft in other tags": "[THINK]```python\ndraft()\n```[/THINK]```python\nrun()\n```",
    "draft before a lone closing tag": "Hm.\n```python\ndraft()\n```\nYes.</think>Here:\n```python\nrun()\n```",
    "open draft before a lone closing tag": "Hm.\n```python\ndraft(\n</think>\n```python\nrun()\n```",
    "draft that quotes the tag": '<think>\n```python\nx.split("</think>")\n```\n</think>\n```python\nrun()\n```',
    "later reasoning": "```python\nrun()\n```\n<thinking>\n```python\ndraft()\n```\n</thinking>",
    "tags named in prose": "Drop the <think> tag:\n```python\nrun()\n```\nIt also drops `</think>`.",
}


@pytest.mark.parametrize("text", ONE_BLOCK.values(), ids=ONE_BLOCK)
def test_finds_the_one_block(text):
    assert extract(text) == [("python", "run()")]


@pytest.mark.parametrize(
    ("tag", "code"),
    [
        ("python", 'readme = """\n```\nmake\n```\n"""\nprint(readme)'),
        ("python", "readme = '''\n```sh\nmake\n```'''"),
        ("python", 'fence = "```"\n# strip the ```\nprint(fence)'),
        ("python", "x = 1  # before ```\nprint(x)"),
        ("python", 'x = \'"""\'  # or """\nprint(x)'),
        ("python", 'reply = """\n</think>\n"""'),
        ("python", 'never_closed = """'),
        ("sh", "cat > README.md <<'END'\n```\nmake\n```\nEND\necho $(( 1 << n ))"),
        ("markdown", "# Use\n```sh\nmake\n```\nDone."),
        ("xml", "<think>\na\n</think>"),
        ("text", "    indented\nwrap it in ```"),
    ],
)
def test_fences_and_tags_inside_a_block_are_content(tag, code):
    assert extract(f"```{tag}\n{code}\n```\nThen:\n```sh\nls\n```") == [(tag, code), ("sh", "ls")]


@pytest.mark.parametrize("joint", ["``````", "``` ```", "``` Then run:```"])
def test_two_blocks_that_share_a_line(joint):
    assert extract(f"```python\nrun()\n{joint}sh\nls\n```") == [("python", "run()"), ("sh", "ls")]


def test_code_on_the_line_of_the_opening_fence_is_kept():
    assert extract("```python import os\nprint(os)\n```") == [("python", "import os\nprint(os)")]


@pytest.mark.parametrize(
    "text",
    [
        None,
        "Use ```this``` or `that`.",
        "```python\n\n```",
        "```python\nrun(",
        "````python\nrun()\n```",
        '```python\ntext = """\n```sh\nls\n```\nmore',
        "```sh\ncat <<END\n```\nls\n```\nmore",
        "<think>\n```python\ndraft()\n```\nand so",
    ],
)
def test_finds_nothing(text):
    assert extract(text) == []


@pytest.mark.parametrize(
    ("code", "language"),
    [
        ("total = sum([1, 2])\nprint(total)", "python"),
        ("import os\nprint(os.getcwd()", "python"),
        ("# first\npip install tabulate", "sh"),
        ("ls -l", "sh"),
        ("#!/bin/bash\nwords=(a b)", "bash"),
        ("42", ""),
        ("total: 3", ""),
        ("x = 5", ""),
        ("Counter({'a': 2})", ""),
        ("python is a language", ""),
        ("Hello, world!", ""),
    ],
)
def test_guesses_the_language_of_an_untagged_block(code, language):
    assert extract(f"```\n{code}\n```") == [(language, code)]


def test_reads_multimodal_content():
    content = [{"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "text", "text": "```sh\nls\n```"}]
    assert extract(content) == [("sh", "ls")]


def test_is_an_extractor_of_models_that_take_positional_arguments():
    assert isinstance(MarkdownCodeExtractor(), CodeExtractor)
    assert CodeBlock("ls", "sh") == CodeBlock(code="ls", language="sh")
    with pytest.raises(TypeError, match="code, language"):
        CodeBlock("ls", code="ls")


@pytest.mark.parametrize("piece", ["`", "``` ", "<think>", "```a\n```\n", '\\"""', "'\\", "<<A ", "> ", "# ``` "])
def test_long_repetitive_input(piece):
    """A quadratic scan would not get through these before the suite's timeout."""
    for tag in ("python", "sh"):
        assert extract(f"```sh\nls\n```\n```{tag}\nx\n" + piece * 50_000)[0] == ("sh", "ls")


lines = st.sampled_from(["x = 1", "    y = '```'", "", "# a ``` b", 'doc = """\n```\n"""', "print('é > 1')"])
programs = st.lists(lines, max_size=6).map(lambda body: "\n".join(["start()", *body, "end()"]))
fences = st.sampled_from(["```", "````", "~~~"])
fragments = st.sampled_from(["```", "~~~", "python", "\n", " ", ">", "- ", '"""', "<think>", "</think>", "x", "<<A"])


@seeded
@given(st.lists(programs, max_size=3), fences, st.sampled_from(["", "   ", "> ", "> >   "]), st.booleans())
def test_blocks_survive_any_container(codes, fence, margin, crlf):
    text = "".join(f"Next:\n{fence}python\n{code}\n{fence}\n" for code in codes)
    text = ("\r\n" if crlf else "\n").join(margin + line for line in text.split("\n"))
    assert extract(text) == [("python", code) for code in codes]


@seeded
@given(programs.filter(lambda code: '"""' not in code), fences, st.data())
def test_a_reply_cut_off_in_a_block_gives_no_block(code, fence, data):
    text = f"Here:\n{fence}python\n{code}\n{fence}"
    assert extract(text[: data.draw(st.integers(0, len(text) - 1))]) == []


@seeded
@given(st.lists(fragments.filter(lambda piece: piece != "</think>"), max_size=30).map("".join))
def test_nothing_in_reasoning_affects_the_answer(reasoning):
    assert extract(f"<think>\n{reasoning}\n</think>\n```python\nrun()\n```") == [("python", "run()")]


@seeded
@given(programs, st.lists(fragments, max_size=40).map("".join))
def test_extracted_lines_come_from_the_text(program, noise):
    text = f"```python\n{program}\n```\n{noise}"
    blocks = extract(text)
    assert all(line in text for _, code in blocks for line in code.split("\n"))
    if "</think>" not in noise:  # which would make all before it a draft
        assert blocks[:1] == [("python", program)]
