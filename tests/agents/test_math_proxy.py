import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

import convo
from cast import assistant, fenced, texts
from convo.agentchat.contrib.math_user_proxy_agent import PROMPTS, MathUserProxyAgent
from convo.coding import CodeResult, MarkdownCodeExtractor
from convo.math_utils import get_answer
from convo.testing import tool_call

DONE = r"So it is \boxed{12}."
PROBLEM = "How many months has a year?"


def solve(drive, script, proxy=None, **context):
    """The proxy's replies to a model that follows `script` and then answers."""
    proxy = proxy or MathUserProxyAgent()
    options = {"message": proxy.message_generator, "problem": PROBLEM, **context}
    result = drive(proxy).initiate_chat(assistant([*script, DONE]), **options)
    assert get_answer(result.summary) == "12" and result.stop_reason == "terminated"
    return texts(result.chat_history)[2::2]


class Recorder:
    """An executor that runs nothing."""

    code_extractor = MarkdownCodeExtractor()

    def __init__(self, keeps_state=False):
        self.keeps_state, self.programs = keeps_state, []

    def execute_code_blocks(self, code_blocks):
        self.programs += [block.code for block in code_blocks]
        return CodeResult(0, f"run {len(self.programs)}")

    def restart(self):
        self.programs.clear()


@pytest.mark.parametrize(
    ("context", "opening"),
    [({}, PROMPTS["default"]), ({"prompt_type": "python"}, PROMPTS["python"]), ({"customized_prompt": "Q: "}, "Q: ")],
)
def test_the_model_gets_the_problem_and_a_boxed_answer_ends_the_chat(drive, context, opening):
    proxy = MathUserProxyAgent(code_execution_config=False)
    result = drive(proxy).initiate_chat(assistant([DONE]), message=proxy.message_generator, problem=PROBLEM, **context)
    assert texts(result.chat_history) == [opening + PROBLEM, DONE]


@pytest.mark.parametrize(("context", "advice"), [({}, "problem="), ({"problem": "?", "prompt_type": "x"}, "two_tools")])
def test_a_bad_opening_says_what_to_change(context, advice):
    proxy = MathUserProxyAgent()
    with pytest.raises(ValueError, match=advice):
        proxy.initiate_chat(assistant([]), message=proxy.message_generator, **context)


def test_steps_build_on_each_other_and_each_shows_only_its_own_output(drive, events):
    steps = ["a = 3\nprint('first')", "import math\nb = 1 / 0", "print(a * math.isqrt(16))"]
    first, failed, last = solve(drive, map(fenced, steps))
    assert (first, last) == ("first", "12")
    assert failed.startswith("Error: ") and "ZeroDivisionError" in failed and "first" not in failed
    assert [details["exit_code"] for name, details in events if name == "code_run_finished"] == [0, 1, 0]


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("π = 3; π * 4  # months", "12\n"),
        ("max(\n  1,\n  12,\n)", "12\n"),
        ("a, b = 1, 2\na, b", "(1, 2)\n"),
        ("def main():\n    print('a;b')\nmain()", "a;b\n"),
    ],
)
def test_a_closing_expression_is_printed(code, output):
    assert MathUserProxyAgent().execute_one_python_code(code) == (output, True)


@pytest.mark.parametrize(("code", "told"), [("x = 1", "nothing"), ("'x' * 3000", "too much"), ("1 +", "SyntaxError")])
def test_a_step_with_no_usable_result_says_why(code, told):
    output, usable = MathUserProxyAgent().execute_one_python_code(code)
    assert told in output and not usable


def test_a_step_that_exits_does_not_end_later_ones():
    proxy = MathUserProxyAgent()
    proxy.execute_one_python_code("x = 12\nraise SystemExit")
    assert proxy.execute_one_python_code("x") == ("12\n", True)


def test_a_new_problem_forgets_the_last(drive):
    proxy = MathUserProxyAgent()
    solve(drive, [fenced("x = 1")], proxy)
    assert "NameError" in solve(drive, [fenced("x")], proxy)[0]


def test_an_answer_beside_code_or_an_empty_box_does_not_end_the_chat(drive):
    script = [f"{fenced('print(12)')}\n\\boxed{{11}}", r"I will use \boxed{}.", fenced("x^2", "latex")]
    assert solve(drive, script) == ["12", *[MathUserProxyAgent.DEFAULT_REPLY] * 2]


def test_a_model_that_goes_in_circles_is_told(drive):
    first, second, third = solve(drive, [fenced("x = 1")] * 3, MathUserProxyAgent(max_invalid_q_per_step=2))
    assert second.startswith(first) and "same result" in second and "keeps failing" in third


def test_a_model_that_never_answers_gets_fifteen_replies(drive):
    proxy = MathUserProxyAgent()
    result = drive(proxy).initiate_chat(assistant(["Hm."] * 20), message=proxy.message_generator, problem=PROBLEM)
    assert result.stop_reason == "max_auto_replies" and len(result.chat_history) == 32


@pytest.mark.parametrize("keeps_state", [False, True])
def test_code_goes_to_the_configured_executor_and_a_kernel_repeats_nothing(drive, keeps_state):
    executor = Recorder(keeps_state)
    proxy = MathUserProxyAgent(code_execution_config={"executor": executor})
    assert solve(drive, [fenced("x = 7"), fenced("print(x)")], proxy) == ["run 1", "run 2"]
    assert ("x = 7" in executor.programs[1]) is not keeps_state


def test_nothing_runs_when_code_is_off_or_is_not_python(drive):
    off = MathUserProxyAgent(code_execution_config=False)
    assert "cannot run code" in solve(drive, [fenced("open('made', 'w')")], off)[0]
    assert "Use Python" in solve(drive, [fenced("touch made", "sh")])[0]
    assert not list(Path().rglob("made"))


def test_a_person_approves_code_first(drive, keyboard):
    executor, prompts = Recorder(), keyboard("Not that.", "", "")
    proxy = MathUserProxyAgent(human_input_mode="ALWAYS", code_execution_config={"executor": executor})
    assert solve(drive, [fenced("print(1)"), fenced("print(2)")], proxy) == ["Not that.", "run 1"]
    assert executor.programs == ["print(2)"] and "print(2)" in prompts[1]


def test_tool_calls_are_answered(drive):
    proxy = MathUserProxyAgent(function_map={"months": lambda: 12})
    assert solve(drive, [tool_call("months")], proxy) == ["12"]


def test_a_durable_run_replays_with_no_code_run(drive):
    executor = Recorder()
    for _ in range(2):
        with convo.durable("job"):
            proxy = MathUserProxyAgent(code_execution_config={"executor": executor})
            assert solve(drive, [fenced("x = 7"), fenced("x")], proxy) == ["run 1", "run 2"]
    assert len(executor.programs) == 2


@pytest.fixture
def wolfram(monkeypatch):
    """A stand-in on loopback that knows one answer. Gives the queries that it gets."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(parse_qs(urlsplit(self.path).query))
            self.send_response(200 if asked[-1]["i"] == ["3 + 9"] else 501)
            self.end_headers()
            self.wfile.write(b"12")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr("convo.agents._math_proxy._WOLFRAM_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("WOLFRAM_ALPHA_APPID", "MADEUP-0123456789")
        yield asked
        server.shutdown()


def test_wolfram_blocks_are_asked_once_in_a_durable_run(drive, wolfram):
    for _ in range(2):
        with convo.durable("job"):
            known, unknown = solve(drive, [fenced("3 + 9", "wolfram"), fenced("?", "wolfram")], prompt_type="two_tools")
        assert known == "12" and unknown.startswith("Error: ") and "501" in unknown
    assert wolfram == [{"appid": ["MADEUP-0123456789"], "i": [query]} for query in ("3 + 9", "?")]


def test_wolfram_needs_an_app_id(wolfram, monkeypatch):
    monkeypatch.delenv("WOLFRAM_ALPHA_APPID")
    with pytest.raises(convo.ConfigError, match="WOLFRAM_ALPHA_APPID"):
        MathUserProxyAgent().execute_one_wolfram_query("3 + 9")
    assert wolfram == []
