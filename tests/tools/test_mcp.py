import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import nbclient
import nbformat
import psutil
import pytest

import convo
from cast import KEY, assistant, proxy
from convo.runtime._errors import ConfigError, MissingExtraError, MisuseError
from convo.testing import tool_call
from convo.tools import MCPServer, Tool

pytestmark = pytest.mark.xdist_group("mcp")  # or every worker would start the shared servers

SERVER = Path(__file__).with_name("mcp_server.py")
OLD_SERVER = Path(__file__).with_name("mcp_old_server.py")
HEADERS = {"Authorization": f"Bearer {KEY}"}


@contextmanager
def listening(port=0):
    arguments = [sys.executable, SERVER, "http", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | {"TOKEN": KEY}) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def url(port):
    return f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="module")
def port():
    with listening() as port:
        yield port


@pytest.fixture(scope="module", params=["stdio", "http"])
def server(request, port):
    where = {"command": sys.executable, "args": [SERVER]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        with MCPServer(**where if request.param == "stdio" else {"url": url(port), "headers": HEADERS}) as server:
            yield server


def old_server(*args, **options):
    return MCPServer(sys.executable, [OLD_SERVER, *args], **options)


def call(server, name, /, **arguments):
    return server.tools([name])[0](**arguments)


def cast_for(server, calls):
    bot, user = assistant([*calls, "TERMINATE"]), proxy()
    server.register(caller=bot, executor=user)
    return bot, user


def answers(result):
    return [each["content"] for message in result.chat_history for each in message.get("tool_responses", ())]


def chat(drive, server, *calls):
    bot, user = cast_for(server, calls)
    return answers(drive(user).initiate_chat(bot, message="Go", silent=True))


def is_gone(pid):
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        psutil.Process(int(pid)).wait(1)
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_model_sees_the_tools_and_gets_their_results(drive, server):
    bot, user = cast_for(server, [tool_call("add", a=2, b=40)])
    assert answers(drive(user).initiate_chat(bot, message="Go", silent=True)) == ["42"]
    offered = {tool["function"]["name"]: tool["function"] for tool in bot.model.requests[0]["tools"]}
    assert offered["add"]["description"] == "Add two numbers."
    assert offered["add"]["parameters"]["required"] == ["a", "b"]


def test_one_session_serves_every_chat(drive, server):
    first, second = chat(drive, server, tool_call("count"), tool_call("count"))
    assert [int(second), int(call(server, "count"))] == [int(first) + 1, int(first) + 2]


def test_failures_go_back_to_the_model(drive, server):
    refused, wrong, right = chat(drive, server, tool_call("refuse"), tool_call("add", a=1), tool_call("add", a=1, b=1))
    assert refused.startswith("Error:") and "the shelf is empty" in refused
    assert wrong.startswith("Error:") and "required" in wrong
    assert right == "2"


def test_calls_run_side_by_side_in_an_async_chat(server):
    bot, user = cast_for(server, [[tool_call("meet"), tool_call("meet")]])
    assert answers(asyncio.run(user.a_initiate_chat(bot, message="Go", silent=True))) == ["met", "met"]


def test_a_picture_is_named_but_not_sent(server):
    assert call(server, "picture") == "A dot.\n[image, not shown: image/png]"


def test_a_slow_call_times_out_and_the_session_goes_on(drive, port):
    with MCPServer(url=url(port), headers=HEADERS, timeout=2) as server:
        late, prompt = chat(drive, server, tool_call("hang"), tool_call("add", a=1, b=2))
    assert (late, prompt) == ("Error: hang timed out after 2 s.", "3")


def test_cancelling_a_chat_leaves_the_session_usable(server):
    bot, user = cast_for(server, [tool_call("hang")])
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(user.a_initiate_chat(bot, message="Go", silent=True), 0.3))
    assert call(server, "add", a=1, b=2) == "3"


def test_a_server_that_dies_is_reported_and_started_again(drive):
    with MCPServer(sys.executable, [SERVER]) as server:
        before, lost, after = chat(drive, server, tool_call("pid"), tool_call("crash"), tool_call("pid"))
    assert "was lost" in lost and "out of cheese" in lost
    assert int(before) != int(after)


def test_an_http_server_that_comes_back_is_reached_again(drive):
    with listening() as port:
        server = MCPServer(url=url(port), headers=HEADERS)
        bot, user = cast_for(server, [tool_call("count"), tool_call("count"), "TERMINATE", tool_call("count")])
    lost, absent = answers(drive(user).initiate_chat(bot, message="Go", silent=True))
    assert "was lost" in lost and "did not start" in absent
    with listening(port):
        assert answers(drive(user).initiate_chat(bot, message="Again", silent=True)) == ["1"]
        server.close()


def test_the_child_gets_only_the_variables_that_it_is_given_and_leaves_nothing_behind(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    (tmp_path / "home").mkdir()
    with MCPServer(sys.executable, [SERVER], env={"COLOUR": "red"}, cwd="home") as server:
        assert [call(server, "variable", name=name) for name in ("OPENAI_API_KEY", "COLOUR")] == ["unset", "red"]
        assert call(server, "folder") == str(tmp_path / "home")
        started = [call(server, "pid"), call(server, "spawn")]
    assert all(map(is_gone, started))


def test_a_forgotten_server_that_ignores_its_input_ends_with_the_program():
    program = f"""
import sys
from convo.tools import MCPServer
print(MCPServer(sys.executable, [{str(OLD_SERVER)!r}, "stubborn"]).tools(["pid"])[0]())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert is_gone(done.stdout) and not done.stderr


def test_every_page_is_listed_under_names_that_are_legal_and_distinct():
    with old_server() as server:
        tools = server.tools()
        reached = {tool.name: tool() for tool in tools}
    assert len(reached) == 10 and len(set(reached.values())) == 10
    assert all(isinstance(tool, Tool) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name) for tool in tools)
    assert (reached["files_read"], reached["notes_list"]) == ("files_read", "notes.list")
    assert tools[0].schema["function"]["parameters"] == {"type": "object", "properties": {}}


def test_arguments_of_any_name_get_through(drive):
    arguments = {"self": 1, "from": [2], "a-b": None, "func": "天"}
    with old_server() as server:
        assert json.loads(*chat(drive, server, tool_call("echo", **arguments))) == arguments


def test_choosing_tools_and_keeping_servers_apart():
    bot, other, user = assistant([]), assistant([], "other"), proxy()
    with old_server() as first, old_server() as second:
        first.register(caller=bot, executor=user, names=["pid"])
        first.register(caller=other, executor=user, names=["pid"])
        with pytest.raises(ConfigError, match=r"already has a tool named pid.*prefix"):
            second.register(caller=bot, executor=user, names=["echo", "pid"])
        second.register(caller=bot, executor=user, names=["pid"], prefix="second_")
        assert list(user.function_map) == ["pid", "second_pid"]
        assert user.function_map["pid"]() != user.function_map["second_pid"]()
        with pytest.raises(ConfigError, match=r"no tool 'ehco'\. It has: pid, echo"):
            first.tools(["ehco"])


def test_a_tool_can_be_given_options_of_its_own():
    bot, user = assistant([tool_call("say", a=1), "TERMINATE"]), proxy()
    with old_server() as server:
        convo.register_function(server.tools(["echo"])[0], caller=bot, executor=user, name="say", timeout=30, retries=1)
        assert answers(user.initiate_chat(bot, message="Go", silent=True)) == ['{"a": 1}']


def test_a_closed_server_stays_closed_until_it_is_entered_again():
    with old_server() as server:
        (tool,) = server.tools(["pid"])
    with pytest.raises(MisuseError, match="closed"):
        tool()
    with server:
        assert tool().isdecimal()


def test_sync_and_async_use_in_a_real_notebook():
    cells = [
        f"""import sys, convo
from convo.testing import ScriptedModel, tool_call
from convo.tools import MCPServer
server = MCPServer(sys.executable, [{str(OLD_SERVER)!r}])
model = ScriptedModel([tool_call("echo", n=1), "TERMINATE", tool_call("echo", n=2), "TERMINATE"])
bot = convo.AssistantAgent("bot", llm_config=model.llm_config)
user = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)""",
        """with server:
    server.register(caller=bot, executor=user)
    print(user.initiate_chat(bot, message="Go", silent=True).summary)""",
        """async with server:
    print((await user.a_initiate_chat(bot, message="Go", silent=True)).summary)""",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook, kernel_name="python3")
    assert [cell.outputs[0].text for cell in notebook.cells[1:]] == ['{"n": 1}\n', '{"n": 2}\n']


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"command": "no-such-program --flag"}, "no-such-program --flag was not found.*goes in args"),
        ({"args": ["-c", "import no_such_package"]}, "No module named 'no_such_package'"),
        ({"args": ["-c", "import os; exit(os.environ['A_KEY'])"], "env": {"A_KEY": KEY}}, r"\[key hidden\]"),
        ({"args": ["-c", "import sys; sys.stdin.read()"], "start_timeout": 0.5}, "no answer in 0.5 s.*start_timeout"),
    ],
)
def test_a_server_that_does_not_start_says_why(options, expected):
    server = MCPServer(**{"command": sys.executable, **options})
    with pytest.raises(ConnectionError, match=f"(?s)did not start.*{expected}") as caught, server:
        pass
    assert KEY not in str(caught.value)


def test_an_http_refusal_gives_the_status_and_no_key(port):
    with pytest.raises(ConnectionError, match=r"HTTP 401\. Check the headers") as caught:
        MCPServer(url=f"{url(port)}?key=hunter2").tools()
    assert "hunter2" not in str(caught.value)
    with pytest.raises(ConnectionError, match=r"HTTP 404\. Check the path"):
        MCPServer(url=f"{url(port)}-typo", headers=HEADERS).tools()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "either a command"),
        ({"command": "a", "url": "http://127.0.0.1"}, "either a command"),
        ({"command": "a", "args": "server.py"}, "a list of text"),
        ({"command": "a", "env": {"TOKEN": None}}, r"env\['TOKEN'\] must be text"),
        ({"command": "a", "cwd": "nowhere"}, "cwd must be a folder"),
        ({"command": "a", "timeout": 0}, "above 0"),
        ({"url": "127.0.0.1:8000"}, "must start with http"),
        ({"url": "http://127.0.0.1", "headers": {"X-Key": "a\nb"}}, "header X-Key"),
    ],
)
def test_wrong_arguments_are_refused_at_once(options, expected):
    with pytest.raises(ConfigError, match=expected):
        MCPServer(**options)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MissingExtraError, match=r"pip install .*\[mcp\]"):
        MCPServer("a")
