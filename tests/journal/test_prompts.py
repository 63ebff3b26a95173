"""What was sent is kept whole, in linear space; and a fork may keep its replies for changed prompts."""

import asyncio
from pathlib import Path

import pytest

import convo
from cast import assistant, bot, fenced, proxy, runner
from convo.journal import DriftError, _manage
from convo.journal._prompts import Prompts
from convo.journal._store import FileStore
from convo.testing import ScriptedModel, tool_call


def pair(model, turns):
    helper = bot("helper", llm_config=model.llm_config, max_consecutive_auto_reply=999)
    return proxy(default_auto_reply="More.", max_consecutive_auto_reply=999), helper


def plain(model, turns, arrange=lambda helper: None):
    user, helper = pair(model, turns)
    arrange(helper)
    user.initiate_chat(helper, message="Go.", max_turns=turns, silent=True)


def changing_system_message(model, turns):
    def count(helper):
        helper.register_reply(
            convo.Agent, lambda _, messages, *__, **___: helper.update_system_message(str(len(messages)))
        )

    plain(model, turns, count)


def sliding_window(model, turns):
    def slide(messages):
        return messages[len(messages) // 4 * 2 :]

    plain(model, turns, lambda helper: helper.register_hook("process_all_messages_before_reply", slide))


def one_helper_for_two(model, turns):
    async def main():
        (first, helper), (second, _) = pair(model, turns), pair(model, turns)
        chats = zip((first, second), ("One.", "Two."), strict=True)
        await asyncio.gather(
            *(user.a_initiate_chat(helper, message=task, max_turns=turns, silent=True) for user, task in chats)
        )

    asyncio.run(main())


def two_histories_in_turn(model, turns):
    (_, helper), histories = pair(model, turns), [[{"role": "user", "content": task}] for task in ("One.", "Two.")]
    for history in histories * turns:
        history.append({"role": "user", "content": helper.generate_reply(history)})


def history_as_one_message(model, turns):
    def join(messages):
        return [{"role": "user", "content": "".join(f"{each['content']:-^60}" for each in messages) + "Go on."}]

    plain(model, turns, lambda helper: helper.register_hook("process_all_messages_before_reply", join))


def continued(model, turns):
    user, helper = pair(model, turns)
    for _ in range(turns):
        user.initiate_chat(helper, message="Go.", max_turns=1, silent=True, clear_history=False)


def group(model, turns):
    members = [bot(name, llm_config=model.llm_config, max_consecutive_auto_reply=999) for name in ("ann", "bob", "cy")]
    manager = convo.GroupChatManager(
        convo.GroupChat(members, max_round=turns), llm_config=model.llm_config, silent=True
    )
    members[0].initiate_chat(manager, message="Go.", silent=True)


@pytest.mark.parametrize(
    "program",
    [
        plain,
        changing_system_message,
        sliding_window,
        one_helper_for_two,
        two_histories_in_turn,
        history_as_one_message,
        continued,
        group,
    ],
)
def test_every_prompt_is_kept_and_the_journal_grows_linearly(program):
    def size(turns):
        model = ScriptedModel(lambda request: f"{['ann', 'bob', 'cy'][len(model.requests) % 3]} {len(model.requests)}")
        with convo.durable(f"turns{turns}"):
            program(model, turns)
        history = _manage.history_of(FileStore(), f"turns{turns}")
        prompts = Prompts(history, FileStore())
        kept = [prompts.of(step.start["digest"])[0] for step in history.steps]
        assert sorted(map(contents, kept)) == sorted(contents(request["messages"]) for request in model.requests)
        return Path(f".convo/runs/turns{turns}/journal.jsonl").stat().st_size

    assert size(80) < 4.4 * size(20)


def contents(messages):
    return [message["content"] for message in messages]


def working(script, paid, *, system_message="Be kind.", task="Pay.", amount=None, **entry):
    helper = bot("helper", system_message=system_message, llm_config=ScriptedModel(script).config | entry)
    user = proxy()

    def pay(amount: int) -> str:
        return paid.append(amount) or "Sent."

    convo.register_function(pay, caller=helper, executor=user, description=f"{system_message} Pay.")
    convo.step(str, amount)
    return user.initiate_chat(helper, message=task).summary


@pytest.mark.parametrize(
    "change", [{"system_message": "Be brief."}, {"task": "Pay now."}, {"model": "other", "seed": 1}]
)
def test_an_edited_fork_pays_only_for_later_steps(change):
    paid = []
    with convo.durable("job"):
        working([tool_call("pay", amount=5), "Paid. TERMINATE"], paid)
    _manage.fork(FileStore(), "job", 3, "strict")
    _manage.fork(FileStore(), "job", 3, "edited", edited=True)
    with pytest.raises(DriftError, match=r"step 2 .*--edited"), convo.durable("strict"):
        working([], paid, **change)
    for script in (["Anew. TERMINATE"], []):
        with convo.durable("edited"):
            assert working(script, paid, **change) == "Anew. " and paid == [5]
    history = _manage.history_of(FileStore(), "edited")
    first, last = (Prompts(history, FileStore()).of(history.nodes[step].start["digest"]) for step in (2, 4))
    assert contents(first[0]) == ["Be kind.", "Pay."]
    assert contents(last[0])[:2] == [change.get("system_message", "Be kind."), change.get("task", "Pay.")]
    with pytest.raises(DriftError, match="step 4"), convo.durable("edited"):  # later calls are matched exactly
        working([], paid, **change | {"temperature": 1})
    with pytest.raises(DriftError, match="step 1"), convo.durable("edited"):  # and so is all that is not a model call
        working([], paid, **change, amount=1)


def test_in_an_edited_fork_each_job_keeps_its_own_replies():
    async def main(manner, script, tasks="abc"):
        chats = (
            proxy().a_initiate_chat(assistant(script, system_message=manner), message=task, max_turns=1)
            for task in tasks
        )
        return [result.summary for result in await asyncio.gather(*chats)]

    with convo.durable("job"):
        assert asyncio.run(main("Be kind.", lambda request: request["messages"][-1]["content"])) == list("abc")
    _manage.fork(FileStore(), "job", 3, "edited", edited=True)
    with convo.durable("edited"):
        assert asyncio.run(main("Be brief.", [], "cab")) == list("cab")
    with pytest.warns(UserWarning, match="started in its place"), convo.durable("edited"):
        assert asyncio.run(main("Be brief.", [], "ABC")) == list("abc")


def test_a_key_deep_in_the_settings_is_not_stored():
    search = {"data_sources": [{"authentication": {"key": "made-up-search-key-123456"}}]}
    with convo.durable("job"):
        bot("b", llm_config=ScriptedModel(["Hi."]).config | {"extra_body": search}).generate_reply([{"content": "Hi."}])
    assert "data_sources" in (stored := Path(".convo/runs/job/journal.jsonl").read_text()) and "made-up" not in stored


def solve_on(name, script, run="first"):
    """A model's name says whether it is small, and so gets the compact prompt."""
    helper = convo.AssistantAgent("helper", llm_config=ScriptedModel(script, model=name).llm_config)
    with convo.durable(run):
        return runner().initiate_chat(helper, message="What is 6 times 7?", silent=True).summary.strip()


SOLUTION = [fenced("open('runs.txt', 'a').write('x')\nprint(42)"), "42. TERMINATE"]
each_change_of_size = pytest.mark.parametrize(("old", "new"), [("tiny-1b", "large"), ("large", "tiny-1b")])


@each_change_of_size
def test_a_change_to_or_from_a_small_model_is_named_as_such(old, new):
    solve_on(old, SOLUTION)
    with pytest.raises(DriftError, match=r"the model or its prompt is not the same.* small models") as caught:
        solve_on(new, [])
    assert "large" in str(caught.value)


@each_change_of_size
def test_an_edited_fork_can_change_to_or_from_a_small_model(old, new):
    solve_on(old, SOLUTION)
    _manage.fork(FileStore(), "first", 3 if old == "tiny-1b" else 2, "second", edited=True)  # up to the code
    for script in (["Forty-two. TERMINATE"], []):
        assert solve_on(new, script, "second") == "Forty-two."
    assert Path("work/runs.txt").read_text() == "x"
