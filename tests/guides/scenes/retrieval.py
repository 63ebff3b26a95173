from contextlib import contextmanager
from pathlib import Path

RULE = "A hotel may cost up to 150 euros a night."


@contextmanager
def prepared():
    Path("my_documents").mkdir()
    Path("my_documents/rules.md").write_text(RULE)
    yield


def check(output, requests):
    prompt = requests[0]["messages"][-1]["content"]
    assert RULE in prompt and "[rules.md]" in prompt
