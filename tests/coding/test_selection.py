import pytest

from convo.coding import CodeBlock, CodeExecutor, CodeResult, MarkdownCodeExtractor
from convo.coding._config import executor_from_config
from convo.coding._executor import ends_in_open_block, runnable_blocks, supported_blocks


class OwnExecutor(CodeExecutor):
    code_extractor = MarkdownCodeExtractor()

    def execute_code_blocks(self, code_blocks):
        return CodeResult(0, "")


LOCAL = executor_from_config({"use_docker": False})
PYTHON, SQL = CodeBlock("print(1)", "python"), CodeBlock("select 1", "sql")


@pytest.mark.parametrize("executor", [LOCAL, OwnExecutor()], ids=["built-in", "own"])
@pytest.mark.parametrize(
    "data",
    [
        "json\n{}",
        "Output\n42",
        "console\n$ ls",
        "\n42",
        "\n[1, 2]",
        "\nThe total is 3.",
        "\napp\n└── main.py",
        '\nTraceback (most recent call last):\n  File "a.py", line 1\n    print(x)\nNameError: x',
    ],
)
def test_data_is_passed_over(executor, data):
    blocks = executor.code_extractor.extract_code_blocks(f"```{data}\n```")
    assert len(blocks) == 1
    assert runnable_blocks(blocks, executor) == []
    assert runnable_blocks([*blocks, PYTHON], executor) == [PYTHON]


def test_named_data_is_handed_over_to_be_saved():
    blocks = [CodeBlock("# filename: a.csv\n1,2", "csv")]
    assert runnable_blocks(blocks, LOCAL) == blocks


def test_other_language_reaches_a_built_in_executor_only_when_alone():
    assert runnable_blocks([SQL, PYTHON], LOCAL) == [PYTHON]
    assert runnable_blocks([SQL], LOCAL) == [SQL]
    assert supported_blocks([SQL], LOCAL) == []


def test_own_executor_gets_any_code():
    blocks = [SQL, PYTHON, CodeBlock("SELECT name FROM users", "")]
    assert runnable_blocks(blocks, OwnExecutor()) == blocks


def test_own_extractor_has_the_last_word():
    class JsonExtractor(MarkdownCodeExtractor):
        pass

    executor, blocks = OwnExecutor(), [CodeBlock("{}", "json")]
    executor.code_extractor = JsonExtractor()
    assert runnable_blocks(blocks, executor) == blocks


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```python\nprint(", True),
        ("```sh\nls\n```\n```python", True),
        ("```\nimport os", True),
        ("```sh\nls\n```", False),
        ("```sh\nls\n```\n```", False),
        ("```json\n{", False),
        ("<think>\n```python\nprint(", False),
    ],
)
def test_ends_in_open_block(text, expected):
    assert ends_in_open_block(text) is expected
