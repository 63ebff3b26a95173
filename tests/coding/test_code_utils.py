from functools import partial

import pytest

from convo.code_utils import TIMEOUT_MSG, UNKNOWN, content_str, execute_code, extract_code, infer_lang


@pytest.fixture
def execute(tmp_path):
    return partial(execute_code, work_dir=tmp_path, use_docker=False)


def test_content_str():
    assert content_str(None) == ""
    assert content_str([{"type": "text", "text": "See "}, {"type": "image_url", "image_url": {}}]) == "See <image>"


@pytest.mark.parametrize(("content", "error"), [(1, TypeError), (["a"], TypeError), ([{"type": "x"}], ValueError)])
def test_content_str_rejects_what_it_cannot_show(content, error):
    with pytest.raises(error):
        content_str(content)


def test_infer_lang():
    guesses = map(infer_lang, ["x = 1", "pip install a", "python a.py", "two words", "print(1))"])
    assert list(guesses) == ["python", "sh", "sh", UNKNOWN, UNKNOWN]


def test_extract_code():
    text = "Run `ls`, then:\n```python\nprint(1)\n```"
    assert extract_code(text) == [("python", "print(1)")]
    assert extract_code(text, detect_single_line_code=True) == [("", "ls"), ("python", "print(1)")]
    assert extract_code("<sh>ls</sh>", pattern=r"<(\w+)>(.*?)</") == [("sh", "ls")]
    assert extract_code("No code.") == [(UNKNOWN, "No code.")]


def test_execute_code_saves_a_file_and_runs_it_again(execute):
    assert execute("print(1)", filename="sub/a.py") == (0, "1\n", None)
    assert execute(filename="sub/a.py") == (0, "1\n", None)


def test_execute_code_reports_failures(execute):
    assert 'File "a.py", line 1' in execute("1 / 0", filename="a.py")[1]
    assert execute("import time; time.sleep(60)", timeout=1) == (124, TIMEOUT_MSG, None)
    with pytest.raises(NotImplementedError, match="sql"):
        execute("select 1", lang="sql")
    with pytest.raises(AssertionError, match="filename"):
        execute()
