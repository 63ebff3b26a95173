"""Replies as open models give them: calls in the text, calls in pieces, and reasoning beside the answer."""

import json
import time
from itertools import pairwise

import pytest
from counting import spy
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import convo
from cast import assistant, bot, fenced, proxy, runner
from convo.layers.agents import Agent
from convo.layers.prompts.parsers import ChainOfThoughtParser, JSONParser, RegexParser
from convo.models import _chat_completions
from convo.models._reasoning import TagSplitter, split_tags
from scripted_wire import Wire, completion, delta, events_of, response, said

SCHEMA = {"properties": {"item": {"type": "string"}, "count": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "stock", "parameters": SCHEMA}}]
WANTED = {"item": "007", "count": 3}
ARGUMENTS = json.dumps(WANTED)
CALL = f'{{"name": "stock", "arguments": {ARGUMENTS}}}'
XML = "<function=stock>\n<parameter=item>\n007\n</parameter>\n<parameter=count>\n3\n</parameter>\n</function>"


def calls_in(answer):
    return [json.loads(call.function.arguments) for call in answer.choices[0].message.tool_calls or ()]


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        f"```json\n{CALL}\n```",
        f'{{"type": "function", "function": {CALL}}}',
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<think>Look it up.</think>\n<tool_call>{CALL}",
        f"<tool_call>\n{XML}\n</tool_call>",
        f"{XML}\n</tool_call>",
        '<invoke name="stock"><parameter name="item">007</parameter><parameter name="count">3</parameter></invoke>',
        "<tool_call>stock\n<arg_key>item</arg_key><arg_value>007</arg_value>\n"
        "<arg_key>count</arg_key><arg_value>3</arg_value></tool_call>",
        f"[TOOL_CALLS][{CALL}]",
        f"[TOOL_CALLS]stock[ARGS]{ARGUMENTS}",
        f"[TOOL_CALLS]stock{ARGUMENTS}",
        f"stock[CALL_ID]Ab3dE6gh9[ARGS]{ARGUMENTS}",
        f'<|python_tag|>{{"name": "stock", "parameters": {ARGUMENTS}}}<|eom_id|>',
        f"<function=stock>{ARGUMENTS}</function>",
        '[stock(item="007", count=3)]',
    ],
)
def test_a_reply_that_is_wholly_a_call_is_a_call(text):
    assert calls_in(Wire(completion(text)).ask(tools=TOOLS)) == [WANTED]
    if not text.startswith(("```", "<think", "[stock")):
        assert calls_in(Wire(completion(f"{text}\n{text}")).ask(tools=TOOLS)) == [WANTED, WANTED]


@pytest.mark.parametrize(
    "text",
    [
        f"You could send {CALL}",
        f"{CALL} is what you would send.",
        f"<tool_call>{CALL}</tool_call>\nThat is the format.",
        f"```python\n{CALL}\n```",
        f"```json\n{CALL}\n```\nor\n```json\n{CALL}\n```",
        CALL.replace("stock", "sell"),
        f"{CALL}\n{CALL.replace('stock', 'sell')}",
        '{"name": "stock"}',
        '{"name": "stock", "description": "A tool.", "parameters": {}}',
        '<tools>{"name": "stock", "description": "A tool.", "parameters": {}}</tools>',
        "<tool_call>stock\n<arg_key>item</arg_key><arg_value>007</arg_value>",
        'stock(item="007")',
        "[stock(item=open('x').read())]",
        "[stock]",
        "[]",
        f"stock {ARGUMENTS}",
        XML.removesuffix("</function>"),
        "[" * 5000,
    ],
    ids=lambda text: text[:40],
)
def test_anything_else_stays_text(text):
    answer = Wire(completion(text)).ask(tools=TOOLS)
    assert (answer.choices[0].message.content, calls_in(answer)) == (text, [])


def test_text_is_no_call_where_calls_are_forbidden_or_it_is_the_answer_that_was_asked_for():
    class Plan(BaseModel):
        name: str
        arguments: dict

    for options in ({"tool_choice": "none"}, {"response_format": Plan}):
        assert Wire(completion(CALL)).ask(tools=TOOLS, **options).choices[0].message.content == CALL


def test_a_marker_inside_an_argument_is_part_of_it():
    arguments = {"item": "</tool_call> and [TOOL_CALLS]"}
    text = f"<tool_call>{json.dumps({'name': 'stock', 'arguments': arguments})}</tool_call>"
    assert calls_in(Wire(completion(text)).ask(tools=TOOLS)) == [arguments]


def piece(arguments, name=None, call_id=None):
    return delta(tool_calls=[{"index": 0, "id": call_id, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    ("pieces", "count"),
    [
        ([piece("{}", "stock", "a"), piece(ARGUMENTS)], 1),
        ([piece({}, "stock", "a"), piece(ARGUMENTS[:5]), piece(ARGUMENTS[5:])], 1),
        ([piece(ARGUMENTS, "stock", "a"), piece("{}")], 1),
        ([piece(ARGUMENTS[:5], "stock"), piece(ARGUMENTS[5:], "stock")], 1),
        ([piece(ARGUMENTS[:5], "stock", "a"), piece(ARGUMENTS[5:]), piece(ARGUMENTS, "stock", "a")], 1),
        ([piece(ARGUMENTS, "stock"), piece("", "stock")], 1),
        ([piece("", "st", "a"), piece("", "ock"), piece(ARGUMENTS)], 1),
        ([piece("", "st", "a"), piece(ARGUMENTS, "ock", "a")], 1),
        ([piece("", "st", "a"), piece("", "stock", "a"), piece(ARGUMENTS)], 1),
        ([piece(ARGUMENTS, "stock"), piece(ARGUMENTS, "stock")], 2),
        ([piece("", "stock"), piece(ARGUMENTS), piece("", "stock"), piece(ARGUMENTS)], 2),
        ([piece(WANTED, "stock", "a"), piece(WANTED, "stock", "b")], 2),
    ],
)
def test_streamed_calls_are_joined_rightly(pieces, count):
    assert calls_in(Wire(events_of(*pieces, "[DONE]")).ask(tools=TOOLS, stream=True)) == [WANTED] * count


def test_arguments_are_not_read_whole_for_each_piece_that_repeats_the_name(monkeypatch):
    parts = ['{"rows": [', *['{"a":', " 1},"] * 100, "0]}"]
    readings = spy(monkeypatch, _chat_completions, "json_or_none")
    wire = Wire(events_of(*(piece(part, "stock", "a") for part in parts), "[DONE]"))
    assert calls_in(wire.ask(tools=TOOLS, stream=True)) == [{"rows": [*[{"a": 1}] * 100, 0]}] and len(readings) == 1


TAGGED = [
    "<think>Hm.</think>\n\nOslo.",
    " <Thinking>\nHm.\n</Thinking> Oslo.",
    "<reasoning>Hm.</reasoning>Oslo.",
    "[THINK]Hm.[/THINK]Oslo.",
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Oslo.",
    "<think></think><thought>Hm.</thought>Oslo.",
]
THINKING_PART = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


@pytest.mark.parametrize(
    "message",
    [
        *({"content": text} for text in TAGGED),
        {"content": "Hm.\n</think>\n\nOslo."},
        {"content": "Oslo.", "reasoning_content": "Hm.", "reasoning": "Hm."},
        {"content": "Oslo.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"content": [THINKING_PART, {"type": "text", "text": "Oslo."}]},
    ],
)
def test_reasoning_is_parted_from_the_answer_and_has_its_own_event(message, events):
    choice = Wire(completion(message)).ask().choices[0]
    assert (choice.message.content, choice.reasoning) == ("Oslo.", "Hm.")
    assert [details["text"] for name, details in events if name == "reasoning_delta"] == ["Hm."]


@pytest.mark.parametrize(
    "text",
    [
        "Strip the `</think>` tag first.",
        "Models end with </think> when they are done.",
        fenced('answer = text.split("</think>")[-1]'),
        fenced("<think>\nan example\n</think>", "text"),
        "It writes <think>, and then\n</think>\n",
        "  <thin ice> ahead",
        "The closing tag is </think>",
        'Split it at "</think>Answer" instead.',
        '{"advice": "Look for </think> Then cut."}',
        "<function=write>\n<parameter=text>\n<think>\nx\n</think>\n</parameter>\n</function>",
        "<function=write>\n<parameter=text>\nx\n</think>\n</parameter>\n</function>",
    ],
)
def test_a_tag_that_is_only_talked_about_stays(text):
    assert split_tags(text) == ("", text)


@pytest.mark.parametrize(
    ("thought", "answer"),
    [
        ('I will say "Oslo"', "Oslo."),
        (fenced("draft()"), fenced("final()")),
        ("A name.", '"Oslo"'),
        ("A name.\n", " oslo"),
        ("It goes in ``` marks.\n", "Oslo."),
        ("They strip `</think>` first.\n", "Oslo."),
        ('{"city": "Bergen"}\n', '{"city": "Oslo"}'),
    ],
)
@pytest.mark.parametrize("opening", ["<think>", ""])
def test_reasoning_ends_at_its_closing_tag_whatever_is_beside_that(opening, thought, answer):
    assert split_tags(f"{opening}{thought}</think>{answer}") == (thought.strip(), answer.strip())


@pytest.mark.parametrize(
    "text",
    [
        "A\n" + "<think> a\n" * 30_000 + "</thinking>",
        "A\n" + "<think>a</think>\n" * 60_000,
        "<think>a</think>" * 100_000,
        "```\n" + "a\n</think>\n" * 60_000,
        "<tool_call>stock<arg_key>" + "a</arg_key><arg_value>" * 20_000,
    ],
    ids=["unclosed", "later", "opening", "in code", "arguments"],
)
def test_a_reply_that_repeats_a_tag_is_read_in_linear_time(text):
    wire = Wire(completion(), completion(text))
    wire.ask()
    start = time.process_time()
    wire.ask(tools=TOOLS)
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    ("text", "parted"),
    [
        ("<think>Hard :(</think>Oslo.", ("Hard :(", "Oslo.")),
        ("Hm.\n</thinking>\nOslo.", ("Hm.", "Oslo.")),
        ("Oslo.\n<think>\nOr TERMINATE", ("Or TERMINATE", "Oslo.\n")),
        ("Note:\n<think> opens it.", ("", "Note:\n<think> opens it.")),
    ],
)
def test_reasoning_with_an_unusual_end(text, parted):
    assert split_tags(text) == parted


def test_a_stream_of_blanks_is_read_in_linear_time():
    splitter, copied = TagSplitter(sink := Collected()), 0
    for _ in range(1000):
        splitter.write("\n")
        copied += len(splitter._held)
    splitter.write("Oslo.")
    assert copied == 1000 and sink.answer == ["\n" * 1000 + "Oslo."]


class Collected:
    def __init__(self):
        self.answer, self.reasoning = [], []
        self.write, self.write_reasoning, self.abandon = self.answer.append, self.reasoning.append, None


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(
    st.sampled_from(
        [*TAGGED, "<think>a < b, and cut off </th", "<think>A `</think>` tag.</think>B", "<thin", " Plain <b>."]
    ),
    st.sets(st.integers(0, 90)),
)
def test_a_stream_is_parted_as_the_whole_text_is_wherever_it_is_cut(text, cuts):
    sink, cuts = Collected(), sorted({0, *cuts, len(text)})
    splitter = TagSplitter(sink)
    for start, end in pairwise(cuts):
        splitter.write(text[start:end])
    splitter.flush()
    assert ("".join(sink.reasoning).strip(), "".join(sink.answer)) == split_tags(text)


@pytest.mark.parametrize(
    "pieces",
    [
        [delta(content=each) for each in ("<th", "ink>H", "m.</thi", "nk>\nOs", "lo.")],
        [delta(reasoning_content="H"), delta(reasoning_content="m."), delta(content="Oslo.")],
        [delta(content=[THINKING_PART]), delta(content=[{"type": "text", "text": "Os"}]), delta(content="lo.")],
    ],
)
def test_streamed_reasoning_is_not_printed_and_is_reported_once(pieces, events, capsys):
    assert Wire(events_of(*pieces, delta("stop"))).ask(stream=True).choices[0].message.content == "Oslo."
    text = {
        kind: "".join(each["text"] for name, each in events if name == kind) for kind, _ in events if "delta" in kind
    }
    assert text == {"reasoning_delta": "Hm.", "token_delta": "Oslo."} and capsys.readouterr().out == "Oslo.\n"


def test_commentary_and_summaries_on_the_responses_api_are_reasoning():
    summary = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    reply = response(summary, said("Let me see.") | {"phase": "commentary"}, said("Oslo.") | {"phase": "final_answer"})
    choice = Wire(reply).ask(api_type="responses").choices[0]
    assert (choice.message.content, choice.reasoning) == ("Oslo.", "Hm.\n\nLet me see.")


def test_nothing_in_the_reasoning_runs_ends_the_chat_or_is_carried_over(drive, tmp_path):
    code = fenced("open('ran', 'w')")
    thought = f"<thinking>\n{code}\nTERMINATE\n</thinking>"
    helper = assistant([f"{thought}One moment.", f"{thought}Oslo.\nTERMINATE"])
    result = drive(runner(default_auto_reply="Go on.")).initiate_chat(helper, message="?")
    assert result.summary.strip() == "Oslo." and len(result.chat_history) == 4 and not list(tmp_path.rglob("ran"))
    assert "thinking" not in str(result.chat_history)


def test_reasoning_in_tags_goes_back_with_its_call_to_its_own_model_only():
    first, second = (
        Wire(completion(f"<think>Secret.</think>{CALL}"), completion(finish_reason="error")),
        Wire(completion()),
    )
    entries = [first.entry(model="qwen", tools=TOOLS), second.entry(model="llama", tools=TOOLS)]
    user = proxy(function_map={"stock": lambda **_: 4})
    user.initiate_chat(bot("b", llm_config={"config_list": entries}), message="?", max_turns=2)
    assert "Secret." in first.bodies[1]["messages"][2]["content"] and "Secret." not in str(second.bodies)


def test_a_program_that_reads_the_tags_itself_can_keep_them():
    assert Wire(completion(TAGGED[2])).ask(split_reasoning=False).choices[0].message.content == TAGGED[2]


def test_a_replaced_create_has_its_reasoning_parted_too():
    class Client:
        def create(self, **_):
            return [TAGGED[0]]

        extract_text_or_completion_object = staticmethod(list)

    helper = bot("b", llm_config=Wire().entry())
    helper.client = Client()
    assert helper.generate_reply([{"role": "user", "content": "?"}]) == "Oslo."


@pytest.mark.parametrize(
    ("parser", "parsed"),
    [
        (ChainOfThoughtParser(), {"thought": '{"a": 0}', "answer": '{"a": 1}'}),
        (RegexParser("<think>(?P<thought>.*)</think>"), {"thought": '{"a": 0}'}),
        (JSONParser(), {"a": 1}),
    ],
)
def test_a_layers_parser_that_looks_for_the_reasoning_finds_it(parser, parsed):
    reply = Agent(Wire(completion('<think>{"a": 0}</think>{"a": 1}')).entry(), output_format=parser)("?")
    assert (reply.content, reply.formatted) == ('{"a": 1}', parsed)


@pytest.mark.parametrize("message", ["", "<think>Still thinking"])
def test_the_user_is_told_when_the_limit_left_no_room_to_answer(message, caplog):
    assert not Wire(completion(message, finish_reason="length")).ask().choices[0].message.content
    assert "Raise max_tokens" in caplog.text


class City(BaseModel):
    name: str


def test_a_refusal_is_shown_and_neither_retried_nor_cached():
    wire = Wire(*[completion({"content": None, "refusal": "I will not."})] * 3)
    for _ in range(2):
        assert wire.ask(cache_seed=1).choices[0].message.content == "I will not."
    with pytest.raises(convo.ModelError, match="refused to answer: I will not"):
        wire.ask(response_format=City)
    assert len(wire.requests) == 3


def test_a_structured_reply_that_a_filter_stopped_is_not_asked_for_again():
    wire = Wire({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]})
    with pytest.raises(convo.ModelError, match=r"content filter.*PROHIBITED_CONTENT"):
        wire.ask(response_format=City)


@pytest.mark.parametrize("reason", ["model_length", "max_tokens", "MAX_TOKENS", "model_context_window_exceeded"])
def test_every_name_for_a_reply_that_was_cut_off_is_length(reason):
    assert Wire(completion(finish_reason=reason)).ask().choices[0].finish_reason == "length"
