import os
import re

import pytest

import convo
from cast import KEY, assistant, proxy
from convo.runtime._secrets import keep_private, remember_secret
from convo.testing import tool_call
from convo.tools.builtin import file_tools
from sample_documents import pdf, word


@pytest.fixture
def top(tmp_path):
    (tmp_path / "top").mkdir()
    (tmp_path / "top-secret").mkdir()
    (tmp_path / "top-secret" / "plan.txt").write_text("plan")
    return tmp_path / "top"


def test_a_model_writes_lists_and_reads(top, drive):
    calls = [
        tool_call("write_file", path="notes/茶.txt", content="green\r\n"),
        tool_call("list_files"),
        tool_call("list_files", path="notes"),
        tool_call("read_file", path="notes/../notes/茶.txt"),
        tool_call("read_file", path="absent.txt"),
    ]
    agent, user = assistant([*calls, "TERMINATE"]), proxy()
    for tool in file_tools(top):
        convo.register_function(tool, caller=agent, executor=user)
    history = drive(user).initiate_chat(agent, message="Go.").chat_history
    assert [message["content"] for message in history if message["role"] == "tool"] == [
        "Wrote 7 bytes to notes/茶.txt.",
        "notes/",
        "茶.txt (7 bytes)",
        "green\r\n",
        "Error: Cannot use 'absent.txt': No such file or directory.",
    ]


def test_only_readers_are_idempotent_and_read_only_has_no_writer(top):
    assert {tool.name: tool.idempotent for tool in file_tools(top)} == {
        "list_files": True,
        "read_file": True,
        "write_file": False,
    }
    assert [tool.name for tool in file_tools(top, read_only=True)] == ["list_files", "read_file"]
    with pytest.raises(convo.ConvoError, match="no folder at"):
        file_tools(top / "absent", read_only=True)


@pytest.mark.parametrize("path", ["../top-secret/plan.txt", "{outside}/plan.txt", "door/plan.txt", "link", "dangling"])
def test_no_path_leaves_the_folder(top, path):
    outside = top.with_name("top-secret")
    (top / "door").symlink_to(outside)
    (top / "link").symlink_to(outside / "plan.txt")
    (top / "dangling").symlink_to(outside / "new.txt")
    list_files, read_file, write_file = file_tools(top)
    for use in (list_files, read_file, lambda path: write_file(path, "changed")):
        with pytest.raises(PermissionError, match="outside the folder"):
            use(path.format(outside=outside))
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("plan.txt", "plan")]
    assert list_files() == "[No entries.]"


def test_a_link_that_stays_inside_works(top):
    (top / "real.txt").write_text("old")
    (top / "link.txt").symlink_to("real.txt")
    _, read_file, write_file = file_tools(top)
    write_file("link.txt", "new")
    assert read_file(str(top / "real.txt")) == "new"


def test_a_link_put_in_place_after_the_check_is_not_followed(top, monkeypatch):
    _, read_file, write_file = file_tools(top)
    (top / "door").symlink_to(top.with_name("top-secret"))
    monkeypatch.setattr("convo.tools.builtin._files.Folder._locate", lambda self, name, hidden: top / name)
    for use in (read_file, lambda path: write_file(path, "changed")):
        with pytest.raises(OSError, match="Cannot use"):
            use("door/plan.txt")


@pytest.mark.parametrize(
    "name", [".env", "a/.ENV.local", "OAI_CONFIG_LIST.json", ".cache/41/x", ".convo/runs/x", ".git/config", "runs/x"]
)
def test_private_files_are_not_listed_read_or_made(top, name):
    keep_private(top / "runs")
    list_files, read_file, write_file = file_tools(top)
    with pytest.raises(PermissionError, match="private"):
        write_file(name, "planted")
    assert not any(top.iterdir())
    (top / name).parent.mkdir(parents=True, exist_ok=True)
    (top / name).write_text("secret")
    (top / "innocent.txt").symlink_to(name)
    for path in (name, "innocent.txt"):
        with pytest.raises(PermissionError, match="private"):
            read_file(path)
    assert list_files("a" if name.startswith("a/") else ".") == "[No entries.]"


def test_a_config_list_of_any_name_is_hidden_and_a_known_key_is_masked(top):
    (top / "models.json").write_text('[{"model": "m"}]')
    convo.config_list_from_json(str(top / "models.json"))
    remember_secret(KEY)
    (top / ".env.example").write_text(f"KEY={KEY}")
    list_files, read_file, _ = file_tools(top)
    assert "models.json" not in list_files()
    assert read_file(".env.example") == "KEY=[key hidden]"


def test_long_results_say_how_to_get_the_rest(top, monkeypatch):
    monkeypatch.setattr(convo.limits, "output_bytes", 1000)
    list_files, read_file, write_file = file_tools(top)
    write_file("long.txt", text := "aé茶🍵" * 700)
    for number in range(100):
        (top / f"{number:03}").mkdir()
        (top / f"file-{number:03}").touch()

    def pieces(read, start=0):
        result = read(start)
        assert len(result.encode()) <= 1000
        piece, _, note = result.partition("\n[Cut")
        return [piece, *(pieces(read, int(re.search(r"start=(\d+)", note)[1])) if note else [])]

    assert "".join(pieces(lambda start: read_file("long.txt", start))) == text
    assert len("\n".join(pieces(lambda start: list_files(".", start))).splitlines()) == 201


def test_encodings_and_what_is_not_text(top):
    _, read_file, write_file = file_tools(top, max_bytes=100)
    (top / "wide").write_text("café", "utf-16")
    (top / "old").write_text("café", "cp1252")
    (top / "binary").write_bytes(b"abcd\0")
    (top / "large").write_text("x" * 101)
    os.mkfifo(top / "pipe")
    assert read_file("wide") == read_file("old") == read_file("old", encoding="cp1252") == "café"
    with pytest.raises(ValueError, match="Cannot read old: it is not utf-8 text"):
        read_file("old", encoding="utf-8")
    problems = {"binary": "not a text", "large": "100 bytes", "pipe": "regular", ".": "regular"}
    for name, problem in problems.items():
        with pytest.raises((OSError, ValueError), match=problem):
            read_file(name)
    with pytest.raises(IsADirectoryError):
        write_file(".", "text")


def test_a_document_is_read_as_text_and_never_replaced_by_text(top):
    _, read_file, write_file = file_tools(top)
    (top / "report.pdf").write_bytes(report := pdf("First.", "Second."))
    (top / "cut.docx").write_bytes(word("")[:200])
    assert read_file("report.pdf") == "[Page 1]\nFirst.\n\n[Page 2]\nSecond."
    with pytest.raises(ValueError, match=r"^Cannot read cut\.docx: it is damaged"):
        read_file("cut.docx")
    with pytest.raises(FileExistsError, match=r"report\.pdf"):
        write_file("report.pdf", "First, corrected.")
    assert (top / "report.pdf").read_bytes() == report
