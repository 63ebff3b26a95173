"""Every Python snippet of the README and the manual runs, on a scripted model.

A page's blocks with a title are saved as files of that name. Its other Python blocks then run in order, as one program,
in an empty folder. A line `print(...)  # text` must print that text.

The model answers "Done. TERMINATE". A page that needs more has a module in `scenes/`, which may define:

- `reply(request)`, the model's answer to a request's body;
- `prepared()`, a context manager that makes the files and starts the servers that the page takes for granted;
- `TYPED`, what a person types;
- `check(output, requests)`, for what the page's comments do not show.
"""

import json
import re
import runpy
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from cast import KEY
from manual import PAGES, blocks_of

SCENES = Path(__file__).with_name("scenes")
WITH_PYTHON = [page for page in PAGES if any(block.language == "python" for block in blocks_of(page))]


def scene_of(page):
    path = SCENES / f"{page.stem.lower().replace('-', '_')}.py"
    return runpy.run_path(str(path)) if path.exists() else {}


def missing_lines(program, output):
    """What the program's comments say that it prints, and it did not print in that order."""
    printed = iter(output.splitlines())
    return [line for line in re.findall(r"^ *print\(.*\)  # (.*)$", program, re.MULTILINE) if line not in printed]


@pytest.mark.parametrize("page", [page for page in WITH_PYTHON if page.stem != "tutorial"], ids=lambda page: page.stem)
def test_a_pages_snippets_run_and_print_what_they_say(page, serve, monkeypatch):
    scene, blocks = scene_of(page), blocks_of(page)
    model = serve(scene.get("reply", lambda _: "Done. TERMINATE"))
    monkeypatch.setenv("OAI_CONFIG_LIST", json.dumps([model.config()]))
    monkeypatch.setenv("OPENAI_BASE_URL", model.config()["base_url"])
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for block in (block for block in blocks if block.file):
        Path(block.file).parent.mkdir(parents=True, exist_ok=True)
        Path(block.file).write_text(block.code)
    program = "\n".join(block.code for block in blocks if block.language == "python" and not block.file)
    # Python files that the program never imports are run too.
    files = [block.file for block in blocks if block.language == "python" and block.file]
    Path("snippets.py").write_text(program + "".join(f"\n__import__('runpy').run_path({file!r})" for file in files))

    with scene.get("prepared", nullcontext)():
        typed = scene.get("TYPED", "")
        done = subprocess.run([sys.executable, "snippets.py"], input=typed, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr[-3000:]
    assert not missing_lines(program, done.stdout), done.stdout[-3000:]
    scene.get("check", lambda *_: None)(done.stdout, model.requests)


def test_no_snippet_escapes_by_its_fence():
    for page in PAGES:
        fences = re.findall(r"^[ >]*(?:`{3,}|~{3,}) *(?i:py|ipython)", page.read_text(), re.MULTILINE)
        assert len(fences) == sum(block.language == "python" for block in blocks_of(page)), page.name


def test_each_scene_has_a_page():
    assert {path.stem for path in SCENES.glob("*.py")} <= {page.stem.lower().replace("-", "_") for page in WITH_PYTHON}


def test_a_wrong_comment_is_noticed():
    assert missing_lines("print(1 + 1)  # 2\nprint(2 + 2)  # 5", "2\n4\n") == ["5"]
