import sys
import threading
from functools import partial
from urllib.parse import urlsplit

import pytest
from websockets import ConnectionClosedError, InvalidStatus
from websockets.sync import client

import convo
from cast import assistant, fenced, proxy
from convo.io import IOWebsockets

serving = partial(IOWebsockets.run_server_in_thread, port=0)
connect = partial(client.connect, proxy=None)


def echo(stream):
    stream.print("You said", stream.input(), sep=": ", end="!")


def read_until(websocket, text):
    received = ""
    while text not in received:
        received += websocket.recv(timeout=20)
    return received


def test_a_person_chats_over_the_socket(drive, capsys):
    def chat(stream):
        user = proxy(human_input_mode="ALWAYS")
        result = drive(user).initiate_chat(assistant(["Which tea?", "One 绿茶."]), message=stream.input("Order: "))
        stream.print(result.stop_reason)

    with serving(on_connect=chat) as uri, connect(uri) as websocket:
        assert websocket.recv() == "Order: "
        websocket.send("Tea, please.")
        assert "Which tea?" in read_until(websocket, "Reply to assistant")
        websocket.send("绿茶".encode())
        assert "One 绿茶." in read_until(websocket, "Reply to assistant")
        websocket.send("exit")
        assert list(websocket) == ["human_exit\n"]
    assert capsys.readouterr().out == ""


def test_each_client_has_its_own_stream():
    with serving(on_connect=echo) as uri, connect(uri) as first, connect(uri) as second:
        second.send("two")
        first.send("one")
        assert (list(first), list(second)) == (["You said: one!"], ["You said: two!"])


def test_a_client_that_leaves_has_approved_nothing(tmp_path, caplog):
    ended = threading.Event()

    def chat(stream):
        try:
            user = convo.UserProxyAgent("user", code_execution_config={"work_dir": tmp_path, "use_docker": False})
            user.initiate_chat(assistant([fenced("open('made', 'w')")]), message="Go.")
        finally:
            ended.set()

    with serving(on_connect=chat) as uri:
        with connect(uri) as websocket:
            read_until(websocket, "about to run")
        assert ended.wait(20)
    assert not (tmp_path / "made").exists() and "on_connect failed" not in caplog.text


def test_a_failure_is_logged_and_closes_only_that_connection(caplog):
    with serving(on_connect=lambda stream: stream.print(1 / int(stream.input()))) as uri:
        with connect(uri) as websocket, pytest.raises(ConnectionClosedError, match="1011"):
            websocket.send("0")
            websocket.recv()
        with connect(uri) as websocket:
            websocket.send("2")
            assert websocket.recv() == "0.5\n"
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("origin", "options"),
    [
        ("http://localhost:8000", {}),
        ("http://127.0.0.1", {}),
        ("https://app.example", {"origins": ["https://app.example"]}),
        ("null", {"origins": None}),
    ],
)
def test_local_and_listed_pages_may_connect(origin, options):
    with serving(on_connect=echo, **options) as uri, connect(uri, origin=origin) as websocket:
        websocket.send("hello")
        assert websocket.recv() == "You said: hello!"


@pytest.mark.parametrize("origin", ["https://app.example", "http://localhost.example", "null"])
def test_other_pages_may_not(origin):
    with serving(on_connect=echo) as uri, pytest.raises(InvalidStatus, match="403"), connect(uri, origin=origin):
        pass


def test_a_port_in_use_is_an_error_until_its_server_stops():
    with serving(on_connect=echo) as uri:
        port = urlsplit(uri).port
        with pytest.raises(OSError, match="in use"), serving(on_connect=echo, port=port):
            pass
    with serving(on_connect=echo, port=port) as again:
        assert again == uri


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "websockets.sync.server", None)
    with pytest.raises(convo.MissingExtraError, match=r"\[websockets\]"), serving(on_connect=echo):
        pass
