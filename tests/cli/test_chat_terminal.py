"""`convo chat` and `convo run` in a real pseudo-terminal."""

import json
import re
import signal
from pathlib import Path

import pytest

from cast import KEY, fenced, texts
from convo.coding._config import has_sandboxed_kernel
from model_server import Fault, tool_call
from needs import needs
from sample_workbooks import workbook
from terminal import CTRL_C, CTRL_O, CTRL_U, LEFT, TAB, UP, Terminal, pasted

pytestmark = pytest.mark.slow

LOCAL = ("--executor", "local")
NEVER_ANSWERS = Fault(-1)
WAITS = fenced("import time\nopen('ran', 'a').write('x')\nprint('begun', 1 + 1)\ntime.sleep(300)")

SALES = [
    ["Quarterly export"],
    [],
    ["Region", "Amount"],
    ["North", "1.250,50"],
    ["South", "2.000,00"],
    ["West", "749,50"],
    ["Total", "4.000,00"],
]
CHART = """\
import pandas as pd
sales = pd.read_csv({!r}).set_index("Region")["Amount"]
sales.plot.bar().figure.savefig("regions.png")
print("sum", sales.sum())"""


def said(request):
    return texts(request["messages"][1:])


def test_the_story(configure):
    needs("a sandboxed kernel", None if has_sandboxed_kernel(Path("coding")) else "there is none")
    Path("sales.xlsx").write_bytes(workbook({"Q1": SALES}))
    replies = iter(
        [
            "The total is **4,000**. TERMINATE",
            fenced("print('best', sales.idxmax())"),
            "South sold most.",
            WAITS,
            fenced("print('kept' if 'sales' in dir() else 'gone')"),
            "I will load it again.",
        ]
    )

    def model(request):
        if len(request["messages"]) > 2:
            return next(replies)
        return fenced(CHART.format(re.search(r"[\w./-]+\.csv", said(request)[0])[0]))

    server = configure(model)
    with Terminal("chat", "sales.xlsx") as terminal:
        terminal.send("Chart the sales.")
        terminal.answer()
        terminal.send("Who sold most?")
        terminal.answer("yes")
        terminal.send("Take your time.")
        terminal.answer("y")
        terminal.wait_for("begun 2")
        shown = terminal.text
        terminal.kill()
    assert "sum 4000.0" in shown and "best South" in shown and "Chart: coding/regions.png" in shown
    assert shown.count("savefig") == 1 and "The total is 4,000." in shown and "550 tokens · $0.0" in shown
    assert not re.search("TERMINATE|HUMAN INPUT|```|exitcode", shown)
    assert not list(Path("coding").glob("*.py"))

    with Terminal("chat", "--continue") as terminal:
        terminal.wait_for("550 tokens")
        assert "> Take your time." in terminal.text and "cut short" in terminal.text
        terminal.send("Go on.")
        terminal.answer()
        terminal.send("/export story.html")
        assert terminal.leave() == 0 and terminal.is_sane and "convo chat --continue chart-the-sales" in terminal.text
    *earlier, go_on, _, report = said(server.requests[-1])
    assert "South sold most." in earlier and "stopped before it ended" in go_on and "are gone" in str(report)
    assert Path("coding/ran").read_text() == "x"
    assert Path("story.html").read_text().count("data:image/png") == 1


def test_editing_history_paste_and_completion(configure):
    server = configure(lambda request: f"Reply {len(said(request))}.")
    Path("my data").mkdir()
    Path("my data/orders.csv").write_text("item,amount\ntea,4171\n")
    with Terminal("chat", *LOCAL) as terminal:
        terminal.send(f"ac{LEFT}b")
        terminal.send(f"{UP}d")
        terminal.send(pasted(f"one\ntwo {KEY}"))
        terminal.wait_for_line(">")
        for keys, line in [("/fi", "> /file"), (" my", "> /file my data/"), ("", "> /file my data/orders.csv")]:
            terminal.type(keys + TAB)
            terminal.wait_for_line(line)
        terminal.enter()
        for mistake in ("/file absent.csv", "/nonsense", "/help"):
            terminal.send(mistake)
        terminal.send("/tmp/x is a path")
        assert terminal.leave() == 0 and terminal.is_sane
        assert all(each in terminal.text for each in ("no file absent.csv", "no command /nonsense", "/undo"))
    *first, last = said(server.requests[-1])[::2]
    assert (
        first == ["abc", "abcd", f"one\ntwo {KEY}"] and last.startswith("/tmp/x is a path") and "item, amount" in last
    )
    history = Path(".convo/chat_history")
    assert "abcd" in history.read_text() and history.stat().st_mode & 0o077 == 0
    assert not any(KEY in path.read_text() for path in Path(".convo").rglob("*") if path.is_file())


def test_each_answer_to_code(configure):
    blocks = [fenced(f"open('ran', 'a').write('{number}')") for number in range(4)]
    server = configure([*blocks, "Done."])
    with Terminal("chat", *LOCAL) as terminal:
        terminal.send("Go.")
        for answer in ("n", "Use pandas.", "a"):
            terminal.answer(answer)
        assert terminal.leave() == 0
    assert Path("coding/ran").read_text() == "23" and said(server.requests[2])[2::2] == ["No.", "Use pandas."]


def test_ctrl_c_stops_a_step_and_keeps_the_chat(configure):
    server = configure(["So **far** so good STALLS", WAITS, WAITS, "Still here.", "Welcome back."])
    respond = server.respond

    async def stalling(*request):
        return (await respond(*request)).partition(b"STALLS")[0]

    server.respond = stalling
    with Terminal("chat", *LOCAL) as terminal:
        terminal.send("First.")
        terminal.wait_for("So far so good")
        terminal.wait_for("0 tokens · $0.0000 · Ctrl-C stops")
        terminal.type(CTRL_C)
        terminal.send("Second.")
        terminal.wait_for("Run this code?")
        terminal.type(CTRL_C)
        terminal.send("Third.")
        terminal.answer()
        terminal.wait_for("begun 2")
        terminal.type(CTRL_C)
        terminal.send("Fourth.")
        terminal.wait_for("Still here.")
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.exit_code() == 130 and terminal.is_sane and "Traceback" not in terminal.text
        assert terminal.text.count("So far so good") == 1
    with Terminal("chat", "-c") as terminal:
        terminal.send("Fifth.")
        assert terminal.leave() == 0
    assert re.findall(r"(First|Second|Third|Fourth|Fifth)\.", str(said(server.requests[-1]))) == [
        *("First", "Second", "Third", "Fourth", "Fifth")
    ]
    assert Path("coding/ran").read_text() == "x"


def test_keys_typed_ahead_approve_nothing_and_are_kept(configure):
    def model(request):
        if len(said(request)) > 1:
            return "Very well."
        terminal.type("\rand\rthen")
        return WAITS

    server = configure(model)
    with Terminal("chat", *LOCAL) as terminal:
        terminal.send("Go.")
        terminal.answer("n")
        terminal.wait_for("> and\n  then")
        terminal.type(" an\runmarked paste\r")
        assert terminal.leave() == 0
    assert said(server.requests[-1])[-1] == "and\nthen an\nunmarked paste" and not Path("coding/ran").exists()


def test_a_failed_message_goes_back_to_the_prompt(configure):
    server = configure([Fault(400, "no_luck"), "Hello."])
    with Terminal("chat", *LOCAL, "--max-calls", 1) as terminal:
        terminal.send("Hi.")
        terminal.wait_for("no_luck")
        terminal.wait_for_line("> Hi.")
        terminal.enter()
        terminal.send("More.")
        terminal.wait_for("the budget is spent")
        terminal.wait_for_line("> More.")
        terminal.type(CTRL_U)
        assert terminal.leave() == 0
    assert [said(request) for request in server.requests] == [["Hi."], ["Hi."]]


def test_a_tool_that_requires_approval_asks_once_and_takes_only_a_yes(configure):
    Path("tools.py").write_text("def pay(amount: int) -> str:\n    'Pay.'\n    return f'paid {amount}'\n")
    tools = [{"function": "tools.py:pay", "requires_approval": True}]
    agents = [{"name": "clerk", "tools": tools}, {"name": "user", "type": "user_proxy", "runs_code": False}]
    Path("team.json").write_text(json.dumps({"agents": agents}))
    both = {"tool_calls": [call for amount in (3, 4) for call in tool_call("pay", amount=amount)["tool_calls"]]}
    server = configure([tool_call("pay", amount=1), tool_call("pay", amount=2), both, "Done."])
    with Terminal("chat", "--team", "team.json") as terminal:
        terminal.send("Pay.")
        terminal.answer("")
        terminal.answer("Too little.")
        terminal.answer("y")
        terminal.wait_until(lambda: "paid 2" in terminal.text and terminal.line.endswith("›"))
        terminal.type(CTRL_C)
        terminal.send("Leave it.")
        assert terminal.leave() == 0 and terminal.text.count('"amount": 2') == 1
    results = str(said(server.requests[-1]))
    assert "Too little." in results and re.findall(r"paid \d", results) == ["paid 2"]


HOSTILE = "<think>Let me ponder.</think>A\x1b[2J\x1b]0;title\x07 [red]B[/red] <b>C</b> &#x202e; [D](http://d.test)"
WIDE = "\n\n| alpha | beta |\n|---|---|\n| abcdefghijklmnopqrstuvwxyz | 1 |\n\n" + fenced(
    "x = '" + "y" * 70 + "'", "text"
)


def test_a_reply_stays_text_on_a_narrow_screen_with_no_colour(configure):
    configure([HOSTILE + WIDE])
    with Terminal("chat", *LOCAL, columns=24, NO_COLOR="1") as terminal:
        terminal.send("Go.")
        terminal.wait_for_line(">")
        assert "Reasoning" in terminal.text and "ponder" not in terminal.text
        terminal.type(CTRL_O)
        terminal.wait_for("Let me ponder.")
        assert terminal.leave() == 0 and terminal.is_sane
    joined = re.sub(r"[\s│]", "", terminal.text)
    assert r"A\x1b[2J\x1b]0;title\x07[red]B[/red]<b>C</b>&#x202e;D(http://d.test)" in joined
    assert "y" * 70 in joined and "wxyz" in joined and not terminal.screen.title
    codes = {int(code) for codes in re.findall(rb"\x1b\[([\d;]+)m", terminal.raw) for code in codes.split(b";")}
    assert max(codes) < 30


def test_a_dumb_terminal_gets_no_escape_codes(configure):
    server = configure([fenced("print(6 * 7)"), "It is **42**."])
    with Terminal("chat", *LOCAL, TERM="dumb") as terminal:
        terminal.wait_for_line(">")
        terminal.type("one\rtwo\r")
        terminal.answer()
        assert terminal.leave() == 0 and terminal.is_sane
    assert b"\x1b" not in terminal.raw and "It is 42." in terminal.text and "220 tokens" in terminal.text
    assert said(server.requests[0]) == ["one\ntwo"]


def test_run_has_the_same_display_and_resumes_in_it(configure):
    server = configure([fenced("print(6 * 7)"), NEVER_ANSWERS, "It is **42**. TERMINATE"])
    with Terminal("run", *LOCAL, "--name", "sum", "Go.") as terminal:
        terminal.answer("yes")
        terminal.wait_until(lambda: len(server.requests) == 2)
        terminal.type(CTRL_C)
        assert terminal.exit_code() == 130 and terminal.is_sane
    with Terminal("run", "--resume", "sum") as terminal:
        terminal.answer()
        assert terminal.exit_code() == 0 and terminal.is_sane
    assert terminal.text.count("6 * 7") == 1 and "It is 42." in terminal.text and "220 tokens" in terminal.text
    assert not re.search("TERMINATE|HUMAN INPUT", terminal.text)


def test_an_unmarked_paste_at_a_question_is_one_reason(configure):
    server = configure([WAITS, "Very well."])
    with Terminal("chat", *LOCAL) as terminal:
        terminal.send("Go.")
        terminal.wait_until(lambda: terminal.line.endswith("›"))
        terminal.type("\rdo not\rrun it\r")
        terminal.wait_for("Very well.")
        assert terminal.leave() == 0
    assert not Path("coding/ran").exists() and said(server.requests[-1])[2:] == ["do not\nrun it"]


def test_a_command_at_a_question_is_not_sent_to_the_model(configure):
    server = configure([WAITS])
    with Terminal("chat", *LOCAL) as terminal:
        terminal.send("Go.")
        terminal.answer("/undo")
        terminal.wait_for("Commands work at the > prompt.")
        terminal.answer("/exit")
        assert terminal.exit_code() == 0 and terminal.is_sane and "The chat is saved." in terminal.text
    assert len(server.requests) == 1 and not Path("coding/ran").exists()


def test_a_finished_run_says_so_and_takes_a_follow_up(configure):
    server = configure(["42. TERMINATE", "84. TERMINATE"])
    with Terminal("run", "Go.", *LOCAL) as terminal:
        terminal.answer("Double it.")
        terminal.answer()
        assert terminal.exit_code() == 0 and terminal.text.count("The task is done. Enter: finish") == 2
    assert said(server.requests[-1])[-1] == "Double it."


def test_a_groups_runner_does_not_go_back_to_code_that_was_stopped(configure):
    Path("team.yaml").write_text("""
agents: [{name: me, type: user_proxy, runs_code: false}, {name: coder}, {name: runner, type: user_proxy}]
selection: round_robin
limits: {max_rounds: 3}
""")
    configure([WAITS, "Understood."])
    with Terminal("chat", "--team", "team.yaml", *LOCAL) as terminal:
        terminal.send("Go.")
        terminal.answer("a")
        terminal.wait_for("begun 2")
        terminal.type(CTRL_C)
        terminal.send("Never mind.")
        terminal.wait_for("Understood.")
        assert terminal.leave() == 0
    assert Path("coding/ran").read_text() == "x"
