"""What a model is told about the files that a task names, and the clean copies that it is offered."""

import csv
import os
import re
import shutil
from pathlib import Path

import pytest

import convo
from cast import KEY, ROOT, command
from convo.coding._file_notes import files_outside, with_brief_file_notes, with_file_notes
from convo.runtime._secrets import keep_private, remember_secret
from convo.tools.builtin import table_tool
from sample_workbooks import Formula, workbook

WORK = Path("coding")
MESSY = "Till roll\n\nshop;amount\nMill;1.250\nCafé;2.500,50\n"
CLEAN = "shop,amount\nMill,1250\nCafé,2500.50\n"


@pytest.fixture(autouse=True)
def work_folder(clean_room):
    WORK.mkdir()


def note_on(name, content):
    (WORK / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return with_file_notes(f"Add up {name}.", WORK).split("\n\n", 2)[2]


def copy_in(note):
    return WORK / re.search(r"\.clean/\S*\w", note)[0]


def test_convo_run_names_the_real_columns_of_an_export_and_a_copy_that_float_can_read(configure):
    server = configure(lambda _: "TERMINATE")
    original = Path(shutil.copy(ROOT / "coding/export.csv", WORK)).read_bytes()
    command("run", "--yes", "What is the total amount in coding/export.csv?").check_returncode()
    told = server.requests[0]["messages"][-1]["content"]
    assert told.startswith("What is the total amount in export.csv?") and "columns Date, City, Product, Amount." in told
    rows = list(csv.DictReader(copy_in(told).read_text(encoding="utf-8").splitlines()))
    assert sum(float(row["Amount"]) for row in rows) == 6658.5 and rows[0]["City"] == "Zürich"
    assert (WORK / "export.csv").read_bytes() == original and b"Z\xfcrich;" in original and b"\r\n" in original
    assert [path.name for path in WORK.glob("[!.]*")] == ["export.csv"]


@pytest.mark.parametrize(
    "content",
    [
        "Export\n\nJour;Région;Payé\n13/01/2026;Rhône;2.831,50\n".encode(),
        "sep=;\nJour;Région;Payé\n13/01/2026;Rhône;12\n".encode("utf-8-sig"),
        "Jour,Région,Payé\n2026-01-13,Île-de-France,12\n".encode("cp1252"),
        workbook({"Ventes": [["Jour", "Région", "Payé"], ["13/01/2026", "Rhône", 12]]}),
    ],
    ids=["title", "sep", "cp1252", "workbook"],
)
@pytest.mark.parametrize("name", ["orders.csv", "orders.XLS"])
def test_the_columns_are_true_whatever_the_file_is_called(name, content):
    assert "has the columns Jour, Région, Payé." in note_on(name, content)


def test_a_clean_table_gets_no_copy():
    assert note_on("till.csv", CLEAN) == "till.csv has the columns shop, amount. Convert numbers with float()."
    assert os.listdir(WORK) == ["till.csv"]  # noqa: PTH208


def test_ambiguous_numbers_are_said_and_not_left_to_float():
    note = note_on("till.csv", "shop;amount\nMill;1.250\n")
    brief = with_brief_file_notes("Add up the amount in till.csv.", WORK)
    assert all("1.25 or 1250" in each and "float" not in each for each in (note, brief))


@pytest.mark.parametrize("name", ["Umsätze 2026 (1).csv", "销售.csv", "my files/till.csv"])
def test_a_name_may_hold_spaces_and_any_letters(name):
    (WORK / "my files").mkdir()
    (WORK / name).write_text(CLEAN, encoding="utf-8")
    assert f"\n\n{name} has the columns" in with_file_notes(f"请看coding/{name}的总数", WORK)


def test_notes_are_added_once():
    (WORK / "till.csv").write_text(MESSY, encoding="utf-8")
    once = with_file_notes("Add up till.csv, all of till.csv.", WORK)
    assert with_file_notes(once, WORK) == once and once.count("has the columns") == 1


def test_nothing_is_overwritten_and_a_copy_follows_its_original():
    first = copy_in(note_on("till.csv", MESSY))
    first.write_text("what code saved")
    second, third = (copy_in(note_on("till.csv", text)) for text in (MESSY, MESSY + "Inn;1,5\n"))
    assert first.read_text() == "what code saved" and second.read_text(encoding="utf-8") == CLEAN
    assert third.read_text(encoding="utf-8") == CLEAN + "Inn,1.5\n" and copy_in(note_on("till.csv", MESSY)) == second


@pytest.mark.parametrize("plant", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(Path("outside").absolute())])
def test_what_code_planted_at_the_place_of_a_copy_is_passed_over(plant):
    (WORK / ".clean").mkdir()
    plant(WORK / ".clean/till.csv")
    assert copy_in(note_on("till.csv", MESSY)).read_text(encoding="utf-8") == CLEAN and not Path("outside").exists()


def test_a_link_in_place_of_the_folder_is_not_followed_and_no_copy_is_promised():
    Path("outside").mkdir()
    (WORK / ".clean").symlink_to(Path("outside").absolute())
    note = note_on("till.csv", MESSY)
    assert "could not be saved" in note and "delimiter ';'" in note and "float" not in note
    assert not list(Path("outside").iterdir())


def test_private_files_links_out_and_fifos_are_neither_described_nor_copied():
    (WORK / ".convo").mkdir()
    for path in (WORK / ".convo/log.csv", WORK / "keys.csv", Path("outside.csv")):
        path.write_text(MESSY, encoding="utf-8")
    keep_private(WORK / "keys.csv")
    (WORK / "alias.csv").symlink_to("keys.csv")
    (WORK / "out.csv").symlink_to("../outside.csv")
    os.mkfifo(WORK / "pipe.csv")
    task = "Read .convo/log.csv, keys.csv, alias.csv, out.csv and pipe.csv."
    assert with_file_notes(task, WORK) == task and not (WORK / ".clean").exists()
    assert files_outside(task, WORK) == ["out.csv"]


def test_a_key_in_a_file_is_not_told():
    remember_secret(KEY)
    assert KEY[:12] not in note_on("app.log", "x" * 85 + KEY) + note_on("till.csv", f"{KEY}\n{CLEAN}")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "it is empty"),
        ("a.csv", bytes(range(256)) * 4 + bytes(200), "binary"),
        ("a.log", bytes(range(256)) * 4 + bytes(200), "binary"),
        ("a.csv", 'a,b\n1,"2\n', "line 2 is not valid CSV"),
        ("a.csv", "a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells"),
        ("a.csv", "%PDF-1.4\n1 0 obj\n<<>>\nendobj\n", "it is a PDF"),
        ("a.xls", "<html><table><tr><td>1</td></tr></table></html>", "HTML"),
        ("a.xlsx", workbook({"A": [["a"]]})[:200], "damaged"),
        ("a.xlsx", (ROOT / "tests/documents/fixtures/encrypted.xlsx").read_bytes(), "encrypted"),
        ("a.xlsx", workbook({"A": [["text" * 100]] * 100}), "CONVO_LIMIT_TABLE_BYTES"),
        ("a.csv", "a,b\n" * 10_000, "CONVO_LIMIT_TABLE_BYTES"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(name, content, cause, monkeypatch):
    monkeypatch.setattr(convo.limits, "table_bytes", 20_000)
    [line] = note_on(name, content).splitlines()
    assert line.startswith(name) and cause in line and "columns" not in line


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("a.txt", "shop\tamount\nMill\t1,5\n".encode("utf-16"), ".clean/a.csv has the columns shop, amount."),
        ("a.txt", "Dear Kim, hello\nWell, goodbye\n", "a.txt is plain text"),
        ("a.json", '[{"a": 1}, {"b": 2}]', "keys a, b. Some lack"),
        ("a.json", '[{"a": 1}, 2]', "a.json starts with"),
        ("a.json", '{"é": 1}'.encode("utf-16"), ".clean/a.json holds an object with the keys é."),
        ("a.csv", '"net, in euros",tax\n1,2\n', 'columns "net, in euros", tax.'),
        ("a.csv", ",".join(f"c{n}" for n in range(50)), "c39 and 10 more. It has no rows."),
    ],
)
def test_what_is_told_of_other_files(name, content, told):
    assert told in note_on(name, content)


MONTH = [["shop", "amount"], ["Mill", 1]]


@pytest.mark.parametrize(
    ("sheets", "task", "expected"),
    [
        ({"Cover": [["Report"], ["By Kim"]], "May": MONTH}, "Add up", "shop,amount\nMill,1\n"),
        ({"Old": [["shop", "amount"], ["Inn", 9]], "May": MONTH}, "Add up", "shop,amount\nMill,1\n"),
        ({"Staff": [["name", "age"], ["Kim", 3]], "May": MONTH}, "Add up the amount in", "shop,amount\nMill,1\n"),
        ({"May": MONTH, "June": MONTH}, "Add up", "sheet,shop,amount\nMay,Mill,1\nJune,Mill,1\n"),
        ({"May": MONTH, "June": [*MONTH, ["Inn", 2]]}, "Add up June in", "shop,amount\nMill,1\nInn,2\n"),
    ],
)
def test_every_sheet_is_named_and_a_small_model_gets_the_one_that_the_task_is_about(sheets, task, expected):
    note = note_on("book.xlsx", workbook(sheets, hidden=["Old"]))
    assert all(f'"{name}"' in note for name in sheets)
    assert copy_in(with_brief_file_notes(f"{task} book.xlsx.", WORK)).read_text() == expected


QUARTER = dict.fromkeys(["Jan", "Feb", "Mar", "Apr", "Total"], MONTH)
IN_UNITS = {"Jan": [MONTH[0], ["Mill", "5 €"]], "Feb": [MONTH[0], ["Mill", "$5"]]}


@pytest.mark.parametrize(
    ("sheets", "task", "held"),
    [
        (QUARTER, "The total amount", '"Jan", "Feb", "Mar", "Apr", and leaves out "Total".'),
        (QUARTER, "The Total sheet", 'sheet "Total", and leaves out'),
        (QUARTER, "January and March", 'sheets "Jan", "Mar", and leaves out'),
        (QUARTER, "From January until March", 'sheets "Jan", "Feb", "Mar", and leaves out'),
        (QUARTER, "Between Feb and Apr", 'sheets "Feb", "Mar", "Apr", and leaves out'),
        (QUARTER, "All but January", '"Feb", "Mar", "Apr", and leaves out "Total".'),
        ({"Sep": MONTH, "Oct": MONTH}, "Work out the amount", 'sheets "Sep", "Oct".'),
        ({"Budget": MONTH, "Actual": MONTH}, "Add up", 'sheet "Budget", and leaves out "Actual".'),
        (IN_UNITS, "Add up", 'sheet "Jan", and leaves out "Feb".'),
        ({f"Week {n}": MONTH for n in range(1, 14)}, "Add up", '"Week 12", "Week 13".'),
        ({f"Week {n}": MONTH for n in range(1, 14)}, "Week 13", 'sheet "Week 13", and leaves out'),
    ],
)
def test_only_sheets_that_add_up_are_combined_and_the_choice_is_said(sheets, task, held):
    (WORK / "book.xlsx").write_bytes(workbook(sheets))
    assert held in with_brief_file_notes(f"{task} in book.xlsx.", WORK)


def test_the_brief_note_on_the_sample_export_is_only_its_columns():
    shutil.copy(ROOT / "coding/export.csv", WORK)
    assert with_brief_file_notes("What is the total amount in export.csv?", WORK) == (
        "What is the total Amount in .clean/export.csv?\n\n"
        ".clean/export.csv has the columns Date, City, Product, Amount. Convert numbers with float()."
    )


@pytest.mark.parametrize(
    ("task", "hints"),
    [
        ("The amount for Bern", " The task mentions rows whose origin is Bern. Skip rows with an empty amount."),
        ("The amount for Oslo", " Skip rows with an empty amount."),
        ("Count the trips that aren't from Bern", ""),
        ("Count the rows with an empty amount", ""),
    ],
)
def test_a_hint_is_given_only_where_it_fits_the_question(task, hints):
    (WORK / "trips.csv").write_text("origin,goal,amount\nOslo,Rome,1\nRome,Oslo,\nBern,Pisa,3\n")
    assert with_brief_file_notes(f"{task} in trips.csv.", WORK).endswith("float()." + hints)


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        ("shop,amount\nA,1\nB,5\nTotal amount,7\n", "Kept line 4, which may be a total"),
        ("shop,amount\nA,1\nB,5\nMax,5\nMin,1\n", "Kept line 5, which may be a total"),
        ("day,payee,amount\n2024-01-01,Shell,3\n2024-01-02,Total,4\n", "Kept line 3, which may be a total"),
        ("Sales report,Q1\nshop,amount\nA,1\nB,2\n", "Two rows could be the header. Took line 2"),
        ("name,score,age\nAnn,pending,unknown\nBob,3,40\n", "Two rows could be the header. Took line 1"),
        ("shop,amount\nA,1\nB,2\n\nname,age\nK,3\nL,5\nM,7\n", "line 5, which may be the header of another table"),
        ("shop,amount\nA,1\nB,2\n\nname,age,pay\nK,3,4\nL,5,6\nM,7,8\n", 'line 1, which reads: "shop | amount"'),
        ("day,amount\n01/02/2024,1\n03/04/2024,2\n", "which is 2024-02-01 or 2024-01-02"),
        (workbook({"Till": [*MONTH, ["Inn", Formula("B2*2")]]}), "as in B3, may never have been calculated"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_a_doubt_reaches_both_notes_and_the_table_tool(content, doubt):
    assert doubt in note_on("a.csv", content)
    assert doubt in with_brief_file_notes("Add up the amount in a.csv.", WORK)
    assert doubt in table_tool(WORK)("a.csv")


@pytest.mark.parametrize(
    ("text", "encoding", "task", "matters"),
    [
        ("city,amount\nŁódź,1\n", "cp1250", "The amount for Łódź", True),
        ("miejscowość,ilość\nPoznań,1\n", "cp1250", "Add up", True),
        ("city,amount\nGenève,1\n", "mac_roman", "The amount for Genève", True),
        ("city,amount\nZürich,1\n", "cp1252", "The amount for Zürich", False),
    ],
)
def test_a_guessed_encoding_is_called_a_guess(text, encoding, task, matters):
    assert "a guess: letters outside ASCII may be wrong" in note_on("a.csv", text.encode(encoding))
    assert ("encoding was guessed" in with_brief_file_notes(f"{task} in a.csv.", WORK)) == matters
