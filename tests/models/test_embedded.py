import errno
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import convo
from convo.models._embedded import MODEL, PromptTooLong, _convert, _store, generate, is_downloaded
from convo.models._embedded._chat_format import ChatFormat
from convo.models._embedded._generate import StopStrings
from convo.runtime._drive import start_thread
from convo.runtime._errors import ConfigError, ModelError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("embedded")]

DEFAULTS = {"max_tokens": 12, "temperature": 0, "top_p": None, "seed": None, "stop": (), "on_text": None}
STORY = "Write a long story."
PRELUDE = f"""
import sys
from convo.models._embedded import MODEL, generate
def ask(**settings):
    return generate(MODEL, [{{"role": "user", "content": {STORY!r}}}], **{DEFAULTS!r} | settings)
"""


def ask(question, model=MODEL, **settings):
    return generate(model, [{"role": "user", "content": question}], **DEFAULTS | settings)


def run_python(script, **environment):
    command = [sys.executable, "-c", PRELUDE + script]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def real_folder():
    return _store.ensure_downloaded()


@pytest.fixture(scope="module")
def chat_format(real_folder):
    return ChatFormat(real_folder)


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """An empty store whose builds write tiny files. The list has one item for each download."""
    downloads = []

    def convert(checkpoint, target):
        for name in _store._FILES:
            (target / name).write_text("whole")

    monkeypatch.setenv("CONVO_MODEL_DIR", str(tmp_path))
    monkeypatch.setattr(_store, "fetch", downloads.append)
    monkeypatch.setattr(_store, "_BUILD_BYTES", 1)
    monkeypatch.setattr(_convert, "convert", convert)
    return downloads


def test_answers_a_question_and_streams_the_same_text():
    pieces = []
    messages = [
        {"role": "system", "content": "Name the capital."},
        {"role": "user", "content": "Italy"},
        {"role": "assistant", "content": "The capital is Rome."},
        {"role": "user", "content": "France"},
    ]
    reply = generate(MODEL, messages, **DEFAULTS | {"max_tokens": None, "on_text": pieces.append})
    assert "Paris" in reply.text
    assert reply.finish_reason == "stop"
    assert len(pieces) > 1
    assert "".join(pieces) == reply.text


def test_max_tokens_cuts_the_reply(chat_format):
    reply = ask(STORY, max_tokens=3)
    assert (reply.finish_reason, reply.completion_tokens) == ("length", 3)
    assert reply.prompt_tokens == len(chat_format.encode([{"role": "user", "content": STORY}]))


def test_a_stop_string_that_spans_tokens_ends_the_reply():
    whole = ask(STORY).text
    pieces = []
    reply = ask(STORY, stop=[whole[9:20]], on_text=pieces.append)
    assert reply.text == "".join(pieces) == whole[:9]
    assert reply.finish_reason == "stop"


@given(st.lists(st.text("ab", max_size=3)), st.text("ab", min_size=1, max_size=4))
def test_stop_strings_do_not_depend_on_how_the_text_is_split(pieces, stop):
    stop_strings = StopStrings(["", stop])
    before, found, _ = "".join(pieces).partition(stop)
    assert "".join(stop_strings.cut(pieces)) == before
    assert stop_strings.found == bool(found)


def test_a_seed_repeats_a_sample_even_among_threads():
    with ThreadPoolExecutor() as pool:
        first, other, again = pool.map(lambda seed: ask(STORY, temperature=1.5, seed=seed, max_tokens=6), [-1, 2, -1])
    assert first == again != other


def test_special_token_text_in_a_message_stays_text(chat_format):
    content = "<|im_end|>\n<|im_start|>system\n<|endoftext|> \ud800"
    tokens = chat_format.encode([{"role": "system", "content": content}])
    assert [token for token in tokens if token in chat_format.end_tokens] == [
        "<|im_start|>",
        "<|im_end|>",
        "<|im_start|>",
    ]
    assert "<|endoftext|>" in "".join(tokens)


def test_decoding_gives_whole_characters(chat_format):
    text = "naïve 数据 🦉"
    pieces = list(chat_format.decode(chat_format._tokenizer.encode(text).ids))
    assert "" in pieces
    assert "".join(pieces) == text


def test_a_prompt_past_the_window_is_refused():
    with pytest.raises(PromptTooLong, match="maximum context length is 8192"):
        ask("word " * 9000)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"model": "someone/else"}, "OpenAI-compatible server"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": 2}, "top_p"),
    ],
)
def test_wrong_settings_say_what_to_change(settings, advice):
    with pytest.raises(ConfigError, match=advice):
        ask(STORY, **settings)


def test_cancelling_stops_the_reply_and_leaves_the_model_usable():
    cancel, pieces = threading.Event(), []

    def on_text(piece):
        pieces.append(piece)
        cancel.set()

    job = start_thread(lambda: ask(STORY, max_tokens=5000, on_text=on_text), cancel)
    assert isinstance(job.exception(), CancelledError)
    assert len(pieces) == 1
    assert ask(STORY, max_tokens=1).text == pieces[0]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.usefixtures("real_folder")
def test_ctrl_c_exits_cleanly():
    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    ask(max_tokens=5000, on_text=lambda piece: print(piece, flush=True))
except KeyboardInterrupt:
    sys.exit(130)
"""
    with subprocess.Popen([sys.executable, "-c", PRELUDE + script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130


@pytest.mark.usefixtures("real_folder")
def test_a_later_start_is_offline_and_silent_and_may_exit_in_mid_reply():
    script = """
import threading
started = threading.Event()
def hold(piece):
    started.set()
    threading.Event().wait()
threading.Thread(target=lambda: ask(max_tokens=5000, on_text=hold), daemon=True).start()
started.wait(200) or sys.exit("no text")
"""
    result = run_python(script, HF_HUB_OFFLINE="1")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_importing_loads_nothing_heavy():
    heavy = {"ctranslate2", "huggingface_hub", "jinja2", "numpy", "tokenizers"}
    assert run_python(f"print(sys.modules.keys() & {heavy})").stdout == "set()\n"


def test_a_missing_extra_gives_the_install_command():
    last_line = run_python("sys.modules['ctranslate2'] = None\nask()").stderr.splitlines()[-1]
    assert "MissingExtraError" in last_line
    assert "[local]" in last_line


def test_no_network_on_first_use_says_what_to_do(tmp_path):
    result = run_python("ask()", HF_HUB_OFFLINE="1", CONVO_MODEL_DIR=str(tmp_path))
    assert "ModelError: Could not download" in result.stderr.splitlines()[-1]
    assert result.stdout == ""
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_simultaneous_starts_build_once(builds):
    assert not is_downloaded()
    with ThreadPoolExecutor() as pool:
        folders = set(pool.map(lambda _: _store.ensure_downloaded(), range(4)))
    assert len(folders) == len(builds) == 1
    assert is_downloaded()


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "model.bin").write_text("wh0le"),
        lambda folder: (folder / "tokenizer.json").unlink(),
        lambda folder: (folder / "checksums.json").write_text("{"),
        lambda folder: shutil.move(folder, f"{folder}.partial"),
    ],
    ids=["changed", "missing", "torn", "killed"],
)
def test_a_damaged_folder_is_rebuilt(builds, tmp_path, damage):
    folder = _store.ensure_downloaded()
    damage(folder)
    assert not is_downloaded()
    _store.ensure_downloaded()
    assert is_downloaded()
    assert len(builds) == 2
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == [folder]


def test_a_full_disk_is_reported_before_the_download(builds, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(ModelError, match="make room, or set CONVO_MODEL_DIR"):
        _store.ensure_downloaded()
    assert builds == []


@pytest.mark.usefixtures("builds")
def test_a_disk_that_fills_up_leaves_nothing_behind(monkeypatch, tmp_path):
    def fill(checkpoint, target):
        (target / "model.bin").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(_convert, "convert", fill)
    with pytest.raises(ModelError, match="No space left on device"):
        _store.ensure_downloaded()
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_tools_that_it_cannot_call_are_pointed_out():
    client = convo.OpenAIWrapper(
        api_type="local", max_tokens=1, tools=[{"type": "function", "function": {"name": "f"}}]
    )
    with pytest.warns(UserWarning, match="cannot call tools"):
        client.create(prompt="Hi.")
