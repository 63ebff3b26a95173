"""The forms that guides to Lagent use, each checked. It runs under `convo exec`, or with its imports renamed.

Its argument is the address of a server that answers as `reply` in test_lagent_forms.py does.
"""

import json
import logging
import os
import sqlite3
import sys
import warnings
from contextlib import closing

import pandas as pd
from fastapi import FastAPI
from fastapi.testclient import TestClient
from lagent.actions import ActionExecutor, BaseAction, PythonInterpreter
from lagent.agents import Agent, ReAct
from lagent.agents.aggregator import DefaultAggregator
from lagent.llms import GPTAPI, INTERNLM2_META, BaseAPIModel, BaseModel, HFTransformer, VllmModel
from lagent.memory import MemoryWithHistory, NoneMemory
from lagent.prompts.parsers import ToolParser
from lagent.schema import ActionReturn, ActionStatusCode, AgentMessage
from pydantic import BaseModel as Body

os.environ["OPENAI_BASE_URL"] = sys.argv[1]
llm = GPTAPI(model="tiny:1b", api_base=os.environ.get("OPENAI_BASE_URL"), api_key=os.environ.get("NO_KEY", "none"))


def calculator():
    outcome = ReAct(llm=llm, tools=[PythonInterpreter()], max_turn=3).chat("cube root")
    assert [step["type"] for step in outcome.inner_steps] == ["model", "tool", "model"]
    thought, tool, answer = (step["content"] for step in outcome.inner_steps)
    assert thought == "I will compute it."
    assert (tool["name"], tool["args"]) == ("python_interpreter", {"code": "x = round(50 ** (1 / 3), 2)\nx"})
    assert answer == outcome.response == "Observation: 3.68"


class TideTableAction(BaseAction):
    def __init__(self, token: str = ""):
        super().__init__()
        self.desc = "查询港口的潮汐。"
        self.token = token

    def run(self, query: str):
        outcome = ActionReturn(url=None, args=None)
        if not query:
            outcome.errmsg, outcome.state = "缺少港口名。", ActionStatusCode.API_ERROR
            return outcome
        outcome.result, outcome.state = {"port": query, "high": "06:40"}, ActionStatusCode.SUCCESS
        outcome.type, outcome.args = self.name, {"query": query}
        return outcome


def own_action_in_an_executor():
    executor = ActionExecutor()
    executor.add_action(TideTableAction(token="t"))
    assert TideTableAction().run("青岛").type == "tide_table"
    assert ReAct(llm=llm, tools=executor).chat("tide").response == 'Observation: {"port": "青岛", "high": "06:40"}'
    assert ReAct(llm=llm, tools=executor).chat("no port").response == "Observation: Error: 缺少港口名。"


class QueryDatabaseAction(BaseAction):
    def __init__(self, file: str, timeout: int = 20):
        super().__init__()
        self.desc = "Runs a SELECT."
        self.file, self.timeout = file, timeout

    def run(self, query: str) -> ActionReturn:
        with closing(sqlite3.connect(self.file, timeout=self.timeout)) as connection:
            table = pd.read_sql_query(query, connection)
        return ActionReturn(
            url=None, args={"query": query}, result={"rows": table.to_dict("records"), "n": table.shape}
        )


def database_with_own_prompt():
    with closing(sqlite3.connect("stock.db")) as connection:
        connection.executescript("CREATE TABLE stock (item, n); INSERT INTO stock VALUES ('nut', 4), ('nut', 5)")
    agent = ReAct(llm=llm, tools=[QueryDatabaseAction("stock.db")], system_prompt="Use query_database {x}", max_turn=6)
    assert agent.chat("stock").response == 'Observation: {"rows": [{"total": 9}], "n": [1, 1]}'


def short_memories():
    for memory, kept in ((MemoryWithHistory(max_history=1), ["b", "b"]), (NoneMemory(), [])):
        agent = ReAct(llm=llm, tools=[], memory=memory)
        assert [agent.chat(text).response for text in "ab"] == ["a", "b"]
        assert [message.content for message in agent.memory.get_memory()] == kept


def web_handler_with_step_log():
    app, agent, lines = FastAPI(), ReAct(llm=llm, tools=[TideTableAction()]), []
    log = logging.getLogger("steps")
    log.addFilter(lambda record: lines.append(json.loads(record.msg)))

    class Question(Body):
        text: str

    @app.post("/ask")
    async def ask(question: Question):
        outcome = await agent.achat(question.text)
        for step in outcome.inner_steps:
            log.warning(json.dumps(step, ensure_ascii=False))
        return {"answer": outcome.response}

    assert "06:40" in TestClient(app).post("/ask", json={"text": "tide"}).json()["answer"]
    assert lines[1]["content"]["result"] == {"port": "青岛", "high": "06:40"}


def served_model_as_an_agent():
    settings = {"top_k": 2, "temperature": 0.5, "stop_words": ["<end>"], "max_new_tokens": 64}
    with warnings.catch_warnings(record=True, action="always") as warned:
        served = VllmModel(path="acme/small", meta_template=INTERNLM2_META, tp=2, base_url=sys.argv[1], **settings)
    assert "not needed" in str(warned[0].message)
    agent = Agent(served, "Be brief.")
    reply = agent(AgentMessage(sender="user", content="hello"))
    empty = dict.fromkeys(("formatted", "extra_info", "type", "receiver"))
    assert dict(reply) == {"sender": "Agent", "content": "hello", "stream_state": 0, **empty}
    assert agent.memory.get_memory()[1] == reply
    assert json.loads(json.dumps(agent.state_dict()))["memory"][1] == dict(reply)
    agent.reset()
    assert agent.memory.get_memory() == []


class WithExamples(DefaultAggregator):
    def __init__(self, examples):
        self.examples = examples

    def aggregate(self, messages, name, parser=None, system_instruction=None):
        roles = {True: "assistant", False: "user"}
        said = [{"role": roles[each.sender == name], "content": each.content} for each in messages.get_memory()]
        return [*self.aggregate_system_intruction(system_instruction), *self.examples, *said]


class SpeltOut(Agent):
    def forward(self, *message, session_id=0, **kwargs):
        request = self.aggregator.aggregate(self.memory.get(session_id), self.name, self.output_format, self.template)
        text = self.llm.chat(request, **kwargs)
        return AgentMessage(sender=self.name, content=text, formatted=self.output_format.parse_response(text))


def own_aggregator_forward_and_parser():
    parser = ToolParser(tool_type="script", begin="```python\n", end="\n```\n")
    examples = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    for kind in (Agent, SpeltOut):
        agent = kind(llm, "Think, then code.", output_format=parser, aggregator=WithExamples(examples))
        reply = agent(text := "So:\n```python\nprint(7)\n```")
        assert reply.content == text
        assert reply.formatted == {"tool_type": "script", "thought": "So:\n", "action": "print(7)", "status": 1}
        assert agent("roles").content == "system user assistant user assistant user"


def own_back_ends():
    for base in (BaseModel, BaseAPIModel):
        own = type("Own", (base,), {"chat": lambda self, messages, **_: messages[-1]["content"].upper()})
        assert Agent(own("mine"))("abc").content == "ABC"
    assert Agent(HFTransformer(path="acme/never-loaded")).llm.path == "acme/never-loaded"


for check in (
    calculator,
    own_action_in_an_executor,
    database_with_own_prompt,
    short_memories,
    web_handler_with_step_log,
    served_model_as_an_agent,
    own_aggregator_forward_and_parser,
    own_back_ends,
):
    check()
print("all forms work")
