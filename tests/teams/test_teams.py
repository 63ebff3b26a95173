"""Building and running teams from Python."""

import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest

import convo
from cast import KEY, ROOT, fenced, names, texts
from convo.teams import load_team
from convo.testing import ScriptedModel, tool_call

PAIR = """\
agents:
  - {name: user, type: user_proxy}
  - name: bot
"""
TRIO = PAIR + "  - name: critic\n"
TOOLS = '''
import threading
from neighbour import FACTOR

tries = []

def scale(x: int) -> int:
    """Scale a number."""
    return x * FACTOR

def flaky() -> str:
    """Hangs the first time."""
    tries.append(None)
    if len(tries) == 1:
        threading.Event().wait(5)
    return f"try {len(tries)}"
'''
OLD_SERVER = {"command": sys.executable, "args": [str(ROOT / "tests/tools/mcp_old_server.py")]}


def described(text, folder="teams"):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "neighbour.py").write_text("FACTOR = 10")
    Path(folder, "tools.py").write_text(TOOLS)
    Path(folder, "team.yaml").write_text(text)
    return load_team(f"{folder}/team.yaml")


def built(drive, text, script, **options):
    model = ScriptedModel(script)
    return drive(described(text)).build(**{"llm_config": model.llm_config, "unattended": True, **options}), model


def entries(team, name):
    return team.agents[name].llm_config["config_list"]


def test_a_further_task_goes_to_the_same_agents_and_a_new_build_starts_afresh(drive):
    file, model = described(PAIR), ScriptedModel(["One. TERMINATE", "Two. TERMINATE", "Three. TERMINATE"])
    team = drive(file).build(llm_config=model.llm_config, unattended=True)
    drive(team).run("First")
    assert drive(team).run("Second").summary.strip() == "Two."
    drive(drive(file).build(llm_config=model.config, unattended=True)).run("Third")
    assert [texts(request["messages"][1:]) for request in model.requests[1:]] == [
        ["First", "One. TERMINATE", "Second"],
        ["Third"],
    ]


def test_a_group_remembers_and_counts_its_rounds_afresh(drive):
    text = TRIO + "selection: round_robin\nlimits: {max_rounds: 3}"
    team, model = built(drive, text, ["a", "b", "c", "d"])
    assert [drive(team).run(task).stop_reason for task in ("First", "Second")] == ["max_round", "max_round"]
    assert texts(model.requests[-1]["messages"][1:]) == ["First", "a", "b", "Second", "c"]


def test_a_further_task_can_follow_a_tool_call_that_was_never_answered(drive, serve):
    server = serve(
        [{"content": None, "tool_calls": [{"id": "c", "function": {"name": "scale", "arguments": "{}"}}]}, "OK"]
    )
    text = PAIR + "    tools: tools.py:scale\nlimits: {max_turns: 1}"
    team = described(text).build(llm_config=server.config(), unattended=True)
    assert drive(team).run("First").stop_reason == "max_turns"
    assert drive(team).run("Second").summary == "OK"


def test_teams_of_one_file_work_side_by_side_each_in_its_folder():
    file = described(PAIR + "executor: {type: local, work_dir: unused, env: {WORD: no}}")

    async def session(name):
        code = fenced(f"import os; open('note', 'w').write('{name} ' + os.environ['WORD'])")
        model = ScriptedModel([code, "TERMINATE"])
        async with await file.a_build(work_dir=name, llm_config=model.llm_config, unattended=True) as team:
            await team.a_run("Write", silent=True)

    async def both():
        await asyncio.gather(session("a"), session("b"))

    asyncio.run(both())
    assert [Path(name, "note").read_text() for name in "ab"] == ["a no", "b no"]
    assert not Path("unused").exists()


def test_a_team_takes_one_task_at_a_time_and_none_once_closed(drive):
    team, _ = built(drive, PAIR, lambda request: team.run("Meanwhile"))
    with pytest.raises(ValueError, match="still on another task"):
        drive(team).run("First")
    with pytest.raises(ValueError, match="cannot be empty"):
        drive(team).run(" ")
    drive(team).close()
    with pytest.raises(ValueError, match="closed"):
        drive(team).run("Late")


@pytest.mark.parametrize(("executor", "stop_reason"), [("default", "no_human"), ("local", "terminated")])
def test_with_nobody_to_ask_code_runs_locally_only_if_the_file_says_so(
    drive, keyboard, monkeypatch, executor, stop_reason
):
    monkeypatch.setattr("convo.coding._config._sandbox_works", lambda: False)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{Path.cwd()}/no-engine")
    monkeypatch.delenv("AUTOGEN_USE_DOCKER")
    keyboard()
    team, _ = built(drive, f"{PAIR}executor: {executor}", [fenced("open('ran', 'w')"), "TERMINATE"], unattended=False)
    assert drive(team).run("Go").stop_reason == stop_reason
    assert Path("coding/ran").exists() == (executor == "local")


def test_the_limit_on_auto_replies(drive):
    team, model = built(drive, PAIR + "limits: {max_auto_replies: 2}", lambda request: fenced("print(1)"))
    assert (drive(team).run("Go").stop_reason, len(model.requests)) == ("max_auto_replies", 3)


def test_models_from_a_file_with_filters_and_settings_for_each_agent(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    file = described(
        PAIR
        + """\
  - {name: quick, model: {filter: {tags: fast}, temperature: 1}}
  - name: own
    model:
      - {model: first, api_key: "${MY_KEY}"}
      - {model: spare, api_key: "${NOT_SET}"}
    system_message: Say ${MY_KEY}
model: {file: models, filter: {model: [big, small]}, temperature: 0}
"""
    )
    listed = [{"model": "big", "temperature": 2}, {"model": "small", "tags": ["fast"]}, {"model": "other"}]
    Path("teams/models.json").write_text(json.dumps(listed))
    team = file.build()
    assert [(each["model"], each["temperature"]) for each in entries(team, "bot")] == [("big", 0), ("small", 0)]
    assert entries(team, "quick") == [{"model": "small", "tags": ["fast"], "temperature": 1}]
    assert [each["api_key"] for each in entries(team, "own")] == [KEY, "${NOT_SET}"]
    assert team.agents["own"].system_message == "Say ${MY_KEY}"

    given = {"model": "given", "tags": ["fast"]}
    team = file.build(llm_config={"config_list": [given]})
    assert [entries(team, name) for name in ("bot", "own", "quick")] == [[given], [given], [given | {"temperature": 1}]]


def test_with_no_model_a_team_has_the_default_one():
    Path("OAI_CONFIG_LIST").write_text('[{"model": "mine"}]')
    assert described(PAIR).build().agents["bot"].llm_config == convo.default_config()
    assert entries(described(PAIR + "model: {file: OAI_CONFIG_LIST}").build(), "bot") == [{"model": "mine"}]


def test_tools_beside_the_file_and_by_import_path(drive):
    text = f"""{PAIR}    tools:
      - tools.py:scale
      - {{function: "tools:flaky", timeout: 0.3, retries: 1}}
      - {{function: convo.code_utils.infer_lang, name: language, description: Guess a language.}}
"""
    calls = [tool_call("scale", x="4"), tool_call("flaky"), tool_call("language", code="print(1)")]
    path_before = list(sys.path)
    team, model = built(drive, text, [*calls, "TERMINATE"])
    assert texts(drive(team).run("Go").chat_history)[2::2] == ["40", "try 2", "python"]
    assert model.requests[0]["tools"][2]["function"]["description"] == "Guess a language."
    assert sys.path == path_before


def test_two_teams_may_each_have_a_tools_file(drive):
    text = PAIR + "    tools: tools.py:scale"
    first, second = described(text, "first"), described(text, "second")
    Path("second/tools.py").write_text(TOOLS.replace("x * FACTOR", "-x"))
    teams = [drive(file).build(llm_config={"model": "unused"}) for file in (first, second)]
    assert [team.agents["user"].function_map["scale"](2) for team in teams] == [20, -2]


def test_two_tools_of_one_name_are_refused(drive):
    text = f"{PAIR}    tools: tools.py:scale\n  - name: other\n    tools: [{{function: 'tools.py:flaky', name: scale}}]"
    with pytest.raises(convo.ConfigError, match=r"line 6, agents\[2\].tools\[0\]: a different tool"):
        built(drive, text, [])


def test_in_a_group_a_tools_result_goes_back_to_its_caller(drive):
    text = f"""{PAIR}    tools: tools.py:scale
  - {{name: critic, tools: "tools.py:scale"}}
selection:
  transitions: {{user: bot, bot: critic, critic: }}
"""
    team, _ = built(drive, text, [tool_call("scale", x=1), "Ten.", tool_call("scale", x=2), "No, twenty."])
    result = drive(team).run("Go")
    assert names(result.chat_history) == ["user", "bot", "user", "bot", "critic", "user", "critic"]
    assert (result.summary, result.stop_reason) == ("No, twenty.", "no_speaker")


@pytest.mark.parametrize("selection", ["", "selection: manual"])
def test_the_model_picks_speakers_by_default_and_when_nobody_is_to_be_asked(drive, selection):
    team, model = built(drive, f"{TRIO}    description: Finds faults.\n{selection}", ["critic", "Fine. TERMINATE"])
    assert names(drive(team).run("Go").chat_history) == ["user", "critic"]
    assert "critic: Finds faults." in model.requests[0]["messages"][0]["content"]


def with_servers(**servers):
    return f"{PAIR}    mcp_servers: [{', '.join(servers)}]\nmcp_servers: {json.dumps(servers)}"


def test_an_mcp_server_lives_as_long_as_its_team(drive):
    text = with_servers(old=OLD_SERVER | {"tools": ["pid"], "prefix": "old_"})
    team, model = built(drive, text, [tool_call("old_pid"), "TERMINATE"])
    server = psutil.Process(int(drive(team).run("Go").chat_history[2]["content"]))
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["old_pid"]
    assert Path(server.cwd()) == Path("teams").resolve()
    drive(team).close()
    assert not server.is_running()


def test_a_server_that_does_not_start_takes_the_others_down(drive):
    before = set(psutil.Process().children())
    with pytest.raises(ConnectionError, match=r"team.yaml, line 5, mcp_servers.bad: .* did not start"):
        built(drive, with_servers(good=OLD_SERVER, bad={"command": "no-such-program"}), [])
    assert set(psutil.Process().children()) <= before
