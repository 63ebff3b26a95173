"""JSON logs, and AutoGen's runtime logging."""

import io
import json
import logging
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import convo
from cast import KEY, assistant, bot, command, proxy
from convo import runtime_logging
from convo.logger import BaseLogger
from convo.logger.file_logger import FileLogger
from convo.logger.logger_utils import to_dict
from convo.observability import log_json
from model_server import Fault, tool_call


@pytest.fixture(autouse=True)
def no_listener_fails(caplog):
    yield
    runtime_logging.stop()
    assert not [each.getMessage() for each in caplog.get_records("call") if "callback" in each.msg]


@pytest.fixture
def chat(serve, drive):
    def add(a: int) -> dict:
        """Add one."""
        return {"sum": a + 1, "key": KEY}

    def chat():
        server = serve([tool_call("add", a=1), "plum TERMINATE"])
        config = server.config(api_key=KEY, temperature=0, stream=True, default_headers={"X-Token": "hunter2"})
        helper, user = convo.AssistantAgent("helper", llm_config={"config_list": [config]}), proxy()
        convo.register_function(add, caller=helper, executor=user)
        return drive(user).initiate_chat(helper, message="plum")

    return chat


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def query(sql):
    with closing(sqlite3.connect("logs.db")) as database:
        return database.execute(sql).fetchall()


@pytest.mark.parametrize("include_text", [False, True])
def test_a_json_log_has_text_only_on_request_and_never_a_key(chat, include_text):
    with log_json("logs/events.jsonl", include_text=include_text):
        chat()
    chat()
    path = Path("logs/events.jsonl")
    text = path.read_text()
    steps = [(line["event"], line["agent"]) for line in lines(text) if line["event"].endswith("finished")]
    model = ("model_call_finished", "helper")
    assert steps == [model, ("tool_call_finished", "user"), model, ("chat_finished", "user")]
    assert ("plum" in text) == include_text and KEY not in text and "hunter2" not in text and "token_delta" not in text
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_json_log_goes_to_stderr_a_stream_or_a_logger(capsys, caplog):
    caplog.set_level(logging.INFO, "app")
    with log_json(), log_json(stream := io.StringIO()), log_json(logging.getLogger("app")):
        proxy().initiate_chat(bot("b", "100%s"), message="Hi.", max_turns=1)
    assert capsys.readouterr().err.splitlines() == stream.getvalue().splitlines() == caplog.messages
    assert len(caplog.messages) == 4
    with pytest.raises(TypeError, match="a path"):
        log_json(True)


def test_sqlite_has_what_autogen_programs_query(chat):
    session = runtime_logging.start()
    assert runtime_logging.logging_enabled() and isinstance(runtime_logging.get_connection(), sqlite3.Connection)
    result = chat()
    runtime_logging.log_event("me", "mine", thing=object())
    runtime_logging.stop()
    runtime_logging.log_event("me", "too late")
    assert not runtime_logging.logging_enabled() and runtime_logging.get_connection() is None
    _, (*_, session_id, source, request, response, is_cached, _, began, ended) = query("SELECT * FROM chat_completions")
    request, response = json.loads(request), json.loads(response)
    assert (session_id, source, is_cached) == (session, "helper", 0) and began <= ended
    assert (request["model"], request["temperature"], request["messages"][1]["content"]) == ("gpt-4o", 0, "plum")
    assert request["tools"][0]["function"]["name"] == "add" and response["usage"]["total_tokens"] == 110
    assert response["choices"][0]["message"]["content"] == "plum TERMINATE"
    paid = result.cost["usage_excluding_cached_inference"]["total_cost"]
    assert query("SELECT SUM(cost) FROM chat_completions") == [(pytest.approx(paid),)]
    assert query("SELECT name, class FROM agents") == [("user", "UserProxyAgent"), ("helper", "AssistantAgent")]
    joined = "chat_completions JOIN agents USING (wrapper_id) JOIN oai_wrappers USING (wrapper_id)"
    assert query(f"SELECT name FROM {joined} JOIN oai_clients USING (client_id)") == [("helper",)] * 2
    assert query("SELECT source_name, function_name, args, json_extract(returns, '$.sum') FROM function_calls") == [
        ("user", "add", '{"a": 1}', 2)
    ]
    heard = query("SELECT source_name, agent_class_name, json_state FROM events WHERE event_name = 'received_message'")
    assert heard[0] == ("helper", "AssistantAgent", '{"message": "plum", "sender": "user", "valid": true}')
    assert len(heard) == 4
    assert query("SELECT json_state FROM events WHERE source_name = 'me'") == [
        ('{"thing": "<<non-serializable: object>>"}',)
    ]
    stored = Path("logs.db").read_bytes()
    assert KEY.encode() not in stored and b"hunter2" not in stored


def test_sqlite_takes_threads_failures_and_further_sessions_but_no_replays(serve):
    def job(number):
        proxy().initiate_chat(assistant(["Fine."]), message=str(number), max_turns=1)

    for _ in range(2):
        runtime_logging.start()
        with convo.durable("job"), ThreadPoolExecutor(4) as pool:
            list(pool.map(job, range(8)))
    with pytest.raises(convo.ModelError):
        convo.OpenAIWrapper(**serve([Fault(404)]).config()).create(prompt="Hi.")
    assert query("SELECT COUNT(*) FROM chat_completions GROUP BY session_id ORDER BY MIN(id)") == [(8,), (1,)]
    assert "error" in json.loads(query("SELECT response FROM chat_completions")[-1][0])["response"]


def test_the_file_logger_has_autogens_keys(chat):
    session = runtime_logging.start(logger_type="file", config={"filename": "mine.log"})
    chat()
    text = Path("autogen_logs/mine.log").read_text()

    def having(key):
        return [line for line in lines(text) if key in line]

    assert [(each["agent_name"], each["session_id"]) for each in having("agent_type")] == [
        ("user", session),
        ("helper", session),
    ]
    assert [each["request"]["model"] for each in having("invocation_id")] == ["gpt-4o"] * 2
    assert [each["input_args"] for each in having("returns")] == ['{"a": 1}']
    assert KEY not in text and "hunter2" not in text


def test_a_logger_of_ones_own_gets_agents_and_completions_but_no_key(chat):
    calls = []

    def recording(name):
        return lambda self, *args, **kwargs: calls.append((name, args, kwargs)) or "id"

    mine = type("Mine", (BaseLogger,), {name: recording(name) for name in BaseLogger.__abstractmethods__})
    assert runtime_logging.start(mine()) == "id"
    chat()
    runtime_logging.stop()
    last = {name: args for name, args, _ in calls}
    assert last.keys() == BaseLogger.__abstractmethods__ - {"get_connection"} and KEY not in repr(calls)
    source, _, response = last["log_chat_completion"][3:6]
    assert (source.name, response.choices[0].message.content) == ("helper", "plum TERMINATE")
    assert last["log_function_use"][1].__name__ == "add"


@pytest.mark.parametrize(
    ("arguments", "said"), [({"logger_type": "csv"}, "Unknown logger type"), ({"config": {"dbname": "notes"}}, "notes")]
)
def test_a_logger_that_cannot_start_says_so_and_harms_nothing(arguments, said):
    Path("notes").write_text("Not a database. " * 20)
    with pytest.raises(ValueError, match=said):
        runtime_logging.start(**arguments)
    assert not runtime_logging.logging_enabled() and Path("notes").read_text() == "Not a database. " * 20


def test_to_dict_opens_objects_and_survives_cycles():
    class Box:
        def __repr__(self):
            return "box"

    box = Box()
    vars(box).update(items=(1, box), path=Path("a"), secret=1, function=len)
    assert to_dict(box, exclude=("secret",), no_recursive=(Path,)) == {
        "items": [1, "box"],
        "path": "a",
        "function": "len",
    }


def test_autogens_import_paths():
    Path("old.py").write_text(
        "import autogen\n"
        "from autogen.logger.base_logger import BaseLogger\n"
        "autogen.logger.setLevel('INFO')\n"
        "print(len(autogen.runtime_logging.start(config={'dbname': ':memory:'})))"
    )
    assert command("exec", "old.py").stdout == "36\n"


def test_an_agent_can_be_logged_without_its_settings():
    logger = FileLogger()
    logger.log_new_agent(bot("a"))
    row = json.loads(Path(logger.log_file).read_text())
    assert (row["agent_name"], row["args"]) == ("a", {})
