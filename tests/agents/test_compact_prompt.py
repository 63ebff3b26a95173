"""What a very small model is shown at each step."""

import shutil
from pathlib import Path

import pytest

import convo
from cast import fenced, runner, texts
from convo.agents._small_model._steps import doubt_about
from convo.coding._file_notes import with_file_notes
from convo.testing import ScriptedModel


@pytest.mark.parametrize(
    ("entry", "compact"),
    [
        ({"model": "gpt-4o"}, False),
        ({"model": "Qwen2.5-14B-Instruct-1M"}, False),
        ({"model": "qwen3-30b-a3b"}, False),
        ({"model": "qwen2.5:0.5b"}, True),
        ({"model": "SmolLM2-360M-Instruct"}, True),
        ({"model": "SmolLM2-360M-Instruct", "compact_prompt": False}, False),
        ({"model": "gpt-4o", "compact_prompt": True}, True),
    ],
)
def test_small_models_get_the_compact_prompt(entry, compact):
    model = ScriptedModel(["ok"])
    convo.AssistantAgent("a", llm_config=model.config | entry).generate_reply([{"content": "Hi."}])
    assert (model.requests[0]["messages"][0]["content"] != convo.AssistantAgent.DEFAULT_SYSTEM_MESSAGE) == compact


def shown(script, *tasks):
    """The texts of each request, after the system message and the example's two turns; and the example's task."""
    model = ScriptedModel(script)
    helper, user = convo.AssistantAgent("a", llm_config=model.config | {"compact_prompt": True}), runner()
    for task in tasks:
        user.initiate_chat(helper, message=task, clear_history=False, silent=True)
    return [(texts(request["messages"])[3:], request["messages"][1]["content"]) for request in model.requests]


def test_a_task_on_a_file_comes_with_its_columns_and_an_example_that_reads_one():
    Path("work").mkdir()
    Path("work/ages.csv").write_text("name,age\nA,42\n")
    [([task], example)] = shown(["TERMINATE"], "Who is oldest in ages.csv?")
    [(_, other_example)] = shown(["TERMINATE"], "What is 6 times 7?")
    assert "columns name, age" in task and ".csv" in example and ".csv" not in other_example
    Path("work/ages.json").write_text('[{"age": 42}]')
    [([task], example)] = shown(["TERMINATE"], "Who is oldest in ages.json?")
    assert "keys age" in task and ".json" in example


@pytest.mark.parametrize(("code", "told"), [("wrong_name", "NameError"), ("wrong_name = 1", "printed nothing")])
def test_after_a_failure_the_task_is_set_afresh_without_the_script(code, told):
    _, ([again], _) = shown([fenced(f"marker = 0\n{code}"), "TERMINATE"], "Multiply.")
    assert again.startswith("Multiply.") and told in again and "marker" not in again and "Traceback" not in again


@pytest.mark.parametrize(
    ("task", "output", "fault"),
    [
        ("How many are red?", "r\n" * 6, "many lines"),
        ("How many are red?", "Counting\n6", None),
        ("How many are there in each month?", "r\n" * 12, None),
        ("Give pi to fıve decimals.", "3.1415926", None),
        ("List the red ones.", "r\n" * 6, None),
        ("Give pi to three decimal places.", "3.14159", "round"),
        ("Give pi, rounded to 2 decimals.", "pi = 3.14159", "round"),
        ("Give pi to three decimal places.", "3.142", None),
        ("Give 2.71828 to two decimals.", "2.71828 is 2.72", None),
        ("Give pi to zero decimal places.", "3.0", None),
        ("Convert 0.11 in binary to decimal.", "0.75", None),
    ],
)
def test_output_that_seems_not_to_answer_the_task_is_doubted(task, output, fault):
    found = doubt_about(output, task)
    assert fault in found if fault else found is None


def test_output_is_doubted_only_once():
    *_, ([asked], _) = shown([fenced("print(1 / 3)")] * 2 + ["TERMINATE"], "Give a third to two decimals.")
    assert asked.endswith("Output: 0.3333333333333333")


def test_the_same_failure_never_gives_the_same_request():
    asked = [turns[0] for turns, _ in shown([fenced("wrong_name")] * 3 + ["TERMINATE"], "Multiply.")]
    assert len(set(asked)) == 4


def test_a_picture_in_the_task_stays():
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    *_, ([asked], _) = shown([fenced("print(2)"), "TERMINATE"], {"content": [picture]})
    assert asked == [picture, {"type": "text", "text": "\nOutput: 2"}]


def test_notes_on_files_are_left_out_once_there_is_output_and_what_the_user_wrote_stays():
    Path("work").mkdir()
    Path("work/ages.csv").write_text("name;age\nA;42\n")
    task = "Who is oldest?\n\nages.csv is from last year."
    for sent in (task, with_file_notes(task, Path("work"))):
        ([first], _), (turns, _) = shown([fenced("print(42)"), "TERMINATE"], sent)
        assert first.count("has the columns") == 1 and turns == [f"{task}\nOutput: 42"]


def test_a_small_model_hears_only_of_the_clean_copy_even_in_a_later_task():
    Path("work").mkdir()
    Path("work/ages.csv").write_text("Members\n\nname;age\nA;42,5\n")
    _, (turns, _) = shown(["Hello. TERMINATE", "TERMINATE"], "Hi.", "Who is oldest in work/ages.csv?")
    task, note = turns[-1].split("\n\n")
    assert task == "Who is oldest in .clean/ages.csv?" and note.startswith(".clean/ages.csv has the columns name, age.")
    assert Path("work/.clean/ages.csv").read_text() == "name,age\nA,42.5\n"


@pytest.mark.parametrize(
    ("table", "task", "noted", "in_example"),
    [
        ("city,km\nOslo,1\nRome,2\n", "Add up km for oslo", "whose city is Oslo.", "whose kind is dog."),
        ("city,km\nOslo,1\nRome,\n", "Add up km", "an empty km.", "an empty weight."),
        ("CITY,KM\nOslo,1\n", "Add up km", "Add up KM in", "lowest WEIGHT"),
        ("city;km\nOslo;1\n", "Add up km", "in .clean/trips.csv", "in .clean/pets.csv"),
    ],
)
def test_the_example_has_the_shape_of_the_table_and_the_question(table, task, noted, in_example):
    Path("work").mkdir()
    Path("work/trips.csv").write_text(table)
    [([sent], example)] = shown(["TERMINATE"], f"{task} in trips.csv.")
    assert noted in sent and in_example in example


@pytest.mark.parametrize(
    "task", ["Add up km", "Add up km except for Oslo", "Compare Oslo and Rome", "Give km in total"]
)
def test_no_condition_is_suggested_unless_the_task_picks_one_label(task):
    Path("work").mkdir()
    Path("work/trips.csv").write_text("city,km\nOslo,1\nRome,2\nTotal,7\nGive,3\n")
    [([sent], example)] = shown(["TERMINATE"], f"{task} in trips.csv.")
    assert "whose" not in sent + example


def test_a_replay_neither_reads_files_nor_copies_them():
    Path("work").mkdir()
    Path("work/ages.csv").write_text("name;age\nA;42\n")
    with convo.durable("ages"):
        shown(["TERMINATE"], "Who is oldest in ages.csv?")
    shutil.rmtree("work/.clean")
    with convo.durable("ages", replay_only=True):
        assert shown([], "Who is oldest in ages.csv?") == []
    assert not Path("work/.clean").exists()


def test_an_answer_without_the_stop_word_is_followed_only_by_a_call_for_that():
    *_, (turns, example) = shown([fenced("print(42)"), "It is 42.", "TERMINATE"], "Multiply.")
    assert turns == [example] and "Multiply." not in turns


def test_output_is_put_beside_the_latest_task_and_earlier_talk_stays():
    *_, (turns, _) = shown(["Hello. TERMINATE", fenced("print(6 * 7)"), "42. TERMINATE"], "Hi.", "Multiply.")
    assert turns == ["Hi.", "Hello. TERMINATE", "Multiply.\nOutput: 42"]
