"""A team file's budget, approvals and executor."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import convo
from cast import ROOT, command, fenced, succeeds, texts
from convo.coding._sandbox import sandbox_problem
from convo.runtime._drive import run_sync
from convo.teams import load_team
from convo.teams._models import given_choice
from convo.testing import ScriptedModel, tool_call
from needs import needs

PAIR = "agents:\n- {name: user, type: user_proxy}\n- {name: bot}\n"
PEEK = fenced(succeeds("open('../team.yaml').close()"))


@pytest.fixture(autouse=True)
def no_docker(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")


def kernels():
    """Under Landlock they are not our own children, but those of a process that stays for the next block."""
    found = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # it has just ended
            if "ipykernel" in " ".join(child.cmdline()):
                found.add(child)
    return found


def built(text, script=(), **overrides):
    Path("team.yaml").write_text(text)
    model = given_choice(ScriptedModel(script).llm_config)
    return run_sync(load_team("team.yaml")._builder(None, model, True, **overrides).build())


@pytest.fixture
def run(serve):
    def run(text, script, *options, **more):
        Path("team.yaml").write_text(text)
        Path("OAI_CONFIG_LIST").write_text(json.dumps([serve(script).config()]))
        return command("run", "--team", "team.yaml", *options, "Go.", **more)

    return run


def test_each_task_has_the_whole_budget(drive):
    team = built(PAIR + "budget: {calls: 1}", ["Wait.", "Done. TERMINATE"])
    assert [drive(team).run("Go.").stop_reason for _ in range(2)] == ["budget", "terminated"]


@pytest.mark.parametrize(("typed", "heard"), [(["yes"], '{"n": 1}'), ([], "needs a person's approval")])
def test_a_servers_tools_can_need_approval_even_when_unattended(keyboard, typed, heard):
    keyboard(*typed)
    server = {"command": sys.executable, "args": [str(ROOT / "tests/tools/mcp_old_server.py")], "prefix": "old_"}
    servers = {"old": server | {"requires_approval": True, "idempotent": True}}
    text = PAIR.replace("bot", "bot, mcp_servers: old") + f"mcp_servers: {json.dumps(servers)}"
    with built(text, [tool_call("old_echo", n=1), "TERMINATE"]) as team:
        assert heard in team.run("Go.").chat_history[2]["content"]
        assert team.agents["user"].function_map["old_echo"].idempotent


def test_a_tool_cannot_need_approval_for_only_one_of_its_callers():
    Path("tools.py").write_text("def pay(): 'Pay.'")
    tools = "- {name: other, tools: [{function: 'tools.py:pay', requires_approval: true}]}"
    with pytest.raises(convo.ConfigError, match="a different tool"):
        built(PAIR.replace("bot", "bot, tools: 'tools.py:pay'") + tools)


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ("budget: {usd: -1}", "budget.usd"),
        ("in_doubt: guess", "in_doubt"),
        ("executor: {image: python}", "executor.image: only `type: docker`"),
        ("executor: {type: docker, sandbox: true}", "executor.sandbox"),
        ("executor: {type: local, network: false}", "executor.network: only the sandbox and Docker"),
        ("executor: {type: jupyter, sandbox: false, memory_limit: 1g}", "executor.memory_limit"),
        ("executor: {memory_limit: lots}", "such as 512m"),
    ],
)
def test_a_mistake_names_its_field(section, said):
    Path("team.yaml").write_text(PAIR + section)
    with pytest.raises(convo.ConfigError, match=f"line 4.*{said}"):
        load_team("team.yaml")


@pytest.mark.parametrize(
    ("section", "overrides"),
    [
        ("executor: {network: false}", {}),  # AUTOGEN_USE_DOCKER is 0
        ("executor: {type: sandbox, memory_limit: 1g}", {"executor": "local"}),
        ("executor: local", {"network_by_default": False}),
    ],
)
def test_a_limit_is_never_dropped(section, overrides):
    with pytest.raises(convo.ExecutorError, match="would run in neither"):
        built(PAIR + section, **overrides)


def test_only_code_counts_towards_isolation():
    assert not built(PAIR + "executor: {type: local, network: true}", network_by_default=False)._code_is_isolated()
    assert built(
        PAIR.replace("user_proxy", "user_proxy, runs_code: false"), network_by_default=False
    )._code_is_isolated()


def test_docker_gets_its_settings_and_is_not_started_by_building():
    with built(PAIR + "executor: {type: docker, image: 'mine:1', network: false, memory_limit: 64m}") as team:
        spec = team.agents["user"].code_executor._spec
        assert (list(spec.images), spec.network, spec.memory_bytes) == (["mine:1"], False, 64 * 2**20)
        assert team._code_is_isolated()


@pytest.mark.parametrize(
    ("section", "by_default", "connects"),
    [("{type: sandbox}", True, True), ("{memory_limit: 1g}", False, False), ("{network: true}", False, True)],
)
def test_the_builder_decides_the_network_only_if_the_file_does_not(serve, monkeypatch, section, by_default, connects):
    needs("the sandbox", sandbox_problem())
    monkeypatch.delenv("AUTOGEN_USE_DOCKER")
    code = fenced(succeeds(f"socket.create_connection(('127.0.0.1', {serve([]).port})).close()"))
    with built(f"{PAIR}executor: {section}", [code, "TERMINATE"], network_by_default=by_default) as team:
        assert team._code_is_isolated() and team.run("Go.").chat_history[2]["content"].split()[-1] == str(connects)


@pytest.mark.parametrize(("section", "sees_outside"), [("jupyter", "False"), ("{type: jupyter, sandbox: no}", "True")])
def test_a_kernel_lasts_from_task_to_task_and_ends_with_the_team(drive, section, sees_outside):
    needs("the sandbox", sandbox_problem())
    before = kernels()
    team = built(f"{PAIR}executor: {section}", [fenced("x = 21"), "TERMINATE", fenced("x * 2"), PEEK, "TERMINATE"])
    drive(team).run("One.")
    said = texts(drive(team).run("Two.").chat_history)
    assert [text.split()[-1] for text in said[-4::2]] == ["42", sees_outside]
    assert team._code_is_isolated() == (sees_outside == "False") and kernels() - before
    drive(team).close()
    assert not kernels() - before


def test_the_flag_replaces_the_files_executor(run):
    needs("the sandbox", sandbox_problem())
    done = run(PAIR + "executor: {type: docker, image: mine}", [PEEK, "TERMINATE"], "--yes", "--executor", "sandbox")
    assert "Code output: False" in done.stdout


@pytest.mark.parametrize(
    ("text", "options", "said", "ran"),
    [
        (PAIR + "executor: jupyter", [], "no isolation", False),
        (PAIR.replace("user_proxy", "user_proxy, human_input_mode: never") + "executor: jupyter", [], "asking", False),
        (PAIR + "executor: {type: jupyter, sandbox: true}", ["--yes"], "bubblewrap", False),
        (PAIR + "executor: jupyter", ["--yes"], "no isolation", True),
        (PAIR + "executor: {type: jupyter, sandbox: false}", [], "", True),
    ],
    ids=["nobody there", "never asks", "sandbox required", "--yes", "chosen"],
)
def test_with_no_sandbox_a_kernel_runs_unattended_only_by_choice(run, tmp_path, text, options, said, ran):
    Path("sh").symlink_to("/bin/sh")  # the only program on the PATH, so bubblewrap is not found
    script = [fenced("open('ran', 'w')"), "TERMINATE"]
    done = run(text, script, *options, PATH=str(tmp_path), CONVO_SANDBOX="bubblewrap", AUTOGEN_USE_DOCKER="")
    assert said in done.stderr and (Path("coding/ran").exists(), done.returncode) == (ran, 0 if ran else 1)
