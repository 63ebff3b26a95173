import io
import os
import zipfile
from pathlib import Path

import pytest

import convo
from convo.coding._attachments import attach, split_attachments, with_attachments
from convo.runtime._errors import LimitError, MissingFileError, MisuseError

TABLE = b"city,amount\nOslo,3\n"


def stream(data=TABLE):
    return io.BytesIO(data)


def zipped(member):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(member, "<x/>")
    return data.getvalue()


def test_a_file_is_copied_once_and_other_data_is_never_overwritten(work):
    (source := Path("sales.csv")).write_bytes(TABLE)
    assert [attach(source, work), attach(source, work)] == ["sales.csv", "sales.csv"]
    source.write_bytes(TABLE.replace(b"3", b"4"))
    assert [attach(source, work), attach(source, work)] == ["sales-2.csv", "sales-2.csv"]
    assert {path.name: path.read_bytes()[-2:] for path in work.iterdir()} == {
        "sales.csv": b"3\n",
        "sales-2.csv": b"4\n",
    }


def test_a_file_in_the_work_folder_stays_where_it_is(work):
    assert attach(stream(), work, "in/a.csv") == "in/a.csv"
    assert attach(work / "in" / "a.csv", work) == "in/a.csv"
    assert [path.name for path in work.rglob("*.csv")] == ["a.csv"]


def test_a_file_system_with_no_hard_links_is_no_obstacle(work, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    assert [attach(stream(data), work, "a.tar.gz") for data in (b"1", b"2")] == ["a.tar.gz", "a-2.tar.gz"]
    assert (work / "a.tar.gz").read_bytes() == b"1"


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (TABLE, "data.csv"),
        ("Försäljning\n\nort;belopp\nÅre;1,5\nUmeå;2\n".encode("cp1252"), "data.csv"),
        ("a\tb\n1\t2\n".encode("utf-16"), "data.tsv"),
        (b'[\n{"a": 1, "b": 2}\n]', "data.json"),
        (b'{"a": 1}\n{"a": 2}\n', "data.jsonl"),
        (b"[INFO] started\n[INFO] stopped\n", "data.txt"),
        (zipped("xl/workbook.xml"), "data.xlsx"),
        (zipped("notes.txt"), "data.zip"),
        (b"%PDF-1.7", "data.pdf"),
        (b"\x89PNG\r\n", "data.png"),
        (bytes(range(256)), "data.bin"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_piped_data_is_named_by_its_content(work, data, name):
    assert attach(stream(data), work) == name
    assert (work / name).read_bytes() == data


def test_what_cannot_be_read_is_refused_by_name(work, tmp_path):
    with pytest.raises(MissingFileError, match=r"no file gone\.csv"):
        attach(Path("gone.csv"), work)
    with pytest.raises(MisuseError, match="is a folder"):
        attach(tmp_path, work)
    with pytest.raises(MisuseError, match="cannot be read"):
        attach(Path("x" * 5000), work)
    with pytest.raises(MisuseError, match="is empty"):
        attach(stream(b""), work)
    assert not work.exists()


def test_too_much_data_or_a_broken_stream_leaves_nothing(work, monkeypatch):
    class Dropped(io.BytesIO):
        def read(self, size):
            if data := super().read(size):
                return data
            raise ConnectionResetError("the upload was dropped")

    with pytest.raises(MisuseError, match="was dropped"):
        attach(Dropped(TABLE), work, "a.csv")
    monkeypatch.setattr(convo.limits, "attachment_bytes", len(TABLE) - 1)
    Path("big.csv").write_bytes(TABLE)
    for source, name in ((Path("big.csv"), None), (stream(), "a.csv"), (stream(), None)):
        with pytest.raises(LimitError, match="attachment_bytes"):
            attach(source, work, name)
    assert list(work.iterdir()) == []


@pytest.mark.parametrize("name", ["../a", "/a", "", ".", "a\nb", "a\\b", ".env", ".sandbox/a", "x" * 300])
def test_a_name_that_code_could_not_use_is_refused(work, tmp_path, name):
    with pytest.raises(MisuseError):
        attach(stream(), work, name)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_no_link_in_the_work_folder_is_followed(work, tmp_path):
    work.mkdir(parents=True)
    (outside := tmp_path / "outside").mkdir()
    (outside / "mine.csv").write_bytes(TABLE)
    (work / "out").symlink_to(outside)
    (work / "a.csv").symlink_to(outside / "mine.csv")
    assert attach(stream(), work, "a.csv") == "a-2.csv"
    with pytest.raises(MisuseError, match="behind a link"):
        attach(stream(), work, "out/b.csv")
    with pytest.raises(MisuseError, match="link out of the work folder"):
        attach(work / "a.csv", work)
    assert [path.name for path in outside.iterdir()] == ["mine.csv"]


def test_a_message_describes_its_files_and_gives_back_the_users_words(work):
    messy = attach(stream(b"Sales\n\ncity;amount\nOslo;1,5\nBergen;2,5\n"), work, "Q1 sales, final.csv")
    names = [messy, attach(stream(b"%PDF-1.7"), work), *(attach(stream(), work, f"{n}.csv") for n in range(6))]
    message = with_attachments("Sum it up.\n- briefly", names, work)
    assert ".clean/Q1_sales_final.csv has the columns city, amount." in message
    assert "5.csv has the columns" in message
    assert "could not be read" not in message
    assert split_attachments(message) == ("Sum it up.\n- briefly", names)
    assert split_attachments(with_attachments("", [messy], work)) == ("", [messy])
    assert split_attachments(with_attachments("Hello.", [], work)) == ("Hello.", [])
