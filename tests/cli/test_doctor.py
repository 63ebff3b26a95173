import json
import re
from pathlib import Path

import pytest

from cast import KEY, command
from model_server import Fault, tool_call

pytestmark = pytest.mark.slow


def test_it_says_what_works_and_how_to_get_the_rest(serve, tmp_path):
    entries = [serve([Fault(401, f"bad {KEY}")]).config("locked", api_key=KEY), serve(["OK"]).config("gpt-4o")]
    Path("OAI_CONFIG_LIST").write_text(json.dumps(entries))
    done = command("doctor", DOCKER_HOST=f"unix://{tmp_path}/none", PATH=str(tmp_path), CONVO_SANDBOX="bubblewrap")
    for line in ("no  locked.*401", "ok  gpt-4o.*answers", "no  docker.*Start or install", "no  sandbox", "ok  local"):
        assert re.search(line, done.stdout), done.stdout
    assert done.returncode == 0 and done.stdout.endswith("runs in: local\n") and KEY not in done.stdout + done.stderr


def test_a_broken_config_list_fails_the_check_up_but_does_not_end_it(tmp_path):
    Path("OAI_CONFIG_LIST").write_text("[{")
    done = command("doctor", DOCKER_HOST=f"unix://{tmp_path}/none")
    assert done.returncode == 1 and "OAI_CONFIG_LIST, line 1" in done.stdout and "ok  local" in done.stdout


def capable_model(request):
    last = request["messages"][-1]
    if request.get("tools"):
        return f"It is {last['content']}." if last["role"] == "tool" else tool_call("locker_code", locker=12)
    return '{"city": "Oslo"}' if "response_format" in request else "critic"


def test_deep_tries_four_things_and_says_which_fail(serve, tmp_path):
    def refuses_tools_and_summaries(request):
        is_summary = len(request["messages"]) > 4 and "critic" in str(request["messages"][-2])
        return Fault(400, "not here") if request.get("tools") or is_summary else capable_model(request)

    def check(model):
        Path("OAI_CONFIG_LIST").write_text(json.dumps([serve(model).config()]))
        done = command("doctor", "--deep", DOCKER_HOST=f"unix://{tmp_path}/none")
        return done.returncode, re.findall(r"(ok|no)  (?:tool loop|stream|structured reply|group): ", done.stdout)

    assert check(capable_model) == (0, ["ok", "ok", "ok", "ok"])
    assert check(refuses_tools_and_summaries) == (1, ["no", "ok", "ok", "no"])
