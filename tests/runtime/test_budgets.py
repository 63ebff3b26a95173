import asyncio
import multiprocessing
import os
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest
from billing_server import BillingServer

import convo
from cast import assistant, bot, proxy, texts
from convo.journal._replay import Scope
from convo.knowledge._embedders import EndpointEmbedder
from convo.models import _call, _fallback
from convo.runtime._budget import active_budgets
from convo.testing import ScriptedModel, tool_call
from model_server import Fault
from scripted_wire import Wire, completion, delta, events_of, refusal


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


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4000}}


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(_fallback, "FIRST_WAIT_SECONDS", 0)


def question(content, *entries):
    agent = bot("helper", system_message="", llm_config={"config_list": list(entries)})
    return agent, [{"role": "user", "content": content}]


def ask_together(questions, in_threads=False):
    def ask(agent, messages):
        with suppress(convo.BudgetExceeded, convo.ModelError):
            agent.generate_reply(messages)

    async def a_ask(agent, messages):
        with suppress(convo.BudgetExceeded, convo.ModelError):
            await agent.a_generate_reply(messages)

    async def main():
        await asyncio.gather(*(a_ask(*each) for each in questions))

    if not in_threads:
        return asyncio.run(main())
    with ThreadPoolExecutor(len(questions)) as pool:
        return list(pool.map(ask, *zip(*questions, strict=True)))


def assert_passed_by_one_call_at_most(server, name, cap):
    bills = [bill[name] for bill in server.bills]
    assert sum(bills) <= cap + max(bills)


@pytest.mark.parametrize(
    ("content", "settings"),
    [("word " * 2000, {}), ("预算" * 1000, {}), ("Hi.", {"n": 8, "max_tokens": 500}), ([IMAGE, IMAGE], {})],
    ids=["long", "chinese", "choices", "images"],
)
def test_large_calls_after_a_small_one_pass_the_limit_by_one_at_most(content, settings):
    with BillingServer() as server, convo.budget(tokens=12_000):
        large = [question(content, server.entry(**{"max_tokens": 100} | settings)) for _ in range(12)]
        ask_together([question("Hi.", server.entry(max_tokens=100)), *large])
    assert_passed_by_one_call_at_most(server, "tokens", 12_000)
    assert len(server.bills) > 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("BUDGET_SEEDS", 10))))
def test_the_servers_own_bill_passes_the_limit_by_one_call_at_most(seed, no_backoff):
    pick = random.Random(seed).choice
    words = pick([["word"], ["预算很紧"], ["word", "бюджет ", "予算", "🙂", "1234 "]])
    fates = pick([["answer"], ["answer", "answer", "drop", "hang", "garbage", "refuse"]])
    is_counted = pick([True, False])
    name, cap = pick([("tokens", 15_000), ("usd", 25)])

    def entry(rate):
        limit = {pick(["max_tokens", "max_completion_tokens"]): pick([20, 400])}
        tools = [{"type": "function", "function": {"name": "f", "description": "word" * pick([1, 900])}}]
        settings = pick([limit, {"extra_body": limit}]) | pick([{}, {"tools": tools}]) | {"n": pick([1, 1, 8])}
        return server.entry(rate, max_retries=pick([0, 2]), timeout=0.1 if "hang" in fates else 30, **settings)

    def content():
        text = pick(words) * pick([1, 200, 600])
        return pick([text, text, [{"type": "text", "text": text}, IMAGE]])

    def fate(body):
        ending = pick(fates) if len(server.requests) > 1 else "answer"
        return "no usage" if ending == "answer" and not is_counted else ending

    with BillingServer(fate) as server, convo.budget(**{name: cap}):
        first = question("Hi.", server.entry(max_tokens=1))
        others = [question(content(), *map(entry, pick([[1], [1, 3]]))) for _ in range(16)]
        in_threads = pick([True, False])
        ask_together([first])
        ask_together(others, in_threads)
    assert_passed_by_one_call_at_most(server, name, cap)


def test_far_from_the_limit_calls_run_side_by_side():
    together = threading.Barrier(4, timeout=30)
    model = ScriptedModel(lambda request: str(len(model.requests) > 1 and together.wait()), price=(1, 1))
    with convo.budget(tokens=10**6, usd=10**4) as budget:
        ask_together([question(["预算" * 500, IMAGE], model.config | {"max_tokens": 500}) for _ in range(5)])
    assert budget.spent.calls == 5


LOW_DETAIL = {"type": "image_url", "image_url": IMAGE["image_url"] | {"detail": "low"}}
PDF = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}}


@pytest.mark.parametrize(
    ("model", "part", "first_bill", "cap", "together"),
    [
        ("gpt-4o", IMAGE, None, 20_000, 4),
        ("gpt-4o-mini", LOW_DETAIL, None, 20_000, 4),
        ("gpt-4o-mini", IMAGE, 800, 80_000, 2),
        ("homemade", IMAGE, None, 80_000, 2),
        ("homemade", IMAGE, 800, 20_000, 4),
        ("homemade", IMAGE, 8500, 80_000, 2),
        ("homemade", IMAGE, 90, 8000, 2),
        ("homemade", IMAGE, 0, 80_000, 2),
        ("gpt-4o", PDF, None, 200_000, 2),
        ("homemade", PDF, None, 10**9, 4),
    ],
)
def test_media_takes_the_room_that_its_model_may_bill(model, part, first_bill, cap, together, monkeypatch):
    """`first_bill` is for a first call with the same part. With None, the first call has only text."""

    async def reply(routes, request):
        asked.append(request)
        await asyncio.Event().wait()

    async def main():
        agent, messages = question([part], {"model": model, "api_key": "k", "max_tokens": 10})
        calls = [asyncio.ensure_future(agent.a_generate_reply(messages)) for _ in range(4)]
        for _ in range(20):
            await asyncio.sleep(0)
        for each in calls:
            each.cancel()

    asked, usage = [], {"prompt_tokens": 9 if first_bill is None else first_bill, "completion_tokens": 1}
    with convo.budget(tokens=cap):
        content = "Hi." if first_bill is None else [part]
        Wire(completion(usage=usage)).ask([{"role": "user", "content": content}], model=model)
        monkeypatch.setattr(_call, "complete_with_fallback", reply)
        asyncio.run(main())
    assert len(asked) == together


def test_a_sync_call_on_a_loop_is_refused_only_for_what_the_calls_in_flight_are_likely_to_take(serve):
    async def main():
        agent, messages = question("word " * 2000, slow.config(max_tokens=10))
        call = asyncio.ensure_future(agent.a_generate_reply(messages))
        while not slow.requests:
            await asyncio.sleep(0.002)
        Wire(completion()).ask()
        with pytest.raises(convo.BudgetExceeded, match=r"in flight \(1, to gpt-4o\).*a_generate_reply"):
            Wire().ask(messages)
        call.cancel()

    slow = serve(lambda body: Fault(-1))
    with convo.budget(tokens=5000):
        asyncio.run(main())


def test_a_small_call_after_a_large_one_is_not_refused():
    with BillingServer() as server, convo.budget(tokens=4500) as budget:
        for content in ("预算" * 1000, "Hi."):
            ask_together([question(content, server.entry(max_tokens=10))])
    assert budget.spent.calls == 2


def test_a_client_that_tells_its_cost_afterwards_keeps_to_the_limit():
    class Dear(ScriptedModel):
        def cost(self, response):
            return response.prompt_tokens / 100

    entry = Dear(lambda request: "Yes.").config | {"price": None, "max_tokens": 1}
    with convo.budget(usd=10) as budget:
        ask_together([question("word " * size, entry) for size in [1] + [300] * 12])
    assert 6 < budget.spent.usd <= 10 + 3


@pytest.mark.parametrize("count", [0, None, -5])
def test_a_server_that_reports_empty_counts_still_spends_the_budget(count):
    usage = dict.fromkeys(["prompt_tokens", "completion_tokens", "total_tokens"], count)
    wire = Wire(*[completion(usage=usage)] * 9)
    with convo.budget(tokens=2000), pytest.raises(convo.BudgetExceeded):
        for _ in range(9):
            wire.ask([{"role": "user", "content": "word " * 200}])
    assert len(wire.requests) == 5


@pytest.mark.parametrize("content", ["预算" * 200, "🙂" * 400, "привет мир " * 40, "नमस्ते " * 60, [IMAGE]])
def test_a_reply_with_no_usage_costs_the_budget_more_than_the_chat(content):
    with BillingServer(lambda body: "no usage") as server, convo.budget(usd=100) as budget:
        agent, messages = question(content, server.entry(max_tokens=10))
        agent.generate_reply(messages)
    assert budget.spent.tokens >= server.bills[0]["tokens"]
    assert budget.spent.usd >= server.bills[0]["usd"] > agent.get_actual_usage()["total_cost"]


def test_calls_that_the_program_gave_up_on_count(serve):
    async def main():
        for number in range(1, 6):
            agent, messages = question("Hi.", server.config(max_tokens=500))
            call = asyncio.ensure_future(agent.a_generate_reply(messages))
            while len(server.requests) < number and not call.done():
                await asyncio.sleep(0.002)
            call.cancel()
            await asyncio.gather(call, return_exceptions=True)

    server = serve(lambda body: Fault(-1))
    with convo.budget(calls=3, tokens=10**6) as budget:
        asyncio.run(main())
    assert len(server.requests) == budget.spent.calls == 3 and 1500 < budget.spent.tokens < 2000


def test_a_call_that_is_cancelled_before_it_is_sent_costs_nothing(server):
    async def main():
        agent, messages = question("Hi.", server.config(api_rate_limit=0.001))
        await agent.a_generate_reply(messages)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(agent.a_generate_reply(messages), 0.01)

    with convo.budget(tokens=1000) as budget:
        asyncio.run(main())
    assert (budget.spent.calls, budget.spent.tokens) == (1, 110)


def raising(error):
    def reply(body):
        raise error

    return reply


@pytest.mark.parametrize(
    ("reply", "is_charged"),
    [
        (raising(httpx2.ReadTimeout("slow")), True),
        (raising(httpx2.RemoteProtocolError("dropped")), True),
        (raising(KeyboardInterrupt()), True),
        (events_of(delta(content="Half")), True),
        ({"choices": []}, True),
        *((refusal("too slow", status), True) for status in (408, 504, 524)),
        (refusal("busy", 503), False),
        (raising(httpx2.WriteError("stale")), False),
        (raising(httpx2.ConnectTimeout("unreachable")), False),
    ],
)
def test_a_failed_attempt_is_charged_if_it_may_have_been_billed(reply, is_charged):
    with convo.budget(usd=100) as budget, pytest.raises((convo.ModelError, KeyboardInterrupt)):
        Wire(reply).ask(max_tokens=300, n=2, price=1)
    assert (budget.spent.calls, budget.spent.tokens > 600, budget.spent.usd > 0.6) == (is_charged,) * 3
    assert budget._at_risk().tokens == budget.spent.tokens


def test_a_refused_connection_costs_nothing(drive):
    with socket.socket() as ours, convo.budget(tokens=1000) as budget, pytest.raises(convo.ModelError):
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        entry = {"model": "m", "base_url": f"http://127.0.0.1:{ours.getsockname()[1]}/v1", "max_retries": 0}
        agent, messages = question("Hi.", entry)
        drive(agent).generate_reply(messages)
    assert (budget.spent.calls, budget.spent.tokens) == (0, 0)


def test_a_lost_attempt_is_charged_for_the_entry_that_was_asked(drive, serve):
    server = serve([Fault(0), "Yes."])
    agent, messages = question("Hi.", server.config(max_tokens=50, max_retries=0), server.config(max_tokens=32_000))
    with convo.budget(tokens=20_000) as budget:
        assert drive(agent).generate_reply(messages) == "Yes."
    assert 160 < budget.spent.tokens < 400


def test_a_refusal_says_how_much_is_an_estimate_for_lost_attempts(serve, no_backoff):
    agent, messages = question("Hi.", serve(["Yes.", Fault(0)]).config(max_tokens=16_384))
    with convo.budget(tokens=15_000) as budget, pytest.raises(convo.BudgetExceeded) as refused:
        for _ in range(2):
            agent.generate_reply(messages)
    assert f"{budget.spent.tokens - 110:g} are an estimate for attempts that were lost" in str(refused.value)


def test_retries_are_one_call_and_each_needs_room(drive, serve, no_backoff):
    server = serve([Fault(0), Fault(0), "Yes.", *[Fault(0)] * 9])
    agent, messages = question("Hi.", server.config(max_tokens=1000, max_retries=8))
    with convo.budget(calls=1):
        assert drive(agent).generate_reply(messages) == "Yes."
    with convo.budget(tokens=2000) as budget, pytest.raises(convo.BudgetExceeded):
        drive(agent).generate_reply(messages)
    assert (len(server.requests), budget.spent.calls) == (5, 1)


def test_the_retries_of_an_embedder_need_room_too(serve, no_backoff):
    server = serve(lambda body: Fault(0))
    with convo.budget(tokens=1000), pytest.raises(convo.BudgetExceeded):
        EndpointEmbedder(server.config(max_retries=8))(["word " * 600])
    assert len(server.requests) == 1


def test_the_journal_hears_what_is_at_risk_before_each_attempt(serve, monkeypatch, no_backoff):
    def note(scope):
        noted.append((len(server.requests), *(each._at_risk().tokens // 1000 for each in active_budgets())))

    server, noted = serve([Fault(0), Fault(503), "Yes."]), []
    monkeypatch.setattr(Scope, "note_spending", note)
    with convo.durable("job"), convo.budget(tokens=9000):
        ask_together([question("Hi.", server.config(max_tokens=1000, max_retries=1), server.config(max_tokens=5000))])
    assert noted == [(0, 1), (1, 2), (2, 6)]


def chat_through_a_tool(calls):
    def consult() -> str:
        with convo.budget(calls=calls):
            return proxy().initiate_chat(assistant(["TERMINATE"]), message="Go.").stop_reason

    caller = assistant([tool_call("f"), "TERMINATE"])
    return proxy(function_map={"f": consult}).initiate_chat(caller, message="Go.").chat_history[2]["content"]


def chat_in_a_budget():
    with convo.budget(calls=9):
        return chat_through_a_tool(1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused_its_parents_budget_and_may_open_its_own():
    with convo.budget(calls=0), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(chat_in_a_budget).get(60) == "terminated"
        with pytest.raises(RuntimeError, match=r"first job.*open a budget in each"):
            pool.apply_async(chat_through_a_tool, [1]).get(60)
    with convo.budget(seconds=600), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(chat_through_a_tool, [1]).get(60) == "terminated"
