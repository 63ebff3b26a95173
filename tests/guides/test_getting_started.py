"""The forms in which introductions to AutoGen set up a model and hold a chat between two agents."""

import json
import os
import re
from pathlib import Path

import pytest

import convo
from cast import KEY, assistant, bot, fenced, names, proxy, texts
from convo import AssistantAgent, ConversableAgent, UserProxyAgent, config_list_from_json
from convo.testing import ScriptedModel
from model_server import Fault

AZURE_PATH = "/openai/deployments/gpt-4o/chat/completions?api-version=2024-02-01"


@pytest.fixture
def azure(serve, monkeypatch):
    """A server, and a flat Azure `llm_config` that finds it through the environment."""

    def start(script):
        server = serve(script)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_API_BASE", f"http://127.0.0.1:{server.port}")
        return server, {
            "model": "gpt-4o",
            "api_key": os.environ.get("OPENAI_API_KEY"),
            "base_url": os.environ.get("OPENAI_API_BASE"),
            "api_type": "azure",
            "api_version": "2024-02-01",
            "temperature": 0.4,
        }

    return start


def test_package_has_a_version():
    assert re.match(r"\d+\.\d+", convo.__version__)


def test_default_pair_asks_then_runs_the_code(serve, keyboard):
    server = serve([fenced("print(17 * 3)"), "一共51个。TERMINATE"])
    prompts = keyboard("", "")
    helper = AssistantAgent(name="helper", llm_config={"config_list": [server.config("gpt-4")]})
    user = UserProxyAgent(name="user", code_execution_config={"work_dir": "scratch"})
    result = user.initiate_chat(helper, message="三箱苹果，每箱17个，一共几个？")
    assert "print(17 * 3)" in prompts[0]
    assert server.requests[1]["messages"][-1]["content"].split()[-1] == "51"
    assert (result.summary, result.stop_reason) == ("一共51个。", "terminated")


def test_key_set_in_the_environment_is_used(serve, monkeypatch):
    server = serve([Fault(401, f"{KEY} is wrong")])
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    entry = {"model": "gpt-4", "base_url": server.config()["base_url"]}
    with pytest.raises(convo.ModelError, match=r"\[key hidden\] is wrong"):
        proxy().initiate_chat(AssistantAgent("helper", llm_config={"config_list": [entry]}), message="Hi")


def test_config_list_is_found_with_a_json_suffix_and_serves_a_bare_assistant(serve):
    server = serve(["One. TERMINATE", "Two. TERMINATE"])
    Path("OAI_CONFIG_LIST.json").write_text(json.dumps([server.config("gpt-4-turbo"), server.config("gpt-4o-mini")]))
    config_list = config_list_from_json(env_or_file="OAI_CONFIG_LIST")
    assert [entry["model"] for entry in config_list] == ["gpt-4-turbo", "gpt-4o-mini"]
    coder = AssistantAgent(name="coder", system_message="You write Python.", llm_config={"config_list": config_list})
    assert proxy().initiate_chat(coder, message="Hi").summary == "One. "
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "You write Python."}
    assert proxy().initiate_chat(AssistantAgent("bare"), message="Hi").summary == "Two. "


def test_task_leaves_its_file_a_summary_and_a_cost(serve, keyboard):
    server = serve([fenced("open('report.md', 'w').write('# Tides')"), "Saved the report.\nTERMINATE\n"])
    prompts, llm_config = keyboard(""), {"config_list": [server.config(price=[1, 2])]}
    user = UserProxyAgent(
        name="user",
        human_input_mode="TERMINATE",
        max_consecutive_auto_reply=5,
        is_termination_msg=lambda message: message.get("content", "").rstrip().endswith("TERMINATE"),
        code_execution_config={"work_dir": "research", "use_docker": False},
        llm_config=llm_config,
    )
    researcher = AssistantAgent(name="researcher", llm_config=llm_config)
    result = user.initiate_chat(researcher, message="Report on tides in report.md.", summary_method="last_msg")
    assert Path("research/report.md").read_text() == "# Tides"
    assert result.summary.strip() == "Saved the report."
    assert result.cost["usage_including_cached_inference"]["total_cost"] == pytest.approx(0.24)
    assert len(prompts) == 1  # only at the end


@pytest.mark.parametrize(
    ("code", "status", "output"),
    [("print('Good', 'day')", "exitcode: 0", "Good day"), ("pritn(1)", "exitcode: 1", "NameError: name 'pritn'")],
)
def test_code_in_a_message_is_run_and_reported(keyboard, code, status, output):
    prompts = keyboard()
    user = UserProxyAgent(name="user", human_input_mode="NEVER", code_execution_config={"work_dir": "auto"})
    reply = user.generate_reply([{"role": "user", "content": f"\nTry this:\n{fenced(code)}\n"}])
    assert reply.startswith(status)
    assert output in reply
    assert prompts == []


def test_unattended_proxy_with_no_code_to_run_uses_its_own_model():
    user = proxy(code_execution_config={"work_dir": "auto"}, llm_config=ScriptedModel(["Go on."]).llm_config)
    assert user.generate_reply([{"role": "user", "content": "Shall I?"}]) == "Go on."


def test_reply_function_of_three_arguments_returns_bare_text():
    def stock_answer(messages, sender, config):
        return f"{sender.name} said {messages[-1]['content']}"

    agent = ConversableAgent(name="plain", llm_config=False, human_input_mode="NEVER")
    agent.register_reply(trigger=ConversableAgent, reply_func=stock_answer)
    assert bot("caller").initiate_chat(agent, message="hello", max_turns=1).summary == "caller said hello"


def test_person_without_an_executor_does_the_talking(keyboard):
    keyboard("Shorter, please.", "", "exit")
    user = UserProxyAgent(name="person", human_input_mode="ALWAYS", code_execution_config=False)
    result = user.initiate_chat(assistant(["Long", fenced("print(1)"), "Well?"]), message="Go")
    assert (texts(result.chat_history[2::2]), result.stop_reason) == (["Shorter, please.", ""], "human_exit")


def test_supervisor_refuses_one_block_and_approves_the_next(keyboard):
    prompts = keyboard("Use another name.", "", "exit")
    user = UserProxyAgent(name="boss", human_input_mode="ALWAYS", code_execution_config={"work_dir": "checked"})
    user.initiate_chat(assistant([fenced("open('a.txt', 'w')"), fenced("open('b.txt', 'w')"), "Done"]), message="Go")
    assert "open('a.txt', 'w')" in prompts[0]
    assert [path.name for path in Path("checked").glob("*.txt")] == ["b.txt"]


def test_exit_ends_a_chat_in_terminate_mode(keyboard):
    prompts = keyboard("exit")
    user = UserProxyAgent(name="user", human_input_mode="TERMINATE", code_execution_config={"work_dir": "scratch"})
    result = user.initiate_chat(assistant([fenced("print(2)"), "TERMINATE"]), message="Go")
    assert (len(prompts), len(result.chat_history), result.stop_reason) == (1, 4, "human_exit")


def test_own_phrase_ends_the_chat(keyboard):
    def is_over(message):
        return "全部搞定" in message.get("content", "").lower()

    keyboard("", "")
    user = UserProxyAgent(name="user", is_termination_msg=is_over, code_execution_config={"work_dir": "scratch"})
    result = user.initiate_chat(assistant(["还没有 TERMINATE", "已经全部搞定了"]), message="开始")
    assert (result.summary, result.stop_reason) == ("已经全部搞定了", "terminated")


def test_list_of_three_models_falls_back_to_another_host(serve):
    first, second = serve([Fault(429, "insufficient_quota"), Fault(404, "model_not_found")]), serve(["Here. TERMINATE"])
    config_list = [first.config("gpt-4-turbo"), first.config("gpt-4o-mini"), second.config("open-weights")]
    result = proxy().initiate_chat(AssistantAgent(name="sturdy", llm_config={"config_list": config_list}), message="Hi")
    assert [body["model"] for body in first.requests + second.requests] == [entry["model"] for entry in config_list]
    assert result.summary == "Here. "


@pytest.mark.parametrize(("seed", "summaries"), [(7, ["One", "One"]), (None, ["One", "Two"])])
def test_cache_seed_switches_the_cache(serve, seed, summaries):
    llm_config = {"config_list": [serve(["One", "Two"]).config()], "cache_seed": seed}
    helpers = [AssistantAgent(name="helper", llm_config=llm_config) for _ in summaries]
    assert [proxy().initiate_chat(helper, message="Hi", max_turns=1).summary for helper in helpers] == summaries


def test_event_callback_gets_the_agent_the_name_and_details():
    seen = []

    def note(agent, event_name, **kwargs):
        seen.append((agent.name, event_name, kwargs))

    stop = convo.register_event_callback(note)
    try:
        proxy().initiate_chat(assistant(["Hello TERMINATE"]), message="Hi")
    finally:
        stop()
    assert ("assistant", "model_call_finished") in [event[:2] for event in seen]
    assert (*seen[-1][:2], seen[-1][2]["stop_reason"]) == ("user", "chat_finished", "terminated")


def test_azure_answer_is_printed_and_its_sample_code_is_not_run(azure, keyboard, capsys):
    answer = f"潮汐由月球引起。\n{fenced('# filename: tide.py')}\n欢迎再问。TERMINATE"
    server, llm_config = azure([answer])
    keyboard("")
    user = UserProxyAgent("user", code_execution_config=False)
    result = user.initiate_chat(AssistantAgent("helper", llm_config=llm_config), message="讲讲潮汐")
    assert (server.paths, server.requests[0]["temperature"]) == ([AZURE_PATH], 0.4)
    assert f"user (to helper):\n\n讲讲潮汐\n\n{'-' * 80}\nhelper (to user):\n\n{answer}\n" in capsys.readouterr().out
    assert (result.stop_reason, list(Path().rglob("tide.py"))) == ("terminated", [])


def test_azure_shell_script_runs_under_the_shebang_after_its_filename(azure, keyboard, capsys):
    script = '# filename: facts.sh\n#!/bin/bash\n\necho -e "\\n内核：${BASH_VERSION:+bash}"'
    _, llm_config = azure([fenced(script, "sh"), "查完了。\n\nTERMINATE"])
    keyboard("", "")
    executor = convo.coding.LocalCommandLineCodeExecutor(work_dir="scratch")
    user = UserProxyAgent("user", code_execution_config={"executor": executor})
    result = user.initiate_chat(AssistantAgent("helper", llm_config=llm_config), message="看看这台机器")
    assert result.chat_history[2]["content"] == "exitcode: 0 (execution succeeded)\nCode output: \n内核：bash\n"
    assert Path("scratch/facts.sh").exists()
    notices = ["NO HUMAN INPUT RECEIVED.", "USING AUTO REPLY...", "EXECUTING CODE BLOCK (inferred language is sh)..."]
    assert re.findall(r">{8} (.*)", capsys.readouterr().out)[:3] == notices


def test_two_azure_experts_talk_for_two_turns(azure):
    server, llm_config = azure(["先定菜单。", "再算成本。", fenced("touch ran", "bash")])
    chef, buyer = (
        ConversableAgent(name, system_message=role, llm_config=llm_config, human_input_mode="NEVER")
        for name, role in (("chef", "你是厨师。"), ("buyer", "你是采购。"))
    )
    result = buyer.initiate_chat(chef, message="我们开一家面馆吧", max_turns=2)
    assert (names(result.chat_history), result.stop_reason) == (["buyer", "chef"] * 2, "max_turns")
    assert [body["messages"][0]["content"] for body in server.requests] == ["你是厨师。", "你是采购。", "你是厨师。"]
    assert list(Path().rglob("ran")) == []
