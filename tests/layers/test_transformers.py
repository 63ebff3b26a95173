from importlib.util import find_spec

import pytest

import convo
from convo.layers.agents import Agent
from convo.layers.llms import HFTransformer

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("transformers")]

COUNT = "Count from one to ten."


@pytest.fixture(scope="module")
def llm():
    if not (find_spec("transformers") and find_spec("torch")):  # in CI too, since it takes several GB
        pytest.skip("needs the transformers extra")
    return HFTransformer("HuggingFaceTB/SmolLM2-135M-Instruct", max_new_tokens=12, temperature=0)


def test_an_agent_streams_its_answer_and_counts_its_tokens(llm, stream):
    question = "What is the capital of France?"
    with convo.budget(calls=1) as budget:
        *growing, reply = stream(Agent(llm), question)
    assert "Paris" in reply.content
    assert len(growing) > 2
    assert growing[-1].content == reply.content
    prompt = llm.tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    assert budget.spent.tokens == len(prompt["input_ids"]) + len(llm.tokenizer.encode(reply.content)) + 1


def test_limits_stop_words_sampling_and_batches(llm):
    whole = llm.chat(COUNT)
    stop = whole[8:14]
    streamed = [text for _, text, _ in llm.stream_chat(COUNT, stop_words=stop)]
    assert streamed[-1] == whole.partition(stop)[0] == max(streamed, key=len)
    short, other = llm.generate([COUNT, "Hello"], max_new_tokens=2, temperature=0.9, top_k=1)
    assert whole.startswith(short)
    assert other != short != whole


def test_a_prompt_past_the_context_is_refused(llm):
    with pytest.raises(convo.ModelError, match="maximum context length"):
        llm.chat("word " * 9000)
