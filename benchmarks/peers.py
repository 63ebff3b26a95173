"""The two-agent conversation of workloads.py, on current frameworks. Each uses its async API and one shared client."""

import asyncio

from workloads import MODEL, OPENING, SYSTEM, endpoint


class AsyncPeer:
    loop = None

    def pair(self, n):
        self.loop = self.loop or asyncio.new_event_loop()
        run = self.a_pair(n)
        return lambda: self.loop.run_until_complete(run())


class AgentFramework(AsyncPeer):
    def __init__(self, port):
        import agent_framework
        from agent_framework.openai import OpenAIChatCompletionClient

        self.api, self.client = agent_framework, OpenAIChatCompletionClient(MODEL, **endpoint(port))

    def a_pair(self, n):
        agents = [self.api.Agent(self.client, SYSTEM, name=name) for name in "ab"]

        async def run():
            texts, views = [], ([], [])

            def add(text):
                speaker = len(texts) % 2
                for side, view in enumerate(views):
                    role = "assistant" if side == speaker else "user"
                    view.append(self.api.Message(role, [text], author_name="ab"[speaker]))
                texts.append(text)

            add(OPENING)
            while len(texts) < n:
                side = len(texts) % 2
                add((await agents[side].run(views[side])).text)
            return texts

        return run


class LangGraph(AsyncPeer):
    def __init__(self, port):
        import operator
        from typing import Annotated, TypedDict

        from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
        from langchain_openai import ChatOpenAI
        from langgraph.graph import END, START, StateGraph

        class State(TypedDict):
            texts: Annotated[list, operator.add]
            n: int

        model = ChatOpenAI(model=MODEL, **endpoint(port))

        def speaker(side):
            async def speak(state):
                said = enumerate(state["texts"])
                view = [(AIMessage if i % 2 == side else HumanMessage)(text, name="ab"[i % 2]) for i, text in said]
                return {"texts": [(await model.ainvoke([SystemMessage(SYSTEM), *view])).content]}

            return speak

        graph = StateGraph(State).add_node("a", speaker(0)).add_node("b", speaker(1)).add_edge(START, "b")
        for name, other in ("ab", "ba"):
            graph.add_conditional_edges(name, lambda state, to=other: to if len(state["texts"]) < state["n"] else END)
        self.graph = graph.compile()

    def a_pair(self, n):
        async def run():
            return (await self.graph.ainvoke({"texts": [OPENING], "n": n}, {"recursion_limit": n + 1}))["texts"]

        return run
