"""What a release stored must open in every later one. Add a sample for each new format, and never change an old one."""

import datetime
import shutil
from pathlib import Path

import pytest

import convo
from cast import bot, command, proxy, runner
from convo.testing import ScriptedModel

SAMPLES = Path(__file__).with_name("fixtures")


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


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("journal-*.jsonl")), ids=lambda path: path.stem)
def test_a_stored_journal_replays(sample):
    install(sample)
    with convo.durable("sample", replay_only=True):
        day, result, spent = program()
    assert (day, result.summary, result.human_input, spent.calls) == (datetime.date(2026, 12, 25), "42. ", ["yes"], 3)
    assert result.chat_history[2]["content"] == "paid 5" and not Path("work").exists()


def small_model_program(script=()):
    """The program that made the samples of each edition of the prompts: code that fails, is silent, and prints."""
    Path("work").mkdir(exist_ok=True)
    Path("work/ages.csv").write_text("name,age\nA,42\n")
    helper = convo.AssistantAgent("helper", llm_config=ScriptedModel(script).config | {"compact_prompt": True})
    return runner().initiate_chat(helper, message="What is the highest age in ages.csv?")


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("prompts-*.jsonl")), ids=lambda path: path.stem)
def test_a_run_and_its_forks_keep_the_prompts_that_it_began_with(sample):
    install(sample)
    with convo.durable("sample", replay_only=True):
        assert small_model_program().summary == "42. "
    command("runs", "fork", "sample", "--at", 9, "variant").check_returncode()
    for script in (["Forty-two. TERMINATE"], []):
        with convo.durable("variant"):
            assert small_model_program(script).summary == "Forty-two. "


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("cache-*.db")), ids=lambda path: path.stem)
def test_a_stored_cache_hits(sample):
    Path(".cache/7/convo").mkdir(parents=True)
    shutil.copy(sample, ".cache/7/convo/cache.db")
    client = convo.OpenAIWrapper(**ScriptedModel([]).config, cache_seed=7, temperature=0)
    assert client.create(prompt="Say hello.").choices[0].message.content == "你好"
