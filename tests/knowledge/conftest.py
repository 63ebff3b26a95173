from pathlib import Path

import pytest


@pytest.fixture
def write():
    """`write({"docs/a.txt": "text"})` makes files in the working folder."""

    def make(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    return make
