import json
from pathlib import Path

import pytest

import convo
from cast import ROOT
from convo.evaluation import holds_answer
from convo.evaluation._cases import read_cases
from sample_workbooks import workbook

PAIRS = [("Total of 530, and 530?", "1,060"), ("Which agent; by number?", "007"), ("Où est-ce?", "Orléans")]
OBJECTS = [{"task": task, "answer": answer} for task, answer in PAIRS]
LINES = [json.dumps(each, ensure_ascii=False) for each in OBJECTS]


def table(separator, header=("task", "answer")):
    return [separator.join(header), *(separator.join(f'"{cell}"' for cell in pair) for pair in PAIRS)]


def read(content, name="cases.jsonl", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_cases(name, **options)


def problems(content, name="cases.jsonl", **options):
    with pytest.raises(convo.ConfigError) as caught:
        read(content, name, **options)
    return str(caught.value)


SAVED = {
    "plain.jsonl": "\n".join(LINES),
    "windows.jsonl": ("\r\n\r\n".join(LINES) + "\r\n").encode("utf-8-sig"),
    "powershell.jsonl": "\r\n".join(LINES).encode("utf-16"),
    "unnamed.txt": "\n".join(LINES),
    "array.json": json.dumps(OBJECTS),
    "indented.json": json.dumps(OBJECTS, indent=2),
    "indented.jsonl": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "other-names.jsonl": "\n".join(json.dumps({"Question": task, "expected_output": answer}) for task, answer in PAIRS),
    "plain.csv": "\n".join(table(",")),
    "excel.csv": "\r\n".join(table(";", (" Task", "ANSWER "))).encode("utf-8-sig"),
    "unicode.txt": "\r\n".join(table("\t")).encode("utf-16"),
    "titled.csv": "Questions for May;\n;\n" + "\n;\n".join(table(";")) + "\n;\n",
    "titled-as-a-column.csv": "Task\n\n" + "\n".join(table(",")),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.filterwarnings("ignore:.*which is 1060 or 1.06")
def test_a_file_gives_the_same_cases_however_it_was_saved(name):
    cases = read(SAVED[name], name)
    assert [(case.task, case.answer) for case in cases] == PAIRS
    assert [case.id for case in cases] == [case.id for case in read_cases(OBJECTS)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("separator", [";", ",", "\t"])
@pytest.mark.parametrize(
    ("answers", "right", "wrong"),
    [
        (["1.200", "1,250", "-2.500 €", "3,5"], ["1200", "1.25", "-2500", "3.5"], ["1.2", "1250", "-2.5", "35"]),
        (["1,250", "Rome", "A, B", "1.200,50"], ["1.25", "Rome", "A, B", "1200.5"], ["1250", "Oslo", "A", "1.2"]),
        (["1.200", "1,250", "3.5"], ["1.2", "1250", "3.5"], ["1200", "1.25", "35"]),
    ],
)
def test_the_column_of_answers_shows_its_decimal_mark(separator, answers, right, wrong):
    text = "\n".join([f"task{separator}answer", *(f'Which?{separator}"{each}"' for each in answers)])
    cases = read(text, "cases.csv")
    assert all(holds_answer(reply, case.answer) for reply, case in zip(right, cases, strict=True))
    assert not any(holds_answer(reply, case.answer) for reply, case in zip(wrong, cases, strict=True))
    assert [case.fields["answer"] for case in cases] == answers
    assert read(text, "cases.csv", limit=1) == cases[:1]


def test_an_answer_whose_decimal_mark_nothing_shows_is_named():
    with pytest.warns(UserWarning, match='line 3 has "1,250", which is 1250 or 1.25. The first is assumed'):
        assert read("task;answer\nOne?;1\nTwo?;1,250\n", "cases.csv")[1].answer == "1,250"


def test_a_workbook_is_read_from_the_sheet_that_holds_cases():
    rows = [["My cases"], [], ["Task", "Answer"], *map(list, PAIRS), ["Sum?", 1060], ["Half?", 0.5]]
    cases = read(workbook({"Notes": [["Written in May"]], "Cases": rows}), "cases.xlsx")
    assert [(case.task, case.answer) for case in cases] == [*PAIRS, ("Sum?", "1060"), ("Half?", "0.5")]
    assert '"A" and "B" all hold cases' in problems(workbook({"A": rows, "B": rows}), "cases.xlsx")


def test_a_row_that_looks_like_a_total_is_a_case():
    assert [case.answer for case in read("task,answer\nOne?,1\nTwo?,2\nTotal,3\n", "cases.csv")] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (0, "0"),
        (1060.0, "1060"),
        (1e-7, "0.0000001"),
        (False, "False"),
        ("6 * 12 = 72\n#### 72", "72"),
        ("#### A", "#### A"),
    ],
)
def test_an_answer_may_be_a_number_or_end_a_worked_solution(written, expected):
    assert read(json.dumps({"task": "?", "answer": written}))[0].answer == expected


def test_every_bad_line_is_named_even_past_the_limit():
    bad = {
        '{"task": "cut off': "not JSON",
        '{"task": "a"}': "no answer",
        '{"task": " ", "answer": 1}': "no task",
        '{"task": 3, "answer": 1}': "must be text",
        '{"task": "a", "answer": [1]}': "text or a number",
        '{"task": "a", "answer": NaN}': "no answer",
        "[1, 2]": "is an object",
        '{"task": "a", "answer": 1, "files": ["absent.csv"]}': "no file",
        '{"task": "a", "answer": 1, "files": ["."]}': "is a folder",
        '{"task": "a", "answer": 1, "files": 3}': "list of paths",
        '{"task": "a", "answer": 1, "files": {"../out.txt": ""}}': "cannot name a file",
        '{"task": "a", "answer": 1, "files": {".env": ""}}': "may hold keys",
        '{"task": "a", "answer": 1, "files": {"a.json": {}}}': "must be text",
    }
    said = problems("\n".join([LINES[0], "", *bad]), limit=1).splitlines()[1:]
    for number, (line, words) in enumerate(zip(said, bad.values(), strict=True), 3):
        assert line.startswith(f"  line {number}: ") and words in line


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "a.csv",
            'task,answer\n"Two\nlines",1\nSum?,1,060\nLast?,\n',
            ["line 4: it has more cells", "line 5: it has no answer"],
        ),
        ("a.csv", "a,b\n1,2\n", ["no row names the columns"]),
        ("a.csv", "task,answer,Answer\nSum?,1,2\n", ["answer twice"]),
        ("a.csv", "task,answer\n", ["has no cases"]),
        (
            "a.json",
            '[\n{"task": "a",\n "answer": 1},\n{"task": "b"},\n{"task": oops}]',
            ["line 4: it has no", "line 5: this is"],
        ),
        ("a.json", '[{"task": "a", "answer": 1}, {"task": "b"}]', ["case 2: it has no answer"]),
        ("a.json", "[]", ["has no cases"]),
        ("a.jsonl", "", ["has no cases"]),
    ],
)
def test_a_mistake_is_placed(name, content, words):
    said = problems(content, name)
    assert all(each in said for each in words), said


@pytest.mark.parametrize("cell", ["a.csv; more/b.csv", "a.csv, more/b.csv", '[""a.csv"", ""more/b.csv""]'])
def test_files_are_found_beside_the_cases(cell):
    Path("set/more").mkdir(parents=True)
    paths = {"a.csv": Path("set/a.csv").absolute(), "b.csv": Path("set/more/b.csv").absolute()}
    for path in paths.values():
        path.touch()
    assert read(f'task,answer,files\nSum?,1,"{cell}"\nNone?,2,\n', "set/cases.csv")[0].files == paths


def test_an_id_follows_the_task_and_its_files_only():
    def ids(*cases):
        return [case.id for case in read_cases(cases)]

    Path("a.txt").write_text("one")
    first, second = {"task": "A", "answer": 1, "files": ["a.txt"]}, {"task": "B", "answer": 2}
    before = ids(first, second, second)
    assert len(set(before)) == 3
    assert ids(second | {"answer": 3}, first) == [before[1], before[0]]
    Path("a.txt").write_text("two")
    assert ids(first)[0] not in before


def test_the_example_can_be_read():
    assert len(read_cases(ROOT / "examples/cases.jsonl")) == 5
