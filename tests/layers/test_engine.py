"""What the engine gives every agent holds for these too."""

import asyncio
import json

import pytest

import convo
from convo.layers.actions import PythonInterpreter
from convo.layers.agents import Agent, ReAct, Sequential
from convo.layers.llms import GPTAPI, BaseModel
from convo.layers.memory import SummaryMemory
from convo.testing import ScriptedModel
from model_server import Fault


class Counting(BaseModel):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.calls = 0

    def chat(self, messages, **settings):
        self.calls += 1
        return f"This is reply {self.calls}."


class Shop:
    """A model that orders what it is asked for, and then confirms; and the tool that takes the orders."""

    def __init__(self):
        self.orders = []
        self.model = ScriptedModel(self.reply, price=(1, 1))

    def agent(self, **options):
        return ReAct(self.model.llm_config, [self.order], **options)

    def order(self, item: str):
        self.orders.append(item)
        return {"item": item, "sizes": (1, 2)}

    def reply(self, request):
        last = request["messages"][-1]["content"]
        return last if last.startswith("Observation") else json.dumps({"action": "order", "args": {"item": last}})


def test_a_failing_server_falls_back_to_an_own_back_end(call, serve, events):
    server = serve([Fault(401)])
    hosted = GPTAPI("gpt-4o", api_base=server.config()["base_url"], api_key="none")
    assert call(Agent([hosted, Counting()]), "hi").content == "This is reply 1."
    assert [details["model"] for name, details in events if name == "model_attempt_failed"] == ["gpt-4o"]


def test_the_cache_answers_an_agent_and_a_direct_call(call):
    model = Counting(cache_seed=1)
    replies = [
        call(Agent(model), "hi").content,
        call(Agent(model), "hi").content,
        model.chat("hi"),
        model.chat(messages="ho"),
    ]
    assert (replies[:3], model.calls) == (["This is reply 1."] * 3, 2)


def test_each_effect_is_an_event_of_the_agent(chat):
    seen = []
    agent = ReAct(
        ScriptedModel(['{"action": "python_interpreter", "args": "6 * 7"}', "42"]).config, PythonInterpreter()
    )
    stop = convo.register_event_callback(lambda who, name, **details: seen.append((who, name, details)))
    try:
        chat(agent, "Go")
    finally:
        stop()
    ended = [name for who, name, _ in seen if who is agent and not name.endswith(("started", "delta"))]
    own = [name.removesuffix("_finished") for name in ended]
    assert own == ["model_call", "code_run", "tool_call", "model_call", "message_sent"]
    assert (seen[0][1], seen[-1][1], seen[-1][2]["stop_reason"]) == ("chat_started", "chat_finished", "terminated")
    assert len({details["chat_id"] for *_, details in seen}) == 1


def test_a_budget_ends_the_loop_with_its_steps_and_a_rerun_carries_on(chat):
    shop = Shop()
    with convo.durable("shop"), convo.budget(calls=1) as budget:
        outcome = chat(shop.agent(), "tea")
    assert (outcome.stop_reason, [step["type"] for step in outcome.inner_steps]) == ("budget", ["model", "tool"])
    assert outcome.cost["usage_including_cached_inference"]["total_cost"] == budget.spent.usd > 0
    with convo.durable("shop"), convo.budget(calls=2):
        assert chat(shop.agent(), "tea").stop_reason == "terminated"
    assert (shop.orders, len(shop.model.requests)) == (["tea"], 2)


def test_a_budget_passes_no_half_made_answer_down_a_chain(call):
    last = Counting()
    with convo.budget(calls=1), pytest.raises(convo.BudgetExceeded):
        call(Sequential(Shop().agent(), Agent(last)), "tea")
    assert last.calls == 0


def test_a_budget_of_tokens_counts_an_own_back_end():
    model = Counting()
    with convo.budget(tokens=100), pytest.raises(convo.BudgetExceeded):
        for _ in range(20):
            model.chat("word " * 20)
    assert model.calls == 2


@pytest.mark.parametrize("sessions", ["abcd", "aabb"])
def test_concurrent_sessions_resume_from_the_journal(sessions):
    def run(order):
        async def main():
            jobs = {n: asyncio.create_task(agent.achat(f"item {n}", sessions[n])) for n in order}
            await asyncio.wait(jobs.values())
            return {n: job.exception() or job.result().inner_steps for n, job in jobs.items()}

        agent = shop.agent()
        with convo.durable("shop"):
            outcomes.append(asyncio.run(main()))
            if isinstance(outcomes[-1][3], Exception):
                raise outcomes[-1][3]

    def dying(request):
        last = request["messages"][-1]["content"]
        return RuntimeError("down") if last.startswith("Observation") and "item 3" in last else shop.reply(request)

    shop, outcomes = Shop(), []
    shop.model = ScriptedModel(dying)
    with pytest.raises(RuntimeError):
        run([0, 1, 2, 3])

    shop.model = ScriptedModel(shop.reply)
    run([2, 3, 0, 1])
    first, second = outcomes
    assert isinstance(first.pop(3), RuntimeError)
    assert "item 3" in second.pop(3)[-1]["content"]
    assert second == first
    assert (sorted(shop.orders), len(shop.model.requests)) == ([f"item {n}" for n in range(4)], 1)


def test_an_own_forward_its_summaries_and_its_code_are_replayed(call, tmp_path):
    class Own(Agent):
        def forward(self, message):
            PythonInterpreter(work_dir=tmp_path)("print(1, file=open('ran', 'a'))")
            return self.llm.chat(message.content)

    def run(**options):
        agent = Own(model, memory=SummaryMemory(max_history=0, keep=0))
        with convo.durable("own", **options):
            return [call(agent, text).content for text in "ab"]

    model = Counting()
    assert run() == run(replay_only=True) == ["This is reply 1.", "This is reply 3."]
    assert (model.calls, (tmp_path / "ran").read_text()) == (3, "1\n1\n")
