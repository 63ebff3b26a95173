"""A run that parks, and is answered and run on by another process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import convo
from cast import assistant, command, fenced, proxy, runner, texts
from convo.journal import JournalError, RunBusyError, WaitingError, answer, pending_questions

DESK = """
import convo
from convo.testing import ScriptedModel, tool_call

def refund(order: int) -> str:
    "Refund an order."
    with open("refunds", "a") as file:
        file.write(f"{order}\\n")
    return "refunded"

def script(request):
    said = request["messages"]
    return f"{said[-1]['content']} TERMINATE" if said[2:] else tool_call("refund", order=7)

clerk = convo.AssistantAgent("clerk", llm_config=ScriptedModel(script).llm_config)
user = convo.UserProxyAgent("user", human_input_mode="NEVER", code_execution_config=False)
convo.register_function(refund, caller=clerk, executor=user, requires_approval=True)
try:
    with convo.durable("ticket", park=True):
        print(user.initiate_chat(clerk, message="Refund it.", silent=True).summary.strip())
except convo.journal.WaitingError:
    print("parked")
"""


def desk():
    """Its input would approve, if it were read."""
    Path("desk.py").write_text(DESK)
    done = subprocess.run([sys.executable, "desk.py"], input="yes\n", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def interview(drive, name="job", **options):
    helper = assistant(lambda request: f"Question {len(request['messages']) // 2}?")
    with convo.durable(name, park=True):
        return drive(proxy(human_input_mode="ALWAYS", **options)).initiate_chat(helper, message="Go.")


def parked(drive, name="job"):
    with pytest.raises(WaitingError):
        interview(drive, name)
    [question] = pending_questions(name)
    return question


def test_one_process_parks_another_answers_and_a_third_goes_on():
    assert desk() == desk() == "parked" and not Path("refunds").exists()
    [question] = pending_questions()
    assert (question.run, question.kind, question.agent) == ("ticket", "input", "user")
    assert json.loads(json.dumps(question.to_dict()))["prompt"].startswith("user wants to call refund")
    answer("ticket", "yes", step=question.step)
    assert pending_questions() == []
    assert desk() == desk() == "refunded" and Path("refunds").read_text() == "7\n"


@pytest.mark.parametrize(("reason", "outcome"), [(None, "refunded"), ("Too old.", "Too old."), ("yes", "No.")])
def test_a_parked_approval_says_what_it_is_of(reason, outcome):
    desk()
    [question] = pending_questions("ticket")
    assert question.is_approval and question.tool_calls == [{"name": "refund", "arguments": '{"order": 7}'}]
    question.approve() if reason is None else question.refuse(reason)
    assert desk().endswith(outcome) and Path("refunds").exists() == (reason is None)


def test_parked_code_runs_once_it_is_approved(drive):
    def work(script):
        with convo.durable("job", park=True):
            drive(runner(human_input_mode="ALWAYS")).initiate_chat(assistant(script), message="Go.", max_turns=2)

    with pytest.raises(WaitingError):
        work([fenced("open('ran', 'w')")])
    [question] = pending_questions()
    assert question.to_dict()["code_blocks"] == [{"language": "python", "code": "open('ran', 'w')"}]
    question.approve()
    work(["Done."])
    assert Path("work/ran").exists()


def test_every_question_parks_and_the_transcript_is_still_printed(drive, keyboard, capsys):
    prompts = keyboard("typed")
    first = parked(drive)
    assert first.about == "Question 1?" and not first.is_approval and "Question 1?" in capsys.readouterr().out
    first.respond("One.")
    assert command("runs", "answer", "job", "exit", "--step", parked(drive).step, "--no-continue").returncode == 0
    assert texts(interview(drive).chat_history) == ["Go.", "Question 1?", "One.", "Question 2?"] and not prompts


def test_a_late_or_wrong_answer_changes_nothing(drive):
    first = parked(drive)
    first.respond("One.")
    second = parked(drive)
    for mistake, kind, words in [
        (lambda: first.respond("Again."), ValueError, "answered already"),
        (second.approve, ValueError, "not an approval"),
        (lambda: second.respond(True), TypeError, "An answer is text"),
        (lambda: answer("job", "Two.", step=str(second.step)), TypeError, "number"),
        (lambda: answer("jab", "Two."), ValueError, "Did you mean 'job'"),
        (lambda: pending_questions("../job"), ValueError, "cannot name a run"),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    assert pending_questions() == [second]


def test_a_run_that_is_going_on_waits_for_nothing():
    def look():
        with pytest.raises(RunBusyError):
            answer("job", "skip")
        return len(pending_questions())

    with convo.durable("job"):
        assert convo.step(look) == 0


def test_a_step_in_doubt_is_listed_and_answered():
    def pay(amount):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), convo.durable("job"):
        convo.step(pay, 5)
    [doubt] = pending_questions("job")
    assert doubt.kind == "in_doubt" and "5" in doubt.about
    doubt.respond("skip")
    with convo.durable("job"):
        assert convo.step(pay, 5) is None


def test_a_damaged_run_does_not_hide_the_others(drive, caplog):
    parked(drive, "bad")
    good = parked(drive, "good")
    Path(".convo/runs/bad/journal.jsonl").write_text("rubbish\n")
    assert pending_questions() == [good] and "'bad' is left out" in caplog.text
    with pytest.raises(JournalError, match="damaged"):
        pending_questions("bad")
