"""A conversation as one file, with its charts."""

import base64
from pathlib import Path

import pytest

import convo
from cast import assistant, command, fenced, runner
from convo.io._items import CodeRun, NewFile, Reply, UserTurn
from convo.teams._export import write_export

PNG = b"\x89PNG\r\n\x1a\n"
URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


def test_a_stored_run_shows_its_chart_and_its_output_once():
    save = fenced(f"open('chart.png', 'wb').write({PNG!r}); print(6 * 7)")
    with convo.durable("job"):
        runner().initiate_chat(assistant([save, save, "See ![it](chart.png) TERMINATE"]), message="Draw.")
    page = command("runs", "export", "job").stdout
    assert page.count("<img") == page.count(URL) == 1 and page.count("<code>42") == 2
    assert "TERMINATE" not in page and "exitcode" not in page


def test_only_real_images_are_embedded():
    Path("private.png").write_bytes(PNG)
    Path("link.png").symlink_to("private.png")
    Path("text.png").write_text("not a picture")
    files = [NewFile("", name, str(Path.cwd()), is_chart=True) for name in ("link.png", "text.png", "gone.png")]
    write_export(Path("chat.html"), files, title="<Sales>")
    page = Path("chat.html").read_text()
    assert "<img" not in page and page.count("New file: ") == 3 and "&lt;Sales&gt;" in page


def test_markdown():
    items = [UserTurn("me", "Go"), Reply("bot", "*Hi*"), CodeRun("me", output="```\x1b", exit_code=0)]
    write_export(Path("chat.md"), [*items, NewFile("", "chart", data_url=URL)], title="Sales")
    assert Path("chat.md").read_text() == (
        f"# Sales\n\n**me**\n\nGo\n\n**bot**\n\n*Hi*\n\nOutput\n\n````text\n```\\x1b\n````\n\n![An image]({URL})\n"
    )


@pytest.mark.parametrize(("name", "advice"), [("chat.pdf", "must end in"), ("taken.md", "cannot be written")])
def test_a_path_that_will_not_do(name, advice):
    Path("taken.md").mkdir()
    with pytest.raises(ValueError, match=advice):
        write_export(Path(name), [], title="Sales")
