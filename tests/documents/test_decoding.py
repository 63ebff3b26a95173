import io
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from convo.code_utils import execute_code
from convo.documents._plain import plain_text
from convo.io import IOConsole
from convo.runtime._text import decode

AROUND = ["{}", "name,city\nAnna,{}\nBob,Leeds\n", "Export\r\nItem;Amount\r\n{};1.250,50\r\n"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("word", ["café", "Größe", "España", "Málaga", "12,50 €", "it’s", "Søren", "25 °C", "Ação"])
def test_one_western_word_is_enough(word, encoding):
    for text in (around.format(word) for around in AROUND):
        assert decode(text.encode(encoding)).text == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("我家的猫很可爱。", "gb18030"),
        ("我們今天下午開會討論預算。", "big5"),
        ("名前,金額\n田中,12\n", "cp932"),
        ("회의는 월요일 오전 열 시에 시작합니다.", "euc-kr"),
        ("Имя;Сумма\nИван;12\n", "cp1251"),
        ("Город;Сумма\nМосква;12\n", "koi8-r"),
        ("Plain words here.", "utf-16-le"),
        ("Привет, как дела у тебя сегодня?", "utf-16-le"),
    ],
)
def test_one_line_is_enough_for_other_scripts(text, encoding):
    assert decode(text.encode(encoding)).text == text


@pytest.mark.parametrize("text", ["Vië Sôrî-Beçlânü", "Taru 👩\u200d🎨 ✅", "26 ℃, 93 µm", "1+AGE-2", "~{ab~}", ""])
def test_utf_8_is_never_taken_for_another_encoding(text):
    for whole in (around.format(text) for around in [*AROUND, '<meta charset="windows-1252">{} é']):
        assert decode(whole.encode()).text == whole


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_be_far_down(encoding):
    text = "north,12\n" * 50_000 + "Besançon,3\n"
    assert decode(text.encode(encoding)).text == text


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_the_encoding_is_one_that_open_takes(encoding):
    assert decode("Date,Amount\n1,2\n".encode(encoding)).encoding == encoding


def test_a_named_encoding_is_obeyed():
    assert decode("Łódź".encode("cp1250"), ["cp1250"]).text == "Łódź"
    assert decode("\ufeffé".encode(), ["utf-8"]).text == "é"


def test_reading_a_config_list_loads_no_detector():
    Path("list.json").write_text('[{"model": "café"}]', "utf-16")
    program = "import sys, convo; print(ascii(convo.config_list_from_json('list.json')), 'chardet' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed == "[{'model': 'caf\\xe9'}] False\n"


@pytest.mark.parametrize("data", [random.Random(1).randbytes(5000), bytes(4096), b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0"])
def test_binary_data_is_refused(data):
    with pytest.raises(ValueError, match="binary"):
        plain_text(data)


@pytest.mark.parametrize("text", ["\x1b[31mfailed\x1b[0m\n", "a\x01b\x01c\n", "the server stopped\0 and went on\n"])
def test_text_may_hold_control_characters(text):
    assert plain_text(text.encode()) == text


def test_a_legacy_console_gets_each_thing_once():
    with mock.patch("sys.stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\n")) as console:
        IOConsole().print("café", "茶\ud83c", 3, flush=True)
        assert console.buffer.getvalue() == b"caf\xe9 ?? 3\n"


def test_printing_works_on_a_mock():
    with mock.patch("sys.stdout") as console:
        IOConsole().print("茶")
    console.write.assert_any_call("茶")


def test_a_script_in_another_encoding_is_named_and_left_alone():
    Path("old.py").write_bytes(script := "print('café')".encode("cp1252"))
    exit_code, output, _ = execute_code(filename="old.py", work_dir=".", use_docker=False)
    assert (exit_code, output) == (1, "Cannot run old.py: it is not UTF-8 text. Save it as UTF-8.")
    assert Path("old.py").read_bytes() == script
