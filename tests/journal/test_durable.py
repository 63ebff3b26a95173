"""Resuming, doubt, drift and waiting, with crashes played by an exception that nothing catches."""

import asyncio
import datetime
import errno
import json
import random
import stat
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import convo
from cast import KEY, assistant, bot, fenced, proxy, texts
from convo.coding import CodeResult, MarkdownCodeExtractor
from convo.journal import DriftError, InDoubtError, JournalError, RunBusyError, WaitingError, _manage, _store
from convo.journal._store import FileStore
from convo.testing import tool_call
from model_server import Fault

JOURNAL = Path(".convo/runs/job/journal.jsonl")


class Crash(BaseException):
    pass


def crash(*_):
    raise Crash


def echo(request):
    return f"Re: {request['messages'][-1]['content']}"


def paying(drive, pay, script=None, task="Pay.", **tool_options):
    helper, user = assistant([tool_call("pay", amount=5), "Paid. TERMINATE"] if script is None else script), proxy()

    def tool(amount: int) -> str:
        return pay(amount)

    convo.register_function(tool, caller=helper, executor=user, name="pay", description="Pay.", **tool_options)
    return drive(user).initiate_chat(helper, message=task)


def status():
    return _manage.status_of(FileStore(), "job", _manage.history_of(FileStore(), "job"))


def test_a_finished_run_replays_with_nothing_done_reported_or_written(drive, events):
    with convo.durable("job"):
        first = paying(drive, str)
    stored = JOURNAL.read_bytes()
    events.clear()
    for replay_only in (False, True):
        with convo.durable("job", replay_only=replay_only):
            assert paying(drive, crash, script=[]) == first
    assert events == [] and JOURNAL.read_bytes() == stored and status() == "finished"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (JOURNAL, *JOURNAL.parents[:3])] == [0o600, *[0o700] * 3]


def test_replay_only_refuses_anything_new(drive):
    with pytest.raises(ValueError, match="no run 'job'"), convo.durable("job", replay_only=True):
        pass
    with convo.durable("job"):
        convo.step(time.time)
    with pytest.raises(DriftError, match="no result"), convo.durable("job", replay_only=True):
        convo.step(time.time)
        paying(drive, str)


@pytest.mark.parametrize(("decision", "told"), [("retry", "5"), ("skip", "may or may not")])
def test_a_tool_in_doubt_stops_the_run_until_someone_decides(drive, decision, told):
    with pytest.raises(Crash), convo.durable("job"):
        paying(drive, crash)
    with pytest.raises(InDoubtError, match=r"Step 2 .* tool pay.*amount.* retry.* skip"), convo.durable("job"):
        paying(drive, crash, script=[])
    assert status() == "in_doubt"
    _manage.answer(FileStore(), "job", decision)
    with convo.durable("job"):
        assert told in paying(drive, str, script=["TERMINATE"]).chat_history[2]["content"]


@pytest.mark.parametrize(("run", "tool"), [({"in_doubt": "retry"}, {}), ({}, {"idempotent": True})])
def test_an_idempotent_tool_or_a_standing_policy_leaves_no_doubt(drive, run, tool):
    with pytest.raises(Crash), convo.durable("job"):
        paying(drive, crash)
    with convo.durable("job", **run):
        assert paying(drive, str, script=["TERMINATE"], **tool).chat_history[2]["content"] == "5"


def test_catching_the_error_does_not_let_the_program_go_on():
    with pytest.raises(Crash), convo.durable("job"):
        convo.step(crash)
    with convo.durable("job"):
        for function in (crash, pytest.fail):
            with pytest.raises(InDoubtError):
                convo.step(function)
    assert status() == "in_doubt"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"task": "Refund."}, r"step 1 .*message 2 was 'user: Pay\..* now 'user: Refund\."),
        ({"system_message": "Be rude."}, "message 1 was .*Be kind.* now .*Be rude"),
        ({"model": "other"}, "name was 'scripted', and is now 'other'"),
        ({"temperature": 1}, "temperature"),
        ({"max_turns": 1}, "step 2 .* now ends before it"),
    ],
)
def test_drift_says_where_and_how_and_changes_nothing(drive, change, said):
    def chat(task="Pay.", system_message="Be kind.", max_turns=2, **entry):
        helper = bot(
            "helper", system_message=system_message, llm_config=convo.testing.ScriptedModel(echo).config | entry
        )
        return drive(proxy(default_auto_reply="More.")).initiate_chat(helper, message=task, max_turns=max_turns)

    with convo.durable("job"):
        chat()
    stored = JOURNAL.read_bytes()
    with pytest.raises(DriftError, match=said), convo.durable("job"):
        chat(**change)
    assert JOURNAL.read_bytes() == stored


def test_an_edit_deep_in_the_history_is_drift():
    def chat(edit):
        user, helper = proxy(default_auto_reply="More."), assistant(echo)
        user.initiate_chat(helper, message="One.", max_turns=9, silent=True)
        helper.chat_messages[user][4]["content"] += edit
        user.initiate_chat(helper, message="Two.", max_turns=1, clear_history=False)

    with convo.durable("job"):
        chat("")
    with pytest.raises(DriftError, match=r"step 10 .*earlier message"), convo.durable("job"):
        chat("!")


def test_a_call_that_failed_gives_way_to_a_mended_program(drive, serve):
    def chat(server, model):
        return drive(proxy()).initiate_chat(bot("b", llm_config=server.config(model)), message="Hi.", max_turns=1)

    with pytest.raises(convo.ModelError), convo.durable("job"):
        chat(serve([Fault(404)]), "gpt-4p")
    assert status() == "failed"
    with convo.durable("job"):
        assert chat(serve(["fine"]), "gpt-4o").summary == "fine"


def test_an_error_that_the_program_caught_happens_again(serve):
    def program(server):
        client = convo.OpenAIWrapper(**server.config())
        try:
            return client.create(prompt="First.").choices[0].message.content
        except openai.BadRequestError:
            return client.create(prompt="Second.").choices[0].message.content

    for script in ([Fault(400), "plan B"], ["plan A"]):
        with convo.durable("job"):
            assert program(serve(script)) == "plan B"


def test_steps_keep_their_values_and_types():
    async def later(number):
        return {number: (b"\xff", random.random())}

    def program():
        return [convo.step(datetime.datetime.now), convo.step(uuid.uuid4), asyncio.run(convo.step(later, 1))]

    with convo.durable("job"):
        first = program()
    with convo.durable("job"):
        assert program() == first and isinstance(first[1], uuid.UUID) and first[2][1][0] == b"\xff"
    assert program() != first
    with pytest.raises(TypeError, match="cannot be"), convo.durable("other"):
        convo.step(object)


@pytest.mark.parametrize("pool", [2, 6])
def test_concurrent_chats_resume_whatever_their_timing(pool):
    async def program(seed, script):
        chance, room = random.Random(seed), asyncio.Semaphore(pool)

        async def job(number):
            async with room:
                answers = []
                for part in "ab":
                    await asyncio.sleep(chance.random() / 200)
                    result = await proxy().a_initiate_chat(assistant(script), message=f"{number}{part}", max_turns=1)
                    answers.append(result.summary)
                return answers

        return await asyncio.gather(*map(job, range(6)))

    with convo.durable("job"):
        first = asyncio.run(program(1, lambda request: f"{echo(request)} {random.random()}"))
    for seed in (2, 3):
        with convo.durable("job"):
            assert asyncio.run(program(seed, [])) == first


def test_chats_in_a_thread_pool_are_covered():
    def program(script):
        def job(number):
            return proxy().initiate_chat(assistant(script), message=str(number), max_turns=1).summary

        with convo.durable("job"), ThreadPoolExecutor(3) as pool:
            return list(pool.map(job, range(9)))

    assert program(lambda request: f"{echo(request)} {random.random()}") == program([])


def test_a_changed_task_in_a_concurrent_chat_is_drift():
    async def program(*tasks):
        await asyncio.gather(*(proxy().a_initiate_chat(assistant(echo), message=task, max_turns=1) for task in tasks))

    with convo.durable("job"):
        asyncio.run(program("a", "b"))
    with pytest.raises(DriftError, match="user: b"), convo.durable("job"):
        asyncio.run(program("a", "c"))


def test_a_group_as_a_tool_resumes_inside_and_counts_its_cost_once(drive):
    def program(inner, outer):
        user, boss = proxy(), assistant(outer, "boss")
        group = convo.GroupChat([assistant(inner, "one"), assistant(inner, "two")], max_round=3)
        convo.register_function(convo.GroupChatManager(group, "team").as_tool(), caller=boss, executor=user)
        return drive(user).initiate_chat(boss, message="Go.")

    delegate = tool_call("team", task="Work.")
    unbroken = program(echo, [delegate, "TERMINATE"])
    with pytest.raises(Crash), convo.durable("job"):
        program(lambda request: echo(request) if len(request["messages"]) < 3 else crash(), [delegate])
    for inner, outer in ((["Re: Re: Work."], ["TERMINATE"]), ([], [])):
        with convo.durable("job"):
            assert program(inner, outer) == unbroken


def test_the_model_is_told_that_a_kernels_variables_are_gone(drive):
    class Kernel:
        keeps_state, code_extractor = True, MarkdownCodeExtractor()

        def execute_code_blocks(self, blocks):
            return CodeResult(0, "ran")

        def restart(self): ...

    def chat(script):
        user = proxy(code_execution_config={"executor": Kernel()})
        return texts(drive(user).initiate_chat(assistant(script), message="Go.").chat_history)

    with pytest.raises(Crash), convo.durable("job"):
        chat(lambda request: fenced("x = 1") if len(request["messages"]) == 2 else crash())
    with convo.durable("job"):
        results = chat([fenced("x"), fenced("x + 1"), "TERMINATE"])[2::2]
    assert ["variables" in result for result in results] == [False, True, False]


@pytest.mark.parametrize(("answer", "paid"), [("yes", [5]), ("Too much.", [])])
def test_an_approval_waits_on_disk(drive, keyboard, answer, paid):
    keyboard()
    payments = []
    for script in (None, []):
        with pytest.raises(WaitingError, match=r"pay\(.*convo runs answer job"), convo.durable("job"):
            paying(drive, payments.append, script, requires_approval=True)
    assert status() == "waiting" and payments == []
    _manage.answer(FileStore(), "job", answer)
    with convo.durable("job"):
        result = paying(drive, payments.append, ["TERMINATE"], requires_approval=True)
    assert payments == paid and ("Too much." in result.chat_history[2]["content"]) == (not paid)


@pytest.mark.parametrize(("typed", "paid"), [(["y"], [5]), ([""], []), ([], [])])
def test_outside_a_run_only_a_yes_approves(drive, keyboard, typed, paid):
    keyboard(*typed)
    payments = []
    assert paying(drive, payments.append, requires_approval=True).stop_reason == "terminated" and payments == paid


def test_a_run_that_found_nobody_asks_again(drive, keyboard):
    for typed, reason in (([], "no_human"), (["exit"], "human_exit"), ([], "human_exit")):
        keyboard(*typed)
        with convo.durable("job"):
            result = drive(proxy(human_input_mode="ALWAYS")).initiate_chat(bot("b", "Well?"), message="Hi.")
        assert result.stop_reason == reason


def test_a_second_writer_is_refused():
    with convo.durable("job"):
        assert status() == "running"
        with pytest.raises(RunBusyError), convo.durable("job"):
            pass
        with pytest.raises(RunBusyError):
            _manage.delete(FileStore(), "job")


@pytest.mark.parametrize("name", ["", "..", "a/b", ".hidden", "a\n"])
def test_a_name_cannot_leave_the_folder(name):
    with pytest.raises(ValueError, match="cannot name a run"), convo.durable(name):
        pass


def test_a_full_disk_stops_the_run_before_the_effect(drive, monkeypatch):
    def no_room(descriptor):
        if b'"kind":"tool"' in JOURNAL.read_bytes():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(_store.os, "fdatasync", no_room, raising=False)
    with pytest.raises(JournalError, match="No space left"), convo.durable("job"):
        paying(drive, crash)


def test_a_key_in_a_result_is_not_stored_and_causes_no_drift(drive, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    for script in (None, []):
        with convo.durable("job"):
            assert paying(drive, lambda amount: f"key={KEY}", script).summary == "Paid. "
    assert KEY not in JOURNAL.read_text()


@settings(derandomize=True, max_examples=60, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.floats(0, 1))
def test_a_journal_cut_at_any_byte_resumes(fraction):
    def program():
        with convo.durable("job", in_doubt="retry"):
            return paying(lambda agent: agent, str, lambda request: replies[len(request["messages"]) > 2])

    replies = [tool_call("pay", amount=5), "支払済み TERMINATE"]
    expected = program()
    whole = JOURNAL.read_bytes()
    JOURNAL.write_bytes(whole[: int(fraction * len(whole))])
    assert program() == expected and status() == "finished"
    assert len(_manage.history_of(FileStore(), "job").transcript) == 4


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda lines: [lines[0].replace(b'"version":2', b'"version":3'), *lines[1:]], "newer convo"),
        (lambda lines: [line.replace(b"Paid", b"Said") for line in lines], "damaged at line"),
        (lambda lines: lines[:2] + lines[3:], "damaged at line 3"),
        (lambda lines: [b"\xff\x00 not a journal"], "damaged at line 1"),
    ],
)
def test_a_newer_or_damaged_journal_is_refused_and_left_alone(damage, said):
    with convo.durable("job"):
        paying(lambda agent: agent, str)
    JOURNAL.write_bytes(changed := b"".join(damage(JOURNAL.read_bytes().splitlines(keepends=True))))
    with pytest.raises(JournalError, match=said), convo.durable("job"):
        pass
    assert JOURNAL.read_bytes() == changed


@pytest.mark.parametrize(("at", "asked", "paid"), [(0, 2, 1), (1, 1, 1), (2, 1, 0), (3, 0, 0)])
def test_a_fork_keeps_the_first_steps_and_goes_its_own_way(drive, at, asked, paid):
    with convo.durable("job"):
        paying(drive, str)
    stored, payments = JOURNAL.read_bytes(), []
    _manage.fork(FileStore(), "job", at, "other")
    script = [tool_call("pay", amount=5), "Anew. TERMINATE"][2 - asked :]
    with convo.durable("other"):
        result = paying(drive, payments.append, script)
    assert (result.summary, len(payments)) == ("Anew. " if asked else "Paid. ", paid) and JOURNAL.read_bytes() == stored
    with pytest.raises(ValueError, match="already a run"):
        _manage.fork(FileStore(), "job", at, "other")


def test_the_journal_grows_with_the_conversation_not_its_square():
    def size(turns):
        with convo.durable(f"turns{turns}"):
            proxy(default_auto_reply="More.", max_consecutive_auto_reply=999).initiate_chat(
                assistant(lambda request: "Fine."), message="Go.", max_turns=turns, silent=True
            )
        return len(json.dumps(FileStore().read(f"turns{turns}")))

    assert size(300) < 10.5 * size(30)


def test_a_chat_that_failed_and_was_tried_again_replays_both_times(drive):
    def program(script):
        helper = assistant(script)
        with pytest.raises(ConnectionError):
            drive(proxy()).initiate_chat(helper, message="Go.")
        return drive(proxy()).initiate_chat(helper, message="Go.").summary

    for script in ([ConnectionError(), "Second try. TERMINATE"], []):
        with convo.durable("job"):
            assert program(script) == "Second try. "


def test_an_object_given_to_a_step_counts_by_its_attributes():
    class Order:
        def __init__(self, number):
            self.number = number

    with convo.durable("job"):
        convo.step(vars, Order(1))
    with pytest.raises(DriftError, match="number"), convo.durable("job"):
        convo.step(vars, Order(2))


def test_keys_on_the_command_line_or_for_a_custom_client_are_not_stored(monkeypatch):
    monkeypatch.setattr("sys.argv", ["job.py"])
    monkeypatch.setattr("sys.orig_argv", ["python", "job.py", "--api-key=first-made-up-key-123456"])
    llm_config = convo.testing.ScriptedModel(["Hi."]).config | {"hub_token": "second-made-up-key-123456"}
    with convo.durable("job"):
        bot("b", llm_config=llm_config).generate_reply([{"content": "Hi."}])
    assert "job.py" in JOURNAL.read_text() and "made-up-key" not in JOURNAL.read_text()


def test_dropping_a_step_that_failed_repeats_nothing_after_it():
    paid = []

    def program(*, with_check):
        if with_check:
            with pytest.raises(ZeroDivisionError):
                convo.step(lambda: 1 / 0, name="check")
        for amount in (5, 6):
            convo.step(paid.append, amount)

    for with_check in (True, False, False):
        with convo.durable("job"):
            program(with_check=with_check)
    assert paid == [5, 6]
