import json
import subprocess
import sys
from pathlib import Path

import pytest

from cast import command

PROGRAM = Path(__file__).with_name("lagent_program.py")
ACTIONS = {
    "cube root": ("python_interpreter", {"code": "x = round(50 ** (1 / 3), 2)\nx"}),
    "tide": ("tide_table", {"query": "青岛"}),
    "no port": ("tide_table", {"query": ""}),
    "stock": ("query_database", {"query": "SELECT sum(n) AS total FROM stock"}),
}


def reply(request):
    """An action for each known task, and otherwise an echo."""
    last = request["messages"][-1]["content"]
    if last in ACTIONS:
        return "I will compute it.\n" + json.dumps(dict(zip(("action", "args"), ACTIONS[last], strict=True)))
    return " ".join(each["role"] for each in request["messages"]) if last == "roles" else last


def renamed(url):
    Path("renamed.py").write_text(PROGRAM.read_text("utf-8").replace("from lagent", "from convo.layers"), "utf-8")
    return subprocess.run([sys.executable, "renamed.py", url], capture_output=True, text=True, check=False)


def unchanged(url):
    return command("exec", PROGRAM, url)


@pytest.mark.parametrize("run", [renamed, unchanged])
def test_programs_written_for_lagent_run(run, serve):
    server = serve(reply)
    done = run(server.config()["base_url"])
    assert done.stdout == "all forms work\n", done.stderr

    asked = {each["messages"][-1]["content"]: each for each in server.requests}
    assert "查询港口的潮汐。" in asked["tide"]["messages"][0]["content"]
    assert asked["stock"]["messages"][0]["content"].startswith("Use query_database {x}\n\nYour tools:")
    assert asked["hello"] == {
        "model": "acme/small",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hello"}],
        "top_k": 2,
        "temperature": 0.5,
        "stop": ["<end>"],
        "max_tokens": 64,
    }
