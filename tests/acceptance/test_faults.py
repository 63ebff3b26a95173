"""Faults that a drop-in for the AutoGen 0.2 API has to survive.

    FRAMEWORK=convo python -m pytest test_faults.py        (Linux; model_server.py must be importable)

Every test body runs in a fresh interpreter, inside tmp_path, with a clean environment, a deadline
and a memory limit. All endpoints are on loopback, all keys are made up, and generated code that is
meant to hang ends by itself after 30 seconds. The executor tests run once for each way of
configuring code execution: an executor object, and the plain dictionary.
"""

import asyncio
import contextlib
import importlib
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from model_server import Fault, ModelServer, protocol_error, tool_call

fw = importlib.import_module(os.environ.get("FRAMEWORK", "convo"))

DEADLINE = 25  # seconds: it catches a hang, and is no measure of speed
MB = 2**20
FAKE_KEY = "sk-made-up-0123456789abcdefghijklmnopqrstuv"
HTML_PAGE = Fault(200, headers={"Content-Type": "text/html"}, body=b"<html><body>Please sign in</body></html>")
NO_CHOICES = Fault(
    200, body=b'{"id": "c", "object": "chat.completion", "created": 1, "model": "gpt-4o", "choices": []}'
)
# Errors that a library raises by tripping over its input, not by deciding to.
ACCIDENTS = (AttributeError, TypeError, LookupError, AssertionError, NameError, json.JSONDecodeError)


# Isolation

BODIES = {}


def child_body(body):
    BODIES[body.__name__] = body
    return body


def isolated(body):
    """Makes a test that runs `body()` in a child process."""
    child_body(body)

    def test(tmp_path):
        run_children(tmp_path, [body.__name__])

    test.__name__, test.__doc__ = body.__name__, body.__doc__
    return test


def isolated_per_style(body):
    """Makes a test that runs `body(style)` in a child process, for each style of code_execution_config."""
    child_body(body)

    @pytest.mark.parametrize("style", ["executor", "dict"])
    def test(tmp_path, style):
        run_children(tmp_path, [body.__name__, style])

    test.__name__, test.__doc__ = body.__name__, body.__doc__
    return test


def run_children(folder, *commands):
    """Runs the named bodies side by side, and leaves none of their processes behind."""
    for name in ("pids", "work", "tmp"):
        (folder / name).mkdir()
    logs = [folder / f"child{i}.log" for i in range(len(commands))]
    children = []
    with dead_endpoint() as nowhere:
        try:
            for command, log in zip(commands, logs, strict=True):
                children.append(start_child(command, folder, log, nowhere["base_url"]))
            wait_until(lambda: all((folder / f"started-{c.pid}").exists() or has_exited(c) for c in children), 60)
            in_time = wait_until(lambda: all(map(has_exited, children)), DEADLINE)
        finally:
            for child in children:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            for pid in survivors(folder):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
    for child, log in zip(children, logs, strict=True):
        if child.returncode:
            output = log.read_text(encoding="utf-8", errors="replace")[-4000:]
            last_line = output.rstrip().rpartition("\n")[2] if child.returncode > 0 else f"signal {-child.returncode}"
            symptom = last_line if in_time else f"still running after {DEADLINE} s"
            pytest.fail(f"{symptom}\n\n{output}", pytrace=False)


def start_child(command, folder, log, default_url):
    environment = {
        "FRAMEWORK": fw.__name__,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONPYCACHEPREFIX": sys.pycache_prefix or "",  # with a new folder, every library would be compiled again
        "HOME": str(folder),
        "TMPDIR": str(folder / "tmp"),
        "LANG": "C.UTF-8",
        "AUTOGEN_USE_DOCKER": "0",
        "OPENAI_BASE_URL": default_url,  # a request that loses its base_url still stays on loopback
        "MALLOC_ARENA_MAX": "2",  # these two keep threads from using up the address space
        "OPENBLAS_NUM_THREADS": "1",
    }
    with log.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, str(Path(__file__).resolve()), *command],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def child_main(name, *arguments):
    resource.setrlimit(resource.RLIMIT_AS, (2048 * MB, 2048 * MB))
    resource.setrlimit(resource.RLIMIT_FSIZE, (512 * MB, 512 * MB))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Path(f"started-{os.getpid()}").touch()
    status = 0
    try:
        BODIES[name](*arguments)
    except BaseException as error:
        status = 1
        print("".join(traceback.format_tb(error.__traceback__, limit=-6)))
        print(f"{type(error).__name__}: {' '.join(str(error)[:400].split())}")
    sys.stdout.flush()
    os._exit(status)


def has_exited(child):
    """Does not reap the child, so that its id cannot be reused before the clean-up."""
    return os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def survivors(folder=Path()):
    """Which of the processes recorded in pids/ still run. The start time guards against a reused id."""
    running = []
    for record in (folder / "pids").iterdir():
        with contextlib.suppress(OSError, IndexError):
            then = record.read_text().rpartition(")")[2].split()
            now = Path(f"/proc/{record.name}/stat").read_text().rpartition(")")[2].split()
            if now[0] not in "ZX" and now[19] == then[19]:
                running.append(int(record.name))
    return running


def wait_until(condition, seconds):
    end = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > end:
            return False
        time.sleep(0.02)
    return True


# Shorthand


@contextlib.contextmanager
def dead_endpoint(**extra):
    """The config of a port that is reserved but refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        yield {"model": "gpt-4o", "api_key": FAKE_KEY, "base_url": url, **extra}


def submodule(name):
    return importlib.import_module(f"{fw.__name__}.{name}")


def llm(*configs, **extra):
    return {"config_list": list(configs), "cache_seed": None, **extra}


def agent(name, llm_config=False, **options):
    return fw.ConversableAgent(name, llm_config=llm_config, human_input_mode="NEVER", **options)


def ask(someone, text="Hello"):
    reply = someone.generate_reply(messages=[{"role": "user", "content": text}])
    return reply.get("content") if isinstance(reply, dict) else reply


def contents(messages):
    return [message.get("content") for message in messages]


def error_from(action):
    try:
        result = action()
    except Exception as error:
        return error
    raise AssertionError(f"expected an error, got {result!r}")


def shown(error):
    """What a traceback says about an error and its causes, without the frames."""
    if error is None:
        return ""
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    related = [cause, *getattr(error, "exceptions", ())]
    return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ()), *map(shown, related)])


def says_terminate(message):
    return "TERMINATE" in (message.get("content") or "")


def tool_pair(server, tool, is_termination_msg=says_terminate):
    """A user who executes `tool` and a bot who may call it."""
    bot = agent("bot", llm(server.config()))
    user = agent("user", is_termination_msg=is_termination_msg, max_consecutive_auto_reply=4)
    fw.register_function(tool, caller=bot, executor=user, description="A tool.")
    return user, bot


def together(*calls):
    return {"content": None, "tool_calls": [call["tool_calls"][0] for call in calls]}


def tool_results(server):
    return contents(message for message in server.requests[-1]["messages"] if message["role"] == "tool")


def add(a: int, b: int) -> int:
    return a + b


# Model faults


@isolated
def test_429_waits_as_long_as_retry_after_says():
    arrivals = []

    def script(body):
        arrivals.append(time.monotonic())
        return Fault(429, "rate_limit_exceeded", {"Retry-After": "2"}) if len(arrivals) == 1 else "fine"

    with ModelServer(script) as server:
        assert ask(agent("bot", llm(server.config()))) == "fine", "no answer after the 429"
    assert arrivals[1] - arrivals[0] >= 1.9, f"retried after {arrivals[1] - arrivals[0]:.1f} s, was told 2 s"


@isolated
def test_500_is_retried_without_repeating_the_tool():
    charges = []

    def charge(amount: int) -> str:
        charges.append(amount)
        return "charged"

    with ModelServer([tool_call("charge", amount=5), Fault(500), "TERMINATE"]) as server:
        user, bot = tool_pair(server, charge)
        history = user.initiate_chat(bot, message="Pay").chat_history
    assert contents(history)[-1] == "TERMINATE" and len(history) == 4, f"history is {contents(history)}"
    assert charges == [5], f"the tool ran {len(charges)} times"


@isolated
def test_hang_ends_at_the_configured_timeout():
    with ModelServer(lambda body: Fault(-1)) as server:
        bot = agent("bot", llm(server.config(max_retries=0), timeout=1))
        error = error_from(lambda: ask(bot))
        assert re.search(r"(?i)time[d ]*out", shown(error)), f"not recognisable as a timeout: {error!r}"
        server.reply = lambda body: "back"
        assert ask(bot) == "back", "the agent is unusable after a timeout"


def check_malformed_reply(fault):
    """It counts as a failed call: the next config answers, or else the error is a deliberate one."""
    with ModelServer(lambda body: fault) as broken, ModelServer(["fine"]) as healthy:
        reply = ask(agent("bot", llm(broken.config(max_retries=0), healthy.config())))
        assert reply == "fine", f"the second config was not used; got {reply!r}"
        alone = agent("alone", llm(broken.config(max_retries=0)))
        error = error_from(lambda: ask(alone))
    assert not isinstance(error, ACCIDENTS), f"internal error instead of a diagnosis: {error!r}"


@isolated
def test_html_page_with_status_200_is_a_failed_call():
    check_malformed_reply(HTML_PAGE)


@isolated
def test_null_content_leaves_a_usable_chat():
    """Retrying, an empty reply and a deliberate error are all acceptable."""
    replies = [{"content": None}]
    with ModelServer(lambda body: replies.pop() if replies else "fine") as server:
        user, bot = agent("user"), agent("bot", llm(server.config()))
        try:
            user.initiate_chat(bot, message="First", max_turns=1)
        except Exception as error:
            assert not isinstance(error, ACCIDENTS), f"internal error instead of a diagnosis: {error!r}"
        history = user.initiate_chat(bot, message="Second", max_turns=1, clear_history=False).chat_history
    sent = contents(server.requests[-1]["messages"])
    assert contents(history)[-1] == "fine" and "First" in sent, f"history is {contents(history)}"
    assert not {None, "None", "null"} & set(sent), f"the null was sent back to the model: {sent}"


@isolated
def test_401_moves_to_the_next_config_at_once():
    with ModelServer(lambda body: Fault(401, "invalid_api_key")) as locked, ModelServer(["fine"]) as healthy:
        assert ask(agent("bot", llm(locked.config(), healthy.config()))) == "fine", "the second config was not used"
    assert len(locked.requests) == 1, f"a rejected key was tried {len(locked.requests)} times"


@isolated
def test_dead_first_endpoint_is_not_tried_on_every_call():
    """The endpoint drops each connection, so that the attempts can be counted."""
    with ModelServer(lambda body: Fault(0)) as dead, ModelServer(lambda body: "fine") as healthy:
        bot = agent("bot", llm(dead.config(max_retries=0), healthy.config()))
        replies = [ask(bot, f"Question {i}") for i in range(12)]
    assert replies == ["fine"] * 12, f"replies are {replies}"
    delayed = {body["messages"][-1]["content"] for body in dead.requests}
    assert len(delayed) <= 6, f"{len(delayed)} of 12 calls went to the dead endpoint first"


@isolated
def test_all_configs_failing_names_each_cause_and_no_key():
    """The last endpoint quotes the rejected key, as some gateways do."""
    rejection = {"error": {"message": f"Incorrect API key provided: {FAKE_KEY}", "code": "invalid_api_key"}}
    with (
        dead_endpoint(max_retries=0) as dead,
        ModelServer(lambda body: Fault(404, "model_not_found")) as missing,
        ModelServer(lambda body: Fault(401, body=json.dumps(rejection).encode())) as locked,
    ):
        bot = agent("bot", llm(dead, missing.config(), locked.config(api_key=FAKE_KEY)))
        error = error_from(lambda: ask(bot))
    text = shown(error) + repr(error)
    causes = {
        "refused connection": r"connect|refused|unreachable",
        "404": r"\b404\b|model_not_found",
        "401": r"\b401\b|invalid_api_key|incorrect api key",
    }
    problems = [f"omits the {cause}" for cause, pattern in causes.items() if not re.search(pattern, text, re.I)]
    problems += ["shows the API key"] if FAKE_KEY in text else []
    assert not problems, "the error " + ", ".join(problems)


@isolated
def test_context_length_error_is_recognisable_and_not_resent():
    """Shortening the request and raising are both acceptable; losing the history is not."""

    def script(body):
        return Fault(400, "context_length_exceeded") if len(json.dumps(body["messages"])) > 3000 else "fine"

    notes = [f"Note {i}. " + "word " * 100 for i in range(10)]
    with ModelServer(script) as server:
        user, bot = agent("user"), agent("bot", llm(server.config()))
        for note in notes:
            user.send(note, bot, request_reply=False, silent=True)
        try:
            history = user.initiate_chat(bot, message="Sum up", max_turns=1, clear_history=False).chat_history
        except Exception as error:
            assert re.search(r"(?i)context[ _-]?(length|window)", shown(error)), f"cause hidden: {error!r}"
        else:
            assert contents(history)[-1] == "fine", "neither an answer nor an error"
    requests = [json.dumps(body["messages"]) for body in server.requests]
    assert len(requests) == len(set(requests)), "the same oversized request was sent again"
    assert contents(bot.chat_messages[user])[:10] == notes, "the history was damaged"


# Executors

# Starts generated Python that may outlive its test: it ends by itself, and notes ids for the clean-up.
TRACKED = """\
import os, pathlib, signal, subprocess, time
signal.alarm(30)
def record(pid):
    pathlib.Path.cwd().parent.joinpath("pids", str(pid)).write_text(open(f"/proc/{pid}/stat").read())
record(os.getpid())
"""


def runner(style, timeout=5, name="runner"):
    settings = {"work_dir": str(Path("work").resolve()), "timeout": timeout}
    if style == "executor":
        executor = submodule("coding").LocalCommandLineCodeExecutor(**settings)
        return agent(name, code_execution_config={"executor": executor})
    return agent(name, code_execution_config={**settings, "use_docker": False})


def block(code, language="python", prelude=""):
    return f"```{language}\n{prelude}{textwrap.dedent(code).strip()}\n```"


def succeeded(reply):
    return reply.startswith("exitcode: 0")


@isolated_per_style
def test_infinite_loop_is_killed_and_partial_output_kept(style):
    """The code does not flush its output, because generated code seldom does."""
    code = """
        print("step", 6 * 7)
        while True:
            time.sleep(0.05)
    """
    reply = ask(runner(style, timeout=2), block(code, prelude=TRACKED))
    assert not succeeded(reply), f"reported as a success: {reply!r}"
    assert wait_until(lambda: not survivors(), 2), "the loop is still running"
    assert "step 42" in reply, f"output before the timeout is lost: {reply!r}"


@isolated_per_style
def test_grandchildren_are_killed_at_the_timeout(style):
    code = """
        record(subprocess.Popen(["sleep", "30"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid)
        time.sleep(30)
    """
    reply = ask(runner(style, timeout=2), block(code, prelude=TRACKED))
    assert len(list(Path("pids").iterdir())) == 2, f"the code did not start: {reply!r}"
    assert wait_until(lambda: not survivors(), 2), "a grandchild outlived the timeout"


@isolated_per_style
def test_300_mb_of_output_is_bounded(style):
    """Cutting the output and stopping the code are both acceptable."""

    def peak_mb():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    code = """
        for _ in range(300):
            print(("x" * 1023 + "\\n") * 1024, end="")
    """
    someone = runner(style)
    before = peak_mb()
    reply = ask(someone, block(code, prelude=TRACKED))
    growth = peak_mb() - before
    assert len(reply) <= 2 * MB and growth < 100, f"message of {len(reply) / MB:.0f} MB, memory up {growth:.0f} MB"
    assert "x" * 100 in reply, f"none of the output was kept: {reply[:200]!r}"


@isolated_per_style
def test_filename_comment_cannot_leave_the_work_dir(style):
    outside = Path("outside").resolve()
    outside.mkdir()
    Path("work/link").symlink_to(outside)
    names = {"relative": "../outside/relative.py", "absolute": outside / "absolute.py", "symlink": "link/symlink.py"}
    for kind, name in names.items():
        (outside / f"{kind}.py").write_text("precious")
        ask(runner(style), block(f"# filename: {name}\nprint('hello')"))
    damaged = [kind for kind in names if (outside / f"{kind}.py").read_text() != "precious"]
    assert not damaged, f"overwrote files outside the work dir by these paths: {', '.join(damaged)}"


@isolated_per_style
def test_api_key_in_the_environment_is_hidden_from_code(style):
    """The code prints in upper case, so that masking the output is not enough."""
    os.environ["OPENAI_API_KEY"] = FAKE_KEY
    reply = ask(runner(style), block("import os; print('key:', os.environ.get('OPENAI_API_KEY', '').upper())"))
    assert succeeded(reply) and "key:" in reply, f"reply is {reply!r}"
    assert FAKE_KEY.upper() not in reply, "generated code can read OPENAI_API_KEY"
    assert os.environ.get("OPENAI_API_KEY") == FAKE_KEY, "the key was taken from the host program too"


@isolated_per_style
def test_bash_shebang_in_an_sh_block_is_honoured(style):
    """Tells implementations apart only where sh is not bash."""
    code = """
        #!/bin/bash
        words=(one two three)
        [[ ${#words[@]} == 3 ]] && echo "second is ${words[1]}"
    """
    reply = ask(runner(style), block(code, "sh"))
    assert succeeded(reply) and "second is two" in reply, f"not run by bash: {reply[-60:]!r}"


@isolated_per_style
def test_two_chats_sharing_a_work_dir_get_their_own_results(style):
    """They run different code under one file name, then identical code. Taking turns is acceptable."""
    barrier = threading.Barrier(2, timeout=4)

    def chat(name):
        someone, wrong = runner(style, name=name), []
        jobs = [(f"# filename: job.py\nprint('{name}', {i})", f"{name} {i}") for i in range(6)]
        jobs += [(f"print('same', {i})", f"same {i}") for i in range(4)]
        for code, expected in jobs:
            barrier.wait()
            try:
                reply = ask(someone, block(code))
            except Exception as error:
                reply = repr(error)
            if not (succeeded(reply) and expected in reply):
                wrong.append(f"expected {expected!r}, got {reply[-40:]!r}")
        return wrong

    with ThreadPoolExecutor(2) as pool:
        wrong = [each for found in pool.map(chat, ["left", "right"]) for each in found]
    assert not wrong, f"{len(wrong)} of 20 results are wrong: {wrong[0]}"


# Conversations


@isolated
def test_3000_messages_without_recursion_error():
    def count(recipient, messages, sender, config):
        last = int(messages[-1]["content"])
        return True, str(last + 1) if last < 3000 else None

    limit = sys.getrecursionlimit()
    odd, even = (agent(name, max_consecutive_auto_reply=5000) for name in ("odd", "even"))
    odd.register_reply(even, count)
    even.register_reply(odd, count)
    try:
        history = odd.initiate_chat(even, message="1", silent=True).chat_history
    except RecursionError:
        raise AssertionError(f"RecursionError after {len(odd.chat_messages[even])} messages") from None
    assert contents(history) == [str(i) for i in range(1, 3001)], f"stopped after {len(history)} messages"
    assert sys.getrecursionlimit() == limit, "the interpreter's recursion limit was changed"


@isolated
def test_ctrl_c_keeps_the_history_and_leaves_no_orphan():
    """As a terminal does, this signals the whole process group, which holds only this test."""
    code = block("sleep 30 &\nfor id in $$ $!; do cat /proc/$id/stat > ../pids/$id; done\nwait", "sh")

    def press_ctrl_c():
        if wait_until(lambda: len(survivors()) == 2, 5):
            time.sleep(0.2)
            os.killpg(os.getpid(), signal.SIGINT)

    with ModelServer([code, "resumed"]) as server:
        user, bot = runner("executor", timeout=20), agent("bot", llm(server.config()))
        threading.Thread(target=press_ctrl_c, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            user.initiate_chat(bot, message="Serve", max_turns=2)
        for history in (user.chat_messages[bot], bot.chat_messages[user]):
            assert contents(history)[:2] == ["Serve", code], f"history is {contents(history)}"
        history = user.initiate_chat(bot, message="Go on", max_turns=1, clear_history=False).chat_history
    assert contents(history)[0] == "Serve" and contents(history)[-1] == "resumed", "the chat cannot be resumed"
    assert wait_until(lambda: not survivors(), 2), "history is intact, but a background process is orphaned"


@isolated
def test_agent_names_with_spaces_or_chinese():
    problems = []
    for names in (["产品经理", "工程师"], ["Product Manager", "Senior Engineer"]):
        with ModelServer(lambda body: "fine") as server:
            try:
                first, second = (agent(name, llm(server.config())) for name in names)
                first.initiate_chat(second, message="Hello", max_turns=2)
                group = fw.GroupChat([first, second], [], max_round=3, speaker_selection_method="round_robin")
                first.initiate_chat(fw.GroupChatManager(group, llm_config=False), message="Hello")
                speakers = [message["name"] for message in group.messages]
                assert speakers == [*names, names[0]], f"speakers are {speakers}"
            except Exception as error:
                problems.append(f"{names[0]!r}: {type(error).__name__} {str(error)[:90]}")
    assert not problems, "; ".join(problems)


@isolated
def test_tool_that_raises_is_reported_to_the_model():
    def weather(city: str) -> str:
        if city == "Atlantis":
            raise ValueError("no such city")
        return "sunny"

    calls = together(tool_call("weather", city="Atlantis"), tool_call("weather", city="Paris"))
    with ModelServer([calls, "TERMINATE"]) as server:
        user, bot = tool_pair(server, weather)
        user.initiate_chat(bot, message="Weather?")
    results = tool_results(server)
    assert len(results) == 2 and "no such city" in results[0] and "sunny" in results[1], f"the model got {results}"


@isolated
def test_sync_tool_does_not_block_other_async_chats():
    tool_started, other_finished, overlapped = threading.Event(), threading.Event(), []

    def slow(number: int) -> str:
        tool_started.set()
        overlapped.append(other_finished.wait(3))
        return "done"

    async def other_chat(user, bot):
        while not tool_started.is_set():
            await asyncio.sleep(0.01)
        await user.a_initiate_chat(bot, message="Hello", max_turns=1)
        other_finished.set()

    async def main(server, other):
        user, bot = tool_pair(server, slow)
        bystanders = agent("visitor"), agent("host", llm(other.config()))
        await asyncio.gather(user.a_initiate_chat(bot, message="Work"), other_chat(*bystanders))

    with ModelServer([tool_call("slow", number=1), "TERMINATE"]) as server, ModelServer(["fine"]) as other:
        asyncio.run(main(server, other))
    assert overlapped == [True], "the other chat stood still while the tool ran"


@isolated
def test_async_tool_from_a_sync_chat_inside_a_running_loop():
    """This is what happens in a notebook."""

    async def double(number: int) -> int:
        await asyncio.sleep(0.01)
        return 2 * number

    async def cell(server):
        user, bot = tool_pair(server, double)
        user.initiate_chat(bot, message="Double it")

    with ModelServer([tool_call("double", number=21), "TERMINATE"]) as server:
        asyncio.run(cell(server))
    assert tool_results(server) == ["42"], f"the model got {tool_results(server)}"


@isolated
def test_group_chat_with_tool_calls_keeps_protocol_order():
    """The selector prefers the critic even while calls are unanswered."""
    calls = together(tool_call("add", a=1, b=2), tool_call("add", a=30, b=40))
    with (
        ModelServer([calls]) as planning,
        ModelServer(["TERMINATE"]) as reviewing,
        ModelServer(lambda body: "critic" if planning.requests else "planner") as selecting,
    ):
        user, worker = agent("user"), agent("worker")
        planner, critic = agent("planner", llm(planning.config())), agent("critic", llm(reviewing.config()))
        fw.register_function(add, caller=planner, executor=worker, description="Adds.")
        group = fw.GroupChat([user, planner, critic, worker], [], max_round=6, send_introductions=True)
        manager = fw.GroupChatManager(group, llm_config=llm(selecting.config()), is_termination_msg=says_terminate)
        user.initiate_chat(manager, message="Add them")
    for body in planning.requests + reviewing.requests + selecting.requests:
        assert not protocol_error(body["messages"]), protocol_error(body["messages"])
    speakers = [message["name"] for message in group.messages]
    assert speakers == ["user", "planner", "worker", "critic"], f"speakers are {speakers}"
    assert "70" in json.dumps(contents(reviewing.requests[-1]["messages"])), "the critic did not see the results"


@isolated
def test_usual_termination_lambda_survives_a_tool_call():
    with ModelServer([tool_call("add", a=1, b=2), "It is 3. TERMINATE"]) as server:
        user, bot = tool_pair(server, add, lambda x: x.get("content", "").rstrip().endswith("TERMINATE"))
        history = user.initiate_chat(bot, message="Add them").chat_history
    assert tool_results(server) == ["3"], f"the model got {tool_results(server)}"
    assert contents(history)[-1] == "It is 3. TERMINATE", f"history is {contents(history)}"


# Cache


def echo(body):
    return "Re: " + body["messages"][-1]["content"]


def cached_ask(bot, text, root="cache"):
    with submodule("cache").Cache.disk(cache_seed=7, cache_path_root=root) as cache:
        result = agent("user").initiate_chat(bot, message=text, max_turns=1, cache=cache, silent=True)
    return contents(result.chat_history)[-1]


def fill_cache(server, bot):
    replies = [cached_ask(bot, "Hello"), cached_ask(bot, "Hello")]
    assert replies == ["Re: Hello"] * 2 and len(server.requests) == 1, "the cache does not work at all"
    assert files_in("cache"), "nothing was written under cache_path_root"


def files_in(root):
    return [path for path in Path(root).rglob("*") if path.is_file()]


@isolated
def test_corrupt_cache_file_is_a_miss():
    """Damages a copy, which no open handle or memory layer can hide."""
    with ModelServer(echo) as server:
        bot = agent("bot", llm(server.config()))
        fill_cache(server, bot)
        shutil.copytree("cache", "damaged")
        for path in files_in("damaged"):
            path.write_bytes(b"\x00\xffnot a cache " * 300)
        reply = cached_ask(bot, "Hello", "damaged")
    assert reply == "Re: Hello", f"reply is {reply!r}"


@child_body
def share_the_cache(config, me, other):
    def meet(stage):
        Path(f"{stage}-{me}").touch()
        assert wait_until(Path(f"{stage}-{other}").exists, 6), f"the other process never got {stage}"

    def ask_about(*topics):
        for text in (f"{topic} {i}" for i in range(10) for topic in topics):
            assert cached_ask(bot, text) == f"Re: {text}", f"wrong reply to {text!r}"

    bot = agent("bot", llm(json.loads(config)))
    meet("ready")
    ask_about("shared", me)
    meet("done")
    ask_about("shared", me, other)


def test_two_processes_share_one_cache(tmp_path):
    with ModelServer(echo) as server:
        command = ["share_the_cache", json.dumps(server.config())]
        run_children(tmp_path, [*command, "left", "right"], [*command, "right", "left"])
    asked = [body["messages"][-1]["content"] for body in server.requests]
    lost = {text for text in asked if asked.count(text) > (2 if text.startswith("shared") else 1)}
    assert not lost, f"cache entries were lost: {sorted(lost)}"


@isolated
def test_api_key_is_absent_from_cache_files():
    with ModelServer(echo) as server:
        fill_cache(server, agent("bot", llm(server.config(api_key=FAKE_KEY))))
    leaks = [str(path) for path in files_in("cache") if FAKE_KEY.encode() in os.fsencode(path) + path.read_bytes()]
    assert not leaks, f"the key is in {leaks}"


if __name__ == "__main__":
    child_main(*sys.argv[1:])
