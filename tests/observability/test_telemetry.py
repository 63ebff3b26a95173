"""Spans and metrics, through the real SDK."""

import asyncio
import json
import threading
from collections import Counter

import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import convo
from cast import KEY, assistant, bot, fenced, proxy, runner
from convo.observability import instrument_opentelemetry
from convo.testing import tool_call
from model_server import Fault
from scripted_wire import USAGE, Wire, completion


class Backend:
    def __init__(self):
        self.exporter, self.reader, self.tracers = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader])
        self.span = self.tracers.get_tracer("test").start_as_current_span

    def instrument(self, **options):
        return instrument_opentelemetry(tracer_provider=self.tracers, meter_provider=self.meters, **options)

    def spans(self, prefix=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(prefix)]

    def paths(self):
        by_id = {span.context.span_id: span for span in self.spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return Counter(map(path, self.spans()))

    def points(self, name):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for metric in scope.metrics if metric.name == name for point in metric.data.data_points]


@pytest.fixture
def backend(caplog):
    yield Backend()
    assert not trace.get_current_span().get_span_context().is_valid
    assert not [each for each in caplog.get_records("call") if "callback" in each.msg or "opentel" in each.name]


def with_tools(script, *tools, **options):
    helper, user = assistant(script), proxy(**options)
    for tool in tools:
        convo.register_function(tool, caller=helper, executor=user, description="A tool.")
    return user, helper


def test_parallel_tools_hold_their_own_spans_and_chats(drive, backend):
    both_running = threading.Barrier(2, timeout=30)

    def look(place: str) -> str:
        both_running.wait()
        with backend.span(f"query {place}"):
            return proxy().initiate_chat(assistant(["Fine."], place), message="Well?", max_turns=1).summary

    user, helper = with_tools([[tool_call("look", place="a"), tool_call("look", place="b")], "TERMINATE"], look)
    user.parallel_tools = True
    with backend.instrument(), backend.span("request"):
        drive(user).initiate_chat(helper, message="Go.")
    chat = "request > invoke_agent assistant"
    inner = [
        f"{chat} > execute_tool look > query {place}{rest}"
        for place in "ab"
        for rest in ("", f" > invoke_agent {place}", f" > invoke_agent {place} > chat scripted")
    ]
    assert backend.paths() == Counter(
        ["request", chat, *[f"{chat} > chat scripted", f"{chat} > execute_tool look"] * 2, *inner]
    )
    assert len({span.parent.span_id for span in backend.spans("query")}) == 2


def test_concurrent_chats_are_separate_traces(backend, serve):
    config = serve(lambda request: "Fine.", latency=0.02).config()

    async def chats():
        agents = [bot(f"bot{number}", llm_config=config) for number in range(5)]
        await asyncio.gather(*(proxy().a_initiate_chat(each, message="Hi.", max_turns=2) for each in agents))

    with backend.instrument():
        asyncio.run(chats())
    roots = {span.context.span_id: span.attributes for span in backend.spans("invoke_agent") if span.parent is None}
    assert len({each["gen_ai.conversation.id"] for each in roots.values()}) == 5 and len(backend.spans("chat")) == 10
    for span in backend.spans("chat"):
        for name in ("gen_ai.agent.name", "gen_ai.conversation.id"):
            assert span.attributes[name] == roots[span.parent.span_id][name]


def test_a_group_is_a_workflow_with_nested_chats_and_code_inside(drive, backend):
    user, writer = runner(), bot("writer")
    inner = {"recipient": assistant([fenced("raise SystemExit(3)")], "coder"), "max_turns": 1}
    writer.register_nested_chats([inner], trigger=convo.GroupChatManager)
    manager = convo.GroupChatManager(convo.GroupChat([user, writer], max_round=3), name="team")
    with backend.instrument():
        drive(user).initiate_chat(manager, message="Go.")
    inside = ("", " > invoke_agent coder", " > invoke_agent coder > chat scripted", " > execute_code")
    assert set(backend.paths()) == {f"invoke_workflow team{rest}" for rest in inside}
    [code] = backend.spans("execute_code")
    assert code.attributes["process.exit.code"] == 3 and not code.status.is_ok
    assert backend.points("gen_ai.workflow.duration")[0].attributes["convo.stop_reason"] == "max_round"


def test_a_model_call_has_its_usage_and_a_cache_hit_costs_nothing(backend, serve):
    configs = [serve([Fault(404)]).config("gone"), serve(["Fine."]).config(temperature=0.5)]
    helper = bot("helper", llm_config={"config_list": configs, "cache_seed": 1})
    with backend.instrument():
        first, _ = (proxy().initiate_chat(helper, message="Hi.", max_turns=1) for _ in range(2))
    paid, cached = backend.spans("chat gone")
    usage = first.cost["usage_excluding_cached_inference"]["gpt-4o"]
    assert paid.kind == trace.SpanKind.CLIENT and paid.events[0].name == "convo.model_attempt_failed"
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai_compatible",
        "gen_ai.response.model": "gpt-4o",
        "gen_ai.usage.input_tokens": usage["prompt_tokens"],
        "gen_ai.usage.output_tokens": usage["completion_tokens"],
    }.items() <= paid.attributes.items()
    assert cached.attributes["convo.cached"] and "gen_ai.usage.input_tokens" not in cached.attributes
    tokens = {each.attributes["gen_ai.token.type"]: each.sum for each in backend.points("gen_ai.client.token.usage")}
    assert tokens == {"input": usage["prompt_tokens"], "output": usage["completion_tokens"]}
    assert [each.value for each in backend.points("convo.cost")] == [usage["cost"]] != [0]


def test_failures_are_counted_by_tool_and_by_chat(drive, backend):
    def invert(x: int) -> float:
        return 1 / x

    user, helper = with_tools([*(tool_call("invert", x=x) for x in (1, 0, 2)), RuntimeError("down")], invert)
    with backend.instrument(), pytest.raises(Exception, match="down") as raised:
        drive(user).initiate_chat(helper, message="Go.")

    def counts(name):
        return {each.attributes.get("error.type"): each.count for each in backend.points(name)}

    assert counts("gen_ai.execute_tool.duration") == {None: 2, "tool_error": 1}
    assert counts("gen_ai.client.operation.duration") == {None: 3, raised.typename: 1}
    assert counts("gen_ai.invoke_agent.duration") == {raised.typename: 1}
    assert backend.points("gen_ai.execute_tool.duration")[0].attributes["gen_ai.tool.name"] == "invert"


@pytest.mark.parametrize("include_text", [False, True])
def test_text_is_opt_in_and_never_holds_a_key(backend, monkeypatch, include_text):
    def shout(text: str) -> str:
        return f"{text} {KEY}"

    monkeypatch.setenv("OTHER_API_KEY", KEY)
    user, helper = with_tools([tool_call("shout", text="plum"), "plum TERMINATE"], shout)
    with backend.instrument(include_text=include_text):
        user.initiate_chat(helper, message="plum")
    assert [("plum" in span.to_json(), KEY in span.to_json()) for span in backend.spans()] == [
        (include_text, False)
    ] * 4
    if include_text:
        heard = json.loads(backend.spans("chat")[1].attributes["gen_ai.input.messages"])
        assert [each["parts"][0]["type"] for each in heard] == ["text", "text", "tool_call", "tool_call_response"]


def test_a_resumed_run_counts_no_step_twice(drive, backend):
    def chat(script):
        with convo.durable("job"):
            return drive(proxy(default_auto_reply="More.")).initiate_chat(assistant(script), message="Go.", max_turns=2)

    with backend.instrument():
        with pytest.raises(Exception, match="down"):
            chat(["One.", RuntimeError("down")])
        result = chat(["Two."])
        assert chat([]) == result
    cost = result.cost["usage_excluding_cached_inference"]["total_cost"]
    assert sum(each.value for each in backend.points("convo.cost")) == pytest.approx(cost)
    assert [span.status.is_ok for span in backend.spans("chat")] == [True, False, True]
    assert len(backend.spans("invoke_agent")) == 2


def test_stopping_in_a_chat_ends_its_spans_and_instrumenting_again_doubles_nothing(backend):
    def quiet() -> str:
        return str(instrumented.stop())

    backend.instrument()
    instrumented = backend.instrument()
    user, helper = with_tools([tool_call("quiet"), "TERMINATE"], quiet)
    user.initiate_chat(helper, message="Go.")
    assert [span.name for span in backend.spans()] == ["chat scripted", "execute_tool quiet", "invoke_agent assistant"]


def test_spans_have_the_finer_token_counts_and_the_id_of_a_call(backend):
    usage = USAGE | {
        "prompt_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 100},
        "completion_tokens_details": {"reasoning_tokens": 60},
    }
    call = {"id": "call_7", "function": {"name": "f", "arguments": "{}"}}
    wire = Wire(completion({"tool_calls": [call]}, usage), completion("TERMINATE"))
    with backend.instrument():
        proxy(function_map={"f": dict}).initiate_chat(bot("b", llm_config=wire.entry()), message="Go.")
    names = ("cache_read.input_tokens", "cache_creation.input_tokens", "reasoning.output_tokens")
    assert [backend.spans("chat")[0].attributes[f"gen_ai.usage.{name}"] for name in names] == [800, 100, 60]
    assert backend.spans("execute_tool")[0].attributes["gen_ai.tool.call.id"] == "call_7"
