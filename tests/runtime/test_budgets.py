import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import convo
from cast import assistant, bot, proxy, texts
from convo.testing import tool_call
from model_server import Fault


@pytest.fixture
def server(serve):
    """Each call takes 110 tokens, and at the price below costs 0.11."""
    return serve(lambda body: "More?", latency=0.01)


def pair(server, **settings):
    return proxy(default_auto_reply="Yes."), bot("helper", llm_config=server.config(**{"price": [1, 1], **settings}))


@pytest.mark.parametrize("limit", [{"calls": 3}, {"tokens": 400}, {"usd": 0.4}])
def test_a_chat_ends_with_its_history_before_it_would_overspend(drive, server, limit):
    user, helper = pair(server)
    with convo.budget(**limit) as budget:
        result = drive(user).initiate_chat(helper, message="Go.", summary_method="reflection_with_llm")
    assert (result.stop_reason, len(server.requests), texts(result.chat_history).count("More?")) == ("budget", 3, 3)
    assert (budget.spent.calls, budget.spent.tokens) == (3, 330)
    assert budget.spent.usd == pytest.approx(result.cost["usage_excluding_cached_inference"]["total_cost"])


@pytest.mark.parametrize("limit", [{"calls": 9}, {"tokens": 1050}, {"usd": 1.05}])
def test_concurrent_chats_share_a_budget(server, limit):
    async def main():
        with convo.budget(**limit):
            chats = (user.a_initiate_chat(helper, message="Go.") for user, helper in (pair(server) for _ in range(20)))
            return await asyncio.gather(*chats)

    assert {result.stop_reason for result in asyncio.run(main())} == {"budget"} and len(server.requests) == 9


def test_a_scripts_threads_share_it_too(server):
    with convo.budget(calls=5), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: pair[0].initiate_chat(pair[1], message="Go."), [pair(server) for _ in range(4)]))
    assert len(server.requests) == 5


def test_time_runs_out_before_a_tool_as_well(drive, monkeypatch):
    now, ahead = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: now() + sum(ahead))
    helper = assistant(lambda request: ahead.append(100) or tool_call("f"))
    with convo.budget(seconds=60):
        result = drive(proxy(function_map={"f": pytest.fail})).initiate_chat(helper, message="Go.")
    assert (result.stop_reason, len(result.chat_history)) == ("budget", 2)


def test_a_nested_chat_that_runs_out_gives_no_half_answer(drive, server):
    front = bot("front", "Yes.")
    front.register_nested_chats([{"recipient": pair(server)[1]}], trigger="user")
    with convo.budget(calls=2):
        result = drive(proxy()).initiate_chat(front, message="Go.")
    assert (result.stop_reason, texts(result.chat_history)) == ("budget", ["Go."])


def test_an_inner_budget_ends_only_the_chat_inside_it(drive, server):
    def consult() -> str:
        user, helper = pair(server)
        with convo.budget(calls=1):
            return user.initiate_chat(helper, message="Go.").stop_reason

    with convo.budget(calls=9) as outer:
        result = drive(proxy(function_map={"f": consult})).initiate_chat(
            assistant([tool_call("f"), "TERMINATE"]), message="Go."
        )
    assert (result.stop_reason, result.chat_history[2]["content"], outer.spent.calls) == ("terminated", "budget", 3)


def test_money_cannot_be_limited_without_a_price(drive, server):
    user, helper = pair(server, model="homemade", price=None)
    with pytest.raises(convo.ConfigError, match="no price is known for homemade"), convo.budget(usd=1):
        drive(user).initiate_chat(helper, message="Go.")
    assert server.requests == []


def test_a_call_outside_a_chat_raises(server):
    with pytest.raises(convo.BudgetExceeded, match="0 calls"), convo.budget(calls=0):
        convo.OpenAIWrapper(**server.config()).create(prompt="Hi.")


@pytest.mark.parametrize("limits", [{}, {"usd": -1}, {"calls": "3"}])
def test_a_budget_that_makes_no_sense_is_refused(limits):
    with pytest.raises(ValueError, match="budget"), convo.budget(**limits):
        pass


def test_spending_counts_across_a_resume_and_a_larger_budget_goes_on(drive, server):
    for calls in (2, 2, 5):
        user, helper = pair(server)
        with convo.durable("job"), convo.budget(calls=calls) as budget:
            result = drive(user).initiate_chat(helper, message="Go.")
        assert (result.stop_reason, budget.spent.calls, len(server.requests)) == ("budget", calls, calls)


def test_concurrent_chats_do_not_spend_again_while_others_replay(server):
    async def main():
        pairs = [pair(server) for _ in range(4)]
        with convo.budget(calls=8), convo.durable("job"):
            await asyncio.gather(*(a.a_initiate_chat(b, message=str(n)) for n, (a, b) in enumerate(pairs)))

    for _ in range(2):
        asyncio.run(main())
    assert len(server.requests) == 8


def test_calls_in_flight_are_reserved_for_at_their_longest():
    async def main():
        await proxy().a_initiate_chat(assistant(["TERMINATE"], system_message=""), message="Go.")
        model = convo.testing.ScriptedModel(lambda request: "word " * 499 + "TERMINATE")
        helpers = [bot("helper", system_message="", llm_config=model.config | {"max_tokens": 500}) for _ in range(20)]
        await asyncio.gather(*(proxy().a_initiate_chat(helper, message="Go.") for helper in helpers))

    with convo.budget(tokens=1000) as budget:
        asyncio.run(main())
    assert 500 < budget.spent.tokens < 1000 + 500


def test_a_sync_call_inside_an_async_chat_does_not_wait_on_its_own_loop(server):
    consulting, consulted = bot("consulting"), pair(server)[1]
    consulting.register_reply(convo.Agent, lambda messages, sender, config: consulted.generate_reply(messages))

    async def main():
        chats = (proxy().a_initiate_chat(each, message="Go.", max_turns=1) for each in (pair(server)[1], consulting))
        return [result.summary for result in await asyncio.gather(*chats)]

    with convo.budget(tokens=10**6):
        assert asyncio.run(main()) == ["More?", "More?"]


def test_a_resume_does_not_make_the_call_that_was_refused():
    def chat():
        helper = assistant(lambda request: "word " * 400, system_message="")
        with convo.durable("job"), convo.budget(tokens=2000):
            return proxy(default_auto_reply="Yes.").initiate_chat(helper, message="Go.", silent=True)

    assert chat() == chat()


def test_no_retry_is_waited_for_past_the_time_limit(drive, serve):
    server = serve(lambda body: Fault(429, headers={"Retry-After": "100"}))
    user, helper = pair(server)
    with convo.budget(seconds=90):
        assert drive(user).initiate_chat(helper, message="Go.").stop_reason == "budget" and len(server.requests) == 1
