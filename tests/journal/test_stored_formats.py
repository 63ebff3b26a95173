"""What a release stored must open in every later one. Add a sample for each new format, and never change an old one."""

import asyncio
import datetime
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import pydantic
import pytest

import convo
from cast import bot, command, proxy, runner, texts, thinker
from convo.agentchat import group, run_group_chat
from convo.knowledge import TeachableAgent
from convo.testing import ScriptedModel, tool_call

SAMPLES = Path(__file__).with_name("fixtures")


def each_sample(pattern):
    samples = sorted(SAMPLES.glob(pattern))
    assert samples, pattern
    return pytest.mark.parametrize("sample", samples, ids=lambda path: path.stem)


def install(journal):
    Path(".convo/runs/sample").mkdir(parents=True)
    shutil.copy(journal, ".convo/runs/sample/journal.jsonl")


def program(script=()):
    """The program that made the samples."""
    helper = bot("helper", system_message="Be brief.", llm_config=ScriptedModel(script, price=(1, 2)).llm_config)
    user = proxy(code_execution_config={"work_dir": "work", "use_docker": False})

    def pay(amount: int) -> str:
        return f"paid {amount}"

    convo.register_function(pay, caller=helper, executor=user, description="Pay.", requires_approval=True)
    day = convo.step(datetime.date.today)
    with convo.budget(calls=9) as budget:
        return day, user.initiate_chat(helper, message="Pay 5, then work out 6 times 7."), budget.spent


@each_sample("journal-*.jsonl")
def test_a_stored_journal_replays(sample):
    install(sample)
    with convo.durable("sample", replay_only=True):
        day, result, spent = program()
    assert (day, result.summary, result.human_input, spent.calls) == (datetime.date(2026, 12, 25), "42. ", ["yes"], 3)
    assert result.chat_history[2]["content"] == "paid 5" and not Path("work").exists()


def failing_program(script=()):
    """Catches the failure of a step and of a chat, and a spent budget, and goes on."""
    helper, caught = bot("helper", llm_config=ScriptedModel(script).llm_config), []

    def ask(message):
        return proxy().initiate_chat(helper, message=message, max_turns=1).summary

    def read_settings():
        raise convo.ConfigError("There are no settings.")

    def ask_with_no_budget():
        with convo.budget(calls=0):
            helper.generate_reply([{"role": "user", "content": "For free?"}])

    for attempt in (lambda: convo.step(read_settings), lambda: ask("Are you there?"), ask_with_no_budget):
        try:
            attempt()
        except convo.ConvoError as error:
            caught.append(error)
    return caught, ask("And now?")


@each_sample("caught-failures-*.jsonl")
def test_a_caught_failure_happens_again(sample):
    install(sample)
    with convo.durable("sample", replay_only=True):
        (of_step, of_chat, of_budget), answer = failing_program()
    assert isinstance(of_step, convo.ConfigError) and str(of_step) == "There are no settings."
    assert isinstance(of_chat, convo.ModelError) and "The model is down." in str(of_chat)
    assert isinstance(of_budget, convo.BudgetExceeded) and answer == "Here."


def approving_program(script=()):
    """A person refuses a tool and then approves it, and does the same with code."""
    helper = bot("helper", llm_config=ScriptedModel(script).llm_config)
    payer, coder = proxy(), runner(human_input_mode="ALWAYS")

    def pay(amount: int) -> str:
        Path("paid").touch()
        return f"paid {amount}"

    convo.register_function(pay, caller=helper, executor=payer, description="Pay.", requires_approval=True)
    return payer.initiate_chat(helper, message="Pay the bill."), coder.initiate_chat(helper, message="Multiply.")


@each_sample("approvals-*.jsonl")
def test_approvals_and_refusals_stand(sample, keyboard):
    install(sample)
    asked = keyboard()
    with convo.durable("sample", replay_only=True):
        payment, product = approving_program()
    assert (payment.human_input, product.human_input) == (["Too much.", "yes"], ["Print it.", "", "exit"])
    assert "Too much." in texts(payment.chat_history)[2] and texts(payment.chat_history)[4] == "paid 5"
    assert texts(product.chat_history)[2] == "Print it." and texts(product.chat_history)[4].endswith("\n42\n")
    assert not asked and not Path("paid").exists()


def teaching_program(script=()):
    """A function is learned, and then called: with nobody to ask, and with a person's approval."""
    pupil = TeachableAgent("pupil", llm_config=ScriptedModel(script).llm_config)
    proxy().initiate_chat(pupil, message="Learn to greet people.")
    users = runner(), runner(human_input_mode="ALWAYS")
    return [user.initiate_chat(pupil, message="Greet Ann.") for user in users]


@each_sample("learned-function-*.jsonl")
def test_a_learned_function_gives_its_stored_result(sample, keyboard):
    install(sample)
    asked = keyboard()
    with convo.durable("sample", replay_only=True):
        alone, approved = teaching_program()
    assert (alone.summary, approved.summary, approved.human_input) == ("Hello, Ann! ", "Hello, Ann! ", ["", "exit"])
    assert not asked and not list(Path().rglob("greeted"))


class Till:
    def __init__(self, owner):
        self.owner, self.total = owner, 0

    def take(self, amount, details):
        self.total += amount
        return note(f"{self.owner} {amount}"), datetime.datetime(2026, 1, amount, tzinfo=datetime.UTC)


def note(text):
    with Path("effects").open("a") as file:
        print(text, file=file)
    return text


REPORT = "reports/2026/first-quarter.csv"  # also on the command line, where the first release took it for a secret


def busy_program():
    """Steps, chats and parallel tools, in tasks and in a pool."""

    def reply(request):
        task = request["messages"][1]["content"]
        if len(request["messages"]) > 2:
            return note(f"{task} is done")
        return note(f"{task} is planned") and [tool_call("look", item=f"{task} {number}") for number in (1, 2)]

    def chat(task):
        user = proxy(function_map={"look": lambda item: note(item)}, parallel_tools=True)
        helper = bot("helper", system_message="Be brief.", llm_config=ScriptedModel(reply).llm_config)
        return user, {"recipient": helper, "message": task, "max_turns": 2, "silent": True}

    def in_a_thread(task):
        user, options = chat(task)
        return user.initiate_chat(**options).summary, convo.step(lambda: note(f"{task} is filed"), name=task)

    async def in_tasks():
        results = await asyncio.gather(*(user.a_initiate_chat(**options) for user, options in map(chat, "cd")))
        return [result.summary for result in results]

    till = Till("ann")
    taken = [convo.step(till.take, amount, {"file": REPORT, "tags": {"a"}}) for amount in (5, 6)]
    with ThreadPoolExecutor(1) as pool:
        return taken, list(pool.map(in_a_thread, "ab")), asyncio.run(in_tasks())


@each_sample("busy-*.jsonl")
def test_a_concurrent_run_resumes_from_any_point_and_repeats_nothing_that_it_finished(sample, monkeypatch):
    monkeypatch.setattr("sys.orig_argv", ["python", "job.py", "--s3-key", REPORT])
    monkeypatch.setattr("convo.journal._store.sync_to_disk", lambda descriptor: None)
    Path("effects").touch()
    expected, lines = busy_program(), sample.read_bytes().splitlines(keepends=True)
    effects = Path("effects").read_text().splitlines()
    install(sample)
    for cut in (number for number, line in enumerate(lines, 1) if b'"type":"finished"' in line):
        finished = b"".join(line for line in lines[:cut] if b'"type":"finished"' in line)
        Path(".convo/runs/sample/journal.jsonl").write_bytes(b"".join(lines[:cut]))
        Path("effects").write_text("")
        for options in ({"in_doubt": "retry"}, {"replay_only": True}):
            with convo.durable("sample", **options):
                assert busy_program() == expected
        done = Path("effects").read_text().splitlines()
        assert len(done) == len(set(done)) == len(effects) - finished.count(b'"result"')


def small_model_program(script=()):
    """The program that made the samples of each edition of the prompts: code that fails, is silent, and prints."""
    Path("work").mkdir(exist_ok=True)
    Path("work/ages.csv").write_text("name,age\nA,42\n")
    helper = convo.AssistantAgent("helper", llm_config=ScriptedModel(script).config | {"compact_prompt": True})
    return runner().initiate_chat(helper, message="What is the highest age in ages.csv?")


@each_sample("prompts-*.jsonl")
def test_a_run_and_its_forks_keep_the_prompts_that_it_began_with(sample):
    install(sample)
    with convo.durable("sample", replay_only=True):
        assert small_model_program().summary == "42. "
    command("runs", "fork", "sample", "--at", 9, "variant").check_returncode()
    for script in (["Forty-two. TERMINATE"], []):
        with convo.durable("variant"):
            assert small_model_program(script).summary == "Forty-two. "


@each_sample("cache-*.db")
def test_a_stored_cache_hits(sample):
    Path(".cache/7/convo").mkdir(parents=True)
    shutil.copy(sample, ".cache/7/convo/cache.db")
    client = convo.OpenAIWrapper(**ScriptedModel([]).config, cache_seed=7, temperature=0)
    assert client.create(prompt="Say hello.").choices[0].message.content == "你好"


def odd_tools_program(script=()):
    """Its tools have the kinds of signature whose schemas edition 4 has mended."""

    class Counter:
        def __call__(self, most: Annotated[int, pydantic.Field(default=4)]) -> int:
            """Counts."""
            return most

    bounds = pydantic.create_model("Box", top=(float, float("inf")))
    size = pydantic.create_model("Box", litres=(int, ...))

    def pack(
        first: bounds,
        second: size,
        most: Annotated[int, pydantic.Field(default=4)],
        context_variables: Any,
        top: float = float("inf"),
    ) -> str:
        """Packs."""
        return context_variables

    model, user = ScriptedModel(script).llm_config, proxy()
    packer, helper = bot("packer", llm_config=model), bot("helper", llm_config=model)
    convo.register_function(pack, caller=packer, executor=user)
    user.register_function({"count": Counter()})
    return [user.initiate_chat(each, message="Go.", max_turns=1).summary for each in (packer, helper)]


@each_sample("odd-tools-*.jsonl")
def test_a_stored_run_keeps_the_schemas_that_it_began_with(sample):
    install(sample)
    with convo.durable("sample", replay_only=True):
        assert odd_tools_program() == ["Packed.", "Counted."]


def team_program(*scripts):
    """Hands over, changes the context, passes a model's guardrail, and has its answer put in form."""
    triage_script, billing_script, judge_script = scripts or ((), (), ())

    def refund(context_variables: convo.ContextVariables) -> None:
        """Refunds."""
        context_variables["refunded"] = {17}

    triage, billing = thinker(triage_script, "triage"), thinker(billing_script, "billing", functions=refund)
    desk = bot("desk")
    desk.register_handoff(group.OnContextCondition(target=triage))
    triage.register_handoff(group.OnCondition(target=billing, condition="It is about money."))
    triage.register_input_guardrail(group.LLMGuardrail("rude", "It is rude.", None, ScriptedModel(judge_script).config))
    pattern = group.patterns.DefaultPattern(desk, [desk, triage, billing], exclude_transit_message=False)
    response = run_group_chat(pattern, "I paid twice.", output_type=int)
    return response.output, response.context_variables.to_dict()


@each_sample("handoffs-*.jsonl")
def test_a_stored_pattern_group_replays(sample):
    install(sample)
    with convo.durable("sample", replay_only=True):
        assert team_program() == (12, {"refunded": {17}})
