import json
import re
from pathlib import Path

import pytest

from cast import KEY, command
from model_server import Fault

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
